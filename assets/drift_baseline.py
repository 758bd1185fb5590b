from typing import Any

import dagster as dg
from pydantic import Field

from upgrade_pipeline.domain.release import Release
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.project import Project
from upgrade_pipeline.releases.eligibility import StoppedEarlyError
from upgrade_pipeline.releases.promotion import promote_arm as promote_comparison
from upgrade_pipeline.releases.promotion_candidate import normalize_required_text

from .resources import ProjectResource
from .steps import translate_step_errors
from .verdict import verdict

# An AssetSpec has no compute function, so "Materialize all" cannot change the baseline.
drift_baseline = dg.AssetSpec(
    "drift_baseline",
    deps=[verdict],
    group_name="release",
    description="The promoted release, in baseline/. Only the `promote` job changes it.",
)


class PromotionConfig(dg.Config):
    by: str = Field(description="The approver's name.")
    reason: str = Field(description="The reason for the promotion.")
    comparison_id: str | None = Field(None, description="Defaults to the latest comparison.")
    arm: str | None = Field(None, description="Defaults to the recommended arm.")
    release: str | None = Field(None, description="A name for the release.")


@dg.op
@translate_step_errors
def promote_release(
    context: dg.OpExecutionContext, config: PromotionConfig, project: ProjectResource
) -> Release:
    promote_function = promote_comparison if project.is_local else _promote_from_launchpad
    release = promote_function(project.get_project(), **config.model_dump())
    metadata: dict[str, str | float] = {
        "release": release.name,
        "model": release.arm.model,
        "comparison_id": release.comparison_id,
        "by": release.promoted_by,
        "reason": release.reason,
        **{f"{name} mean": summary.mean for name, summary in release.metrics.items()},
    }
    context.log_event(dg.AssetMaterialization(drift_baseline.key, metadata=metadata))
    for warning in release.warnings:
        context.log.warning(warning)
    return release


def _promote_from_launchpad(project: Project, **options: Any) -> Release:
    """Promote with errors that name the launchpad's keys, and not the command's options."""
    for key in ("by", "reason"):
        normalize_required_text(options[key], key)
    try:
        return promote_comparison(project, **options)
    except StoppedEarlyError:
        raise UsageError(
            "That comparison stopped early. Launch `compare` with the same config and `full: "
            "true`, which pays only for the remaining calls, and then promote."
        ) from None


@dg.job
def promote() -> None:
    """Make a comparison's recommended arm the baseline."""
    promote_release()
