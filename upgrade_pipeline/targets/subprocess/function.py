"""The target that calls a Python function, in a worker with the app's own interpreter."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from inspect import Parameter, Signature

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.providers.bounds import UsageBound
from upgrade_pipeline.targets.base import (
    CallContext,
    Capabilities,
    GenerateOutput,
    Target,
    TargetDefinition,
    TargetRequest,
    estimate_app_usage,
)
from upgrade_pipeline.targets.subprocess.connection import connect_process
from upgrade_pipeline.targets.subprocess.environment import resolve_runtime
from upgrade_pipeline.user_code.fingerprint import SourceTree, compute_code_version
from upgrade_pipeline.user_code.loader import parse_function_spec
from upgrade_pipeline.user_code.python_worker import PythonWorker, WorkerModule
from upgrade_pipeline.user_code.runtime import find_interpreter


class FunctionTarget(Target):
    def __init__(self, definition: TargetDefinition) -> None:
        spec, tree = definition.spec, definition.tree
        self._definition = definition
        self.label = str(spec.function)
        module, self._name = parse_function_spec(
            definition.config_file, self.label, definition.config_key
        )
        modules = tree.find_modules(module)
        working_file = (
            SourceTree.from_root(tree.working_root).find_modules(module).get(module)
            if tree.commit
            else None
        )
        if working_file and module not in modules:
            raise UsageError(
                f'{definition.location}: commit {str(tree.commit)[:10]} has no module "{module}". '
                "Choose a ref that has it."
            )
        files = definition.find_versioned_files() | modules
        # Without `python` and `env`, this must equal the fingerprint that version 1 stored.
        launch = spec.model_dump(include={"python", "env"}, exclude_defaults=True) or None
        self.fingerprint = compute_content_hash(
            self.label, launch, vars(definition.settings), compute_code_version(files)
        )
        self.capabilities = Capabilities()
        self.source_files = list(files.values())
        python = find_interpreter(spec.python, tree.working_root, f"{definition.location}.python")
        self.runtime = resolve_runtime(definition, python, [working_file] if working_file else [])
        self._module = WorkerModule(self.runtime, module, (self._name,))

    def check_setup(self) -> None:
        self._check_signature(self._module.inspect_signatures()[self._name])

    def estimate_usage(self, request: TargetRequest) -> UsageBound:
        return estimate_app_usage(self._definition.settings, request)

    @asynccontextmanager
    async def open_connection(self, context: CallContext) -> AsyncIterator[GenerateOutput]:
        settings = self._definition.settings
        worker = PythonWorker(
            self._module,
            context.dependency_log.open_record,
            context.executor.config.timeout_s,
            settings,
        )
        async with connect_process(worker, context, settings, b"") as generate_output:
            self._check_signature(worker.signatures[self._name])
            yield generate_output

    def _check_signature(self, signature: Signature) -> None:
        prefix = f"{self._definition.location}: {self.label} cannot be called"
        takes_params = any(
            parameter.name == "params" or parameter.kind is Parameter.VAR_KEYWORD
            for parameter in signature.parameters.values()
        )
        try:
            signature.bind({}, "", "", **({"params": {}} if takes_params else {}))
        except TypeError:
            raise UsageError(
                f"{prefix}: it takes {signature}. Define it as (inputs, model, prompt)."
            ) from None
        if self._definition.settings.params and not takes_params:
            raise UsageError(
                f"{prefix}: an arm has params, which it would not receive. Add a `params` "
                "argument to it."
            )
