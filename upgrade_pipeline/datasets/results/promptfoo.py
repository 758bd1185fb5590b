"""Converts promptfoo output to result rows. Each (provider, prompt) pair is one model."""

from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from upgrade_pipeline.datasets.results.outages import is_outage_message
from upgrade_pipeline.datasets.results.schema_validation import (
    ExternalModel,
    validate_external_schema,
)
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.tables import Row
from upgrade_pipeline.hashing import compute_content_hash

SUPPORTED_VERSION = 3
_FAILED_ASSERTION = 1
_PROVIDER_ERROR = 2


class _CamelCaseModel(ExternalModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Provider(_CamelCaseModel):
    id: str
    label: str | None = None


class _TokenUsage(_CamelCaseModel):
    prompt: int | None = None
    cached: int = 0
    completion: int | None = None
    total: int = 0


class _Response(_CamelCaseModel):
    token_usage: _TokenUsage | None = None
    output: Any = None
    error: str | None = None
    cached: bool = False


class _TestCase(_CamelCaseModel):
    metadata: Json | None = None


class _Grading(_CamelCaseModel):
    reason: str | None = None


class _Result(_CamelCaseModel):
    test_idx: int
    prompt_idx: int
    provider: _Provider
    vars: Json = {}
    test_case: _TestCase = _TestCase()
    response: _Response | None = None
    error: str | None = None
    failure_reason: int | None = None
    grading_result: _Grading | None = None
    success: bool
    score: float | None = None
    named_scores: dict[str, float | None] = {}
    latency_ms: float | None = None
    cost: float | None = None

    @property
    def call_error(self) -> str | None:
        """The call's error, excluding failed-assertion reasons, which `error` also holds."""
        is_graded = self.grading_result is not None or self.failure_reason == _FAILED_ASSERTION
        is_error = self.failure_reason == _PROVIDER_ERROR or not is_graded
        return (self.response and self.response.error) or (self.error if is_error else None)


def is_promptfoo_output(document: Any) -> bool:
    results_section = document.get("results") if isinstance(document, dict) else None
    return isinstance(results_section, dict) and isinstance(results_section.get("results"), list)


def parse_result_rows(document: Json, source_name: str) -> tuple[list[Row], list[str]]:
    """Return the result rows and report notes of the promptfoo output `document`."""
    if (version := document["results"].get("version")) != SUPPORTED_VERSION:
        raise UsageError(
            f"{source_name} is promptfoo output of version {version}, and this release reads "
            "version "
            f"{SUPPORTED_VERSION}. Export it again with `promptfoo eval --output results.json`."
        )
    results = [
        validate_external_schema(
            _Result, raw_result, f"{source_name}, result {number}", "promptfoo"
        )
        for number, raw_result in enumerate(document["results"]["results"], start=1)
    ]
    results.sort(key=lambda result: (result.prompt_idx, result.test_idx))
    models, clusters = _build_model_names(results), _cluster_repeats(results)
    rows = [
        Row(
            f"{source_name}, test {result.test_idx} of prompt {result.prompt_idx}",
            _build_row_fields(result, models[result.prompt_idx], clusters.get(result.test_idx)),
        )
        for result in results
    ]
    return rows, _build_notes(results, Path(source_name).name)


def _build_model_names(results: list[_Result]) -> dict[int, str]:
    """Map prompt index to provider label, suffixed with the index if the label is not unique."""
    labels = {result.prompt_idx: result.provider.label or result.provider.id for result in results}
    label_counts = Counter(labels.values())
    return {
        prompt_index: label if label_counts[label] == 1 else f"{label}#{prompt_index}"
        for prompt_index, label in labels.items()
    }


def _cluster_repeats(results: list[_Result]) -> dict[int, str]:
    """Map test index to cluster id: `--repeat` writes correlated repeats as separate tests."""
    hashes = {
        result.test_idx: compute_content_hash(result.vars) for result in results if result.vars
    }
    return hashes if len(set(hashes.values())) < len(hashes) else {}


def _build_row_fields(result: _Result, model: str, cluster: str | None) -> Json:
    response, metadata = result.response or _Response(), result.test_case.metadata or {}
    has_latency = result.latency_ms is not None and not response.cached
    return {
        "success": result.success,
        "score": result.score,
        **result.named_scores,
        "example_id": str(result.test_idx),
        "model": model,
        "inputs": result.vars,
        "metadata": metadata,
        "tags": metadata.get("tags"),
        "category": metadata.get("category"),
        "cluster": cluster,
        "answer": response.output,
        "error": result.call_error,
        "outage": is_outage_message(result.call_error),
        "cost_usd": result.cost or None,  # 0 means a cached reply or an unpriced model.
        **_extract_token_counts(response),
        "latency_s": (result.latency_ms or 0) / 1000 if has_latency else None,
    }


def _extract_token_counts(response: _Response) -> Json:
    usage = response.token_usage
    if response.cached or usage is None or not usage.prompt or usage.completion is None:
        return {}
    cached_tokens = min(usage.cached, usage.prompt)
    return {
        "input_tokens": usage.prompt - cached_tokens,
        "cached_input_tokens": cached_tokens,
        "output_tokens": max(usage.completion, usage.total - usage.prompt),
    }


def _build_notes(results: list[_Result], source_name: str) -> list[str]:
    notes = []
    reasons = [result.grading_result.reason for result in results if result.grading_result]
    if no_assertion_count := reasons.count("No assertions"):
        notes.append(
            f"{no_assertion_count:,} of the {len(results):,} results in {source_name} had no "
            "assertions. "
            "promptfoo scores those 1, so they say nothing about quality."
        )
    planned_count = len({result.test_idx for result in results}) * len(
        {result.prompt_idx for result in results}
    )
    if len(results) < planned_count:
        notes.append(
            f"{source_name} is partial: it holds {len(results):,} of {planned_count:,} results."
        )
    return notes
