"""The `run` command."""

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    BaselineRef,
    Batch,
    CandidateModel,
    CandidatePrompt,
    ConfigPath,
    DryRun,
    Full,
    MaxSpend,
    Mode,
    NoCache,
    Objective,
    Only,
)
from upgrade_pipeline.cli.launch import run_or_estimate


def run(
    config: ConfigPath = DEFAULT_CONFIG,
    dry_run: DryRun = False,
    full: Full = False,
    only: Only = None,
    candidate_model: CandidateModel = None,
    candidate_prompt: CandidatePrompt = None,
    mode: Mode = None,
    objective: Objective = None,
    baseline_ref: BaselineRef = None,
    max_spend: MaxSpend = None,
    batch: Batch = False,
    no_cache: NoCache = False,
    as_json: AsJson = False,
) -> None:
    """Compare the baseline and the candidate on the eval set."""
    from upgrade_pipeline.comparison.request import RunRequest

    request = RunRequest(
        candidate_models=candidate_model or [],
        candidate_prompts=candidate_prompt or [],
        mode=mode,
        objective=objective,
        baseline_ref=baseline_ref,
        full=full,
        only=only,
        max_spend=max_spend,
        batch=batch,
        no_cache=no_cache,
    )
    run_or_estimate(config, request, dry_run=dry_run, as_json=as_json)
