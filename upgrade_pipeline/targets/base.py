"""The protocol between a comparison and the system under test."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import orjson

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.pricing import Prices, Usage
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.config.schema.targets import TargetSpec
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.execution.budget import Charge, ModelSpend, estimate_usage
from upgrade_pipeline.execution.executor import Executor
from upgrade_pipeline.providers.base import Endpoint
from upgrade_pipeline.providers.bounds import UsageBound
from upgrade_pipeline.providers.stop_reasons import is_provider_failure
from upgrade_pipeline.targets.cost import compute_charge
from upgrade_pipeline.targets.response import TargetResponse, serialize_output
from upgrade_pipeline.user_code.checkout import Checkouts
from upgrade_pipeline.user_code.dependencies import DependencyLog
from upgrade_pipeline.user_code.fingerprint import SourceTree
from upgrade_pipeline.user_code.runtime import Runtime


@dataclass(frozen=True)
class TargetSettings:
    """The field names are part of every stored fingerprint."""

    model: str
    prompt: str
    params: dict[str, Any]


@dataclass(frozen=True)
class TargetDefinition:
    """Everything that one arm's target is built from."""

    config_file: ConfigFile[Config]
    arm: str
    config_key: str
    """Where `spec` is in the config."""
    spec: TargetSpec
    settings: TargetSettings
    tree: SourceTree
    checkouts: Checkouts
    endpoint: Endpoint | None = None
    """The arm's provider, base URL and key variable, for a built-in target."""
    has_own_interpreter: bool = False
    """Whether the arm sets its own `python`, which then provides another commit's dependencies."""

    @property
    def location(self) -> str:
        return f"{self.config_file.config_path.name}, {self.config_key}"

    def find_versioned_files(self) -> dict[str, Path]:
        return self.tree.find_files(self.config_file.config.target_paths)


@dataclass(frozen=True)
class Capabilities:
    supports_batch: bool = False
    is_app: bool = True
    """Whether it makes provider requests of its own, which the run cannot see or bound."""
    is_versioned: bool = True
    """Whether a change to it is visible, so that a later comparison may reuse its answers."""
    runs_from_checkout: bool = True
    """Whether it can run as another commit has it."""


class TargetRequest(NamedTuple):
    inputs: str
    """The case's inputs, as JSON."""
    key: str = ""
    """Identifies the call in the journal."""


@dataclass(frozen=True)
class CallContext:
    """What one connection's calls run through, and where it reports what they depend on."""

    executor: Executor
    model_spend: ModelSpend
    cache_scope: str
    dependency_log: DependencyLog
    prices: Prices

    def bill_output(self, output: Json) -> tuple[tuple[str, Usage | None], Charge | None]:
        """Return an app's `output` as JSON with its usage, and its charge for the executor."""
        serialized = serialize_output(output)
        return serialized, compute_charge(
            output, serialized[1], self.prices, self.model_spend.price
        )


type GenerateOutput = Callable[[TargetRequest], Awaitable[TargetResponse]]
"""Makes one call through the executor. Raises `CallError` if the call fails."""


class Target(Protocol):
    label: str
    """Names the target in reports. It holds no secret."""
    fingerprint: str
    capabilities: Capabilities
    source_files: Sequence[Path]
    """The files whose content is in `fingerprint`."""
    runtime: Runtime | None
    """Validates recorded dependencies. None if `fingerprint` covers everything."""

    def is_obsolete_output(self, output: str) -> bool:
        """Return whether `output`, which an earlier release journaled, is now not an answer."""
        return '"stop_reason"' in output and is_provider_failure(
            orjson.loads(output).get("stop_reason")
        )

    def check_cases(self, cases: Iterable[Case]) -> None:
        """Raise `UsageError` if no request can be built for one of `cases`."""
        return

    def check_setup(self) -> None:
        """Raise `UsageError` for a problem that opening a connection would find, without a call."""
        return

    def estimate_usage(self, request: TargetRequest) -> UsageBound: ...

    def open_connection(
        self, context: CallContext
    ) -> AbstractAsyncContextManager[GenerateOutput]: ...


def estimate_app_usage(settings: TargetSettings, request: TargetRequest) -> UsageBound:
    """Return the usage of an app that sends only the prompt and the inputs of `request`."""
    return UsageBound(estimate_usage(len(request.inputs) + len(settings.prompt)))
