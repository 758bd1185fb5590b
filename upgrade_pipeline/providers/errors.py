"""Exception classification, which determines whether a call is retried and how it is counted.

A user's app may call any SDK or HTTP library, so exceptions are duck-typed and never imported.
"""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple

FailureKind = Literal["app", "rejected", "outage", "rate_limit", "fatal"]

_KIND_BY_STATUS: dict[int, FailureKind] = {
    **dict.fromkeys((400, 404, 413, 422, 451), "rejected"),
    **dict.fromkeys((401, 402, 403), "fatal"),
    **dict.fromkeys((408, 409, *range(500, 600)), "outage"),
    429: "rate_limit",
}
_SPEND_LIMIT_MARKERS = (
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "insufficient_quota",
    "credit_balance_exhausted",
    "_spend_limit_exceeded",
    "_usage_limit_exceeded",
    # These two arrive as HTTP 400 with no error code.
    "You have reached your specified",
    "Your credit balance is too low",
)
_CONNECTION_ERROR_NAMES = {
    "APIConnectionError",  # both SDKs
    "ConnectionError",  # the standard library and requests
    "gaierror",
    "ConnectTimeout",  # httpx
    "NetworkError",
    "RemoteProtocolError",
    "ClientOSError",  # aiohttp
    "ServerDisconnectedError",
    "ClientPayloadError",
    "ConnectionClosedError",  # botocore
    "ResponseStreamingError",
    "IncompleteRead",  # the standard library and urllib3
    "ChunkedEncodingError",  # requests
}
_STATUS_BY_ERROR_CODE = {
    **dict.fromkeys(("invalid_request_error", "validationexception"), 400),
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "insufficient_quota"), 429),
    **dict.fromkeys(("overloaded_error", "api_error", "server_error", "timeout_error"), 503),
    # AWS, which sends some of these with status 400 or 424.
    **dict.fromkeys(("throttling", "throttlingexception", "toomanyrequestsexception"), 429),
    **dict.fromkeys(("provisionedthroughputexceededexception", "requestlimitexceeded"), 429),
    **dict.fromkeys(("serviceunavailableexception", "internalserverexception"), 503),
    **dict.fromkeys(("modelstreamerrorexception", "modelnotreadyexception"), 503),
}
"""The HTTP status for an error code, where the response has none or a misleading one."""
_MODERATION_PATTERN = re.compile(
    r"(?i)moderat|flagged|safety|guardrail|(?:content|usage)[ _-](?:\w+ )?(?:polic|filter|guidel)"
)


class ErrorClassification(NamedTuple):
    kind: FailureKind
    retry_after: float | None = None
    """The delay in seconds that the provider requested, uncapped."""


class ProviderError(Exception):
    """A provider failure that its SDK does not raise, such as a failure inside an HTTP 200."""

    def __init__(self, message: str, status_code: int = 502, *, is_billed: bool = False) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.is_billed = is_billed


def classify_error(error: BaseException) -> ErrorClassification:
    for cause in _iter_exception_chain(error, set()):
        status = get_status_code(cause)
        if kind := _KIND_BY_STATUS.get(status or 0):
            if _is_spend_limit_error(cause):
                return ErrorClassification("fatal")
            if status == 403 and _MODERATION_PATTERN.search(_describe_response(cause)):
                return ErrorClassification("rejected")  # One input is refused, not the account.
            return ErrorClassification(kind, _get_retry_after_s(cause))
        if _is_connection_error(cause):
            return ErrorClassification("outage")
    return ErrorClassification("app")


def may_be_billed(error: BaseException) -> bool:
    """Return False only if `error` shows that its request was refused or never sent."""
    if isinstance(error, ProviderError):
        return error.is_billed
    return not any(
        (get_status_code(cause) or 0) >= 400
        or not _get_class_names(cause).isdisjoint(("ConnectError", "ConnectTimeout"))
        for cause in _iter_exception_chain(error, set())
    )


def _iter_exception_chain(
    error: BaseException | None, visited_ids: set[int]
) -> Iterator[BaseException]:
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            for member in error.exceptions:
                yield from _iter_exception_chain(member, visited_ids)
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def get_status_code(error: BaseException) -> int | None:
    """Return the HTTP status of `error`, or the one that its error code stands for."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        aws_code = str(_get_nested_field(response, "Error", "Code")).lower()
        status = _get_nested_field(response, "ResponseMetadata", "HTTPStatusCode")
        return _STATUS_BY_ERROR_CODE.get(aws_code, status if isinstance(status, int) else None)
    for source in (error, response):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(source, name, None), int) and status >= 400:
                return status
    if _get_class_names(error).isdisjoint(("APIError", "GoogleAPICallError")):
        return None
    # An error in the middle of a stream follows a status of 200. Google's SDKs name it `code`.
    body = getattr(error, "body", None)
    codes = [getattr(error, name, None) for name in ("code", "type")]
    if body is None and not any(codes):
        return None
    return find_status_code([*codes, _get_nested_field(body, "error", "type")])


def find_status_code(error_codes: Iterable[object]) -> int:
    """Return the HTTP status for the first known of `error_codes`, by default 502."""
    for code in map(str, error_codes):
        status = int(code) if code.isdecimal() else _STATUS_BY_ERROR_CODE.get(code.lower(), 0)
        if status in _KIND_BY_STATUS:
            return status
    return 502


def _get_nested_field(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _get_class_names(error: BaseException) -> set[str]:
    return {error_class.__name__ for error_class in type(error).__mro__}


def _describe_response(error: BaseException) -> str:
    """Return the message of `error` and its response body, which some libraries omit from it."""
    with suppress(AttributeError, RuntimeError):  # httpx raises for an unread stream.
        return f"{error} {error.response.text}"  # type: ignore[attr-defined]
    return str(error)


def _is_spend_limit_error(error: BaseException) -> bool:
    error_fields = [error, *(getattr(error, name, None) for name in ("error_code", "code", "type"))]
    return any(
        marker in str(error_field)
        for error_field in error_fields
        for marker in _SPEND_LIMIT_MARKERS
    )


def _is_connection_error(error: BaseException) -> bool:
    class_names = _get_class_names(error)
    # A read timeout is an app failure. A connect timeout is detected in the exception's cause.
    return "APITimeoutError" not in class_names and not class_names.isdisjoint(
        _CONNECTION_ERROR_NAMES
    )


def _get_retry_after_s(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", error), "headers", None)
    if headers is None or not hasattr(headers, "items"):
        return None
    delay_s = _parse_retry_after_s({str(name).lower(): value for name, value in headers.items()})
    return max(delay_s, 0.0) if math.isfinite(delay_s) else None


def _parse_retry_after_s(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return math.nan
