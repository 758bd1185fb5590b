"""Comparison metadata: the report fields that require no statistical analysis."""

from datetime import UTC, datetime
from typing import Any, Literal, Self
from uuid import uuid4

from pydantic import computed_field, model_validator

from upgrade_pipeline.domain.adaptation import Adaptation
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.errors import HaltReason, NoVerdictError
from upgrade_pipeline.formatting import format_age, format_count
from upgrade_pipeline.redaction import redact_text

ArmRole = Literal["baseline", "candidate"]


class Arm(Record):
    arm: str
    model: str
    prompt: str | None = None
    params: dict[str, Any] = {}
    provider: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    target: str | None = None
    """Names the function, command, URL or built-in target."""
    is_versioned: bool = True
    """False for an endpoint that can change while its fingerprint does not."""
    dependency_digest: str | None = None
    """A hash of the files, variables and modules that its calls used. None if that is unknown."""
    fingerprint: str = ""
    """A hash of everything that determines outputs: endpoint, model, params, prompt text and code.
    """
    commit: str | None = None
    """The git commit of the arm's code and prompt. None if they are uncommitted."""
    release: str | None = None
    """The promoted release that the arm represents."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def role(self) -> ArmRole:
        """Derived from the reserved name, so that reports stored without a role have one."""
        return "baseline" if self.arm == BASELINE else "candidate"


def name_candidate(label: str) -> str:
    """Return an arm name for the candidate `label`, which may equal the baseline's reserved one."""
    return f"candidate/{label}" if label == BASELINE else label


class JudgeInfo(Record):
    provider: str
    model: str
    base_url: str | None = None
    params: dict[str, Any] = {}
    rubrics: dict[str, str] = {}
    fingerprint: str


class CallCounts(Record):
    """`target` and `judge` count the calls that this run made."""

    planned: int = 0
    target: int = 0
    judge: int = 0
    cached: int = 0


class ArmReuse(Record):
    """What one arm took from the cache."""

    arm: str
    reused_calls: int = 0
    oldest_at: datetime | None = None
    """When the run that made the oldest reused call began."""
    checked_calls: int = 0
    """The fresh calls that checked the cached answers."""
    reason: str | None = None
    """Why earlier calls were not reused, as in "rag.toml changed"."""

    def describe_reuse(self, now: datetime) -> str | None:
        parts = []
        if self.oldest_at:
            age = format_age((now - self.oldest_at).total_seconds())
            parts.append(f"{format_count(self.reused_calls, 'call')} reused, up to {age} old")
        if self.checked_calls:
            parts.append(f"checked with {format_count(self.checked_calls, 'fresh call')}")
        if self.reason:
            parts.append(
                f"{'others' if self.oldest_at else 'earlier calls'} not reused: {self.reason}"
            )
        return "; ".join(parts) or None


class Spend(Record):
    """The cost of this run in USD. A field is None if a price or the usage is unknown."""

    target_usd: float | None = None
    judge_usd: float | None = None
    per_judge_call_usd: float | None = None


class EarlyStop(Record):
    examples_seen: int
    examples: int
    calls_used: int
    calls_left: int


class CaseSubset(Record):
    """The cases that `run --only` selected."""

    selector: str
    example_ids: list[str]
    source_comparison_id: str | None = None
    """For the selector "regressed", the comparison in which they regressed on `metric`."""
    metric: str | None = None


class Halt(Record):
    """Why a run ended before it could decide."""

    reason: HaltReason
    message: str
    cause: str | None = None
    """The part of `message` that quotes another error, and so may contain an input."""

    @classmethod
    def from_error(cls, error: NoVerdictError) -> Self:
        cause = error.cause and redact_text(error.cause)
        return cls(reason=error.reason, message=redact_text(str(error)), cause=cause)


class Provenance(Record):
    comparison_id: str
    created_at: datetime
    kind: Literal["run", "aa", "recorded"] = "run"
    project: str
    dataset: str = ""
    dataset_version: str
    repeats: int = 1
    arms: list[Arm]
    """The baseline is first."""
    evaluators: dict[str, str] = {}
    """Each evaluator's name in the config, with a hash of its code or of the judge's settings."""
    evaluator_dependencies: list[tuple[str, str, str]] | None = None
    """The kind, name and digest of what the user's evaluators read. None if that is unknown."""
    judge: JudgeInfo | None = None
    calls: CallCounts = CallCounts()
    reuse: list[ArmReuse] = []
    spend: Spend = Spend()
    early_stop: EarlyStop | None = None
    subset: CaseSubset | None = None
    """If set, only these cases ran, and the verdict is `incomplete`."""
    halt: Halt | None = None
    """If set, the verdict is `incomplete`."""
    arm_halts: dict[str, Halt] = {}
    """The candidates that failed on their own, by name. The others of a selection went on."""
    adaptation: Adaptation | None = None
    """Set by `adapt`, whose comparison has only the cases of the test split."""
    notes: list[str] = []
    revision: int = 0
    """The last revision of the stored results that this record describes."""

    def get_halt(self, arm: Arm) -> Halt | None:
        return self.halt or self.arm_halts.get(arm.arm)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def halted(self) -> str | None:
        """The message of `halt`."""
        return self.halt.message if self.halt else None

    @model_validator(mode="before")
    @classmethod
    def _migrate_halt_message(cls, fields: Any) -> Any:
        """Build `halt` for a record of format version 1, which stored only its message."""
        if isinstance(fields, dict) and fields.get("halted") and "halt" not in fields:
            halt = Halt(reason=HaltReason.UNCLASSIFIED, message=fields["halted"])
            return fields | {"halt": halt}
        return fields

    @property
    def baseline_arm(self) -> Arm:
        return next(arm for arm in self.arms if arm.role == "baseline")

    @property
    def candidate_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.role == "candidate"]


def generate_comparison_id() -> str:
    """Return a unique id with a timestamp prefix, so that ids sort by start time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + f"-{uuid4().hex[:4]}"
