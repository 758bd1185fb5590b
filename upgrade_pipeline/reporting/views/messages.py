"""Verdict labels and message text shared by all report formats."""

import re
from typing import Literal, NamedTuple

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.findings import CandidateResult, MetricResult, Reason, Verdict
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.report import Report

Tone = Literal["good", "warn", "bad", "plain"]
TONE_SYMBOLS: dict[Tone, str] = {"good": "✓", "warn": "!", "bad": "✗", "plain": "·"}


class Label(NamedTuple):
    """A status. Its text and symbol convey the meaning without relying on colour."""

    text: str
    tone: Tone = "plain"

    @property
    def symbol(self) -> str:
        return TONE_SYMBOLS[self.tone]

    def __str__(self) -> str:
        return self.text if self.tone == "plain" else f"{self.symbol} {self.text}"


VERDICT_LABELS: dict[Verdict, Label] = {
    "ship": Label("Ship", "good"),
    "ship_with_caveats": Label("Ship with caveats", "warn"),
    "dont_ship": Label("Don't ship", "bad"),
    "incomplete": Label("No verdict", "warn"),
    "not_run": Label("Not run"),
}
SEVERITY_LABELS = {
    "block": Label("Blocks", "bad"),
    "caveat": Label("Caveat", "warn"),
    "info": Label("Note"),
}
MAX_HTML_TABLE_ROWS = 200
SLICE_CAVEAT = "With many slices, some stand out by chance. Small slices are directional only."


def truncate_end(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[:max_length].rstrip() + "…"


def truncate_middle(text: str | None, max_length: int) -> str:
    """Shorten `text` to about `max_length`, keeping its end, which often has the conclusion."""
    if text is None or len(text) <= max_length:
        return text or ""
    tail_length = max_length // 3
    head = re.sub(r"\s+\S{0,20}\Z", "", text[: max_length - tail_length])
    tail = re.sub(r"\A\S{0,20}\s+", "", text[-tail_length:])
    return f"{head} … {tail}"


def extract_first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) (?=[A-Z])", text, maxsplit=1)[0]


def format_model_and_prompt(arm: Arm | CandidateResult) -> str:
    return arm.model + (f" with {arm.prompt}" if arm.prompt else "")


def format_metric_title(metric: MetricResult) -> str:
    return metric.name + (" (lower is better)" if metric.lower_is_better else "")


def format_case_suffix(reason: Reason) -> str:
    """Return a suffix that lists `reason.cases`, or "" if `reason.message` already lists them."""
    if not reason.cases or reason.lists_cases:
        return ""
    return f" Cases: {formatting.format_list(reason.cases)}."


def get_headline(report: Report) -> str:
    """Return the sentence displayed beside the verdict."""
    return report.halted or report.best.reasons[0].message


def format_limitations(report: Report) -> str:
    if report.verdict == "incomplete":
        return "There is no verdict, so this report supports no claim about the candidate."
    metrics = formatting.format_list([metric.name for metric in report.best.metrics])
    judge = f" with this judge ({report.judge.model})" if report.judge else ""
    tested_count = report.best.metrics[0].n
    tested = formatting.format_count(tested_count, "example") + " tested"
    if tested_count < report.examples:
        tested += f", of {report.examples:,}"
    return (
        f"This holds for this dataset ({tested}) and these metrics ({metrics}){judge} only. It is "
        "no substitute for watching production."
    )
