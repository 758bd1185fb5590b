"""The `prune` command."""

from typing import Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_json
from upgrade_pipeline.formatting import format_count


def prune(
    config: ConfigPath = DEFAULT_CONFIG,
    older_than: Annotated[
        float, typer.Option(min=0, metavar="DAYS", help="Delete only what is older than this.")
    ] = 90,
    keep: Annotated[
        int, typer.Option(min=0, help="Always keep this many newest comparisons.")
    ] = 20,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count without deleting.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old comparisons and cached calls. What a baseline needs always stays."""
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.storage import retention

    project = load_project(config, required=False)
    pruned = retention.prune_storage(
        project.store,
        project.releases,
        older_than_days=older_than,
        keep_count=keep,
        dry_run=dry_run,
    )
    if pruned.comparisons and not dry_run:
        from upgrade_pipeline.orchestration.run_deletion import delete_dagster_runs

        delete_dagster_runs(project, pruned.comparisons)
    if as_json:
        print_json(pruned.model_dump(mode="json"))
    else:
        print(
            f"{'Would delete' if dry_run else 'Deleted'} "
            f"{format_count(len(pruned.comparisons), 'comparison')} and "
            f"{format_count(pruned.journal_entries, 'cached result')}."
        )
