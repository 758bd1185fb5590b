"""The pinned judge. Each distinct answer is graded once across arms, repeats and runs."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import orjson

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.models import JudgeConfig
from upgrade_pipeline.config.schema.root import EvaluationConfig
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.output import get_answer_text
from upgrade_pipeline.domain.provenance import JudgeInfo
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.errors import HaltReason, JudgeDriftError, PipelineError
from upgrade_pipeline.evaluators.judge.grades import JudgeResponseError, parse_grade
from upgrade_pipeline.evaluators.judge.pinning import (
    find_alias_error,
    find_listed_alias_error,
    is_azure_url,
    is_deployment_name,
)
from upgrade_pipeline.evaluators.judge.rubrics import (
    PASS_FAIL,
    Rubric,
    load_pairwise_rubric,
    load_rubrics,
)
from upgrade_pipeline.execution.executor import CallError, Executor
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.providers.base import ChatRequest, ChatResponse, Endpoint
from upgrade_pipeline.providers.model_ids import canonicalize_model_id
from upgrade_pipeline.providers.registry import resolve_api_key, resolve_base_url
from upgrade_pipeline.redaction import (
    build_storable_params,
    build_storable_url,
    describe_error,
    mask_secrets,
    redact_settings,
    redact_text,
)
from upgrade_pipeline.storage.cache import ResultCache
from upgrade_pipeline.storage.journal import Journal

JUDGE_CONFIG_EXAMPLE = "judge: {provider: anthropic, model: claude-haiku-4-5-20251001}"
_MAX_REJECTION_COUNT = 5
_SCHEMA_PARAM = re.compile(r"(?i)format|schema|output_config|structured")
_INDENTED_JSON_OPTIONS = orjson.OPT_INDENT_2 | orjson.OPT_NON_STR_KEYS


class Preference(NamedTuple):
    grade: str | None
    """"first", "second" or "tie". None if the judge returned no grade, as `comment` explains."""
    comment: str


class Judge:
    def __init__(
        self, config_file: ConfigFile[EvaluationConfig], executor: Executor, journal: Journal
    ) -> None:
        self._config_file = config_file
        self._config = config_file.require_setting(
            config_file.config.judge, "judge", JUDGE_CONFIG_EXAMPLE
        )
        self._endpoint = Endpoint(
            self._config.provider, self._config.base_url, self._config.api_key_env
        )
        self._executor = executor
        self._journal = journal
        self._rubrics = load_rubrics(config_file)
        self._pairwise_rubric = load_pairwise_rubric(config_file)
        self._caches: dict[Rubric, ResultCache] = {}
        self._errors_by_key: dict[str, str] = {}
        self._pins = ResultCache(journal, "judge pins")
        self._settings_hash = compute_content_hash(_get_judge_settings(config_file))
        self._is_schema_supported: bool | None = None
        self._has_succeeded = False
        self._rejection_count = 0

    async def verify_config(self) -> None:
        """Raise if the model id is an alias or the API key is missing, before any billable call."""
        build_judge_info(self._config_file)
        resolve_api_key(self._endpoint)
        is_deployment = self._config.reported_model or is_azure_url(
            resolve_base_url(self._endpoint)
        )
        if self._config.provider == "openai" and not is_deployment:
            # Cache this check: `_check_model` validates every later response.
            with suppress(JudgeResponseError):
                await self._pins.get_or_compute(self._settings_hash, self._check_model_list)

    async def grade_output(self, metric: str, case: Case, output: Json) -> Score:
        rubric = self._rubrics[metric]
        if (evaluator_input := build_grading_input(rubric, case, output)) is None:
            return Score(metric, None, "not_applicable")
        try:
            judgment = await self.get_cached_grade(rubric, evaluator_input)
        except JudgeResponseError as error:
            return Score(metric, None, "error", comment=str(error))
        is_pass_fail = rubric.scale == PASS_FAIL
        score = judgment["verdict"] == "pass" if is_pass_fail else judgment["verdict"]
        return Score(metric, float(score), "scored", is_pass_fail, judgment["reasoning"])

    async def compare_answers(self, case: Case, first: str, second: str) -> Preference:
        """Return the judge's preference between `first` and `second`, presented in that order."""
        if first == second:
            return Preference("tie", "The answers are the same.")
        evaluator_input = build_pairwise_input(self._pairwise_rubric, case, first, second)
        try:
            judgment = await self.get_cached_grade(self._pairwise_rubric, evaluator_input)
        except JudgeResponseError as error:
            return Preference(None, str(error))
        return Preference(judgment["verdict"], judgment["reasoning"])

    async def get_cached_grade(self, rubric: Rubric, evaluator_input: Json) -> Json:
        """Return the `verdict` and `reasoning` of `rubric`, or raise JudgeResponseError."""
        if rubric not in self._caches:
            self._caches[rubric] = ResultCache(
                self._journal, get_grade_cache_scope(self._config_file, rubric)
            )
        key = compute_grade_cache_key(rubric, evaluator_input)
        judgment: Json = await self._caches[rubric].get_or_compute(
            key, lambda: self._request_grade(rubric, evaluator_input, key)
        )
        self._has_succeeded = True
        return judgment

    async def _request_grade(self, rubric: Rubric, evaluator_input: Json, key: str) -> Json:
        if key in self._errors_by_key:  # Duplicates reuse the error. The next run retries.
            raise JudgeResponseError(self._errors_by_key[key])
        request = build_judge_request(self._config, rubric, evaluator_input, key)
        try:
            response = await self._send_request(request)
            judgment = parse_grade(response, rubric.scale, request.messages[0]["content"])
        except (CallError, JudgeResponseError) as error:
            self._errors_by_key[key] = redact_text(str(error))
            raise JudgeResponseError(self._errors_by_key[key]) from error
        provenance = {"model": response.model, "system_fingerprint": response.system_fingerprint}
        return judgment | provenance | {"usage": response.usage and tuple(response.usage)}

    async def _send_request(self, request: ChatRequest) -> ChatResponse:
        try:
            response = await self._send_with_schema_if_supported(request)
            await self._check_model(response.model or "")
            self._has_succeeded = True  # Set now: a batch's rejections arrive in the same tick.
        except CallError as error:
            self._rejection_count += error.kind == "rejected"
            if self._has_succeeded or self._rejection_count < _MAX_REJECTION_COUNT:
                raise
            error_message = f"the provider rejects its calls. Check its model and params. {error}"
            rejection = self._config_file.build_config_error("judge", error_message)
            self._executor.request_halt(rejection)
            raise rejection from None
        except PipelineError as error:
            self._executor.request_halt(error)
            raise
        return response

    async def _send_with_schema_if_supported(self, request: ChatRequest) -> ChatResponse:
        """Send `request`, without its schema if the server refuses that, as DeepSeek does."""
        if self._is_schema_supported is not False:
            try:
                response = await self._executor.call_judge(self._endpoint, request)
            except CallError as error:
                is_schema_error = error.kind == "rejected" and _SCHEMA_PARAM.search(str(error))
                if self._is_schema_supported or not is_schema_error:
                    raise
            else:
                self._is_schema_supported = True
                return response
        response = await self._executor.call_judge(self._endpoint, replace(request, schema=None))
        self._is_schema_supported = bool(self._is_schema_supported)
        return response

    async def _check_model(self, reported_model: str) -> None:
        """Raise unless `reported_model` is the pinned one. A deployment's first reply pins it."""
        config, pin_key = self._config, f"{self._settings_hash} model"

        async def get_reported_model() -> str:
            return reported_model

        pinned_model = config.reported_model or config.model
        if not config.reported_model and (
            pin_key in self._pins
            or is_deployment_name(config.model, reported_model, resolve_base_url(self._endpoint))
        ):
            pinned_model = await self._pins.get_or_compute(pin_key, get_reported_model)
        if canonicalize_model_id(reported_model) != canonicalize_model_id(pinned_model):
            raise JudgeDriftError(
                f'The judge is pinned to "{pinned_model}", but a reply came from '
                f'"{reported_model or "an unnamed model"}", so its scores cannot be trusted. Set '
                "judge.model to the exact id that the server reports, or judge.reported_model if "
                "it names a deployment.",
                reason=HaltReason.JUDGE_DRIFT,
            )

    async def _check_model_list(self) -> bool:
        try:
            listed_models = await self._executor.get_provider(self._endpoint).list_models()
        except Exception as error:  # Many usable servers and API keys cannot list models.
            raise JudgeResponseError(describe_error(error)) from error
        if error_message := find_listed_alias_error(
            self._config.model, (model.id for model in listed_models)
        ):
            raise self._config_file.build_config_error("judge.model", error_message)
        return True


