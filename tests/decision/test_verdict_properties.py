from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from tests.support.scored import (
    FAILED,
    MISSING,
    UNSCORED,
    build_results,
    build_test_report,
    evaluate_candidate,
    get_reason_codes,
)

SCORES = st.sampled_from([0, 1]) | st.floats(0, 1, width=32)
SCORES_OR_FAILURES = SCORES | st.sampled_from([FAILED, MISSING, UNSCORED, None])


@st.composite
def draw_arms(draw, cells=SCORES, arm_count=2):
    """Draw a few distinct cases and replicate them, so that every verdict is reachable."""
    distinct_count, repeats = draw(st.integers(1, 6)), draw(st.integers(1, 3))
    copy_count = draw(st.sampled_from([1, 10, 40]))
    case_strategy = st.lists(cells, min_size=repeats, max_size=repeats)
    return [
        draw(st.lists(case_strategy, min_size=distinct_count, max_size=distinct_count)) * copy_count
        for _ in range(arm_count)
    ]


@given(draw_arms(SCORES_OR_FAILURES), st.integers(0, 99))
def test_report_is_independent_of_row_order(arm_pair, seed):
    results = build_results(
        *([[0.5]] * 200 + arm for arm in arm_pair),
        slices=lambda case_index: [f"s{case_index % 3}"],
        clusters=lambda case_index: f"c{case_index // 4}" if case_index % 7 else None,
        calls=lambda arm, case_index, repeat: {
            "answer": f"{arm} {repeat}",
            "cost_usd": case_index / 7,
        },
    )
    shuffled = {
        name: getattr(results, name).sample(fraction=1, shuffle=True, seed=seed)
        for name in ("cases", "calls", "scores")
    }
    gates = {"pass_at": 0.5}
    assert build_test_report(replace(results, **shuffled), gates=gates) == build_test_report(
        results, gates=gates
    )


@given(draw_arms())
def test_swapping_the_arms_negates_the_delta(arm_pair):
    forward, backward = (
        evaluate_candidate(*arm_pair).metrics[0],
        evaluate_candidate(*reversed(arm_pair)).metrics[0],
    )
    assert (forward.delta, forward.improved) == (-backward.delta, backward.regressed)
    assert forward.p_value == backward.p_value


@given(draw_arms(), st.booleans())
def test_an_improvement_never_blocks(arm_pair, lower_is_better):
    arm_pair = sorted(arm_pair, key=lambda arm: sum(map(sum, arm)), reverse=lower_is_better)
    guardrail_arms = [
        [[{"quality": score, "safe": score} for score in case] for case in arm] for arm in arm_pair
    ]
    metrics = {"guardrails": ["safe"], "lower_is_better": ["quality", "safe"] * lower_is_better}
    assert get_reason_codes(evaluate_candidate(*guardrail_arms, metrics=metrics), "block") == []


@given(draw_arms(), st.lists(SCORES | st.sampled_from([UNSCORED, None]), min_size=2, max_size=2))
def test_a_tracked_metric_never_changes_the_verdict(arm_pair, tones):
    tracked = [
        [[{"quality": score, "tone": tone} for score in case] for case in arm]
        for arm, tone in zip(arm_pair, tones, strict=True)
    ]
    with_tone, without_tone = (
        evaluate_candidate(*tracked, metrics={"tracked": ["tone"]}),
        evaluate_candidate(*arm_pair),
    )
    assert with_tone.verdict == without_tone.verdict
    assert get_reason_codes(with_tone, "caveat") == get_reason_codes(without_tone, "caveat")
