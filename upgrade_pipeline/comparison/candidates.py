"""The candidate arms of a run, from the config and the request's overrides."""

from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.config.schema.candidates import expand_grid
from upgrade_pipeline.config.schema.models import ArmConfig
from upgrade_pipeline.domain.provenance import name_candidate
from upgrade_pipeline.domain.results import ADAPTED, CANDIDATE
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.project import Project


def resolve_candidates(project: Project, request: RunRequest) -> dict[str, ArmConfig]:
    """Return the config of each candidate arm of `request`, by name."""
    arms = _apply_overrides(project, request)
    if (name := request.only_arm) is None:
        return arms
    if name not in arms:
        raise UsageError(f'There is no candidate "{name}". {suggest_closest_name(name, arms)}')
    return {name: arms[name]}


def _apply_overrides(project: Project, request: RunRequest) -> dict[str, ArmConfig]:
    config, models, prompts = project.config, request.candidate_models, request.candidate_prompts
    configured = config.candidate_arms
    if request.aa:
        return {CANDIDATE: _select_template(project)}
    if not models:
        project.require_setting(configured, "candidate", "candidate: {model: MODEL}")
    if not (models or prompts):
        return configured
    if config.candidates and not models:
        grids = {
            name: grid.model_copy(update={"prompt": prompts})
            for name, grid in config.candidates.items()
        }
        return config.model_copy(update={"candidates": grids}).candidate_arms
    template = _select_template(project)
    arms = expand_grid(template, models or [template.model], prompts or [template.prompt])
    if len(arms) > 1:
        return {name_candidate(label): arm for label, arm in arms.items()}
    (arm,) = arms.values()
    # The adapted prompt is specific to the configured candidate, so it runs only beside that one.
    return configured if arm == config.candidate and ADAPTED in configured else {CANDIDATE: arm}


def _select_template(project: Project) -> ArmConfig:
    """Return the arm whose prompt, params and endpoint a model given by name inherits."""
    config = project.config
    arms = (config.candidate, config.baseline, *config.candidate_arms.values())
    return next((arm for arm in arms if isinstance(arm, ArmConfig)), ArmConfig(model="promoted"))
