import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.webhook"]

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
SERVICE_ENV_PREFIXES = ("ANTHROPIC_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "GITHUB_", "DAGSTER_")
CLOSED_PORT_URL = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def no_outside_services(monkeypatch):
    """Point every service URL at a closed loopback port, so that no test reaches the network."""
    for name in [name for name in os.environ if name.startswith(SERVICE_ENV_PREFIXES)]:
        monkeypatch.delenv(name)
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "LANGSMITH_ENDPOINT", "GITHUB_API_URL"):
        monkeypatch.setenv(name, CLOSED_PORT_URL)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "LANGSMITH_API_KEY"):
        monkeypatch.setenv(name, "loopback-test-key")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public result sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(params=["anthropic", "openai"])
def vendor(request):
    return request.param
