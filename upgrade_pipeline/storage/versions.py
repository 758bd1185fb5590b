"""Format versions: the one check and the one loader for every versioned file."""

from typing import Annotated

from pydantic import BaseModel, Field, StrictInt

from upgrade_pipeline.errors import UsageError


class _VersionHeader(BaseModel, defer_build=True):
    version: Annotated[StrictInt, Field(alias="schema_version")] = 0


def validate_format_version(version: int, supported_version: int, source: object) -> None:
    """Raise `UsageError` if the `version` of `source` is greater than `supported_version`."""
    if version > supported_version:
        raise UsageError(
            f"{source} has format version {version}, and this release reads up to "
            f"{supported_version}. Upgrade upgrade-pipeline to open it."
        )


def parse_versioned_json[ModelT: BaseModel](
    content: str | bytes, model_class: type[ModelT], supported_version: int, source: object
) -> ModelT:
    """Parse `content` as `model_class`. Raise `ValueError` if it is corrupt."""
    version = _VersionHeader.model_validate_json(content).version
    validate_format_version(version, supported_version, source)
    return model_class.model_validate_json(content)