def build_grading_input(rubric: Rubric, case: Case, output: Json) -> Json | None:
    """Return the judge's complete input, or None if `rubric` does not apply to `case`."""
    evaluator_input = rubric.build_evaluator_input(case, output)
    if evaluator_input is None:
        return None
    # Masking the reference too keeps it equal to a correct answer.
    return mask_secrets(evaluator_input | {"answer": get_answer_text(output)})


def build_pairwise_input(rubric: Rubric, case: Case, first: str, second: str) -> Json:
    return (rubric.build_evaluator_input(case, {}) or {}) | {
        "first_answer": first,
        "second_answer": second,
    }


def get_grade_cache_scope(config_file: ConfigFile[EvaluationConfig], rubric: Rubric) -> str:
    return f"judge {_compute_rubric_version(config_file, rubric)}"


def compute_grade_cache_key(rubric: Rubric, evaluator_input: Json) -> str:
    return compute_content_hash(rubric.instructions, evaluator_input)


def build_judge_request(
    judge: JudgeConfig, rubric: Rubric, evaluator_input: Json, key: str = ""
) -> ChatRequest:
    """Build the request with constant content first and the answer last, for prompt caching."""
    input_json = orjson.dumps(evaluator_input, default=str, option=_INDENTED_JSON_OPTIONS).decode()
    return ChatRequest(
        judge.model,
        [{"role": "user", "content": input_json}],
        rubric.instructions,
        judge.params,
        rubric.schema,
        cache_system=True,
        key=key,
    )


