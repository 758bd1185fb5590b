"""Traces that tracing tools export as spans: OTLP, Langfuse and LangSmith."""
