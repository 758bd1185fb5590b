"""Reads the `${NAME}` references of a target's config from the environment."""

import os
import re

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.redaction import register_secrets

_REFERENCE = re.compile(r"\$\{(\w+)\}")


def list_referenced_variables(text: str) -> list[str]:
    return _REFERENCE.findall(text)


def substitute_variables(text: str, location: str) -> str:
    """Return `text` with each `${NAME}` replaced. An error starts with `location`."""

    def read_variable(match: re.Match[str]) -> str:
        name = match[1]
        if name not in os.environ:
            raise UsageError(f"{location}: the environment variable {name} is not set. Export it.")
        register_secrets({name: os.environ[name]})
        return os.environ[name]

    return _REFERENCE.sub(read_variable, text)
