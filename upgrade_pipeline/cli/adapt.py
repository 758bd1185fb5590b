"""The `adapt` command."""

from pathlib import Path
from typing import TYPE_CHECKING

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    MaxSpend,
    exit_with_verdict,
    print_stderr,
)

if TYPE_CHECKING:
    from upgrade_pipeline.domain.report import Report


def adapt(
    config: ConfigPath = DEFAULT_CONFIG, max_spend: MaxSpend = None, as_json: AsJson = False
) -> None:
    """Search for a prompt that suits the candidate model, then compare it on untouched cases."""
    exit_with_verdict(execute_adaptation(config, max_spend), as_json=as_json)


def execute_adaptation(config: Path, max_spend: float | None = None) -> Report:
    """Run the `adapt` job on the project at `config`. Print the diff and the report's path."""
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.user_code.loader import redirect_stdout_to_stderr

    project = load_project(config)
    from upgrade_pipeline.adaptation.prompt_files import format_prompt_diff
    from upgrade_pipeline.comparison.publishing import get_report_directory
    from upgrade_pipeline.orchestration.local import launch_adapt

    with redirect_stdout_to_stderr():
        report = launch_adapt(project, max_spend)
    if (adaptation := report.adaptation) and adaptation.prompt_path:
        print_stderr(f"\n{format_prompt_diff(project.root, adaptation)}\n")
        print_stderr(f"The candidate's config line for it: `prompt: {adaptation.prompt_path}`")
    print_stderr(f"Report: {get_report_directory(project, report.comparison_id) / 'report.html'}")
    return report
