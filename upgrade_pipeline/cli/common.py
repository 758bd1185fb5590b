"""Options and output helpers shared by the commands."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from upgrade_pipeline.formatting import escape_json
from upgrade_pipeline.redaction import escape_log_text

if TYPE_CHECKING:
    from upgrade_pipeline.domain.report import Report

DEFAULT_CONFIG = Path("config.yaml")


def _validate_finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("give an amount, or leave the option out for no cap.")
    return value


ConfigPath = Annotated[Path, typer.Option("--config", help="The project's config file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]

CandidateModel = Annotated[
    list[str] | None, typer.Option(help="Compare this model instead. Can be repeated.")
]
CandidatePrompt = Annotated[
    list[str] | None, typer.Option(help="Give each candidate model this prompt. Can be repeated.")
]
BaselineRef = Annotated[
    str | None, typer.Option(help="Run the baseline on this git ref's code and prompts.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check everything and estimate the cost. Makes no call.")
]
Mode = Annotated[
    Literal["upgrade", "regression", "auto"] | None,
    typer.Option(
        help="upgrade: show that the candidate is non-inferior. regression: look for harm. "
        "auto: upgrade if the models differ. The default is decision.mode."
    ),
]
Objective = Annotated[
    Literal["cost", "quality", "latency"] | None,
    typer.Option(help="What chooses among safe candidates. The default is selection.objective."),
]
Only = Annotated[
    str | None,
    typer.Option(
        metavar="regressed|SLICE",
        help="Run only the last verdict's regressed cases, or one slice. Gives no verdict.",
    ),
]
Full = Annotated[bool, typer.Option("--full", help="Make every call, with no early stop.")]
MaxSpend = Annotated[
    float | None,
    typer.Option(
        min=0, callback=_validate_finite, metavar="USD", help="Stop before spending more than this."
    ),
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Make every call again.")]
Batch = Annotated[bool, typer.Option("--batch", help="Use the providers' half-price batch APIs.")]


def print_stderr(message: str) -> None:
    """Print `message` to standard error, with its escape codes and CI commands as plain text."""
    print("\n".join(map(escape_log_text, message.split("\n"))), file=sys.stderr)


def print_json(document: object) -> None:
    import json

    print(escape_json(json.dumps(document, indent=2, default=str, allow_nan=False)))


def print_report(report: Report, *, as_json: bool) -> None:
    if as_json:
        print(escape_json(report.model_dump_json(indent=2)))
    else:
        from upgrade_pipeline.reporting.renderers.terminal.summary import print_summary

        print_summary(report)
    if report.halted:
        print_stderr(f"No verdict: {escape_log_text(report.halted)}")


def exit_with_verdict(report: Report, *, as_json: bool) -> NoReturn:
    """Print `report` and exit with the code of its verdict."""
    print_report(report, as_json=as_json)
    raise typer.Exit(report.exit_code)


AuthorOption = Annotated[str, typer.Option(metavar="NAME", help="Who decides.")]
ReasonOption = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why.")]
ArmName = Annotated[str | None, typer.Option("--arm", help="Default: the recommended arm.")]


DirectoryArgument = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="Where to write the project.")
]
