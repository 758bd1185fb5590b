"""Behavior on a full disk and in a read-only directory."""

import os
import shutil
import subprocess

import pytest

from tests.support.projects import APP, Workspace, build_command_line

pytestmark = pytest.mark.slow

resource = pytest.importorskip("resource")

LARGE_OUTPUT_APP = APP.replace('"usage": usage', '"usage": usage, "notes": os.urandom(3000).hex()')


def assert_single_error_without_verdict(process, expected_hint):
    assert (process.returncode, process.stdout) == (3, "")
    assert expected_hint in process.stderr
    assert len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    "limit_kb", [*(pytest.param(n, marks=pytest.mark.slow) for n in (0, 8, 60, 200)), 800]
)
def test_full_disk_exits_3_and_rerun_completes(tmp_path, limit_kb):
    """RLIMIT_FSIZE simulates a full disk. Each `limit_kb` value fails at a different stage."""
    workspace = Workspace(
        tmp_path, 60, f"import os{LARGE_OUTPUT_APP}", candidate={"model": "wrong-2"}
    )

    def set_file_size_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_kb * 1024,) * 2)

    process = subprocess.run(
        build_command_line("run"),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=set_file_size_limit,
    )
    assert_single_error_without_verdict(process, "free space")
    assert workspace.run_command("run").code == 20
    assert len(workspace.drain_call_log()) <= 360 + 8


@pytest.mark.parametrize("has_run", [False, True])
def test_read_only_directory_fails_before_any_call(tmp_path, has_run):
    # Root bypasses file permissions unless it drops CAP_DAC_OVERRIDE.
    drop_capability_prefix = (
        ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    )
    if drop_capability_prefix and not shutil.which("setpriv"):
        pytest.skip("as root, needs setpriv")
    workspace = Workspace(tmp_path)
    if has_run:
        workspace.run_command("run")
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    command = [*drop_capability_prefix, *build_command_line("run", "--candidate-model", "other")]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
    assert_single_error_without_verdict(process, "permissions")
