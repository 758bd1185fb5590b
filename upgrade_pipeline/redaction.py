"""Redaction of credentials from all stored and displayed text."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, cast

import orjson

MASK = "[redacted]"

_SECRET_WORD = r"api[-_]?key|secret|password|passwd|authorization|credentials?|cookie|token|key"
_SECRET_NAME = re.compile(rf"(?i)(?:^|[-_])(?:{_SECRET_WORD})$")
_SECRET_FIELD_NAME = re.compile(
    r"""(?ix) (?!pwd$|oldpwd$) (?:
        .* (?: api.?keys? | secrets? | passw(?:or)?ds? | passphrase | passcode | credentials?
             | (?:access|auth|bearer|refresh|session|id).?token | (?:access|private|secret).?key )
      | (?: .* (?:[-_ .]|(?-i:(?<=[a-z])(?=[A-Z]))) )?
        (?: authorization | auth | cookie | token | pass | pwd | pin | otp | cvv | cvc | dsn )
    )"""
)
_SECRET_TEXT = re.compile(
    rf"""(?ix)
      (?P<lead>
          ://(?=[^/\s@]+@)                                     # user:password@host
        | \b(?:bearer|basic)\s+(?=[\w.~+/=-]{{12}})
        | [?&](?:\w+[-_])?(?:{_SECRET_WORD}|sig|signature)=
        | (?:api[-_]?key|secret|passw(?:or)?d|_pass|(?:access|auth|refresh)[-_]?token)
          \\?["']?\s*[:=]\s*\\?["']?
      ) [^\s"'&@,;}}\\]+
    | \b (?: sk-|[sr]k_(?:live|test)_|lsv2_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|AIza|ya29\.
           | (?:hf|gsk|npm)_(?=[a-z0-9]{{24}}) ) [\w-]{{12,}}
    | (?-i: \b A[KS]IA[A-Z0-9]{{16}} \b | \b eyJ[\w-]{{8,}} \.[\w-]{{4,}} \.[\w-]* )   # AWS; JWT
    | -----BEGIN[A-Z\ ]*PRIVATE\ KEY----- (?s:.*?) (?: -----END[A-Z\ ]*----- | \Z )
    """
)
_SECRET_MARKERS = (
    *("://", "=", "_", "bearer", "basic", "key", "secret", "passw", "token"),
    *("sk-", "glpat-", "xox", "aiza", "ya29.", "akia", "asia", "eyj"),
)
"""Every match of `_SECRET_TEXT` holds one of these, which are much faster to search for."""
_SAFE_PARAM_NAMES = frozenset(
    {
        *("model", "temperature", "top_p", "top_k", "min_p", "seed", "n", "stop", "stop_sequences"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "budget_tokens", "type"),
        *("effort", "reasoning_effort", "verbosity", "service_tier", "tool_choice"),
    }
)
_MAX_SAFE_INTEGER = 10_000
_SECRET_VALUE_SHAPE = re.compile(r".{16}|(?=.*\d)(?=.*[A-Za-z]).{8}")
# ROUTING_KEY=customer_support and SORT_KEY=created_at hold identifiers, not credentials.
_GENERIC_KEY_NAME = re.compile(r"(?i)(?!.*(?:api|secret|access|private|auth|sign|crypt)).*key")
_IDENTIFIER_VALUE = re.compile(r"(?:[A-Za-z][a-z]{0,14}\d?[-_./:])+[A-Za-z][a-z]{0,14}\d?")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# GitHub Actions runs a line that starts with "::" or holds "##[", and Azure Pipelines "##vso[".
_WORKFLOW_COMMAND = re.compile(r"(?<![\w:\]])::(?=[A-Za-z][\w-]*[ :])|##(?=\w*\[)")
_PLACEHOLDER_PREFIX = "[redacted:"
_placeholders_by_secret: dict[str, str] = {}


@lru_cache(maxsize=4096)
def is_secret_field(name: str) -> bool:
    """Return whether `name` is the name of a credential, as `clientSecret` and `db_pass` are."""
    return _SECRET_FIELD_NAME.fullmatch(name) is not None


def register_secrets(settings: Mapping[str, Any]) -> None:
    """Register the values of credential-like keys in `settings`, to mask them in any text."""
    for name, value in settings.items():
        is_secret = is_secret_field(str(name))
        if isinstance(value, Mapping):
            register_secrets(value)
        elif isinstance(value, list):
            for item in value:
                register_secrets({name: item})
        elif isinstance(value, str) and (is_secret or _SECRET_NAME.search(str(name))):
            token = value.rpartition(" ")[2]  # "Bearer abc" also occurs as "abc".
            is_identifier = _GENERIC_KEY_NAME.fullmatch(name) and _IDENTIFIER_VALUE.fullmatch(token)
            if _SECRET_VALUE_SHAPE.match(token) and not is_identifier:
                # 16 bits tell the secrets of one process apart, and are too few to confirm a guess.
                digest = blake2b(token.encode(errors="replace"), digest_size=2).hexdigest()
                _placeholders_by_secret[token] = f"{_PLACEHOLDER_PREFIX}{digest}]"


def mask_registered_secrets(text: str) -> str:
    """Replace each registered secret in `text` with `MASK`."""
    for secret in tuple(_placeholders_by_secret):
        text = text.replace(secret, MASK)
    return text


def mask_json_secrets(document: str) -> str:
    """Replace the registered secrets in the JSON `document` with reversible placeholders."""
    if not any(secret in document for secret in _placeholders_by_secret):
        return document
    return orjson.dumps(
        _replace_in_strings(orjson.loads(document), _placeholders_by_secret)
    ).decode()


def mask_secrets[T](value: T) -> T:
    """Return the JSON `value` with the placeholders of `mask_json_secrets`."""
    if not _placeholders_by_secret:
        return value
    return cast(T, _replace_in_strings(value, _placeholders_by_secret))


def restore_secrets[T](value: T) -> T:
    """Reverse `mask_json_secrets` on a copy of the parsed `value`, for scoring."""
    if not _placeholders_by_secret or _PLACEHOLDER_PREFIX.encode() not in orjson.dumps(value):
        return value
    secrets = {placeholder: secret for secret, placeholder in _placeholders_by_secret.items()}
    return cast(T, _replace_in_strings(value, secrets))


def _replace_in_strings(value: Any, replacements: Mapping[str, str]) -> Any:
    def replace_substrings(text: str) -> str:
        for old_text in sorted(replacements, key=len, reverse=True):
            text = text.replace(old_text, replacements[old_text])
        return text

    return map_strings(replace_substrings, value)


def map_strings(function: Callable[[str], str], value: Any) -> Any:
    """Return a copy of the JSON `value` with `function` applied to each string and key."""
    if isinstance(value, Mapping):
        return {
            map_strings(function, key): map_strings(function, item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [map_strings(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def redact_text(text: str) -> str:
    """Mask registered secrets and credential patterns in `text`, an error message or a URL."""
    register_secrets(os.environ)
    return mask_credentials(text)


def mask_credentials(text: str) -> str:
    """Mask credential patterns in `text`, and the secrets that are already registered."""
    text = mask_registered_secrets(text)
    if not any(map(text.lower().__contains__, _SECRET_MARKERS)):
        return text
    return _SECRET_TEXT.sub(lambda match: (match["lead"] or "") + MASK, text)


def build_storable_params(value: Any, name: str = "") -> Any:
    """Return `value`, the param `name`, with a hash in place of anything not known to be safe."""
    if not is_secret_field(name):
        if isinstance(value, Mapping):
            return {key: build_storable_params(item, str(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [build_storable_params(item, name) for item in value]
        is_small_integer = isinstance(value, int) and abs(value) < _MAX_SAFE_INTEGER
        if name in _SAFE_PARAM_NAMES or is_small_integer or isinstance(value, float | None):
            return redact_text(value) if isinstance(value, str) else value
    serialized = orjson.dumps(
        value, default=str, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
    )
    return f"{MASK}#{blake2b(serialized, digest_size=3).hexdigest()}"


def build_storable_url(url: str) -> str:
    """Return `url` without credentials, and without query values other than an API version."""
    return re.sub(r"([?&](?!api-version=)[^=&]+=)[^&#]+", rf"\1{MASK}", redact_text(url))


def redact_settings(value: Any) -> Any:
    """Return a copy of `value` with credentials masked, so that a hash survives their rotation."""
    if isinstance(value, Mapping):
        return {
            name: MASK if _SECRET_NAME.search(str(name)) else redact_settings(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [redact_settings(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value


def describe_error(error: BaseException) -> str:
    """Return the type and message of `error`, redacted and truncated for storage."""
    text = type(error).__name__
    with suppress(Exception):  # An app's exception may raise in __str__.
        text = f"{text}: {error}".removesuffix(": ")
    return replace_lone_surrogates(redact_text(text)[:2000])


def replace_lone_surrogates(text: str) -> str:
    """Replace unpaired surrogates in `text`, which a truncated answer may contain."""
    return text.encode(errors="replace").decode()


def escape_log_text(text: str) -> str:
    """Return `text` as one line that neither a terminal nor a CI runner interprets."""
    return _CONTROL_CHARACTER.sub(
        lambda match: ascii(match[0])[1:-1], disable_workflow_commands(text)
    )


def disable_workflow_commands(text: str) -> str:
    """Insert a space into each marker in `text` that a CI runner would read as a command."""
    return _WORKFLOW_COMMAND.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)
