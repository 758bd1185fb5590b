"""SQL views over the Parquet tables: persisted in results.duckdb, and in memory for `sql`."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from graphlib import TopologicalSorter
from importlib.resources import files
from typing import TYPE_CHECKING

import polars as pl

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.parquet import read_verified_bytes

if TYPE_CHECKING:
    import duckdb

_SQL_TYPES: dict[object, str] = {
    pl.Binary: "blob",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamptz",
    pl.Float64: "double",
    pl.Int32: "integer",
    pl.Int64: "bigint",
    pl.List: "varchar[]",
    pl.String: "varchar",
    pl.UInt64: "ubigint",
}


def _load_sql_models() -> dict[str, str]:
    package = files("upgrade_pipeline.dbt_style_sql")
    return {
        model.name.removesuffix(".sql"): model.read_text(encoding="utf-8")
        for layer in ("staging", "marts")
        for model in sorted((package / layer).iterdir(), key=str)
        if model.name.endswith(".sql")
    }


class _ModelGraph:
    """The SQL models rendered for one store, with the models and tables that each one reads."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._parents: dict[str, list[str]] = defaultdict(list)
        self._sources: dict[str, list[tables.Table]] = defaultdict(list)
        self.statements = {
            name: self._render_model(name, text) for name, text in _load_sql_models().items()
        }

    def create_views(self, connection: duckdb.DuckDBPyConnection) -> None:
        graph = {name: self._parents[name] for name in self.statements}
        views = "".join(
            f"create or replace view {name} as\n{self.statements[name]};\n"
            for name in TopologicalSorter(graph).static_order()
        )
        connection.execute(f"begin;\n{views}commit;")

    def find_tables(self, names: Iterable[str]) -> dict[str, tables.Table]:
        """Return, by name, every table that the models among `names` read."""
        tables_by_name: dict[str, tables.Table] = {}
        for name in self.statements.keys() & names:
            tables_by_name |= {table.name: table for table in self._sources[name]}
            tables_by_name |= self.find_tables(self._parents[name])
        return tables_by_name

    def _render_model(self, name: str, text: str) -> str:
        from jinja2 import Environment

        def resolve_ref(parent: str) -> str:
            self._parents[name].append(parent)
            return parent

        def resolve_source(table_name: str) -> str:
            table = next(table for table in tables.ALL_TABLES if table.name == table_name)
            self._sources[name].append(table)
            return _build_table_scan(self._store, table)

        return Environment().from_string(text).render(ref=resolve_ref, source=resolve_source)


def _build_table_scan(store: Store, table: tables.Table) -> str:
    """Return the SQL that reads every part of `table`, with null for a column that a part lacks."""
    # DuckDB fails on a glob with no matches, so every table has a zero-row part.
    if not store.get_part_path(table, "_empty").exists():
        store.write_part(table, "_empty", table.schema.to_frame())
    pattern = f"{glob.escape(str(store.get_table_directory(table)))}/*.parquet".replace("'", "''")
    # `union_by_name` would do the same, but opens every part each time a view is bound.
    sql_types = {name: _SQL_TYPES[dtype.base_type()] for name, dtype in table.schema.items()}
    columns = ", ".join(
        f"'{name}': {{name: '{name}', type: '{sql_type}', default_value: null}}"
        for name, sql_type in sql_types.items()
    )
    return f"read_parquet('{pattern}', hive_partitioning = false, schema = map {{{columns}}})"


def refresh_database(store: Store) -> None:
    """Recreate the views of `store` if its directory moved or the SQL models changed.

    Views read the Parquet files on every query, so new data requires no refresh.
    """
    database_path, stamp_path = store.database_path, store.database_stamp_path
    schemas = [table.schema.names() for table in tables.ALL_TABLES]
    expected_stamp = compute_content_hash(str(store.root.resolve()), _load_sql_models(), schemas)
    if database_path.exists() and stamp_path.exists() and stamp_path.read_text() == expected_stamp:
        return
    import duckdb

    store.ensure_directory()
    # Another process may hold the database lock. No run depends on it, and the next run retries.
    with suppress(duckdb.Error), duckdb.connect(database_path) as connection:
        _ModelGraph(store).create_views(connection)
        write_text(stamp_path, expected_stamp)


def execute_query(store: Store, sql: str) -> tuple[list[str], list[tuple[object, ...]]]:
    """Run `sql` against the views of `store`, and return the column names and rows."""
    import duckdb

    graph = _ModelGraph(store)
    # DuckDB does not check the parts' checksums.
    _verify_tables(store, graph.find_tables(re.findall(r"\w+", sql.lower())).values())
    # By default, DuckDB downloads any extension that a query requires.
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        try:
            connection.execute("set TimeZone = 'UTC'")
            graph.create_views(connection)
            if not connection.extract_statements(sql):
                raise UsageError("The query is empty. Try 'from comparisons'.")
            result = connection.execute(sql)
            return [column[0] for column in result.description or []], result.fetchall()
        except duckdb.Error as error:
            _verify_tables(store, tables.ALL_TABLES)
            views = ", ".join(name for name in graph.statements if not name.startswith("stg_"))
            raise UsageError(f"{str(error).strip()}\nThe views are: {views}.") from None


def _verify_tables(store: Store, selected_tables: Iterable[tables.Table]) -> None:
    for table in selected_tables:
        for part_name in store.list_parts(table):
            read_verified_bytes(store.get_part_path(table, part_name))
