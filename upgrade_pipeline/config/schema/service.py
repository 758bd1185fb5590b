"""The `schedule:`, `notify:` and `server:` config sections."""

from pydantic import PositiveFloat, PositiveInt

from upgrade_pipeline.config.schema.models import Connection
from upgrade_pipeline.config.schema.section import ProviderName, Section

CONFIG_ENV_VAR = "UPGRADE_PIPELINE_CONFIG"
"""The environment variable that holds the config path for the Dagster code location."""


class Schedule(Connection):
    provider: ProviderName = "anthropic"
    include: list[str] = ["*"]
    exclude: list[str] = []
    max_spend: PositiveFloat = 20
    max_calls: PositiveInt = 20_000
    pull_request: bool = False
    """Propose a safe new model as a pull request that edits `candidate.model`."""


class Notify(Section):
    webhook_env: str | None = None
    """The environment variable that holds a Slack-compatible webhook's URL, which is a secret."""


class Server(Section):
    remote: str = "origin"
    """The git remote from whose branches a run launched over GraphQL may load code."""
