"""Resolves the runtime of a function or command target, in the working tree or at a commit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from upgrade_pipeline.targets.base import TargetDefinition
from upgrade_pipeline.user_code.checkout import Setup
from upgrade_pipeline.user_code.installation import build_venv_environment
from upgrade_pipeline.user_code.runtime import Runtime, create_runtime, find_interpreter


def resolve_runtime(
    definition: TargetDefinition, python: Path, code_files: Sequence[Path]
) -> Runtime:
    """Return where the target runs. At a commit, install and build what that commit needs.

    `python` and `code_files` are in the working tree, and show which manifests apply.
    """
    spec, tree = definition.spec, definition.tree
    runtime = create_runtime(definition.config_file, definition.config_key, tree, spec.env, python)
    if tree.commit is None:
        return runtime
    setup = Setup(
        python,
        runtime.environment,
        [path.parent for path in (python, *code_files)],
        is_python_only=spec.kind == "function",
        installs_dependencies=not definition.has_own_interpreter,
        install=spec.install,
        build=spec.build,
    )
    tree = definition.checkouts.prepare_tree(tree, setup)
    runtime = create_runtime(definition.config_file, definition.config_key, tree, spec.env, python)
    if tree.venv is None:
        return runtime
    return replace(
        runtime,
        environment=build_venv_environment(tree.venv, runtime.environment),
        python=find_interpreter(str(tree.venv), tree.root, runtime.location),
    )
