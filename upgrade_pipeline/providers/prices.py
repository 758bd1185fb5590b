"""List prices from the table bundled with genai-prices, for generating an initial pricing.yaml."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from upgrade_pipeline.config.schema.pricing import Price, Prices, PriceTier

_RATE_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


def get_list_prices(models: Iterable[str]) -> Prices:
    """Return the list prices of `models`, omitting unknown ones."""
    import genai_prices

    prices = {}
    for model in models:
        with suppress(LookupError):
            model_price = genai_prices.calc_price(genai_prices.Usage(), model).model_price
            if price := _convert_price(vars(model_price)):
                prices[model] = price
    return prices


def _convert_price(fields: dict[str, Any]) -> Price | None:
    rates = {
        name: fields[field] for name, field in _RATE_FIELDS.items() if fields.get(field) is not None
    }
    if not {"input", "output"} <= rates.keys():
        return None

    def get_rates(threshold: int) -> dict[str, Any]:
        return {name: _get_rate_above(rate, threshold) for name, rate in rates.items()}

    thresholds = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    tiers = [PriceTier(above=start, **get_rates(start)) for start in sorted(thresholds)]
    price = Price(**get_rates(0), tiers=tiers)
    if (search_rate := fields.get("web_searches_kcount")) is None:
        return price
    return price.model_copy(update={"web_search": float(search_rate)})


def _get_rate_above(rate: Any, threshold: int) -> float:
    tier_prices = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= threshold]
    return float(tier_prices[-1] if tier_prices else getattr(rate, "base", rate))
