"""The report as a pull-request comment."""

import re
from functools import cache
from typing import NamedTuple

from jinja2 import Environment
from markupsafe import Markup

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.reporting.escaping import escape_markdown, replace_control_characters
from upgrade_pipeline.reporting.templating import create_environment

GITHUB_COMMENT_LIMIT = 65_536


class DetailLevel(NamedTuple):
    """Limits on rows per table, flips per arm and characters per answer."""

    max_rows: int
    max_flips: int
    max_characters: int


_DETAIL_LEVELS = (DetailLevel(50, 20, 400), DetailLevel(20, 8, 200), DetailLevel(6, 2, 100), None)


def render_markdown(report: Report, *, max_bytes: int = GITHUB_COMMENT_LIMIT) -> str:
    """Render `report` at the highest detail level that fits `max_bytes`, noting omissions."""
    template = _get_markdown_environment().get_template("report.md.j2")
    for detail in _DETAIL_LEVELS:
        text = template.render(report=report, detail=detail, format_code_block=_format_code_block)
        if len(text.encode()) <= max_bytes:
            break
    return text.encode()[:max_bytes].decode(errors="ignore")


@cache
def _get_markdown_environment() -> Environment:
    def escape_value(value: object) -> Markup:
        return value if isinstance(value, Markup) else Markup(escape_markdown(str(value)))

    return create_environment(finalize=escape_value)


def _format_code_block(text: str, language: str) -> Markup:
    fence = "`" * max(len(backticks) + 1 for backticks in ["``", *re.findall("`+", text)])
    return Markup(f"{fence}{language}\n{replace_control_characters(text.rstrip())}\n{fence}")
