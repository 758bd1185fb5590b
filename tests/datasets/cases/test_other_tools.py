"""Dataset formats of Inspect, openai/evals, promptfoo and LangSmith."""

from collections import Counter

import pytest

from tests.support.data_files import (
    capture_usage_error,
    create_dataset_project,
    load_cases,
    load_project_dataset,
    write_file,
)


@pytest.fixture
def sample_loader(shared_data):
    return lambda name: load_cases(shared_data / "formats" / name)


def test_inspect_datasets_load_references_metadata_and_choices(sample_loader):
    (plain_case,), (metadata_case,) = (
        sample_loader("inspect/samples.csv"),
        sample_loader("inspect/samples-md.csv"),
    )
    assert plain_case.reference == {"answer": "Hello, World"}
    assert metadata_case.metadata == {
        "name": "jim",
        "age": 42,
        "foo": "bar",
        "label": "Hello, World",
    }
    (multiple_choice,) = sample_loader("inspect/samples-mcq.json")
    assert multiple_choice.reference["answer"] == ["A", multiple_choice.inputs["choices"][0]]
    assert [
        len(case.inputs["messages"]) for case in sample_loader("inspect/chat_dataset.json")
    ] == [1] * 3
    biology_cases = sample_loader("inspect/biology_qa.jsonl")
    assert [case.id for case in biology_cases] == [f"q{n}" for n in range(1, 21)]
    assert all(list(case.inputs) == ["question"] and case.reference for case in biology_cases)


def test_openai_evals_samples_load_messages_and_references(sample_loader):
    cases = sample_loader("openai_evals/samples.jsonl")
    assert Counter(case.reference["answer"] for case in cases) == {"bar": 27, "foo": 23}
    assert [message["role"] for message in cases[0].inputs["messages"]] == ["system", "user"]


def test_promptfoo_assertions_become_checks_and_never_references(sample_loader):
    cases = sample_loader("promptfoo/tests_icontains.csv") + sample_loader(
        "promptfoo/tests_metadata.csv"
    )
    values = [check["value"] for case in cases for check in case.checks["assertions"]]
    assert values == ["bonjour", "faim", "Ahoy", "grub", "algorithm", "quantum", "temperature"]
    assert not any(case.reference for case in cases)
    assert cases[5].slices == ["science", "physics", "advanced,theory", "quantum"]
    assert list(cases[5].inputs) == ["topic"]
    assert 'line 2: the assertion "grade"' in capture_usage_error(
        sample_loader, "promptfoo/tests_rubric.csv"
    )
    assert 'line 2: the assertion "fn"' in capture_usage_error(
        sample_loader, "promptfoo/tests_fn.csv"
    )


def test_langsmith_csv_export_loads_with_unique_ids(sample_loader):
    cases = sample_loader("langsmith/dataset.csv")
    assert len({case.id for case in cases}) == 41
    assert len({case.inputs["question"] for case in cases}) == 40
    assert cases[-1].reference["text"].count("\n") > 1


def test_langsmith_jsonl_export_fields_are_excluded_from_inputs(tmp_path):
    row = {"inputs": {"q": "a"}, "outputs": None, "dataset_id": "d", "created_at": "2026-03-01"}
    (case,) = load_cases(write_file(tmp_path / "d.jsonl", [row]))
    assert (case.inputs, case.reference) == ({"q": "a"}, {})


@pytest.mark.parametrize(
    ("cell", "assertion_type", "value", "negate"),
    [
        ("Paris", "equals", "Paris", False),
        ("note: closed", "equals", "note: closed", False),
        ("not-icontains: sorry", "icontains", "sorry", True),
        ("contains-any:a, b", "contains-any", ["a", "b"], False),
        (r"regex:\d+:\d+", "regex", r"\d+:\d+", False),
        ("is-json", "is-json", None, False),
    ],
)
def test_expected_cell_parses_with_promptfoo_semantics(
    tmp_path, cell, assertion_type, value, negate
):
    (case,) = load_cases(
        write_file(tmp_path / "d.csv", f'q,__expected1,__expected2\na,"{cell}",\n')
    )
    assert case.checks == {
        "assertions": [{"type": assertion_type, "value": value, "negate": negate}]
    }


@pytest.mark.parametrize(
    "cell",
    ["similar(0.8):hi", "not-llm-rubric:rude", "file://a.js", "contains-json", "contains:{{q}}"],
)
def test_unsupported_assertion_is_rejected(tmp_path, cell):
    path = write_file(tmp_path / "d.csv", f"q,__expected\na,{cell}\n")
    assert "cannot run here" in capture_usage_error(load_cases, path)


def test_promptfoo_yaml_assertions_load_as_checks(tmp_path):
    text = "tests:\n- vars: {q: a}\n  assert:\n  - {type: not-contains, value: 1.10}\n"
    (case,) = load_cases(write_file(tmp_path / "d.yaml", text))
    assert case.checks["assertions"] == [{"type": "contains", "value": "1.10", "negate": True}]


def test_input_equal_to_expected_answer_adds_leakage_note(tmp_path):
    path = write_file(tmp_path / "d.csv", "input,target,hint\na,x,x\nb,y,y\n")
    (note,) = load_project_dataset(create_dataset_project(path)).notes
    assert '"hint" equals the expected answer' in note
