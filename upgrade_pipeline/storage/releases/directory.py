"""The baseline/ directory: the promoted release, earlier releases and open sign-offs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from upgrade_pipeline.domain.release import Release, ReleaseState, SignOff
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.files.atomic_directory import (
    get_staging_directory,
    recover_directory,
    replace_directory_atomically,
)
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.releases import files

BASELINE_DIRECTORY = "baseline"
SIGN_OFFS_FILENAME = "accepted_flips.jsonl"
_GIT_ATTRIBUTES = f"""\
{SIGN_OFFS_FILENAME} merge=union
{files.CALLS_FILENAME} linguist-generated -diff
history/*/* linguist-generated -diff
"""


@dataclass(frozen=True)
class BaselineDirectory:
    """Access to baseline/. Obtain it from `lock_baseline`, which prevents concurrent changes."""

    path: Path

    def read_release_state(self) -> ReleaseState:
        if not self._has_release:
            return ReleaseState(sign_offs=self._read_sign_offs())
        return ReleaseState(*files.read_release_results(self.path), self._read_sign_offs())

    def list_releases(self) -> list[tuple[Release, Path]]:
        """Return each release with its directory, oldest first."""
        archive_directories = sorted(
            path.parent for path in self.path.glob(f"history/*/{files.RELEASE_FILENAME}")
        )
        current = [self.path] if self._has_release else []
        return [
            (files.read_release(directory), directory)
            for directory in archive_directories + current
        ]

    def add_sign_offs(self, new_sign_offs: list[SignOff]) -> None:
        lines = [
            sign_off.model_dump_json(exclude_none=True) + "\n"
            for sign_off in self._read_sign_offs() + new_sign_offs
        ]
        write_text(self.path / SIGN_OFFS_FILENAME, "".join(lines))

    def replace_release(
        self, release: Release, scores: pl.DataFrame, calls: pl.DataFrame
    ) -> Release:
        """Atomically archive the current release, clear the sign-offs and write `release`."""
        with replace_directory_atomically(self.path) as staged_directory:
            if self._has_release:
                archive = staged_directory / "history" / f"{release.number - 1:04}"
                archive.mkdir(parents=True, exist_ok=True)
                for name in (files.RELEASE_FILENAME, files.CASES_FILENAME, files.CALLS_FILENAME):
                    (staged_directory / name).replace(archive / name)
            write_text(staged_directory / SIGN_OFFS_FILENAME, "")
            if not (staged_directory / ".gitattributes").exists():
                write_text(staged_directory / ".gitattributes", _GIT_ATTRIBUTES)
            return files.write_release(staged_directory, release, scores, calls)

    @property
    def _has_release(self) -> bool:
        release_path = self.path / files.RELEASE_FILENAME
        if release_path.exists():
            return True
        for name in (files.CASES_FILENAME, files.CALLS_FILENAME, "history/0001"):
            if (self.path / name).exists():
                raise UsageError(
                    f"{release_path} is missing, so {self.path / name} belongs to no release. "
                    "Restore it from git, or move the directory away to start a new history."
                )
        return False

    def _read_sign_offs(self) -> list[SignOff]:
        path = self.path / SIGN_OFFS_FILENAME
        lines = path.read_bytes().splitlines() if path.exists() else []
        return [
            files.parse_record(SignOff, line, path, f" line {line_number}")
            for line_number, line in enumerate(lines, start=1)
            if line.strip()
        ]


@dataclass(frozen=True)
class ReleaseStore:
    """The releases of the project at `project_root`. Without a baseline, reading writes nothing."""

    project_root: Path
    store: Store

    @contextmanager
    def lock_baseline(self) -> Iterator[BaselineDirectory]:
        """Lock baseline/, recover from any interrupted replacement, and yield the directory."""
        with self.store.create_lock("baseline"):
            recover_directory(self._path)
            yield BaselineDirectory(self._path)

    def load_state(self) -> ReleaseState:
        if not self._has_baseline:
            return ReleaseState()
        with self.lock_baseline() as directory:
            return directory.read_release_state()

    def load_history(self) -> list[Release]:
        """Return all releases, oldest first."""
        if not self._has_baseline:
            return []
        with self.lock_baseline() as directory:
            return [release for release, _ in directory.list_releases()]

    def sync_table(self) -> None:
        """Rebuild the `baselines` table from baseline/, the source of truth in git."""
        if not self._has_baseline:
            self.store.get_part_path(tables.BASELINES, "history").unlink(missing_ok=True)
            return
        with self.lock_baseline() as directory:
            rows = [
                vars(release)
                | vars(release.arm)
                | {"release": release.name, "metric": metric, "score": summary.mean}
                for release, _ in directory.list_releases()
                for metric, summary in release.metrics.items()
            ]
            frame = pl.from_dicts(rows, schema=tables.BASELINES.schema)
            self.store.write_part(tables.BASELINES, "history", frame)

    @property
    def _has_baseline(self) -> bool:
        return get_staging_directory(self._path).exists() or self._path.is_dir()

    @property
    def _path(self) -> Path:
        """Resolved, so that a symlink to the directory survives its replacement."""
        return (self.project_root / BASELINE_DIRECTORY).resolve()
