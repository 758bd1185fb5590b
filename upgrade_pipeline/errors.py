"""Errors that terminate a command with one message and no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum, auto


class PipelineError(Exception):
    exit_code = 3


class UsageError(PipelineError):
    """Invalid usage, config or data, or a refused action. The message has the location and fix."""

    exit_code = 2


class HaltReason(StrEnum):
    CAP_REACHED = auto()
    """`--max-spend` or `max_calls`."""
    OUTAGE = auto()
    ACCOUNT_REFUSED = auto()
    TARGET_FAILURE = auto()
    EVALUATOR_FAILURE = auto()
    JUDGE_DRIFT = auto()
    PARTITIONS_PENDING = auto()
    UNCLASSIFIED = auto()
    """The message may quote anything, so `--redact` removes all of it."""


class NoVerdictError(PipelineError):
    """The run could not reach a verdict. The results of completed calls are kept.

    With a `reason`, `cause` is the part of `message` that quotes another error, if any.
    """

    def __init__(
        self,
        message: str,
        *,
        reason: HaltReason = HaltReason.UNCLASSIFIED,
        cause: str | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.cause = cause


class JudgeDriftError(NoVerdictError):
    """The judge's response reports a model other than the pinned one."""


def suggest_closest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest match to `name` in `valid_names`, or else the choices."""
    choices = sorted(valid_names)
    if matches := get_close_matches(name.lower(), choices, n=1):
        return f'Did you mean "{matches[0]}"?'
    ellipsis = ", …" if len(choices) > 12 else ""
    return f"Choose from: {', '.join(choices[:12])}{ellipsis}." if choices else "There are none."
