import asyncio

import pytest

from tests.support.judging import (
    build_grade_json,
    build_judge_config,
    run_with_judge,
    write_project,
)
from tests.support.provider import Fault, MockResponse, ProviderServer
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.execution.batch import provider
from upgrade_pipeline.execution.executor import open_executor
from upgrade_pipeline.providers.base import ChatRequest, Endpoint

TEXTS = [f"question {n}" for n in range(6)]


@pytest.fixture(autouse=True)
def short_poll_intervals(monkeypatch):
    monkeypatch.setattr(provider, "DEBOUNCE_S", 0.05)
    monkeypatch.setattr(provider, "POLL_INTERVAL_RANGE_S", (0.01, 0.02))


@pytest.fixture
def server():
    with ProviderServer(lambda call: call.text.upper()) as provider_server:
        yield provider_server


@pytest.fixture
def batch_runner(tmp_path, server, vendor):
    """A function that sends one call per text, and cancels the run once `until` returns true."""

    async def send_requests(texts, models, retries):
        endpoint = Endpoint(vendor, server.get_base_url(vendor))
        project = write_project(tmp_path, retries=retries)
        async with open_executor(project, project.store, batch=True) as executor:
            calls = [
                executor.call_judge(
                    endpoint, ChatRequest(model, [{"role": "user", "content": text}])
                )
                for model in models
                for text in texts
            ]
            responses = await asyncio.gather(*calls, return_exceptions=True)
            return [getattr(response, "text", response) for response in responses]

    async def run_until_interrupted(texts=TEXTS, models=("m",), retries=0, until=lambda: False):
        task = asyncio.create_task(send_requests(texts, models, retries))
        while not (task.done() or until()):
            await asyncio.sleep(0.005)
        return None if task.cancel() else task.result()

    return lambda **options: asyncio.run(run_until_interrupted(**options))


def build_expected_outputs(texts=TEXTS):
    return [text.upper() for text in texts]


def test_concurrent_calls_share_one_batch_per_model(batch_runner, server):
    assert batch_runner(models=("old", "new")) == build_expected_outputs() * 2
    assert [len(mock_batch.results) for mock_batch in server.batches] == [6, 6]
    assert all(call.batched for call in server.calls)


def test_batch_is_split_at_max_calls(batch_runner, server, monkeypatch):
    monkeypatch.setattr(provider, "MAX_CALLS", 4)
    assert batch_runner() == build_expected_outputs()
    assert sorted(len(mock_batch.results) for mock_batch in server.batches) == [2, 4]


def test_restart_resumes_batch_and_submits_only_new_calls(batch_runner, server):
    server.hold_batches = True
    assert batch_runner(until=lambda: any("batch-0" in path for path in server.paths)) is None
    server.hold_batches = False
    texts = ["added", *reversed(TEXTS)]
    assert batch_runner(texts=texts) == build_expected_outputs(texts)
    assert [len(mock_batch.results) for mock_batch in server.batches] == [6, 1]


def test_unconfirmed_batch_is_recovered_on_restart(batch_runner, server):
    server.on_batch = lambda mock_batch: Fault(504)
    assert all(error.kind == "outage" for error in batch_runner(models=("old", "new")))
    assert batch_runner(models=("old", "new")) == build_expected_outputs() * 2
    assert len(server.batches) == 2


def test_retry_after_lost_submission_response_does_not_resubmit(batch_runner, server):
    server.on_batch = lambda mock_batch: Fault(504)
    assert batch_runner(retries=2) == build_expected_outputs()
    assert len(server.batches) == 1


def test_submission_not_received_by_provider_is_resubmitted(batch_runner, server):
    server.on_batch = lambda mock_batch: server.batches.clear() or Fault(503)
    batch_runner()
    server.on_batch = lambda mock_batch: None
    assert batch_runner() == build_expected_outputs()


def test_batch_deleted_by_provider_is_resubmitted(batch_runner, server):
    server.hold_batches = True
    batch_runner(until=lambda: any("batch-0" in path for path in server.paths))
    server.batches[0].id, server.hold_batches = "gone", False
    assert batch_runner() == build_expected_outputs()


def test_only_failed_items_are_retried(batch_runner, server):
    faults = {TEXTS[0]: [Fault(500)], TEXTS[1]: [Fault(400, "too long")]}
    server.script = lambda call: (faults.get(call.text) or [call.text.upper()]).pop()
    retried, rejected, *other_outputs = batch_runner(retries=1)
    assert [retried, *other_outputs] == build_expected_outputs([TEXTS[0], *TEXTS[2:]])
    assert (rejected.kind, "too long" in str(rejected)) == ("rejected", True)
    assert [len(mock_batch.results) for mock_batch in server.batches] == [6, 1]


def test_item_without_a_result_is_an_outage(batch_runner, server):
    server.on_batch = lambda mock_batch: mock_batch.results.pop()
    missing_result, *other_outputs = batch_runner()
    assert (missing_result.kind, other_outputs) == ("outage", build_expected_outputs(TEXTS[1:]))


def test_missing_batch_api_raises_usage_error(batch_runner, server):
    server.on_batch = lambda mock_batch: Fault(404)
    error = batch_runner()[0]
    assert isinstance(error, UsageError)
    assert "without --batch" in str(error)


def test_invalid_judge_response_is_not_reused_from_batch(tmp_path, server, vendor):
    project = write_project(tmp_path, judge=build_judge_config(server, vendor))

    def grade_output(judge):
        return judge.grade_output(
            "answer_relevance", Case("q", {"q": "Why?"}), {"answer": "Because."}
        )

    server.script = lambda call: MockResponse("{", "cut_off")
    assert run_with_judge(project, grade_output, batch=True).status == "error"
    server.script = lambda call: build_grade_json("pass")
    assert run_with_judge(project, grade_output, batch=True).score == 1
    assert len(server.batches) == 2
