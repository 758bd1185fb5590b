"""A loopback server that implements both providers' APIs: messages, chat, models and batches.

    with ProviderServer(lambda call: call.text.upper()) as server:
        ...  # base_url=server.get_base_url("openai"); afterwards, server.calls

`script`, sync or async, returns a string, `MockResponse`, `Fault`, `RawResponse` or
`ConnectionReset`.
"""

import asyncio
import inspect
import json
import math
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

STOP_REASONS = {
    "anthropic": {"end": "end_turn", "cut_off": "max_tokens", "tools": "tool_use"},
    "openai": {
        "end": "stop",
        "cut_off": "length",
        "tools": "tool_calls",
        "refusal": "content_filter",
    },
}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


@dataclass
class RecordedCall:
    provider: str
    body: dict
    headers: dict = field(default_factory=dict)
    batched: bool = False

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        return self.body["messages"][-1]["content"]

    @property
    def system(self):
        if self.provider == "openai":
            return "".join(
                message["content"]
                for message in self.body["messages"]
                if message["role"] == "system"
            )
        system = self.body.get("system", "")
        return system if isinstance(system, str) else "".join(block["text"] for block in system)


@dataclass
class MockResponse:
    text: str | None = ""
    stop: str = "end"
    """"end", "cut_off", "refusal", "tools", or a provider-specific stop reason."""
    model: str | None = None
    usage: tuple[int, int, int] | None = (100, 0, 10)
    """Uncached input tokens, cached input tokens, and output tokens."""
    tool_calls: list[dict] = field(default_factory=list)

    def build_body(self, call):
        stop_reason = STOP_REASONS[call.provider].get(self.stop, self.stop)
        build_fields = (
            self._build_anthropic_message
            if call.provider == "anthropic"
            else self._build_openai_completion
        )
        return {"id": "reply-1", "model": self.model or call.model, **build_fields(stop_reason)}

    def _build_anthropic_message(self, stop_reason):
        names = ("input_tokens", "cache_read_input_tokens", "output_tokens")
        tools = [
            {"type": "tool_use", "id": "t", "name": tool["name"], "input": tool["arguments"]}
            for tool in self.tool_calls
        ]
        return {
            "type": "message",
            "role": "assistant",
            "content": ([{"type": "text", "text": self.text}] if self.text else []) + tools,
            "stop_reason": stop_reason,
            "usage": self.usage and dict(zip(names, self.usage, strict=True)),
        }

    def _build_openai_completion(self, stop_reason):
        functions = [
            tool | {"arguments": json.dumps(tool["arguments"])} for tool in self.tool_calls
        ]
        tools = [{"id": "t", "type": "function", "function": function} for function in functions]
        message = {"role": "assistant", "content": self.text, "tool_calls": tools or None}
        usage = self.usage and {
            "prompt_tokens": self.usage[0] + self.usage[1],
            "prompt_tokens_details": {"cached_tokens": self.usage[1]},
            "completion_tokens": self.usage[2],
        }
        choice = {"index": 0, "message": message, "finish_reason": stop_reason}
        return {"object": "chat.completion", "choices": [choice], "usage": usage}


