"""Helpers that write data files and load them as datasets."""

import json
from pathlib import Path

import pytest

from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.datasets.cases.loading import load_dataset
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.project import Project


def write_file(path: Path, content) -> Path:
    """Write `content` to `path`: strings and bytes verbatim, and a list as JSONL."""
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def create_dataset_project(dataset_path: Path, **config) -> Project:
    return Project(dataset_path.parent / "config.yaml", Config(dataset=dataset_path.name, **config))


def load_cases(dataset_path: Path, **config):
    return list(load_project_dataset(create_dataset_project(dataset_path, **config)).cases)


def capture_usage_error(function, *arguments, **options) -> str:
    """Call `function` and return the message of the `UsageError` that it must raise."""
    with pytest.raises(UsageError) as error_info:
        function(*arguments, **options)
    return str(error_info.value)


def load_project_dataset(project):
    return load_dataset(project, project.store)
