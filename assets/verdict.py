import dagster as dg

from upgrade_pipeline.domain.report import EXIT_CODES, Report
from upgrade_pipeline.formatting import format_confidence
from upgrade_pipeline.reporting.escaping import escape_markdown
from upgrade_pipeline.reporting.views import headings, selection, tables

from .judge_scores import judge_scores
from .resources import ProjectResource
from .steps import translate_step_errors

_ESTIMATE_COLUMNS = ("baseline", "candidate", "delta", "interval")
VERDICT_CHECK = "ships"
VERDICT_TAG, CANDIDATE_TAG = "upgrade-pipeline/verdict", "upgrade-pipeline/candidate"


@dg.asset(
    deps=[judge_scores],
    group_name="comparison",
    check_specs=[
        dg.AssetCheckSpec(VERDICT_CHECK, asset="verdict", description="Passes on a plain Ship.")
    ],
)
@translate_step_errors
def verdict(context: dg.AssetExecutionContext, project: ProjectResource) -> dg.MaterializeResult:  # type: ignore[type-arg]  # With checks, Dagster refuses `[None]`.
    """Ship, ship with caveats or don't ship, for each candidate arm."""
    report = project.get_comparison(context).compute_verdict()
    context.instance.add_run_tags(
        context.run.run_id, {VERDICT_TAG: report.verdict, CANDIDATE_TAG: report.best.model}
    )
    return dg.MaterializeResult(
        metadata={
            "verdict": report.verdict,
            "heading": headings.get_heading(report).text,
            "mode": report.mode,
            "comparison_id": report.comparison_id,
            "recommended": report.recommended,
            "model": report.best.model,
            "arms": _build_arm_table(report),
            "reasons": dg.MetadataValue.md(_format_reasons(report)),
            "metrics": _build_metric_table(report),
            # Dagster plots numeric metadata over time.
            **{
                f"{metric.name} delta": metric.delta
                for metric in report.best.metrics
                if metric.delta is not None
            },
        },
        check_results=[_build_check_result(report)],
    )


def _build_check_result(report: Report) -> dg.AssetCheckResult:
    is_caveat = report.exit_code == EXIT_CODES["ship_with_caveats"]
    return dg.AssetCheckResult(
        passed=report.verdict == "ship",
        severity=dg.AssetCheckSeverity.WARN if is_caveat else dg.AssetCheckSeverity.ERROR,
        description=f"{report.best.model}: {headings.get_heading(report).text}",
    )


def _format_reasons(report: Report) -> str:
    messages = [report.halted, *(reason.message for reason in report.best.reasons)]
    return "\n".join(f"- {escape_markdown(message)}" for message in messages if message) or "None"


def _build_arm_table(report: Report) -> dg.TableMetadataValue:
    verdicts = {
        candidate.arm: headings.get_heading(report, candidate).text
        for candidate in report.candidates
    }
    return dg.MetadataValue.table(
        [
            dg.TableRecord(
                arm.model_dump(include={"arm", "model", "prompt"})
                | {"verdict": verdicts.get(arm.arm, "")}
            )
            for arm in report.arms
        ]
    )


def _build_metric_table(report: Report) -> dg.TableMetadataValue:
    """Return the report's own metric tables, so that Dagster shows the same words and units."""
    rows = []
    for candidate in selection.sort_candidates(report):
        for metric in candidate.metrics:
            cells = map(str, tables.format_estimate_cells(metric, metric.unit_range))
            rows.append(
                dg.TableRecord(
                    {
                        "arm": candidate.arm,
                        "metric": metric.name,
                        "role": metric.role,
                        **dict(zip(_ESTIMATE_COLUMNS, cells, strict=True)),
                        "confidence": format_confidence(metric.confidence),
                        "status": tables.get_metric_label(metric, candidate).text,
                    }
                )
            )
    return dg.MetadataValue.table(rows)
