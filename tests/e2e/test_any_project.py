"""End-to-end property tests over generated projects with default settings."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.projects import Workspace
from tests.support.runs import dump_findings, load_run_results, run_workspace
from upgrade_pipeline.comparison.publishing import render_report
from upgrade_pipeline.project import load_project

pytestmark = pytest.mark.slow

APP = """
async def run(inputs, model, prompt):
    fault, _, every = model.partition(" ")
    n = inputs["n"]
    if every and n % int(every) == 1:
        if fault in ("crashes", "down"):
            error = RuntimeError("no")
            error.status_code, error.headers = 503 if fault == "down" else None, "odd"
            raise error
        return {"answer": "wrong" if fault == "wrong" else None, "valid": False}
    return {"answer": str(n), "usage": {"input_tokens": 2**n, "output_tokens": 1}}

def close(inputs, outputs):
    if inputs["n"] % 7 != 6:
        return {"score": len(outputs["answer"] or "") / 9, "comment": "half an emoji \\ud83d"}
"""
FAULTS = [
    f"{fault} {every}" for fault in ("wrong", "silent", "crashes", "down") for every in (3, 40)
]
MODELS = st.sampled_from(["steady", *FAULTS])
PROJECT_SHAPES = st.fixed_dictionaries(
    {
        "examples": st.sampled_from([1, 2, 12, 55, 210, 330]),
        "repeats": st.integers(1, 4),
        "cluster_size": st.sampled_from([None, 2, 15, 1000]),
        "slices": st.sampled_from([0, 1, 3, 50]),
        "models": st.lists(MODELS, min_size=2, max_size=3),
        "metrics": st.permutations(["exact_match", "close"]),
        "role": st.sampled_from(["guardrails", "tracked"]),
    }
)
DEFAULT_SHAPE = {"cluster_size": None, "slices": 0, "models": ["steady"] * 2, "role": "tracked"}


def create_workspace(directory, shape):
    cases = [
        {
            "id": f"q{n}",
            "inputs": {"n": n},
            "outputs": {"answer": str(n)},
            "tags": [f"s{n % shape['slices']}"] if shape["slices"] else [],
            "cluster": shape["cluster_size"] and f"c{n // shape['cluster_size']}",
        }
        for n in range(shape["examples"])
    ]
    arms = zip(("baseline", "candidate", "adapted_candidate"), shape["models"], strict=False)
    primary, secondary = shape["metrics"]
    config = {name: {"model": model} for name, model in arms} | {
        "evaluators": ["exact_match", "app:close"],
        "metrics": {"primary": primary, shape["role"]: [secondary]},
    }
    return Workspace(Path(directory), cases, APP, repeats=shape["repeats"], retries=0, **config)


@settings(max_examples=25)
@given(PROJECT_SHAPES)
@example(DEFAULT_SHAPE | {"examples": 12, "repeats": 1, "metrics": ["exact_match", "close"]})
def test_run_renders_every_format_and_rerun_matches(shape):
    with tempfile.TemporaryDirectory() as directory:
        project = create_workspace(directory, shape)
        report = run_workspace(project, full=False)
        results, store = load_run_results(project, report), load_project(project.config_path).store
        for report_format in ("json", "md", "html", "client", "junit", "csv"):
            assert render_report(report_format, report, results, store)
        if not report.halted:
            rerun_report = run_workspace(project, full=False)
            assert (rerun_report.verdict, rerun_report.early_stop) == (
                report.verdict,
                report.early_stop,
            )
            assert [candidate["metrics"] for candidate in dump_findings(rerun_report)] == [
                candidate["metrics"] for candidate in dump_findings(report)
            ]


def test_param_integer_over_64_bits_is_usage_error(tmp_path):
    workspace = Workspace(tmp_path, 3, candidate={"model": "new", "params": {"seed": 2**70}})
    outcome = workspace.run_command("run")
    assert outcome.code == 2
    assert "candidate.params" in outcome.err
    assert "64-bit" in outcome.err
