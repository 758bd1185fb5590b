"""The `adaptation:` config section."""

from pydantic import Field, PositiveInt

from upgrade_pipeline.config.schema.models import ArmConfig, Connection, Params
from upgrade_pipeline.config.schema.section import ProviderName
from upgrade_pipeline.config.schema.targets import TargetField


class AdaptationConfig(Connection):
    """The model that proposes prompts, and the limits of the search."""

    provider: ProviderName | None = None
    """Defaults to anthropic, unless `target` is set."""
    model: str = Field(min_length=1)
    params: Params = {}
    target: TargetField | None = None
    """A function, command or URL that proposes in place of a provider."""
    max_proposals: int = Field(default=8, ge=1, le=100)
    max_prompt_length: PositiveInt | None = None
    """In characters. The default depends on the length of the candidate's prompt."""

    @property
    def proposer_arm(self) -> ArmConfig:
        fields = {name: value for name, value in self if name in ArmConfig.model_fields}
        target = self.target or f"builtin:{self.provider or 'anthropic'}"
        return ArmConfig.model_validate(fields | {"target": target})
