"""The .upgrade-pipeline/ directory. No other module builds a path under it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl
from filelock import FileLock

from upgrade_pipeline.domain.results import conform_to_schema
from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.storage.parquet import read_parquet, write_parquet
from upgrade_pipeline.storage.tables import Table
from upgrade_pipeline.storage.versions import validate_format_version

FORMAT_VERSION = 2
"""Version 1 has no checksums, revisions or text tables. Its files are read unchanged."""
STORE_ENV_VAR = "UPGRADE_PIPELINE_STORE"
JOURNAL_ENV_VAR = "UPGRADE_PIPELINE_JOURNAL"


@dataclass(frozen=True)
class Store:
    """A project's storage directory. It is created on the first write, not on construction."""

    root: Path

    @classmethod
    def from_project_root(cls, project_root: Path) -> Self:
        store = cls(project_root / os.environ.get(STORE_ENV_VAR, ".upgrade-pipeline"))
        validate_format_version(store._read_format_version(), FORMAT_VERSION, store.root)
        return store

    @property
    def journal_path(self) -> Path:
        """The journal's path. Configurable, because SQLite is unsafe on network filesystems."""
        return self.root / os.environ.get(JOURNAL_ENV_VAR, "") / "journal.sqlite"

    @property
    def database_path(self) -> Path:
        return self.root / "results.duckdb"

    @property
    def database_stamp_path(self) -> Path:
        return self.root / "results.stamp"

    @property
    def comparisons_directory(self) -> Path:
        return self.root / "comparisons"

    @property
    def checkouts_directory(self) -> Path:
        """The directory with an export of each commit that an arm has run on."""
        return self.root / "checkouts"

    @property
    def dagster_home(self) -> Path:
        """Beside the journal, since both use SQLite."""
        return self.journal_path.parent / "dagster"

    def get_record_path(self, comparison_id: str, name: str) -> Path:
        return self.comparisons_directory / comparison_id / f"{name}.json"

    def get_state_path(self, directory_name: str, name: str) -> Path:
        return self.root / directory_name / f"{name}.json"

    def get_langsmith_snapshot_path(self, key: str) -> Path:
        return self.root / "langsmith" / f"{key}.json"

    def get_table_directory(self, table: Table) -> Path:
        return self.root / "tables" / table.name

    def get_part_path(self, table: Table, part_name: str) -> Path:
        return self.get_table_directory(table) / f"{part_name}.parquet"

    def get_lock_path(self, name: str) -> Path:
        return self.root / "locks" / f"{name}.lock"

    def create_lock(self, name: str) -> FileLock:
        """Return the inter-process lock `name`, which the operating system frees on a kill."""
        self.ensure_directory()
        return FileLock(self.get_lock_path(name))

    def create_journal_lock(self, name: str) -> FileLock:
        """Return the lock `name` of this machine's journal, which other machines do not share."""
        self.ensure_directory()
        return FileLock(self.journal_path.parent / "locks" / f"{name}.lock")

    def ensure_directory(self) -> None:
        """Create the directory, or mark an older one so that earlier releases refuse it."""
        if self._read_format_version() < FORMAT_VERSION:
            write_text(self.root / ".gitignore", "*\n")
            write_text(self._version_path, f"{FORMAT_VERSION}\n")

    def list_parts(self, table: Table, prefix: str = "") -> list[str]:
        """Return the sorted names that start with `prefix`, without the zero-row placeholder."""
        paths = self.get_table_directory(table).glob(f"{prefix or '[!_.]'}*.parquet")
        return sorted(path.stem for path in paths)

    def write_part(self, table: Table, part_name: str, frame: pl.DataFrame) -> None:
        self.ensure_directory()
        write_parquet(self.get_part_path(table, part_name), conform_to_schema(frame, table.schema))

    def read_part(
        self, table: Table, part_name: str, columns: list[str] | None = None
    ) -> pl.DataFrame:
        """Return `columns`, by default all. Columns that an older part lacks are then null."""
        frame = read_parquet(self.get_part_path(table, part_name), columns)
        return frame if columns else conform_to_schema(frame, table.schema)

    @property
    def _version_path(self) -> Path:
        return self.root / "format_version"

    def _read_format_version(self) -> int:
        """Return the stored format version, or 0 if nothing is stored."""
        try:
            return int(self._version_path.read_bytes())
        except FileNotFoundError:
            return 0
        except ValueError:
            raise NoVerdictError(
                f"{self._version_path} is corrupt. Delete it and run again."
            ) from None
