"""Input and result records of a drift check."""

from datetime import date
from math import isnan
from typing import Literal, Self

from pydantic import (
    AliasChoices,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    computed_field,
    field_validator,
    model_validator,
)

from upgrade_pipeline.domain.base import Record

Source = Literal["eval", "live", "summary"]
Status = Literal["drift", "steady", "not_enough_data"]


class Sample(Record):
    """Baseline or current summary statistics. If `std` is None, `mean` is a rate."""

    mean: float | None
    n: NonNegativeInt
    std: NonNegativeFloat | None = Field(
        default=None, validation_alias=AliasChoices("std", "sd", "stdev", "stddev", "std_dev")
    )

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _convert_nan_to_none(cls, value: object) -> object:
        """Return None if `value` is NaN, which numpy and pandas produce for an empty window."""
        return None if isinstance(value, float) and isnan(value) else value

    @model_validator(mode="after")
    def _validate_rate_range(self) -> Self:
        if self.std is None and not 0 <= (self.mean or 0) <= 1:
            raise ValueError("without std it is a rate, from 0 to 1. Add std, or divide by 100")
        return self


EMPTY_SAMPLE = Sample(mean=None, n=0)


class Summary(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    release: str | None = None
    metrics: dict[str, Sample]


class Signal(Record):
    """The drift test result of one metric, overall or in one slice."""

    metric: str
    slice: str | None = None
    source: Source
    status: Status
    baseline: float | None
    current: float | None
    delta: float | None
    z: float | None
    """Also None if both samples are constant and differ, because z is then infinite."""
    baseline_n: int
    current_n: int
    since: date | None = None
    has_own_range: bool = False
    """Whether `metrics.ranges` gives the metric a range other than 0 to 1."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def drift(self) -> bool:
        return self.status == "drift"

    @property
    def unit_range(self) -> bool:
        """Whether to display percentages. A summary file declares no range, so its means tell."""
        means = self.baseline, self.current
        return not self.has_own_range and all(0 <= (mean or 0) <= 1 for mean in means)


class Alert(Record):
    """A drifting metric and its possible causes."""

    metric: str
    source: Source
    slices: list[str]
    """The slices that contribute to the change, most affected first."""
    since: date | None
    changes: list[str]
    """Other changes near the onset date."""
    message: str


class DriftReport(Record):
    release: str | None = None
    signals: list[Signal] = []
    alerts: list[Alert] = []
    notes: list[str] = []
    requires_live_data: bool = False
    """If set, steady eval metrics alone give no verdict."""

    def __add__(self, other: Self) -> Self:
        list_fields = ("signals", "alerts", "notes")
        return self.model_copy(
            update={name: vars(self)[name] + vars(other)[name] for name in list_fields}
        )

    @property
    def exit_code(self) -> int:
        if any(signal.drift for signal in self.signals):
            return 10
        sources = {signal.source for signal in self.signals if signal.status == "steady"}
        return 0 if ("live" in sources if self.requires_live_data else sources) else 3
