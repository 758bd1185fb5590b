"""Measures the overhead of `trigger` over a local `run` of a cached comparison. Exits 1 at 5 s."""

from benchmarks.measuring import (
    check_target,
    exit_with_status,
    get_median,
    print_header,
    print_row,
    time_command,
)
from benchmarks.runner import create_temporary_project
from tests.support.servers import start_ui_server

ROUND_COUNT = 5

if __name__ == "__main__":
    with (
        create_temporary_project(300) as workspace,
        start_ui_server(workspace.config_path) as server,
    ):
        commands = [("run",), ("trigger", "--url", server.url)]
        time_command(workspace.root, "run")
        rounds = [
            [time_command(workspace.root, *arguments) for arguments in commands]
            for _ in range(ROUND_COUNT)
        ]
    local_s, remote_s = (get_median(timings).seconds for timings in zip(*rounds, strict=True))
    print_header("`run`", "`trigger`", "Added")
    print_row(
        f"{local_s:.1f} s",
        f"{remote_s:.1f} s",
        check_target(f"{remote_s - local_s:.1f} s", remote_s - local_s < 5),
    )
    exit_with_status()
