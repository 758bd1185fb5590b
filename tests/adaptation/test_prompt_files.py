from pathlib import Path

import pytest

from upgrade_pipeline.adaptation.prompt_files import write_new_prompt


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("prompts/answer@v12.md", "prompts/answer@v13.md"),
        ("prompts/answer/v9.txt", "prompts/answer/v10.txt"),
        ("system.txt", "system-adapted-1.txt"),
        ("system-adapted-1.txt", "system-adapted-2.txt"),
        ("rev2.txt", "rev2-adapted-1.txt"),
        (None, "prompts/prompt-adapted-1.txt"),
    ],
)
def test_name_follows_the_original(tmp_path, original, expected):
    assert write_new_prompt(tmp_path, original and Path(original), "new") == Path(expected)
    assert (tmp_path / expected).read_text() == "new"


def test_existing_files_are_kept_and_an_identical_one_is_reused(tmp_path):
    files = {"a@v1.md": "one", "a@v2.md": "two", "a@v3.txt": "three"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    paths = [write_new_prompt(tmp_path, Path("a@v1.md"), "new") for _ in range(2)]
    assert paths == [Path("a@v4.md")] * 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files | {
        "a@v4.md": "new"
    }
