"""The `accept` command."""

from typing import Annotated

import typer

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    ArmName,
    AsJson,
    AuthorOption,
    ConfigPath,
    ReasonOption,
    print_json,
    print_stderr,
)


def accept(
    by: AuthorOption,
    reason: ReasonOption,
    case_ids: Annotated[list[str] | None, typer.Argument(metavar="[CASE_ID]...")] = None,
    waive: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="Turn this block into a caveat.")
    ] = None,
    comparison: Annotated[
        str | None, typer.Option(metavar="ID", help="Default: the latest comparison.")
    ] = None,
    arm: ArmName = None,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Sign off cases that flipped to failing, or waive another block, for one candidate."""
    from upgrade_pipeline.formatting import format_count
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.releases import sign_offs
    from upgrade_pipeline.storage.releases.directory import BASELINE_DIRECTORY, SIGN_OFFS_FILENAME

    accepted = sign_offs.record_sign_offs(
        load_project(config, required=False),
        case_ids or [],
        waive=waive or [],
        by=by,
        reason=reason,
        comparison_id=comparison,
        arm=arm,
    )
    print_stderr(
        f"Added {format_count(len(accepted.added), 'sign-off')} to "
        f"{BASELINE_DIRECTORY}/{SIGN_OFFS_FILENAME}."
    )
    for block in accepted.still_blocking:
        print_stderr(f"Still blocked by {block.code}: {block.message}")
    if not accepted.still_blocking:
        print_stderr("Nothing else blocks this candidate. Commit the file with your change.")
    if as_json:
        print_json(accepted.model_dump(mode="json"))
