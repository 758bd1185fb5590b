"""Assigns a role to each dataset field, once per distinct set of field names."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from upgrade_pipeline.config.schema.data import Columns
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.files.headers import normalize_column_name

# If a row has two aliases of one role, the one listed first takes precedence.
_ALIASES_BY_ROLE = {
    "id": ("id", "example_id", "case_id"),
    "inputs": ("inputs", "vars", "input"),
    "outputs": ("outputs", "reference_outputs"),
    "expected": ("expected", "expected_output", "expected_answer", "answer", "target", "ideal"),
    "expect": ("expect",),
    "must_not": ("must_not",),
    "assertions": ("assertions", "assert"),
    "cluster": ("cluster",),
    "metadata": ("metadata",),
}
_SLICE_ROLES = {
    "tags": "tags",
    "slice": "slice",
    "category": "slice",
    "__metadata:category": "slice",
    "__metadata:tags": "slice",
    "__metadata:tags[]": "escaped_tags",
}
_ROLES_BY_PREFIX = {
    "inputs.": "input",
    "outputs.": "output",
    "reference_outputs.": "output",
    "expect.": "expect_key",
    "must_not.": "must_not_key",
    "metadata.": "extra",
    "__metadata:": "extra",
}
_LANGSMITH_PREFIXES = {"input_": "input", "output_": "output", "metadata_": "extra"}
_PROMPTFOO_METADATA_COLUMNS = ("__description", "__metric")
_REFERENCE_QUALIFIER = (
    r"(?:expected|correct|right|best|true|gold(?:en)?|ground_?truth|gt|ref(?:erence)?|ideal|target"
    r"|accepted|desired|canonical|model|actual|final|short|long|possible|incorrect|wrong)"
)
_REFERENCE_NOUN = r"(?:answer|response|output|label|solution|completion|result|reply|sql)s?"
_REFERENCE_NAME_PATTERN = re.compile(
    rf"""(?x) (?: (?:{_REFERENCE_QUALIFIER}_?)* {_REFERENCE_NOUN}
                | expected | references? | gold(?:en)? | (?:ground_?)?truths?
                | gt | ideals? | targets )
        (?: _?(?:text|value|key|index|idx|letter|\d+) )?"""
)
"""Columns that hold an answer. `target_language` and `order_reference` do not."""
_REFERENCE_DETAIL_PATTERN = re.compile(
    r"(?:expected|correct|gold(?:en)?|ground_?truth|relevant|reference)_?"
    r"(?P<name>doc_ids|tool_calls|tools|contexts?|facts|choice|option)"
)
_PROMPTFOO_UNSUPPORTED_FIELDS = (
    *("threshold", "options", "provider", "providers", "prompts"),
    *("provideroutput", "assertscoringfunction"),
)
_RESERVED_KEYS = (
    *("answer", "doc_ids", "min_confidence", "required_keys", "should_refuse"),
    *("tool_calls", "tool_match", "forbidden_tools"),
)
"""Keys that built-in evaluators read, which match in any spelling, as column names do."""
_CHECKED_FOR_TYPOS = ("expect", "must_not", "outputs", "tags", "slice", "cluster", "assertions")


class FieldRole(NamedTuple):
    name: str
    """The field name as spelled in the row."""
    role: str
    key: str
    """The key within the case's inputs, reference, checks or metadata."""


def assign_roles(names: tuple[str, ...], columns: Columns, *, is_nested: bool) -> list[FieldRole]:
    """Return the role of each field in `names`.

    If `is_nested` is true, the inputs are one object, so unrecognized fields are metadata.
    """
    names_by_normalized = {normalize_column_name(name): name for name in names}
    fields = _resolve_configured_fields(names_by_normalized, columns)
    for role, aliases in _ALIASES_BY_ROLE.items():
        is_assigned = any(field.role == role for field in fields.values())
        if is_assigned or (role == "inputs" and columns.inputs and not is_nested):
            continue
        unassigned_names = (
            names_by_normalized[alias]
            for alias in aliases
            if alias in names_by_normalized and names_by_normalized[alias] not in fields
        )
        if (name := next(unassigned_names, None)) is not None:
            fields[name] = FieldRole(name, role, normalize_column_name(name))
    prefixes = _ROLES_BY_PREFIX | (
        _LANGSMITH_PREFIXES if _is_langsmith_export(names_by_normalized, fields) else {}
    )
    default_role = "extra" if is_nested or columns.inputs else "input"
    for name in names:
        if name not in fields:
            fields[name] = _infer_role_from_name(name, prefixes) or FieldRole(
                name, default_role, name
            )
            if fields[name].role == default_role and fields[name].key == name:
                fields[name] = _refine_default_role(fields[name], fields, is_nested=is_nested)
    _select_reference_field(fields)
    return [fields[name] for name in names]


