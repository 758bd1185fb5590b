import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

from upgrade_pipeline import log_decision
from upgrade_pipeline.domain.trace import Trace


def test_logged_line_parses_as_a_trace(tmp_path):
    class Reply(BaseModel):
        answer: str

    log_path = tmp_path / "new" / "directory" / "live.jsonl"
    decision_id = log_decision(
        log_path, inputs={"q": "a\nb"}, outputs=Reply(answer="é"), slice="billing"
    )
    trace = Trace.model_validate_json(log_path.read_text())
    assert (trace.decision_id, trace.slice) == (decision_id, "billing")
    assert (trace.inputs, trace.outputs) == ({"q": "a\nb"}, {"answer": "é"})


def test_logging_never_raises_and_warns_once_per_error_type(tmp_path, caplog):
    circular_inputs = {}
    circular_inputs["self"] = circular_inputs
    for _ in range(3):
        assert log_decision(tmp_path, inputs={}, outputs={}, decision_id="d1") == "d1"
    log_decision(tmp_path / "live.jsonl", inputs=circular_inputs, outputs={})
    log_decision(None, inputs={}, outputs={})
    assert caplog.text.count("Is a directory") == 1
    assert not (tmp_path / "live.jsonl").exists()


def test_concurrent_writes_do_not_interleave(tmp_path):
    log_path = tmp_path / "live.jsonl"
    with ThreadPoolExecutor(8) as pool:
        decision_ids = set(
            pool.map(
                lambda index: log_decision(log_path, inputs="x" * 20_000, outputs=index), range(200)
            )
        )
    assert {
        json.loads(line)["decision_id"] for line in log_path.read_text().splitlines()
    } == decision_ids
    assert len(decision_ids) == 200


def test_logging_follows_a_rotated_file(tmp_path):
    log_path = tmp_path / "live.jsonl"
    log_decision(log_path, decision_id="before")
    log_path.rename(tmp_path / "live.1.jsonl")
    log_decision(log_path, decision_id="after")
    assert json.loads(log_path.read_text())["decision_id"] == "after"


def test_importing_log_decision_loads_no_large_dependency():
    code = "import sys; from upgrade_pipeline import log_decision; print(*sys.modules)"
    loaded_modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded_modules & {"dagster", "anthropic", "openai", "polars", "numpy", "pydantic"}
