"""Synthetic recorded results whose metric is biased, and a simulated person to label them."""

import polars as pl

from tests.support.projects import run_command


def build_results(case_count=400, style="new"):
    """Return results where the metric passes every answer of the candidate, and 30% are wrong."""
    rows = [
        {
            "example_id": f"q{n}",
            "model": model,
            "question": f"What is {n} + {n}?",
            "answer": f"{wording} {'no idea' if is_wrong else 2 * n}",
            "correct": model == "new" or not is_wrong,
        }
        for n in range(case_count)
        for model, wording, is_wrong in (("old", "It is", n % 20 == 0), ("new", style, n % 10 < 3))
    ]
    return pl.DataFrame(rows)


def grade_answer(text):
    return "fail" if text.endswith("no idea") else "pass"


def fill_labels(rows):
    return rows.with_columns(label=pl.Series(map(grade_answer, rows["answer"])))


class LabelProject:
    """A directory with no config, in which recorded results are compared and labelled."""

    def __init__(self, root):
        self.root, self.sheet = root, root / "to_label.csv"

    def compare_results(self, results, *options):
        results.write_parquet(self.root / "results.parquet")
        models = "--baseline", "old", "--candidate", "new"
        return run_command("compare", self.root / "results.parquet", *models, "--json", *options)

    def export_rows(self, count):
        result = run_command("label", "export", "--count", count, "--out", self.sheet)
        assert result.code == 0, result.err
        return pl.read_csv(self.sheet, infer_schema=False)

    def import_rows(self, rows):
        rows.write_csv(self.sheet)
        return run_command("label", "import", self.sheet, "--json")


def get_primary(result):
    return result.json["candidates"][0]["metrics"][0]


def get_reasons(result):
    return {reason["code"]: reason for reason in result.json["candidates"][0]["reasons"]}
