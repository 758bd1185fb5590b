"""An edit of the text of config.yaml that keeps its other lines, comments included."""

import json
import re
from typing import Any

import yaml

from upgrade_pipeline.errors import UsageError

# A top-level key, and the indented lines that follow it.
_CANDIDATE_ENTRY = re.compile(r"^candidates?:.*\n?(?:\s*^[ \t].*\n?)*", re.MULTILINE)


def set_candidate_model(config_text: str, model: str) -> str:
    """Return `config_text` with `model` as its one candidate, in place of any `candidates`.

    The candidate keeps its other settings, or else takes the baseline's.
    """
    document = _parse_mapping(config_text)
    arms: tuple[Any, ...] = (document.get("candidate"), document.get("baseline"), {})
    candidate = next(arm for arm in arms if isinstance(arm, dict)) | {"model": model}
    expected = {key: document[key] for key in document if key != "candidates"}
    expected["candidate"] = candidate
    entry = _CANDIDATE_ENTRY.search(config_text)
    start, end = entry.span() if entry else (len(config_text), len(config_text))
    flow_entry = f"candidate: {json.dumps(candidate, ensure_ascii=False, default=str)}\n"
    model_value = rf"\g<1>{json.dumps(model, ensure_ascii=False)}"
    # Prefer the smallest edit, and accept one only if it parses to the expected document.
    for replacement in (
        re.sub(r"(\bmodel: +)[^\s,}]+", model_value, config_text[start:end], count=1),
        flow_entry if entry else f"\n{flow_entry}",
    ):
        edited_text = config_text[:start] + replacement + config_text[end:]
        if _parse_mapping(edited_text) == expected:
            return edited_text
    raise UsageError(f'The config\'s layout cannot be edited. Set candidate.model to "{model}".')


def _parse_mapping(text: str) -> dict[str, Any]:
    try:
        document = yaml.safe_load(text)
    except yaml.YAMLError:
        return {}
    return document if isinstance(document, dict) else {}
