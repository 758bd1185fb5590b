"""Proposes the recommended model of a model watch comparison as a pull request."""

import os
import re
from functools import partial

from upgrade_pipeline.config.editing import set_candidate_model
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.integrations.github.actions import (
    find_api_url,
    find_token,
    validate_repository,
)
from upgrade_pipeline.integrations.github.pull_requests import FileChange, open_pull_request
from upgrade_pipeline.integrations.masking import mask_report
from upgrade_pipeline.project import Project
from upgrade_pipeline.redaction import register_secrets
from upgrade_pipeline.reporting.renderers.markdown import render_markdown


def propose_model(project: Project, report: Report) -> str:
    """Open a pull request that makes the recommended model the candidate, and return its URL.

    The baseline is left alone, since only `promote` changes it.
    """
    register_secrets(os.environ)
    model = report.best.model
    change = FileChange(
        branch=f"upgrade-pipeline/{re.sub(r'[^A-Za-z0-9]+', '-', model).strip('-')}",
        path=_find_config_path(project),
        edit_text=partial(set_candidate_model, model=model),
        title=f"Switch {report.project} to {model}",
        body=render_markdown(mask_report(report)),
    )
    repository = validate_repository(os.environ.get("GITHUB_REPOSITORY"))
    return open_pull_request(
        change, api_url=find_api_url(), repository=repository, token=find_token()
    )


def _find_config_path(project: Project) -> str:
    """Return the config's path in its repository. Outside a checkout, it is at the root."""
    path = project.config_path
    root = next((parent for parent in path.parents if (parent / ".git").exists()), path.parent)
    return path.relative_to(root).as_posix()
