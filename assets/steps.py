"""A wrapper for Dagster steps that redacts errors and exits promptly on Ctrl-C."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

import dagster as dg

from upgrade_pipeline.errors import PipelineError
from upgrade_pipeline.redaction import describe_error, redact_text


class StepFailure(dg.Failure):
    """A redacted failure that holds the original exception in an attribute.

    The original is not chained, since Dagster stores an exception's message and causes.
    """

    def __init__(self, original_error: Exception) -> None:
        metadata: dict[str, int | str]
        if isinstance(original_error, PipelineError):
            message, metadata = (
                redact_text(str(original_error)),
                {"exit_code": original_error.exit_code},
            )
        else:
            traceback_text = redact_text("".join(traceback.format_exception(original_error)))
            message, metadata = describe_error(original_error), {"traceback": traceback_text}
        super().__init__(message, metadata, allow_retries=False)
        self.original_error = original_error


def translate_step_errors[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Convert exceptions from `function` to redacted Dagster failures.

    Apply below `@dg.asset`, `@dg.op` or `@dg.sensor`. `function` must not be a generator.
    """

    @wraps(function)
    def call_step(*args: P.args, **kwargs: P.kwargs) -> R:
        failure: BaseException
        try:
            with _use_default_interrupt_handler():
                return function(*args, **kwargs)
        except KeyboardInterrupt:
            failure = dg.DagsterExecutionInterruptedError()
        except Exception as error:
            failure = StepFailure(error)
        raise failure  # Outside the handlers, so that __context__ omits the original error.

    return call_step


@contextmanager
def _use_default_interrupt_handler() -> Iterator[None]:
    """Restore Python's interrupt handler, which Dagster replaces and asyncio needs to shut down."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signal_numbers = (signal.SIGINT, signal.SIGTERM)
    previous_handlers = [
        signal.signal(signal_number, signal.default_int_handler) for signal_number in signal_numbers
    ]
    try:
        yield
    finally:
        for signal_number, handler in zip(signal_numbers, previous_handlers, strict=True):
            signal.signal(signal_number, handler)
