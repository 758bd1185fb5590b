"""The target of a baseline whose results are all on record."""

from contextlib import AbstractAsyncContextManager

from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.providers.bounds import UsageBound
from upgrade_pipeline.targets.base import (
    CallContext,
    Capabilities,
    GenerateOutput,
    Target,
    TargetRequest,
    TargetSettings,
    estimate_app_usage,
)


class RecordedTarget(Target):
    """Needs neither the release's code, which a CI checkout may lack, nor its credentials."""

    def __init__(self, arm: Arm) -> None:
        self._settings = TargetSettings(arm.model, "", {})
        self.label = arm.target or "recorded"
        self.fingerprint = arm.fingerprint
        self.capabilities = Capabilities(is_app=arm.provider is None)
        self.source_files = ()
        self.runtime = None

    def estimate_usage(self, request: TargetRequest) -> UsageBound:
        return estimate_app_usage(self._settings, request)

    def open_connection(self, context: CallContext) -> AbstractAsyncContextManager[GenerateOutput]:
        raise UsageError("The baseline has only recorded results, and cannot make a new call.")
