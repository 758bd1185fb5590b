"""The loopback provider behind the stored projects in v1-complete.zip."""

import json
import os
from contextlib import contextmanager
from unittest.mock import patch

from tests.support.provider import MockResponse, ProviderServer

# A base URL is part of fingerprints and journal scopes, so it cannot contain an ephemeral port.
# Requests for this constant URL reach the server through the http_proxy variable.
BASE_URL = "http://127.0.0.1:9/v1"
JUDGE_MODEL = "gpt-4.1-2025-04-14"
INITIAL_MODELS = ["old", JUDGE_MODEL]
RETIRING_MODEL = {"id": "old", "shutdown_date": "2031-01-01"}


def generate_reply(call):
    """Double the number in `call`, or grade it. The model "wrong-N" fails every Nth case."""
    if call.model != JUDGE_MODEL:
        number = int(call.text)
        is_wrong = call.model.startswith("wrong-") and number % int(call.model[6:]) == 0
        return MockResponse("no idea" if is_wrong else str(number * 2), usage=(100, 40, 10))
    judge_input = json.loads(call.text)
    if "first_answer" in judge_input:
        grade = "first" if judge_input["first_answer"].isdigit() else "second"
    else:
        grade = "pass" if judge_input["answer"].isdigit() else "fail"
    return json.dumps({"reasoning": "A synthetic grade.", "verdict": grade})


@contextmanager
def serve_provider():
    """Yield a server that receives every request for `BASE_URL`."""
    with ProviderServer(generate_reply, INITIAL_MODELS) as server:
        variables = {"http_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}
        with patch.dict(os.environ, variables, OPENAI_API_KEY="loopback-test-key"):
            yield server
