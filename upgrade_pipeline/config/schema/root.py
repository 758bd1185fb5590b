"""The root schema of config.yaml."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from upgrade_pipeline.config.schema.adaptation import AdaptationConfig
from upgrade_pipeline.config.schema.candidates import CandidateGrid
from upgrade_pipeline.config.schema.data import Columns, LangSmith
from upgrade_pipeline.config.schema.models import (
    ArmConfig,
    BehaviorConfig,
    JudgeConfig,
    PairwiseConfig,
)
from upgrade_pipeline.config.schema.monitoring import Canary, Shadow
from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC, Policy
from upgrade_pipeline.config.schema.section import Section
from upgrade_pipeline.config.schema.service import Notify, Schedule, Server
from upgrade_pipeline.config.schema.targets import TargetField
from upgrade_pipeline.domain.results import ADAPTED, CANDIDATE


class DatasetConfig(Section):
    dataset: str | None = None
    dataset_splits: list[str] = []
    dataset_version: str | None = None
    columns: Columns = Columns()
    slice_by: list[str] = []
    langsmith: LangSmith = LangSmith()


class TargetConfig(Section):
    target: TargetField | None = None
    target_paths: list[str] = []
    target_ignore: list[str] = []
    target_ignore_env: list[str] = []


class EvaluationConfig(Policy):
    evaluators: list[str] = []
    evaluator_python: str | None = None
    """The interpreter of custom evaluators. By default, that of the top-level target."""
    judge: JudgeConfig | None = None
    behavior: BehaviorConfig = BehaviorConfig()

    @property
    def has_pairwise_primary(self) -> bool:
        return self.metrics.primary == PAIRWISE_METRIC and self.judge is not None

    @model_validator(mode="after")
    def _enable_primary_pairwise(self) -> Self:
        """Judge every case pairwise, unless `sample` is set, if that is the primary metric."""
        if self.has_pairwise_primary:
            settings = self.behavior.pairwise.model_dump(exclude_unset=True)
            pairwise = PairwiseConfig.model_validate({"sample": None, **settings, "enabled": True})
            vars(self)["behavior"] = self.behavior.model_copy(update={"pairwise": pairwise})
        return self


class ExecutionConfig(Section):
    concurrency: int = Field(default=8, ge=1, le=4096)
    retries: NonNegativeInt = 2
    timeout_s: PositiveFloat = 120
    requests_per_minute: PositiveFloat | None = None
    max_calls: PositiveInt | None = None
    pricing_file: str = "pricing.yaml"


class ShadowConfig(Section):
    shadow: Shadow = Shadow()


class Config(DatasetConfig, TargetConfig, EvaluationConfig, ExecutionConfig, ShadowConfig):
    """All keys are optional. Commands enforce required keys with `ConfigFile.require_setting`.

    Each base class holds the top-level keys that one lower package reads.
    """

    project: str | None = None
    baseline: ArmConfig | Literal["promoted", "recorded"] | None = None
    candidate: ArmConfig | None = None
    adapted_candidate: ArmConfig | None = None
    candidates: dict[str, CandidateGrid] = {}
    adaptation: AdaptationConfig | None = None
    repeats: int = Field(default=3, ge=1, le=100)
    schedule: Schedule | None = None
    canary: Canary = Canary()
    notify: Notify = Notify()
    server: Server = Server()

    @property
    def candidate_arms(self) -> dict[str, ArmConfig]:
        """Every configured candidate by arm name, with grids expanded."""
        arms = {CANDIDATE: self.candidate, ADAPTED: self.candidate and self.adapted_candidate}
        for name, grid in self.candidates.items():
            arms |= grid.expand_arms(name)
        return {name: arm for name, arm in arms.items() if arm}

    @property
    def arm_configs(self) -> list[ArmConfig]:
        """The baseline, unless it is promoted or recorded, and then every candidate."""
        arms = (self.baseline, *self.candidate_arms.values())
        return [arm for arm in arms if isinstance(arm, ArmConfig)]
