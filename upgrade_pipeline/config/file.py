"""A config, or one section of it, with the file that it was read from."""

from dataclasses import dataclass
from pathlib import Path

from upgrade_pipeline.errors import UsageError


@dataclass(frozen=True)
class ConfigFile[SectionT]:
    """Resolves the paths in `config`, and names its file in errors.

    `SectionT` is the section that the receiver may read, as in `ConfigFile[DatasetConfig]`.
    """

    config_path: Path
    """Absolute. For commands that need no config, the file may not exist."""
    config: SectionT

    @property
    def root(self) -> Path:
        return self.config_path.parent

    def build_config_error(self, key: str, message: str) -> UsageError:
        return UsageError(f"{self.config_path.name}, {key}: {message}")

    def require_setting[T](self, value: T | None, key: str, example: str) -> T:
        """Return `value`. If it is empty, raise `UsageError` naming `key` and showing `example`."""
        if not value:
            raise self.build_config_error(key, f"this key is required. Add it, as in `{example}`.")
        return value
