"""An entry of `candidates:`, in which lists of models and prompts make a grid of arms."""

from collections.abc import Sequence
from itertools import product
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BeforeValidator, Field

from upgrade_pipeline.config.schema.models import ArmConfig


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


_Name = Annotated[str, Field(min_length=1)]


class CandidateGrid(ArmConfig):
    model: Annotated[list[_Name], BeforeValidator(_wrap_in_list), Field(min_length=1)]  # type: ignore[assignment]
    prompt: Annotated[list[_Name | None], BeforeValidator(_wrap_in_list), Field(min_length=1)] = [
        None
    ]  # type: ignore[assignment]

    def expand_arms(self, name: str) -> dict[str, ArmConfig]:
        """Return the arms of this grid, each named after `name` and what sets it apart."""
        template = ArmConfig.model_construct(self.model_fields_set, **dict(self))
        arms = expand_grid(template, self.model, self.prompt)
        return {"/".join(filter(None, (name, label))): arm for label, arm in arms.items()}


def expand_grid(
    template: ArmConfig, models: Sequence[str], prompts: Sequence[str | None]
) -> dict[str, ArmConfig]:
    """Return `template` with each of `models` and each of `prompts`, by the values that vary."""
    models, prompts = list(dict.fromkeys(models)), list(dict.fromkeys(prompts))
    labels = [PurePosixPath(prompt or "no prompt").name for prompt in prompts]
    if len(set(labels)) < len(labels):
        labels = [prompt or "no prompt" for prompt in prompts]
    arms = {}
    for model, (prompt, label) in product(models, zip(prompts, labels, strict=True)):
        name = "/".join([model] * (len(models) > 1) + [label] * (len(prompts) > 1))
        arms[name] = template.model_copy(update={"model": model, "prompt": prompt})
    return arms
