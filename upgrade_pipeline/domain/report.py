"""The report record, from which all rendered output, views and exit codes derive."""

from typing import Literal

from upgrade_pipeline.domain.findings import CandidateResult, Verdict
from upgrade_pipeline.domain.gates import Calibration
from upgrade_pipeline.domain.provenance import Provenance

Mode = Literal["upgrade", "regression"]
Objective = Literal["cost", "quality", "latency"]

SCHEMA_VERSION = 1
EXIT_CODES: dict[Verdict, int] = {
    "ship": 0,
    "ship_with_caveats": 10,
    "dont_ship": 20,
    "incomplete": 3,
}


class Report(Provenance):
    schema_version: int = SCHEMA_VERSION
    verdict: Verdict
    """The verdict of the recommended arm."""
    mode: Mode = "upgrade"
    objective: Objective | None = None
    """What chose `recommended` among the candidates with the best verdict, in a selection."""
    recommended: str
    stopped_early: bool = False
    examples: int
    monthly_queries: int | None = None
    caveats_block: bool = False
    candidates: list[CandidateResult]
    deleted_cases: list[str] = []
    """Ids of cases that are in the promoted baseline but no longer in the dataset."""
    calibration: Calibration | None = None

    @property
    def best(self) -> CandidateResult:
        return next(candidate for candidate in self.candidates if candidate.arm == self.recommended)

    def is_partial(self, candidate: CandidateResult | None) -> bool:
        """Return whether an early stop skipped calls of `candidate`, or of the baseline if None."""
        if self.objective and candidate:
            return candidate.stopped_early
        return self.stopped_early

    @property
    def exit_code(self) -> int:
        if self.caveats_block and self.verdict == "ship_with_caveats":
            return EXIT_CODES["dont_ship"]
        return EXIT_CODES[self.verdict]

    def __repr__(self) -> str:
        """Return a short summary: notebooks save the repr, and the default would list
        every flip.
        """
        return f"<Report {self.comparison_id}: {self.verdict} for {self.recommended}>"
