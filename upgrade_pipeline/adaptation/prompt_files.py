"""Writes an adapted prompt beside the original, and shows how the two differ."""

import re
from collections.abc import Iterator
from difflib import unified_diff
from itertools import count
from pathlib import Path

from upgrade_pipeline.domain.adaptation import Adaptation
from upgrade_pipeline.files.reading import read_text

_DEFAULT_PATH = Path("prompts/prompt.txt")
"""Stands for the original if the candidate has no prompt."""


def write_new_prompt(root: Path, original_path: Path | None, prompt: str) -> Path:
    """Write `prompt` under the next free name and return it. Paths are relative to `root`.

    A file that an earlier run wrote with the same text is returned instead.
    """
    original_path = original_path or _DEFAULT_PATH
    directory = root / original_path.parent
    directory.mkdir(parents=True, exist_ok=True)
    # A stem with two extensions would make `prompts/answer@v2` ambiguous.
    used_stems = {path.stem for path in directory.iterdir()}
    for stem in _generate_stems(original_path.stem):
        path = original_path.with_name(stem + original_path.suffix)
        if stem not in used_stems and not (root / path).exists():
            with (root / path).open("xb") as file:
                file.write(prompt.encode())
            break
        if (root / path).is_file() and (root / path).read_bytes() == prompt.encode():
            break
    return path


def format_prompt_diff(root: Path, adaptation: Adaptation) -> str:
    """Return a unified diff from the original prompt to the adapted one, or "" without one."""
    original_path, path = adaptation.original_prompt_path, adaptation.prompt_path
    if path is None:
        return ""
    original = read_text(root / original_path) if original_path else ""
    lines = original.splitlines(), read_text(root / path).splitlines()
    return "\n".join(unified_diff(*lines, original_path or "/dev/null", path, lineterm=""))


def _generate_stems(stem: str) -> Iterator[str]:
    """Return `answer@v13`, … for `answer@v12`, and `answer-adapted-1`, … for `answer`."""
    if match := re.fullmatch(r"((?:.*[@_.-])?v|.*-adapted-)(\d+)", stem):
        return (f"{match[1]}{number}" for number in count(int(match[2]) + 1))
    return (f"{stem}-adapted-{number}" for number in count(1))
