"""Recommended next actions, each with an optional shell command."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from upgrade_pipeline.decision.sign_offs import NOT_WAIVABLE
from upgrade_pipeline.domain.findings import NO_CHANGE, CandidateResult
from upgrade_pipeline.domain.gates import CRITICAL, FLIPS
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.reporting.views.messages import format_model_and_prompt

_SIGN_OFF_OPTIONS = ("--by", "NAME", "--reason", "TEXT")
_SIGNIFICANT_LOSS_CODES = (
    "primary_worse",
    "guardrail_regressed",
)  # Waivable, but never suggested.


class NextAction(NamedTuple):
    text: str
    command: str | None = None


def list_next_actions(report: Report) -> list[NextAction]:
    if report.subset and not report.halt:
        return [NextAction("For a verdict, run again without --only. These calls are reused.")]
    if report.verdict == "incomplete":
        return [NextAction("Fix the cause and compare again. Everything paid for is kept.")]
    if report.kind == "aa":
        return [
            NextAction(
                "Both arms are the baseline, so all that moved is noise. Set gates above it."
            )
        ]
    is_blocked = report.verdict == "dont_ship"
    return list(_list_blocked_actions(report) if is_blocked else _list_ship_actions(report))


def _list_blocked_actions(report: Report) -> Iterator[NextAction]:
    best = report.best
    blocks = {reason.code: reason for reason in best.reasons if reason.severity == "block"}
    yield from _list_diagnosis_actions(report)
    if report.is_partial(best):
        yield NextAction("This rests on part of the calls, so --full can overturn it.")
    yield from _list_advice_actions(best)
    if CRITICAL in blocks:
        return  # A critical failure cannot be signed off.
    if FLIPS in blocks and blocks[FLIPS].cases:
        command = build_accept_command(report, best.arm, blocks[FLIPS].cases[0])
        yield NextAction("Sign off each flip that is intended:", command)
    waivable_codes = [code for code in blocks if code not in NOT_WAIVABLE]
    if waivable_codes and blocks.keys().isdisjoint(_SIGNIFICANT_LOSS_CODES):
        waivers = (argument for code in waivable_codes for argument in ("--waive", code))
        command = _build_command(
            "accept", *waivers, *_build_target_options(report, best.arm), *_SIGN_OFF_OPTIONS
        )
        yield NextAction("To ship regardless, put the decision on record:", command)


def _list_diagnosis_actions(report: Report) -> Iterator[NextAction]:
    text = "Keep the baseline for now."
    regressed_count = sum(flip.direction == "regressed" for flip in report.best.flips)
    if report.best.patterns:
        command = _build_command("explain", report.comparison_id)
        yield NextAction(f"{text} See every pattern, with examples:", command)
    elif regressed_count:
        cases = format_count(regressed_count, "regressed case")
        yield NextAction(f"{text} Look for the cause in the {cases}.")
    else:
        yield NextAction(text)
    if report.kind == "run" and report.best.patterns:
        command = _build_command("run", "--only", "regressed")
        yield NextAction("Try a fix on the regressed cases alone:", command)


def _list_ship_actions(report: Report) -> Iterator[NextAction]:
    best = report.best
    if not best.is_safe:
        yield NextAction("Keep the baseline for now: this result does not support a switch.")
        yield from _list_advice_actions(best)
        return
    if any(reason.code == NO_CHANGE for reason in best.reasons):
        yield NextAction("Nothing to do: the baseline already behaves this way.")
        return
    yield from _list_advice_actions(best)
    if report.caveats_block and report.verdict != "ship":
        yield NextAction(
            "This project treats caveats as blocks (decision.caveats_block). Resolve them."
        )
        return
    instruction = "Switch" if report.verdict == "ship" else "If the caveats are acceptable, switch"
    instruction += f" to {format_model_and_prompt(best)}"
    if report.mode == "regression" and report.verdict == "ship":
        instruction = "Keep the change"
    if report.adaptation:
        if path := report.adaptation.prompt_path:
            yield NextAction(
                f"{instruction}. In the config, give the candidate:", f"prompt: {path}"
            )
        yield NextAction(
            "Compare on every case, so that it can be promoted:", _build_command("run")
        )
        return
    if report.kind != "run":
        yield NextAction(f"{instruction}.")
        return
    finish_option = ["--finish"] if report.is_partial(best) else []
    promote_command = _build_command(
        "promote", report.comparison_id, *finish_option, *_SIGN_OFF_OPTIONS
    )
    yield NextAction(f"{instruction}, and make it the baseline:", promote_command)


def _list_advice_actions(candidate: CandidateResult) -> Iterator[NextAction]:
    if candidate.advice:
        yield NextAction(candidate.advice.message.replace("`", ""))


def get_acceptable_case_ids(candidate: CandidateResult) -> set[str]:
    """Return the ids of the cases of `candidate` that the `accept` command can sign off."""
    case_ids_by_gate = {gate.code: set(gate.cases) for gate in candidate.gates}
    regressed_flips = (flip for flip in candidate.flips if flip.direction == "regressed")
    hard_flip_ids = {flip.example_id for flip in regressed_flips if flip.hard and not flip.accepted}
    return (hard_flip_ids | case_ids_by_gate.get(FLIPS, set())) - case_ids_by_gate.get(
        CRITICAL, set()
    )


def build_accept_command(report: Report, arm: str, case_id: str) -> str:
    options = (*_build_target_options(report, arm), *_SIGN_OFF_OPTIONS)
    if case_id.startswith("-"):  # The id would be parsed as an option.
        return _build_command("accept", *options, "--", case_id)
    return _build_command("accept", case_id, *options)


def build_sql_command(report: Report, view: str) -> str:
    query = f"select * from {view} where comparison_id = '{report.comparison_id}'"
    return f'{_build_command("sql")} "{query}"'


def _build_target_options(report: Report, arm: str) -> list[str]:
    return ["--comparison", report.comparison_id, *(["--arm", arm] * (arm != report.recommended))]


def _build_command(*arguments: str) -> str:
    return shlex.join(["upgrade-pipeline", *arguments])