def _refine_default_role(
    field: FieldRole, fields: dict[str, FieldRole], *, is_nested: bool
) -> FieldRole:
    """Return the role of an unrecognized `field`. One that holds an answer is never an input."""
    name = normalize_column_name(field.name)
    is_promptfoo_test = any(other.key in ("vars", "assert") for other in fields.values())
    if is_promptfoo_test and name in _PROMPTFOO_UNSUPPORTED_FIELDS:
        return field._replace(role="unsupported")
    if is_nested:
        _reject_misspelled_field(field.name)
    if field.role != "input":
        return field
    if detail := _REFERENCE_DETAIL_PATTERN.fullmatch(name):
        is_expectation = detail["name"] in ("doc_ids", "tool_calls")
        return field._replace(role="extra", key=detail["name"] if is_expectation else field.key)
    return field._replace(role="reference") if _REFERENCE_NAME_PATTERN.fullmatch(name) else field


def _select_reference_field(fields: dict[str, FieldRole]) -> None:
    """Make the likeliest "reference" field the expected answer, and the others metadata."""
    candidates = [field for field in fields.values() if field.role == "reference"]
    for field in candidates:
        fields[field.name] = field._replace(role="extra")
    has_answer = any(
        field.role in ("expected", "outputs") or (field.role, field.key) == ("output", "answer")
        for field in fields.values()
    )
    usable = [
        field for field in candidates if not re.search("(?i)incorrect|wrong|actual", field.name)
    ]
    if usable and not has_answer:
        # A bare `output` or `response` beside a `reference` is some model's answer.
        field = min(
            usable, key=lambda field: bool(re.fullmatch(_REFERENCE_NOUN, field.name.lower()))
        )
        fields[field.name] = field._replace(role="expected")


def _resolve_configured_fields(
    names_by_normalized: dict[str, str], columns: Columns
) -> dict[str, FieldRole]:
    configured_fields = [("input", name) for name in columns.inputs]
    configured_fields += columns.model_dump(exclude={"inputs"}, exclude_none=True).items()
    return {
        names_by_normalized[normalize_column_name(key)]: FieldRole(
            names_by_normalized[normalize_column_name(key)], role, key
        )
        for role, key in configured_fields
        if normalize_column_name(key) in names_by_normalized
    }


def validate_column_mapping(columns: Columns, field_names: set[str]) -> None:
    """Raise `UsageError` if `columns` names a field that is not in `field_names`.

    `field_names` is the union over all rows, because a single row may omit a field.
    """
    normalized_names = set(map(normalize_column_name, field_names))
    for key, names in columns.model_dump(exclude_none=True).items():
        for name in names if isinstance(names, list) else [names]:
            if normalize_column_name(name) not in normalized_names:
                raise UsageError(
                    f'columns.{key}: the dataset has no column "{name}". '
                    f"{suggest_closest_name(name, field_names)}"
                )


def _is_langsmith_export(names_by_normalized: dict[str, str], fields: dict[str, FieldRole]) -> bool:
    """Return whether the columns match a LangSmith CSV export (input_question, output_answer)."""
    if any(field.role in ("inputs", "outputs", "expected") for field in fields.values()):
        return False
    return all(
        any(name.startswith(prefix) for name in names_by_normalized)
        for prefix in ("input_", "output_")
    )


def _infer_role_from_name(name: str, prefixes: dict[str, str]) -> FieldRole | None:
    normalized_name = normalize_column_name(name)
    if normalized_name in _SLICE_ROLES:
        return FieldRole(
            name, _SLICE_ROLES[normalized_name], normalized_name.removeprefix("__metadata:")
        )
    if re.fullmatch(r"__expected\d*", normalized_name):
        return FieldRole(name, "assertion_cell", normalized_name)
    for prefix, role in prefixes.items():
        if name.lower().startswith(prefix):
            key = name[len(prefix) :].removesuffix("[]")
            is_reserved = role != "input" and normalize_column_name(key) in _RESERVED_KEYS
            return FieldRole(name, role, normalize_column_name(key) if is_reserved else key)
    if normalized_name in _PROMPTFOO_METADATA_COLUMNS:
        return FieldRole(name, "extra", normalized_name.removeprefix("__"))
    if re.fullmatch(r"__(prefix|suffix|threshold|config:.*)", normalized_name):
        return FieldRole(name, "unsupported", name)
    return None


def _reject_misspelled_field(name: str) -> None:
    """Raise `UsageError` if `name` is a near match for a reserved field.

    A misspelled `must_not` would otherwise be read as metadata, and its check would never run.
    """
    close_matches = get_close_matches(
        normalize_column_name(name), _CHECKED_FOR_TYPOS, n=1, cutoff=0.85
    )
    if close_matches:
        raise UsageError(
            f'unknown field "{name}". Did you mean "{close_matches[0]}"? If not, rename it.'
        )
