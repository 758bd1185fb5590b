"""Turns the failures in a process's replies into exceptions that classify like the originals."""

from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any


class AppError(Exception):
    """A failure that the app reported, with the HTTP status that it gave, if any."""

    def __init__(
        self, message: str, status_code: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = headers or {}


def read_failure(reply: Mapping[str, Any]) -> Exception:
    """Return the exception that a `reply` with an `error` or an `exception` describes."""
    if isinstance(reply.get("exception"), list):
        return rebuild_exception(reply["exception"])
    error = reply.get("error") or f'the reply has the keys {list(reply)}, and no "outputs"'
    if not isinstance(error, dict):
        return AppError(str(error))
    status_code, retry_after = error.get("status_code"), error.get("retry_after")
    return AppError(
        str(error.get("message", error)),
        status_code if isinstance(status_code, int) else None,
        None if retry_after is None else {"retry-after": str(retry_after)},
    )


def rebuild_exception(links: Sequence[Mapping[str, Any]]) -> Exception:
    """Return a chain of exceptions with the class names and attributes of the worker's `links`."""
    first, *causes = links
    error = _build_class(tuple(first["classes"]))(first["message"])
    vars(error).update(first["attributes"])
    if "response" in first:
        vars(error)["response"] = SimpleNamespace(**first["response"])
    if causes:
        error.__cause__ = rebuild_exception(causes)
    return error


@cache
def _build_class(names: tuple[str, ...]) -> type[Exception]:
    if not names or names[0] in ("Exception", "object"):
        return Exception
    return type(names[0], (_build_class(names[1:]),), {})
