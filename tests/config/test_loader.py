from pathlib import Path

import pytest

from tests.support.data_files import capture_usage_error, write_file
from upgrade_pipeline.config.loader import load_prices
from upgrade_pipeline.project import load_project
from upgrade_pipeline.redaction import mask_registered_secrets


@pytest.fixture
def config_loader(tmp_path):
    return lambda text: load_project(write_file(tmp_path / "config.yaml", text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("repeats: 2\nrepaets: 3", 'line 2, repaets: unknown key. Did you mean "repeats"?'),
        ("baseline:\n  modle: a", 'line 2, baseline.modle: unknown key. Did you mean "model"?'),
        ("gates:\n  critcal: [a]", 'line 2, gates.critcal: unknown key. Did you mean "critical"?'),
        ("gates:\nmax_drop: 0.1", "line 2, max_drop: unknown key here. Did you mean gates.max_"),
        ("gates: {}\nrepeats: 1\ngates: {}", 'line 3: "gates" is already set on line 1'),
        ("candidate: {prompt: p}", "line 1, candidate.model: this value is required"),
        ("metrics:\n  guardrails: f1", 'line 2, metrics.guardrails: found "f1". Give a list'),
        ("gates:\n  max_drop: 2%", 'line 2, gates.max_drop: found "2%". Give a plain number'),
        ("gates:\n  max_drop: .nan", "line 2, gates.max_drop"),
        ("decision: {primary_margin: 0.02}", "less than or equal to 0"),
        ("metrics: {primary: f1}\ndecision: {primary_margin: -2}", "For 2 points write -0.02"),
        (
            "metrics: {guardrails: [f1]}\ndecision: {guardrail_tolerance: {f1: 5}}",
            "For 5 points write 0.05",
        ),
        ("baseline: promotd", "line 1, baseline"),
        ("- a list", "line 1: found a list"),
        ("metrics:\n\tprimary: f1", "line 2: this is not valid YAML"),
        ("target: !!python/name:os.getcwd", "line 1: this is not valid YAML"),
        (
            "decision:\n  guardrail_tolerance:\n    f1: 0.1",
            "line 3, decision.guardrail_tolerance.f1",
        ),
        ("metrics: {primary: f1, tracked: [f1]}", '"f1" is already the primary metric'),
        ("metrics: {primary: toxicity, lower_is_better: [toxicty]}", 'Did you mean "toxicity"?'),
        ("metrics: {ranges: {tone: [5, 1]}}", "metrics.ranges.tone: give the lowest score first"),
        ("dataset: a.csv\ndataset_splits: [test]", "line 2, dataset_splits: this applies only"),
        ("evaluators: [f1, f1]", '"f1" is listed twice'),
        ("behavior: {pairwise: {enabled: true}}", "needs a judge"),
    ],
)
def test_invalid_config_error_reports_line_key_and_fix(config_loader, text, expected):
    message = capture_usage_error(config_loader, text)
    assert "config.yaml line" in message
    assert expected in message
    assert "\n" not in message


def test_identifiers_stay_strings_and_params_keep_types(config_loader):
    config = config_loader(
        "dataset: langsmith:a\ndataset_version: 2026-03-01\nslice_by: [no, 007]\n"
        "candidate: {model: 4.10, params: {temperature: 0.70, stop: null, stream: false}}"
    ).config
    assert (config.dataset_version, config.slice_by) == ("2026-03-01", ["no", "007"])
    assert config.candidate.model == "4.10"
    assert config.candidate.params == {"temperature": 0.7, "stop": None, "stream": False}


def test_anchors_blank_sections_bom_and_crlf_are_parsed(config_loader):
    config = config_loader(
        "\ufeffbaseline: &arm {model: a, prompt: p}\r\ncandidate:\r\n  <<: *arm\r\n  model: b\r\n"
        "gates:\r\nmetrics:\r\n  guardrails:\r\n"
    ).config
    assert (config.candidate.model, config.candidate.prompt) == ("b", "p")
    assert config.gates.enabled_gates == []


def test_api_key_in_params_is_masked_after_load(config_loader):
    config_loader("candidate: {model: a, params: {extra_headers: {x-api-key: plain-config-value}}}")
    assert "plain-config-value" not in mask_registered_secrets("sent plain-config-value")


def test_only_default_config_path_may_be_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_project(Path("config.yaml"), required=False).config.dataset is None
    assert "upgrade-pipeline init" in capture_usage_error(load_project, Path("config.yaml"))
    assert "does not exist" in capture_usage_error(load_project, Path("gates.yaml"), required=False)
    assert "no config.yaml" in capture_usage_error(
        load_project, Path("other/config.yaml"), required=False
    )


def test_prices_are_keyed_by_model(config_loader, tmp_path):
    project = config_loader("")
    assert load_prices(project) == {}
    write_file(
        tmp_path / "pricing.yaml",
        "4.10: {input: 2, output: 8.0}\nllama:8b:\n  input: 0\n  output: 0",
    )
    assert {name: price.output for name, price in load_prices(project).items()} == {
        "4.10": 8.0,
        "llama:8b": 0.0,
    }


def test_invalid_price_reports_line_and_missing_pricing_file_is_rejected(config_loader, tmp_path):
    write_file(tmp_path / "pricing.yaml", "a:\n  input: 1\n  ouput: 2")
    assert 'line 3, a.ouput: unknown key. Did you mean "output"?' in capture_usage_error(
        load_prices, config_loader("")
    )
    assert 'Did you mean "pricing.yaml"?' in capture_usage_error(
        load_prices, config_loader("pricing_file: prices.yaml")
    )
