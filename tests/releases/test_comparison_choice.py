"""`promote` and `accept` never guess which comparison is meant, or who decided."""

import pytest

from tests.support.projects import Workspace
from tests.support.runs import run_workspace
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.domain.provenance import generate_comparison_id
from upgrade_pipeline.project import load_project

SIGNATURE = ("--by", "release-owner", "--reason", "Cheaper")


def start_unfinished_comparison(project):
    comparison = Comparison(load_project(project.config_path), generate_comparison_id())
    comparison.create_snapshot(RunRequest(candidate_model="other"))


def run_model_watch_comparison(project):
    run_workspace(project, candidate_model="other", is_model_watch=True)


@pytest.mark.parametrize("run_later", [start_unfinished_comparison, run_model_watch_comparison])
def test_default_comparison_is_refused_after_a_later_one(tmp_path, run_later):
    project = Workspace(tmp_path, repeats=1)
    comparison_id = run_workspace(project).comparison_id
    run_later(project)
    for command in (("promote",), ("accept", "q0")):
        outcome = project.run_command(*command, *SIGNATURE)
        assert (outcome.code, f"{comparison_id}  new" in outcome.err) == (2, True)
    promoted = project.run_command("promote", comparison_id, *SIGNATURE, "--json").json
    assert promoted["arm"]["model"] == "new"


@pytest.mark.parametrize(
    ("by", "reason"),
    [("NAME", "Cheaper"), ("owner", "TEXT"), ("<name>", "Cheaper"), ("owner", "…")],
)
def test_placeholder_signature_is_refused(tmp_path, by, reason):
    outcome = Workspace(tmp_path).run_command("accept", "q0", "--by", by, "--reason", reason)
    assert (outcome.code, "placeholder" in outcome.err) == (2, True)
