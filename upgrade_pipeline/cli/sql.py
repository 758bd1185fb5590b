"""The `sql` command."""

from typing import Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_json
from upgrade_pipeline.errors import UsageError


def sql(
    query: Annotated[str, typer.Argument(help="A DuckDB query, such as 'from comparisons'.")],
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Query the stored results."""
    from upgrade_pipeline.project import load_project
    from upgrade_pipeline.reporting.renderers.query import (
        convert_rows_to_dicts,
        print_csv,
        print_table,
    )
    from upgrade_pipeline.storage import views

    if as_json and as_csv:
        raise UsageError("Choose one of --json and --csv.")
    project = load_project(config, required=False)
    project.releases.sync_table()
    project.labels.sync_table()
    columns, rows = views.execute_query(project.store, query)
    views.refresh_database(project.store)
    if as_json:
        print_json(convert_rows_to_dicts(columns, rows))
    elif as_csv:
        print_csv(columns, rows)
    else:
        print_table(columns, rows)
