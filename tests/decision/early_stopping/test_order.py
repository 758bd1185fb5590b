import numpy as np
import polars as pl
import pytest

from tests.support.replay import build_cases
from upgrade_pipeline.decision.early_stopping.order import compute_seeded_order
from upgrade_pipeline.decision.early_stopping.rounds import plan_rounds

TAGS = ["common"] * 700 + ["common long"] * 200 + ["rare"] * 50 + [""] * 50


def get_ordered_ids(cases, seed=0):
    return compute_seeded_order(cases, seed)["example_id"].to_list()


def test_order_depends_on_seed_and_not_on_row_order():
    cases = build_cases(1000, TAGS)
    assert sorted(get_ordered_ids(cases)) == cases["example_id"].to_list()
    assert get_ordered_ids(cases) == get_ordered_ids(cases.reverse())
    assert get_ordered_ids(cases) != get_ordered_ids(cases, seed=1)


def test_every_prefix_is_stratified_by_slice():
    cases = build_cases(1000, [f"{tags} user-{n}" for n, tags in enumerate(TAGS)])
    ordered = compute_seeded_order(cases, 0).join(cases, on="example_id", maintain_order="left")
    for name in ("common", "long", "rare"):
        is_in_slice = ordered["slices"].list.contains(name).to_numpy()
        assert np.abs(is_in_slice.cumsum() - is_in_slice.mean() * np.arange(1, 1001)).max() < 3


def test_adding_one_case_changes_each_prefix_by_at_most_two():
    original_ids, extended_ids = (
        get_ordered_ids(build_cases(999, TAGS[:999])),
        get_ordered_ids(build_cases(1000, TAGS)),
    )
    for prefix_length in (100, 250, 600):
        assert len(set(extended_ids[:prefix_length]) - set(original_ids[:prefix_length])) <= 2


def test_no_round_splits_a_cluster():
    cases = build_cases(1000, TAGS, clusters=np.arange(1000) % 170)
    calls = plan_rounds(compute_seeded_order(cases, 0), 3).calls.join(cases, on="example_id")
    rounds = calls.group_by("cluster", "repeat").agg(pl.col("round").n_unique())
    assert rounds["round"].max() == 1


@pytest.mark.parametrize("repeats", [1, 2, 3, 10, 100])
def test_rounds_contain_each_call_once_and_grow_logarithmically_with_repeats(repeats):
    rounds = plan_rounds(compute_seeded_order(build_cases(1000), 0), repeats)
    calls = rounds.calls
    assert calls.select("example_id", "repeat").n_unique() == calls.height == 1000 * repeats
    assert calls["round"].n_unique() <= 25 + repeats.bit_length()
    assert calls.filter(repeat=0)["round"].max() == rounds.first_pass_round
    calls_per_case = calls.filter(pl.col("round") <= rounds.first_pass_round)[
        "example_id"
    ].value_counts()
    assert set(calls_per_case["count"]) == {1, repeats}
    assert calls_per_case["count"].sum() == 1000 + 16 * (repeats - 1)
