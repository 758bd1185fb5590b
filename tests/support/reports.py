"""Report builders with literal values, so that a snapshot changes only if the rendering does."""

import json
from datetime import UTC, datetime
from html.parser import HTMLParser

import polars as pl

from upgrade_pipeline import Report
from upgrade_pipeline.domain.case import Case, build_cases_frame
from upgrade_pipeline.domain.findings import (
    Advice,
    Behavior,
    CandidateResult,
    Cost,
    Flip,
    Latency,
    Measure,
    MetricResult,
    Reason,
    SliceResult,
)
from upgrade_pipeline.domain.gates import Calibration, GateResult, UnstableCase
from upgrade_pipeline.domain.provenance import Arm, CallCounts, EarlyStop, Halt, JudgeInfo, Spend
from upgrade_pipeline.domain.results import CALLS, SCORES, Results, conform_to_schema

INJECTION_TEXT = (
    "=1+1 </table></script><script>alert(1)</script> | ``` @team <img src=x> *a* [b](c) <!--"
)
ARMS = [
    Arm(arm="baseline", model="large-1", prompt="prompts/answer@v1"),
    Arm(arm="candidate", model="small-2", prompt="prompts/answer@v1", params={"max_tokens": 800}),
    Arm(arm="adapted_candidate", model="small-2", prompt="prompts/answer@v2"),
]


def build_metric(**overrides):
    fields = {
        "name": "correct",
        "role": "primary",
        "n": 40,
        "baseline": 0.9,
        "candidate": 0.905,
        "delta": 0.005,
        "ci": (-0.012, 0.021),
        "noise_floor": 0.008,
        "mde": 0.018,
        "improved": 1,
        "regressed": 0,
        "p_value": 1.0,
        "status": "within_noise",
        "margin": -0.02,
        "pass_fail": True,
    }
    return MetricResult(**fields | overrides)


def build_flip(case_id="case-03", **overrides):
    fields = {
        "example_id": case_id,
        "direction": "regressed",
        "hard": True,
        "metric": "correct",
        "baseline_pass_rate": 1.0,
        "candidate_pass_rate": 0.0,
        "slices": ["refunds"],
        "inputs": json.dumps({"question": "How long does a refund take?"}),
        "baseline_answer": "A refund takes five days.",
        "candidate_answer": "A refund takes thirty days.",
        "comment": "The policy says five days.",
        "candidate_trace_url": "https://traces.example/run/7",
    }
    return Flip(**fields | overrides)


def build_slice_result(name="billing", **overrides):
    fields = {"name": name, "n": 20, "baseline": 0.9, "candidate": 0.91, "delta": 0.01}
    return SliceResult(**fields | {"ci": (-0.02, 0.04), "flagged": False} | overrides)


def build_primary_reason(severity, code, message):
    return Reason(code=code, severity=severity, message=message, metric="correct")


def build_candidate(**overrides):
    tone = {"name": "tone", "role": "tracked", "range": (1.0, 5.0), "pass_fail": False}
    tone |= {"baseline": 4.1, "candidate": 4.3, "delta": 0.2, "ci": (0.1, 0.3), "margin": None}
    tone |= {"noise_floor": 0.05, "mde": 0.14, "p_value": None, "status": "better"}
    fields = {
        "arm": "candidate",
        "model": "small-2",
        "prompt": "prompts/answer@v1",
        "verdict": "ship",
        "reasons": [
            build_primary_reason(
                "info", "primary_holds", "Non-inferior: correct rose by 0.5 points."
            )
        ],
        "metrics": [build_metric(), build_metric(**tone)],
        "slices": [build_slice_result(), build_slice_result("refunds")],
        "cost": Cost(
            baseline_per_query=0.00368,
            candidate_per_query=0.00306,
            baseline_monthly=442,
            candidate_monthly=367,
            change=-0.17,
        ),
        "latency": Latency(
            baseline_p50=0.8,
            baseline_p95=2.1,
            candidate_p50=0.5,
            candidate_p95=1.4,
            comparable=True,
        ),
        "behavior": Behavior(
            median_length=Measure(baseline=210, candidate=190),
            error_rate=Measure(baseline=0, candidate=0),
        ),
    }
    return CandidateResult(**fields | overrides)


def build_blocked_candidate(**overrides):
    regressed_metric = {"candidate": 0.8, "delta": -0.1, "ci": (-0.16, -0.04), "status": "worse"}
    regressed_slice = {"candidate": 0.69, "delta": -0.21, "ci": (-0.33, -0.09), "flagged": True}
    flip_message = "1 case went from always passing to always failing."
    fields = {
        "verdict": "dont_ship",
        "reasons": [
            build_primary_reason(
                "block", "primary_worse", "Significantly worse: correct fell by 10.0 points."
            ),
            Reason.create_block("gate_flips", flip_message, ["case-03"]),
            Reason.create_caveat("slice_regressed", "The refunds slice fell by 21.0 points."),
        ],
        "metrics": [build_metric(**regressed_metric, improved=0, regressed=1, p_value=0.0004)],
        "slices": [build_slice_result(), build_slice_result("refunds", **regressed_slice)],
        "flips": [build_flip()],
        "gates": [
            GateResult(name="min_pass", passed=True, message="80.0% pass, and 75.0% must."),
            GateResult(name="flips", passed=False, message=flip_message, cases=["case-03"]),
        ],
        "unstable": [
            UnstableCase(example_id="case-05", baseline_pass_rate=1, candidate_pass_rate=0.5)
        ],
    }
    return build_candidate(**fields | overrides)


def build_report(*candidates, **overrides):
    """Build a report that recommends the last of `candidates`."""
    candidates = candidates or (build_candidate(),)
    fields = {
        "comparison_id": "20260301-093000-000-ab12",
        "created_at": datetime(2026, 3, 1, 9, 30, tzinfo=UTC),
        "project": "support-bot",
        "dataset": "cases.jsonl",
        "dataset_version": "0f3a9c11d2e4",
        "examples": 40,
        "repeats": 2,
        "monthly_queries": 120_000,
        "arms": ARMS[: len(candidates) + 1],
        "judge": JudgeInfo(provider="anthropic", model="judge-2026-01", fingerprint="77aa01"),
        "calls": CallCounts(planned=160, target=120, judge=64, cached=40),
        "spend": Spend(target_usd=0.41, judge_usd=0.12),
        "verdict": candidates[-1].verdict,
        "recommended": candidates[-1].arm,
        "candidates": list(candidates),
    }
    return Report(**fields | overrides)


def build_scenarios():
    advice = Advice(
        helps="examples",
        more_examples=260,
        more_repeats=None,
        cost_usd=5.2,
        supported_margin=-0.06,
        message="About 260 more examples ($5.20) would settle it.",
    )
    too_small = build_primary_reason(
        "caveat", "too_small", "The set is too small to show non-inferiority."
    )
    adapted = build_candidate(arm="adapted_candidate", prompt="prompts/answer@v2")
    early_stop = EarlyStop(examples_seen=24, examples=40, calls_used=60, calls_left=100)
    null_fields = dict.fromkeys(["baseline", "candidate", "delta", "ci", "noise_floor", "mde"])
    unmeasured = build_metric(**null_fields, n=0, improved=0, p_value=None, status="not_measured")
    outage_message = "The provider answered 503 for half of the calls."
    halted_candidate = CandidateResult(
        arm="candidate",
        model="small-2",
        prompt="prompts/answer@v1",
        verdict="incomplete",
        reasons=[Reason.create_info("halted", outage_message)],
        metrics=[unmeasured],
    )
    calibration = Calibration(
        overall_noise=0.011,
        slice_noise={"billing": 0.02},
        supported_margin=-0.03,
        gates_yaml="gates:\n  max_drop: 0.02\n",
    )
    return {
        "ship": build_report(),
        "ship_with_caveats": build_report(
            build_candidate(verdict="ship_with_caveats", reasons=[too_small], advice=advice)
        ),
        "dont_ship": build_report(build_blocked_candidate(), deleted_cases=["case-99"]),
        "two_candidates": build_report(build_blocked_candidate(), adapted),
        "early_stop": build_report(
            build_blocked_candidate(gates=[], reasons=build_blocked_candidate().reasons[::2]),
            early_stop=early_stop,
            stopped_early=True,
        ),
        "incomplete": build_report(
            halted_candidate, halt=Halt(reason="outage", message=outage_message)
        ),
        "unknown_prices": build_report(
            build_candidate(cost=Cost(baseline_per_query=0.00368, baseline_monthly=442)),
            spend=Spend(),
        ),
        "aa": build_report(kind="aa", calibration=calibration),
    }


def build_results(report, *, question=None, answer=None):
    """Build results consistent with the flips of `report`.

    `question` and `answer`, if given, replace every question and answer text.
    """
    flips = {
        (candidate_result.arm, flip_result.example_id)
        for candidate_result in report.candidates
        for flip_result in candidate_result.flips
    }
    case_ids = [f"case-{index:02}" for index in range(report.examples)]
    cases = [
        Case(
            case_id,
            {"question": question or f"How long does refund number {index} take?"},
            {"answer": "five days"},
            slices=["refunds" if index % 2 else "billing"],
        )
        for index, case_id in enumerate(case_ids)
    ]
    calls, scores = [], []
    for arm in (arm_info.arm for arm_info in report.arms):
        for index, case_id in enumerate(case_ids):
            for repeat in range(report.repeats):
                failed = (arm, case_id) in flips or (arm, index, repeat) == ("candidate", 5, 1)
                key = {"arm": arm, "example_id": case_id, "repeat": repeat}
                text = answer or f"A refund takes {'thirty' if failed else 'five'} days."
                call = {"status": "ok", "answer": text, "length": len(text) + index}
                call |= {"latency_s": 0.4 + index / 50, "cost_usd": 0.003}
                calls.append(key | call | {"trace_url": f"https://traces.example/{arm}/{index}"})
                score = {"metric": "correct", "score": float(not failed), "status": "scored"}
                comment = "The policy says five days." if failed else None
                scores.append(key | score | {"pass_fail": True, "comment": comment})
    return Results(
        build_cases_frame(cases),
        conform_to_schema(pl.DataFrame(calls), CALLS),
        conform_to_schema(pl.DataFrame(scores, infer_schema_length=None), SCORES),
    )


def build_injected_comparison(text=INJECTION_TEXT):
    """Build a report and its results with `text` in every user-controlled field."""
    texts = dict.fromkeys(["baseline_answer", "candidate_answer", "comment", "metric"], text)
    blocked_candidate = build_blocked_candidate(
        model=text,
        reasons=[Reason.create_block("gate_flips", text, [text])],
        metrics=[build_metric(name=text)],
        slices=[build_slice_result(text)],
        gates=[GateResult(name="flips", passed=False, message=text)],
        flips=[
            build_flip(**texts, inputs=json.dumps({"question": text})),
            build_flip(text, direction="improved", slices=[text]),
        ],
    )
    arms = [ARMS[0], Arm(arm="candidate", model=text, params={"stop": text})]
    injected_report = build_report(blocked_candidate, project=text, notes=[text], arms=arms)
    injected_results = build_results(injected_report, question=text, answer=text)
    scores = injected_results.scores.with_columns(metric=pl.lit(text), comment=pl.lit(text))
    return injected_report, Results(injected_results.cases, injected_results.calls, scores)


class ParsedPage(HTMLParser):
    """An HTML page parsed without JavaScript: its tags, links and visible text by line."""

    BLOCK_TAGS = frozenset(
        {"p", "tr", "li", "h1", "h2", "h3", "h4", "dt", "summary", "div", "figure", "article"}
    )
    HIDDEN_TAGS = ("style", "script", "svg", "title")

    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self._parts, self._hidden_depth = [], [], [], 0
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        self._hidden_depth += tag in self.HIDDEN_TAGS
        self._parts.append("\n" if tag in self.BLOCK_TAGS else " ")

    def handle_endtag(self, tag):
        self._hidden_depth -= tag in self.HIDDEN_TAGS

    def handle_data(self, data):
        if not self._hidden_depth:
            self._parts.append(data.replace("\n", " "))

    @property
    def text(self):
        lines = (" ".join(line.split()) for line in "".join(self._parts).splitlines())
        return "".join(f"{line}\n" for line in lines if line)
