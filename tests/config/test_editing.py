import pytest

from upgrade_pipeline.config.editing import set_candidate_model
from upgrade_pipeline.errors import UsageError

BASELINE = "baseline: {model: old, prompt: p.txt}  # today\n"
NEW_ENTRY = 'candidate: {"model": "new", "prompt": "p.txt"}\n'


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            "candidate: {model: x, prompt: q}  # next\n",
            'candidate: {model: "new", prompt: q}  # next\n',
        ),
        (
            "candidate:\n  # why\n  model: x\n\n  prompt: q\n",
            'candidate:\n  # why\n  model: "new"\n\n  prompt: q\n',
        ),
        ("candidates:\n  a: {model: x}\n  b: {model: y}\n", NEW_ENTRY),
    ],
)
def test_only_the_candidate_changes(entry, expected):
    footer = "\n# Scoring\nrepeats: 2\n"
    assert set_candidate_model(BASELINE + entry + footer, "new") == BASELINE + expected + footer


def test_missing_candidate_takes_the_settings_of_the_baseline():
    assert set_candidate_model(BASELINE, "new") == f"{BASELINE}\n{NEW_ENTRY}"


def test_layout_that_cannot_be_edited_is_refused():
    with pytest.raises(UsageError, match=r"Set candidate\.model"):
        set_candidate_model("{baseline: {model: old}}", "new")
