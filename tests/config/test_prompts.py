import pytest

from tests.support.data_files import capture_usage_error, write_file
from upgrade_pipeline.config.prompts import find_prompt


@pytest.mark.parametrize("prompt_path", ["p/answer@v1", "p/answer@v1.md", "p/answer/v1.txt"])
def test_prompt_version_matches_only_exact_file(tmp_path, prompt_path):
    for name in (prompt_path, "p/answer@v12.md", "p/answer@v1.2.md", "p/answer/v1.txt.bak"):
        write_file(tmp_path / name, name)
    assert find_prompt(tmp_path, "p/answer@v1") == tmp_path / prompt_path


def test_missing_or_ambiguous_prompt_is_rejected(tmp_path):
    write_file(tmp_path / "p/answer@v1.md", "")
    assert 'Did you mean "answer@v1"?' in capture_usage_error(find_prompt, tmp_path, "p/answer@v2")
    write_file(tmp_path / "p/answer/v1.txt", "")
    assert "answer@v1.md and v1.txt" in capture_usage_error(find_prompt, tmp_path, "p/answer@v1")
