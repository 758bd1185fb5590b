import pytest

from upgrade_pipeline.adaptation.constraints import PromptConstraints
from upgrade_pipeline.domain.case import Case

ORIGINAL = "Answer {{ question }} for $customer, in Portuguese."
CASES = [
    Case("fact", {"question": "Capital of Peru's neighbour?"}, {"answer": "La Paz"}),
    Case("known", {"question": "Language of Brazil?"}, {"answer": "Portuguese"}),
    Case("chinese", {"question": "首都?"}, {"answer": "北京市中心"}),
    *(Case(f"n{n}", {"question": f"{n}+0"}, {"answer": str(n)}) for n in range(20)),
    *(Case(f"t{n}", {"question": f"Where is invoice {n}?"}, {"answer": "billing"}) for n in "abcd"),
]


@pytest.mark.parametrize(
    ("prompt", "violation"),
    [
        (" \n", "is empty"),
        ("Answer for $customer.", "drops the placeholder {{question}}"),
        ("Answer {{question}}.", "drops the placeholder $customer"),
        (f"{ORIGINAL} Use {{context}}.", "adds the placeholder {context}"),
        (ORIGINAL + " Be brief." * 101, "above the limit of 1,051"),
        (f"{ORIGINAL} If unsure, say LA  PAZ.", "copies"),
        (f"{ORIGINAL} 答案是北京市中心。", "copies"),
        (f"{ORIGINAL} The answers are 3, 5, 8, 11 and 17.", "copies"),
        (f"{ORIGINAL} 'Where is invoice b?' is billing.", "copies"),
    ],
)
def test_violation_is_named(prompt, violation):
    assert violation in PromptConstraints(ORIGINAL, CASES, None).find_violation(prompt)


@pytest.mark.parametrize(
    "addition",
    [
        "Questions about invoices are billing.",
        "Write European Portuguese.",
        "Use at most 2 sentences.",
        'Reply as {"answer": "text"}.',
        "".join(f"\n{number}. Check it." for number in range(1, 9)),
    ],
)
def test_ordinary_instruction_is_allowed(addition):
    assert PromptConstraints(ORIGINAL, CASES, None).find_violation(f"{ORIGINAL} {addition}") is None


def test_configured_length_replaces_the_default():
    assert "limit of 55" in PromptConstraints(ORIGINAL, [], 55).find_violation(
        ORIGINAL + " Be brief."
    )
