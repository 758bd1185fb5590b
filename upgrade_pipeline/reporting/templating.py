"""The Jinja environment shared by the templates of all formats."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from upgrade_pipeline import formatting
from upgrade_pipeline.reporting import escaping
from upgrade_pipeline.reporting.views import (
    figures,
    headings,
    messages,
    next_actions,
    patterns,
    run_metadata,
    selection,
    tables,
)

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def create_environment(finalize: Callable[[Any], Any] | None = None) -> Environment:
    """Create an environment with autoescaping, since most rendered values are user-supplied."""
    jinja = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        # Compiling is slower than rendering, so cache the bytecode in the temporary directory.
        bytecode_cache=FileSystemBytecodeCache(),
        autoescape=True,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.globals.update(
        escaping=escaping,
        run_metadata=run_metadata,
        figures=figures,
        formatting=formatting,
        next_actions=next_actions,
        patterns=patterns,
        tables=tables,
        messages=messages,
        headings=headings,
        selection=selection,
    )
    return jinja


def render_html(template_name: str, **context: Any) -> str:
    return (
        _get_html_environment()
        .get_template(template_name)
        .render(read_asset=_read_asset, **context)
    )


_get_html_environment = cache(create_environment)


def _read_asset(file_name: str) -> Markup:
    """Return the bundled style sheet or script `file_name` verbatim, without compiling it."""
    return Markup((TEMPLATE_DIRECTORY / file_name).read_text(encoding="utf-8"))
