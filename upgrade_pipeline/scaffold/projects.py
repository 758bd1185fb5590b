"""Writes the sample project without overwriting existing files."""

import json
from pathlib import Path
from typing import get_args

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.scaffold.app_environment import AppEnvironment
from upgrade_pipeline.scaffold.sample_cases import generate_sample_cases

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_GITIGNORE_TEXT = ".upgrade-pipeline/\nreports/\n__pycache__/\n"

FileContents = dict[Path, str]


def build_demo_files(config_name: str) -> FileContents:
    files = _read_template("support_bot", Path())
    files[Path(config_name)] = files.pop(Path("config.yaml"))
    cases = (json.dumps(case, ensure_ascii=False) + "\n" for case in generate_sample_cases())
    return files | {Path("data/cases.jsonl"): "".join(cases), Path(".gitignore"): _GITIGNORE_TEXT}


def build_starter_files(
    config_name: str, environment: AppEnvironment | None = None
) -> FileContents:
    """Return the sample project plus the list prices of real models and the CI workflows."""
    files = build_demo_files(config_name) | _read_template("workflows", Path(".github/workflows"))
    files[Path("pricing.yaml")] += _format_list_prices()
    if environment:
        files[Path(config_name)] = environment.apply_to_config(files[Path(config_name)])
        workflows = [path for path in files if path.parent.name == "workflows"]
        files |= {path: environment.apply_to_workflow(files[path]) for path in workflows}
    return files


def write_missing_files(directory: Path, files: FileContents) -> list[Path]:
    """Write the `files` that are missing from `directory`. Return the paths that existed."""
    if directory.is_file():
        raise UsageError(f"{directory} is a file. Specify a directory.")
    existing_paths = [
        relative_path for relative_path in files if (directory / relative_path).exists()
    ]
    for relative_path in files.keys() - existing_paths:
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(files[relative_path], encoding="utf-8")
    return existing_paths


def write_demo(directory: Path, config_name: str) -> None:
    files = build_demo_files(config_name)
    # The demo uses no API key or network, so it must never run a user's config or app.
    for relative_path in (Path(config_name), Path("app.py")):
        if (directory / relative_path).is_file() and (directory / relative_path).read_text(
            "utf-8"
        ) != files[relative_path]:
            raise UsageError(
                f"{directory / relative_path} is not the demo's. Give the demo a new directory, or "
                f"use `upgrade-pipeline run --config {directory / config_name}` to run it."
            )
    write_missing_files(directory, files)


def _read_template(name: str, destination: Path) -> FileContents:
    return {
        destination / path.relative_to(_TEMPLATE_DIRECTORY / name): path.read_text(encoding="utf-8")
        for path in sorted((_TEMPLATE_DIRECTORY / name).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def _format_list_prices() -> str:
    from anthropic.types import Model
    from openai.types import ChatModel

    from upgrade_pipeline.providers.prices import get_list_prices

    # Each SDK lists its chat models as a Literal, which Anthropic's wraps in a union with str.
    model_types = (*get_args(Model), *get_args(ChatModel))
    models = sorted(
        name
        for model_type in model_types
        for name in get_args(model_type) or [model_type]
        if isinstance(name, str)
    )
    lines = (
        f"{model}: {json.dumps(price.model_dump(exclude_defaults=True))}\n".replace('"', "")
        for model, price in get_list_prices(models).items()
    )
    return "\n# List prices from the genai-prices package. Check the ones you use.\n" + "".join(
        lines
    )
