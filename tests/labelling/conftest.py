import pytest

from tests.support.labels import LabelProject


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return LabelProject(tmp_path)
