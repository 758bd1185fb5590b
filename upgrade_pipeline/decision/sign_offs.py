"""Selection of a candidate's active sign-offs, and their effect on its reasons."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl

from upgrade_pipeline.domain.findings import Reason
from upgrade_pipeline.domain.gates import CRITICAL, FLIPS, UNDECIDED
from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.domain.release import SignOff
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.formatting import format_list
from upgrade_pipeline.hashing import compute_content_hash

NOT_WAIVABLE = {
    CRITICAL: "A critical failure can never be signed off. Fix the candidate.",
    FLIPS: "Flips are accepted individually: name the cases instead of --waive.",
    UNDECIDED: "Results are missing. Run the comparison again.",
}


def compute_candidate_identity(provenance: Provenance, results: Results, arm: str) -> str:
    """Return the hash that binds a sign-off to `arm`.

    This is its fingerprint, or a hash of its `results` for a recorded arm, which has no code.
    """
    arm_record = next(record for record in provenance.arms if record.arm == arm)
    if provenance.kind != "recorded":
        return arm_record.fingerprint
    is_arm = pl.col("arm") == arm
    scores = results.scores.filter(is_arm, pl.col("status") == "scored")
    calls = results.calls.filter(is_arm, pl.col("status") != "missing")
    tables = (
        scores.select("example_id", "repeat", "metric", "score"),
        calls.select("example_id", "repeat", "answer", "valid", "cost_usd", "latency_s"),
    )
    return compute_content_hash([table.sort(table.columns).rows() for table in tables])


@dataclass(frozen=True)
class ActiveSignOffs:
    """One candidate's active sign-offs: flips by case id, and waivers by reason code."""

    flips: dict[str, SignOff] = field(default_factory=dict)
    waivers: dict[str, SignOff] = field(default_factory=dict)

    @classmethod
    def from_sign_offs(
        cls, sign_offs: list[SignOff], provenance: Provenance, results: Results, arm: str
    ) -> Self:
        if not sign_offs:
            return cls()
        identity = compute_candidate_identity(provenance, results, arm)
        candidate_sign_offs = [sign_off for sign_off in sign_offs if sign_off.candidate == identity]
        hashes = get_case_hashes(
            results, [sign_off.case_id for sign_off in candidate_sign_offs if sign_off.case_id]
        )
        return cls(
            flips={
                sign_off.case_id: sign_off
                for sign_off in candidate_sign_offs
                if sign_off.case_id in hashes and sign_off.content == hashes[sign_off.case_id]
            },
            waivers={
                sign_off.waive: sign_off
                for sign_off in candidate_sign_offs
                if sign_off.waive
                and sign_off.waive not in NOT_WAIVABLE
                and sign_off.content == provenance.dataset_version
            },
        )

    def apply_waiver(self, reason: Reason) -> Reason:
        """Downgrade a waived blocking `reason` to a caveat with its author and justification."""
        waiver = self.waivers.get(reason.code)
        if waiver is None or reason.severity != "block":
            return reason
        message = f"{reason.message} Waived {_format_attribution(waiver)}"
        return reason.model_copy(update={"severity": "caveat", "message": message, "waived": True})

    def is_waived(self, reason: Reason) -> bool:
        if reason.code == FLIPS:
            return self.flips.keys() >= set(reason.cases)
        return reason.code in self.waivers

    def build_accepted_flip_reasons(self) -> list[Reason]:
        """Return one info reason per sign-off decision, with the cases that it covers."""
        cases_by_attribution: dict[str, list[str]] = {}
        for case_id, sign_off in sorted(self.flips.items()):
            cases_by_attribution.setdefault(_format_attribution(sign_off), []).append(case_id)
        return [
            Reason(
                code="flip_accepted",
                severity="info",
                message=f"The flip of {format_list(cases)} was accepted {attribution}",
                cases=cases,
                lists_cases=True,
            )
            for attribution, cases in cases_by_attribution.items()
        ]


def get_case_hashes(results: Results, case_ids: list[str]) -> dict[str, str | None]:
    selected_cases = results.cases.filter(pl.col("example_id").is_in(case_ids))
    return dict(selected_cases.select("example_id", "case_hash").iter_rows())


def _format_attribution(sign_off: SignOff) -> str:
    return f"by {sign_off.by} on {sign_off.at:%Y-%m-%d}: {sign_off.reason}"
