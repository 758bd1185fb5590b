import pytest

from upgrade_pipeline.datasets.traces.pii import mask_text, mask_value

PII_BY_LABEL = {
    "[email]": [
        *("pat@example.com", "pat.o'neil+tag@mail.example.co.uk", "zoë@exämple.org"),
        "pat%40example.com",
    ],
    "[phone]": [
        *("+1 415 555 0132", "+14155550132", "(415) 555-0132", "415-555-0132", "415.555.0132"),
        *("1-800-555-0132", "4155550132", "+44 (0)20 7946 0958", "020 7946 0958"),
        *("06 12 34 56 78", "0044 20 7946 0958", "+1 (415) 555-0132", "+1-555-0132-99"),
        *("(11) 91234-5678", "11 9 1234-5678", "11912345678", "138 0013 8000", "13800138000"),
        *("010-12345678", "612 345 678", "612 34 56 78", "912345678", "98765 43210"),
    ],
    "[id]": ["078-05-1120", "078 05 1120", "123.456.789-09", "11010519491231002X", "12345678Z"],
    "[iban]": ["DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432", "NL91 ABNA 0417 1643 00"],
    "[redacted]": ["sk-proj-" + "a1" * 12, "AKIA" + "A1" * 8, "hf_" + "a1" * 17, "aB3" * 12],
    "[card]": [
        *("4111 1111 1111 1111", "4111-1111-1111-1111", "4111111111111111"),
        *("3782 822463 10005", "378282246310005", "1234 5678 9012 3456"),
    ],
}


@pytest.mark.parametrize(
    ("text", "label"), [(text, label) for label, texts in PII_BY_LABEL.items() for text in texts]
)
def test_personal_data_is_masked_inside_a_sentence(text, label):
    assert mask_text(f"Use {text}, please. Or: {text}.") == f"Use {label}, please. Or: {label}."


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-01 12:30:45", "01.03.2026 12:30", "$1,234,567.89", "0.4155550132", "v1.2.3"),
        *("2026-03-01 12", "20270107-191500-123456", "scores 1 2 3 4 5 6 7 8 9", "123456789.25"),
        *("order 4111111111111112", "1772366400", "1772366400123", "between 500-1000", "@team"),
        *("prompts/answer@v12", "192.168.100.200", "550e8400-e29b-41d4-a716-446655440000"),
    ],
)
def test_dates_amounts_and_ids_are_not_masked(text):
    assert mask_text(text) == text


def test_text_without_spaces_is_masked():
    assert mask_text("请致电415-555-0132或刷卡4111111111111111。") == "请致电[phone]或刷卡[card]。"


def test_named_fields_keys_and_numbers_are_masked_at_any_depth():
    value = {"users": [{"Name": {"first": "Pat"}, "card": 4111111111111111, "age": 41}]}
    assert mask_value(value | {"pat@example.com": True}, frozenset({"name"})) == {
        "users": [{"Name": "[redacted]", "card": "[card]", "age": 41}],
        "[email]": True,
    }


def test_long_token_does_not_cause_catastrophic_backtracking():
    for text in ("a" * 300_000 + "@", "1" * 300_000, "a@" + "b." * 100_000):
        assert mask_text(text) == text


def test_credential_fields_are_masked_by_default():
    value = {"password": "hunter", "user": {"apiKey": 7, "ssn": "1120"}, "pass": True, "key": "a"}
    assert mask_value(value) == {
        "password": "[redacted]",
        "user": {"apiKey": "[redacted]", "ssn": "[redacted]"},
        "pass": True,
        "key": "a",
    }
    assert mask_text("My password is hunter2 now") == "My password is [redacted] now"