def build_judge_info(config_file: ConfigFile[EvaluationConfig]) -> JudgeInfo | None:
    """Return the judge's report metadata, after the validation that needs no request."""
    config = config_file.config
    rubrics = {
        name: rubric
        for name, rubric in load_rubrics(config_file).items()
        if name in config.evaluators
    }
    if config.behavior.pairwise.enabled:
        rubrics["pairwise"] = load_pairwise_rubric(config_file)
    if config.judge is None:
        if rubrics:
            raise config_file.build_config_error(
                "judge", f"{min(rubrics)} needs a judge. Add `{JUDGE_CONFIG_EXAMPLE}`."
            )
        return None
    if error_message := find_alias_error(config.judge):
        raise config_file.build_config_error("judge.model", error_message)
    versions = {
        name: _compute_rubric_version(config_file, rubric) for name, rubric in rubrics.items()
    }
    url = resolve_base_url(Endpoint(config.judge.provider, config.judge.base_url))
    return JudgeInfo(
        provider=config.judge.provider,
        model=config.judge.model,
        base_url=url and build_storable_url(url),
        params=build_storable_params(config.judge.params),
        rubrics={name: rubric.criteria for name, rubric in rubrics.items()},
        fingerprint=compute_content_hash(_get_judge_settings(config_file), versions),
    )


def compute_rubric_versions(config_file: ConfigFile[EvaluationConfig]) -> dict[str, str]:
    """Return, for each judge metric, a hash of all settings that determine its scores."""
    return {
        name: _compute_rubric_version(config_file, rubric)
        for name, rubric in load_rubrics(config_file).items()
    }


def _compute_rubric_version(config_file: ConfigFile[EvaluationConfig], rubric: Rubric) -> str:
    return compute_content_hash(
        _get_judge_settings(config_file), rubric.instructions, rubric.schema, rubric.input_fields
    )


def _get_judge_settings(config_file: ConfigFile[EvaluationConfig]) -> Json:
    if (judge := config_file.config.judge) is None:
        return {}
    url = resolve_base_url(Endpoint(judge.provider, judge.base_url))
    return {
        "provider": judge.provider,
        "model": judge.model,
        "base_url": url and redact_text(url),
        "params": redact_settings(judge.params),
    } | judge.model_dump(include={"reported_model"}, exclude_none=True)
