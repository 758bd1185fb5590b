"""State that persists between runs, as versioned JSON files in the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.versions import parse_versioned_json

STATE_VERSION = 1


class MonitoringState(Record):
    directory_name: ClassVar[str] = "monitoring"
    file_stem: ClassVar[str]
    """Stored data, like `directory_name`: changing either loses users' state."""
    recovery_hint: ClassVar[str] = "Delete it and run again: the scored decisions are kept."
    schema_version: int = STATE_VERSION


def load_state[StateT: MonitoringState](store: Store, state_type: type[StateT]) -> StateT:
    return _read_state(
        store.get_state_path(state_type.directory_name, state_type.file_stem), state_type
    )


def save_state(store: Store, state: MonitoringState) -> None:
    write_text(store.get_state_path(state.directory_name, state.file_stem), state.model_dump_json())


@contextmanager
def edit_state[StateT: MonitoringState](
    store: Store, state_type: type[StateT], file_stem: str
) -> Iterator[StateT]:
    """Yield the mutable state in `file_stem` under a lock, and save it unless the block raises."""
    path = store.get_state_path(state_type.directory_name, file_stem)
    with store.create_lock(file_stem):
        state = _read_state(path, state_type)
        yield state
        write_text(path, state.model_dump_json())


def _read_state[StateT: MonitoringState](path: Path, state_type: type[StateT]) -> StateT:
    if not path.exists():
        return state_type()
    try:
        return parse_versioned_json(path.read_bytes(), state_type, STATE_VERSION, path)
    except ValueError as error:
        raise NoVerdictError(f"{path} is corrupt. {state_type.recovery_hint}") from error
