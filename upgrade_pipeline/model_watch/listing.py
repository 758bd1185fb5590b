"""Lists a provider's models, selects those to compare and detects retiring ones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from upgrade_pipeline.config.schema.models import ArmConfig, JudgeConfig
from upgrade_pipeline.config.schema.service import Schedule
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.errors import NoVerdictError, PipelineError
from upgrade_pipeline.project import Project
from upgrade_pipeline.providers.base import Endpoint, ListedModel
from upgrade_pipeline.providers.model_ids import (
    canonicalize_model_id,
    find_model_versions,
    is_responses_only_model,
)
from upgrade_pipeline.providers.registry import create_provider, resolve_base_url
from upgrade_pipeline.redaction import describe_error

LISTING_TIMEOUT_S = 20  # The Dagster sensor timeout is 60 s.

# Model listings do not include capabilities, so infer them from the name.
_NON_CHAT_MODEL_PATTERN = re.compile(
    r"""(?ix)
      embed | rerank | minilm | moderation | whisper | transcribe | realtime | dall-e
    | computer-use | deep-research | nano-banana | robotics
    | (?<![a-z]) (?: tts | audio | live | imagen? | sora | veo | lyria | aqa | bge ) (?![a-z])
    # OpenAI's models that the chat API does not serve
    | ^(?: (?:text-|code-)? (?:ada|babbage|curie|davinci) | (?:text|code)-(?:search|similarity) ) \b
    | ^gpt-3\.5-turbo-instruct
    | ^ft: | :ft- | :ckpt-step-  # An account's fine-tunes and their checkpoints
    """
)


class RetiringModel(Record):
    role: Literal["baseline", "judge"]
    model: str
    retires_at: datetime | None
    is_listed: bool = True

    @property
    def message(self) -> str:
        if not self.is_listed:
            return (
                f"The provider does not list the {self.role} model {self.model}: it may be retired."
            )
        status_text = (
            f"retires on {self.retires_at:%Y-%m-%d}" if self.retires_at else "is deprecated"
        )
        return f"The {self.role} model {self.model} {status_text}."


def build_endpoint(section: Schedule | JudgeConfig) -> Endpoint:
    return Endpoint(section.provider, section.base_url, section.api_key_env)


async def list_models(endpoint: Endpoint) -> list[ListedModel]:
    provider = create_provider(endpoint, timeout_s=LISTING_TIMEOUT_S, concurrency=1)
    try:
        return await provider.list_models()
    except Exception as error:
        raise NoVerdictError(
            f"Could not list the models of {endpoint.provider}: {describe_error(error)}"
        ) from error
    finally:
        await provider.close()


def should_compare_model(model: str, schedule: Schedule) -> bool:
    """Return whether `schedule` selects `model`. An exact id in `include` skips the non-chat
    filter.
    """
    if any(fnmatchcase(model, pattern) for pattern in schedule.exclude):
        return False
    if model in schedule.include:
        return True
    is_included = any(fnmatchcase(model, pattern) for pattern in schedule.include)
    return is_included and not (
        _NON_CHAT_MODEL_PATTERN.search(model) or is_responses_only_model(model)
    )


def select_distinct_models(
    new_ids: set[str], listed_ids: set[str], schedule: Schedule
) -> list[str]:
    """Return `new_ids` without each alias whose dated version `schedule` also selects."""
    selected_ids = [model for model in listed_ids if should_compare_model(model, schedule)]
    return sorted(
        model
        for model in new_ids
        if not find_model_versions(model.removesuffix("-latest"), selected_ids)
    )


async def find_retiring_models(
    project: Project, watched_endpoint: Endpoint, listed_models: list[ListedModel]
) -> list[RetiringModel]:
    """Return the baseline and judge models that are deprecated, unlisted or due to retire."""
    retiring_models: list[RetiringModel] = []
    baseline = _get_baseline(project)
    if baseline and _may_be_served_by(baseline, watched_endpoint):
        retiring_models += _iter_retirements("baseline", baseline.model, listed_models)
    if judge := project.config.judge:
        # The judge's provider may not support listing models.
        with suppress(PipelineError):
            judge_models = (
                listed_models
                if build_endpoint(judge) == watched_endpoint
                else await list_models(build_endpoint(judge))
            )
            retiring_models += _iter_retirements(
                "judge", judge.reported_model or judge.model, judge_models
            )
    return retiring_models


def _get_baseline(project: Project) -> ArmConfig | Arm | None:
    if isinstance(project.config.baseline, ArmConfig):
        return project.config.baseline
    releases = project.releases.load_history()
    return releases[-1].arm if releases else None


def _may_be_served_by(arm: ArmConfig | Arm, endpoint: Endpoint) -> bool:
    """Return False if `arm` names another server than `endpoint`, or another vendor's model."""
    base_url = resolve_base_url(endpoint)
    if arm.base_url or arm.provider:
        return arm.provider in (None, endpoint.provider) and arm.base_url in (None, base_url)
    if endpoint.provider == "anthropic":
        return not arm.model.startswith(("gpt-", "gemini-"))
    return bool(base_url) or "claude-" not in arm.model


def _iter_retirements(
    role: Literal["baseline", "judge"], model: str, listed_models: list[ListedModel]
) -> Iterator[RetiringModel]:
    models_by_id = {canonicalize_model_id(listed.id): listed for listed in listed_models}
    model_id = canonicalize_model_id(model)
    # Anthropic lists an alias only under its dated id, and Ollama an untagged name as `:latest`.
    versions = find_model_versions(model_id.removesuffix("-latest"), models_by_id)
    names = (model_id, f"{model_id}:latest", *reversed(versions))
    entry = next((models_by_id[name] for name in names if name in models_by_id), None)
    if entry is None and listed_models:
        yield RetiringModel(role=role, model=model, retires_at=None, is_listed=False)
    elif entry and (entry.retires_at or entry.deprecated):
        yield RetiringModel(role=role, model=model, retires_at=entry.retires_at)
