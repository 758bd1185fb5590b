"""Imports the user's functions and describes their signatures."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from .paths import ProjectPaths
from .serialization import describe_exception


def load_functions(
    module_name: str, names: list[str], paths: ProjectPaths
) -> tuple[dict[str, Callable[..., Any]], dict[str, Any]]:
    """Return the functions that exist among `names`, and the handshake that describes them."""
    try:
        module = import_module(module_name)
    except BaseException as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith("<") and paths.is_app_path(frame.filename)
        ]
        location = [frames[-1].filename, frames[-1].lineno] if frames else None
        return {}, {"import_error": describe_exception(error), "location": location}
    functions = {name: _find_function(module, name) for name in names}
    functions = {name: function for name, function in functions.items() if callable(function)}
    return functions, {
        "signatures": {name: _list_parameters(function) for name, function in functions.items()},
        "public_names": [
            name for name, value in list(vars(module).items()) if callable(value) and name[0] != "_"
        ],
    }


def _find_function(module: ModuleType, name: str) -> Any:
    function: Any = getattr(module, name, None)
    # A LangSmith @run_evaluator object holds the function that it wraps.
    if hasattr(function, "evaluate_run"):
        return inspect.unwrap(getattr(function, "func", None) or function.afunc)
    return function


def _list_parameters(function: Callable[..., Any]) -> list[tuple[str, str, bool]]:
    """Return the name and kind of each parameter, and whether it has a default."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A compiled function without a signature.
        return [("arguments", "VAR_POSITIONAL", False)]
    return [(p.name, p.kind.name, p.default is not p.empty) for p in parameters]
