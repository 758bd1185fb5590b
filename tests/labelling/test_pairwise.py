import polars as pl

from tests.comparison.test_pairwise import prefer_longer_answer
from tests.support.judging import build_judge_config
from tests.support.labels import get_primary, get_reasons
from tests.support.projects import Workspace
from tests.support.provider import ProviderServer


def test_people_overturn_a_judge_that_prefers_long_answers(tmp_path):
    with ProviderServer(prefer_longer_answer) as server:
        workspace = Workspace(
            tmp_path,
            cases=60,
            app="def run(inputs, model, prompt):\n    return {'answer': model}",
            baseline={"model": "verbose"},
            candidate={"model": "terse"},
            evaluators=[],
            repeats=1,
            judge=build_judge_config(server),
            metrics={"primary": "pairwise"},
        )
        assert workspace.run_command("run").code == 20
    sheet = tmp_path / "pairs.csv"
    workspace.run_command("label", "export", "--count", 40, "--out", sheet)
    rows = pl.read_csv(sheet)
    assert (rows.height, set(rows["answer_1"])) == (40, {"verbose", "terse"})
    rows.with_columns(label=pl.when(answer_1="terse").then(1).otherwise(2)).write_csv(sheet)

    result = workspace.run_command("label", "import", sheet, "--json")
    primary = get_primary(result)
    assert (primary["uncorrected_delta"], primary["delta"], primary["candidate"]) == (-0.5, 0.5, 1)
    assert "primary_better" in get_reasons(result)
    assert result.code != 20
