"""Token usage and the prices defined in pricing.yaml."""

from typing import NamedTuple

from pydantic import NonNegativeFloat, PositiveInt

from upgrade_pipeline.config.schema.section import Section


class Usage(NamedTuple):
    input_tokens: int
    """Input tokens, excluding prompt cache reads and writes."""
    cached_input_tokens: int
    output_tokens: int
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is cached for an hour."""
    web_searches: int = 0

    @property
    def total_input_tokens(self) -> int:
        return self.input_tokens + self.cached_input_tokens + self.cache_write_tokens


class TokenRates(Section):
    """USD per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    """Defaults to `input`, as does `cache_write`."""
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None
    """Defaults to twice `input`."""

    def compute_token_cost_usd(self, usage: Usage) -> float:
        read_rate = self.input if self.cached_input is None else self.cached_input
        write_rate = self.input if self.cache_write is None else self.cache_write
        hour_rate = 2 * self.input if self.cache_write_1h is None else self.cache_write_1h
        return (
            usage.input_tokens * self.input
            + usage.cached_input_tokens * read_rate
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * write_rate
            + usage.cache_write_1h_tokens * hour_rate
            + usage.output_tokens * self.output
        ) / 1e6


class PriceTier(TokenRates):
    above: PositiveInt
    """The tier prices every token of a call with more input tokens than this."""


class Price(TokenRates):
    tiers: list[PriceTier] = []
    web_search: NonNegativeFloat = 10
    """USD per thousand searches. The default is both providers' list price."""

    def compute_cost_usd(self, usage: Usage) -> float:
        rates: TokenRates = self
        if self.tiers:
            tiers = [tier for tier in self.tiers if usage.total_input_tokens > tier.above]
            rates = max(tiers, key=lambda tier: tier.above) if tiers else self
        return rates.compute_token_cost_usd(usage) + usage.web_searches * self.web_search / 1000


Prices = dict[str, Price]
