import pytest

from upgrade_pipeline.adaptation.splits import split_cases
from upgrade_pipeline.domain.case import Case, build_summary_frame
from upgrade_pipeline.errors import UsageError


def assign_splits(cases):
    splits = split_cases(build_summary_frame(cases))
    return {case_id: name for name, case_ids in splits for case_id in case_ids}


def build_cases(count, get_cluster=lambda n: None):
    return [Case(f"q{n}", {"n": n}, cluster=get_cluster(n)) for n in range(count)]


def test_half_of_the_cases_are_test_and_the_rest_are_split_evenly():
    names = list(assign_splits(build_cases(4000)).values())
    shares = [names.count(name) / 4000 for name in ("train", "validation", "test")]
    assert shares == pytest.approx([0.25, 0.25, 0.5], abs=0.025)


def test_reordering_adding_and_renaming_cases_moves_none():
    original = assign_splits(build_cases(100))
    renamed = [Case(f"new-{case.id}", case.inputs) for case in reversed(build_cases(300))]
    extended = assign_splits(renamed)
    assert {case_id: extended[f"new-{case_id}"] for case_id in original} == original


def test_cluster_and_equal_inputs_stay_in_one_split():
    cases = build_cases(300, lambda n: f"document-{n // 3}")
    copies = [Case(f"copy{n}", {"n": n}, cluster=f"other-{n}") for n in range(0, 300, 7)]
    names = assign_splits(cases + copies)
    assert all(names[f"q{n}"] == names[f"q{n - n % 3}"] for n in range(300))
    assert all(names[f"copy{n}"] == names[f"q{n}"] for n in range(0, 300, 7))


def test_too_few_clusters_are_refused_with_the_number_needed():
    with pytest.raises(UsageError, match=r"has 20 independent cases.* at least 60 .*Add 40"):
        assign_splits(build_cases(200, lambda n: str(n % 20)))
