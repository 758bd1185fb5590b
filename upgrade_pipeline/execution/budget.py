"""Spend tracking for a run, and enforcement of `max_spend` and `max_calls`."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from upgrade_pipeline.config.schema.pricing import Price, Prices, Usage
from upgrade_pipeline.errors import HaltReason, NoVerdictError
from upgrade_pipeline.formatting import format_count, format_usd
from upgrade_pipeline.providers.bounds import UsageBound

BATCH_DISCOUNT = 0.5
_ASSUMED_OUTPUT_TOKENS = 300
_SAFETY_MARGIN_TOKENS = Usage(10_000, 0, 10_000)
"""Added for a call with no guaranteed bound. Long responses complete last, so the usage observed so
far is an underestimate.
"""
_MAX_UNKNOWN_COST_COUNT = 2
"""How many calls may end with an unknown cost before any cost is known, under a spend cap."""
_MAX_BATCH_SPLITS = 3
"""How often the cap may defer calls to a later batch, in a run projected to exceed the cap."""


type Charge = Usage | float
"""What a call is billed for: its token usage, or its cost in USD."""


def estimate_usage(prompt_character_count: int) -> Usage:
    return Usage(prompt_character_count // 4 + 1, 0, _ASSUMED_OUTPUT_TOKENS)


@dataclass
class ModelSpend:
    """The calls and spend of this run for one model."""

    price: Price | None
    is_batch: bool
    is_function_target: bool = False
    """Whether the target is a user function, whose requests the run cannot inspect."""
    call_count: int = 0
    spent_usd: float = 0.0
    unpriced_call_count: int = 0
    max_observed_usage: Charge | None = None
    """The most expensive usage among calls that had no bound or exceeded it."""
    pending_usd: float = 0.0
    """The estimated cost of the calls waiting for a reservation."""
    released_usd: float = 0.0
    committed_usd: float = 0.0
    """For completed calls, `released_usd` was reserved and `committed_usd` was charged."""

    def compute_cost(self, price: Price, usage: Usage) -> float:
        return price.compute_cost_usd(usage) * (BATCH_DISCOUNT if self.is_batch else 1)

    def record_usage(self, usage: Charge | None) -> None:
        if isinstance(usage, int | float):
            self.spent_usd += usage
        elif usage is None or self.price is None:
            self.unpriced_call_count += 1
        else:
            self.spent_usd += self.compute_cost(self.price, usage)


def sum_spent_usd(model_spends: list[ModelSpend]) -> float | None:
    """Return the total cost of `model_spends`, or None if any call's cost is unknown."""
    if any(model_spend.unpriced_call_count for model_spend in model_spends):
        return None
    return sum(model_spend.spent_usd for model_spend in model_spends)


