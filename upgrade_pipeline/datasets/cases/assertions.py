"""Converts promptfoo assertions to checks, and rejects unsupported assertion types by name."""

import re
from typing import Any

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import convert_to_list, convert_to_text
from upgrade_pipeline.errors import UsageError

_TEXT_TYPES = ("equals", "contains", "icontains", "starts-with", "regex")
_LIST_TYPES = ("contains-any", "contains-all", "icontains-any", "icontains-all")
_SUPPORTED_TYPES = (*_TEXT_TYPES, *_LIST_TYPES, "is-json")

# promptfoo parses a cell with any other prefix, such as "Note: closed", as an `equals` assertion.
_UNSUPPORTED_TYPE_PATTERN = re.compile(
    r"fn|eval|javascript|python|ruby|file|package|webhook|grade|llm-[\w-]+|model-graded-[\w-]+"
    r"|g-eval|pi|factuality|similar[\w-]*|answer-relevance|context-[\w-]+|conversation-relevance"
    r"|classifier|moderation|guardrails|select-best|max-score|levenshtein|rouge-\w+|bleu|gleu"
    r"|meteor|perplexity[\w-]*|latency|cost|finish-reason|word-count|assert-set|search-rubric"
    r"|tool-call-f1|trace-[\w-]+|trajectory|skill-used|is-valid-[\w-]+"
    r"|(is|contains)-(json|xml|sql|html|refusal)"
)
_SUPPORTED_KEYS = ("type", "value", "negate", "weight", "metric")
_LIST_ITEM_PATTERN = re.compile(r'\s*"((?:\\.|""|[^"\\])*)"\s*(?:,|$)|([^,]+)')
_CELL_PATTERN = re.compile(r"(?s)(?P<type>[a-z0-9-]+)(\([\d.]+\))?(:(?P<value>.*))?")


def parse_assertion_cell(cell: str) -> Json | None:
    """Parse an `__expected` column's `cell`, such as `icontains:bonjour`."""
    match = _CELL_PATTERN.fullmatch(cell.strip())
    assertion_type = match["type"].removeprefix("not-") if match else ""
    if match is None or not (
        assertion_type in _SUPPORTED_TYPES or _UNSUPPORTED_TYPE_PATTERN.fullmatch(assertion_type)
    ):
        return parse_assertion({"type": "equals", "value": cell})
    return parse_assertion({"type": match["type"], "value": (match["value"] or "").strip()})


def parse_assertion(raw_assertion: Any) -> Json | None:
    """Parse `raw_assertion`, an `assert` list item such as `{type: not-contains, value: sorry}`.

    Return None if its weight is 0, since promptfoo then passes it regardless of the output.
    """
    if not isinstance(raw_assertion, dict) or not isinstance(raw_assertion.get("type"), str):
        raise UsageError("an assertion needs a type, as in {type: contains, value: refund}.")
    assertion_type, value = raw_assertion["type"].removeprefix("not-"), raw_assertion.get("value")
    if (
        unsupported_feature := _find_unsupported_feature(assertion_type, value, raw_assertion)
    ) is not None:
        raise UsageError(
            f'the assertion "{raw_assertion["type"]}"{unsupported_feature} cannot run here. Write '
            "it as an "
            f"evaluator or a judge rubric, and remove it. These can: {', '.join(_SUPPORTED_TYPES)}."
        )
    if raw_assertion.get("weight") == 0:
        return None
    negate = bool(raw_assertion.get("negate", assertion_type != raw_assertion["type"]))
    return {
        "type": assertion_type,
        "value": _parse_assertion_value(assertion_type, value),
        "negate": negate,
    }


def _find_unsupported_feature(assertion_type: str, value: Any, raw_assertion: Json) -> str | None:
    """Return the error message's suffix if `raw_assertion` is unsupported, otherwise None."""
    if assertion_type not in _SUPPORTED_TYPES:
        return ""
    if assertion_type == "is-json" and value:
        return " with a schema"
    for key, setting in raw_assertion.items():
        if key not in _SUPPORTED_KEYS and setting not in (None, {}):
            return f" with a {key}"
    feature = next(filter(None, map(_find_dynamic_feature, convert_to_list(value))), None)
    return feature and f" with {feature}"


def _find_dynamic_feature(value: Any) -> str | None:
    """Return a description of `value` if promptfoo would load or render it."""
    if not isinstance(value, str):
        return None
    if scheme := re.match(r"file://|package:", value):
        return f"a {scheme[0]} value"
    return "a {{template}}" if re.search(r"\{\{.*\}\}", value) else None


def validate_variables(variables: Json) -> None:
    """Raise `UsageError` if promptfoo would not pass one of `variables` on as it is written."""
    for name, value in variables.items():
        if name == "vars":
            raise UsageError("vars names a file, which cannot be loaded here. Write the variables.")
        if isinstance(value, list) and value and isinstance(value[0], str):
            raise UsageError(
                f'the variable "{name}" is a list, from which promptfoo makes one test for each '
                "item. Write those tests, or rename vars to inputs to pass the list."
            )
        if feature := _find_dynamic_feature(value):
            raise UsageError(
                f'the variable "{name}" has {feature}, which cannot run here. Write its text.'
            )


def _parse_assertion_value(assertion_type: str, value: Any) -> Any:
    if assertion_type == "is-json":
        return None
    if value in (None, "", []):
        raise UsageError(f'the assertion "{assertion_type}" has no value. Give it one.')
    if assertion_type in _LIST_TYPES:
        if isinstance(value, list):
            return [text for item in value if (text := convert_to_text(item))]
        items = (
            re.sub(r'\\(["\\])|"(")', r"\1\2", quoted) or unquoted.strip()
            for quoted, unquoted in _LIST_ITEM_PATTERN.findall(str(value))
        )
        return list(filter(None, items))
    if assertion_type == "regex":
        try:
            re.compile(str(value))
        except re.error as error:
            raise UsageError(f'"{value}" is not a regular expression ({error}). Fix it.') from None
    return value if isinstance(value, dict | list) else str(value)
