"""Schedules one comparison of all newly listed models, for both the sensor and `scheduled`."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import filterfalse
from typing import Self

from pydantic import ConfigDict

from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.findings import Verdict
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.errors import HaltReason, PipelineError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.integrations.webhook import send_notification
from upgrade_pipeline.model_watch.listing import (
    RetiringModel,
    build_endpoint,
    find_retiring_models,
    list_models,
    select_distinct_models,
    should_compare_model,
)
from upgrade_pipeline.project import Project
from upgrade_pipeline.providers.registry import resolve_base_url
from upgrade_pipeline.redaction import redact_text
from upgrade_pipeline.reporting.views.headings import get_heading
from upgrade_pipeline.reporting.views.messages import VERDICT_LABELS
from upgrade_pipeline.reporting.views.selection import describe_choice, sort_candidates
from upgrade_pipeline.storage.state import MonitoringState, edit_state

MAX_ATTEMPTS = 3


class ComparisonAttempt(Record):
    model: str
    number: int = 1
    spent_usd: float = 0
    """Spent by earlier attempts, since the caps apply to all attempts for a model combined."""
    calls: int = 0


class AttemptResult(Record):
    model: str
    verdict: Verdict
    comparison_id: str | None
    message: str
    pull_request_url: str | None = None

    def append_message(self, sentence: str) -> Self:
        return self.model_copy(update={"message": f"{self.message} {sentence}"})


@dataclass(frozen=True)
class PollResult:
    is_first_poll: bool
    due: list[ComparisonAttempt]
    retiring: list[RetiringModel]


class _ModelWatchState(MonitoringState):
    directory_name = "model_watch"
    model_config = ConfigDict(frozen=False)
    recovery_hint = "Delete it; the next poll will only record the listed models."

    seen: list[str] | None = None
    due: dict[str, ComparisonAttempt] = {}
    warned: list[str] = []
    undelivered: list[str] = []
    """Results that the webhook did not accept. Each poll sends them again."""


class ModelWatch:
    def __init__(self, project: Project) -> None:
        self.project = project
        config_example = "schedule: {provider: anthropic}"
        self.schedule = project.require_setting(project.config.schedule, "schedule", config_example)
        self._endpoint = build_endpoint(self.schedule)
        # State is stored per endpoint; otherwise all models of another provider would appear new.
        self.id = compute_content_hash(self._endpoint.provider, resolve_base_url(self._endpoint))

    async def poll_models(self) -> PollResult:
        """List the provider's models and return the due attempts. The first poll only
        records them.
        """
        listed_models = await list_models(self._endpoint)
        retiring = await find_retiring_models(self.project, self._endpoint, listed_models)
        model_ids = {model.id for model in listed_models}
        with self._edit_state() as state:
            is_first_poll = state.seen is None
            new_model_ids = set() if state.seen is None else model_ids.difference(state.seen)
            state.seen = sorted(model_ids.union(state.seen or []))
            for model in select_distinct_models(new_model_ids, model_ids, self.schedule):
                state.due[model] = ComparisonAttempt(model=model)
            state.due = {
                model: attempt
                for model, attempt in state.due.items()
                if should_compare_model(model, self.schedule)
            }
            for message in (retiring_model.message for retiring_model in retiring):
                if message not in state.warned and self._send_message(message):
                    state.warned.append(message)
            state.undelivered = list(filterfalse(self._send_message, state.undelivered))
        return PollResult(
            is_first_poll,
            [attempt for attempt in state.due.values() if attempt.model in model_ids],
            retiring,
        )

    def build_run_request(self, attempts: Sequence[ComparisonAttempt]) -> RunRequest:
        """Return one comparison of all `attempts`, capped by their remaining spend and calls."""
        schedule = self.schedule
        return RunRequest(
            is_model_watch=True,
            candidate_models=[attempt.model for attempt in attempts],
            max_spend=sum(max(schedule.max_spend - attempt.spent_usd, 0) for attempt in attempts),
            max_calls=sum(max(schedule.max_calls - attempt.calls, 1) for attempt in attempts),
        )

    def record_outcome(
        self,
        attempts: Sequence[ComparisonAttempt],
        outcome: Report | str,
        *,
        can_retry: bool = True,
    ) -> list[AttemptResult]:
        """Record the `outcome` of `attempts`: a report, or the error message of a failed run."""
        report = outcome if isinstance(outcome, Report) else None
        results, retries = [], {}
        for attempt in attempts:
            result = self._build_result(attempt.model, outcome)
            is_retriable = can_retry and result.verdict == "incomplete"
            if is_retriable and (retry := self._plan_retry(attempt, report, len(attempts))):
                retries[attempt.model] = retry
                result = result.append_message("It will be tried again.")
            results.append(result)
        messages = [result.message for result in results if result.model not in retries]
        is_undelivered = messages and not self._send_message("\n".join(messages))
        with self._edit_state() as state:
            for attempt in attempts:
                state.due.pop(attempt.model, None)
            state.due |= retries
            if is_undelivered:
                state.undelivered.append("\n".join(messages))
        return results

    def _build_result(self, model: str, outcome: Report | str) -> AttemptResult:
        if isinstance(outcome, str):
            message = f"New model {model}: {VERDICT_LABELS['incomplete'].text}. {outcome}"
            return AttemptResult(
                model=model, verdict="incomplete", comparison_id=None, message=message
            )
        candidate = next(
            (arm for arm in sort_candidates(outcome) if arm.model == model), outcome.best
        )
        result = AttemptResult(
            model=model,
            verdict=candidate.verdict,
            comparison_id=outcome.comparison_id,
            message=f"New model {model}: {get_heading(outcome, candidate).text}. "
            f"{outcome.halted or candidate.reasons[0].message}",
        )
        if candidate.arm != outcome.recommended:
            return result
        if choice := describe_choice(outcome):
            result = result.append_message(choice)
        if self.schedule.pull_request and candidate.is_safe:
            result = self._open_pull_request(result, outcome)
        return result

    def _open_pull_request(self, result: AttemptResult, report: Report) -> AttemptResult:
        # The report's renderer is imported lazily, since most polls find no new model.
        from upgrade_pipeline.model_watch.proposal import propose_model

        try:
            url = propose_model(self.project, report)
        except PipelineError as error:
            return result.append_message(f"No pull request was opened: {redact_text(str(error))}")
        return result.append_message(f"Pull request: {url}").model_copy(
            update={"pull_request_url": url}
        )

    def _plan_retry(
        self, attempt: ComparisonAttempt, report: Report | None, model_count: int
    ) -> ComparisonAttempt | None:
        is_cap_reached = bool(
            report and report.halt and report.halt.reason is HaltReason.CAP_REACHED
        )
        if is_cap_reached or attempt.number >= MAX_ATTEMPTS:
            return None
        spent_usd, call_count = attempt.spent_usd, attempt.calls
        if report:
            spent_usd += (
                (report.spend.target_usd or 0) + (report.spend.judge_usd or 0)
            ) / model_count
            call_count += math.ceil((report.calls.target + report.calls.judge) / model_count)
        return ComparisonAttempt(
            model=attempt.model, number=attempt.number + 1, spent_usd=spent_usd, calls=call_count
        )

    def _send_message(self, message: str) -> bool:
        return send_notification(self.project.config.notify, self.project.name, message)

    def _edit_state(self) -> AbstractContextManager[_ModelWatchState]:
        return edit_state(self.project.store, _ModelWatchState, self.id)
