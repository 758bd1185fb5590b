"""The eval case record and its DataFrame conversions."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import orjson
import polars as pl

from upgrade_pipeline.domain.results import CASES, conform_to_schema
from upgrade_pipeline.hashing import compute_content_hash

Json = dict[str, Any]

RECORDED_KEY = "recorded"
"""The key in `Case.metadata` under which an imported case holds what production answered."""


@dataclass(slots=True)
class Case:
    id: str
    inputs: Json
    reference: Json = field(default_factory=dict)
    """Passed to evaluators as `reference_outputs`."""
    checks: Json = field(default_factory=dict)
    """The checks that the `golden` evaluator applies: `expect`, `must_not` and `assertions`."""
    slices: Sequence[str] = ()
    cluster: str | None = None
    metadata: Json = field(default_factory=dict)
    location: str = ""
    """The source location used in error messages, such as "golden.jsonl line 14"."""

    @property
    def content_hash(self) -> str:
        """A hash of `inputs`, `reference` and `checks`."""
        return compute_content_hash(self.inputs, self.reference, self.checks)

    @property
    def input_hash(self) -> str:
        return compute_content_hash(self.inputs)


class CaseSummary(Protocol):
    """The fields of a case that do not grow with its text."""

    @property
    def id(self) -> str: ...
    @property
    def content_hash(self) -> str: ...
    @property
    def input_hash(self) -> str: ...
    @property
    def slices(self) -> Sequence[str]: ...
    @property
    def cluster(self) -> str | None: ...
    @property
    def metadata(self) -> Json: ...


def build_summary_frame(cases: Sequence[CaseSummary]) -> pl.DataFrame:
    """Return the CASES rows of `cases`, in order, without inputs, references and checks."""
    columns = {
        "example_id": [case.id for case in cases],
        "case_hash": [case.content_hash for case in cases],
        "input_hash": [case.input_hash for case in cases],
        # Decoding JSON is several times faster than building a list column from Python lists.
        "slices": _encode_json_column(cases, "slices").str.json_decode(CASES["slices"]),
        "cluster": pl.Series([case.cluster for case in cases], dtype=pl.String),
        "metadata": _encode_json_column(cases, "metadata"),
    }
    return conform_to_schema(pl.DataFrame(columns), CASES)


def build_cases_frame(cases: Sequence[Case]) -> pl.DataFrame:
    """Return the CASES rows of `cases` with their text, sorted by id."""
    text = {name: _encode_json_column(cases, name) for name in ("inputs", "reference", "checks")}
    return build_summary_frame(cases).with_columns(**text).sort("example_id")


def _encode_json_column(cases: Sequence[CaseSummary], field_name: str) -> pl.Series:
    values = [orjson.dumps(getattr(case, field_name)) for case in cases]
    return pl.Series(values, dtype=pl.Binary).cast(pl.String)


def parse_cases_frame(frame: pl.DataFrame) -> list[Case]:
    columns = ("example_id", "inputs", "reference", "checks", "slices", "cluster", "metadata")
    parse_json = orjson.loads
    return [
        Case(
            case_id,
            parse_json(inputs),
            parse_json(reference),
            parse_json(checks),
            slices,
            cluster,
            parse_json(metadata),
        )
        for case_id, inputs, reference, checks, slices, cluster, metadata in frame.select(
            columns
        ).iter_rows()
    ]


def compute_dataset_version(frame: pl.DataFrame) -> str:
    """Return a content hash of the cases in `frame`, independent of file format and row order."""
    slices = pl.col("slices").list.sort().list.join("\x1d")
    hashed_columns = [
        pl.col("example_id"),
        pl.col("case_hash"),
        slices,
        pl.col("cluster"),
        pl.col("metadata"),
    ]
    rows = pl.concat_str([column.fill_null("") for column in hashed_columns], separator="\x1f")
    return compute_content_hash(frame.select(rows.sort().str.join("\x1e")).item())[:12]


def normalize_slice_name(name: str) -> str:
    """Return the key under which spellings of `name` are one slice."""
    return unicodedata.normalize("NFKC", name).strip().casefold().removesuffix(".")
