import json

import pytest

from tests.support.projects import run_command


@pytest.fixture
def run_drift(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_drift(baseline, current, *options):
        for name, metrics in (("before.json", baseline), ("now.json", current)):
            (tmp_path / name).write_text(json.dumps({"release": name, "metrics": metrics}))
        return run_command("drift", "--baseline", "before.json", "--current", "now.json", *options)

    return run_drift


def build_rates(sample_size=2400, **means):
    return {name: {"mean": mean, "n": sample_size} for name, mean in means.items()}


def get_drifting_metrics(outcome):
    return {signal["metric"] for signal in outcome.json["signals"] if signal["drift"]}


def test_rates_use_pooled_z_with_unequal_sample_sizes(run_drift, tmp_path):
    outcome = run_drift(
        build_rates(accuracy=0.94), build_rates(sample_size=600, accuracy=0.90), "--json"
    )
    (signal,) = outcome.json["signals"]
    assert signal["z"] == pytest.approx(-0.04 / (0.932 * 0.068 * (1 / 2400 + 1 / 600)) ** 0.5)
    assert (outcome.code, signal["slice"], signal["drift"]) == (10, None, True)
    assert not (tmp_path / ".upgrade-pipeline").exists()


def test_means_use_the_standard_error_of_the_difference(run_drift):
    baseline, current = {"mean": 4.2, "n": 100, "std": 0.5}, {"mean": 4.1, "n": 25, "std": 1.0}
    outcome = run_drift({"tone": baseline}, {"tone": current}, "--json")
    assert outcome.json["signals"][0]["z"] == pytest.approx(-0.1 / (0.25 / 100 + 1 / 25) ** 0.5)
    assert outcome.code == 0


def test_decrease_between_constant_samples_is_drift(run_drift):
    higher, lower = ({"score": {"mean": mean, "n": 50, "std": 0}} for mean in (1.0, 0.9))
    outcome = run_drift(higher, lower, "--json")
    assert (outcome.code, get_drifting_metrics(outcome)) == (10, {"score"})
    assert run_drift(higher, higher).code == run_drift(lower, higher).code == 0


@pytest.mark.parametrize(
    "empty_metrics",
    [{}, *(build_rates(sample_size=0, accuracy=mean) for mean in (0, None, float("nan")))],
)
def test_empty_window_exits_without_verdict(run_drift, empty_metrics):
    outcome = run_drift(build_rates(accuracy=0.94), empty_metrics)
    assert outcome.code == 3
    assert "not enough data" in outcome.out


def test_cumulative_regression_is_drift_although_each_step_is_below_min_effect(run_drift, tmp_path):
    reference, first, second = (build_rates(accuracy=mean) for mean in (0.995, 0.99, 0.985))
    assert run_drift(reference, second).code == 0
    (tmp_path / "config.yaml").write_text("drift: {min_effect: {accuracy: 0.01}}")
    assert run_drift(reference, first).code == run_drift(first, second).code == 0
    assert run_drift(reference, second).code == 10


def test_override_rate_drifts_only_on_increase(run_drift):
    low, high = build_rates(human_override_rate=0.05), build_rates(human_override_rate=0.1)
    assert (run_drift(low, high).code, run_drift(high, low).code) == (10, 0)


@pytest.mark.parametrize(
    ("accuracy", "confidence", "expected"),
    [(0.9, 0.7, {"confidence"}), (0.9, 0.9, set()), (0.8, 0.9, {"accuracy", "confidence"})],
)
def test_confidence_drifts_on_decrease_or_on_increase_with_lower_accuracy(
    run_drift, accuracy, confidence, expected
):
    current = build_rates(accuracy=accuracy, confidence=confidence)
    assert (
        get_drifting_metrics(
            run_drift(build_rates(accuracy=0.9, confidence=0.8), current, "--json")
        )
        == expected
    )


def test_percentage_is_rejected_with_its_location(run_drift):
    outcome = run_drift(build_rates(accuracy=0.94), build_rates(accuracy=94))
    assert outcome.code == 2
    assert "now.json, metrics.accuracy" in outcome.err
