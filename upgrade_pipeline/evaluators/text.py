"""Text normalization and tokenization for any script. A number is one token."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

_GROUP_SEPARATORS = ",'’\u00a0\u2009\u202f"
_NUMBER = rf"""
    (?: (?<![\w)\]%-]) - [$€£¥₹]? )?                         # a sign, but not the dash in 3-5
    (?: (?<![\d,\[]) \d+ (?:\.\d{{3}})* , \d+ (?![,.]?\d)    # 1,5 but not the list 1,2,3
      | (?: \d+ | (?<![\w.]) \.\d+ )
        (?: [./:]\d+ | [{_GROUP_SEPARATORS}] (?:\d\d,)* \d{{3}} (?!\d) )*
    ) (?: [eE][-+]?\d+ )?
"""
_NUMBER_PATTERN = re.compile(rf"(?=[-.\d]) {_NUMBER}", re.VERBOSE)
_NUMBER_INTERIOR_PATTERN = re.compile(rf"[-+$€£¥₹./:eE\d{_GROUP_SEPARATORS}]{{2}}")
_GROUPED_NUMBER_PATTERN = re.compile(
    rf"-?[1-9]\d{{0,2}}(?:[{_GROUP_SEPARATORS}]\d{{3}})+(?:\.\d+)?"
)
_DECIMAL_PATTERN = re.compile(r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?")
_UNSPACED_SCRIPTS = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"  # Japanese, Chinese
)


def normalize_text(text: str) -> str:
    """Return `text` with composed accents and an ASCII minus sign."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("−", "-")


def fold_case(text: str) -> str:
    """Return `text` normalized for comparison without case."""
    if text.isascii():
        return text.lower()
    return normalize_text(text.casefold()).replace("i\u0307", "i")  # The folded Turkish İ.


def parse_number(text: str) -> Decimal | None:
    """Return the value of `text`, or None if it is not a decimal number. "007" is an identifier."""
    text = _remove_group_separators(text)
    return Decimal(text) if _DECIMAL_PATTERN.fullmatch(text) else None


def find_numbers(text: str) -> Iterator[Decimal | None]:
    return map(parse_number, _NUMBER_PATTERN.findall(text))


def contains_phrase(text: str, phrase: str) -> bool:
    """Return whether `phrase` occurs in `text` without starting or ending inside a number."""
    if (start := text.find(phrase)) < 0:
        return False
    if not (_may_split_number(text, start) or _may_split_number(text, start + len(phrase))):
        return True
    if not re.search(r"\d", phrase):
        return True
    interior_offsets = {
        offset
        for number in _NUMBER_PATTERN.finditer(text)
        for offset in range(number.start() + 1, number.end())
    }
    while start >= 0 and not interior_offsets.isdisjoint((start, start + len(phrase))):
        start = text.find(phrase, start + 1)
    return start >= 0


def _may_split_number(text: str, offset: int) -> bool:
    return offset > 0 and _NUMBER_INTERIOR_PATTERN.match(text, offset - 1) is not None


def split_tokens(text: str) -> list[str]:
    """Return the words of `text` without case or punctuation. Numbers keep their punctuation."""
    separator_pattern, token_pattern = _compile_token_patterns()
    tokens: list[str] = token_pattern.findall(
        separator_pattern.sub(_replace_punctuation, fold_case(text))
    )
    return tokens


def _replace_punctuation(match: re.Match[str]) -> str:
    if number := match["number"]:
        return _remove_group_separators(number) + ("" if match["separator"] is None else " ")
    return ""


def _remove_group_separators(number: str) -> str:
    if number.isdecimal():
        return number
    is_grouped = _GROUPED_NUMBER_PATTERN.fullmatch(number)
    return re.sub(f"[{_GROUP_SEPARATORS}]", "", number) if is_grouped else number


@cache
def _compile_token_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    # `\w` omits combining marks, which are the vowels and tones of many scripts.
    marks = "".join(
        mark for mark in map(chr, range(0x300, 0xFE00)) if unicodedata.category(mark)[0] == "M"
    )
    punctuation = rf"[^\w\s{marks}]"
    # A date or a range is one token. Other punctuation between two numbers separates them.
    numbers = rf"(?P<number> {_NUMBER} (?:-\d+)* ) (?P<separator> (?= {punctuation}+ \d ) )?"
    return (
        re.compile(rf"(?=[-.\d]) {numbers} | {punctuation}", re.VERBOSE),
        re.compile(rf"[{_UNSPACED_SCRIPTS}][{marks}]*|[^\s{_UNSPACED_SCRIPTS}]+"),
    )
