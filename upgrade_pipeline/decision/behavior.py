"""Differences between the arms' outputs, other than their scores."""

from collections.abc import Iterator

import polars as pl

from upgrade_pipeline import formatting
from upgrade_pipeline.config.schema.policy import BehaviorFlags
from upgrade_pipeline.decision.gates.pass_rates import FLOAT_TOLERANCE
from upgrade_pipeline.domain.findings import MODEL_IGNORED, Behavior, Measure, Reason
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.results import BASELINE, Results

LENGTH_QUANTILES = {"median_length": 0.5, "p90_length": 0.9}

_TOOL_CALLS = pl.col("tool_calls").str.json_decode(pl.List(pl.Struct({"name": pl.String})))
_LENGTH_LABELS = {"median_length": "The median answer", "p90_length": "The 90th-percentile answer"}
_RATE_MEASURES = {
    "refusal_rate": ("refusals_up", "Refusals", "refusal_change"),
    "format_failure_rate": ("format_failures_up", "Format failures", "format_change"),
    "error_rate": ("errors_up", "Failed calls", "error_change"),
    "cut_off_rate": ("cut_off_up", "Answers cut off at the token limit", "error_change"),
}


def compare_behavior(results: Results, arm: str, limits: BehaviorFlags) -> Behavior:
    (baseline, baseline_tools), (candidate, candidate_tools) = (
        _summarize_arm(results, arm_name) for arm_name in (BASELINE, arm)
    )
    measures = {
        name: Measure(
            baseline=baseline[name],
            candidate=candidate[name],
            flagged=is_measure_flagged(name, baseline[name], candidate[name], limits),
        )
        for name in baseline
    }
    tool_mix = {
        tool: Measure(baseline=baseline_tools.get(tool, 0), candidate=candidate_tools.get(tool, 0))
        for tool in sorted(baseline_tools | candidate_tools)
    }
    return Behavior(**measures, tool_mix=tool_mix)


def is_measure_flagged(
    name: str, baseline: float | None, candidate: float | None, limits: BehaviorFlags
) -> bool:
    """Return whether measure `name` changed from `baseline` to `candidate` beyond `limits`."""
    if name == "cut_off_rate":
        # A target that reports a stop reason only on truncation gives None if nothing was
        # truncated.
        baseline = baseline or 0
    if baseline is None or candidate is None:
        return False
    if name in _LENGTH_LABELS:
        return abs(candidate - baseline) > limits.length_change * baseline + FLOAT_TOLERANCE
    return (
        name in _RATE_MEASURES
        and candidate - baseline > getattr(limits, _RATE_MEASURES[name][2]) + FLOAT_TOLERANCE
    )


def generate_behavior_reasons(behavior: Behavior, limits: BehaviorFlags) -> Iterator[Reason]:
    length_messages = [
        f"{label} went from {formatting.format_integer(length.baseline)} to "
        f"{formatting.format_integer(length.candidate)} characters."
        for name, label in _LENGTH_LABELS.items()
        if (length := getattr(behavior, name)).flagged
    ]
    if length_messages:
        yield Reason.create_caveat("length_changed", " ".join(length_messages))
    for name, (code, label, _) in _RATE_MEASURES.items():
        if (rate := getattr(behavior, name)).flagged:
            baseline, candidate = (
                formatting.format_score(rate.baseline),
                formatting.format_score(rate.candidate),
            )
            yield Reason.create_caveat(code, f"{label} went from {baseline} to {candidate}.")
    cut_off = behavior.cut_off_rate
    if is_measure_flagged("cut_off_rate", cut_off.candidate, cut_off.baseline, limits):
        yield Reason.create_info(
            "baseline_cut_off",
            f"{formatting.format_score(cut_off.baseline)} of the baseline's answers were cut off "
            "at the "
            f"token limit, against {formatting.format_score(cut_off.candidate)} of the "
            "candidate's. "
            "Part of any gain may come from that limit and not from the model.",
        )


def generate_ignored_model_reasons(
    calls: pl.DataFrame, baseline: Arm, candidate: Arm
) -> Iterator[Reason]:
    """Yield a caveat if arms with different models reported the same ones in `calls`."""
    baseline_models, candidate_models = (
        set(calls["reported_model"].filter(calls["arm"] == arm.arm).drop_nulls().unique())
        for arm in (baseline, candidate)
    )
    if (
        baseline.model != candidate.model
        and baseline_models
        and baseline_models == candidate_models
    ):
        yield Reason.create_caveat(
            MODEL_IGNORED,
            f"The arms name {baseline.model} and {candidate.model}, but both report the same "
            f"model: {formatting.format_list(sorted(baseline_models))}. Either the target ignores "
            "its `model` argument, or the names are aliases. This run did not compare two models.",
        )


def select_call_measures(results: Results, arm: str) -> pl.LazyFrame:
    """Return the per-call values of each `Behavior` measure of `arm`, null where one is unknown."""
    is_successful = pl.col("status") == "ok"
    compliance = results.scores.lazy().filter(metric="format_compliance", arm=arm, status="scored")
    malformed = compliance.select("example_id", "repeat", malformed=pl.col("score") < 1)
    has_validator = pl.col("valid").filter(is_successful).count() > 0

    def fill_omitted(values: pl.Expr) -> pl.Expr:
        # A target may omit a key that is empty. If it always does, the measure is unknown.
        return pl.when(values.filter(is_successful).count() > 0).then(values.fill_null(0))

    answer_measures = {
        "length": pl.col("length"),
        "refusal_rate": pl.col("refused"),
        "format_failure_rate": pl.when(has_validator).then(~pl.col("valid")).otherwise("malformed"),
        "cut_off_rate": fill_omitted(pl.col("cut_off").cast(pl.Int32)),
        "citations_per_answer": fill_omitted(pl.col("citations")),
        "tool_calls_per_answer": fill_omitted(_TOOL_CALLS.list.len()),
    }
    return (
        results.calls.lazy()
        .filter(arm=arm)
        .join(malformed, on=["example_id", "repeat"], how="left")
        .select(
            "example_id",
            "repeat",
            "cost_usd",
            error_rate=pl.when(pl.col("status") != "missing").then(~is_successful),
            **{name: pl.when(is_successful).then(value) for name, value in answer_measures.items()},
        )
    )


def _summarize_arm(results: Results, arm: str) -> tuple[dict[str, float | None], dict[str, float]]:
    """Return the measures of `arm`, and each tool's fraction of its tool calls."""
    summary = select_call_measures(results, arm).select(
        pl.exclude("example_id", "repeat", "cost_usd", "length").mean(),
        **{
            name: pl.col("length").quantile(level, "linear")
            for name, level in LENGTH_QUANTILES.items()
        },
    )
    tool_calls = results.calls.lazy().filter(arm=arm, status="ok").select(_TOOL_CALLS)
    tool_names = tool_calls.explode("tool_calls").unnest("tool_calls").drop_nulls()
    measures, tool_counts = pl.collect_all([summary, tool_names.group_by("name").len()])
    total = tool_counts["len"].sum()
    return measures.row(0, named=True), {name: count / total for name, count in tool_counts.rows()}
