from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Proportion = Annotated[float, Field(ge=0, le=1)]
ProviderName = Literal["anthropic", "openai"]


class Section(BaseModel):
    """A config.yaml section. Unknown keys are rejected, so a typo cannot disable a gate."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )
