from typing import Any

import dagster as dg

from upgrade_pipeline.comparison.publishing import write_reports
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.integrations.langsmith.upload import upload_comparison

from .resources import ProjectResource
from .steps import translate_step_errors
from .verdict import verdict


class IncompleteComparisonError(NoVerdictError):
    """Fails a run that has written its report, so that no verdict does not look like a success."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.halted or "The comparison has no verdict. See its report.")
        self.report = report


@dg.asset(deps=[verdict], group_name="comparison")
@translate_step_errors
def report(
    context: dg.AssetExecutionContext, project: ProjectResource
) -> dg.MaterializeResult[None]:
    """The comparison as JSON, Markdown and HTML, under reports/."""
    comparison = project.get_comparison(context)
    stored_report = comparison.stored.load_report()
    results = comparison.stored.load_results(stored_report)
    linked_report = upload_comparison(
        project.get_project().config.langsmith, stored_report, results
    )
    if linked_report is not stored_report:
        comparison.stored.save_report(linked_report)
    output_directory = write_reports(project.get_project(), linked_report, results)
    metadata: dict[str, dg.MetadataValue[Any]] = {
        "verdict": dg.MetadataValue.text(linked_report.verdict),
        "comparison_id": dg.MetadataValue.text(linked_report.comparison_id),
        "report": dg.MetadataValue.md((output_directory / "report.md").read_text(encoding="utf-8")),
        "folder": dg.MetadataValue.path(output_directory),
    }
    if not project.is_local:
        # GraphQL clients cannot read output_directory.
        metadata["report_json"] = dg.MetadataValue.json(linked_report.model_dump(mode="json"))
    if linked_report.verdict == "incomplete":
        context.log_event(dg.AssetMaterialization(context.asset_key, metadata=metadata))
        raise IncompleteComparisonError(linked_report)
    return dg.MaterializeResult(metadata=metadata)
