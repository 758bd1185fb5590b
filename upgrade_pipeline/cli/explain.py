"""The `explain` command."""

from typing import Annotated

import typer

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    ArmName,
    AsJson,
    ConfigPath,
    MaxSpend,
    print_json,
    print_stderr,
)


def explain(
    comparison_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The latest comparison by default.")
    ] = None,
    arm: ArmName = None,
    metric: Annotated[
        str | None, typer.Option(help="Default: the metric behind the verdict.")
    ] = None,
    describe: Annotated[
        bool,
        typer.Option("--describe", help="Have the judge describe each pattern: one call each."),
    ] = False,
    max_spend: MaxSpend = None,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Find what the regressed cases have in common."""
    from upgrade_pipeline.comparison.explanation.reports import explain_report
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.storage.comparisons import find_comparison

    project = load_project(config, required=False)
    stored = find_comparison(project.store, comparison_id)
    report = stored.load_report()
    explanation = explain_report(report, stored.load_results(report), arm, metric)
    if describe:
        import asyncio

        from upgrade_pipeline.comparison.explanation.descriptions import describe_patterns

        explanation, error = asyncio.run(describe_patterns(project, explanation, max_spend))
        if error:
            print_stderr(f"The judge did not describe every pattern: {error}")
    if as_json:
        print_json(explanation.model_dump(mode="json"))
        return
    from upgrade_pipeline.reporting.renderers.terminal.summary import print_explanation

    print_explanation(explanation, report)
