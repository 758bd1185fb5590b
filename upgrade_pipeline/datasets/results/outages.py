"""Recognizes a provider outage in the error text that another tool recorded."""

import re

_OUTAGE_PATTERN = re.compile(
    r"""(?ix)
      (?: ^ | \b(?:http|status|code|error|failed)\W{0,4} | Error\( ) (?:429|5\d\d) \b
    | overloaded | rate.?limit | too\ many\ requests | throttl | service\W?unavailable
    | bad\ gateway | gateway\ time | internal\W?server\W?error
    | connection\W?(?:error|reset|refused)
    | \bE(?:CONNRESET|CONNREFUSED|NOTFOUND|AI_AGAIN)\b | socket\ hang\ up | fetch\ failed
    """
)


def is_outage_message(error: str | None) -> bool:
    return _OUTAGE_PATTERN.search(error or "") is not None
