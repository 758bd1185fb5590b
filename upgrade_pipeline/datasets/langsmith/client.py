"""A LangSmith client configured so that an outage costs one timeout and never blocks exit."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from tenacity import Retrying, retry_if_exception, stop_after_delay

from upgrade_pipeline.config.schema.data import LangSmith
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.execution.outage import MAX_OUTAGE_S
from upgrade_pipeline.execution.retry import compute_backoff_s

if TYPE_CHECKING:
    from langsmith import Client


def get_api_url(settings: LangSmith) -> str | None:
    """Return the LangSmith API URL for `settings`, or None for the default cloud endpoint."""
    return settings.api_url or _get_env_setting("ENDPOINT")


def _get_env_setting(name: str) -> str | None:
    return os.environ.get(f"LANGSMITH_{name}") or os.environ.get(f"LANGCHAIN_{name}")


@contextmanager
def open_client(settings: LangSmith) -> Iterator[Client]:
    """Yield a LangSmith client for `settings`, with retries and background uploads disabled."""
    if not (_get_env_setting("API_KEY") or get_api_url(settings)):
        raise UsageError("LangSmith needs a key. Set LANGSMITH_API_KEY.")
    from langsmith import Client
    from urllib3.util import Retry

    client = Client(
        api_url=get_api_url(settings),
        api_key=_get_env_setting("API_KEY"),
        timeout_ms=round(settings.timeout_s * 1000),
        retry_config=Retry(total=0, respect_retry_after_header=False),
        # The background uploader swallows errors and blocks process exit for minutes.
        auto_batch_tracing=False,
        tracing_mode="langsmith",
        tracing_sampling_rate=1.0,
        omit_traced_runtime_info=True,
        disable_prompt_cache=True,
        info={},
    )
    # The client logs a traceback for each error that it raises. Callers already report those
    # errors.
    logger = logging.getLogger("langsmith.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with closing(client):
            yield client
    finally:
        logger.disabled = was_disabled


def get_http_status(error: BaseException) -> int | None:
    """Return the HTTP status in the cause chain of `error`, or None if there was no response."""
    cause: BaseException | None = error
    while cause is not None:
        if (response := getattr(cause, "response", None)) is not None:
            return int(response.status_code)
        cause = cause.__cause__ or cause.__context__
    return None


def describe_failure(error: Exception) -> str:
    """Describe `error` without the client's message, which contains the URL and part of the key."""
    from langsmith.utils import LangSmithError

    if isinstance(error, UsageError):
        return str(error).rstrip(".")
    if status := get_http_status(error):
        return f"it answered with status {status}"
    if isinstance(error, LangSmithError):
        return "it did not answer"
    return "its reply could not be read"


def call_until_admitted[T](call: Callable[[], T]) -> T:
    """Return `call()`, retrying only a 429, for as long as a per-minute limit can last."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: get_http_status(error) == 429),
        wait=lambda state: compute_backoff_s(state.attempt_number - 1, None, has_jitter=False),
        stop=stop_after_delay(MAX_OUTAGE_S),
        reraise=True,
    )
    return retrying(call)
