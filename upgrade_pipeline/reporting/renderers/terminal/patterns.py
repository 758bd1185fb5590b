"""Patterns in the terminal: in brief for a summary, and with their examples for `explain`."""

from collections.abc import Iterator

from rich.console import RenderableType

from upgrade_pipeline.domain.findings import CandidateResult
from upgrade_pipeline.domain.patterns import Explanation, Pattern, PatternExample
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.reporting.renderers.terminal.layout import (
    add_indent,
    layout_pairs,
    style_text,
)
from upgrade_pipeline.reporting.views import messages, patterns, run_metadata


def render_top_patterns(candidate: CandidateResult) -> Iterator[RenderableType]:
    if candidate.patterns:
        yield style_text(f"\n{patterns.TITLE}", "bold")
    for pattern in candidate.patterns:
        yield add_indent(style_text(f"{pattern.description}: {patterns.format_share(pattern)}."))


def render_explanation(
    explanation: Explanation, candidate: CandidateResult, width: int
) -> Iterator[RenderableType]:
    yield style_text(
        f"{explanation.arm}: {explanation.regressed_count:,} of "
        f"{format_count(explanation.case_count, 'case')} regressed on {explanation.metric} in "
        f"comparison {explanation.comparison_id}.",
        "bold",
    )
    for number, pattern in enumerate(explanation.patterns, 1):
        yield from _render_pattern(number, pattern, candidate, width)
    if explanation.patterns:
        yield style_text(f"\n{patterns.CAVEAT}", "dim")
    elif explanation.regressed_count:
        yield style_text(
            "No pattern stands out from chance: the regressions are spread evenly over what was "
            "searched, or are too few to tell."
        )
    if candidate.stopped_early:
        yield style_text("The run stopped early. `run --full` gives the search more cases.")


def _render_pattern(
    number: int, pattern: Pattern, candidate: CandidateResult, width: int
) -> Iterator[RenderableType]:
    yield style_text(f"\n{number}. {pattern.description}", "bold")
    yield add_indent(style_text(patterns.format_figures(pattern, candidate)))
    for example in pattern.examples:
        yield ""
        yield layout_pairs(
            (style_text(name, "dim"), style_text(text))
            for name, text in _list_example_lines(example, width)
        )


def _list_example_lines(example: PatternExample, width: int) -> Iterator[tuple[str, str]]:
    yield "case", example.example_id
    for name, text in (
        ("input", run_metadata.format_json_fields(example.inputs) or None),
        ("baseline", example.baseline_answer),
        ("candidate", example.candidate_answer),
    ):
        if text is not None:
            line = " ".join(text.split()) or "(empty)"
            yield name, messages.truncate_middle(line, max(2 * (width - 25), 40))
