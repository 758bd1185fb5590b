"""The identity of one target call in a comparison."""

from typing import NamedTuple


class CallKey(NamedTuple):
    arm: str
    case_id: str
    repeat: int


class Progress(NamedTuple):
    total_count: int
    completed_count: int
    """Includes `cached_count`."""
    cached_count: int
    spent_usd: float | None
    is_waiting: bool = False
    """Whether another run is making calls that this one needs."""
