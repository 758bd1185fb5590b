"""Comparisons encoded as one symbol per repeat, for tests of gates, sign-offs and promotion."""

import json
from datetime import UTC, datetime

import polars as pl
import yaml

from tests.support.projects import run_command
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.provenance import Arm, Provenance
from upgrade_pipeline.domain.results import CALLS, CASES, SCORES, Results, conform_to_schema

# Maps a repeat's symbol to its call status, score status and score.
OUTCOME_SYMBOLS = {
    "1": ("ok", "scored", 1.0),
    "0": ("ok", "scored", 0.0),
    "R": ("ok", "scored", 1.0),  # passes now, and raised on an earlier run
    "r": ("ok", "scored", 0.0),  # fails now, and raised on an earlier run
    "x": ("failed", None, None),
    "?": ("missing", None, None),
    "e": ("ok", "error", None),
    "n": ("ok", "scored", float("nan")),
    "-": ("ok", "not_applicable", None),
}


def build_results(cases, filler=100):
    """Build results from `cases`, which maps "slice/name" to "baseline symbols>candidate symbols".

    `filler` is the number of additional cases that always pass.
    """
    cases = cases | {f"rest/{n}": "111>111" for n in range(filler)}
    calls, scores = [], []
    for name, encoded_arms in cases.items():
        for arm, symbols in zip(("baseline", "candidate"), encoded_arms.split(">"), strict=True):
            for repeat, symbol in enumerate(symbols):
                call_status, status, score = OUTCOME_SYMBOLS[symbol]
                key = {"arm": arm, "example_id": name, "repeat": repeat}
                calls.append(key | {"status": call_status, "raised_before": symbol in "Rr"})
                if status:
                    score_fields = {
                        "metric": "ok",
                        "score": score,
                        "status": status,
                        "pass_fail": True,
                    }
                    scores.append(key | score_fields)
    rows = [{"example_id": n, "case_hash": n, "slices": [n.split("/")[0]]} for n in cases]
    return Results(
        conform_to_schema(pl.DataFrame(rows), CASES),
        conform_to_schema(pl.DataFrame(calls), CALLS),
        pl.from_dicts(scores, schema=SCORES),
    )


def build_gated_report(cases, filler=100, kind="run", **gates):
    """Return the report for `cases` under `gates`."""
    arms = [Arm(arm=name, model=name, fingerprint=name) for name in ("baseline", "candidate")]
    provenance = Provenance(
        comparison_id="test",
        created_at=datetime(2026, 1, 1, tzinfo=UTC),
        kind=kind,
        project="test",
        dataset_version="v1",
        arms=arms,
    )
    policy = Policy(metrics={"primary": "ok"}, gates=gates)
    return build_report(build_results(cases, filler), policy, provenance)


def evaluate_gate(cases, filler=100, **gate_config):
    (gate_result,) = build_gated_report(cases, filler, **gate_config).best.gates
    return gate_result


class RecordedProject:
    """A project that only compares files of id, category and pass_rate."""

    def __init__(self, root, **config):
        self.root = root
        self.write_config(**config)

    def write_config(self, **config):
        document = {"metrics": {"primary": "pass_rate"}} | config
        (self.root / "config.yaml").write_text(yaml.safe_dump(document))

    def run_command(self, *arguments):
        return run_command(*arguments, "--config", self.root / "config.yaml")

    def run_compare(self, baseline, candidate):
        """Compare `baseline` and `candidate`, which map "category/name" to a pass rate or row
        fields.
        """
        for name, pass_rates in (("old", baseline), ("new", candidate)):
            rows = [
                {"id": case, "category": case.split("/")[0]}
                | (value if isinstance(value, dict) else {"pass_rate": value})
                for case, value in pass_rates.items()
            ]
            (self.root / f"{name}.jsonl").write_text(
                "".join(json.dumps(row) + "\n" for row in rows)
            )
        return self.run_command(
            "compare", self.root / "old.jsonl", self.root / "new.jsonl", "--json"
        )

    def run_accept(self, *arguments):
        return self.run_command("accept", *arguments, "--by", "release-owner", "--reason", "Agreed")


def build_pass_rates(count, failing=0):
    """Return pass rates for `count` cases, of which the first `failing` always fail."""
    return {f"routine/{n}": float(n >= failing) for n in range(count)}


def get_reasons_by_code(outcome, severity):
    all_reasons = outcome.json["candidates"][0]["reasons"]
    return {reason["code"]: reason for reason in all_reasons if reason["severity"] == severity}
