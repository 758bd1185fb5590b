"""The `comment` command."""

import os
from typing import Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_json, print_stderr

# A step summary is limited to 1 MiB, and a character takes up to 4 bytes.
_STEP_SUMMARY_LIMIT = 2**20 // 4


def comment(
    comparison_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The comparison. Default: the latest.")
    ] = None,
    pr: Annotated[
        int | None, typer.Option(min=1, help="The pull request. Default: the workflow's own.")
    ] = None,
    repo: Annotated[
        str | None, typer.Option(envvar="GITHUB_REPOSITORY", metavar="OWNER/NAME")
    ] = None,
    label: Annotated[
        str, typer.Option(help="The label by which a reviewer acknowledges caveats.")
    ] = "caveats-acknowledged",
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Post the report on a GitHub pull request, or update the one that is there."""
    from upgrade_pipeline.integrations.github.actions import (
        append_to_step_file,
        find_pull_request,
        find_token,
    )
    from upgrade_pipeline.integrations.github.comments import post_report
    from upgrade_pipeline.integrations.masking import mask_report
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.redaction import register_secrets
    from upgrade_pipeline.reporting.renderers.markdown import render_markdown
    from upgrade_pipeline.storage.comparisons import find_comparison

    project = load_project(config, required=False)
    register_secrets(os.environ)
    report = mask_report(find_comparison(project.store, comparison_id).load_report())
    append_to_step_file(
        "GITHUB_STEP_SUMMARY", render_markdown(report, max_bytes=_STEP_SUMMARY_LIMIT)
    )
    posted = post_report(report, find_pull_request(repo, pr), token=find_token(), label=label)
    append_to_step_file("GITHUB_OUTPUT", f"acknowledged={str(posted.acknowledged).lower()}")
    if posted.url is None:
        print_stderr(
            "warning: GitHub refused the comment. The token is read-only, as on a pull request "
            "from a fork, or lacks `pull-requests: write`. The verdict stands."
        )
    else:
        print_stderr(f"Posted the report: {posted.url}")
    if posted.verdict == "ship_with_caveats" and not posted.acknowledged:
        print_stderr(f'A reviewer acknowledges the caveats by adding the label "{label}".')
    if as_json:
        print_json(posted.model_dump(mode="json"))
