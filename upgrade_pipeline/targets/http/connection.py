"""Sends one arm's HTTP requests, and distinguishes a config error from a failed call."""

from collections.abc import Callable
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2

from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.errors import HaltReason, NoVerdictError, UsageError
from upgrade_pipeline.execution.budget import Charge
from upgrade_pipeline.execution.retry import CallError
from upgrade_pipeline.files.limits import MAX_OUTPUT_BYTES, MB
from upgrade_pipeline.providers.errors import classify_error
from upgrade_pipeline.redaction import describe_error, redact_text
from upgrade_pipeline.targets.base import (
    CallContext,
    TargetDefinition,
    TargetRequest,
    estimate_app_usage,
)
from upgrade_pipeline.targets.http.replies import InvalidReplyError, ReplyParser, format_excerpt
from upgrade_pipeline.targets.response import TargetResponse
from upgrade_pipeline.user_code.remote_errors import AppError

type HttpRequest = tuple[str, dict[str, str], bytes | None]
"""The URL, headers and body."""

_SETUP_CALL_COUNT = 4
"""If this many first calls all get no answer, the config is wrong and not the model."""
_PATH_CHECK_REPLY_COUNT = 8
_OPTIONAL_OUTPUTS = {"answer", "tool_calls", "citations"}
_MAX_REPLY_BYTES = 8 * MAX_OUTPUT_BYTES


class HttpConnection:
    def __init__(
        self,
        definition: TargetDefinition,
        label: str,
        build_request: Callable[[str], HttpRequest],
        context: CallContext,
    ) -> None:
        self._definition = definition
        self._label = label
        self._build_request = build_request
        self._context = context
        self._parser = ReplyParser(definition.spec.outputs)
        # aiohttp takes under a third of httpx2's CPU time for each request.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=httpx2.create_ssl_context()),
            # Calls are independent, so a session cookie must not carry one case into the next.
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=context.executor.config.timeout_s / 2),
            headers={"content-type": "application/json"},
        )
        self._find_proxy = cache(_find_proxy)
        self._has_connected = False
        self._call_count = self._answer_count = self._setup_failure_count = 0
        self._unselected_outputs = definition.spec.outputs.keys() - _OPTIONAL_OUTPUTS

    async def generate_output(self, request: TargetRequest) -> TargetResponse:
        executor, http_request = self._context.executor, self._build_request(request.inputs)
        call_index, self._call_count = self._call_count, self._call_count + 1
        try:
            (serialized, _), latency_s = await executor.execute_call(
                self._context.model_spend,
                executor.get_retry_policy(f"target {urlsplit(http_request[0]).netloc}"),
                estimate_app_usage(self._definition.settings, request),
                self._call_endpoint,
                http_request,
            )
        except CallError as error:
            self._check_setup_failure(error, call_index)
            raise
        return TargetResponse(*serialized, latency_s)

    async def aclose(self) -> None:
        await self._session.close()

    async def _call_endpoint(
        self, request: HttpRequest
    ) -> tuple[tuple[str, Usage | None], Charge | None]:
        try:
            response, text = await self._send_request(request)
        except aiohttp.ClientSSLError as error:  # A certificate error is a ValueError too.
            raise UsageError(
                f"{self._definition.location}: {describe_error(error)}. For a private certificate "
                "authority, set SSL_CERT_FILE."
            ) from None
        except ValueError as error:
            problem = f"{type(error).__name__}. Check the url and headers for invalid characters"
            raise UsageError(f"{self._definition.location}: {problem}.") from None
        except aiohttp.ClientError as error:
            raise CallError("outage", describe_error(error)) from None
        if not 200 <= response.status < 300:
            raise _build_status_error(response, text, has_answered=self._answer_count > 0)
        is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
        try:
            outputs = (self._parser.parse_stream if is_stream else self._parser.parse_document)(
                text
            )
        except InvalidReplyError as error:
            raise CallError("app", redact_text(str(error))) from None
        self._check_output_paths(outputs, text)
        return self._context.bill_output(outputs)

    async def _send_request(self, request: HttpRequest) -> tuple[aiohttp.ClientResponse, str]:
        url, headers, body = request
        async with self._session.request(
            self._definition.spec.method,
            url,
            headers=headers,
            data=body,
            allow_redirects=False,
            proxy=self._find_proxy(*urlsplit(url)[:2]),
        ) as response:
            self._has_connected = True
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > _MAX_REPLY_BYTES:
                    raise CallError("app", f"the reply is over {_MAX_REPLY_BYTES // MB} MB")
        return response, content.decode(response.charset or "utf-8", errors="replace")

    def _check_setup_failure(self, error: CallError, call_index: int) -> None:
        location = self._definition.location
        if error.kind == "outage" and not self._has_connected:
            raise NoVerdictError(
                f"{location}: cannot connect to {self._label}: {error}. Start the server, or "
                "correct the url.",
                reason=HaltReason.OUTAGE,
                cause=str(error),
            )
        # Calls count in the order sent: failures return first, however rare they are.
        self._setup_failure_count += error.kind == "app" and call_index < _SETUP_CALL_COUNT
        if self._setup_failure_count == _SETUP_CALL_COUNT:
            raise UsageError(
                f"{location}: the first {_SETUP_CALL_COUNT} calls to {self._label} got no answer: "
                f"{error}. Check url, headers, body and outputs."
            )

    def _check_output_paths(self, outputs: Json, text: str) -> None:
        self._answer_count += 1
        self._unselected_outputs -= outputs.keys()
        if self._unselected_outputs and self._answer_count >= _PATH_CHECK_REPLY_COUNT:
            problem = self._parser.describe_unselected(min(self._unselected_outputs), text)
            raise UsageError(
                f"{self._definition.location}: {redact_text(problem)}, or give an optional output "
                "a default, as in `path || ''`."
            )


def _find_proxy(scheme: str, host: str) -> str | None:
    """Return the proxy that the environment sets. aiohttp would look it up for every request."""
    return None if proxy_bypass(host) else getproxies().get(scheme)


def _build_status_error(
    response: aiohttp.ClientResponse, text: str, *, has_answered: bool
) -> CallError:
    status = response.status
    message = redact_text(f"HTTP {status}: {format_excerpt(text)}")
    if status == 401 and has_answered:
        # An expired token is not a result, and must not be cached as one.
        return CallError("fatal", message)
    if status != 429 and status < 500:
        return CallError("app", message)
    retry_after = classify_error(AppError("", status, response.headers)).retry_after
    return CallError("rate_limit" if status == 429 else "outage", message, retry_after)
