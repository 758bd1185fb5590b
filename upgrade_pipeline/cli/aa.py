"""The `aa` command."""

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    Batch,
    ConfigPath,
    DryRun,
    MaxSpend,
)
from upgrade_pipeline.cli.launch import run_or_estimate


def aa(
    config: ConfigPath = DEFAULT_CONFIG,
    dry_run: DryRun = False,
    max_spend: MaxSpend = None,
    batch: Batch = False,
    as_json: AsJson = False,
) -> None:
    """Compare the baseline with itself, to measure noise and suggest gates."""
    from upgrade_pipeline.comparison.request import RunRequest

    request = RunRequest(aa=True, max_spend=max_spend, batch=batch)
    run_or_estimate(config, request, dry_run=dry_run, as_json=as_json)
