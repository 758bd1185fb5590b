"""Creates the configured evaluators. Only this module knows their concrete classes."""

import pkgutil
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import suggest_closest_name
from upgrade_pipeline.evaluators import builtin
from upgrade_pipeline.evaluators.base import Evaluator, EvaluatorKind
from upgrade_pipeline.evaluators.builtin.refusals import create_refusal_matcher
from upgrade_pipeline.evaluators.function import FunctionEvaluator, RefusalClassifier
from upgrade_pipeline.evaluators.inline import EvaluatorFactory, RefusalDetector
from upgrade_pipeline.evaluators.judge.client import (
    JUDGE_CONFIG_EXAMPLE,
    build_judge_info,
    compute_rubric_versions,
)
from upgrade_pipeline.evaluators.judge.evaluator import RubricEvaluator
from upgrade_pipeline.evaluators.judge.rubrics import load_rubrics
from upgrade_pipeline.evaluators.user_functions import CachedFunction, load_user_functions
from upgrade_pipeline.hashing import compute_content_hash

_DEFAULT_REFUSAL_DETECTOR = RefusalDetector(create_refusal_matcher([]), "")


@cache
def load_builtin_factories() -> dict[str, EvaluatorFactory]:
    """Return the factories that the modules in `builtin/` define. "@K" stands for an integer."""
    modules = pkgutil.iter_modules(builtin.__path__, f"{builtin.__name__}.")
    return {
        name: factory
        for module in modules
        for name, factory in import_module(module.name).EVALUATOR_FACTORIES.items()
    }


def find_builtin_evaluator(
    name: str, refusals: RefusalDetector = _DEFAULT_REFUSAL_DETECTOR
) -> Evaluator | None:
    factory = load_builtin_factories().get(re.sub(r"@[1-9][0-9]*$", "@K", name))
    return factory(name, refusals) if factory and not name.endswith("@K") else None


class Evaluators:
    """The evaluators in `names`, loaded, validated and versioned before any call."""

    def __init__(self, config_file: ConfigFile[Config], names: Sequence[str]) -> None:
        self._config_file = config_file
        behavior = config_file.config.behavior
        classifier_spec, patterns = behavior.refusal_classifier, behavior.refusal_patterns
        self.classifier = (
            RefusalClassifier(config_file, classifier_spec) if classifier_spec else None
        )
        self._refusals = (
            RefusalDetector(self.classifier.is_refusal, self.classifier.version)
            if self.classifier
            else RefusalDetector(create_refusal_matcher(patterns), compute_content_hash(patterns))
        )
        self.is_refusal = self._refusals.is_refusal
        self.judge = build_judge_info(config_file)
        specs = [name for name in names if ":" in name]
        self._user_functions = load_user_functions(config_file, specs, "evaluators")
        self._evaluators = {name: self._create_evaluator(name) for name in dict.fromkeys(names)}
        self.names = [evaluator.name for evaluator in self]
        """The metric names, excluding any other keys that a user function returns."""
        self.judge_metrics = [evaluator.name for evaluator in self.filter_by_kind("judge")]
        for name in self.names:
            if self.names.count(name) > 1:
                raise config_file.build_config_error(
                    "evaluators", f'two are named "{name}". Rename one function.'
                )

    def __iter__(self) -> Iterator[Evaluator]:
        return iter(self._evaluators.values())

    @property
    def versions(self) -> dict[str, str]:
        """The version of each evaluator, by its name in the config."""
        return {name: evaluator.version for name, evaluator in self._evaluators.items()}

    def filter_by_kind(self, kind: EvaluatorKind) -> list[Evaluator]:
        return [evaluator for evaluator in self if evaluator.kind == kind]

    def list_cached_functions(self) -> list[CachedFunction]:
        """Return the user's functions whose results the current session caches."""
        owners = [
            owner
            for owner in (*self, self.classifier)
            if isinstance(owner, FunctionEvaluator | RefusalClassifier)
        ]
        return [owner.cached_function for owner in owners if owner.cached_function]

    def can_produce_metric(self, metric: str) -> bool:
        return any(evaluator.can_produce_metric(metric) for evaluator in self)

    def validate_cases(self, cases: Sequence[Case]) -> None:
        for evaluator in self:
            evaluator.validate_cases(cases)

    def _create_evaluator(self, name: str) -> Evaluator:
        config_file = self._config_file
        if name in self._user_functions:
            return FunctionEvaluator(config_file, name, self._user_functions[name])
        rubric_versions = compute_rubric_versions(config_file)
        if name in rubric_versions:
            if self.judge is None:
                raise config_file.build_config_error(
                    "evaluators", f'"{name}" needs a judge. Add `{JUDGE_CONFIG_EXAMPLE}`.'
                )
            return RubricEvaluator(name, rubric_versions[name], load_rubrics(config_file)[name])
        if evaluator := find_builtin_evaluator(name, self._refusals):
            return evaluator
        hint = suggest_closest_name(name, [*load_builtin_factories(), *rubric_versions])
        raise config_file.build_config_error(
            "evaluators", f'"{name}" is not built in. {hint} Write your own as module:function.'
        )
