"""Call cache reuse and invalidation."""

import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.projects import APP, Workspace, build_doubling_cases
from tests.support.runs import dump_findings, load_run_results, run_workspace
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.hashing import compute_content_hash

pytestmark = pytest.mark.slow

APP_WITH_PARAMS = APP.replace("prompt):", "prompt, params):")
EVALUATOR_SOURCE = """
from pathlib import Path

def right(outputs, reference_outputs):
    with (Path(__file__).parent / "checks.log").open("a") as log:
        log.write("x")
    return outputs["answer"] == reference_outputs["answer"]
"""


@pytest.fixture
def project(tmp_path):
    return Workspace(tmp_path, cases=10)


def collect_calls_after_change(project, apply_change, **options):
    run_workspace(project)
    project.drain_call_log()
    apply_change()
    report = run_workspace(project, **options)
    calls = project.drain_call_log()
    assert report.calls.target == len(calls)
    return calls


def test_unchanged_rerun_makes_no_calls_and_matches_findings(project):
    first, second = run_workspace(project), run_workspace(project)
    assert len(project.drain_call_log()) == 60
    assert (second.calls.target, second.calls.cached) == (0, 60)
    assert dump_findings(first) == dump_findings(second)


def test_editing_one_case_reruns_only_its_six_calls(project):
    cases = build_doubling_cases(10)
    cases[4]["inputs"]["n"] = 400
    calls = collect_calls_after_change(project, lambda: project.write_cases(cases))
    assert sorted(calls) == ["new 400"] * 3 + ["old 400"] * 3


def test_reference_change_rescores_without_target_calls(project):
    cases = build_doubling_cases(10)
    cases[4]["outputs"]["answer"] = "something else"
    assert collect_calls_after_change(project, lambda: project.write_cases(cases)) == []
    assert run_workspace(project).best.metrics[0].baseline == pytest.approx(0.9)


def test_cache_keys_ignore_case_order_and_ids(project):
    cases = [case | {"id": f"renamed-{case['id']}"} for case in build_doubling_cases(11)]
    random.Random(0).shuffle(cases)
    calls = collect_calls_after_change(project, lambda: project.write_cases(cases))
    assert {call.split()[1] for call in calls} == {"10"}
    assert run_workspace(project).best.metrics[0].candidate == 1


def test_repeats_identical_arms_and_duplicate_inputs_are_called_separately(tmp_path):
    duplicate_cases = [case | {"id": name} for name in "ab" for case in build_doubling_cases(1)]
    project = Workspace(tmp_path, cases=duplicate_cases, candidate={"model": "old"})
    run_workspace(project)
    assert project.drain_call_log() == ["old 0"] * 12


def test_aa_run_makes_new_calls_for_second_arm(project):
    calls = collect_calls_after_change(project, lambda: None, aa=True)
    assert len(calls) == 30
    assert {call.split()[0] for call in calls} == {"old"}


def test_prompt_change_reruns_only_affected_arm(tmp_path):
    project = Workspace(tmp_path, cases=10, candidate={"model": "new", "prompt": "prompts/a@v1"})
    project.write_file("prompts/a@v1.md", "Be brief.")
    calls = collect_calls_after_change(
        project, lambda: project.write_file("prompts/a@v1.md", "Be kind!.")
    )
    assert (len(calls), {call.split()[0] for call in calls}) == (30, {"new"})


def test_params_change_reruns_only_affected_arm(tmp_path):
    project = Workspace(tmp_path, cases=10, app=APP_WITH_PARAMS)
    changed = {"model": "new", "params": {"max_tokens": 5}}
    calls = collect_calls_after_change(project, lambda: project.update_config(candidate=changed))
    assert (len(calls), {call.split()[0] for call in calls}) == (30, {"new"})


@pytest.mark.parametrize(
    ("edited_path", "expected_calls"),
    [("lib/deep.py", 60), ("lib/__init__.py", 60), ("index/a.txt", 60), ("lib/unused.py", 0)],
)
def test_transitive_imports_and_target_paths_invalidate_cache(
    tmp_path, edited_path, expected_calls
):
    app = APP + "\ndef later():\n    from lib import middle\n"
    project = Workspace(tmp_path, cases=10, app=app, target_paths=["index"])
    project.write_file("lib/middle.py", "from .deep import VALUE\n")
    for name in ("lib/__init__.py", "lib/deep.py", "lib/unused.py", "index/a.txt"):
        project.write_file(name, "VALUE = 1\n")
    assert (
        len(
            collect_calls_after_change(
                project, lambda: project.write_file(edited_path, "VALUE = 2\n")
            )
        )
        == expected_calls
    )


