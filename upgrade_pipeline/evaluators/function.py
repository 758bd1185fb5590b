"""User-defined evaluators: argument binding and result parsing."""

import math
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import orjson

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.errors import HaltReason, NoVerdictError
from upgrade_pipeline.evaluators.base import Evaluator, EvaluatorKind, ScoringContext
from upgrade_pipeline.evaluators.user_functions import (
    CachedFunction,
    UserFunction,
    load_user_functions,
)
from upgrade_pipeline.execution.retry import CallError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.redaction import mask_registered_secrets, replace_lone_surrogates


def _build_reference_outputs(case: Case) -> Json:
    return case.checks | case.reference


def _build_example_argument(case: Case) -> Json:
    metadata = {"tags": list(case.slices)} | case.metadata
    return {
        "id": case.id,
        "inputs": case.inputs,
        "outputs": _build_reference_outputs(case),
        "metadata": metadata,
    }


_ARGUMENT_BUILDERS: dict[str, Callable[[Case, Json], Json]] = {
    "inputs": lambda case, _: case.inputs,
    "outputs": lambda _, output: output,
    "reference_outputs": lambda case, _: _build_reference_outputs(case),
    "run": lambda case, output: {"inputs": case.inputs, "outputs": output, "error": None},
    "example": lambda case, _: _build_example_argument(case),
    "attachments": lambda *_: {},
}


class RefusalClassifier:
    """The user's `behavior.refusal_classifier`."""

    def __init__(self, config_file: ConfigFile[Config], spec: str) -> None:
        self._function = load_user_functions(config_file, [spec], "behavior.refusal_classifier")[
            spec
        ]
        self.version = self._function.version
        self._refusal_hashes: set[int] = set()

    def start_session(self, context: ScoringContext) -> None:
        self.cached_function = CachedFunction(
            self._function,
            context.executor,
            f"classifier {self.version}",
            parse_result=bool,
            read_scores=lambda is_refusal: {"refusal": is_refusal},
        )

    def is_refusal(self, text: str) -> bool:
        """Return the result of `classify_text` for `text`."""
        return hash(text) in self._refusal_hashes

    async def classify_text(self, text: str) -> None:
        key, arguments = compute_content_hash(text), orjson.dumps([text])
        try:
            if await self.cached_function.get_result(key, arguments):
                self._refusal_hashes.add(hash(text))
            else:
                self._refusal_hashes.discard(hash(text))
        except CallError as error:
            raise NoVerdictError(
                f"behavior.refusal_classifier failed: {error}. It is given an answer's text, and "
                "returns a bool. Fix it and rerun; completed calls are cached.",
                reason=HaltReason.EVALUATOR_FAILURE,
                cause=str(error),
            ) from None


class _NonFiniteScoreError(ValueError):
    """Returns scores without caching them, since the journal must not store errors."""


class FunctionEvaluator(Evaluator):
    kind: EvaluatorKind = "user_code"

    def __init__(self, config_file: ConfigFile[Config], spec: str, function: UserFunction) -> None:
        self.name = function.name
        self.version = function.version
        self.cached_function: CachedFunction | None = None
        self._function = function
        parameters = function.module.signatures[self.name].parameters.values()
        has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self._parameter_names = [
            parameter.name for parameter in parameters if parameter.name in _ARGUMENT_BUILDERS
        ]
        if has_var_keyword and not self._parameter_names:
            self._parameter_names = ["inputs", "outputs", "reference_outputs"]
        unbound_names = [
            parameter.name
            for parameter in parameters
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            and (
                parameter.name not in _ARGUMENT_BUILDERS
                or parameter.kind is parameter.POSITIONAL_ONLY
            )
        ]
        if unbound_names or not self._parameter_names:
            error_message = (
                f'takes "{unbound_names[0]}"'
                if unbound_names
                else "takes no argument that can be given"
            )
            raise config_file.build_config_error(
                "evaluators",
                f"{spec} {error_message}. Arguments bind by name, never by position. "
                "Use any of: inputs, outputs, reference_outputs, run, example.",
            )

    def can_produce_metric(self, metric: str) -> bool:
        """Return whether `metric` is the function's name or a string literal in its source."""
        literals = (f"{quote}{metric}{quote}".encode() for quote in "'\"")
        return metric == self.name or any(
            literal in self._function.module.source for literal in literals
        )

    def start_session(self, context: ScoringContext) -> None:
        self._function.module.start_session(context.executor, None)
        self.cached_function = None
        if context.use_cache:
            self.cached_function = CachedFunction(
                self._function,
                context.executor,
                f"evaluator {self.version}",
                self._parse_rows,
                read_scores=lambda rows: {row[0]: row[1] for row in rows if row[1] is not None},
            )

    async def score_output(self, case: Case, output: Json) -> list[Score]:
        arguments = self.build_evaluator_input(case, output)
        try:
            if self.cached_function is None:
                return self.parse_scores(
                    await self._function.module.call_function(self.name, arguments)
                )
            key = blake2b(arguments, digest_size=12).hexdigest()
            rows = await self.cached_function.get_result(key, arguments)
        except _NonFiniteScoreError as non_finite_error:
            return list(non_finite_error.args[0])
        except (CallError, ValueError) as error:
            return [Score(self.name, None, "error", comment=f"{self.name}: {error}")]
        return [Score(*row) for row in rows]

    def build_evaluator_input(self, case: Case, output: Json) -> bytes:
        """Return the evaluator's arguments as JSON. They are its cache key."""
        return orjson.dumps(
            {name: _ARGUMENT_BUILDERS[name](case, output) for name in self._parameter_names}
        )

    def _parse_rows(self, return_value: object) -> list[tuple[object, ...]]:
        scores = self.parse_scores(return_value)
        if any(score.status == "error" for score in scores):
            raise _NonFiniteScoreError(scores)
        return [tuple(score) for score in scores]

    def parse_scores(self, return_value: object) -> list[Score]:
        """Convert `return_value` to scores. Raise ValueError if it is not a valid score."""
        if isinstance(return_value, dict) and "results" in return_value:
            return_value = return_value["results"]
        if isinstance(return_value, list):
            scores = [self._parse_score(result) for result in return_value] or [
                self._parse_score(None)
            ]
        else:
            scores = [self._parse_score(return_value)]
        if len({score.metric for score in scores}) < len(scores):
            raise ValueError("it returned several scores under one name. Give each its own key")
        return scores

    def _parse_score(self, result: Any) -> Score:
        metric, comment = self.name, None
        if isinstance(fields := result, dict):
            if not fields.keys() & {"score", "value"}:
                raise ValueError(f'it returned a dict with no "score": {list(fields)}')
            metric = str(fields.get("key") or metric)
            comment = (
                replace_lone_surrogates(mask_registered_secrets(str(fields["comment"])))
                if fields.get("comment")
                else None
            )
            result = fields.get("value") if fields.get("score") is None else fields["score"]
        if result is None:
            return Score(metric, None, "not_applicable", comment=comment)
        if not isinstance(result, int | float):
            raise ValueError(f"it returned {result!r:.80}, and a score is a bool or a number")
        if not math.isfinite(result):
            return Score(metric, None, "error", comment=f"the evaluator returned {result}")
        return Score(metric, float(result), "scored", isinstance(result, bool), comment)
