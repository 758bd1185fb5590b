"""Masks personal data in a trace before it is stored or sent to a judge."""

import os
import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import ShadowConfig
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.trace import hash_trace_id
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.redaction import MASK, is_secret_field, mask_credentials, register_secrets
from upgrade_pipeline.user_code.loader import load_function

# The lookbehinds keep the search linear on long alphanumeric strings.
EMAIL_PATTERN = re.compile(
    r"(?<![\w.%+-])[\w.%+-]+(?:'[\w.%+-]+)?(?:@|%40)[\w-]+(?:\.[\w-]+)*\.[^\W\d]{2,}"
)
_GAP = r"[ .\u00a0\u2010-\u2013-]"
_SEVEN_DIGITS_PATTERN = re.compile(r"\d(?:\D{0,2}\d){6}")
_START = r"(?: (?<![A-Za-z\d]) | (?<=\\[nrt]) )"  # A line break may be escaped, as in a repr.
_CARD_PATTERN = re.compile(
    rf"""(?x) {_START} (?<!\d\.) (?:
        (?P<grouped> \d{{4}} (?P<gap>{_GAP}) (?: (?:\d{{4}}(?P=gap)){{2}} \d{{4}}
                                               | \d{{6}} (?P=gap) \d{{4,5}} ) )
      | [2-6]\d{{12,18}}
    ) (?!\d)"""
)
_IBAN_PATTERN = re.compile(
    rf"""(?x) {_START} (?: [A-Z]{{2}}\d\d (?:[ -]?[A-Z\d]{{4}}){{2,7}} (?:[ -]?[A-Z\d]{{1,3}})?
                        | [a-z]{{2}}\d\d (?:[a-z]{{4}})? (?:[ ]?\d){{11,26}} ) (?![A-Za-z\d])"""
)
_MIN_IBAN_DIGITS = 12
_NATIONAL_ID_PATTERN = re.compile(
    rf"""(?x) {_START} (?<!\d[./-]) (?:
        \d{{3}} (?P<gap>{_GAP}) \d\d (?P=gap) \d{{4}}                       # United States
      | \d{{3}} \. \d{{3}} \. \d{{3}} - \d\d                                # Brazil
      | \d{{6}} (?:19|20)\d\d [01]\d [0-3]\d \d{{3}} [\dXx]                 # China
      | (?:\d{{8}}|[XYZ]\d{{7}}) -? [A-Z]                                   # Spain
    ) (?![A-Za-z\d]|-\w)"""
)
_PHONE_PATTERN = re.compile(
    rf"""(?x) {_START} (?<!\d[./-]) (?<![\dA-Fa-f]{{4}}-) (?:
        (?:\+|00) [1-9] (?:{_GAP}?\(?\d\)?){{7,14}}                        # +44 (0)20 7946 0958
      | (?:1{_GAP}?)? (?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP}) \d{{3}} {_GAP} \d{{4}}  # (415) 555-0132
      | (?!\d\d[.-]\d\d[.-]\d{{4}}) \(?0[1-9] (?:\)?{_GAP}?\d){{8,10}}     # 020 7946 0958, no date
      # Any other national format has 9 to 11 digits. A Unix time has 10, and starts with 1.
      | (?! \d{{4}}-\d\d-\d\d | \d\d?-\d\d?-\d{{4}}\b | 1\d{{9}}(?!\d) )
        \(? \d (?: (?:\)[ ]?|[ \u00a0\u2010-\u2013-](?=\d\d|9[ ]\d))? \d ){{8,10}}
    ) (?![A-Za-z\d]|[.,]\d|-\w)"""
)
_SPOKEN_PASSWORD_PATTERN = re.compile(r"(?i)(\bpass(?:word|code) is:? )(?=\S*[\d_!@#$%&*])\S+")
_TOKEN_PATTERN = re.compile(
    r"(?<![\w/+-])(?=[A-Za-z\d]*\d)(?=[a-z\d]*[A-Z])(?=[A-Z\d]*[a-z])[A-Za-z\d]{32,}"
)
_IS_ALPHANUMERIC = bytes(bytes([code]).isalnum() for code in range(256))
_TOKEN_RUN = bytes([True] * 32)
_PERSONAL_FIELD_PATTERN = re.compile(
    r"(?i)(?:.*[-_ ])?(?:ssn|iban|cpf|passport|(?:tele)?phone|mobile|card)(?:.?number)?"
)


