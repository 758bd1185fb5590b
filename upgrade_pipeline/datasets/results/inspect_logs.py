"""Converts Inspect AI logs (.eval and .json) to rows of recorded results."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from upgrade_pipeline.datasets.results.outages import is_outage_message
from upgrade_pipeline.datasets.results.schema_validation import (
    ExternalModel,
    validate_external_schema,
)
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.archive import open_archive, read_member
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.files.reading import parse_json
from upgrade_pipeline.files.tables import Row
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.providers.stop_reasons import is_refusal

SUPPORTED_VERSION = 2
_SCORES_BY_GRADE = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}


class _Dataset(ExternalModel):
    sample_ids: list[str] | None = None


class _RunConfig(ExternalModel):
    epochs: int | None = None


class _Eval(ExternalModel):
    model: str
    dataset: _Dataset = _Dataset()
    config: _RunConfig = _RunConfig()


class _Header(ExternalModel):
    version: int = SUPPORTED_VERSION
    status: str = "started"
    eval: _Eval


class _Message(ExternalModel):
    role: str = "assistant"
    content: str | list[Json] = ""

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(str(part["text"]) for part in self.content if "text" in part)


class _Choice(ExternalModel):
    message: _Message
    stop_reason: str | None = None


class _Usage(ExternalModel):
    input_tokens: int | None = None
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None
    output_tokens: int | None = None
    total_cost: float | None = None


class _Output(ExternalModel):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    time: float | None = None


class _ModelCall(ExternalModel):
    model: str = ""
    output: _Output = _Output()


class _Score(ExternalModel):
    value: Any


class _Error(ExternalModel):
    message: str


class _Sample(ExternalModel):
    id: str
    epoch: int = 1
    input: str | list[_Message] = ""
    choices: list[str] | None = None
    target: str | list[str] = ""
    output: _Output = _Output()
    scores: dict[str, _Score] | None = None
    metadata: Json | None = None
    model_usage: dict[str, _Usage] = {}
    error: _Error | None = None
    messages: list[Json] = []
    events: list[Json] = []


def is_inspect_log(document: Any) -> bool:
    return isinstance(document, dict) and {"eval", "version"} <= document.keys()


def read_archive_rows(path: Path) -> tuple[list[Row], list[str]]:
    """Return the result rows and report notes of the .eval archive at `path`."""
    source_name = format_path(path)
    with open_archive(path) as archive:

        def parse_member(member_name: str) -> Any:
            return parse_json(read_member(archive, member_name), f"{source_name}, {member_name}")

        member_names = set(
            archive.namelist()
        )  # A retried sample has two entries; the last one is read.
        # The log of a killed run has `_journal/start.json` and no `header.json`.
        header_name = next(
            (
                member_name
                for member_name in ("header.json", "_journal/start.json")
                if member_name in member_names
            ),
            "",
        )
        if not header_name:
            raise UsageError(f"{source_name} has no header.json, so it is not an Inspect log.")
        sample_names = sorted(
            member_name
            for member_name in member_names
            if member_name.startswith("samples/") and member_name.endswith(".json")
        )
        return parse_log_rows(
            parse_member(header_name), map(parse_member, sample_names), source_name
        )


def parse_log_rows(
    document: Any, samples: Iterable[Any], source_name: str
) -> tuple[list[Row], list[str]]:
    """Return result rows and report notes for the log header `document` and its `samples`."""
    header = validate_external_schema(_Header, document, source_name, "Inspect")
    if header.version > SUPPORTED_VERSION:
        raise UsageError(
            f"{source_name} is an Inspect log of version {header.version}, and this release reads "
            "up to "
            f"{SUPPORTED_VERSION}. Upgrade upgrade-pipeline."
        )
    rows = []
    for raw_sample in samples:
        sample = validate_external_schema(_Sample, raw_sample, source_name, "Inspect")
        # Skip cancelled samples: they are not model failures.
        if not (sample.error and sample.error.message.startswith("CancelledError")):
            location = f"{source_name}, sample {sample.id} epoch {sample.epoch}"
            rows.append(Row(location, _build_row_fields(sample, header.eval.model, location)))
    if not rows:
        raise UsageError(
            f'{source_name} holds no finished samples (its status is "{header.status}"). '
            "Run the eval again, without --no-log-samples."
        )
    return rows, list(_build_notes(header, len(rows), Path(source_name).name))


def _build_row_fields(sample: _Sample, model: str, location: str) -> Json:
    choice = next(iter(sample.output.choices), None)
    error = sample.error.message if sample.error else None
    return dict(_extract_scores(sample)) | {
        "example_id": sample.id,
        "model": model,
        "repeat": sample.epoch,
        "inputs": _extract_inputs(sample),
        "reference": {"answer": sample.target} if sample.target else None,
        "metadata": sample.metadata,
        "category": _get_string_field(sample.metadata, "category"),
        "answer": choice and choice.message.text,
        "cut_off": choice and choice.stop_reason in ("max_tokens", "model_length"),
        "refused": (choice and is_refusal(choice.stop_reason)) or None,
        "error": error,
        "outage": is_outage_message(error),
        **_extract_measurements(sample, model, location),
    }


def _extract_measurements(sample: _Sample, model: str, location: str) -> Json:
    """Return the latency, cost and tokens of the solver of `sample`, without its grader's."""
    solver_calls, grader_calls = _split_model_calls(sample.events, location)
    reply_count = sum(message.get("role") == "assistant" for message in sample.messages)
    if not solver_calls and reply_count <= 1:
        solver_calls = [_ModelCall(model=model, output=sample.output)]
    # The default grader is the model under test, whose total then includes the grading.
    is_self_graded = any(call.model == model for call in grader_calls) or (
        not sample.events and any("graded" in scorer for scorer in sample.scores or ())
    )
    has_other_solver = any(call.model != model for call in solver_calls)
    usages = (
        [call.output.usage or _Usage() for call in solver_calls]
        if is_self_graded or has_other_solver
        else [sample.model_usage.get(model, _Usage())]
    )
    measurements = {
        "latency_s": _sum_if_known(call.output.time for call in solver_calls),
        "cost_usd": _sum_if_known(usage.total_cost or None for usage in usages),
        "output_tokens": _sum_if_known(usage.output_tokens for usage in usages),
    }
    if has_other_solver:  # One model's prices do not apply to these tokens.
        return measurements
    return measurements | {
        "input_tokens": _sum_if_known(usage.input_tokens for usage in usages),
        "cached_input_tokens": sum(usage.input_tokens_cache_read or 0 for usage in usages),
        "cache_write_tokens": sum(usage.input_tokens_cache_write or 0 for usage in usages),
    }


