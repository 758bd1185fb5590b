"""Reads a LangSmith dataset as rows, falling back to a local snapshot during an outage."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import DatasetConfig
from upgrade_pipeline.datasets.langsmith.client import (
    describe_failure,
    get_api_url,
    get_http_status,
    open_client,
)
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.errors import NoVerdictError, UsageError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.files.reading import read_document
from upgrade_pipeline.files.tables import Row
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.storage.versions import validate_format_version

if TYPE_CHECKING:
    from langsmith import Client
    from langsmith.schemas import Example

SNAPSHOT_VERSION = 1
LATEST_VERSION = "latest"


class _Snapshot(Record):
    format_version: int = SNAPSHOT_VERSION
    as_of: str
    examples: list[Json]


def load_langsmith_rows(
    config_file: ConfigFile[DatasetConfig], store: Store, dataset_name: str
) -> tuple[list[Row], list[str]]:
    """Return the rows of `dataset_name` and a report note that states the version read."""
    from langsmith.utils import LangSmithError

    version = config_file.config.dataset_version or LATEST_VERSION
    path = store.get_langsmith_snapshot_path(
        _compute_snapshot_key(config_file, dataset_name, version)
    )
    try:
        with open_client(config_file.config.langsmith) as client:
            snapshot = _fetch_snapshot(config_file, client, dataset_name, version)
        note = f'The LangSmith dataset "{dataset_name}" was read as of {snapshot.as_of}.'
        if version != LATEST_VERSION:
            store.ensure_directory()
            write_text(path, snapshot.model_dump_json())
    except (LangSmithError, OSError, ValueError, TypeError) as error:
        _raise_for_client_error(config_file, error)
        outage_message = f"LangSmith is unavailable ({describe_failure(error)})"
        snapshot = _load_snapshot(path, version, outage_message)
        note = (
            f'{outage_message}, so the run used the last snapshot of "{dataset_name}", as of '
            f"{snapshot.as_of}."
        )
    location_prefix = f'LangSmith dataset "{dataset_name}", example'
    return [Row(f"{location_prefix} {example['id']}", example) for example in snapshot.examples], [
        note
    ]


def _fetch_snapshot(
    config_file: ConfigFile[DatasetConfig], client: Client, dataset_name: str, version: str
) -> _Snapshot:
    from langsmith.utils import LangSmithNotFoundError

    key, message = "dataset", f'LangSmith has no dataset named "{dataset_name}" in this workspace.'
    try:
        dataset = client.read_dataset(dataset_name=dataset_name)
        key, message = (
            "dataset_version",
            f'"{dataset_name}" has no version "{version}". Check its tags.',
        )
        # Pin `as_of`, so that a concurrent edit cannot shift examples between pages.
        as_of = client.read_dataset_version(
            dataset_id=dataset.id, **_build_version_selector(version)
        ).as_of
    except LangSmithNotFoundError:
        raise config_file.build_config_error(key, message) from None
    splits = config_file.config.dataset_splits
    remote_examples = client.list_examples(
        dataset_id=dataset.id, as_of=as_of, splits=splits or None, include_attachments=True
    )
    examples = [_build_row_fields(example) for example in remote_examples]
    if splits and not examples:
        message = (
            f'no example of "{dataset_name}" is in {" or ".join(splits)}. Check the split names.'
        )
        raise config_file.build_config_error("dataset_splits", message)
    return _Snapshot(as_of=as_of.isoformat(), examples=examples)


def _build_version_selector(version: str) -> dict[str, Any]:
    try:
        timestamp = datetime.fromisoformat(version)
    except ValueError:
        return {"tag": version}
    return {"as_of": timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)}


def _build_row_fields(example: Example) -> Json:
    if example.attachments:
        raise UsageError(
            f"LangSmith example {example.id} has attachments ({', '.join(example.attachments)}), "
            "which a target cannot receive. Put their text or a URL in the example's inputs, and "
            "remove them, or leave the example out with dataset_splits."
        )
    metadata = example.metadata or {}
    top_level_fields = {key: metadata.get(key) for key in ("tags", "slice", "category", "cluster")}
    return {
        "id": str(example.id),
        "inputs": example.inputs,
        "outputs": example.outputs,
        "metadata": metadata,
        **top_level_fields,
    }


def _raise_for_client_error(config_file: ConfigFile[DatasetConfig], error: Exception) -> None:
    status = get_http_status(error)
    if status in (401, 403):
        raise UsageError(
            f"LangSmith refused the key (status {status}). Check LANGSMITH_API_KEY, "
            "and LANGSMITH_WORKSPACE_ID if the key spans workspaces."
        ) from None
    if status in (400, 404, 422):
        message = f"LangSmith refused the request (status {status}). Check langsmith.api_url."
        raise config_file.build_config_error("dataset", message) from None


def _compute_snapshot_key(
    config_file: ConfigFile[DatasetConfig], dataset_name: str, version: str
) -> str:
    return compute_content_hash(
        get_api_url(config_file.config.langsmith),
        dataset_name,
        version,
        sorted(config_file.config.dataset_splits),
    )


def _load_snapshot(path: Path, version: str, outage_message: str) -> _Snapshot:
    if version == LATEST_VERSION:
        raise NoVerdictError(
            f"{outage_message}. Run again later. With dataset_version set to a tag or a time, "
            "later runs go on from a local snapshot."
        )
    if not path.exists():
        raise NoVerdictError(
            f'{outage_message}, and there is no snapshot of "{version}". Run again later.'
        )
    document = read_document(path)
    validate_format_version(document["format_version"], SNAPSHOT_VERSION, path)
    return _Snapshot.model_validate(document)
