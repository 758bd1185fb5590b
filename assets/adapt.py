import asyncio

import dagster as dg
from pydantic import Field

from upgrade_pipeline.comparison.publishing import write_reports

from .report import IncompleteComparisonError
from .resources import ProjectResource
from .steps import translate_step_errors


class AdaptConfig(dg.Config):
    """The options of `upgrade-pipeline adapt`."""

    max_spend: float | None = Field(None, ge=0, description="The spend limit, in dollars.")


@dg.op(out=dg.Out(dg.Nothing))
@translate_step_errors
def search_prompt(
    context: dg.OpExecutionContext, config: AdaptConfig, project: ProjectResource
) -> None:
    """Search on the train and validation splits, and write the best prompt to a new file."""
    from upgrade_pipeline.adaptation import prompt_files, search_stage, verdict_stage

    with project.create_reporter(context) as reporter:
        search = asyncio.run(
            search_stage.search_prompt(
                project.get_project(),
                config.max_spend,
                reporter.report_progress,
                reporter.report_message,
            )
        )
    verdict_stage.begin_comparison(project.create_comparison(context), search)
    diff = prompt_files.format_prompt_diff(project.get_project().root, search.adaptation)
    context.add_output_metadata(
        {
            "prompt_path": search.adaptation.prompt_path,
            "proposals": search.adaptation.proposal_count,
            "diff": dg.MetadataValue.md(f"````diff\n{diff}\n````"),
        }
    )


@dg.op(ins={"search": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
@translate_step_errors
def decide_on_test_split(context: dg.OpExecutionContext, project: ProjectResource) -> None:
    """Compare the selected prompt with the baseline, on cases that the search never saw."""
    from upgrade_pipeline.adaptation import verdict_stage

    comparison = project.get_comparison(context)
    with project.create_reporter(context) as reporter:
        report = asyncio.run(
            verdict_stage.decide_on_test_split(comparison, reporter.report_progress)
        )
    output_directory = write_reports(project.get_project(), report, comparison.load_results())
    if report.verdict == "incomplete":
        raise IncompleteComparisonError(report)
    context.add_output_metadata(
        {
            "verdict": report.verdict,
            "comparison_id": report.comparison_id,
            "report": dg.MetadataValue.md((output_directory / "report.md").read_text("utf-8")),
        }
    )


@dg.job
def adapt() -> None:
    """Search for a prompt that suits the candidate model, then compare it on untouched cases."""
    decide_on_test_split(search=search_prompt())
