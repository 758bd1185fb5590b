"""Formatting of numbers and lists, shared by verdict reasons and reports."""

import json
import math
import re
from collections.abc import Sequence

UNKNOWN = "unknown"
_UNSAFE_JSON_TEXT = re.compile(r"[^\x00-\x7e]+|#(?=#\w*\[)")


def _format_signed(value: float, decimal_places: int) -> str:
    text = f"{abs(value):,.{decimal_places}f}"
    if not text.strip("0.,"):
        return text
    return ("−" if value < 0 else "+") + text


def format_score(value: float | None, *, unit_range: bool = True) -> str:
    """Format the mean score `value`: as a percentage if `unit_range`, else as a plain number."""
    if value is None:
        return UNKNOWN
    return f"{value:.1%}" if unit_range else f"{value:,.2f}"


def format_delta(value: float | None, *, unit_range: bool = True) -> str:
    """Format the signed score difference `value`, in percentage points if `unit_range`."""
    if value is None:
        return UNKNOWN
    return _format_signed(value * 100, 1) if unit_range else _format_signed(value, 2)


def format_points(value: float, *, unit_range: bool = True) -> str:
    """Format the magnitude of the difference `value`, for use in a sentence."""
    return f"{abs(value) * 100:.1f} points" if unit_range else f"{abs(value):,.2f}"


def format_signed_points(value: float, *, unit_range: bool = True) -> str:
    """Format the difference `value` with its sign and unit, as every margin is displayed."""
    return format_delta(value, unit_range=unit_range) + (" points" if unit_range else "")


def format_confidence(level: float) -> str:
    """Format the confidence `level` as a short percentage, rounding down."""
    error_percent = round(100 * (1 - level), 8)
    unit = 10.0 ** min(math.floor(math.log10(error_percent)), -1)
    return f"{100 - math.ceil(round(error_percent / unit, 6)) * unit:.8g}%"


def format_interval(bounds: tuple[float, float] | None, *, unit_range: bool = True) -> str:
    if bounds is None:
        return UNKNOWN
    return " to ".join(format_delta(bound, unit_range=unit_range) for bound in bounds)


def format_relative_change(ratio: float | None) -> str:
    """Format `ratio` as a signed percentage, such as +17%."""
    return UNKNOWN if ratio is None else _format_signed(ratio * 100, 0) + "%"


def format_usd(amount_usd: float | None) -> str:
    if amount_usd is None:
        return UNKNOWN
    if amount_usd >= 100:
        return f"${amount_usd:,.0f}"
    if amount_usd >= 0.1 or amount_usd == 0:
        return f"${amount_usd:.2f}"
    return "$" + f"{float(f'{amount_usd:.3g}'):.9f}".rstrip("0")


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 0.001:
        return "<1 ms"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def format_age(seconds: float) -> str:
    """Format `seconds` in the largest of days, hours and minutes that fits, as at least 1."""
    for unit, unit_s in (("day", 86_400), ("hour", 3600)):
        if seconds >= unit_s:
            return format_count(round(seconds / unit_s), unit)
    return format_count(max(round(seconds / 60), 1), "minute")


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_list(names: Sequence[str], max_items: int = 5) -> str:
    """Join the first `max_items` of `names` with commas, and append the count of the rest."""
    suffix = f" and {len(names) - max_items:,} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + suffix


def format_integer(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def format_remaining_time(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_config_number(value: float) -> str:
    """Format `value` as it would be written in the config file."""
    return f"{value:g}"


def escape_json(document: str) -> str:
    """Return the JSON `document` as ASCII, which no console or CI runner misreads."""
    return _UNSAFE_JSON_TEXT.sub(
        lambda match: "\\u0023" if match[0] == "#" else json.dumps(match[0])[1:-1], document
    )


def format_plain_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Format `rows` in padded columns. `alignments` has a "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    )
