"""The LLM judge and its rubrics."""
