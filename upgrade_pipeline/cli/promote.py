"""The `promote` command."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_json, print_stderr

if TYPE_CHECKING:
    from upgrade_pipeline.project import Project
    from upgrade_pipeline.releases.promotion_candidate import PromotionCandidate
from upgrade_pipeline.cli.common import ArmName, AuthorOption, ReasonOption


def promote(
    by: AuthorOption,
    reason: ReasonOption,
    comparison: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]",
            help="A comparison, or an earlier release to go back to. Default: the latest run.",
        ),
    ] = None,
    arm: ArmName = None,
    release: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name for the release.")
    ] = None,
    finish: Annotated[
        bool, typer.Option("--finish", help="First finish a comparison that stopped early.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Make a comparison's recommended arm the baseline."""
    from upgrade_pipeline.orchestration.local import launch_promote
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.releases.eligibility import StoppedEarlyError
    from upgrade_pipeline.storage.releases.directory import BASELINE_DIRECTORY

    project = load_project(config, required=False)
    try:
        promoted = launch_promote(
            project, comparison, by=by, reason=reason, arm=arm, release=release
        )
    except StoppedEarlyError as error:
        if not (finish or _confirm_full_run(error.promotion_candidate)):
            raise
        full_comparison_id = _rerun_in_full(project, error.promotion_candidate)
        promoted = launch_promote(
            project,
            full_comparison_id,
            by=by,
            reason=reason,
            arm=error.promotion_candidate.arm.arm,
            release=release,
        )
    model_and_prompt = ", ".join(filter(None, [promoted.arm.model, promoted.arm.prompt]))
    print_stderr(
        f'The baseline is now "{promoted.name}" ({model_and_prompt}). Commit {BASELINE_DIRECTORY}/.'
    )
    for warning in promoted.warnings:
        print_stderr(f"warning: {warning}")
    if as_json:
        print_json(promoted.model_dump(mode="json"))


def _confirm_full_run(promotion_candidate: PromotionCandidate) -> bool:
    report = promotion_candidate.report
    early_stop = None if report.objective else report.early_stop
    count = f"{early_stop.calls_left:,} " if early_stop else ""
    question = f"It stopped early. Make its other {count}calls now?"
    return sys.stdin.isatty() and typer.confirm(question, err=True)


def _rerun_in_full(project: Project, promotion_candidate: PromotionCandidate) -> str:
    """Rerun the request of `promotion_candidate` without early stopping; return the new id."""
    from upgrade_pipeline.comparison.stages import load_run_request
    from upgrade_pipeline.errors import NoVerdictError, UsageError
    from upgrade_pipeline.orchestration.local import launch_compare
    from upgrade_pipeline.storage.comparisons import StoredComparison

    request = load_run_request(
        StoredComparison(project.store, promotion_candidate.report.comparison_id)
    )
    is_selected = promotion_candidate.report.objective and promotion_candidate.candidate_result
    only_arm = promotion_candidate.arm.arm if is_selected else request.only_arm
    report = launch_compare(
        project, request.model_copy(update={"full": True, "only_arm": only_arm})
    )
    if report.halted:
        raise NoVerdictError(report.halted)
    if promotion_candidate.arm.fingerprint not in [arm.fingerprint for arm in report.arms]:
        raise UsageError(
            "The model, prompt or code has changed since that comparison. Read the new one, "
            f"{report.comparison_id}, and promote it by its id."
        )
    return report.comparison_id
