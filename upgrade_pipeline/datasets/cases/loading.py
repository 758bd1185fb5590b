"""Loads the configured dataset from a file, a directory or LangSmith."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.data import LANGSMITH_PREFIX
from upgrade_pipeline.config.schema.root import DatasetConfig
from upgrade_pipeline.datasets.cases.identity import assign_ids
from upgrade_pipeline.datasets.cases.parsing import build_cases
from upgrade_pipeline.datasets.cases.slicing import add_slices, merge_slice_spellings
from upgrade_pipeline.datasets.cases.spool import CaseSpool
from upgrade_pipeline.datasets.langsmith.examples import load_langsmith_rows
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.tables import READERS_BY_SUFFIX, Row, read_rows
from upgrade_pipeline.storage.layout import Store


@dataclass(frozen=True)
class Dataset:
    cases: CaseSpool
    """Non-empty, with unique ids."""
    notes: list[str]


def load_dataset(config_file: ConfigFile[DatasetConfig], store: Store) -> Dataset:
    dataset_name = config_file.require_setting(
        config_file.config.dataset, "dataset", "dataset: data/golden.jsonl"
    )
    rows: Iterable[Row]
    if dataset_name.startswith(LANGSMITH_PREFIX):
        rows, notes = load_langsmith_rows(
            config_file, store, dataset_name.removeprefix(LANGSMITH_PREFIX).strip()
        )
    else:
        rows, notes = read_dataset_rows(config_file.root / dataset_name), []
    cases = parse_cases(config_file, rows)
    if not cases:
        raise config_file.build_config_error(
            "dataset", f"{dataset_name} is empty: it holds no cases. Add at least one."
        )
    notes += add_slices(config_file, cases)
    merge_slice_spellings(cases)
    return Dataset(cases, [*notes, *_detect_answer_leakage(cases)])


def parse_cases(config_file: ConfigFile[DatasetConfig], rows: Iterable[Row]) -> CaseSpool:
    """Build cases from `rows`, validate them and assign missing ids."""
    with _pause_garbage_collection():
        cases = CaseSpool(_validate_cases(build_cases(rows, config_file.config.columns)))
    assign_ids(cases.entries)
    return cases


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable cyclic GC: cases have no cycles, and GC takes a third of a large load's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_dataset_rows(path: Path) -> Iterator[Row]:
    for file in list_case_files(path) if path.is_dir() else [path]:
        yield from read_rows(file)


def list_case_files(directory: Path) -> list[Path]:
    """List dataset files under `directory` recursively.

    Hidden files, Excel lock files and unsupported formats are skipped.
    """
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in READERS_BY_SUFFIX
        and path.is_file()
        and not any(part.startswith((".", "~$")) for part in path.relative_to(directory).parts)
    )


def _validate_cases(cases: Iterator[Case]) -> Iterator[Case]:
    for case in cases:
        try:
            _validate_case(case)
        except UsageError:
            # A wrong `columns` mapping is the likelier cause, and is raised after the last row.
            deque(cases, maxlen=0)
            raise
        yield case


def _validate_case(case: Case) -> None:
    if not case.inputs:
        raise UsageError(
            f'{case.location}: this case has no inputs. Add them, as in "inputs": '
            f'{{"question": "…"}}.'
        )
    try:
        orjson.dumps((case.inputs, case.reference, case.checks, case.metadata))
    except orjson.JSONEncodeError as error:
        raise UsageError(
            f"{case.location}: a value cannot be stored ({error}). Put it in quotes."
        ) from None


def _detect_answer_leakage(cases: Sequence[Case]) -> Iterator[str]:
    """Yield a note for each input that equals the expected answer in all `cases`.

    In a table, every unmapped column is an input, including one that leaks the answer.
    """
    for input_name in cases[0].inputs:
        if all(case.inputs.get(input_name, ...) == case.reference.get("answer") for case in cases):
            yield (
                f'The input "{input_name}" equals the expected answer in every case, so the target '
                "can read it. List the real inputs under columns.inputs."
            )
