"""The `target` section: a function, a command, an HTTP endpoint or a built-in chat model."""

from typing import Annotated, Any, Literal, Self

import jmespath
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from upgrade_pipeline.config.schema.section import Section

type TargetKind = Literal["builtin", "function", "command", "url"]

_BUILTIN_PREFIX = "builtin:"
_KEYS_BY_KIND: dict[TargetKind, set[str]] = {
    "builtin": set(),
    "function": {"python", "env", "install", "build"},
    "command": {"env", "install", "build"},
    "url": {"method", "headers", "body", "outputs", "version"},
}


def _validate_jmespath(expression: str) -> str:
    try:
        jmespath.compile(expression)
    except jmespath.exceptions.JMESPathError:
        raise ValueError(
            f'"{expression}" is not JMESPath. Write a path like choices[0].message.content'
        ) from None
    return expression


class TargetSpec(Section):
    builtin: Literal["anthropic", "openai"] | None = None

    function: str | None = None
    python: str | None = None
    """The interpreter that runs `function`, or its virtual environment. By default, ours."""
    command: Annotated[list[str], Field(min_length=1)] | None = None
    env: dict[str, str] = {}
    install: str | None = None
    """A shell command that installs another commit's dependencies, if they differ."""
    build: str | None = None
    """A shell command that makes the files which git ignores, in another commit's checkout."""

    url: str | None = None
    method: Literal["POST", "GET", "PUT"] = "POST"
    headers: dict[str, str] = {}
    body: Any = None
    outputs: dict[str, Annotated[str, AfterValidator(_validate_jmespath)]] = {}
    version: str | None = None
    """Names the deployment behind `url`, which lets later comparisons reuse its answers."""

    @property
    def kind(self) -> TargetKind:
        return next(kind for kind in _KEYS_BY_KIND if getattr(self, kind))

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _KEYS_BY_KIND) != 1:
            raise ValueError("give exactly one of function, command and url")
        if unused := sorted(self.model_fields_set - {self.kind} - _KEYS_BY_KIND[self.kind]):
            raise ValueError(f"{unused[0]} does not apply to a {self.kind} target. Remove it")
        return self


def _expand_shorthand(target: object) -> object:
    if not isinstance(target, str):
        return target
    if target.startswith(_BUILTIN_PREFIX):
        if target not in ("builtin:anthropic", "builtin:openai"):
            raise ValueError("write builtin:anthropic or builtin:openai, or module:function")
        return {"builtin": target.removeprefix(_BUILTIN_PREFIX)}
    return {"url" if target.startswith(("http://", "https://")) else "function": target}


TargetField = Annotated[TargetSpec, BeforeValidator(_expand_shorthand)]
