"""Run metadata as text: what a reader needs to assess or reproduce a comparison."""

from collections.abc import Iterator
from typing import Any

import orjson

from upgrade_pipeline.decision.rules import format_margin
from upgrade_pipeline.domain.findings import CandidateResult, Pairwise
from upgrade_pipeline.domain.json_values import convert_to_text
from upgrade_pipeline.domain.provenance import JudgeInfo
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.formatting import (
    format_confidence,
    format_config_number,
    format_count,
    format_delta,
    format_list,
    format_relative_change,
    format_score,
    format_usd,
)
from upgrade_pipeline.reporting.views.adaptation import list_adaptation_notices
from upgrade_pipeline.reporting.views.selection import list_detailed_candidates


def format_scope(report: Report) -> str:
    repeats = f" × {report.repeats} repeats" if report.repeats > 1 else ""
    selected = f"{len(report.subset.example_ids):,} of " if report.subset else ""
    return selected + format_count(report.examples, "example") + repeats


def list_notices(report: Report) -> Iterator[str]:
    """Yield notices about a halt, an early stop or deleted cases, then `report.notes`."""
    if report.halted and (observed_count := report.best.metrics[0].n):
        yield (
            f"The figures cover {observed_count:,} of {report.examples:,} examples, and decide "
            "nothing."
        )
    if early_stop := report.early_stop:
        yield (
            f"Stopped early, once the {'choice' if report.objective else 'verdict'} was clear: "
            f"after {early_stop.calls_used:,} of "
            f"{early_stop.calls_used + early_stop.calls_left:,} calls, on "
            f"{early_stop.examples_seen:,} of "
            f"{early_stop.examples:,} examples. The intervals allow for the interim analyses. "
            "--full finishes it for the cost of the other "
            f"{format_count(early_stop.calls_left, 'call')} only."
        )
    if report.arm_halts:
        yield f"Halted by an error, with no verdict: {format_list(list(report.arm_halts))}."
    if deleted_ids := report.deleted_cases:
        yield (
            f"{format_count(len(deleted_ids), 'case')} deleted since the baseline: "
            f"{format_list(deleted_ids)}."
        )
    detailed_arms = {BASELINE, *(arm.arm for arm in list_detailed_candidates(report))}
    for reuse in report.reuse:
        if reuse.arm in detailed_arms and (text := reuse.describe_reuse(report.created_at)):
            yield f"Cache of {reuse.arm}: {text}."
    if report.adaptation:
        yield from list_adaptation_notices(report.adaptation, has_verdict=not report.halt)
    yield from report.notes


def format_spend(report: Report) -> str | None:
    """Format the comparison's own calls and cost. Return None for recorded results with
    no calls.
    """
    calls, spend = report.calls, report.spend
    if report.kind == "recorded" and not calls.judge:
        return None
    parts = [_format_call_cost(calls.target, "target call", spend.target_usd)]
    if report.judge:
        parts.append(_format_call_cost(calls.judge, "judge call", spend.judge_usd))
    if calls.cached:
        parts.append(f"{calls.cached:,} from the cache")
    return ", ".join(parts)


def _format_call_cost(count: int, noun: str, cost_usd: float | None) -> str:
    price = "cost unknown" if cost_usd is None else format_usd(cost_usd)
    return format_count(count, noun) + (f" ({price})" if count else "")


def list_run_metadata(report: Report) -> Iterator[tuple[str, str]]:
    """Yield (label, text) pairs for the comparison, dataset, spend, judge and arm settings."""
    yield "Comparison", f"{report.comparison_id}, {report.created_at:%Y-%m-%d %H:%M} UTC"
    yield (
        "Dataset",
        f"{report.dataset} version {report.dataset_version}, {format_scope(report)}".strip(),
    )
    if spend_text := format_spend(report):
        yield "This run", spend_text
    if report.judge:
        yield "Judge", _format_judge(report.judge)
    for arm in report.arms:
        settings = arm.model_dump(include={"provider", "base_url", "commit", "release"})
        if text := _format_settings(settings | arm.params):
            yield arm.arm, text


