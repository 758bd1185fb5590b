"""Checks cached answers against a few fresh calls, where their dependencies cannot be seen."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from upgrade_pipeline.comparison.arm_calls import ArmCaller
from upgrade_pipeline.comparison.call_cache import RECORDED_SESSION
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.comparison.runner import ComparisonRunner
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.decision.scores import complete_scores
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.results import CALL_KEY, Results
from upgrade_pipeline.errors import HaltReason, NoVerdictError
from upgrade_pipeline.evaluators.scorer import Scorer
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.statistics.cache_shift import (
    MetricSample,
    compute_sample_size,
    has_shifted,
    select_sample_cases,
)

_MAX_MISSING_SHARE = 0.1

type _ScoresByCase = dict[str, list[float]]


@dataclass(frozen=True)
class _ArmSample:
    arm: ArmCaller
    sampler: ArmCaller
    sessions: list[int]
    cached: Results
    """The calls of `sessions`, and their scores."""


class FreshSampler:
    def __init__(self, plan: Plan, scorer: Scorer) -> None:
        self.callers: list[ArmCaller] = []
        self._plan = plan
        self._scorer = scorer
        self._checked_arms: set[str] = set()

    def list_unverified_sessions(self, arm: ArmCaller, results: Results) -> list[int]:
        """Return the sessions in `results` that need a fresh sample before they support a Ship."""
        if arm.name in self._checked_arms:
            return []
        log, comparison_id = arm.cache.dependency_log, self._plan.comparison_id
        return [
            session
            for session in list_journaled_sessions(results, arm.name)
            if log.requires_fresh_sample(session, comparison_id)
        ]

    async def verify_arms(self, arms: Sequence[ArmCaller], results: Results) -> bool:
        """Discard each cache of `arms` that a fresh sample contradicts. True if none does."""
        samples = [
            self._create_sample(arm, sessions, results)
            for arm in arms
            if (sessions := self.list_unverified_sessions(arm, results))
        ]
        if not samples:
            return True
        plan = self._plan.drop_recorded_results()
        runner = ComparisonRunner(plan, [sample.sampler for sample in samples], self._scorer)
        await runner.run_calls([key for sample in samples for key in self._select_calls(sample)])
        for halt in runner.isolation.halts.values():  # An arm without its sample cannot ship.
            raise NoVerdictError(halt.message, reason=halt.reason, cause=halt.cause)
        fresh = runner.collect_results()
        return all([self._verify_sample(sample, fresh) for sample in samples])  # noqa: C419

    def _create_sample(self, arm: ArmCaller, sessions: list[int], results: Results) -> _ArmSample:
        executor = self._scorer.executor
        # The name omits the fingerprint, so that `prune` does not retain it with the arm.
        scope = f"sample {compute_content_hash(arm.cache.scope, executor.journal.session)}"
        self.callers.append(ArmCaller(self._plan, arm.arm, executor, scope))
        calls = results.calls.filter(pl.col("session").is_in(sessions), arm=arm.name)
        return _ArmSample(arm, self.callers[-1], sessions, _select_calls_of(results, calls))

    def _select_calls(self, sample: _ArmSample) -> list[CallKey]:
        plan, config = self._plan, self._plan.project.config
        size = compute_sample_size(len(plan.cases) * config.repeats, sample.cached.calls.height)
        seed = int(compute_content_hash(self._scorer.executor.journal.session), 16)
        primary_scores = next(iter(_read_scores(sample.cached, config).values()))
        repeat_counts: Counter[str] = Counter()
        call_keys = []
        for case_id in select_sample_cases(primary_scores, size, seed):
            call_keys.append(CallKey(sample.arm.name, case_id, repeat_counts[case_id]))
            repeat_counts[case_id] += 1
        return call_keys

    def _verify_sample(self, sample: _ArmSample, results: Results) -> bool:
        arm, config = sample.arm, self._plan.project.config
        fresh = _select_calls_of(results, results.calls.filter(arm=arm.name))
        cached_scores, fresh_scores = (
            _read_scores(sample.cached, config),
            _read_scores(fresh, config),
        )
        metric_samples = [
            MetricSample(
                cached,
                [
                    (key, score)
                    for key, scores in fresh_scores.get(metric, {}).items()
                    for score in scores
                ],
            )
            for metric, cached in cached_scores.items()
        ]
        _require_answers(arm.name, fresh, config)
        self._checked_arms.add(arm.name)
        if _has_new_model(sample.cached, fresh):
            arm.cache.discard_sessions(sample.sessions, "a fresh sample reported another model")
        elif has_shifted(metric_samples):
            arm.cache.discard_sessions(sample.sessions, "a fresh sample scored differently")
        else:
            sample_log = sample.sampler.cache.dependency_log
            arm.cache.dependency_log.adopt_sessions(sample.sessions, sample_log.own_history.entries)
            return True
        return False


def list_journaled_sessions(results: Results, arm: str) -> list[int]:
    """Return the sessions that made the calls of `arm`, without a release's recorded results."""
    sessions = (
        results.calls.lazy().filter(pl.col("session") > RECORDED_SESSION, arm=arm).select("session")
    )
    return sorted(sessions.unique().collect()["session"])


def _select_calls_of(results: Results, calls: pl.DataFrame) -> Results:
    return Results(results.cases, calls, results.scores.join(calls, CALL_KEY, "semi"))


def _read_scores(results: Results, config: Config) -> dict[str, _ScoresByCase]:
    """Return the scores from 0 to 1 of each metric that can block, the primary first.

    The last metric is whether the call gave an answer, which every comparison has.
    """
    scores = complete_scores(results, config).drop_nulls("score")
    names = [*config.metrics.decision_metrics, config.gates.metric, *config.gates.min]
    by_metric: dict[str, _ScoresByCase] = {}
    for name in dict.fromkeys(filter(None, names)):
        spec = config.resolve_metric(name)
        for case_id, score in scores.filter(metric=name).select("example_id", "score").iter_rows():
            by_metric.setdefault(name, defaultdict(list))[case_id].append(
                spec.normalize_scores(score)
            )
    answered = by_metric[""] = defaultdict(list)
    for case_id, status in results.calls.select("example_id", "status").iter_rows():
        if status != "missing":
            answered[case_id].append(float(status == "ok"))
    return by_metric


def _has_new_model(cached: Results, fresh: Results) -> bool:
    cached_models, fresh_models = (
        set(results.calls["reported_model"].drop_nulls()) for results in (cached, fresh)
    )
    return bool(cached_models and fresh_models) and cached_models.isdisjoint(fresh_models)


def _require_answers(arm: str, fresh: Results, config: Config) -> None:
    """Raise `NoVerdictError` if too much of the sample has no score to confirm anything."""
    is_unscored = pl.col("status").is_in(["missing", "error"])
    scores = complete_scores(fresh, config).filter(is_unscored, metric=config.primary)
    errors = scores["comment"] if scores.height else fresh.calls.filter(is_unscored)["error"]
    if len(errors) > _MAX_MISSING_SHARE * fresh.calls.height:
        raise NoVerdictError(
            f'Arm "{arm}": {len(errors)} of the {fresh.calls.height} fresh calls that check its '
            f"cached answers got no score. First error: {errors[0]}. The cache is kept, so rerun "
            "when the service is back.",
            reason=HaltReason.OUTAGE,
            cause=errors[0],
        )
