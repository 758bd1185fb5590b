"""Keeps one failing candidate of a selection from halting the others."""

from collections.abc import Sequence
from functools import partial

from upgrade_pipeline.comparison.arm_calls import ArmCaller
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.decision.criteria import is_selection
from upgrade_pipeline.domain.provenance import Halt
from upgrade_pipeline.errors import HaltReason, NoVerdictError, PipelineError
from upgrade_pipeline.execution.executor import Executor


class ArmIsolation:
    def __init__(self, plan: Plan, callers: Sequence[ArmCaller], executor: Executor) -> None:
        self.halts: dict[str, Halt] = {}
        """Why each halted candidate makes no more calls, by name."""
        self._executor = executor
        candidates = [arm.record for arm in plan.arms if arm.record.role == "candidate"]
        self._isolated_arms = {arm.arm for arm in candidates if is_selection(candidates)}
        for caller in callers:
            if caller.name in self._isolated_arms:
                caller.on_failure = partial(self.handle_failure, caller.name)

    def handle_failure(self, arm: str, error: PipelineError) -> None:
        """Halt `arm` alone for `error`. Raise `error` if it must halt the entire run."""
        halt = Halt.from_error(
            error if isinstance(error, NoVerdictError) else NoVerdictError(str(error))
        )
        is_shared = self._executor.is_halted or halt.reason is HaltReason.CAP_REACHED
        if is_shared or arm not in self._isolated_arms:
            raise error
        self.halts.setdefault(arm, halt)
