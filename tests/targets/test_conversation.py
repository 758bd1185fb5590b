import pytest
from aiohttp import web

from tests.support.app_server import serve_app
from tests.support.projects import Workspace
from tests.support.provider import ProviderServer
from tests.support.runs import run_workspace

CASES = [{"inputs": {"turns": ["a", "b", "c"]}, "outputs": {"answer": "a|1|b|3|c"}}]
PRICES = "old: {input: 1000, output: 0}\nnew: {input: 2000, output: 0}"


def answer_turn(messages):
    contents = [message["content"] for message in messages]
    return "|".join(contents) if contents[-1] == "c" else str(len(contents))


def test_builtin_target_sends_the_history_and_sums_the_cost(tmp_path):
    with ProviderServer(lambda call: answer_turn(call.body["messages"])) as server:
        connection = {"base_url": server.get_base_url("openai")}
        project = Workspace(tmp_path, CASES, target="builtin:openai", repeats=1)
        project.update_config(
            baseline={"model": "old", **connection}, candidate={"model": "new", **connection}
        )
        project.write_file("pricing.yaml", PRICES)
        best = run_workspace(project).best
    assert (best.metrics[0].candidate, len(server.calls)) == (1, 6)
    assert best.cost.candidate_per_query == pytest.approx(3 * 0.2)


def test_interrupted_conversation_resumes_at_its_turn(tmp_path):
    def answer(body):
        assert body["inputs"]["turns"][-1] == body["inputs"]["messages"][-1]["content"]
        return {"answer": answer_turn(body["inputs"]["messages"]), "cost_usd": 0.25}

    def fail_last_turn(body):
        return web.Response(status=503) if len(body["inputs"]["turns"]) == 3 else answer(body)

    with serve_app(fail_last_turn) as server:
        project = Workspace(tmp_path, CASES, target=server.url, repeats=1, retries=0)
        assert run_workspace(project).verdict == "incomplete"
        server.handler = answer
        report = run_workspace(project)
    assert (report.calls.target, report.best.metrics[0].candidate) == (2, 1)
    assert report.best.cost.candidate_per_query == 0.75


def test_reply_under_another_key_is_scored_without_the_transcript(tmp_path):
    with serve_app(lambda body: {"reply": answer_turn(body["inputs"]["messages"])}) as server:
        project = Workspace(tmp_path, CASES, target=server.url, repeats=1)
        assert run_workspace(project).best.metrics[0].candidate == 1
