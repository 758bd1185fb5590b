"""Advice for an underpowered comparison: more data, or the margin that the result clears."""

import math
from collections.abc import Sequence

from upgrade_pipeline.decision import rules
from upgrade_pipeline.decision.criteria import DEFAULT_CRITERIA, Criteria
from upgrade_pipeline.decision.sensitivity import CandidateAnalysis
from upgrade_pipeline.domain.findings import Advice, Cost, Reason
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.formatting import (
    format_config_number,
    format_count,
    format_integer,
    format_usd,
)
from upgrade_pipeline.statistics.power import PowerAnalysis

MAX_MARGIN_FRACTION = 0.15
"""A margin above this fraction of the metric's range protects nothing, and is never advised."""
# Repeats need no new cases, so they are preferred at up to this multiple of the call count.
_REPEAT_PREFERENCE_FACTOR = 2


def build_advice(
    analysis: CandidateAnalysis,
    repeats: int,
    pair_cost_usd: float | None = None,
    criteria: Criteria = DEFAULT_CRITERIA,
    *,
    unused_case_count: int = 0,
    stopped_early: bool = False,
) -> Advice | None:
    """Return the advice for an underpowered `analysis`, or None if more data would not help.

    `pair_cost_usd` is the cost of one more scored call in each arm. `unused_case_count` cases of
    the dataset were skipped by an early stop, and count towards those that are needed.
    """
    spec, sample, estimate = (
        analysis.metrics[0].spec,
        analysis.primary_sample,
        analysis.primary_estimate,
    )
    if estimate is None:
        return None
    if analysis.correction and analysis.correction.sample.unlabelled_count:
        return analysis.correction.build_advice()
    if rules.evaluate_primary(spec, estimate, criteria.mode).code not in rules.UNDERPOWERED_CODES:
        return None
    if analysis.correction:
        sample = analysis.correction.sample.completed_sample
    power_analysis = PowerAnalysis(sample, spec, criteria.get_tail(spec))
    required_cases = power_analysis.estimate_additional_cases()
    more_cases = required_cases and int(
        round_up_to_two_digits(max(required_cases - unused_case_count, 0))
    )
    # The cases of an early stop have unequal repeats, from which a total cannot be extrapolated.
    more_repeats = None if stopped_early else power_analysis.estimate_additional_repeats(repeats)
    case_pairs = math.inf if more_cases is None else more_cases * repeats
    repeat_pairs = more_repeats * sample.n if more_repeats else math.inf
    prefers_repeats = repeat_pairs < _REPEAT_PREFERENCE_FACTOR * case_pairs
    pair_count = repeat_pairs if prefers_repeats else case_pairs
    is_priced = pair_cost_usd is not None and 0 < pair_count < math.inf
    advice = Advice(
        helps="repeats" if prefers_repeats else "examples",
        more_examples=more_cases,
        more_repeats=more_repeats,
        cost_usd=pair_count * (pair_cost_usd or 0) if is_priced else None,
        supported_margin=convert_to_margin_setting(analysis.cleared_margin, spec),
        message="",
    )
    sentences = _describe_plan(advice, repeats, pair_count, stopped_early=stopped_early)
    if (margin := advice.supported_margin) is not None:
        sentences.append(
            "If a larger loss is acceptable, this result is non-inferior at a margin of "
            f"{rules.format_margin(spec, -margin)} "
            f"(`primary_margin: {format_config_number(margin)}`)."
        )
    return advice.model_copy(update={"message": " ".join(sentences)})


def append_advice(
    reasons: Sequence[Reason], advice: Advice | None, spec: MetricSpec
) -> list[Reason]:
    """Return `reasons` with a summary of `advice` appended to each underpowered one."""
    if advice is None or advice.helps == "labels":
        return list(reasons)
    summary = ""
    if plan := _format_plan(advice):
        cost = "" if advice.cost_usd is None else f" ({format_usd(advice.cost_usd)})"
        summary += f" About {plan}{cost} would settle it if the arms are equally good."
    if advice.supported_margin is not None:
        margin = rules.format_margin(spec, -advice.supported_margin)
        summary += f" This set supports a margin of {margin}."
    return [
        reason.model_copy(update={"message": reason.message + summary})
        if reason.code in rules.UNDERPOWERED_CODES
        else reason
        for reason in reasons
    ]


def estimate_pair_cost(cost: Cost, provenance: Provenance) -> float | None:
    """Return the USD cost of one scored call in each arm, or None if a price is unknown."""
    rubrics = provenance.judge.rubrics.keys() - {"pairwise"} if provenance.judge else set()
    judge_call_cost_usd = provenance.spend.per_judge_call_usd if rubrics else 0.0
    if (
        cost.baseline_per_query is None
        or cost.candidate_per_query is None
        or judge_call_cost_usd is None
    ):
        return None
    return (
        cost.baseline_per_query + cost.candidate_per_query + 2 * len(rubrics) * judge_call_cost_usd
    )


def convert_to_margin_setting(size: float, spec: MetricSpec) -> float | None:
    """Return the `primary_margin` that covers a loss of `size`, or None if it is too lax."""
    rounded_size = round_up_to_two_digits(size)
    return 0.0 - rounded_size if rounded_size <= MAX_MARGIN_FRACTION * spec.span else None


def round_up_to_two_digits(value: float) -> float:
    """Round `value` up to two significant digits, the precision of a power analysis."""
    if value <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return round(math.ceil(round(value / unit, 9)) * unit, 12)


def _format_plan(advice: Advice) -> str | None:
    count = advice.more_repeats if advice.helps == "repeats" else advice.more_examples
    return format_count(count, f"more {advice.helps.removesuffix('s')}") if count else None


def _describe_plan(
    advice: Advice, repeats: int, pair_count: float, *, stopped_early: bool
) -> list[str]:
    if advice.more_examples == 0:
        return ["The examples that the early stop skipped may settle it: run with `--full`."]
    if (plan := _format_plan(advice)) is None:
        return ["No set of a practical size can show that an equal model meets this margin."]
    cost = "" if advice.cost_usd is None else f", about {format_usd(advice.cost_usd)}"
    total_repeats = repeats + (advice.more_repeats or 0)
    if stopped_early:
        alternative = "This is estimated from the calls before the early stop."
    elif advice.helps == "repeats":
        alternative = f"Set `repeats: {total_repeats}`."
    elif advice.more_repeats is not None:
        alternative = f"`repeats: {total_repeats}` would do as well, with more calls."
    elif repeats == 1:
        alternative = "One repeat cannot show whether more repeats would help."
    else:
        alternative = "More repeats alone would not do it."
    return [
        f"Add about {plan} ({format_integer(2 * pair_count)} calls{cost}).",
        "If the arms are equally good, that shows non-inferiority about 4 times in 5.",
        alternative,
    ]
