"""The `columns:` and `langsmith:` config sections."""

from pydantic import PositiveFloat

from upgrade_pipeline.config.schema.section import Section

LANGSMITH_PREFIX = "langsmith:"


class Columns(Section):
    """Maps case fields to a dataset's column names."""

    id: str | None = None
    inputs: list[str] = []
    """If set, only these columns are passed to the target, spelled as here. Others become metadata.
    """
    expected: str | None = None
    tags: str | None = None
    cluster: str | None = None


class LangSmith(Section):
    upload: bool = False
    api_url: str | None = None
    timeout_s: PositiveFloat = 10
