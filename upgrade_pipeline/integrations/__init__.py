"""External services that receive comparison results: GitHub, LangSmith and webhooks."""
