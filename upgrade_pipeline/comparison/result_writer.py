"""Collects calls and scores as they arrive: measurements in frames, and text in storage."""

from collections.abc import Callable, Mapping
from typing import Any

import orjson
import polars as pl

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import convert_to_list
from upgrade_pipeline.domain.output import get_answer_text
from upgrade_pipeline.domain.results import CALLS, SCORES, Score, conform_to_schema
from upgrade_pipeline.domain.tool_calls import normalize_tool_calls, strip_tool_arguments
from upgrade_pipeline.execution.retry import TRANSIENT_ERROR_KINDS
from upgrade_pipeline.providers import stop_reasons
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.tables import CALL_TEXT
from upgrade_pipeline.storage.text import TextWriter, load_text
from upgrade_pipeline.targets.response import CallFailure, TargetResponse

_NO_USAGE = (None, None, None)


class FrameBuilder:
    """A row buffer that periodically converts its tuples to a frame, to reduce memory use."""

    _CHUNK_ROW_COUNT = 20_000

    def __init__(self, schema: pl.Schema, column_names: str) -> None:
        self._schema = schema
        self._column_names = column_names.split()
        self._rows: list[tuple[Any, ...]] = []
        self._chunks = [schema.to_frame()]

    def append_row(self, row: tuple[Any, ...]) -> None:
        self._rows.append(row)
        if len(self._rows) == self._CHUNK_ROW_COUNT:
            self._flush_rows()

    def build_frame(self) -> pl.DataFrame:
        self._flush_rows()
        return pl.concat(self._chunks)

    def _flush_rows(self) -> None:
        if self._rows:
            columns = zip(self._column_names, zip(*self._rows, strict=True), strict=True)
            series = [pl.Series(name, values, self._schema[name]) for name, values in columns]
            self._chunks.append(conform_to_schema(pl.DataFrame(series), self._schema))
            self._rows = []


class ResultWriter:
    def __init__(
        self, store: Store, fingerprints: Mapping[str, str], is_refusal: Callable[[str], bool]
    ) -> None:
        """`fingerprints` maps each arm's name to the fingerprint that owns its text."""
        self._store = store
        self._is_refusal = is_refusal
        self._text_writers = {
            arm: TextWriter(store, CALL_TEXT, fingerprint)
            for arm, fingerprint in fingerprints.items()
        }
        self._responses = FrameBuilder(
            CALLS,
            "arm example_id repeat session cached recovered text_part text_row "
            "length cut_off "
            "refused valid citations tool_calls reported_model trace_url latency_s cost_usd "
            "input_tokens cached_input_tokens output_tokens",
        )
        self._failures = FrameBuilder(CALLS, "arm example_id repeat session cached status error")
        self._scores = FrameBuilder(SCORES, " ".join(SCORES))

    def add_response(
        self,
        cost_usd: float | None,
        row_key: tuple[str, str, int],
        origin: tuple[int, bool],
        response: TargetResponse,
        output: Json,
        scores: list[Score],
    ) -> None:
        """Append a call row for `response` and a row for each of `scores`.

        `row_key` is (arm, example_id, repeat), and `origin` is (session, cached).
        """
        for score in scores:
            self._scores.append_row(row_key + score)
        text, get_field, usage = get_answer_text(output), output.get, response.usage
        stop_reason, valid = get_field("stop_reason"), get_field("valid")
        tools, model, trace_url = (
            get_field("tool_calls"),
            get_field("model"),
            get_field("trace_url"),
        )
        tool_calls = None if tools is None else normalize_tool_calls(tools)
        tool_calls_json = None if tool_calls is None else orjson.dumps(tool_calls).decode()
        text_reference = self._text_writers[row_key[0]].add_text(
            response.output, response.output, text, tool_calls_json
        )
        self._responses.append_row(
            (
                *row_key,
                *origin,
                response.after_failure,
                *text_reference,
                len(text),
                None if stop_reason is None else stop_reasons.is_truncated(stop_reason),
                self._is_refusal(text) or stop_reasons.is_refusal(stop_reason),
                None if valid is None else bool(valid),
                len(convert_to_list(output["citations"])) if "citations" in output else None,
                None if tool_calls is None else strip_tool_arguments(tool_calls),
                model if isinstance(model, str) else None,
                trace_url if isinstance(trace_url, str) else None,
                response.latency_s,
                cost_usd,
                *((usage[0] + usage[3], usage[1], usage[2]) if usage else _NO_USAGE),
            )
        )

    def add_failure(
        self,
        row_key: tuple[str, str, int],
        origin: tuple[int, bool],
        failure: CallFailure,
        scores: list[Score],
    ) -> None:
        for score in scores:
            self._scores.append_row((*row_key, *score))
        status = "missing" if failure.kind in TRANSIENT_ERROR_KINDS else "failed"
        self._failures.append_row((*row_key, *origin, status, failure.message))

    def flush_text(self) -> None:
        for writer in self._text_writers.values():
            writer.flush()

    def load_call_text(self, rows: pl.DataFrame) -> pl.DataFrame:
        self.flush_text()
        return load_text(self._store, CALL_TEXT, rows)

    def build_calls_frame(self) -> pl.DataFrame:
        responses = self._responses.build_frame().with_columns(status=pl.lit("ok"))
        return pl.concat([responses, self._failures.build_frame()])

    def build_scores_frame(self) -> pl.DataFrame:
        return self._scores.build_frame()
