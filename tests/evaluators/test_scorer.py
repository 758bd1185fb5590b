import pytest

from tests.support.projects import Workspace

ECHO_APP = """
def run(inputs, model, prompt):
    return {"answer": inputs["prefix"] + inputs["suffix"]}

def is_verbatim(inputs, outputs):
    return outputs["answer"] == inputs["prefix"] + inputs["suffix"]
"""


@pytest.mark.parametrize(
    ("name", "value"),
    [("ROUTING_KEY", "customer_support"), ("QUEUE_TOKEN", "billing-escalations-2024")],
)
def test_masking_never_changes_a_score(tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    case = {"id": "q", "inputs": {"prefix": value[:5], "suffix": value[5:]}, "expected": value}
    workspace = Workspace(tmp_path, [case], ECHO_APP, evaluators=["exact_match", "app:is_verbatim"])
    for _ in ("fresh", "cached"):
        metrics = workspace.run_command("run", "--json").json["candidates"][0]["metrics"]
        assert [(metric["baseline"], metric["candidate"]) for metric in metrics] == [(1, 1), (1, 1)]


def test_answer_with_a_lone_surrogate_is_scored(tmp_path):
    app = 'def run(inputs, model, prompt):\n    return {"answer": f"{inputs[\'n\'] * 2} \\ud83d"}'
    workspace = Workspace(
        tmp_path, 3, app, evaluators=["contains"], metrics={"primary": "contains"}
    )
    assert (
        workspace.run_command("run", "--json").json["candidates"][0]["metrics"][0]["candidate"] == 1
    )
