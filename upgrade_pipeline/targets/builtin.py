"""The built-in target: one chat request to a provider for each call."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import orjson

from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.providers.base import ChatRequest
from upgrade_pipeline.providers.bounds import UsageBound, compute_usage_bound
from upgrade_pipeline.providers.registry import resolve_api_key, resolve_base_url
from upgrade_pipeline.targets.base import (
    CallContext,
    Capabilities,
    GenerateOutput,
    Target,
    TargetDefinition,
    TargetRequest,
)
from upgrade_pipeline.targets.chat import build_chat_request, convert_to_output, is_obsolete_output
from upgrade_pipeline.targets.response import TargetResponse, serialize_output
from upgrade_pipeline.targets.template import find_template_error, has_nested_placeholder
from upgrade_pipeline.user_code.fingerprint import compute_code_version


class BuiltinTarget(Target):
    def __init__(self, definition: TargetDefinition) -> None:
        assert definition.endpoint
        self._endpoint = endpoint = definition.endpoint
        self._settings = definition.settings
        self._prompt_location = (
            f"{definition.config_file.config_path.name}, {definition.arm}.prompt"
        )
        files = definition.find_versioned_files()
        self.label = f"builtin:{endpoint.provider}"
        self.fingerprint = compute_content_hash(
            endpoint.provider,
            resolve_base_url(endpoint),
            vars(self._settings),
            compute_code_version(files),
            # Version 1 sent a nested placeholder unfilled, so its answers cannot be reused.
            *(["nested"] if has_nested_placeholder(self._settings.prompt) else []),
        )
        self.capabilities = Capabilities(supports_batch=True, is_app=False)
        self.source_files = list(files.values())
        self.runtime = None

    def check_cases(self, cases: Iterable[Case]) -> None:
        resolve_api_key(self._endpoint)
        prompt = self._settings.prompt
        for case in cases if "{" in prompt else ():
            if problem := find_template_error(prompt, case.inputs):
                raise UsageError(f'{self._prompt_location}, for case "{case.id}": {problem}')

    def is_obsolete_output(self, output: str) -> bool:
        return is_obsolete_output(output, self._endpoint.provider, self._settings.params)

    def estimate_usage(self, request: TargetRequest) -> UsageBound:
        return compute_usage_bound(self._endpoint.provider, self._build_request(request.inputs, ""))

    @asynccontextmanager
    async def open_connection(self, context: CallContext) -> AsyncIterator[GenerateOutput]:
        context.executor.get_provider(self._endpoint)  # Imports the SDK before any call is timed.

        async def generate_output(request: TargetRequest) -> TargetResponse:
            key = compute_content_hash(context.cache_scope, request.key)
            response, latency_s = await context.executor.complete_chat(
                context.model_spend, self._endpoint, self._build_request(request.inputs, key)
            )
            return TargetResponse(*serialize_output(convert_to_output(response)), latency_s)

        yield generate_output

    def _build_request(self, inputs: str, key: str) -> ChatRequest:
        settings = self._settings
        return build_chat_request(
            orjson.loads(inputs), settings.model, settings.prompt, settings.params, key
        )
