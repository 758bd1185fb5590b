"""OTLP that real instrumentation libraries record for the OpenAI SDK, on a loopback provider."""

import importlib
import json

import pytest

from tests.support.provider import ProviderServer
from tests.support.traces import create_live_project
from upgrade_pipeline.datasets.traces.sources import open_trace_sources

CONVERSATION = [
    {"role": "user", "content": "Where is my parcel?"},
    {"role": "assistant", "content": "Which order?"},
    {"role": "user", "content": "The lamp."},
]


def record_otlp(library, base_url):
    from google.protobuf.json_format import MessageToDict
    from openai import OpenAI
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor = importlib.import_module(library).OpenAIInstrumentor()
    instrumentor.instrument(tracer_provider=provider)
    try:
        with (
            OpenAI(base_url=base_url) as client,
            provider.get_tracer("app").start_as_current_span("POST /chat"),
        ):
            messages = [{"role": "system", "content": "Be brief."}, *CONVERSATION]
            client.chat.completions.create(model="small", messages=messages)
    finally:
        instrumentor.uninstrument()
    return MessageToDict(encode_spans(exporter.get_finished_spans()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "library", ["openinference.instrumentation.openai", "opentelemetry.instrumentation.openai"]
)
def test_recorded_call_is_read_and_scored(tmp_path, library):
    project = create_live_project(tmp_path, shadow={"evaluators": ["rules:is_answered"]})
    project.write_file(
        "rules.py", "def is_answered(outputs): return outputs['answer'] == 'On its way.'"
    )
    with ProviderServer(lambda call: "On its way.") as server:
        project.write_file(
            "logs/spans.jsonl",
            json.dumps(record_otlp(library, server.get_base_url("openai"))) + "\n",
        )
    (source,) = open_trace_sources([tmp_path / "logs/spans.jsonl"])
    (trace,) = source.read_traces(None)
    assert (trace.inputs, trace.model) == ({"messages": CONVERSATION}, "small")
    assert trace.outputs["usage"][0]["output_tokens"] > 0
    assert project.run_command("shadow", "--json").json["passed"] == 1
