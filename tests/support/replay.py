"""Replay of precomputed scores, round by round, through the real stopping rule."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.early_stopping.scheduler import EarlyStoppingScheduler
from upgrade_pipeline.decision.early_stopping.selection import SelectionScheduler
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.provenance import Arm, EarlyStop, Provenance
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import CALLS, CASES, SCORES, Results, conform_to_schema

CALL_KEY_COLUMNS = ["arm", "example_id", "repeat"]
ARMS = ["baseline", "candidate", "adapted_candidate"]


def build_cases(case_count, slices=None, clusters=None):
    columns = {
        "example_id": [f"q{index:06}" for index in range(case_count)],
        "slices": pl.Series([""] * case_count if slices is None else slices),
        "cluster": pl.Series([None] * case_count if clusters is None else clusters),
    }
    slice_names = pl.col("slices").str.extract_all(r"\S+")
    return conform_to_schema(pl.DataFrame(columns).with_columns(slice_names), CASES)


def build_full_results(cases, scores, arms=ARMS, **calls):
    """Build results from `scores` (by metric) and `calls` (by column), each with one array per arm.

    An array is shaped (case, repeat). The baseline's comes first.
    """
    arm_count, case_count, repeat_count = np.shape(next(iter(scores.values())))
    names = pl.Series(arms)
    arm, case_index, repeat = np.indices((arm_count, case_count, repeat_count)).reshape(3, -1)
    keys = pl.DataFrame(
        {"arm": names.gather(arm), "example_id": cases["example_id"].gather(case_index)}
    ).with_columns(repeat=repeat)
    columns = {name: pl.Series(np.ravel(arrays)) for name, arrays in calls.items()}
    call_rows = keys.with_columns(**{"status": pl.lit("ok")} | columns)
    score_frames = [
        keys.with_columns(
            metric=pl.lit(metric), score=np.ravel(arrays).astype(float), status=pl.lit("scored")
        ).filter(call_rows["status"] == "ok")
        for metric, arrays in scores.items()
    ]
    return Results(
        cases,
        conform_to_schema(call_rows, CALLS),
        conform_to_schema(pl.concat(score_frames), SCORES),
    )


@dataclass
class ReplayResult:
    results: Results
    report: Report
    rounds: list[pl.DataFrame]
    call_fraction: float
    """The fraction of the full run's calls that were used."""


def build_provenance(results, repeats=None, early_stop=None):
    names = sorted(set(results.calls["arm"]), key=lambda name: (name not in ARMS[:2], name))
    return Provenance(
        comparison_id="replay",
        created_at=datetime.now(UTC),
        project="replay",
        dataset_version="",
        repeats=repeats or results.calls["repeat"].max() + 1,
        arms=[Arm(arm=name, model=name) for name in names],
        early_stop=early_stop,
    )


def select_results(full_results, call_keys):
    return replace(
        full_results,
        calls=full_results.calls.join(call_keys, on=CALL_KEY_COLUMNS, how="semi"),
        scores=full_results.scores.join(call_keys, on=CALL_KEY_COLUMNS, how="semi"),
    )


def replay_with_early_stopping(full_results, policy):
    context = DecisionContext(policy, build_provenance(full_results))
    scheduler = EarlyStoppingScheduler(full_results.cases, context)
    if not scheduler.is_applicable:
        return ReplayResult(full_results, build_replay_report(full_results, policy), [], 1)
    return replay_scheduler(scheduler, full_results, context)


def replay_with_selection(full_results, policy):
    context = DecisionContext(policy, build_provenance(full_results))
    return replay_scheduler(SelectionScheduler(full_results.cases, context), full_results, context)


def replay_scheduler(scheduler, full_results, context):
    empty_keys, rounds = full_results.calls.select(CALL_KEY_COLUMNS).clear(), []
    results = select_results(full_results, empty_keys)
    while call_keys := scheduler.select_calls(results):
        columns = list(zip(*call_keys, strict=True))
        rounds.append(pl.DataFrame(columns, empty_keys.schema, orient="col"))
        results = select_results(full_results, pl.concat(rounds))
    provenance, used_count = context.provenance, results.calls.height
    planned_count = len(provenance.arms) * full_results.cases.height * provenance.repeats
    early_stop = EarlyStop(
        examples_seen=results.calls["example_id"].n_unique(),
        examples=full_results.cases.height,
        calls_used=used_count,
        calls_left=planned_count - used_count,
    )
    if used_count < planned_count:
        provenance = provenance.model_copy(update={"early_stop": early_stop})
    report = build_report(results, context.policy, provenance)
    return ReplayResult(results, report, rounds, used_count / planned_count)


def build_replay_report(results, policy):
    return build_report(results, policy, build_provenance(results))