def _split_model_calls(
    events: list[Json], location: str
) -> tuple[list[_ModelCall], list[_ModelCall]]:
    """Return the model calls among `events` before scoring starts, and those after."""
    solver_calls: list[_ModelCall] = []
    grader_calls: list[_ModelCall] = []
    calls = solver_calls
    for event in events:
        if event.get("type") in ("scorer", "scorers"):
            calls = grader_calls
        elif event.get("event") == "model" and not event.get("error"):
            calls.append(validate_external_schema(_ModelCall, event, location, "Inspect"))
    return solver_calls, grader_calls


def _sum_if_known(values: Iterable[float | None]) -> float | None:
    known_values = [math.nan if value is None else value for value in values]
    return total if known_values and not math.isnan(total := sum(known_values)) else None


def _get_string_field(metadata: Json | None, key: str) -> str | None:
    value = (metadata or {}).get(key)
    return value if isinstance(value, str) else None


def _extract_inputs(sample: _Sample) -> Json:
    choices = {"choices": sample.choices} if sample.choices else {}
    if isinstance(sample.input, str):
        return {"input": sample.input, **choices}
    return {
        "messages": [{"role": message.role, "content": message.text} for message in sample.input],
        **choices,
    }


def _extract_scores(sample: _Sample) -> Iterator[tuple[str, Any]]:
    for scorer, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            yield from (
                (f"{scorer}.{key}", _convert_grade(grade)) for key, grade in score.value.items()
            )
        else:
            # Inspect's built-in `answer` scorer would collide with the `answer` column.
            yield "answer_score" if scorer == "answer" else scorer, _convert_grade(score.value)


def _convert_grade(value: Any) -> Any:
    if value is None or isinstance(value, list):
        return math.nan
    return _SCORES_BY_GRADE.get(value, value) if isinstance(value, str) else value


def _build_notes(header: _Header, finished_count: int, source_name: str) -> Iterator[str]:
    run = header.eval
    planned_count = len(run.dataset.sample_ids or ()) * (run.config.epochs or 1)
    if header.status != "success" or finished_count < planned_count:
        planned_suffix = f" of {planned_count:,} planned" if planned_count else ""
        yield (
            f'{source_name} is a partial Inspect log: its status is "{header.status}", '
            f"and it holds {format_count(finished_count, 'sample')}{planned_suffix}."
        )
