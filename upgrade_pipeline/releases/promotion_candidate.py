"""One arm of a stored comparison, evaluated under the current gates and sign-offs."""

import re
from dataclasses import dataclass
from typing import Self

from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.gates.evaluation import apply_gates, check_gate_metrics
from upgrade_pipeline.decision.sign_offs import ActiveSignOffs, compute_candidate_identity
from upgrade_pipeline.domain.findings import CandidateResult, Reason
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.release import ReleaseState
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.project import Project
from upgrade_pipeline.releases.comparison_choice import choose_comparison

_PLACEHOLDER_PATTERN = re.compile(
    r"(?i:name|text|reason|why|who|your[ _-]name)|<[^<>]*>|\$\{?\w+\}?"
)


@dataclass(frozen=True)
class PromotionCandidate:
    project: Project
    report: Report
    results: Results
    arm: Arm
    """Its fingerprint is replaced by the identity that sign-offs are bound to."""

    @classmethod
    def from_comparison(cls, project: Project, comparison_id: str | None, arm: str | None) -> Self:
        """Load `arm` of `comparison_id`; the defaults are the recommended arm and the latest
        comparison.
        """
        stored = choose_comparison(project.store, comparison_id)
        report = stored.load_report()
        arms = {report_arm.arm: report_arm for report_arm in report.arms}
        arm_name = arm or report.recommended
        if arm_name not in arms:
            raise UsageError(
                f'Comparison {stored.id} has no arm "{arm_name}". '
                f"{suggest_closest_name(arm_name, arms)}"
            )
        if report.subset:
            raise UsageError(
                f"Comparison {stored.id} ran with --only, so it has no verdict. Run without "
                "--only: its calls are reused."
            )
        verdicts = {result.arm: result.verdict for result in report.candidates}
        if verdicts.get(arm_name, report.verdict) == "incomplete":
            raise UsageError(
                f"Comparison {stored.id} reached no verdict. "
                "Run it again: only the missing calls are paid for."
            )
        if verdicts.get(arm_name) == "not_run":
            raise UsageError(
                f'Comparison {stored.id} did not need the arm "{arm_name}", so it has no verdict. '
                "Run again with --full: only the missing calls are paid for."
            )
        results = stored.load_results(report)
        identity = compute_candidate_identity(report, results, arm_name)
        return cls(
            project, report, results, arms[arm_name].model_copy(update={"fingerprint": identity})
        )

    @property
    def candidate_result(self) -> CandidateResult | None:
        """None for the baseline arm, which has no verdict."""
        return next(
            (result for result in self.report.candidates if result.arm == self.arm.arm), None
        )

    def get_active_sign_offs(self, release_state: ReleaseState) -> ActiveSignOffs:
        return ActiveSignOffs.from_sign_offs(
            release_state.sign_offs, self.report, self.results, self.arm.arm
        )

    def list_blocking_reasons(self, release_state: ReleaseState) -> list[Reason]:
        """Return the stored and current blocking reasons, excluding those signed off in
        `release_state`.

        A stricter config applies immediately; a looser config removes a block only after a new run.
        """
        if self.candidate_result is None:
            return []
        config = self.project.config
        metrics = config.metrics.model_copy(
            update={"primary": self.candidate_result.metrics[0].name}
        )
        policy = config.model_copy(update={"metrics": metrics})
        check_gate_metrics(self.results, policy)
        context = DecisionContext(policy, self.report, release_state)
        gated_result = apply_gates(self.candidate_result, self.results, context)
        active_sign_offs = self.get_active_sign_offs(release_state)
        caveats_block = self.report.caveats_block or config.decision.caveats_block
        blocking_severities = ("block", "caveat") if caveats_block else ("block",)
        blocking_reasons = [
            reason for reason in gated_result.reasons if reason.severity in blocking_severities
        ]
        # Current reasons come first and replace stored reasons with the same code.
        by_code = {
            reason.code: reason
            for reason in reversed(blocking_reasons)
            if not active_sign_offs.is_waived(reason)
        }
        return list(reversed(by_code.values()))


def normalize_required_text(value: str, option: str) -> str:
    """Return `value` with whitespace collapsed. Refuse a blank or a placeholder for `option`."""
    if not any(map(str.isalnum, value)) or _PLACEHOLDER_PATTERN.fullmatch(value.strip()):
        problem = f'is the placeholder "{value.strip()}"' if value.strip() else "is empty"
        raise UsageError(f"{option} {problem}. The record must say who decided, and why.")
    return " ".join(value.split())