class Budget:
    """Reserves each in-flight call's maximum cost. Reservations are granted in FIFO order."""

    def __init__(self, prices: Prices, max_spend: float | None, max_calls: int | None) -> None:
        self.model_spends: list[ModelSpend] = []
        self.max_spend = max_spend
        self._prices = prices
        self.max_calls = max_calls
        self._request_count = 0
        self._unknown_cost_spends: list[ModelSpend] = []
        self._committed_usd = self._reserved_usd = 0.0
        self._in_flight = self._batch_split_count = 0
        self._reservation_lock = asyncio.Lock()
        self._release_event = asyncio.Event()
        self._halt_reason: str | None = None

    def register_model(
        self, model: str, *, batch: bool, is_function_target: bool = False
    ) -> ModelSpend:
        self.model_spends.append(ModelSpend(self._prices.get(model), batch, is_function_target))
        return self.model_spends[-1]

    @property
    def remaining_usd(self) -> float | None:
        """None without a spend cap."""
        return None if self.max_spend is None else max(self._compute_remaining_usd(), 0)

    @property
    def remaining_call_count(self) -> int | None:
        """None without `max_calls`."""
        return self.max_calls - self._request_count if self.max_calls else None

    def raise_if_calls_exhausted(self) -> None:
        if self.max_calls and self._request_count >= self.max_calls:
            raise _build_cap_error(f"the cap of {format_count(self.max_calls, 'call')} (max_calls)")

    def count_request(self) -> None:
        """Count one attempt of a call, or raise if it would exceed `max_calls`."""
        self.raise_if_calls_exhausted()
        self._request_count += 1

    def update_max_usage(self, model_spend: ModelSpend, usages: Iterable[Charge | None]) -> None:
        model_spend.max_observed_usage = max(
            (usage for usage in (model_spend.max_observed_usage, *usages) if usage is not None),
            key=lambda usage: self.compute_cost(model_spend, usage),
            default=None,
        )

    async def reserve_cost(self, model_spend: ModelSpend, bound: UsageBound) -> float:
        """Wait until `bound` fits under the spend cap. Return the amount for
        `release_reservation`.
        """
        model_spend.pending_usd += (pending_usd := self.estimate_max_cost(model_spend, bound))
        try:
            async with self._reservation_lock:
                while not self._can_reserve_cost(model_spend, bound):
                    await self._wait_for_budget(model_spend, bound)
        finally:
            model_spend.pending_usd -= pending_usd
        return self.force_reservation(model_spend, bound)

    def force_reservation(self, model_spend: ModelSpend, bound: UsageBound) -> float:
        """Reserve the cost of `bound` without checking the cap, for a call already submitted."""
        self._in_flight += 1
        self._reserved_usd += (
            reserved_usd := self._compute_concurrent_reservation(model_spend, bound)
        )
        return reserved_usd

    def release_reservation(
        self, model_spend: ModelSpend, reserved_usd: float, cost_usd: float
    ) -> None:
        self._in_flight -= 1
        self._reserved_usd -= reserved_usd
        self._committed_usd += cost_usd
        model_spend.released_usd += reserved_usd
        model_spend.committed_usd += cost_usd
        self._release_event.set()

    def record_actual_cost(
        self, model_spend: ModelSpend, bound: UsageBound, usage: Charge | None
    ) -> float:
        """Return the cost of an attempt, and record `usage` if `bound` did not predict it.

        An attempt with no `usage` counts as the most expensive call so far.
        """
        if usage is None:
            if not self._is_cost_unbounded(model_spend):
                return self.estimate_max_cost(model_spend, bound)
            if not self.max_calls:
                self._unknown_cost_spends.append(model_spend)
                return 0.0
            usage = bound.usage  # `max_calls` limits the error of this estimate.
        cost_usd = self.compute_cost(model_spend, usage)
        if model_spend.is_function_target or cost_usd > self.compute_worst_case_cost(
            model_spend, bound.usage
        ):
            self.update_max_usage(model_spend, [usage])
        return cost_usd

    def estimate_max_cost(self, model_spend: ModelSpend, bound: UsageBound) -> float:
        """Return the call's maximum cost, estimated from `bound` and the observed usage."""
        observed_usage, usage = self._get_max_observed_usage(model_spend), bound.usage
        if model_spend.is_function_target and isinstance(observed_usage, int | float):
            return observed_usage
        if model_spend.is_function_target and observed_usage:
            usage = usage._replace(output_tokens=0)  # The output token count was an assumption.
        return max(
            self.compute_worst_case_cost(model_spend, usage),
            0 if observed_usage is None else self.compute_cost(model_spend, observed_usage),
        )

    def compute_worst_case_cost(self, model_spend: ModelSpend, usage: Usage) -> float:
        """Return the cost of `usage`, allowing for input billed at the higher cache-write price."""
        cache_write_usage = usage._replace(
            input_tokens=0, cache_write_tokens=usage.input_tokens + usage.cache_write_tokens
        )
        return max(
            self.compute_cost(model_spend, usage), self.compute_cost(model_spend, cache_write_usage)
        )

    def compute_cost(self, model_spend: ModelSpend, usage: Charge) -> float:
        """Return the cost of `usage`. An unpriced model uses the highest configured price."""
        if isinstance(usage, int | float):
            return usage
        prices = [model_spend.price] if model_spend.price else self._prices.values()
        return max((model_spend.compute_cost(price, usage) for price in prices), default=0.0)

    def _compute_concurrent_reservation(self, model_spend: ModelSpend, bound: UsageBound) -> float:
        max_cost_usd = self.estimate_max_cost(model_spend, bound)
        if model_spend.is_batch or (bound.is_guaranteed and not model_spend.max_observed_usage):
            return max_cost_usd
        if self._is_cost_unbounded(model_spend):
            return self.max_spend or 0
        return 2 * max_cost_usd + self.compute_cost(model_spend, _SAFETY_MARGIN_TOKENS)

    def _is_cost_unbounded(self, model_spend: ModelSpend) -> bool:
        if not model_spend.is_function_target:
            return False
        price = model_spend.price
        is_free = price is not None and not (price.input or price.output)
        return not is_free and self._get_max_observed_usage(model_spend) is None

    def _charge_unknown_costs(self) -> None:
        """Charge the attempts that ended before any cost was known, once one is known."""
        while self._unknown_cost_spends:
            usage = self._get_max_observed_usage(self._unknown_cost_spends[-1])
            if usage is None:
                break
            self._committed_usd += self.compute_cost(self._unknown_cost_spends.pop(), usage)
        if len(self._unknown_cost_spends) >= _MAX_UNKNOWN_COST_COUNT:
            raise NoVerdictError(
                f"The spend cap cannot be enforced: {len(self._unknown_cost_spends)} target calls "
                "raised or returned no usage, and no call's cost is known. Return `usage` or "
                "`cost_usd` from the target, or set max_calls in the config.",
                reason=HaltReason.CAP_REACHED,
            )

    def _can_reserve_cost(self, model_spend: ModelSpend, bound: UsageBound) -> bool:
        self._charge_unknown_costs()
        if self._halt_reason:
            raise _build_cap_error(self._halt_reason)
        estimate_cost = (
            self._compute_concurrent_reservation if self._in_flight else self.estimate_max_cost
        )
        return estimate_cost(model_spend, bound) <= self._compute_remaining_usd()

    async def _wait_for_budget(self, model_spend: ModelSpend, bound: UsageBound) -> None:
        is_idle = not self._in_flight
        # In batch mode, wait for all releases: resuming after each would create many small batches.
        while self._in_flight:
            self._release_event.clear()
            await self._release_event.wait()
            if not model_spend.is_batch:
                return
        self._batch_split_count += 1
        # Assume that pending calls use the same fraction of their reservations as completed ones.
        projected_usd = sum(
            spend.pending_usd * spend.committed_usd / spend.released_usd
            for spend in self.model_spends
            if spend.released_usd
        )
        if is_idle or (
            self._batch_split_count >= _MAX_BATCH_SPLITS
            and projected_usd > self._compute_remaining_usd()
        ):
            self._halt_reason = self._describe_shortfall(model_spend, bound)

    def _describe_shortfall(self, model_spend: ModelSpend, bound: UsageBound) -> str:
        pending_usd = sum(spend.pending_usd for spend in self.model_spends)
        required_usd = (
            pending_usd if model_spend.is_batch else self.estimate_max_cost(model_spend, bound)
        )
        subject = "The next batch" if model_spend.is_batch else "It"
        advice = (
            "" if model_spend.is_function_target else ", which a lower max_tokens in params reduces"
        )
        return (
            f"the spend cap of {format_usd(self.max_spend)}, with "
            f"{format_usd(self._committed_usd)} used. "
            f"{subject} could cost {format_usd(required_usd)}{advice}"
        )

    def _compute_remaining_usd(self) -> float:
        return (self.max_spend or 0) - self._committed_usd - self._reserved_usd + 1e-12

    def _get_max_observed_usage(self, model_spend: ModelSpend) -> Charge | None:
        """Return the maximum observed usage, falling back to another function target's."""
        if model_spend.max_observed_usage is not None or not model_spend.is_function_target:
            return model_spend.max_observed_usage
        usages = (
            spend.max_observed_usage for spend in self.model_spends if spend.is_function_target
        )
        return next((usage for usage in usages if usage is not None), None)


def _build_cap_error(cap_description: str) -> NoVerdictError:
    return NoVerdictError(
        f"The next call would pass {cap_description}. Completed calls are cached: "
        "rerun to continue, and only the remaining calls are billed.",
        reason=HaltReason.CAP_REACHED,
    )
