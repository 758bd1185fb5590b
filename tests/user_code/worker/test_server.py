import pytest

from tests.support.workers import call_worker, create_test_runtime, write_files
from upgrade_pipeline.providers.errors import classify_error
from upgrade_pipeline.user_code.remote_errors import read_failure


def call_app(root, source, all_inputs=({},)):
    write_files(root, {"app.py": source})
    return call_worker(create_test_runtime(root), all_inputs)[0]


@pytest.mark.parametrize(
    "source",
    [
        """
        import threading
        barrier = threading.Barrier(40, timeout=10)
        def run(inputs, model, prompt):
            barrier.wait()
            return inputs
        """,
        """
        import asyncio, threading
        barrier = threading.Barrier(40, timeout=10)
        async def run(inputs, model, prompt):
            await asyncio.to_thread(barrier.wait)
            return inputs
        """,
    ],
)
def test_requests_run_concurrently(tmp_path, source):
    all_inputs = [{"n": n} for n in range(40)]
    assert [reply["outputs"] for reply in call_app(tmp_path, source, all_inputs)] == all_inputs


def test_large_messages_and_app_output_do_not_corrupt_the_protocol(tmp_path, capfd):
    source = """
    import os, sys
    def run(inputs, model, prompt):
        print('{"id": "2"}'); os.write(1, b"raw\\n")
        return {"answer": inputs["text"] + sys.stdin.read()}
    """
    text = "é\n😀\u2028" * 100_000
    assert call_app(tmp_path, source, [{"text": text}])[0]["outputs"] == {"answer": text}
    assert capfd.readouterr().out == ""


def test_common_return_types_become_json(tmp_path):
    source = """
    import dataclasses, datetime, decimal, enum, uuid, numpy, pydantic
    Point = dataclasses.make_dataclass("Point", ["x"], slots=True)
    Model = pydantic.create_model("Model", y=(int, 2))
    Color = enum.Enum("Color", {"RED": "red"})
    def run(inputs, model, prompt):
        day = datetime.date(2026, 1, 2)
        values = [Point(1), Model(), Color.RED, day, decimal.Decimal("0.5"), {"b", "a"}]
        return {"values": values + [numpy.arange(2), numpy.True_, uuid.UUID(int=0)], day: 1}
    """
    outputs = call_app(tmp_path, source)[0]["outputs"]
    assert outputs.pop("values") == [
        *({"x": 1}, {"y": 2}, "red", "2026-01-02", 0.5, ["a", "b"], [0, 1], True),
        "00000000-0000-0000-0000-000000000000",
    ]
    assert outputs == {"2026-01-02": 1}


def test_exception_keeps_its_cause_status_and_retry_delay(tmp_path):
    source = """
    import httpx2
    def run(inputs, model, prompt):
        request = httpx2.Request("GET", "http://127.0.0.1/")
        try:
            httpx2.Response(429, headers={"retry-after": "7"}, request=request).raise_for_status()
        except Exception as error:
            raise LookupError("retrieval") from error
    """
    error = read_failure(call_app(tmp_path, source)[0])
    classification = classify_error(error)
    assert (type(error).__name__, str(error)) == ("LookupError", "retrieval")
    assert (classification.kind, classification.retry_after) == ("rate_limit", 7)


def test_exit_handlers_run_when_the_worker_closes(tmp_path):
    source = """
    import atexit, pathlib
    atexit.register(pathlib.Path("traces.txt").write_text, "flushed")
    def run(inputs, model, prompt):
        return {}
    """
    call_app(tmp_path, source)
    assert (tmp_path / "traces.txt").read_text() == "flushed"


def test_app_modules_named_like_the_standard_library_do_not_break_the_worker(tmp_path):
    write_files(tmp_path, dict.fromkeys(["queue.py", "selectors.py"], "raise ImportError"))
    source = "def run(inputs, model, prompt): return {'answer': model}"
    assert call_app(tmp_path, source)[0]["outputs"] == {"answer": "m"}
