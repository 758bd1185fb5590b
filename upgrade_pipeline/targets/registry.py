"""Builds the `Target` that a `target` section describes. No other module names their classes."""

from collections.abc import Callable

from upgrade_pipeline.config.schema.targets import TargetKind
from upgrade_pipeline.targets.base import Target, TargetDefinition
from upgrade_pipeline.targets.builtin import BuiltinTarget
from upgrade_pipeline.targets.http.target import HttpTarget
from upgrade_pipeline.targets.subprocess.command import CommandTarget
from upgrade_pipeline.targets.subprocess.function import FunctionTarget

_TARGET_CLASSES: dict[TargetKind, Callable[[TargetDefinition], Target]] = {
    "builtin": BuiltinTarget,
    "function": FunctionTarget,
    "command": CommandTarget,
    "url": HttpTarget,
}


def create_target(definition: TargetDefinition) -> Target:
    return _TARGET_CLASSES[definition.spec.kind](definition)
