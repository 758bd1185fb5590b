import asyncio

import dagster as dg
from pydantic import Field

from .resources import ProjectResource
from .steps import translate_step_errors

DECISION_TAG = "upgrade-pipeline/canary"


class CanaryConfig(dg.Config):
    """Unset options default to the `canary:` section of config.yaml."""

    baseline: str | None = Field(None, description="What serves today.")
    candidate: str | None = Field(None, description="What is rolling out.")
    by: str | None = Field(None, description="The logged field: model, prompt or release.")


@dg.op(out=dg.Out(dg.Nothing))
@translate_step_errors
def decide_rollout(
    context: dg.OpExecutionContext, config: CanaryConfig, project: ProjectResource
) -> None:
    from upgrade_pipeline.monitoring.canary.check import check_canary, resolve_arms
    from upgrade_pipeline.reporting.renderers.canary import format_canary_report

    arms = resolve_arms(project.get_project(), config.baseline, config.candidate, config.by)
    report, page_path = asyncio.run(check_canary(project.get_project(), arms))
    context.instance.add_run_tags(context.run.run_id, {DECISION_TAG: report.decision})
    context.log.info(format_canary_report(report))
    context.add_output_metadata(
        {"decision": report.decision, "page": dg.MetadataValue.path(page_path)}
    )


@dg.job
def canary() -> None:
    """Decide a rollout from live traffic: promote, wait or roll back. Moves no traffic."""
    decide_rollout()
