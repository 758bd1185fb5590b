"""The config sections that specify a model: the arms and the judge."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from upgrade_pipeline.config.schema.section import ProviderName, Section
from upgrade_pipeline.config.schema.targets import TargetField
from upgrade_pipeline.hashing import compute_content_hash


def _validate_url(url: str) -> str:
    if not re.match(r"https?://[^/\s]", url):
        raise ValueError("give an absolute URL, such as http://127.0.0.1:8080/v1")
    return url


def _validate_env_var_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("give the name of an environment variable, not the key itself")
    return name


def _validate_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is not a regular expression ({error})") from error
    return pattern


def _validate_request_params(params: dict[str, Any]) -> dict[str, Any]:
    if params.get("fallbacks"):
        raise ValueError("remove fallbacks, which would let another model answer")
    try:
        compute_content_hash(params)
    except TypeError as error:
        raise ValueError(f"give values that JSON can hold ({error})") from None
    return params


Params = Annotated[dict[str, Any], AfterValidator(_validate_request_params)]


class Connection(Section):
    base_url: Annotated[str, AfterValidator(_validate_url)] | None = None
    api_key_env: Annotated[str, AfterValidator(_validate_env_var_name)] | None = None
    """The environment variable that holds the API key. Overrides the SDK's default variable."""


class ArmConfig(Connection):
    model: str = Field(min_length=1)
    prompt: str | None = None
    params: Params = {}
    provider: ProviderName | None = None
    target: TargetField | None = None


class RubricConfig(Section):
    criteria: str = Field(min_length=1)
    """The rubric's text, or the path of a file that holds it."""
    reads: list[Literal["inputs", "reference", "contexts", "tool_calls"]] | None = None
    """The fields sent to the judge with the answer. Defaults to all available fields."""


def _expand_rubric_shorthand(rubric: object) -> object:
    return {"criteria": rubric} if isinstance(rubric, str) else rubric


class JudgeConfig(Connection):
    provider: ProviderName = "anthropic"
    model: str = Field(min_length=1)
    reported_model: str | None = None
    """The id that replies must report, if `model` names a deployment."""
    params: Params = {}
    rubrics: dict[str, Annotated[RubricConfig, BeforeValidator(_expand_rubric_shorthand)]] = {}


class PairwiseConfig(Section):
    enabled: bool = False
    sample: PositiveInt | None = 75
    """None for every case."""
    criteria: str | None = None


class BehaviorConfig(Section):
    refusal_patterns: list[Annotated[str, AfterValidator(_validate_regex)]] = []
    refusal_classifier: str | None = None
    pairwise: PairwiseConfig = PairwiseConfig()
