"""Reads the GitHub Actions environment and writes step outputs."""

import os
import re
from pathlib import Path

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.reading import read_document
from upgrade_pipeline.integrations.github.comments import PullRequest


def find_pull_request(repository: str | None, number: int | None) -> PullRequest:
    """Return the pull request `number` of `repository`; `number` defaults to the event's."""
    repository = validate_repository(repository)
    if number is None and (event_path := os.environ.get("GITHUB_EVENT_PATH")):
        number = read_document(Path(event_path)).get("pull_request", {}).get("number")
    if number is None:
        raise UsageError("This is not a pull_request workflow. Name the pull request with --pr N.")
    return PullRequest(find_api_url(), repository, number)


def validate_repository(repository: str | None) -> str:
    if not repository or not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UsageError(
            "Set GITHUB_REPOSITORY to OWNER/NAME, or give `comment` --repo OWNER/NAME."
        )
    return repository


def find_api_url() -> str:
    return os.environ.get("GITHUB_API_URL") or "https://api.github.com"


def find_token() -> str:
    """Return GITHUB_TOKEN, or raise UsageError if it is unset or blank."""
    if token := os.environ.get("GITHUB_TOKEN", "").strip():
        return token
    raise UsageError("Set GITHUB_TOKEN to a token that has `pull-requests: write`.")


def append_to_step_file(variable_name: str, text: str) -> None:
    """Append `text` to the file in `variable_name` (GITHUB_OUTPUT or
    GITHUB_STEP_SUMMARY), if set.
    """
    if path := os.environ.get(variable_name):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text + "\n")
