import pytest

from tests.support import reports
from upgrade_pipeline.comparison.publishing import render_report
from upgrade_pipeline.storage.layout import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def render_format(store):
    return lambda output_format, report, results=None: render_report(
        output_format, report, results or reports.build_results(report), store
    )


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
