"""The baseline of `baseline: recorded`: the production outputs that imported cases hold."""

from collections import Counter
from collections.abc import Iterable

from upgrade_pipeline.comparison.arms import PlannedArm
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.domain.case import RECORDED_KEY, Case, Json
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.execution.retry import CallError
from upgrade_pipeline.formatting import format_count, format_list
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.project import Project
from upgrade_pipeline.targets.base import TargetSettings
from upgrade_pipeline.targets.recorded import RecordedTarget
from upgrade_pipeline.targets.response import CallFailure, TargetResponse, serialize_output


def plan_production_arm(
    project: Project, request: RunRequest, cases: Iterable[Case]
) -> tuple[PlannedArm, str]:
    """Return the arm that answers `cases` as production did, and a note on what that means."""
    _validate_request(project, request)
    fingerprint, incomplete_ids = "", []
    models: Counter[str] = Counter()
    dates: set[str] = set()
    for case in cases:
        if not (recording := _find_recording(case)):
            incomplete_ids.append(case.id)
            continue
        fingerprint = compute_content_hash(fingerprint, case.inputs, recording["outputs"])
        models[str(recording.get("model") or "production")] += 1
        dates.add(str(recording.get("timestamp") or "")[:10])
    if incomplete_ids:
        raise project.build_config_error(
            "baseline",
            f"{project.config.dataset} has no metadata.{RECORDED_KEY}.outputs for "
            f"{format_count(len(incomplete_ids), 'case')}: {format_list(incomplete_ids)}. Make the "
            "dataset with `import-traces`, or name the baseline's model.",
        )
    model_names = [name for name, _ in models.most_common()]
    record = Arm(arm=BASELINE, model=model_names[0], target="recorded", fingerprint=fingerprint)
    settings = TargetSettings(record.model, "", {})
    arm = PlannedArm(record, settings, RecordedTarget(record), is_production_sample=True)
    return arm, _format_note(model_names, sorted(dates - {""}))


def build_recorded_result(case: Case) -> TargetResponse | CallFailure:
    recording = _find_recording(case)
    output = {"cost_usd": recording.get("cost_usd")} | recording["outputs"]
    try:
        return TargetResponse(*serialize_output(output), latency_s=recording.get("latency_s"))
    except CallError as error:
        return CallFailure(error.kind, str(error))


def _find_recording(case: Case) -> Json:
    """Return what production recorded for `case`, or an empty dict if that has no outputs."""
    recording = case.metadata.get(RECORDED_KEY)
    has_outputs = isinstance(recording, dict) and isinstance(recording.get("outputs"), dict)
    return case.metadata[RECORDED_KEY] if has_outputs else {}


def _validate_request(project: Project, request: RunRequest) -> None:
    uses = {
        "`aa`": request.aa,
        "--baseline-ref": request.baseline_ref,
        "gates.max_p95_increase": project.config.gates.max_p95_increase is not None,
    }
    for name, is_used in uses.items():
        if is_used:
            raise project.build_config_error(
                "baseline",
                f"{name} needs new baseline calls, which `recorded` cannot make. Name the "
                "baseline's model.",
            )


def _format_note(models: list[str], dates: list[str]) -> str:
    period = f" ({' to '.join(dict.fromkeys([dates[0], dates[-1]]))})" if dates else ""
    mixture = f" They come from several models: {format_list(models)}." if models[1:] else ""
    return (
        f"The baseline is production's recorded answers: one sample from an earlier time{period}. "
        "Its noise is not measured, and anything else that has changed since counts as the "
        f"candidate's effect.{mixture}"
    )
