"""One project: its config, its paths and its storage."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.loader import load_config
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.storage.labels import LabelStore
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.releases.directory import ReleaseStore
from upgrade_pipeline.user_code.checkout import Checkouts


@dataclass(frozen=True)
class Project(ConfigFile[Config]):
    exported_from: Path | None = None
    """The original project root, if this project is an export of a commit."""

    @property
    def original_root(self) -> Path:
        """The directory that contains the store and the git repository."""
        return self.exported_from or self.root

    @property
    def name(self) -> str:
        return self.config.project or self.original_root.name

    @cached_property
    def store(self) -> Store:
        return Store.from_project_root(self.original_root)

    @property
    def releases(self) -> ReleaseStore:
        return ReleaseStore(self.root, self.store)

    @property
    def labels(self) -> LabelStore:
        return LabelStore(self.original_root, self.store)

    @cached_property
    def checkouts(self) -> Checkouts:
        return Checkouts(self.original_root, self.store, self.config.target_paths)


def load_project(path: Path, *, required: bool = True) -> Project:
    """Load the project whose config is at `path`. Writes nothing.

    If `required` is false, a missing config.yaml in the working directory is treated as empty.
    """
    path = path.absolute()
    return Project(path.parent.resolve() / path.name, load_config(path, required=required))
