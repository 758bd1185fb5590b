"""The terminal summary: verdict, reasons and next actions, on about one screen."""

import sys
from collections.abc import Callable, Iterator

from rich.console import Console, RenderableType
from rich.text import Text

from upgrade_pipeline.domain.findings import CandidateResult, Flip
from upgrade_pipeline.domain.patterns import Explanation
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.redaction import disable_workflow_commands
from upgrade_pipeline.reporting.escaping import replace_control_characters
from upgrade_pipeline.reporting.renderers.terminal.layout import (
    TONE_STYLES,
    add_indent,
    fit_table,
    layout_pairs,
    style_text,
)
from upgrade_pipeline.reporting.renderers.terminal.patterns import (
    render_explanation,
    render_top_patterns,
)
from upgrade_pipeline.reporting.views import (
    figures,
    headings,
    messages,
    next_actions,
    run_metadata,
    selection,
    tables,
)

Renderables = Iterator[RenderableType]
_ASCII_FALLBACKS = str.maketrans("−→×±✓✗·…", "->x~+x-.")
_MAX_FLAGGED_SLICES = 5
_MAX_REASONS = 12


def print_summary(report: Report) -> None:
    _print_renderables(lambda width: _render_summary(report, width))


def print_explanation(explanation: Explanation, report: Report) -> None:
    candidate = next(result for result in report.candidates if result.arm == explanation.arm)
    _print_renderables(lambda width: render_explanation(explanation, candidate, width))


def _print_renderables(render: Callable[[int], Renderables]) -> None:
    console = Console(highlight=False)
    with console.capture() as captured:
        for renderable in render(console.width):
            # Only commands are plain strings. `soft_wrap` keeps each on one line for copying.
            console.print(
                renderable, soft_wrap=isinstance(renderable, str), markup=False, emoji=False
            )
    summary = "".join(line.rstrip() + "\n" for line in captured.get().splitlines())
    if not console.encoding.startswith("utf"):
        summary = summary.translate(_ASCII_FALLBACKS).encode("ascii", "replace").decode()
    sys.stdout.write(disable_workflow_commands(summary))  # Wrapping starts new lines.


def _render_summary(report: Report, width: int) -> Renderables:
    verdict = headings.get_heading(report)
    headline = style_text(str(verdict), f"bold {TONE_STYLES[verdict.tone]}")
    yield Text.assemble(
        headline, style_text(f"  {report.project}, {run_metadata.format_scope(report)}", "dim")
    )
    if choice := selection.describe_choice(report):
        yield add_indent(style_text(choice, "bold"))
    yield add_indent(
        style_text(
            messages.get_headline(report) + messages.format_case_suffix(report.best.reasons[0])
        )
    )
    yield ""
    arms = {
        arm.arm: row
        for arm, row in zip(report.arms, tables.build_arms_table(report).rows, strict=True)
    }
    if report.objective:
        yield from _render_selection(report, width)
    else:
        yield layout_pairs(
            (style_text(arm, "dim"), style_text(row[1])) for arm, row in arms.items()
        )
    for candidate in selection.list_detailed_candidates(report):
        yield ""
        if len(report.candidates) > 1:
            name, _, label = arms[candidate.arm]
            yield Text.assemble(style_text(name, "bold"), "  ", style_text(label))
        yield from _render_findings(report, candidate, width)
    if calibration := report.calibration:
        yield style_text("\nMeasured noise", "bold")
        yield fit_table(tables.build_noise_table(calibration), width)
        yield add_indent(style_text(run_metadata.format_supported_margin(report)))
        yield "\n" + replace_control_characters(calibration.gates_yaml.rstrip())
    yield from _render_footer(report)


def _render_selection(report: Report, width: int) -> Renderables:
    yield fit_table(selection.build_candidates_table(report), width)
    yield add_indent(style_text(selection.describe_candidates_table(report), "dim"))
    if plot := selection.draw_interval_plot(report):
        yield ""
        yield add_indent(Text(replace_control_characters(plot), no_wrap=True, overflow="crop"))


