"""Classification of the exceptions that a user's app raises."""

import time
from email.utils import formatdate

import anthropic
import httpx2
import openai
import pytest

from upgrade_pipeline.providers.errors import classify_error

REQUEST = httpx2.Request("POST", "http://127.0.0.1:9")


def build_http_error(status, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    response = httpx2.Response(status, headers=headers, request=REQUEST)
    return httpx2.HTTPStatusError("failed", request=REQUEST, response=response)


def build_aws_error(code, status):
    error = Exception(code)
    error.response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return error


def build_stream_error(error_type):
    body = {"type": "error", "error": {"type": error_type}}
    return anthropic.APIStatusError("", response=httpx2.Response(200, request=REQUEST), body=body)


def attach_cause(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected_kind"),
    [
        (KeyError("answer"), "app"),
        (ValueError("503 insufficient_quota"), "app"),
        (TimeoutError(), "app"),
        (ConnectionRefusedError(), "outage"),
        (httpx2.ConnectError("refused"), "outage"),
        (build_http_error(502), "outage"),
        (build_aws_error("ThrottlingException", 429), "rate_limit"),
        (build_aws_error("ThrottlingException", 400), "rate_limit"),
        (build_aws_error("modelStreamErrorException", None), "outage"),
        (build_aws_error("Unlisted", 503), "outage"),
        (build_aws_error("ValidationException", 400), "rejected"),
        (build_stream_error("overloaded_error"), "outage"),
        (build_stream_error("invalid_request_error"), "rejected"),
        (openai.APIError("Overloaded", REQUEST, body={"message": "Overloaded"}), "outage"),
        (build_http_error(422), "rejected"),
        (attach_cause(RuntimeError("search failed"), build_http_error(429)), "rate_limit"),
        (ExceptionGroup("tools", [KeyError(), build_http_error(503)]), "outage"),
        (attach_cause(openai.APITimeoutError(REQUEST), httpx2.ReadTimeout("")), "app"),
        (attach_cause(openai.APITimeoutError(REQUEST), httpx2.ConnectTimeout("")), "outage"),
    ],
)
def test_kind_is_derived_from_exception_or_its_cause(error, expected_kind):
    assert classify_error(error).kind == expected_kind


def test_cyclic_exception_chain_is_classified():
    error = ValueError()
    assert classify_error(attach_cause(error, error)).kind == "app"


@pytest.mark.parametrize(
    ("headers", "expected_delay_s"),
    [
        ({"retry_after": "3"}, 3),
        ({"retry_after": "3", "retry_after_ms": "2500"}, 2.5),
        ({"retry_after": "-1"}, 0),
        ({"retry_after": "soon"}, None),
        ({"retry_after": "inf"}, None),
        ({}, None),
    ],
)
def test_retry_after_header_is_parsed(headers, expected_delay_s):
    assert classify_error(build_http_error(429, **headers)).retry_after == expected_delay_s


def test_retry_after_accepts_http_date():
    error = build_http_error(429, retry_after=formatdate(time.time() + 3600, usegmt=True))
    assert classify_error(error).retry_after == pytest.approx(3600, abs=60)
