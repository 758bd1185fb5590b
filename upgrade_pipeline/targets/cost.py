"""The cost of one call, for an app that may use several models."""

import math
from typing import Any

from upgrade_pipeline.config.schema.pricing import Price, Prices, Usage
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import is_number
from upgrade_pipeline.execution.budget import Charge
from upgrade_pipeline.providers.model_ids import remove_version_suffix
from upgrade_pipeline.providers.usage import parse_usage


def compute_charge(
    output: Json, usage: Usage | None, prices: Prices, arm_price: Price | None
) -> Charge | None:
    """Return what the budget counts for `output`, whose tokens sum to `usage`."""
    return _compute_itemized_cost(output, prices, arm_price) if _is_itemized(output) else usage


def compute_cost_usd(
    output: Json, usage: Usage | None, prices: Prices, arm_price: Price | None
) -> float | None:
    if _is_itemized(output):
        return _compute_itemized_cost(output, prices, arm_price)
    return arm_price.compute_cost_usd(usage) if arm_price and usage else None


def _is_itemized(output: Json) -> bool:
    """Return whether the cost of `output` is other than one usage at the arm's price."""
    usage = output.get("usage")
    return (
        output.get("cost_usd") is not None
        or isinstance(usage, list)
        or (isinstance(usage, dict) and "model" in usage)
    )


def _compute_itemized_cost(output: Json, prices: Prices, arm_price: Price | None) -> float | None:
    """Return `cost_usd`, or else the sum of each usage at its `model`'s price. None if unknown."""
    if (cost_usd := output.get("cost_usd")) is not None:
        return float(cost_usd) if is_number(cost_usd) and 0 <= cost_usd < math.inf else None
    usage = output.get("usage")
    total_usd = 0.0
    for item in usage if isinstance(usage, list) else [usage]:
        model = item.get("model") if isinstance(item, dict) else None
        price = arm_price if model is None else _find_price(str(model), prices)
        if price is None or (tokens := parse_usage(item)) is None:
            return None
        total_usd += price.compute_cost_usd(tokens)
    return total_usd


def sum_usages(usage: Any) -> Usage | None:
    """Return the tokens of `usage`, which may be a list. None if those of any item are unknown."""
    if not isinstance(usage, list):
        return None if usage is None else parse_usage(usage)
    items = [parse_usage(item) for item in usage]
    known = [item for item in items if item is not None]
    if len(known) < len(items):
        return None
    return Usage(*map(sum, zip(Usage(0, 0, 0), *known, strict=True)))


def _find_price(model: str, prices: Prices) -> Price | None:
    """Return the price of `model`, or of the alias whose dated version it is."""
    return prices.get(model) or prices.get(remove_version_suffix(model))
