"""The `Scheduler` extension point, which selects the calls of each round, and its default."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.results import Results


class Scheduler(Protocol):
    """Selects the calls of one session. The selection depends only on the results it is given."""

    def select_calls(self, results: Results) -> Sequence[CallKey]:
        """Return the next round's calls in sending order, or none to end the run.

        `results` holds every call of the earlier rounds.
        """
        ...


class ExhaustiveScheduler:
    """Selects every call in one round, completing each repeat before the next."""

    def __init__(self, arms: Sequence[str], case_ids: Sequence[str], repeats: int) -> None:
        case_repeats = ((case_id, repeat) for repeat in range(repeats) for case_id in case_ids)
        self._pending_rounds = iter([interleave_arms(arms, case_repeats)])

    def select_calls(self, results: Results) -> Sequence[CallKey]:
        return next(self._pending_rounds, [])


def interleave_arms(arms: Sequence[str], case_repeats: Iterable[tuple[str, int]]) -> list[CallKey]:
    """Return a call in each of `arms` for each (case id, repeat) in `case_repeats`.

    The arms take turns to go first, so that a slow period of the provider affects all equally.
    """
    rotations = [[*arms[offset:], *arms[:offset]] for offset in range(len(arms))]
    return [
        CallKey(arm, case_id, repeat)
        for position, (case_id, repeat) in enumerate(case_repeats)
        for arm in rotations[position % len(rotations)]
    ]
