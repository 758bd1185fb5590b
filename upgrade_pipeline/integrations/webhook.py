"""Messages to a Slack-compatible incoming webhook."""

import html
import logging
import os

from upgrade_pipeline.config.schema.service import Notify
from upgrade_pipeline.datasets.traces.pii import mask_text
from upgrade_pipeline.redaction import redact_text

TIMEOUT_S = 10


def send_notification(settings: Notify, project_name: str, text: str) -> bool:
    """Send `text` to the webhook. Return False only if one is configured and delivery fails.

    Never raises.
    """
    variable_name = settings.webhook_env
    if variable_name is None:
        return True
    url = os.environ.get(variable_name)
    error_message = (
        _post_message(url, f"{project_name}: {text}") if url else f"{variable_name} is not set"
    )
    if error_message:
        logging.getLogger(__name__).warning(
            "warning: the webhook was not notified: %s.", error_message
        )
    return error_message is None


def _post_message(url: str, text: str) -> str | None:
    """Post `text` to `url`, and return an error message or None.

    Exception messages are discarded because httpx includes the secret `url` in them.
    """
    import httpx2

    # Slack parses <...> as a mention or a link.
    message = {"text": html.escape(mask_text(redact_text(text)), quote=False)}
    try:
        response = httpx2.post(url, json=message, timeout=TIMEOUT_S)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return type(error).__name__
    return None if response.is_success else f"it returned status {response.status_code}"
