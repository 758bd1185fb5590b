"""`log_decision`, which an app calls to record a live decision for the `shadow` command."""

import glob
import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

_JSON_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
_APPEND_FLAGS = os.O_WRONLY | os.O_APPEND
_LOG_FILE_MODE = 0o640  # Not world-readable: the log contains user input.
_reported_error_types: set[type[Exception]] = set()


def log_decision(
    path: str | os.PathLike[str] = "logs/decisions.jsonl",
    *,
    inputs: Any = None,
    outputs: Any = None,
    decision_id: str | None = None,
    **fields: Any,
) -> str:
    """Append one decision to a JSONL file, and return its id. Never raises.

    `fields` are `slice`, `model`, `prompt`, `release`, `confidence`, `human_override`,
    `abstained`, `judge_disagreed` and `timestamp`, which is now by default. To record an
    override that comes later, log the same `decision_id` again with `human_override=True`.
    """
    if decision_id is None:
        decision_id = os.urandom(12).hex()
    try:
        record = {"decision_id": decision_id, "timestamp": datetime.now(UTC), **fields}
        record |= {"inputs": inputs, "outputs": outputs}
        _append_line(path, orjson.dumps(record, default=_serialize_value, option=_JSON_OPTIONS))
    except Exception as error:
        # Warn once per exception type, so that a full disk does not flood the app's log.
        if type(error) not in _reported_error_types:
            _reported_error_types.add(type(error))
            logging.getLogger(__name__).warning("A decision was not logged: %s", error)
    return decision_id


def _serialize_value(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _append_line(path: str | os.PathLike[str], line: bytes) -> None:
    # Reopen `path` for each line to follow log rotation. A single append keeps concurrent writers'
    # lines from interleaving.
    try:
        descriptor = os.open(path, _APPEND_FLAGS)
    except FileNotFoundError:
        _prepare_new_log(Path(path).absolute())
        descriptor = os.open(path, _APPEND_FLAGS | os.O_CREAT, _LOG_FILE_MODE)
    try:
        os.write(descriptor, line)
    finally:
        os.close(descriptor)


def _prepare_new_log(path: Path) -> None:
    """Create the directory of `path`, and make git ignore the log and its rotated copies."""
    is_new_directory = not path.parent.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_new_directory and not any((parent / ".git").exists() for parent in path.parents):
        return
    ignore_path = path.with_name(".gitignore")
    pattern = "*" if is_new_directory else f"/{glob.escape(path.name)}*"
    with suppress(OSError), ignore_path.open("a+", encoding="utf-8") as file:
        file.seek(0)
        if {pattern, "*"}.isdisjoint(file.read().splitlines()):
            file.write(f"\n{pattern}\n")
