import unicodedata

import pytest

from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.evaluators.builtin import matching

GRADERS = {
    "exact_match": matching.grade_exact_match,
    "contains": matching.grade_contains,
    "f1": matching.grade_f1,
}


def compute_score(name, answer, reference):
    return GRADERS[name](Case("c", {}, {"answer": reference}), {"answer": answer}).value


@pytest.mark.parametrize("name", GRADERS)
@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("-7", "7"),
        ("−7", "7"),
        ("7", "-7"),
        ("-$7", "$7"),
        ("1.25", "125"),
        ("1.25", "25"),
        ("1,5", "15"),
        ("1,5", "5"),
        (".5", "5"),
        ("3/4", "34"),
        ("3/4", "3"),
        ("3-4", "34"),
        ("1+2", "12"),
        ("10:30", "1030"),
        ("1e5", "1"),
        ("120", 12),
        ("30,000", "30"),
        ("1,00,000", "1"),
        ("3.10", "3.1"),
        ("2024-05-01", "2024-01-05"),
        ("64.5", 64.0),
        ("007", 7),
        ("9007199254740993", 9007199254740992),
        ("दान", "दिन"),
    ],
)
def test_different_values_do_not_match(name, answer, reference):
    assert compute_score(name, answer, reference) == 0


@pytest.mark.parametrize("name", GRADERS)
@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("64", 64.0),
        ("64.00", 64),
        (64.0, "64"),
        ("0", 0.0),
        ("1,000", 1000),
        ("0.0000001", 1e-7),
        ("64", [3, 64.0]),
        ("−7", "-7"),
        (unicodedata.normalize("NFD", "Málaga"), "Málaga"),
        ("한국", unicodedata.normalize("NFD", "한국")),
    ],
)
def test_equal_values_match(name, answer, reference):
    assert compute_score(name, answer, reference) == 1


@pytest.mark.parametrize(
    ("answer", "reference", "is_expected"),
    [
        ("You have 130 days.", "30 days", False),
        ("You have 1.30 days.", "30 days", False),
        ("Not 130 days, but 30 days.", "30 days", True),
        ("It costs $30.", "30", True),
        ("It costs $30.50.", "$30", False),
        ("It takes 3-7 days", "7 days", True),
        ("[1,2,3]", "2", True),
        ("It was refunded", "refund", True),
        ("退货期限为30天", "30天", True),
        ("退货期限为130天", "30天", False),
        ("İSTANBUL", "istanbul", True),
    ],
)
def test_contains_never_splits_a_number(answer, reference, is_expected):
    assert compute_score("contains", answer, reference) is is_expected


@pytest.mark.parametrize(
    ("answer", "reference", "expected_score"),
    [
        ("ข้าว", "ข่าว", 2 / 3),
        ("ฉันชอบกินข้าวมาก", "ฉันชอบกินข้าว", 20 / 23),
        ("It is 1,000.", "it is 1000", 1),
        ("[1,2,3]", "1, 2, 3", 1),
        ("the U.S.", "US", 1),
        ("COVID-19", "covid19", 1),
    ],
)
def test_f1_tokenizes_any_script(answer, reference, expected_score):
    assert compute_score("f1", answer, reference) == pytest.approx(expected_score)


@pytest.mark.parametrize(
    ("output", "is_expected"),
    [
        ({"answer": '{"zip": 75001, "city": "Paris"}'}, True),
        ({"answer": {"zip": 75001.0, "city": "Paris"}}, True),
        ({"zip": 75001, "city": "Paris", "usage": {}}, True),
        ({"answer": {"zip": 75002, "city": "Paris"}}, False),
    ],
)
def test_exact_match_compares_an_expected_object(output, is_expected):
    case = Case("c", {}, {"city": "Paris", "zip": 75001})
    assert matching.grade_exact_match(case, output).value is is_expected


def test_recall_matches_integral_float_ids():
    assert (
        matching.grade_recall(2, Case("c", {}, {"doc_ids": [7.0]}), {"doc_ids": ["7"]}).value == 1
    )
