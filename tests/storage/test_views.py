import pytest

from tests.support.projects import Workspace


@pytest.mark.parametrize("query", ["", "-- nothing yet"])
def test_empty_query_is_rejected(tmp_path, query):
    outcome = Workspace(tmp_path).run_command("sql", f" {query}")
    assert (outcome.code, "The query is empty" in outcome.err) == (2, True)


def test_nan_in_struct_serializes_as_json_null(tmp_path):
    outcome = Workspace(tmp_path).run_command("sql", "select {'a': 'nan'::double} as s", "--json")
    assert outcome.json == [{"s": {"a": None}}]
