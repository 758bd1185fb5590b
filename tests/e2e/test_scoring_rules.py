"""Scoring rules that span the dataset, the runner and the decision."""

import pytest

from tests.support.projects import Workspace, build_doubling_cases
from tests.support.runs import run_workspace


@pytest.mark.parametrize("other_tag", ["safety", "SAFETY", "routine"])
def test_critical_gate_matches_a_tag_in_any_case(tmp_path, other_tag):
    cases = [case | {"tags": [other_tag]} for case in build_doubling_cases(4)]
    cases[0]["tags"] = [" Safety "]
    config = {"candidate": {"model": "wrong-4"}, "gates": {"critical": ["safety"]}}
    candidate = run_workspace(Workspace(tmp_path, cases, repeats=1, **config)).best
    assert [(gate.passed, gate.cases) for gate in candidate.gates] == [(False, ["q0"])]
    assert len(candidate.slices) == (2 if other_tag == "routine" else 1)


def test_failed_calls_do_not_count_for_a_metric_that_cannot_apply(tmp_path):
    app = """
    def run(inputs, model, prompt):
        return {"doc_ids": ["d0", "d1", "d2", "d3"][inputs["n"]]}
    """
    cases = [
        {"id": f"q{n}", "inputs": {"n": n}, "outputs": {"doc_ids": [f"d{n}"]} if n < 4 else {}}
        for n in range(8)
    ]
    config = {"evaluators": ["recall@5"], "metrics": {"primary": "recall@5"}, "repeats": 1}
    metric = run_workspace(Workspace(tmp_path, cases, app, **config)).best.metrics[0]
    assert (metric.n, metric.baseline, metric.candidate) == (4, 1, 1)
