"""The target that sends each case to an HTTP endpoint, with no code of the user's."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

import orjson

from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.providers.bounds import UsageBound
from upgrade_pipeline.redaction import is_secret_field, redact_text, register_secrets
from upgrade_pipeline.targets.base import (
    CallContext,
    Capabilities,
    GenerateOutput,
    Target,
    TargetDefinition,
    TargetRequest,
    estimate_app_usage,
)
from upgrade_pipeline.targets.http.templates import TemplateError, fill_template, map_string_values
from upgrade_pipeline.user_code.fingerprint import compute_code_version
from upgrade_pipeline.user_code.runtime import create_runtime
from upgrade_pipeline.user_code.variables import list_referenced_variables, substitute_variables
from upgrade_pipeline.user_code.worker import digests

_URL = re.compile(r"(https?://)(?:[^/@]*@)?([^\s/?#][^\s?#]*)")


class HttpTarget(Target):
    def __init__(self, definition: TargetDefinition) -> None:
        spec = definition.spec
        self._definition = definition
        files = definition.find_versioned_files()
        # It holds `${NAME}` references, and not their values.
        identity = spec.model_dump(mode="json")
        self.fingerprint = compute_content_hash(
            identity, vars(definition.settings), compute_code_version(files)
        )
        # A rotated credential reaches the same system, so its variable is no dependency.
        headers = {name: value for name, value in spec.headers.items() if not is_secret_field(name)}
        self._versioned_spec = identity | {"headers": headers}
        self.capabilities = Capabilities(
            is_versioned=spec.version is not None, runs_from_checkout=False
        )
        self.source_files = list(files.values())
        self.runtime = self._runtime = create_runtime(
            definition.config_file, definition.config_key, definition.tree
        )
        substitute = partial(substitute_variables, location=definition.location)
        self._url, self._headers, self._body, _ = map_string_values(
            [spec.url, spec.headers, spec.body, spec.version], substitute
        )
        register_secrets(
            {name: {"token": self._headers[name]} for name in spec.headers.keys() - headers}
        )
        if not _URL.match(self._url):
            raise UsageError(
                f"{definition.location}.url: give an absolute URL, such as "
                "http://127.0.0.1:8000/answer."
            )
        url_match = _URL.match(str(spec.url))
        self.label = redact_text("".join(url_match.groups()) if url_match else str(spec.url))

    def check_cases(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._build_request(orjson.dumps(case.inputs).decode(), f', for case "{case.id}"')

    def estimate_usage(self, request: TargetRequest) -> UsageBound:
        return estimate_app_usage(self._definition.settings, request)

    @asynccontextmanager
    async def open_connection(self, context: CallContext) -> AsyncIterator[GenerateOutput]:
        # Imported here because only a run that calls an endpoint needs an HTTP client.
        from upgrade_pipeline.targets.http.connection import HttpConnection

        context.dependency_log.open_record()(self._list_dependencies())
        connection = HttpConnection(self._definition, self.label, self._build_request, context)
        async with aclosing(connection):
            yield connection.generate_output

    def _build_request(
        self, inputs: str, subject: str = ""
    ) -> tuple[str, dict[str, str], bytes | None]:
        """Return the URL, headers and body for the JSON `inputs`."""
        fields = {"inputs": orjson.loads(inputs), **vars(self._definition.settings)}
        try:
            url = fill_template(self._url, fields, partial(quote, safe=""))
            headers = {
                name: fill_template(value, fields, str) for name, value in self._headers.items()
            }
            body: Any = map_string_values(self._body, partial(fill_template, request=fields))
        except TemplateError as error:
            raise UsageError(f"{self._definition.location}{subject}: {error}") from None
        if self._definition.spec.method == "GET":
            return url, headers, None
        body = fields if self._body is None else body
        return url, headers, orjson.dumps(body, default=str, option=orjson.OPT_NON_STR_KEYS)

    def _list_dependencies(self) -> list[tuple[str, str, str]]:
        variables = list_referenced_variables(orjson.dumps(self._versioned_spec).decode())
        names = [(digests.ACCESS, digests.NETWORK), *((digests.VARIABLE, v) for v in variables)]
        return [(*name, self._runtime.inspector.compute_digest(*name)) for name in names]
