from collections.abc import Iterator

import dagster as dg

from upgrade_pipeline.config.schema.gates import GATE_NAMES
from upgrade_pipeline.domain.gates import GateResult

from .resources import ProjectResource
from .steps import translate_step_errors
from .verdict import verdict

MAX_LISTED_CASES = 100


@dg.multi_asset_check(
    specs=[
        dg.AssetCheckSpec(name, asset=verdict, description=f"`gates.{name}`. Skipped while off.")
        for name in GATE_NAMES
    ],
    can_subset=True,
)
def gates(
    context: dg.AssetCheckExecutionContext, project: ProjectResource
) -> Iterator[dg.AssetCheckResult]:
    """The result of each gate configured in config.yaml, for the recommended arm."""
    yield from _load_check_results(context, project)


@translate_step_errors
def _load_check_results(
    context: dg.AssetCheckExecutionContext, project: ProjectResource
) -> list[dg.AssetCheckResult]:
    recommended = project.get_comparison(context).stored.load_report().best
    return [
        _build_check_result(key.name, recommended.arm, gate_results)
        for key in sorted(context.selected_asset_check_keys)
        if (gate_results := [gate for gate in recommended.gates if gate.name == key.name])
    ]


def _build_check_result(name: str, arm: str, gate_results: list[GateResult]) -> dg.AssetCheckResult:
    is_blocking = any(not result.passed and not result.waived for result in gate_results)
    case_ids = [case_id for result in gate_results for case_id in result.cases]
    return dg.AssetCheckResult(
        check_name=name,
        passed=all(result.passed for result in gate_results),
        severity=dg.AssetCheckSeverity.ERROR if is_blocking else dg.AssetCheckSeverity.WARN,
        description=" ".join(result.message for result in gate_results),
        metadata={"arm": arm, "case_count": len(case_ids), "cases": case_ids[:MAX_LISTED_CASES]},
    )
