import pytest

from tests.support.projects import Workspace, build_doubling_cases
from tests.support.runs import run_workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    cases = build_doubling_cases(60)
    for case in cases:
        case["inputs"]["customer"] = ("ada@example.com", "Grace Hopper")[case["inputs"]["n"] % 2]
    gates = {"slice_min_pass": {"*": 0.9}}
    config = {"slice_by": ["customer"], "candidate": {"model": "wrong-2"}, "gates": gates}
    workspace = Workspace(tmp_path_factory.mktemp("project"), cases, repeats=1, **config)
    run_workspace(workspace)
    return workspace


@pytest.mark.parametrize("output_format", ["client", "html", "md", "json", "junit", "csv"])
def test_redacted_report_has_no_slice_by_value(workspace, output_format):
    arguments = ("report", "--format", output_format)
    assert "example.com" in workspace.run_command(*arguments).out
    outcome = workspace.run_command(*arguments, "--redact")
    assert (outcome.code, "example.com" in outcome.out, "Hopper" in outcome.out) == (
        0,
        False,
        False,
    )
