"""Masks personal data and credentials in a report before it is posted to another service."""

from typing import Any

import orjson

from upgrade_pipeline.datasets.traces.pii import EMAIL_PATTERN, mask_text, mask_value
from upgrade_pipeline.domain.json_values import parse_json
from upgrade_pipeline.domain.report import Report

_IDENTIFIER_FIELDS = {
    *("comparison_id", "dataset_version", "fingerprint", "commit", "model", "created_at"),
    *("arm", "recommended", "example_ids", "source_comparison_id"),
    *("example_id", "cases", "deleted_cases", "baseline_trace_url", "candidate_trace_url"),
}
"""Commands and links need these intact, so only an e-mail address is masked in them."""


def mask_report(report: Report) -> Report:
    return Report.model_validate(_mask_field("", report.model_dump()))


def _mask_field(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mask_field(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_field(name, item) for item in value]
    if not isinstance(value, str):
        return value
    if name in _IDENTIFIER_FIELDS:
        return EMAIL_PATTERN.sub("[email]", value)
    if isinstance(document := parse_json(value), dict):
        masked_document = mask_value(document)
        return value if masked_document == document else orjson.dumps(masked_document).decode()
    return mask_text(value)
