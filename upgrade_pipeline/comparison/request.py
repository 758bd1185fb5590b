from typing import Any

from pydantic import model_validator

from upgrade_pipeline.config.schema.policy import ModeSetting
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.report import Objective


class RunRequest(Record):
    """Per-comparison overrides of the config: the options of `run`."""

    candidate_models: list[str] = []
    candidate_prompts: list[str] = []
    """Each is combined with each model."""
    only_arm: str | None = None
    """Run only this candidate, as `promote --finish` does for the choice of a selection."""
    only: str | None = None
    """Run only these cases: "regressed", or the name of a slice. There is then no verdict."""
    mode: ModeSetting | None = None
    objective: Objective | None = None
    baseline_ref: str | None = None
    candidate_ref: str | None = None
    """Load the entire project from this commit, as if `run` were called in a checkout of it."""
    full: bool = False
    max_spend: float | None = None
    max_calls: int | None = None
    batch: bool = False
    no_cache: bool = False
    """Make every call again. The new results replace the cached ones."""
    aa: bool = False
    is_model_watch: bool = False
    """The model watch requested it, so `promote` and `accept` never pick it by default."""

    @model_validator(mode="before")
    @classmethod
    def _merge_single_values(cls, fields: Any) -> Any:
        """Accept `candidate_model` and `candidate_prompt`, as Dagster and stored requests have."""
        if not isinstance(fields, dict):
            return fields
        return fields | {
            f"{key}s": [fields[key], *fields.get(f"{key}s", ())]
            for key in ("candidate_model", "candidate_prompt")
            if fields.get(key)
        }
