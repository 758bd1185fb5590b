"""Run the `compare` job on a server and fetch its report."""

import time
from collections.abc import Callable
from contextlib import suppress

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.report import SCHEMA_VERSION, Report
from upgrade_pipeline.errors import NoVerdictError, PipelineError, UsageError
from upgrade_pipeline.orchestration.graphql import DagsterClient, Json, ServerUnreachableError
from upgrade_pipeline.redaction import redact_text
from upgrade_pipeline.storage.versions import parse_versioned_json

MIN_POLL_INTERVAL_S = 0.25
MAX_POLL_INTERVAL_S = 5
DAEMON_GRACE_S = 30  # A newly started daemon has not sent a heartbeat yet.
TERMINAL_STATUSES = ("SUCCESS", "FAILURE", "CANCELED")


def trigger_compare(
    client: DagsterClient, options: Json, *, timeout_s: float, on_progress: Callable[[str], None]
) -> Report:
    """Run `compare` with `options` through `client`, and return its report.

    Cancel the run on an error, an interrupt or after `timeout_s`, so that it stops incurring cost.
    """
    run_id = client.launch_run(options)
    try:
        on_progress(f"Launched {redact_text(client.url)}/runs/{run_id}")
        status = _wait_for_run(client, run_id, timeout_s, on_progress)
    except BaseException:
        try:
            client.cancel_run(run_id)
            on_progress("Cancelled the run. Completed calls are cached on the server.")
        except PipelineError:
            on_progress("Could not cancel the run. Stop it in the UI.")
        raise
    return _extract_report(client.fetch_events(run_id), status)


def _wait_for_run(
    client: DagsterClient, run_id: str, timeout_s: float, on_progress: Callable[[str], None]
) -> str:
    started_at = time.monotonic()
    reported_messages: set[str] = set()
    while (elapsed_s := time.monotonic() - started_at) < timeout_s:
        with suppress(ServerUnreachableError):  # The web server can restart during the run.
            status, steps = client.fetch_progress(run_id)
            messages = [f"Step {step}" for step in steps]
            if status == "QUEUED" and not client.has_daemon():
                messages.append("The run is queued, and no daemon is running to start it.")
                if elapsed_s > DAEMON_GRACE_S:
                    raise NoVerdictError(
                        f"{client.url} has no daemon. Start `dagster-daemon run` beside it."
                    )
            for message in messages:
                if message not in reported_messages:
                    on_progress(message)
            reported_messages.update(messages)
            if status in TERMINAL_STATUSES:
                return status
        time.sleep(min(max(MIN_POLL_INTERVAL_S, elapsed_s / 50), MAX_POLL_INTERVAL_S))
    raise NoVerdictError(
        f"No verdict after {formatting.format_duration(timeout_s)}. Increase --timeout."
    )


def _extract_report(events: list[Json], status: str) -> Report:
    error_message = f"The run ended as {status} with no report."
    for event in events:
        if failure := event.get("failureMetadata"):
            exit_code = _index_metadata_entries(failure).get("exit_code", {}).get("intValue")
            error_type = UsageError if exit_code == UsageError.exit_code else NoVerdictError
            raise error_type(f"On the server: {failure['description']}")
        if entry := _index_metadata_entries(event).get("report_json"):
            return parse_versioned_json(
                entry["jsonString"], Report, SCHEMA_VERSION, "The server's report"
            )
        error_message = event.get("message", error_message)
    raise NoVerdictError(f"On the server: {error_message}")


def _index_metadata_entries(payload: Json) -> dict[str, Json]:
    return {entry["label"]: entry for entry in payload.get("metadataEntries", [])}
