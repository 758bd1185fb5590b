"""Resolves an arm's `prompt` setting to a file."""

import glob
from pathlib import Path

from upgrade_pipeline.errors import UsageError, suggest_closest_name


def find_prompt(root: Path, prompt_name: str) -> Path:
    """Resolve `prompt_name` to a file under `root`.

    `prompts/answer@v12` matches that file, `prompts/answer@v12.*` or `prompts/answer/v12.*`.
    """
    if (root / prompt_name).is_file():
        return root / prompt_name
    stems = dict.fromkeys([root / prompt_name, root / "/".join(prompt_name.rsplit("@", 1))])
    matches = [path for stem in stems for path in _list_files_with_stem(stem)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = " and ".join(path.name for path in matches)
        raise UsageError(
            f'The prompt "{prompt_name}" matches {choices}. Name one with its extension.'
        )
    sibling_stems = [
        path.stem for stem in stems for path in stem.parent.glob("[!.]*") if path.is_file()
    ]
    hint = (
        suggest_closest_name(Path(prompt_name).name, sibling_stems)
        if sibling_stems
        else "Check the path."
    )
    raise UsageError(
        f'No prompt file matches "{prompt_name}", relative to the config\'s directory. {hint}'
    )


def _list_files_with_stem(stem: Path) -> list[Path]:
    # Allow exactly one non-numeric extension: v1 must match neither v1.2.md nor v1.md.bak.
    return [
        path
        for path in sorted(stem.parent.glob(f"{glob.escape(stem.name)}.*"))
        if path.is_file() and path.stem == stem.name and not path.suffix[1:].isdigit()
    ]