@dataclass
class Fault:
    status: int = 503
    message: str = "Try again later"
    retry_after: float | str | None = None
    code: str | None = None
    """Such as enforced_spend_limit_reached or insufficient_quota."""

    def build_body(self, _call=None):
        error = {"type": ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        codes = {"code": self.code, "details": {"error_code": self.code}} if self.code else {}
        return {"type": "error", "error": error | codes}

    def build_response(self):
        headers = {} if self.retry_after is None else {"retry-after": str(self.retry_after)}
        return web.json_response(self.build_body(), status=self.status, headers=headers)


@dataclass
class RawResponse:
    """An HTTP 200 response with a JSON content type and `text` as its unvalidated body."""

    text: str


class ConnectionReset:
    """Aborts the connection without a response."""


@dataclass
class MockBatch:
    id: str
    results: list[dict]
    metadata: dict | None = None
    created_at: float = field(default_factory=time.time)


class ProviderServer:
    def __init__(self, script=lambda call: "ok", models=(), page_size=20):
        self.script = script
        self.models = list(models)
        """Model ids, or dicts with an id and other fields. A Fault makes the listing fail."""
        self.page_size = page_size
        self.calls = []
        self.paths = []
        """The method and path of every request."""
        self.batches = []
        self.hold_batches = False
        """While true, every batch is still in progress."""
        self.on_batch = lambda batch: None
        """Called after a batch is accepted. If it returns a Fault, that is the response."""
        self.required_headers = {}
        """A request without these gets a 404, as it does outside its project."""
        self.max_enqueued_calls = math.inf
        """An OpenAI batch fails if it and the uncollected batches hold more calls than this."""
        self._enqueued_calls = {}
        self.max_in_flight = 0
        self._in_flight = 0
        self._files = {}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(
            self._create_application(),
            access_log=None,
            shutdown_timeout=0.1,
            handler_cancellation=True,
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run_coroutine(self._runner.setup())
        self._run_coroutine(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._run_coroutine(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def get_base_url(self, provider):
        return self.url + ("/v1" if provider == "openai" else "")

    def _run_coroutine(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _create_application(self):
        @web.middleware
        async def log_request(request, handler):
            self.paths.append(f"{request.method} {request.path}")
            if not all(
                request.headers.get(name) == value for name, value in self.required_headers.items()
            ):
                raise web.HTTPNotFound
            return await handler(request)

        application = web.Application(middlewares=[log_request], client_max_size=2**28)
        application.add_routes(
            [
                web.post("/v1/messages", self._handle_completion),
                web.post("/v1/chat/completions", self._handle_completion),
                web.post("/openai/v1/chat/completions", self._handle_completion),
                web.post("/v1/responses", self._handle_completion),
                web.post("/v1/projects/{location:.+}:rawPredict", self._handle_completion),
                web.get("/v1/models", self._list_models),
                web.post("/v1/messages/batches", self._create_message_batch),
                web.get("/v1/messages/batches", self._list_batches),
                web.get("/v1/messages/batches/{id}", self._retrieve_batch),
                web.get("/v1/messages/batches/{id}/results", self._download_results),
                web.post("/v1/files", self._upload_file),
                web.get("/v1/files/{id}/content", self._download_results),
                web.post("/v1/batches", self._create_file_batch),
                web.get("/v1/batches", self._list_batches),
                web.get("/v1/batches/{id}", self._retrieve_batch),
            ]
        )
        return application

    async def _run_script(self, call):
        self.calls.append(call)
        self._in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self._in_flight)
        try:
            mock_response = self.script(call)
            mock_response = (
                await mock_response if inspect.isawaitable(mock_response) else mock_response
            )
        finally:
            self._in_flight -= 1
        return MockResponse(mock_response) if isinstance(mock_response, str) else mock_response

    async def _handle_completion(self, request):
        provider = "anthropic" if request.path.endswith(("/messages", ":rawPredict")) else "openai"
        call = RecordedCall(provider, await request.json(), request.headers)
        mock_response = await self._run_script(call)
        if isinstance(mock_response, ConnectionReset):
            request.transport.abort()
            return web.Response()
        if isinstance(mock_response, RawResponse):
            return web.json_response(text=mock_response.text)
        if isinstance(mock_response, Fault):
            return mock_response.build_response()
        return web.json_response(mock_response.build_body(call))

    async def _list_models(self, request):
        if isinstance(self.models, Fault):
            return self.models.build_response()
        models = [{"id": model} if isinstance(model, str) else model for model in self.models]
        return self._build_page_response(request, models)

    def _build_page_response(self, request, items):
        cursor = request.query.get("after_id") or request.query.get("after")
        start = [item["id"] for item in items].index(cursor) + 1 if cursor else 0
        page = items[start : start + self.page_size]
        has_more = start + len(page) < len(items)
        last_id = page[-1]["id"] if page else None
        return web.json_response({"data": page, "has_more": has_more, "last_id": last_id})

    async def _create_message_batch(self, request):
        results = []
        for item in (await request.json())["requests"]:
            call = RecordedCall("anthropic", item["params"], batched=True)
            mock_response = await self._run_script(call)
            if isinstance(mock_response, Fault):
                result = {"type": "errored", "error": mock_response.build_body()}
            else:
                result = {"type": "succeeded", "message": mock_response.build_body(call)}
            results.append({"custom_id": item["custom_id"], "result": result})
        return self._accept_batch(request, results)

    async def _upload_file(self, request):
        text = (await request.post())["file"].file.read().decode()
        name = f"file-{len(self._files)}"
        self._files[name] = text
        return web.json_response({"id": name})

    async def _create_file_batch(self, request):
        body, results = await request.json(), []
        lines = self._files[body["input_file_id"]].splitlines()
        if len(lines) + sum(self._enqueued_calls.values()) > self.max_enqueued_calls:
            return self._accept_batch(request, [], body.get("metadata"))
        self._enqueued_calls[f"batch-{len(self.batches)}"] = len(lines)
        for item in map(json.loads, lines):
            call = RecordedCall("openai", item["body"], batched=True)
            mock_response = await self._run_script(call)
            response = {
                "status_code": getattr(mock_response, "status", 200),
                "body": mock_response.build_body(call),
            }
            results.append({"custom_id": item["custom_id"], "response": response, "error": None})
        return self._accept_batch(request, results, body.get("metadata"))

    def _accept_batch(self, request, results, metadata=None):
        assert len({result["custom_id"] for result in results}) == len(results)
        batch = MockBatch(
            f"batch-{len(self.batches)}", results[::-1], metadata
        )  # Order is not guaranteed.
        self.batches.append(batch)
        fault = self.on_batch(batch)
        if isinstance(fault, Fault):
            return fault.build_response()
        return web.json_response(self._serialize_batch(request, batch))

    def _serialize_batch(self, request, batch):
        has_ended = not self.hold_batches
        if "/messages/" in request.path:
            counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
            counts["succeeded" if has_ended else "processing"] = len(batch.results)
            results_url = f"{self.url}/v1/messages/batches/{batch.id}/results"
            return {
                "id": batch.id,
                "created_at": datetime.fromtimestamp(batch.created_at, UTC).isoformat(),
                "processing_status": "ended" if has_ended else "in_progress",
                "request_counts": counts,
                "results_url": results_url if has_ended else None,
            }
        if not batch.results:
            errors = {"data": [{"code": "token_limit_exceeded", "message": "Limit reached"}]}
            return {"id": batch.id, "status": "failed", "errors": errors}
        return {
            "id": batch.id,
            "created_at": int(batch.created_at),
            "status": "completed" if has_ended else "in_progress",
            "metadata": batch.metadata,
            "output_file_id": f"{batch.id}.output" if has_ended else None,
            "error_file_id": f"{batch.id}.errors" if has_ended else None,
        }

    def _find_batch(self, batch_id):
        for batch in self.batches:
            if batch.id == batch_id:
                return batch
        raise web.HTTPNotFound

    async def _list_batches(self, request):
        return self._build_page_response(
            request, [self._serialize_batch(request, batch) for batch in self.batches[::-1]]
        )

    async def _retrieve_batch(self, request):
        return web.json_response(
            self._serialize_batch(request, self._find_batch(request.match_info["id"]))
        )

    async def _download_results(self, request):
        batch_id, _, file_kind = request.match_info["id"].partition(".")
        results = self._find_batch(batch_id).results
        self._enqueued_calls.pop(batch_id, None)
        if file_kind:
            expects_success = file_kind == "output"
            results = [
                result
                for result in results
                if (result["response"]["status_code"] == 200) == expects_success
            ]
        return web.Response(text="".join(json.dumps(result) + "\n" for result in results))
