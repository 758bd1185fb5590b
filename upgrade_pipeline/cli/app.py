"""The entry point: registers the commands and converts errors to a message and an exit code."""

import atexit
import gc
import sys

import typer

from upgrade_pipeline.cli import (
    aa,
    accept,
    adapt,
    canary,
    comment,
    compare,
    demo,
    drift,
    explain,
    import_traces,
    init,
    judge_check,
    label,
    promote,
    prune,
    report,
    review,
    run,
    scheduled,
    shadow,
    sql,
    trigger,
    ui,
)
from upgrade_pipeline.cli.common import print_stderr
from upgrade_pipeline.errors import NoVerdictError, PipelineError
from upgrade_pipeline.redaction import redact_text

app = typer.Typer(
    help="Decide whether to switch model or prompt: Ship, Ship with caveats or Don't ship.",
    epilog="Exit codes: 0 ship, 10 caveats or drift, 20 don't ship, 2 bad input, 3 no verdict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    init.init,
    run.run,
    aa.aa,
    compare.compare,
    report.report,
    explain.explain,
    adapt.adapt,
    sql.sql,
    prune.prune,
    accept.accept,
    promote.promote,
    drift.drift,
    shadow.shadow,
    judge_check.judge_check,
    import_traces.import_traces,
    canary.canary,
    ui.ui,
    trigger.trigger,
    scheduled.scheduled,
    comment.comment,
):
    app.command()(command)
app.add_typer(label.label, name="label")
app.add_typer(review.review, name="review")


def main(arguments: list[str] | None = None) -> None:
    # Imports and results allocate many objects but few cycles. Garbage collection at the default
    # threshold, and again at exit, takes 20% of a short run.
    gc.set_threshold(700_000)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="upgrade-pipeline")
    except PipelineError as error:
        print_stderr(f"error: {redact_text(str(error))}")
        sys.exit(error.exit_code)
    except OSError as error:
        print_stderr(
            f"error: {redact_text(str(error))}. Check the disk's free space and the permissions."
        )
        sys.exit(NoVerdictError.exit_code)
