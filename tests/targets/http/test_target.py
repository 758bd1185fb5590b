import pytest
from aiohttp import web

from tests.support.app_server import double_number, serve_app
from tests.support.projects import Workspace
from tests.support.runs import load_run_results, run_workspace
from tests.support.servers import find_free_port
from upgrade_pipeline.errors import UsageError

TOKEN = "synthetic-token-0123456789"


@pytest.fixture
def server():
    with serve_app() as running:
        yield running


def create_project(root, server, cases=10, **target):
    return Workspace(root, cases, target={"url": server.url, **target}, repeats=1, retries=1)


def test_default_body_is_the_request_and_the_reply_is_the_output(tmp_path, server):
    report = run_workspace(create_project(tmp_path, server, 1))
    assert report.best.metrics[0].candidate == 1
    expected = {"inputs": {"n": 0}, "model": "new", "prompt": "", "params": {}}
    assert expected in [request.body for request in server.requests]


def test_templates_keep_json_values_and_secrets_stay_out_of_storage(tmp_path, server, monkeypatch):
    monkeypatch.setenv("APP_ACCESS", TOKEN)
    inputs = {"n": 1, "text": 'say "${APP_ACCESS}" & {{ model }}', "filters": [{"a": True}]}
    server.handler = lambda body: {"choices": [{"text": "2", "echo": TOKEN}]}
    project = create_project(
        tmp_path,
        server,
        [{"inputs": inputs, "outputs": {"answer": "2"}}],
        url=server.url + "?q={{ inputs.text }}",
        headers={"Authorization": "Bearer ${APP_ACCESS}"},
        body={"n": "{{ inputs.n }}", "f": ["{{inputs.filters[0]}}"], "q": "Q: {{ inputs.text }}"},
        outputs={"answer": "choices[0].text", "echo": "choices[0].echo"},
    )
    assert (
        project.run_command("run", "--json").json["candidates"][0]["metrics"][0]["candidate"] == 1
    )
    request = server.requests[0]
    assert request.body == {"n": 1, "f": [{"a": True}], "q": f"Q: {inputs['text']}"}
    assert request.query == {"q": inputs["text"]}
    assert request.headers["Authorization"] == f"Bearer {TOKEN}"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


def test_streamed_reply_is_scored(tmp_path, server):
    def stream_digits(body):
        events = "".join(f'data: {{"t": "{d}"}}\n\n' for d in double_number(body)["answer"])
        return web.Response(text=events, content_type="text/event-stream")

    server.handler = stream_digits
    report = run_workspace(create_project(tmp_path, server, 12, outputs={"answer": "t"}))
    assert report.best.metrics[0].candidate == 1


@pytest.mark.parametrize(
    ("status", "expected_status", "is_retried"),
    [(503, "missing", True), *((code, "failed", False) for code in (302, 403, 404, 408))],
)
def test_only_429_and_5xx_are_outages(tmp_path, server, status, expected_status, is_retried):
    def is_affected(body):
        return (body["model"], body["inputs"]["n"]) == ("new", 3)

    server.handler = lambda body: web.json_response(
        double_number(body), status=status if is_affected(body) else 200
    )
    project = create_project(tmp_path, server)
    calls = load_run_results(project, run_workspace(project)).calls.drop_nulls("error")
    assert calls.select("example_id", "status").rows() == [("q3", expected_status)]
    assert sum(is_affected(request.body) for request in server.requests) == 1 + is_retried


def test_rate_limited_call_is_retried(tmp_path, server):
    refusals = [web.Response(status=429, headers={"retry-after": "0.01"})]
    server.handler = lambda body: refusals.pop() if refusals else double_number(body)
    primary = run_workspace(create_project(tmp_path, server)).best.metrics[0]
    assert (primary.baseline, primary.candidate, len(server.requests)) == (1, 1, 21)


