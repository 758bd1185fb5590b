"""Makes a dataset from production traces: masked, without duplicates, and optionally sampled."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import orjson

from upgrade_pipeline.datasets.traces.base import TraceSource
from upgrade_pipeline.datasets.traces.pii import build_deidentifier, mask_identifier, mask_text
from upgrade_pipeline.datasets.traces.sources import open_trace_sources
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.case import RECORDED_KEY, Json
from upgrade_pipeline.domain.trace import Trace
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_atomically
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.project import Project

_DUPLICATE = "its inputs duplicate an earlier trace's"


class ImportSummary(Record):
    traces: int
    """The traces with an input and an output, duplicates included."""
    cases: int
    skipped: dict[str, int]
    """By reason."""
    first_error: str | None
    out: str


def import_traces(
    project: Project, paths: Sequence[Path], out: Path, sample_size: int | None
) -> ImportSummary:
    """Write the traces in `paths` to `out` as JSONL cases, all of them or `sample_size`."""
    _validate_output_path(out)
    importer = _Importer(open_trace_sources(paths), build_deidentifier(project))
    if sample_size is None:
        cases = importer.build_unique_cases()
    else:
        # Imported here, since scikit-learn takes a second to load.
        from upgrade_pipeline.curation.trace_sampling import draw_reservoir, sample_cases

        reservoir = draw_reservoir(importer.read_traces(), sample_size)
        cases = iter(sample_cases(importer.count_duplicate_cases(reservoir), sample_size))
    with write_atomically(out) as temporary_path, temporary_path.open("wb") as file:
        case_count = sum(bool(file.write(orjson.dumps(case) + b"\n")) for case in cases)
        if not case_count:
            raise UsageError(
                "No trace could be imported. "
                f"{importer.first_error or 'The files hold none with an output'}. "
                "Give OTLP JSON, a Langfuse export, LangSmith runs or a decision log."
            )
    return ImportSummary(
        traces=importer.trace_count,
        cases=case_count,
        skipped=dict(importer.skipped.most_common()),
        first_error=importer.first_error,
        out=format_path(out),
    )


class _Importer:
    def __init__(self, sources: list[TraceSource], deidentify: Callable[[Json], Json]) -> None:
        self._sources, self._deidentify = sources, deidentify
        self.trace_count = 0
        self.skipped: Counter[str] = Counter()
        self.first_error: str | None = None

    def read_traces(self) -> Iterator[Trace]:
        for source in self._sources:
            for trace in source.read_traces(None):
                if trace.inputs in (None, "", {}) or trace.outputs is None:
                    self.skipped["it has no input or no output"] += 1
                else:
                    self.trace_count += 1
                    yield trace
            self.skipped += source.skipped.counts
            self.first_error = self.first_error or source.skipped.first_error or None

    def build_unique_cases(self) -> Iterator[Json]:
        input_hashes: set[int] = set()
        for trace in self.read_traces():
            inputs = self._deidentify(trace.input_fields)
            if (input_hash := int(compute_content_hash(inputs), 16)) in input_hashes:
                self.skipped[_DUPLICATE] += 1
            else:
                input_hashes.add(input_hash)
                yield self._build_case(trace, inputs)

    def count_duplicate_cases(self, traces: Iterable[Trace]) -> list[tuple[Json, int]]:
        """Return each distinct case in `traces`, with the number of traces that it stands for."""
        cases: dict[str, Json] = {}
        counts: Counter[str] = Counter()
        for trace in traces:
            inputs = self._deidentify(trace.input_fields)
            if (input_hash := compute_content_hash(inputs)) in cases:
                self.skipped[_DUPLICATE] += 1
            else:
                cases[input_hash] = self._build_case(trace, inputs)
            counts[input_hash] += 1
        return [(case, counts[input_hash]) for input_hash, case in cases.items()]

    def _build_case(self, trace: Trace, inputs: Json) -> Json:
        """The production output is no reference answer, so it goes under `metadata`."""
        recorded = {
            "outputs": self._deidentify(trace.output_fields),
            "timestamp": trace.timestamp,
            "model": trace.model,
            "release": trace.release,
            "latency_s": trace.latency_s,
            "cost_usd": trace.cost_usd,
        }
        # By content, since applications reuse ids and ids can be personal data.
        case: Json = {"id": compute_content_hash(inputs)[:12], "inputs": inputs}
        if trace.slice:
            case["tags"] = [mask_text(trace.slice)]
        if trace.cluster:
            case["cluster"] = compute_content_hash(trace.cluster)[:12]
        metadata = {
            "trace_id": mask_identifier(trace.decision_id),
            RECORDED_KEY: {name: value for name, value in recorded.items() if value is not None},
        }
        return case | {"metadata": metadata}


def _validate_output_path(out: Path) -> None:
    if out.suffix.lower() != ".jsonl":
        raise UsageError(f'--out is "{format_path(out)}". Give a name that ends in .jsonl.')
    if out.is_file() and not _is_unedited_import(out):
        raise UsageError(
            f"{format_path(out)} holds data that an import did not write, and would be lost. "
            "Give --out another name."
        )


def _is_unedited_import(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            return all(
                RECORDED_KEY in case["metadata"]
                and case.keys() <= {"id", "inputs", "tags", "cluster", "metadata"}
                for case in map(orjson.loads, file)
            )
        except orjson.JSONDecodeError, KeyError, TypeError:
            return False
