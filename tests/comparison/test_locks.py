import json
import subprocess

import pytest

from tests.support.projects import APP, Workspace, build_command_line

pytestmark = pytest.mark.slow


def test_two_runs_at_once_pay_for_each_call_once(tmp_path):
    app = "import time\n" + APP.replace("    wrong =", "    time.sleep(0.05)\n    wrong =")
    project = Workspace(tmp_path, 20, app, concurrency=2)
    arguments = build_command_line("run", "--full", "--json")
    runs = [subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(2)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert len(project.drain_call_log()) == 120
    assert [report["candidates"][0]["metrics"][0]["n"] for report in reports] == [20, 20]
