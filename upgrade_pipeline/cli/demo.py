"""The `demo` command."""

import sys
from pathlib import Path

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    DirectoryArgument,
    print_report,
    print_stderr,
)


def demo(
    directory: DirectoryArgument = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Find a sample bot's regression and repair its prompt, with no key and no network.

    With --json, print one comparison of the sample's candidate and its ready-made adapted prompt.
    """
    from upgrade_pipeline.cli.launch import execute_run_request
    from upgrade_pipeline.comparison.request import RunRequest
    from upgrade_pipeline.scaffold.projects import write_demo

    directory = directory or (
        Path("upgrade-pipeline-demo") if config == DEFAULT_CONFIG else config.parent
    )
    write_demo(directory, config.name)
    if as_json:
        report = execute_run_request(directory / config.name, RunRequest(full=True))
        print_report(report, as_json=True)
    else:
        _show_migration(directory / config.name)
    print_stderr(
        f"\nThe demo's project is in {directory}. Edit a prompt there, then `upgrade-pipeline run`."
    )


def _show_migration(config_path: Path) -> None:
    from upgrade_pipeline.cli.adapt import execute_adaptation
    from upgrade_pipeline.cli.launch import execute_run_request
    from upgrade_pipeline.comparison.request import RunRequest

    print_stderr("1. `run` compares a cheaper model with today's. Both are simulated.\n")
    report = execute_run_request(config_path, RunRequest(full=True, only_arm="candidate"))
    print_report(report, as_json=False)
    sys.stdout.flush()  # Keeps the steps in order when both streams go to one pipe.
    print_stderr("\n2. `adapt` searches for a better prompt, with a simulated proposer.\n")
    print_report(execute_adaptation(config_path), as_json=False)
    sys.stdout.flush()
