"""Escaping of user-supplied text for each output format."""

import html
import re
from urllib.parse import quote

import orjson
import polars as pl

from upgrade_pipeline.redaction import disable_workflow_commands

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
# An underscore inside a word is plain text, and so is a dollar sign that starts an amount.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|\$(?!\d)|^[#+-](?=[#\s])")
# GitHub detects mentions, issue numbers and links after rendering, so backslash escapes do not
# disable them.
_GITHUB_REFERENCE = re.compile(r"(?i)((?<![a-z0-9])@|(?:#|\bgh-)(?=\d)|:(?=//)|\bwww(?=\.))")
_ZERO_WIDTH_SPACE = "&#8203;"


def replace_control_characters(text: str) -> str:
    """Replace the control characters and CI commands in `text`, which a log would interpret."""
    return disable_workflow_commands(_CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n")))


def escape_markdown(text: str) -> str:
    """Return `text` as one line of literal Markdown, safe in a table cell and without mentions."""
    text = _MARKDOWN_SYNTAX.sub(
        r"\\\g<0>", html.escape(replace_control_characters(text), quote=False)
    )
    return _GITHUB_REFERENCE.sub(rf"\1{_ZERO_WIDTH_SPACE}", text).replace("\n", "<br>")


def sanitize_url(url: str | None) -> str | None:
    """Return `url` percent-encoded if it is HTTP(S), else None: `javascript:` can run code."""
    if url and url.startswith(("https://", "http://")):
        return quote(url, safe=":/?#&=%+,;")
    return None


def encode_script_json(value: object) -> bytes:
    """Serialize `value` as JSON that cannot close the enclosing script element."""
    return orjson.dumps(value).replace(b"<", b"\\u003c")


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix an apostrophe where a spreadsheet would evaluate `text`. Numbers are unchanged."""
    is_formula = text.str.contains(r"^(\s*[=+@-]|[\t\r])") & ~text.str.contains(r"^-\d+(\.\d+)?$")
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)
