"""The `trigger` command."""

import signal
from contextlib import closing
from typing import Annotated

import typer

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
    exit_with_verdict,
    print_stderr,
)


def trigger(
    url: Annotated[str, typer.Option(help="The address of the Dagster UI.")],
    candidate_ref: Annotated[
        str | None, typer.Option(help="Have the server run the project as of this pushed commit.")
    ] = None,
    baseline_ref: BaselineRef = None,
    candidate_model: CandidateModel = None,
    candidate_prompt: CandidatePrompt = None,
    mode: Mode = None,
    objective: Objective = None,
    full: Full = False,
    only: Only = None,
    max_spend: MaxSpend = None,
    batch: Batch = False,
    no_cache: NoCache = False,
    dry_run: DryRun = False,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME: VALUE'", help="Send this to a proxy. May be repeated."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Cancel the run after this long.")
    ] = 3600,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Run the comparison on a Dagster server, and print its report."""
    from upgrade_pipeline.comparison.remote_request import build_remote_options
    from upgrade_pipeline.comparison.request import RunRequest
    from upgrade_pipeline.orchestration.graphql import DagsterClient, parse_headers
    from upgrade_pipeline.orchestration.remote import trigger_compare
    from upgrade_pipeline.project import load_project

    project = load_project(config)
    request = RunRequest(
        candidate_models=candidate_model or [],
        candidate_prompts=candidate_prompt or [],
        mode=mode,
        objective=objective,
        baseline_ref=baseline_ref,
        candidate_ref=candidate_ref,
        full=full,
        only=only,
        max_spend=max_spend,
        batch=batch,
        no_cache=no_cache,
    )
    if dry_run:
        from upgrade_pipeline.cli.launch import print_estimate
        from upgrade_pipeline.comparison.cost_estimation.estimate import estimate_cost

        print_stderr("This estimate counts this machine's cache, and not the server's.")
        print_estimate(estimate_cost(project, request), as_json)
        return
    options = build_remote_options(project, request)
    if "candidate_ref" in options:
        print_stderr(
            f"The server will run the project as of commit {options['candidate_ref'][:12]}."
        )
    # CI terminates a job with SIGTERM, which must cancel the run as SIGINT does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(DagsterClient(url, parse_headers(header or []))) as server:
            report = trigger_compare(server, options, timeout_s=timeout, on_progress=print_stderr)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    exit_with_verdict(report, as_json=as_json)
