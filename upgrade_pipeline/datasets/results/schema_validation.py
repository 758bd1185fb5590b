"""Validates third-party output, so that a schema change raises a `UsageError`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from upgrade_pipeline.errors import UsageError


class ExternalModel(BaseModel):
    """Base model that declares only the fields in use and ignores all others."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


def validate_external_schema[ModelT: ExternalModel](
    model_class: type[ModelT], value: Any, location: str, tool_name: str
) -> ModelT:
    """Parse `value` as `model_class`, or raise `UsageError` naming `location` and `tool_name`."""
    try:
        return model_class.model_validate(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        raise UsageError(
            f"{location}: this is not what {tool_name} writes ({field_path}: "
            f"{first_error['msg']}). Export it again."
        ) from None
