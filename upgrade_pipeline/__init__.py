"""Decide whether to switch model or prompt, and guard that decision."""

from importlib import import_module
from typing import Any

from upgrade_pipeline.errors import JudgeDriftError, NoVerdictError, UsageError

__all__ = ["JudgeDriftError", "NoVerdictError", "Report", "UsageError", "compare", "log_decision"]

# Imported on first use, so that an app that only calls `log_decision` does not import polars.
_LAZY_EXPORT_MODULES = {
    "compare": "api",
    "log_decision": "decision_log",
    "Report": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_LAZY_EXPORT_MODULES[name]}"), name)
    return globals()[name]