@pytest.mark.parametrize(
    ("reply", "target", "message"),
    [
        (lambda _: web.Response(text="<html>"), {}, "not JSON: `<html>`"),
        (lambda _: web.Response(status=401, text="no key"), {}, "HTTP 401: `no key`"),
        (double_number, {"outputs": {"answer": "text"}}, 'outputs.answer, "text", selects nothing'),
        (double_number, {"outputs": {"answer": "answer", "usage": "usgae"}}, "outputs.usage"),
        (double_number, {"body": {"q": "{{ inputs.m }}"}}, 'has no "m"'),
        (double_number, {"headers": {"X-Key": "${ABSENT}"}}, "ABSENT is not set"),
        (double_number, {"headers": {"X-Name": "a\nb"}}, "invalid characters"),
        (double_number, {"outputs": {"answer": "a[["}}, "not JMESPath"),
        (double_number, {"python": "python3"}, "python does not apply to a url target"),
    ],
)
def test_wrong_setup_is_one_error_within_the_first_calls(tmp_path, server, reply, target, message):
    server.handler = reply
    with pytest.raises(UsageError) as error:
        run_workspace(create_project(tmp_path, server, 200, **target))
    assert message in str(error.value)
    assert len(server.requests) < 30


def test_closed_port_is_named(tmp_path):
    url = f"http://127.0.0.1:{find_free_port()}/answer"
    report = run_workspace(Workspace(tmp_path, 200, target={"url": url}, retries=0))
    assert (report.exit_code, report.calls.target <= 8) == (3, True)
    assert f"cannot connect to {url}" in report.halted


def test_each_arm_may_have_its_own_deployment(tmp_path, server):
    with serve_app(lambda _: {"answer": "wrong"}) as staging:
        project = create_project(tmp_path, server)
        project.update_config(candidate={"model": "old", "target": staging.url})
        primary = run_workspace(project).best.metrics[0]
    assert (primary.baseline, primary.candidate) == (1, 0)


def test_unversioned_answers_only_resume_an_unfinished_comparison(tmp_path, server):
    project = create_project(tmp_path, server)
    assert run_workspace(project, max_calls=7).verdict == "incomplete"
    assert run_workspace(project).calls.target == 13
    report = run_workspace(project)
    assert (report.calls.target, report.calls.cached) == (20, 0)
    assert "no `version`" in report.reuse[0].reason


def test_version_allows_reuse_until_it_changes(tmp_path, server, monkeypatch):
    headers = {"Authorization": "Bearer ${APP_TOKEN}"}
    project = create_project(tmp_path, server, 50, version="${BUILD}", headers=headers)
    call_counts = []
    for index, build in enumerate(["41", "41", "42"]):
        monkeypatch.setenv("BUILD", build)
        monkeypatch.setenv("APP_TOKEN", f"{TOKEN}{index}")
        calls = run_workspace(project).calls
        call_counts.append((calls.target, calls.cached))
    assert call_counts == [(100, 0), (60, 100), (100, 0)]


def test_baseline_ref_is_refused_when_both_arms_would_reach_one_deployment(tmp_path, server):
    project = create_project(tmp_path, server)
    project.update_config(candidate={"model": "old"})
    project.commit_all()
    with pytest.raises(UsageError, match="same deployment"):
        run_workspace(project, baseline_ref="main")


def test_expired_token_ends_the_run_and_is_not_cached(tmp_path, server):
    def expire_token(body):
        return web.Response(status=401) if len(server.requests) > 12 else double_number(body)

    server.handler = expire_token
    project = create_project(tmp_path, server, 30, version="1")
    project.update_config(concurrency=1)
    assert project.run_command("run").code == 3
    server.handler = double_number
    assert run_workspace(project).best.metrics[0].candidate == 1


@pytest.mark.parametrize("name", ["Cookie", "X-Max-Tokens"])
def test_arms_that_differ_in_a_header_have_different_fingerprints(tmp_path, server, name):
    project = create_project(tmp_path, server, 2, headers={name: "variant-a"})
    target = {"url": server.url, "headers": {name: "variant-b"}}
    project.update_config(candidate={"model": "old", "target": target})
    baseline, candidate = run_workspace(project).arms
    assert baseline.fingerprint != candidate.fingerprint


def test_redeployed_endpoint_is_compared_with_the_release(tmp_path, server):
    project = create_project(tmp_path, server, 30)
    project.run_command("run", "--full")
    assert project.run_command("promote", "--by", "owner", "--reason", "Shipped").code == 0
    project.update_config(baseline="promoted")
    server.handler = lambda _: {"answer": "no idea"}
    assert project.run_command("run", "--mode", "regression").code == 20
