import polars as pl
import pytest

from tests.support.labels import build_results, fill_labels
from tests.support.projects import run_command


@pytest.mark.parametrize(
    ("lenient_models", "is_flagged"), [(["new"], True), (["old", "new"], False)]
)
def test_warning_needs_a_bias_that_differs_by_arm(tmp_path, lenient_models, is_flagged):
    rows = fill_labels(build_results(200, style="It is").filter(model="new"))
    rows = pl.concat([rows, rows.with_columns(model=pl.lit("old"))])
    is_passed = pl.col("model").is_in(lenient_models) | (pl.col("label") == "pass")
    rows.with_columns(judge=is_passed).write_csv(path := tmp_path / "labels.csv")

    (judge,) = run_command("judge-check", path, "--json").json["judges"]
    biases = {arm["arm"]: arm["bias"] for arm in judge["arms"]}
    assert biases == {"new": 0.3, "old": 0 if is_flagged else 0.3}
    assert len(judge["bias_differences"]) == is_flagged
    output = run_command("judge-check", path).out
    assert "new, 200 rows: agreement 70.0%" in output
    assert ("favours new over old by 30.0 points" in output) == is_flagged
