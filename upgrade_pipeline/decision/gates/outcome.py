"""Constructors of `GateResult`, a gate's row in the report."""

from collections.abc import Sequence

from upgrade_pipeline.domain.gates import GateResult

_UNDECIDED_SUFFIX = (
    " Missing results could decide this either way. Run again, or supply the missing rows."
)


def build_gate_result(
    name: str,
    message: str,
    *,
    fails: bool,
    may_fail: bool = False,
    cases: Sequence[str] = (),
    lists_cases: bool = False,
) -> GateResult:
    """Return a passed, failed or undecided result for gate `name`.

    `fails` assumes the best case for missing results, and `may_fail` the worst case.
    """
    if not (fails or may_fail):
        return GateResult(name=name, passed=True, message=message)
    message += "" if fails else _UNDECIDED_SUFFIX
    return GateResult(
        name=name,
        passed=False,
        undecided=not fails,
        message=message,
        cases=list(cases),
        lists_cases=lists_cases,
    )


def build_unmeasured_result(name: str, cause: str) -> GateResult:
    return GateResult(name=name, passed=False, message=f"{name} cannot be measured: {cause}.")


def merge_gate_results(
    name: str, gate_results: Sequence[GateResult], pass_message: str, max_messages: int = 5
) -> GateResult:
    """Merge the per-slice or per-metric `gate_results` of gate `name` into one result."""
    failures = sorted(
        (gate_result for gate_result in gate_results if not gate_result.passed),
        key=lambda gate_result: gate_result.undecided,
    )
    if not failures:
        return GateResult(name=name, passed=True, message=pass_message)
    overflow_note = (
        [f"Not shown: {len(failures) - max_messages:,} more."]
        if len(failures) > max_messages
        else []
    )
    return GateResult(
        name=name,
        passed=False,
        undecided=failures[0].undecided,
        message=" ".join(
            [*(gate_result.message for gate_result in failures[:max_messages]), *overflow_note]
        ),
        cases=sorted({case for gate_result in failures for case in gate_result.cases}),
    )
