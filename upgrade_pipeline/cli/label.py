"""The `label` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    ArmName,
    AsJson,
    ConfigPath,
    exit_with_verdict,
    print_report,
    print_stderr,
)
from upgrade_pipeline.formatting import format_count

if TYPE_CHECKING:
    from upgrade_pipeline.labelling.session import LabelSession

label = typer.Typer(
    help="Collect human labels, which correct a comparison's verdict.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
ComparisonId = Annotated[
    str | None, typer.Option("--comparison", metavar="ID", help="Default: the latest comparison.")
]


def _open_session(config: Path, comparison: str | None, arm: str | None = None) -> LabelSession:
    from upgrade_pipeline.labelling.session import LabelSession
    from upgrade_pipeline.project import load_project

    return LabelSession(load_project(config, required=False), comparison, arm)


@label.command("serve")
def serve_labelling_page(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. 0 takes a free one.")
    ] = 8765,
    comparison: ComparisonId = None,
    arm: ArmName = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Label answers in a local page. Ctrl-C prints the corrected report."""
    from upgrade_pipeline.labelling.server import serve_page

    session = _open_session(config, comparison, arm)
    serve_page(
        session,
        port,
        lambda url: print_stderr(f"Label at {url} and press Ctrl-C here for the verdict."),
    )
    print_report(session.update_report(), as_json=False)


@label.command("export")
def export_label_file(
    out: Annotated[
        Path, typer.Option(metavar="FILE", dir_okay=False, help="A .csv, .tsv or .jsonl file.")
    ],
    count: Annotated[
        int, typer.Option(min=1, metavar="N", help="The examples to label, of two answers each.")
    ] = 100,
    comparison: ComparisonId = None,
    arm: ArmName = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Write the answers to label next, with no arm names, for a spreadsheet."""
    from upgrade_pipeline.labelling.spreadsheet import export_tasks

    session = _open_session(config, comparison, arm)
    case_count, row_count = export_tasks(session, count, out)
    low, high = session.spec.bounds
    choices = {
        "pass_fail": "pass or fail",
        "graded": f"a score from {low:g} to {high:g}",
        "pairwise": "1, 2 or tie",
    }
    print_stderr(
        f"Wrote {format_count(row_count, 'row')} for {format_count(case_count, 'example')} to "
        f"{out}. Under label, write {choices[session.kind]}. Then run `label import` on the file."
    )


@label.command("import")
def import_label_file(
    file: Annotated[Path, typer.Argument(help="A filled-in export, or a labels file.")],
    comparison: ComparisonId = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Store the labels in a file, and print the corrected report."""
    from upgrade_pipeline.labelling.spreadsheet import import_labels
    from upgrade_pipeline.storage.labels import LABELS_DIRECTORY

    session = _open_session(config, comparison)
    new_count = import_labels(session, file)
    print_stderr(
        f"Added {format_count(new_count, 'label')} to {LABELS_DIRECTORY}/. Commit that directory."
    )
    exit_with_verdict(session.update_report(), as_json=as_json)
