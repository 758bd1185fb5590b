"""Converts pydantic validation errors in a YAML file to one message with the line, key and fix."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.files.yaml import YamlDocument
from upgrade_pipeline.redaction import redact_text

KeyPath = Sequence[str | int]

_EXPECTED_BY_ERROR_TYPE = {
    "list_type": "a list, as in `[a, b]`",
    "tuple_type": "a pair, as in `[1, 5]`",
    "dict_type": "keys and values, as in `{name: value}`",
    "string_type": "text",
    "int_parsing": "an integer",
    "int_from_float": "an integer",
    "float_parsing": "a plain number with a decimal point and no unit, as in `0.25`",
    "bool_parsing": "true or false",
}


def validate_document[T](document: YamlDocument, schema_type: type[T]) -> T:
    """Parse `document` as `schema_type`, or raise `UsageError` for the most relevant error."""
    try:
        return TypeAdapter(schema_type).validate_python(_drop_null_values(document.value or {}))
    except ValidationError as error:
        # A misspelled key also raises a `missing` error. Prefer the more specific
        # `extra_forbidden`.
        error_details = min(
            error.errors(), key=lambda details: details["type"] != "extra_forbidden"
        )
        keys, section = _resolve_error_location(schema_type, error_details["loc"])
        raise build_key_error(
            document, keys, _describe_error(error_details, keys, section, schema_type)
        ) from None


def build_key_error(document: YamlDocument, keys: KeyPath, message: str) -> UsageError:
    dotted_path = ".".join(key for key in keys if isinstance(key, str))
    return UsageError(
        redact_text(
            f"{document.get_location(keys)}{', ' if dotted_path else ''}{dotted_path}: {message}"
        )
    )


def _drop_null_values(value: Any, max_depth: int = 2) -> Any:
    """Drop null entries from `value` down to `max_depth`, so that blank keys take their
    defaults.
    """
    if not isinstance(value, dict) or not max_depth:
        return value
    return {
        key: _drop_null_values(item, max_depth - 1)
        for key, item in value.items()
        if item is not None
    }


def _find_section_class(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_section_class, get_args(annotation))), None)


def _resolve_error_location(
    annotation: Any, location: KeyPath
) -> tuple[KeyPath, type[BaseModel] | None]:
    """Return the key path of `location`, without union labels, and the innermost section class."""
    keys: list[str | int] = []
    section = None
    for key in location:
        if get_origin(annotation) is dict:
            annotation = get_args(annotation)[1]
        elif section_class := _find_section_class(annotation):
            if key == section_class.__name__ and section_class is not annotation:
                continue
            section, field = section_class, section_class.model_fields.get(str(key))
            annotation = field.annotation if field else None
        keys.append(key)
    return keys, _find_section_class(annotation) or section


def _find_valid_key_paths(
    name: str, section: type[BaseModel] | None, prefix: str = ""
) -> Iterator[str]:
    """Yield the dotted paths under `section` at which the key `name` is valid."""
    for key, field in section.model_fields.items() if section else ():
        if key == name:
            yield prefix + key
        yield from _find_valid_key_paths(
            name, _find_section_class(field.annotation), f"{prefix}{key}."
        )


def _describe_error(
    error_details: ErrorDetails, keys: KeyPath, section: type[BaseModel] | None, root_type: Any
) -> str:
    model_fields = section.model_fields if section else {}
    if error_details["type"] == "extra_forbidden":
        name = str(keys[-1])
        if (
            len(valid_paths := list(_find_valid_key_paths(name, _find_section_class(root_type))))
            == 1
        ):
            return f"unknown key here. Did you mean {valid_paths[0]}? Check its indentation."
        return f"unknown key. {suggest_closest_name(name, model_fields)}"
    if error_details["type"] == "missing":
        return "this value is required. Add it."
    if error_details["type"] == "value_error":
        return error_details["msg"].removeprefix("Value error, ").rstrip(".") + "."
    actual = _describe_value(error_details["input"])
    if error_details["type"] == "model_type":
        sample_keys = sorted(model_fields, key=lambda name: not model_fields[name].is_required())[
            :3
        ]
        return f"found {actual}. Give keys and values, such as {', '.join(sample_keys)}."
    if expected := _EXPECTED_BY_ERROR_TYPE.get(error_details["type"]):
        return f"found {actual}. Give {expected}."
    return f"found {actual}. {error_details['msg'].replace('Input should', 'It must')}."


def _describe_value(value: object) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "keys and values"
    return f'"{str(value)[:60]}"'
