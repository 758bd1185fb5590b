"""The base class of the two SDK-backed providers."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import TYPE_CHECKING, Any

import httpx2
import orjson

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import format_json_excerpt, replace_surrogate_escapes
from upgrade_pipeline.providers.base import ChatResponse
from upgrade_pipeline.providers.errors import ProviderError, find_status_code
from upgrade_pipeline.providers.stop_reasons import is_provider_failure

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI


# A connection pool scans all its connections on every request, so several small pools use far less
# CPU than one large pool.
_CALLS_PER_CLIENT = 16


type BodyParser = Callable[[Any], ChatResponse]


class SdkProvider[Client: (AsyncAnthropic, AsyncOpenAI)]:
    """Sends plain JSON bodies, so any parameter reaches the server and batches share the code."""

    client_class: Callable[..., Client]
    http_class: type[httpx2.AsyncClient]
    timeout_error: type[Exception]

    def __init__(self, options: dict[str, Any], concurrency: int) -> None:
        ssl_context = httpx2.create_ssl_context()  # Slow to build, so the clients share it.
        self._clients: list[Client] = [
            self.client_class(**options, http_client=self.http_class(verify=ssl_context))
            for _ in range(math.ceil(concurrency / _CALLS_PER_CLIENT))
        ]
        self._client_cycle: Iterator[Client] = cycle(self._clients)

    @property
    def client(self) -> Client:
        return next(self._client_cycle)

    async def post_request(
        self, path: str, body: Json, headers: dict[str, str], parse_body: BodyParser
    ) -> ChatResponse:
        try:
            response = await self.client.post(
                path, cast_to=httpx2.Response, body=body, options={"headers": headers}
            )
            outcome = parse_outcome(parse_body, load_response_json(response.content))
        except self.timeout_error as error:
            message = "The provider did not answer within timeout_s."
            raise ProviderError(message, 504, is_billed=True) from error
        except orjson.JSONDecodeError as error:
            message = f"The reply is not JSON: {response.text[:200]!r}"
            raise ProviderError(message, is_billed=True) from error
        if isinstance(outcome, ProviderError):
            raise outcome
        return outcome

    async def close(self) -> None:
        for client in self._clients:
            await client.close()


def load_response_json(content: bytes) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return orjson.loads(replace_surrogate_escapes(content))


def parse_outcome(parse_body: BodyParser, body: Any) -> ChatResponse | ProviderError:
    """Parse the `body` of an HTTP 200, which reports a failure if the model had already started."""
    try:
        if error := body.get("error") or (body.get("choices") or [{}])[0].get("error"):
            codes = (error.get("code"), error.get("type")) if isinstance(error, dict) else ()
            message = f"The provider failed: {format_json_excerpt(error, 500)}"
            return ProviderError(message, find_status_code(codes), is_billed=True)
        response = parse_body(body)
    except LookupError, TypeError, AttributeError:
        return ProviderError(f"The response contains no message: {str(body)[:200]}", is_billed=True)
    if is_provider_failure(response.stop_reason):
        message = f'The provider failed with the stop reason "{response.stop_reason}".'
        return ProviderError(message, is_billed=True)
    return response
