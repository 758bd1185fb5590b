"""The journal's mapping from calls to batches, which prevents duplicate submissions."""

import time
from collections.abc import Collection
from typing import Any
from uuid import uuid4

import orjson

from upgrade_pipeline.providers.batches import BatchSubmission
from upgrade_pipeline.storage.journal import Journal


class BatchLedger:
    def __init__(self, journal: Journal, scope: str) -> None:
        self._journal = journal
        self._scope = scope
        self._consumed_call_ids: list[str] = []
        self.submissions: dict[str, BatchSubmission] = {}
        """Keyed by call id, for calls whose response has not been consumed."""
        self.batch_ids: dict[str, str] = {}
        """Keyed by submission name. There is no entry if the submission's response was lost."""
        for event, details, _ in journal.read_entries(scope):
            self._apply_event(event, orjson.loads(details))

    async def record_submission(self, call_ids: Collection[str]) -> BatchSubmission:
        """Commit a submission of `call_ids` before it is sent, so that a restart can find it."""
        submission = BatchSubmission(uuid4().hex, len(call_ids), time.time())
        await self._record_event("issued", [*submission, *call_ids])
        return submission

    async def confirm_submission(self, submission: BatchSubmission, batch_id: str) -> None:
        await self._record_event("confirmed", [submission.name, batch_id])

    def mark_consumed(self, call_id: str) -> None:
        """Mark `call_id` as consumed, so an invalid judge response is not reused on retry."""
        self.submissions.pop(call_id, None)
        self._consumed_call_ids.append(call_id)

    async def close(self) -> None:
        """Commit the consumed call ids last, so a killed run rereads responses without
        rebilling.
        """
        if consumed_ids := [
            call_id for call_id in self._consumed_call_ids if call_id not in self.submissions
        ]:
            await self._record_event("used", consumed_ids)

    async def _record_event(self, event: str, details: list[Any]) -> None:
        self._apply_event(event, details)
        await self._journal.append_entry(self._scope, event, orjson.dumps(details))

    def _apply_event(self, event: str, details: list[Any]) -> None:
        match event, details:
            case "issued", [name, call_count, issued_at, *call_ids]:
                self.submissions |= dict.fromkeys(
                    call_ids, BatchSubmission(name, call_count, issued_at)
                )
            case "confirmed", [name, batch_id]:
                self.batch_ids[name] = batch_id
            case "used", call_ids:
                for call_id in call_ids:
                    self.submissions.pop(call_id, None)
