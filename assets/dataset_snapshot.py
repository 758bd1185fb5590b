import dagster as dg
from pydantic import Field

from upgrade_pipeline.comparison.remote_request import validate_remote_request
from upgrade_pipeline.comparison.request import RunRequest

from . import partitions
from .resources import ProjectResource
from .steps import translate_step_errors


class ComparisonConfig(dg.Config):
    """The options of `upgrade-pipeline run`. Unset options default to config.yaml."""

    candidate_model: str | None = Field(None, description="Compare this model instead.")
    candidate_prompt: str | None = Field(None, description="Such as prompts/answer@v13.")
    candidate_models: list[str] = Field([], description="Select among these models.")
    candidate_prompts: list[str] = Field([], description="Combine each with each model.")
    only_arm: str | None = Field(None, description="Run only the candidate of this name.")
    only: str | None = Field(None, description="Run only `regressed` or a slice, with no verdict.")
    mode: str | None = Field(
        None, pattern="^(upgrade|regression|auto)$", description="upgrade, regression or auto."
    )
    objective: str | None = Field(
        None, pattern="^(cost|quality|latency)$", description="cost, quality or latency."
    )
    baseline_ref: str | None = Field(None, description="A branch or commit of the git remote.")
    candidate_ref: str | None = Field(None, description="A branch or commit of the git remote.")
    full: bool = Field(False, description="Make every call, with no early stop.")
    max_spend: float | None = Field(None, ge=0, description="The spend limit, in dollars.")
    max_calls: int | None = Field(None, gt=0, description="The maximum number of calls.")
    batch: bool = Field(False, description="Use the providers' half-price batch APIs.")
    no_cache: bool = Field(False, description="Make every call again.")
    aa: bool = Field(False, description="Compare the baseline with itself, to measure noise.")
    is_model_watch: bool = Field(False, description="Set by the `new_models` sensor.")
    expect_hash: str | None = Field(None, description="Set by `trigger`: its content hash.")


@dg.asset(group_name="comparison")
@translate_step_errors
def dataset_snapshot(
    context: dg.AssetExecutionContext, config: ComparisonConfig, project: ProjectResource
) -> dg.MaterializeResult[None]:
    """The cases of a new comparison, validated and stored under their content hash."""
    request = RunRequest(**config.model_dump(exclude={"expect_hash"}))
    if not project.is_local:
        request = validate_remote_request(project.get_project(), request, config.expect_hash)
    provenance = project.create_comparison(context).create_snapshot(request)
    partition_keys = list(partitions.list_partitions(provenance))
    context.instance.add_dynamic_partitions(partitions.PARTITIONS_NAME, partition_keys)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(provenance.dataset_version),
        metadata={
            "comparison_id": provenance.comparison_id,
            "dataset": provenance.dataset,
            "dataset_version": provenance.dataset_version,
            "repeats": provenance.repeats,
            **{arm.arm: arm.model for arm in provenance.arms},
        },
    )