def test_edit_within_same_second_runs_updated_code(project, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    run_workspace(project)
    project.write_file("app.py", APP.replace("* 2", "* 3"))
    assert run_workspace(project).best.metrics[0].candidate == pytest.approx(0.1)


def test_evaluator_change_rescores_without_target_calls(project):
    project.write_file("checks.py", EVALUATOR_SOURCE)
    project.update_config(evaluators=["checks:right"], metrics={"primary": "right"})
    run_workspace(project)
    run_workspace(project)
    assert (project.root / "checks.log").read_text() == "x" * 10, "once per distinct answer"
    assert (
        collect_calls_after_change(
            project, lambda: project.write_file("checks.py", EVALUATOR_SOURCE.replace("==", "!="))
        )
        == []
    )
    assert run_workspace(project).best.metrics[0].baseline == 0


def test_cached_baseline_keeps_its_latency_and_cost(project):
    project.write_file("pricing.yaml", "old: {input: 2, output: 8}\nnewer: {input: 1, output: 4}\n")
    first, second = run_workspace(project), run_workspace(project, candidate_model="newer")
    assert second.best.cost.baseline_per_query == pytest.approx(0.00028)
    assert second.best.latency.baseline_p50 == first.best.latency.baseline_p50 > 0
    assert not second.best.latency.comparable
    assert second.spend.target_usd == pytest.approx(30 * 0.00014)


def test_latency_gate_resamples_once_when_baseline_is_cached(project):
    project.update_config(gates={"max_p95_increase": 1e6})
    calls = collect_calls_after_change(project, lambda: None, candidate_model="newer")
    assert sum(call.startswith("old") for call in calls) == 60
    rerun_report = run_workspace(project, candidate_model="newer")
    assert rerun_report.best.latency.comparable
    assert rerun_report.best.gates[0].passed
    assert rerun_report.calls.target == 0


def test_argument_mutation_by_user_code_is_isolated(tmp_path):
    app = APP.replace("    usage =", "    n = inputs.pop('n'); inputs = {'n': n}\n    usage =")
    project = Workspace(
        tmp_path,
        cases=10,
        app=app,
        evaluators=["checks:clear_arguments", "checks:right", "exact_match"],
    )
    mutating_source = """
def clear_arguments(inputs, outputs, reference_outputs):
    inputs.clear(); outputs.clear(); reference_outputs.clear()
    return True
"""
    project.write_file("checks.py", EVALUATOR_SOURCE + mutating_source)
    report = run_workspace(project)
    assert {(metric.baseline, metric.candidate) for metric in report.best.metrics} == {(1, 1)}
    assert load_run_results(project, report).cases["inputs"][0] == '{"n":0}'


def test_moved_project_keeps_its_cache(tmp_path):
    run_workspace(Workspace(tmp_path / "here", cases=10))
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert run_workspace(Workspace(tmp_path / "there", cases=10)).calls.target == 0


class TestBaselineRef:
    def test_selects_baseline_code_and_prompt(self, tmp_path):
        app = "import rule\ndef run(inputs, model, prompt):\n    print('noise')\n"
        app += "    return {'answer': str(inputs['n'] * rule.FACTOR * int(prompt))}\n"
        arm = {"model": "m", "prompt": "p.txt"}
        project = Workspace(tmp_path, cases=10, app=app, baseline=arm, candidate=arm)
        project.write_file("rule.py", "FACTOR = 2")
        project.write_file("p.txt", "1")
        commit = project.commit_all()
        project.write_file("rule.py", "FACTOR = 3")
        project.write_file("p.txt", "5")
        report = run_workspace(project, baseline_ref="main")
        assert (report.best.metrics[0].baseline, report.best.metrics[0].candidate) == (1, 0.1)
        assert [arm.commit for arm in report.arms] == [commit, None]

    def test_reuses_calls_cached_at_that_ref(self, project):
        project.commit_all()
        edit_app = lambda: project.write_file("app.py", APP + "# edited\n")  # noqa: E731
        calls = collect_calls_after_change(project, edit_app, baseline_ref="main")
        assert (len(calls), {call.split()[0] for call in calls}) == (30, {"new"})

    def test_subprocess_exit_fails_only_its_call(self, tmp_path):
        exiting_app = APP.replace(
            "    usage =", "    inputs['n'] == 3 and __import__('os')._exit(1)\n    usage ="
        )
        project = Workspace(tmp_path, cases=10, app=exiting_app, concurrency=1, repeats=1)
        project.commit_all()
        project.write_file("app.py", APP)
        calls = load_run_results(project, run_workspace(project, baseline_ref="HEAD")).calls
        assert calls.filter(status="failed").select("arm", "example_id").rows() == [
            ("baseline", "q3")
        ]

    def test_unknown_ref_is_rejected_before_any_call(self, project):
        project.commit_all()
        with pytest.raises(UsageError, match='no commit "nope"'):
            run_workspace(project, baseline_ref="nope")
        assert project.drain_call_log() == []


json_scalars = st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=3)
json_documents = st.dictionaries(
    st.text(max_size=2), json_scalars | st.lists(json_scalars, max_size=2), max_size=4
)


@given(json_documents, st.randoms())
def test_content_hash_ignores_key_order(document, rng):
    shuffled = dict(rng.sample(list(document.items()), len(document)))
    assert compute_content_hash(shuffled) == compute_content_hash(document)


@given(json_documents, json_documents)
def test_content_hashes_match_only_for_equal_content(first, second):
    is_equal = repr(sorted(first.items())) == repr(sorted(second.items()))
    assert (compute_content_hash(first) == compute_content_hash(second)) == is_equal
