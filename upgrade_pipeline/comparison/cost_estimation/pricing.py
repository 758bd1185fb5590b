"""One line item of a cost estimate: call count, expected usage and cost."""

from collections.abc import Callable, Iterable
from statistics import fmean
from typing import NamedTuple

from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.config.schema.pricing import Usage
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.execution.budget import Budget, ModelSpend

_MAX_SAMPLE_SIZE = 500
DEFAULT_OUTPUT_TOKENS = (10, 100, 1000)
"""Low, expected and high output token counts, used when no usage is recorded."""
DEFAULT_USAGE_BASIS = "guessed for replies of 10 to 1,000 tokens"

JournalReader = Callable[[str], Iterable[tuple[str, bytes, int]]]


class EstimateLine(Record):
    name: str
    """An arm name, or "judge"."""
    model: str
    calls: int
    """An upper bound. The judge's count is exact once every target output is cached."""
    cached: int = 0
    cost_usd: float | None
    cost_range_usd: tuple[float, float] | None
    """The bounds differ when an output length or the duplicate output rate is assumed."""
    measured: bool = False
    """Whether the cost is derived from recorded usage instead of text length."""
    basis: str
    batch_cap_usd: float | None
    """With --batch, the --max-spend required to submit all of these calls in one batch."""


class CallGroup(NamedTuple):
    """Calls of one kind. `call_counts` and `usages` hold the low, expected and high scenarios."""

    call_counts: list[float]
    usages: list[list[Usage]]
    usage_bounds: list[Usage]


def sample_evenly[T](items: list[T]) -> list[T]:
    """Return at most `_MAX_SAMPLE_SIZE` evenly spaced elements of `items`."""
    return items[:: len(items) // _MAX_SAMPLE_SIZE + 1]


def estimate_default_usages(input_tokens: list[int], bounds: list[Usage]) -> list[list[Usage]]:
    """Return low, expected and high usages for `input_tokens`, with output capped by `bounds`."""
    max_output_tokens = max(
        (bound.output_tokens for bound in bounds), default=DEFAULT_OUTPUT_TOKENS[-1]
    )
    return [
        [Usage(input_count, 0, min(output_count, max_output_tokens))]
        for input_count, output_count in zip(input_tokens, DEFAULT_OUTPUT_TOKENS, strict=True)
    ]


def build_estimate_line(
    plan: Plan,
    name: str,
    model: str,
    call_groups: list[CallGroup],
    *,
    batch: bool,
    cached: int,
    measured: bool,
    basis: str,
) -> EstimateLine:
    """Price `call_groups` for `model`. The cost is None if `model` has calls but no price."""
    call_groups = [group for group in call_groups if group.call_counts[-1]]
    model_spend, budget = ModelSpend(plan.prices.get(model), batch), Budget(plan.prices, None, None)

    def compute_cost(scenario_index: int) -> float:
        return sum(
            group.call_counts[scenario_index]
            * fmean(
                budget.compute_cost(model_spend, usage) for usage in group.usages[scenario_index]
            )
            for group in call_groups
        )

    is_priced = model_spend.price is not None or not call_groups
    reservation_usd = sum(
        group.call_counts[-1]
        * fmean(budget.compute_worst_case_cost(model_spend, usage) for usage in group.usage_bounds)
        for group in call_groups
    )
    return EstimateLine(
        name=name,
        model=model,
        calls=round(sum(group.call_counts[-1] for group in call_groups)),
        cached=cached,
        cost_usd=compute_cost(1) if is_priced else None,
        cost_range_usd=(compute_cost(0), compute_cost(2)) if is_priced else None,
        measured=measured,
        basis=basis,
        batch_cap_usd=reservation_usd if batch else None,
    )
