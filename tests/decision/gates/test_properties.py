from fractions import Fraction

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.gates import build_gated_report

GATES = {
    "critical": ["a"],
    "flips": "sign_off",
    "floors": {"*": 1},
    "max_drop": 0.125,
    "min_pass": 0.5,
    "slice_min_pass": {"*": 0.5},
    "min": {"ok": 0.5},
}
ALWAYS_PASSING_CASE = {"a/first": "111>111"}
reduced_examples = settings(max_examples=25)


def build_cases_strategy(baseline="01", candidate="01"):
    def build_repeats_strategy(symbols):
        return st.text(symbols, min_size=3, max_size=3) | st.sampled_from(["111", "000"])

    names = st.builds("{}/{}".format, st.sampled_from("abc"), st.integers(0, 3))
    encoded_arms = st.builds(
        "{}>{}".format, build_repeats_strategy(baseline), build_repeats_strategy(candidate)
    )
    return st.dictionaries(names, encoded_arms, min_size=1).map(ALWAYS_PASSING_CASE.__or__)


def evaluate_gates(cases):
    return {
        gate_result.name: gate_result
        for gate_result in build_gated_report(cases, filler=0, **GATES).best.gates
    }


def get_passed_gates(cases):
    return {name for name, gate_result in evaluate_gates(cases).items() if gate_result.passed}


def compute_expected_passed_gates(cases):
    """Return the names of the gates that `cases` pass, using exact arithmetic."""
    rates = {
        name: [Fraction(symbols.count("1"), 3) for symbols in encoded_arms.split(">")]
        for name, encoded_arms in cases.items()
    }
    slices = [
        [case_rates for name, case_rates in rates.items() if name[0] == slice_name]
        for slice_name in {case_id[0] for case_id in rates}
    ]
    baseline_rate, candidate_rate = (
        sum(arm_rates) / len(rates) for arm_rates in zip(*rates.values(), strict=True)
    )
    gate_outcomes = {
        "critical": all(candidate == 1 for name, (_, candidate) in rates.items() if name[0] == "a"),
        "flips": [1, 0] not in rates.values(),
        "floors": all(
            sum(baseline - candidate for baseline, candidate in slice_rates) <= 1
            for slice_rates in slices
        ),
        "max_drop": baseline_rate - candidate_rate <= Fraction(1, 8),
        "min_pass": candidate_rate >= Fraction(1, 2),
        "slice_min_pass": all(
            2 * sum(candidate for _, candidate in slice_rates) >= len(slice_rates)
            for slice_rates in slices
        ),
        "min": candidate_rate >= Fraction(1, 2),
    }
    return {name for name, is_passed in gate_outcomes.items() if is_passed}


@given(build_cases_strategy())
def test_gates_match_their_definitions(cases):
    assert get_passed_gates(cases) == compute_expected_passed_gates(cases)


@reduced_examples
@given(build_cases_strategy("01?", "01?n"), st.randoms())
def test_decided_gates_are_invariant_to_imputed_results(cases, random):
    def impute_missing(encoded_arms):
        return "".join(random.choice("01") if symbol in "?n" else symbol for symbol in encoded_arms)

    expected = compute_expected_passed_gates(
        {name: impute_missing(encoded_arms) for name, encoded_arms in cases.items()}
    )
    for name, gate_result in evaluate_gates(cases).items():
        if gate_result.passed or not (gate_result.undecided or name == "critical"):
            assert gate_result.passed == (name in expected)


@reduced_examples
@given(build_cases_strategy("0111x", "01x"), st.randoms())
def test_rerunning_failed_calls_changes_no_gate(cases, random):
    def simulate_rerun(encoded_arms):
        return "".join(random.choice("Rrx") if symbol == "x" else symbol for symbol in encoded_arms)

    assume(
        evaluate_gates(cases)
    )  # A baseline that fails too often gives no verdict, and so no gates.
    assert get_passed_gates(
        {name: simulate_rerun(encoded_arms) for name, encoded_arms in cases.items()}
    ) == get_passed_gates(cases)


@reduced_examples
@given(build_cases_strategy("01x?", "01x?"), st.randoms())
def test_gate_results_are_independent_of_row_order(cases, random):
    assert evaluate_gates(dict(random.sample(list(cases.items()), len(cases)))) == evaluate_gates(
        cases
    )
