"""The client of a long-lived command that speaks JSON lines."""

import asyncio
import sys
from collections.abc import Sequence

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.redaction import escape_log_text, redact_text
from upgrade_pipeline.user_code.process import JsonLinesProcess
from upgrade_pipeline.user_code.runtime import Runtime
from upgrade_pipeline.user_code.supervisor import Supervisor

REPLY_FORMAT = '{"id": "1", "outputs": {"answer": "…"}}'
FIRST_REPLY_TIMEOUT_S = 10.0
"""How long a first reply may take after a line that is no reply, such as a start-up banner."""
_MAX_SILENT_EXITS = 4


class CommandProcess(Supervisor):
    def __init__(
        self, runtime: Runtime, arguments: Sequence[str], label: str, timeout_s: float
    ) -> None:
        """Errors show `label`, since `arguments` may hold values from the environment."""
        super().__init__()
        self._runtime = runtime
        self._arguments = arguments
        self._label = label
        self._timeout_s = timeout_s
        self._processes: list[JsonLinesProcess] = []
        self._first_invalid_line: str | None = None

    @property
    def _has_replied(self) -> bool:
        return any(process.last_reply_time is not None for process in self._processes)

    async def _start_process(self) -> JsonLinesProcess:
        process = JsonLinesProcess()
        process.on_invalid_line = self._handle_invalid_line
        try:
            await process.start(self._runtime.build_launch(self._arguments))
        except OSError as error:
            raise self._build_error(
                f"cannot be started ({error.strerror}). Install it, or correct its path."
            ) from None
        self._processes.append(process)
        return process

    async def _is_responsive(self, process: JsonLinesProcess, request_id: str) -> bool:
        # The protocol has no probe, so a recent reply to another call is the only evidence.
        since = asyncio.get_running_loop().time() - self._timeout_s / 2
        return (process.last_reply_time or 0) > since

    def _check_exit(self, status: str) -> Exception | None:
        if self._has_replied or len(self._processes) < _MAX_SILENT_EXITS:
            return None
        return self._build_error(
            f"{status} without a reply, {_MAX_SILENT_EXITS} times. Its standard error is above. It "
            f"must stay alive, and answer each line with one like {REPLY_FORMAT}."
        )

    def _handle_invalid_line(self, line: str) -> None:
        line = escape_log_text(redact_text(line[:2000]))
        sys.stderr.write(f"{self._label}: {line}\n")
        if self._first_invalid_line is None:
            self._first_invalid_line = line
            timeout_s = min(FIRST_REPLY_TIMEOUT_S, self._timeout_s / 2)
            asyncio.get_running_loop().call_later(timeout_s, self._require_reply)

    def _require_reply(self) -> None:
        if not self._has_replied:
            self._fail_permanently(
                self._build_error(
                    f"wrote {self._first_invalid_line!r:.120}, and no JSON reply with a request's "
                    f"id. Write replies like {REPLY_FORMAT}, and logs to standard error."
                )
            )

    def _build_error(self, problem: str) -> UsageError:
        hint = self._runtime.tree.ignored_files_hint
        return UsageError(f"{self._runtime.location}: `{self._label}` {problem}{hint}")
