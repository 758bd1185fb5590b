"""The local labelling page and its JSON API. Neither reveals an arm or the direction of a delta."""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import BaseModel, FiniteFloat, ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from upgrade_pipeline.datasets.label_rows import PREFERENCE_VALUES
from upgrade_pipeline.domain.label import HumanLabel, LabelStatus
from upgrade_pipeline.errors import PipelineError, UsageError
from upgrade_pipeline.labelling.session import LabelSession, Task
from upgrade_pipeline.reporting.views.run_metadata import format_json_fields

HOST = "127.0.0.1"
_STATIC_DIRECTORY = Path(__file__).parent / "static"
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Submission(BaseModel):
    label_id: str
    label: FiniteFloat | None
    """None skips the case."""


class _LabellingApi:
    """The handlers never await between a read and a write, so requests cannot interleave."""

    def __init__(self, session: LabelSession) -> None:
        self._session = session
        self._history: list[HumanLabel] = []
        self._task: Task | None = None

    async def get_state(self, _: Request) -> Response:
        return JSONResponse(self._build_state())

    async def save_label(self, request: Request) -> Response:
        try:
            submission = _Submission.model_validate_json(await request.body())
        except ValidationError:
            raise UsageError("The request needs a label_id, and a number or null.") from None
        task, session, label = self._task, self._session, submission.label
        answers = {answer.label_id: answer for answer in task.answers} if task else {}
        if task is None or submission.label_id not in answers:
            # Another tab, or a repeated request, has moved on from this answer.
            return JSONResponse(self._build_state(), status_code=409)
        if label is not None and not self._is_valid_label(label):
            low, high = session.spec.bounds
            raise UsageError(f"The label is {label:g}. Give a score from {low:g} to {high:g}.")
        drawn = session.pairs.create_label(
            submission.label_id, answers[submission.label_id].arm, task.case_id
        )
        status: LabelStatus = "skipped" if label is None else "labelled"
        record = drawn.model_copy(update={"status": status, "label": label})
        # A skipped case counts as drawn only if each of its answers has a record.
        others = [
            session.pairs.create_label(answer.label_id, answer.arm, task.case_id)
            for answer in answers.values()
            if label is None and answer.label_id != record.label_id
        ]
        session.save_labels([*others, record])
        self._history.append(record)
        return JSONResponse(self._build_state())

    async def undo_label(self, _: Request) -> Response:
        if self._history:
            last = self._history[-1]
            drawn = self._session.pairs.create_label(last.label_id, last.arm, last.example_id)
            self._session.save_labels([drawn.model_copy(update={"status": "undone"})])
            self._history.pop()
        return JSONResponse(self._build_state())

    def _is_valid_label(self, label: float) -> bool:
        if self._session.kind == "pairwise":
            return label in PREFERENCE_VALUES.values()
        return self._session.spec.is_in_range(label)

    def _build_state(self) -> dict[str, Any]:
        session = self._session
        self._task = task = next(iter(session.list_tasks(1)), None)
        return {
            "metric": session.spec.name,
            "kind": session.kind,
            "range": session.spec.bounds,
            "lower_is_better": session.spec.lower_is_better,
            "can_undo": bool(self._history),
            "progress": session.measure_progress()._asdict(),
            "task": task
            and {
                "example_id": task.case_id,
                "question": format_json_fields(task.inputs),
                "reference": format_json_fields(task.reference),
                "answers": [
                    {"label_id": answer.label_id, "text": answer.text} for answer in task.answers
                ],
            },
        }


async def _require_same_origin(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Refuse what another site's page sends, apart from following a link to the labelling page."""
    own_origin = f"http://{request.headers['host']}"
    is_other_site = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    is_page_link = request.method == "GET" and request.url.path == "/"
    if request.headers.get("origin", own_origin) != own_origin or (
        is_other_site and not is_page_link
    ):
        return JSONResponse({"error": "Requests from other origins are refused."}, status_code=403)
    response = await call_next(request)
    response.headers.update(_RESPONSE_HEADERS)
    return response


async def _report_error(_: Request, error: Exception) -> Response:
    status_code = 400 if isinstance(error, UsageError) else 500
    return JSONResponse({"error": str(error)}, status_code=status_code)


def create_app(session: LabelSession) -> Starlette:
    api = _LabellingApi(session)
    return Starlette(
        routes=[
            Route("/api/state", api.get_state),
            Route("/api/label", api.save_label, methods=["POST"]),
            Route("/api/undo", api.undo_label, methods=["POST"]),
            Mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True)),
        ],
        middleware=[
            # The Host check stops DNS rebinding, which would pass the Origin check.
            Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=_require_same_origin),
        ],
        exception_handlers={PipelineError: _report_error, OSError: _report_error},
    )


def serve_page(session: LabelSession, port: int, on_listening: Callable[[str], None]) -> None:
    """Serve the page until Ctrl-C, calling `on_listening` with its URL. Port 0 is any free one."""
    session.list_tasks(1)  # Raises for a comparison that has no answers.
    session.measure_progress()
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {HOST}:{port} ({error.strerror}). Choose another --port."
        ) from None
    config = uvicorn.Config(create_app(session), log_level="warning", lifespan="off", ws="none")
    with listener, suppress(KeyboardInterrupt):
        on_listening(f"http://{HOST}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])
