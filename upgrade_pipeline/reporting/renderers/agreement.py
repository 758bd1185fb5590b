"""Terminal output of the `judge-check` command."""

from collections.abc import Iterator

from upgrade_pipeline.domain.agreement import Agreement, JudgeAgreement, JudgeCheck, PositionBias
from upgrade_pipeline.domain.metric import Interval
from upgrade_pipeline.formatting import (
    format_count,
    format_integer,
    format_interval,
    format_points,
    format_score,
    format_signed_points,
)
from upgrade_pipeline.reporting.escaping import replace_control_characters

_MAX_LISTED_DISAGREEMENTS = 10


def print_judge_check(check: JudgeCheck) -> None:
    for line in _format_judge_check(check):
        print(replace_control_characters(line))


def _format_judge_check(check: JudgeCheck) -> Iterator[str]:
    counts = ", ".join(
        f"{format_integer(count)} {label}" for label, count in check.label_counts.items()
    )
    clusters = (
        f" in {format_count(check.clusters, 'cluster')}" if check.clusters < check.rows else ""
    )
    yield f"{format_count(check.rows, 'row')}{clusters}. Intervals are 95%."
    yield f"People's labels ({check.label}): {counts}."
    if check.unlabelled:
        yield f"Excluded because they have no label: {format_count(check.unlabelled, 'row')}."
    for pair in check.people:
        yield f"  {' and '.join(pair.columns)}: {_format_agreement(pair)}"
    for judge in check.judges:
        yield ""
        yield judge.judge
        unit_range = check.label_counts.keys() <= {"pass", "fail"}
        yield from (f"  {line}" for line in _format_judge_agreement(judge, unit_range))


def _format_judge_agreement(judge: JudgeAgreement, unit_range: bool) -> Iterator[str]:
    yield f"On {format_count(judge.n, 'row')}: {_format_agreement(judge)}"
    if judge.no_verdict:
        yield f"No verdict on {format_count(judge.no_verdict, 'more row')}."
        yield f"  Counted as wrong: agreement {format_score(judge.no_verdict_as_wrong)}"
        if judge.no_verdict_as_tie:
            yield f"  Counted as ties: {_format_agreement(judge.no_verdict_as_tie)}"
    if judge.position_bias:
        yield from _format_position_bias(judge.position_bias)
    yield from _format_arms(judge, unit_range)
    truncation_note = (
        f" (the first {_MAX_LISTED_DISAGREEMENTS}; --json has all)"
        if len(judge.disagreements) > _MAX_LISTED_DISAGREEMENTS
        else ""
    )
    yield format_count(len(judge.disagreements), "disagreement") + truncation_note
    for disagreement in judge.disagreements[:_MAX_LISTED_DISAGREEMENTS]:
        reasoning = (
            f": {' '.join(disagreement.reasoning.split())[:200]}" if disagreement.reasoning else ""
        )
        yield (
            f"  {disagreement.id}  people {disagreement.label}, judge "
            f"{disagreement.verdict}{reasoning}"
        )


def _format_arms(judge: JudgeAgreement, unit_range: bool) -> Iterator[str]:
    for arm in judge.arms:
        line = f"  {arm.arm}, {format_count(arm.n, 'row')}: {_format_agreement(arm)}"
        if arm.bias is not None:
            bias = format_signed_points(arm.bias, unit_range=unit_range)
            line += f", bias {bias} ({format_interval(arm.bias_ci, unit_range=unit_range)})"
        yield line
    if judge.bias_differences:
        largest, *others = judge.bias_differences
        suffix = f" It also differs in {format_count(len(others), 'other pair')}." if others else ""
        yield (
            f"Warning: the bias differs by arm. The judge favours {largest.favored_arm} over "
            f"{largest.other_arm} by {format_points(largest.difference, unit_range=unit_range)} "
            f"more than people do.{suffix} Correct the comparison with `label serve`."
        )


def _format_position_bias(bias: PositionBias) -> Iterator[str]:
    rate = _format_estimate(bias.first_rate, bias.first_rate_ci)
    if bias.consistency is None:
        yield (
            f"Picks the first answer in {rate}; people do in "
            f"{format_score(bias.people_first_rate)}."
        )
        yield "  Only one order was judged, which cannot tell position bias from quality."
    else:
        finding = "position bias" if bias.flagged else "no position bias shown"
        yield f"Picks the answer shown first in {rate}: {finding}."
        yield (
            f"  The verdict is the same in both orders for {format_score(bias.consistency)} of "
            "pairs."
        )


def _format_agreement(agreement: Agreement) -> str:
    kappa = "undefined, since only one label occurs"
    if agreement.kappa is not None and agreement.kappa_ci:
        kappa = _format_estimate(agreement.kappa, agreement.kappa_ci, as_percent=False)
    return (
        f"agreement {_format_estimate(agreement.agreement, agreement.agreement_ci)}, kappa {kappa}"
    )


def _format_estimate(value: float, bounds: Interval, *, as_percent: bool = True) -> str:
    point, low, high = (format_score(number, unit_range=as_percent) for number in (value, *bounds))
    return f"{point} ({low} to {high})"