def mask_text(text: str) -> str:
    """Return `text` with credentials, e-mail addresses and identifying numbers masked."""
    text = mask_credentials(text)
    # Each pattern runs only after a test that is many times faster than its search.
    if "pass" in text.lower():
        text = _SPOKEN_PASSWORD_PATTERN.sub(rf"\1{MASK}", text)
    if _TOKEN_RUN in text.encode(errors="replace").translate(_IS_ALPHANUMERIC):
        text = _TOKEN_PATTERN.sub(MASK, text)
    if "@" in text or "%40" in text:
        text = EMAIL_PATTERN.sub("[email]", text)
    if _SEVEN_DIGITS_PATTERN.search(text):
        text = _NATIONAL_ID_PATTERN.sub("[id]", _IBAN_PATTERN.sub(_mask_iban, text))
        text = _PHONE_PATTERN.sub("[phone]", _CARD_PATTERN.sub(_mask_card, text))
    return text


def mask_identifier(identifier: str) -> str:
    """Return `identifier`, or its hash if it holds an e-mail address."""
    return f"{hash_trace_id(identifier):016x}" if EMAIL_PATTERN.search(identifier) else identifier


def mask_value(value: Any, fields: frozenset[str] = frozenset()) -> Any:
    """Return a copy of `value` with `mask_text` applied, and `fields` and credentials masked."""
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, dict):
        return {
            mask_text(str(name)): _mask_field(str(name), item, fields)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [mask_value(item, fields) for item in value]
    if value is None or isinstance(value, float):
        return value
    # A card number may be an integer. Values that JSON cannot represent become strings.
    masked = mask_text(str(value))
    is_int64 = isinstance(value, int) and value.bit_length() < 64
    return value if is_int64 and masked == str(value) else masked


def build_deidentifier(config_file: ConfigFile[ShadowConfig]) -> Callable[[Json], Json]:
    """Return a function that applies `shadow.deidentify`, if set, then the built-in masks."""
    register_secrets(os.environ)
    shadow_config = config_file.config.shadow
    fields = frozenset(name.lower() for name in shadow_config.redact_fields)
    if shadow_config.deidentify is None:
        return lambda payload: mask_value(payload, fields)
    user_function = load_function(config_file, shadow_config.deidentify, "shadow.deidentify")

    def build_error(problem: str) -> UsageError:
        fix = "It must take a dict and return a dict. The decision was not stored."
        return config_file.build_config_error(
            "shadow.deidentify", f"{shadow_config.deidentify} {problem}. {fix}"
        )

    def deidentify_payload(payload: Json) -> Any:
        try:
            deidentified = user_function(deepcopy(payload))
        except Exception as error:
            # Omit the exception message, which may contain the personal data.
            raise build_error(f"raised {type(error).__name__}") from None
        if not isinstance(deidentified, dict):
            raise build_error(f"returned {type(deidentified).__name__}")
        return mask_value(deidentified, fields)

    return deidentify_payload


def _mask_field(name: str, value: Any, fields: frozenset[str]) -> Any:
    if name.lower() in fields or (is_secret_field(name) and not isinstance(value, bool | None)):
        return MASK
    masked = mask_value(value, fields)
    # The name identifies a number in a format that no pattern knows.
    is_unrecognized = masked == value and _PERSONAL_FIELD_PATTERN.fullmatch(name)
    return MASK if is_unrecognized and re.search(r"\d{3}", str(value)) else masked


def _mask_iban(match: re.Match[str]) -> str:
    return "[iban]" if sum(map(str.isdigit, match[0])) >= _MIN_IBAN_DIGITS else match[0]


def _mask_card(match: re.Match[str]) -> str:
    # Mask grouped digits even with an invalid checksum. Ungrouped digits may be an order number.
    return (
        "[card]"
        if match["grouped"] or _has_valid_luhn_checksum(map(int, match[0][::-1]))
        else match[0]
    )


def _has_valid_luhn_checksum(reversed_digits: Iterable[int]) -> bool:
    doubled = (digit * (1 + index % 2) for index, digit in enumerate(reversed_digits))
    return sum(sum(divmod(product, 10)) for product in doubled) % 10 == 0
