import pytest

from tests.support.projects import Workspace
from tests.support.runs import load_run_results, run_workspace
from upgrade_pipeline.errors import UsageError

pytestmark = pytest.mark.slow


def create_evaluator_project(tmp_path, source, cases=4, primary="exact_match", **config):
    config = {"metrics": {"primary": primary}, "repeats": 1} | config
    project = Workspace(tmp_path, cases, evaluators=["exact_match", "checks:check"], **config)
    project.write_file("checks.py", source)
    return project


def collect_custom_scores(project, case_id="q1"):
    scores = load_run_results(project, run_workspace(project)).scores.filter(
        arm="candidate", example_id=case_id
    )
    rows = scores.select("metric", "score", "status", "pass_fail").rows()
    return [row for row in rows if row[0] != "exact_match"]


@pytest.mark.parametrize(
    ("return_expression", "expected"),
    [
        ("True", [("check", 1, "scored", True)]),
        ("0.25", [("check", 0.25, "scored", False)]),
        ("numpy.float64(1) > 2", [("check", 0, "scored", True)]),
        ("None", [("check", None, "not_applicable", False)]),
        ("{'key': 'tone', 'score': 0.5, 'comment': 'dry'}", [("tone", 0.5, "scored", False)]),
        ("{'score': True}", [("check", 1, "scored", True)]),
        (
            "[{'key': 'a', 'score': False}, {'key': 'b', 'score': 0.1}]",
            [("a", 0, "scored", True), ("b", 0.1, "scored", False)],
        ),
        ("{'results': [{'key': 'a', 'score': True}]}", [("a", 1, "scored", True)]),
        ("float('nan')", [("check", None, "error", False)]),
        ("1 / 0", [("check", None, "error", False)]),
        ("'good'", [("check", None, "error", False)]),
        ("{'accuracy': 1}", [("check", None, "error", False)]),
    ],
)
def test_evaluator_return_value_determines_score(tmp_path, return_expression, expected):
    source = f"import numpy\ndef check(outputs):\n    return {return_expression}\n"
    assert collect_custom_scores(create_evaluator_project(tmp_path, source)) == expected


def test_arguments_bind_by_name_in_any_order_and_async_is_awaited(tmp_path):
    source = """
    async def check(example, reference_outputs, run, outputs, inputs, strict=True):
        return (
            inputs == example.inputs == {"n": 1}
            and reference_outputs == example.outputs == {"answer": "2"}
            and outputs == run.outputs
            and example.id == "q1"
        )
    """
    assert collect_custom_scores(create_evaluator_project(tmp_path, source)) == [
        ("check", 1, "scored", True)
    ]


def test_langsmith_evaluators_run_unchanged(tmp_path):
    source = """
    from langsmith.evaluation import EvaluationResult, run_evaluator

    @run_evaluator
    def check(run, example):
        same = run.outputs["answer"] == example.outputs["answer"]
        return EvaluationResult(key="same", score=same)
    """
    assert collect_custom_scores(create_evaluator_project(tmp_path, source)) == [
        ("same", 1, "scored", True)
    ]


@pytest.mark.parametrize("signature", ["outputs, expected", "a, b", "outputs, /", ""])
def test_unsupported_evaluator_signature_raises_before_any_call(tmp_path, signature):
    project = create_evaluator_project(tmp_path, f"def check({signature}):\n    return True\n")
    with pytest.raises(UsageError, match="inputs, outputs, reference_outputs, run, example"):
        run_workspace(project)
    assert project.drain_call_log() == []


def test_hung_evaluator_times_out(tmp_path):
    source = (
        "import time\ndef check(inputs):\n    time.sleep(30 * (inputs['n'] == 1))\n    return 1"
    )
    project = create_evaluator_project(tmp_path, source, timeout_s=0.5)
    assert collect_custom_scores(project) == [("check", None, "error", False)]


def test_nan_score_is_missing_and_excluded_from_mean(tmp_path):
    source = "def check(inputs):\n    return float('nan') if inputs['n'] == 1 else 0.5\n"
    report = run_workspace(create_evaluator_project(tmp_path, source, cases=100, primary="check"))
    assert report.best.metrics[0].candidate == 0.5
    assert any(reason.cases == ["q1"] for reason in report.best.reasons)
    assert "NaN" not in report.model_dump_json()


@pytest.mark.parametrize(
    ("body", "primary", "expected_message"),
    [
        ("return 4", "check", r"metrics\.ranges"),
        ("return True", "chekc", 'Did you mean "check"'),
        ("raise KeyError('typo')", "check", "KeyError"),
    ],
)
def test_evaluator_error_aborts_run_before_most_calls(tmp_path, body, primary, expected_message):
    project = create_evaluator_project(tmp_path, f"def check(outputs):\n    {body}\n", 500, primary)
    with pytest.raises(UsageError, match=expected_message):
        run_workspace(project)
    assert len(project.drain_call_log()) < 60


def test_refusal_classifier_determines_refusal_rate(tmp_path):
    project = Workspace(
        tmp_path, 10, candidate={"model": "wrong-2"}, behavior={"refusal_classifier": "checks:shy"}
    )
    project.write_file("checks.py", "def shy(answer):\n    return answer == 'no idea'\n")
    rate = run_workspace(project).best.behavior.refusal_rate
    assert (rate.baseline, rate.candidate) == (0, 0.5)
