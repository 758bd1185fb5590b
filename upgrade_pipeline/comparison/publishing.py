"""Dispatch by output format, and the files that each comparison writes under reports/."""

from pathlib import Path
from typing import Literal

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.formatting import escape_json
from upgrade_pipeline.project import Project
from upgrade_pipeline.reporting.renderers.html import render_page
from upgrade_pipeline.reporting.renderers.markdown import render_markdown
from upgrade_pipeline.storage.history import load_history
from upgrade_pipeline.storage.layout import Store

OutputFormat = Literal["md", "html", "client", "json", "junit", "csv"]
_DEFAULT_FORMATS: tuple[OutputFormat, ...] = ("json", "md", "html")


def render_report(
    output_format: OutputFormat, report: Report, results: Results, store: Store
) -> str:
    """Render `report` in `output_format`.

    Every comparison imports this module, so non-default formats are imported lazily.
    """
    match output_format:
        case "json":
            return escape_json(report.model_dump_json(indent=2)) + "\n"
        case "md":
            return render_markdown(report)
        case "html":
            return render_page(report, results, load_history(store, report.comparison_id))
        case "client":
            from upgrade_pipeline.reporting.renderers.client import render_client

            return render_client(report, results)
        case "junit":
            from upgrade_pipeline.reporting.renderers.junit import render_junit

            return render_junit(report)
        case "csv":
            from upgrade_pipeline.reporting.renderers.csv import render_csv

            return render_csv(report, results)


def get_report_directory(project: Project, comparison_id: str) -> Path:
    return project.root / "reports" / comparison_id


def write_reports(project: Project, report: Report, results: Results) -> Path:
    """Write `report` in each default format and return the output directory."""
    output_directory = get_report_directory(project, report.comparison_id)
    write_text(output_directory / ".gitignore", "*\n")  # Reports quote inputs and answers.
    for output_format in _DEFAULT_FORMATS:
        write_text(
            output_directory / f"report.{output_format}",
            render_report(output_format, report, results, project.store),
        )
    return output_directory
