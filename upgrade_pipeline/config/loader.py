"""Reads config.yaml and pricing.yaml."""

from pathlib import Path

from upgrade_pipeline.config.consistency import find_conflicts
from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.pricing import Prices
from upgrade_pipeline.config.schema.root import Config, ExecutionConfig
from upgrade_pipeline.config.validation import build_key_error, validate_document
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.reading import read_yaml
from upgrade_pipeline.redaction import register_secrets

DEFAULT_CONFIG_NAME = "config.yaml"


def load_config(path: Path, *, required: bool = True) -> Config:
    """Read and validate the config at the absolute `path`.

    If `required` is false, a missing config.yaml in the working directory is treated as empty.
    """
    if path.name == DEFAULT_CONFIG_NAME and not path.exists():
        if not required and path.parent == Path.cwd():
            return Config()
        raise UsageError(
            f"There is no {DEFAULT_CONFIG_NAME} in {path.parent}. Name the config with --config, "
            "or start a project with `upgrade-pipeline init`."
        )
    document = read_yaml(path)
    if isinstance(document.value, dict):
        register_secrets(document.value)
    config = validate_document(document, Config)
    for keys, message in find_conflicts(config):
        raise build_key_error(document, keys, message)
    return config


def load_prices(config_file: ConfigFile[ExecutionConfig]) -> Prices:
    path = config_file.root / config_file.config.pricing_file
    if config_file.config.pricing_file == Config().pricing_file and not path.exists():
        return {}
    return validate_document(read_yaml(path), Prices)