def _format_judge(judge: JudgeInfo) -> str:
    settings = {"provider": judge.provider, "base_url": judge.base_url, **judge.params}
    settings |= {
        "rubrics": format_list(list(judge.rubrics)) or None,
        "configuration": judge.fingerprint,
    }
    return f"{judge.model} ({_format_settings(settings)})"


def _format_settings(values: dict[str, Any]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in values.items() if value is not None)


def format_preference(pairwise: Pairwise) -> str:
    low, high = (format_score(bound) for bound in pairwise.ci)
    return (
        f"The pairwise judge preferred the candidate {format_score(pairwise.preference)} of the "
        "time "
        f"({low} to {high}): {pairwise.wins:,} won, {pairwise.ties:,} tied, "
        f"{pairwise.losses:,} lost."
    )


def format_flip_counts(candidate: CandidateResult) -> str:
    regressed_count = sum(flip.direction == "regressed" for flip in candidate.flips)
    return f"{regressed_count:,} regressed, {len(candidate.flips) - regressed_count:,} improved"


def format_metric_legend(candidate: CandidateResult) -> str:
    """Describe the units and thresholds of the metric table of `candidate`."""
    primary = candidate.metrics[0]
    sentences = ["Deltas are candidate minus baseline, in points for scores shown as percentages."]
    if primary.margin is not None:
        sentences.append(f"The margin on {primary.name} is {format_margin(primary.spec)}.")
    if any(metric.confidence != primary.confidence for metric in candidate.metrics if metric.ci):
        sentences.append(
            f"Its interval is at {format_confidence(primary.confidence)} to allow for the number "
            f"of candidates, and the others at {format_confidence(candidate.slice_confidence)}."
        )
    if not primary.noise_measured:
        sentences.append("There are too few repeats to measure the noise.")
    return " ".join(sentences)


def format_slice_counts(candidate: CandidateResult) -> str:
    flagged_count = sum(slice_result.flagged for slice_result in candidate.slices)
    return f"{flagged_count:,} of {len(candidate.slices):,} flagged"


def summarize_candidate(candidate: CandidateResult) -> str:
    """Return a one-line summary of `candidate`, for display beside the other arms."""
    primary = candidate.metrics[0]
    parts = [f"{primary.name} {format_delta(primary.delta, unit_range=primary.unit_range)}"]
    if candidate.cost.change is not None:
        parts.append(f"cost {format_relative_change(candidate.cost.change)}")
    if flagged_names := [
        slice_result.name for slice_result in candidate.slices if slice_result.flagged
    ]:
        parts.append(f"worse on {format_list(flagged_names, 3)}")
    if failed_count := sum(not (gate.passed or gate.undecided) for gate in candidate.gates):
        parts.append(f"{format_count(failed_count, 'gate')} failed")
    return ", ".join(parts)


def format_supported_margin(report: Report) -> str:
    """Describe the margin that the A/A `report` supports, and introduce its suggested gates."""
    margin = report.calibration.supported_margin if report.calibration else None
    if margin is None:
        advice = "This set is too small to support a useful margin."
    else:
        advice = (
            f"This set supports a margin of {format_margin(report.best.metrics[0].spec, -margin)} "
            f"(primary_margin: {format_config_number(margin)})."
        )
    return f"{advice} These gates sit just above the noise:"


def format_json_fields(document: str | None) -> str:
    """Format the fields of the JSON `document` as text. Return truncated JSON unchanged."""
    try:
        fields = orjson.loads(document or "{}")
    except orjson.JSONDecodeError:
        return document or ""
    if not isinstance(fields, dict):
        return document or ""
    return "\n".join(
        _format_conversation(value)
        or (convert_to_text(value) if len(fields) == 1 else f"{name}: {convert_to_text(value)}")
        for name, value in fields.items()
    )


def _format_conversation(value: object) -> str | None:
    """Format `value` as one line per turn, or return None if it is not a list of turns.

    A turn with fields other than `content`, such as tool calls, is formatted as JSON.
    """
    if not isinstance(value, list) or not all(
        isinstance(turn, dict) and "role" in turn for turn in value
    ):
        return None
    lines = []
    for turn in value:
        fields = {key: part for key, part in turn.items() if key != "role"}
        lines.append(
            f"{turn['role']}: "
            f"{convert_to_text(fields['content'] if [*fields] == ['content'] else fields)}"
        )
    return "\n".join(lines)