def _render_findings(report: Report, candidate: CandidateResult, width: int) -> Renderables:
    is_recommended = candidate.arm == report.recommended
    if reasons := list(
        _render_reasons(
            candidate, messages.get_headline(report) if is_recommended else report.halted
        )
    ):
        yield layout_pairs(reasons, gap=1)
        yield ""
    yield fit_table(_build_estimates_table(candidate, include_all_metrics=is_recommended), width)
    yield ""
    yield layout_pairs(
        (style_text(name, "dim"), style_text(value)) for name, value in _list_totals(candidate)
    )
    if candidate.flips and candidate.flips[0].direction == "regressed":
        yield ""
        yield layout_pairs(_render_flip(candidate.flips[0], width))
    yield from render_top_patterns(candidate)


def _render_reasons(
    candidate: CandidateResult, headline: str | None
) -> Iterator[tuple[Text, Text]]:
    for reason in candidate.reasons[:_MAX_REASONS]:
        severity, cases = (
            messages.SEVERITY_LABELS[reason.severity],
            messages.format_case_suffix(reason),
        )
        if reason.message != headline:
            yield (
                style_text(severity.symbol, TONE_STYLES[severity.tone]),
                style_text(reason.message + cases),
            )
    if omitted := candidate.reasons[_MAX_REASONS:]:
        yield style_text("…"), style_text(f"and {len(omitted):,} more in the report.")


def _build_estimates_table(
    candidate: CandidateResult, *, include_all_metrics: bool
) -> tables.Table:
    """Return the metrics and flagged slices, with both arms' scores in one column to save width."""
    metrics = tables.build_metrics_table(candidate)
    rows = [
        row
        for metric, row in zip(candidate.metrics, metrics.rows, strict=True)
        if include_all_metrics or metric.role == "primary" or metric.status == "worse"
    ]
    for name, _, *estimate, status in tables.build_slices_table(candidate).rows[
        :_MAX_FLAGGED_SLICES
    ]:
        if status == tables.FLAGGED_LABEL:
            noise_cells = [""] if "Noise" in metrics.headers else []
            rows.append((f"slice {name}", "", *estimate, *noise_cells, status))
    merged: list[tables.Row] = [(*row[:2], f"{row[2]} → {row[3]}", *row[4:]) for row in rows]
    headers = (*metrics.headers[:2], "Before → after", *metrics.headers[4:])
    return tables.Table(headers, merged, range(2, len(headers) - 1))


def _list_totals(candidate: CandidateResult) -> Iterator[tuple[str, str]]:
    costs = (
        f"{value_change} {value_change.name.removeprefix('Cost ')}"
        for value_change in figures.list_cost_changes(candidate)
    )
    yield "Cost", ", ".join(costs)
    if latencies := list(figures.list_latency_changes(candidate)):
        p50, p95 = latencies
        yield "Latency", f"p50 {p50._replace(annotation='')}, p95 {p95}"
    if gates := candidate.gates:
        yield "Gates", f"{sum(gate.passed for gate in gates)} of {len(gates)} passed"
    if candidate.flips:
        yield "Flips", run_metadata.format_flip_counts(candidate)


def _render_flip(flip: Flip, width: int) -> Iterator[tuple[Text, Text]]:
    yield style_text("First flip", "dim"), style_text(flip.example_id)
    for name, value in (
        ("  input", run_metadata.format_json_fields(flip.inputs)),
        ("  baseline", flip.baseline_answer),
        ("  candidate", flip.candidate_answer or flip.comment),
        ("  tools", flip.first_difference),
    ):
        if value:
            line = messages.truncate_middle(" ".join(value.split()), max(2 * (width - 25), 40))
            yield style_text(name, "dim"), style_text(line)


def _render_footer(report: Report) -> Renderables:
    yield style_text("\nNext", "bold")
    for action in next_actions.list_next_actions(report):
        yield add_indent(style_text(action.text))
        if action.command:
            yield "    " + replace_control_characters(action.command)
    yield ""
    for notice in run_metadata.list_notices(report):
        yield style_text(notice)
    if spend_text := run_metadata.format_spend(report):
        yield style_text(f"This run: {spend_text}.", "dim")
    yield style_text(f"Limits: {messages.format_limitations(report)}", "dim")
