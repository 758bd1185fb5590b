"""With default settings, the only network connections are to the endpoints in the config."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.judging import build_judge_config, grade_by_reference
from tests.support.projects import Workspace
from tests.support.provider import ProviderServer

# The audit hook records every address and rejects all but the allowed one, so that no connection
# leaves the machine.
AUDIT_SCRIPT = """
import contextlib, json, sys

allowed_address, addresses = ("127.0.0.1", int(sys.argv[1])), set()

def audit_socket_event(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = tuple(arguments[:2] if "get" in event else arguments[1])
        addresses.add(address)
        if address != allowed_address:
            raise OSError("not an endpoint of the config")

sys.addaudithook(audit_socket_event)
from upgrade_pipeline.cli.app import main

codes = []
for command in sys.argv[2:]:
    with contextlib.redirect_stdout(sys.stderr):
        try:
            main(command.split())
        except SystemExit as system_exit:
            codes.append(system_exit.code)
print(json.dumps({"codes": codes, "seen": list(addresses)}))
"""
EXPECTED_EXIT_CODES = {
    "init starter": 0,
    "run --config starter/config.yaml": 0,
    "run": 10,
    "report --format html": 0,
    "sql show": 0,
    "promote --by owner --reason cheaper": 0,
    "drift": 3,  # The release has not been measured since its promotion.
}


@pytest.mark.slow
@pytest.mark.parametrize("vendor", ["anthropic", "openai"])
def test_only_the_configured_endpoint_is_contacted(tmp_path, vendor):
    def generate_response(call):
        return str(int(call.text) * 2) if call.model in ("old", "new") else grade_by_reference(call)

    with ProviderServer(generate_response) as server:
        connection = {"base_url": server.get_base_url(vendor)}
        Workspace(
            tmp_path,
            target=f"builtin:{vendor}",
            baseline={"model": "old", **connection},
            candidate={"model": "new", **connection},
            evaluators=["exact_match", "correctness"],
            judge=build_judge_config(server, vendor),
        )
        port = int(server.url.rpartition(":")[2])
        argv = [sys.executable, "-c", AUDIT_SCRIPT, str(port), *EXPECTED_EXIT_CODES]
        environment = {name: value for name, value in os.environ.items() if "TRACING" not in name}
        result = json.loads(subprocess.check_output(argv, cwd=tmp_path, env=environment))
    assert result == {"codes": list(EXPECTED_EXIT_CODES.values()), "seen": [["127.0.0.1", port]]}
