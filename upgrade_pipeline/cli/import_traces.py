"""The `import-traces` command."""

from pathlib import Path
from typing import Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_stderr
from upgrade_pipeline.formatting import format_count


def import_traces(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="OTLP JSON, Langfuse exports, LangSmith runs or decision logs."
        ),
    ],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The dataset to write, as .jsonl.")],
    sample: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep N cases that represent the traffic."),
    ] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Make a dataset from production traces, with personal data masked."""
    from upgrade_pipeline.curation import trace_import
    from upgrade_pipeline.project import load_project

    summary = trace_import.import_traces(load_project(config, required=False), files, out, sample)
    for reason, count in summary.skipped.items():
        print_stderr(f"Skipped {count:,}: {reason}.")
    if summary.first_error:
        print_stderr(f"The first unreadable record is {summary.first_error}.")
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        print(
            f"Wrote {format_count(summary.cases, 'case')} from "
            f"{format_count(summary.traces, 'trace')} "
            f"to {summary.out}. Check it for personal data before you commit it."
        )
