"""Implements `slice_by`: derives slices from a case's metadata and input fields."""

from typing import Any

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import DatasetConfig
from upgrade_pipeline.datasets.cases.spool import CaseSpool
from upgrade_pipeline.datasets.values import normalize_identifier, unify_slice_names
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import suggest_closest_name
from upgrade_pipeline.formatting import format_count


def add_slices(config_file: ConfigFile[DatasetConfig], cases: CaseSpool) -> list[str]:
    """Add the slice `field=value` to each of `cases`, and return notes on missing fields."""
    notes = []
    for field in config_file.config.slice_by:
        key_path, missing_count = field.split("."), 0
        for entry, case in zip(cases.entries, cases, strict=True):
            values = _get_field_values(case, field, key_path)
            if any(isinstance(value, dict | list) for value in values):
                message = f'at {case.location}, "{field}" is an object. Name a field inside it.'
                raise config_file.build_config_error("slice_by", message)
            slice_names = [
                f"{field}={name}" for value in values if (name := normalize_identifier(value))
            ]
            entry.slices = list(dict.fromkeys([*case.slices, *slice_names]))
            missing_count += not slice_names
        if missing_count == len(cases):
            available_fields = {name for case in cases for name in (*case.metadata, *case.inputs)}
            message = (
                f'no case has "{field}" in its metadata or inputs. '
                f"{suggest_closest_name(field, available_fields)}"
            )
            raise config_file.build_config_error("slice_by", message)
        if missing_count:
            notes.append(f'No "{field}" to slice by in {format_count(missing_count, "case")}.')
    return notes


def merge_slice_spellings(cases: CaseSpool) -> None:
    """Give the slices of `cases` that differ only in case one name."""
    if spellings := unify_slice_names(entry.slices for entry in cases.entries):
        for entry in cases.entries:
            entry.slices = list(dict.fromkeys(spellings.get(name, name) for name in entry.slices))


def _get_field_values(case: Case, field: str, key_path: list[str]) -> list[Any]:
    for source in (case.metadata, case.inputs, {"metadata": case.metadata, "inputs": case.inputs}):
        value = source.get(field, _get_nested_value(source, key_path))
        if value is not None:
            return value if isinstance(value, list) else [value]
    return []


def _get_nested_value(value: Any, key_path: list[str]) -> Any:
    for key in key_path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
