"""Compute costs for recorded calls that have token counts but no cost."""

from collections.abc import Sequence

import polars as pl

from upgrade_pipeline.config.schema.pricing import Prices, TokenRates, Usage
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.evaluators.builtin.refusals import RefusalMatcher


def fill_missing_costs(calls: pl.DataFrame, arms: Sequence[Arm], prices: Prices) -> pl.DataFrame:
    """Fill null `cost_usd` in `calls`. It stays null without token counts or an entry
    in `prices`.
    """
    for arm in arms:
        if price := prices.get(arm.model):
            cost = _build_cost_expression(price)
            total_input = pl.col("input_tokens") + pl.col("cached_input_tokens").fill_null(0)
            for tier in sorted(price.tiers, key=lambda tier: tier.above):
                tier_cost = _build_cost_expression(tier)
                cost = pl.when(total_input > tier.above).then(tier_cost).otherwise(cost)
            calls = calls.with_columns(
                pl.col("cost_usd").fill_null(pl.when(arm=arm.arm).then(cost))
            )
    return calls


def _build_cost_expression(rates: TokenRates) -> pl.Expr:
    return (
        pl.col("input_tokens") * rates.compute_token_cost_usd(Usage(1, 0, 0))
        + pl.col("cached_input_tokens").fill_null(0) * rates.compute_token_cost_usd(Usage(0, 1, 0))
        + pl.col("output_tokens") * rates.compute_token_cost_usd(Usage(0, 0, 1))
    )


def fill_refusal_flags(calls: pl.DataFrame, is_refusal: RefusalMatcher) -> pl.DataFrame:
    """Fill null `refused` values in `calls` by applying `is_refusal` to each answer."""
    answers = calls["answer"].drop_nulls().unique()
    refusals = answers.filter(pl.Series(map(is_refusal, answers), dtype=pl.Boolean))
    refusal_mask = pl.col("answer").is_in(refusals.implode())
    return calls.with_columns(pl.col("refused").fill_null(refusal_mask))
