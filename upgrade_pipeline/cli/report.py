"""The `report` command."""

import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Literal

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, ConfigPath, print_stderr

OutputFormat = Literal["md", "html", "client", "json", "junit", "csv"]


def report(
    comparison_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The latest comparison by default.")
    ] = None,
    output_format: Annotated[
        OutputFormat, typer.Option("--format", help="client is a page to send out.")
    ] = "md",
    redact: Annotated[
        bool, typer.Option("--redact", help="Remove inputs, and all that could repeat them.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write here, not to standard output.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Render a stored comparison."""
    from upgrade_pipeline.comparison.publishing import render_report
    from upgrade_pipeline.files.atomic import write_text
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.reporting.redaction import redact_comparison
    from upgrade_pipeline.storage.comparisons import find_comparison
    from upgrade_pipeline.storage.views import refresh_database

    store = load_project(config, required=False).store
    stored = find_comparison(store, comparison_id)
    refresh_database(store)
    loaded_report = stored.load_report()
    results = stored.load_results(loaded_report)
    if redact:
        loaded_report, results = redact_comparison(loaded_report, results)
    output_format = "json" if as_json else output_format
    text = render_report(output_format, loaded_report, results, store)
    if out is None:
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # The document is UTF-8 on any console.
        sys.stdout.write(text)
        return
    # Excel reads a CSV file as UTF-8 only when it starts with a byte-order mark.
    text = f"\N{BYTE ORDER MARK}{text}" if output_format == "csv" else text
    if out.exists() and not out.is_file():  # A device or a pipe, such as /dev/stdout.
        out.write_text(text, encoding="utf-8", newline="")
    else:
        write_text(out.resolve(), text)
    print_stderr(f"Wrote {out}")
