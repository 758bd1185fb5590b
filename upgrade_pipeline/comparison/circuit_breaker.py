"""A circuit breaker that detects a faulty target in its first calls, before more are billed."""

import math
from functools import cache

from upgrade_pipeline.comparison.validation import build_unknown_metric_error
from upgrade_pipeline.decision.missing_data import MAX_BASELINE_FAILURE_RATE
from upgrade_pipeline.decision.scores import build_range_error
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.errors import HaltReason, NoVerdictError, PipelineError, UsageError
from upgrade_pipeline.evaluators.registry import Evaluators
from upgrade_pipeline.execution.retry import TRANSIENT_ERROR_KINDS
from upgrade_pipeline.project import Project
from upgrade_pipeline.targets.response import CallFailure

_INITIAL_REJECTION_LIMIT = 4
_MIN_FAILURE_COUNT = 8
_MAX_TRANSIENT_FAILURE_RATE = 0.5


class TargetCircuitBreaker:
    def __init__(self, arm: Arm, case_count: int, *, has_cached_response: bool) -> None:
        self.started_count = 0
        """Calls started, including cache hits."""
        self._arm = arm
        self._case_count = case_count
        self._has_cached_response = has_cached_response
        self._initial_rejection_count = 0
        self._failure_count = 0
        self._first_failure: CallFailure | None = None

    def record_failure(self, failure: CallFailure, call_index: int) -> PipelineError | None:
        """Record the `failure` of call `call_index`. Return any error that halts the run."""
        arm_label = f"{self._arm.arm} ({self._arm.model})"
        # Use send order, not completion order: rejections return first even when they are rare.
        if (
            failure.kind == "rejected"
            and call_index < _INITIAL_REJECTION_LIMIT
            and not self._has_cached_response
        ):
            self._initial_rejection_count += 1
            if self._initial_rejection_count == _INITIAL_REJECTION_LIMIT:
                return UsageError(
                    f"The provider rejects every request of {arm_label}: {failure.message} "
                    f"Correct the model or params under {self._arm.arm} in the config."
                )
        is_baseline = self._arm.role == "baseline"
        if not is_baseline and failure.kind not in TRANSIENT_ERROR_KINDS:
            return None  # A candidate's exception counts as a result.
        self._failure_count += 1
        self._first_failure = self._first_failure or failure
        max_failure_rate = MAX_BASELINE_FAILURE_RATE if is_baseline else _MAX_TRANSIENT_FAILURE_RATE
        sampling_margin = 3 * math.sqrt(
            max_failure_rate * (1 - max_failure_rate) / min(self.started_count, self._case_count)
        )
        if (
            self._failure_count < _MIN_FAILURE_COUNT
            or self._failure_count / self.started_count <= max_failure_rate + sampling_margin
        ):
            return None
        cause = (
            "its provider is unavailable"
            if self._first_failure.kind in TRANSIENT_ERROR_KINDS
            else "its target fails"
        )
        return NoVerdictError(
            f"{self._failure_count} of {self.started_count} calls to {arm_label} failed, above the "
            f"{max_failure_rate:.0%} limit, so {cause}. The first error: "
            f"{self._first_failure.message}. "
            "Fix the error and rerun; completed calls are cached.",
            reason=HaltReason.OUTAGE
            if self._first_failure.kind in TRANSIENT_ERROR_KINDS
            else HaltReason.TARGET_FAILURE,
            cause=self._first_failure.message,
        )


_VALIDATION_SAMPLE_SIZE = 12
_MIN_JUDGE_ERRORS = 24
_MAX_JUDGE_ERROR_RATE = 0.5


class EvaluatorCircuitBreaker:
    def __init__(self, project: Project, evaluators: Evaluators) -> None:
        self._project = project
        self._evaluators = evaluators
        self._resolve_metric = cache(project.config.resolve_metric)
        self._output_count = 0
        self._initial_scores: list[Score] = []
        self._judge_errors: dict[str, list[str | None]] = {
            metric: []
            for metric in evaluators.judge_metrics
            if metric in project.config.metrics.decision_metrics
        }

    def record_scores(self, row_key: tuple[str, str, int], scores: list[Score]) -> None:
        """Record the `scores` of one output. Raise if they reveal a faulty evaluator or judge."""
        for score in scores:
            if score.score is None:
                if score.status == "error" and score.metric in self._judge_errors:
                    self._record_judge_error(score)
            elif not (spec := self._resolve_metric(score.metric)).is_in_range(score.score):
                raise build_range_error(spec, score.score, arm=row_key[0], case_id=row_key[1])
        self._output_count += 1
        if self._output_count <= _VALIDATION_SAMPLE_SIZE:
            self._check_unique_metric_names(scores)
            self._initial_scores += scores
            if self._output_count == _VALIDATION_SAMPLE_SIZE:
                self._check_primary_metric()

    def _record_judge_error(self, failed_score: Score) -> None:
        """Record `failed_score`, and raise NoVerdictError if most outputs have no grade.

        Without grades the run cannot stop early, so every call would be billed for no verdict.
        """
        errors = self._judge_errors[failed_score.metric]
        errors.append(failed_score.comment)
        if (
            len(errors) >= _MIN_JUDGE_ERRORS
            and len(errors) > _MAX_JUDGE_ERROR_RATE * self._output_count
        ):
            raise NoVerdictError(
                f"The judge gives no {failed_score.metric} grade for most answers. The first "
                f"error: {errors[0]}. Fix the error and rerun; completed calls are cached.",
                reason=HaltReason.EVALUATOR_FAILURE,
                cause=errors[0],
            )

    def _check_unique_metric_names(self, scores: list[Score]) -> None:
        names = [score.metric for score in scores if score.score is not None]
        if duplicate_name := next((name for name in names if names.count(name) > 1), None):
            raise self._project.build_config_error(
                "evaluators",
                f'two evaluators return a score named "{duplicate_name}", and their scores '
                "would be mixed. "
                "Rename one key and rerun; completed calls are cached.",
            )

    def _check_primary_metric(self) -> None:
        if self._project.config.has_pairwise_primary:
            return
        primary = self._project.config.primary
        primary_scores = [score for score in self._initial_scores if score.metric == primary]
        if not primary_scores and not self._evaluators.can_produce_metric(primary):
            produced_metrics = {score.metric for score in self._initial_scores}
            raise build_unknown_metric_error(
                self._project, "metrics.primary", primary, sorted(produced_metrics)
            )
        is_custom = any(
            evaluator.name == primary for evaluator in self._evaluators.filter_by_kind("user_code")
        )
        if (
            is_custom
            and len(primary_scores) == self._output_count
            and all(score.status == "error" for score in primary_scores)
        ):
            raise self._project.build_config_error(
                "evaluators",
                f"the primary metric failed on each of the first {self._output_count} answers: "
                f"{primary_scores[0].comment}. Fix the evaluator and rerun; completed calls are "
                "cached.",
            )
