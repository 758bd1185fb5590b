from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable model that rejects NaN and infinity, so that its JSON is always valid."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)
