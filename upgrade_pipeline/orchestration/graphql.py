"""A minimal Dagster GraphQL client for `trigger`.

Dagster's client cannot read run metadata, and takes over a second to import.
"""

import re
from typing import Any

import httpx2

from upgrade_pipeline.errors import NoVerdictError, UsageError
from upgrade_pipeline.redaction import describe_error, redact_text, register_secrets

Json = dict[str, Any]
TIMEOUT_S = 30

_LAUNCH_MUTATION = """
mutation($config: RunConfigData!) {
  launchRun(executionParams: {
    selector: {
      repositoryLocationName: "upgrade_pipeline", repositoryName: "__repository__"
      jobName: "compare"
    }
    runConfigData: $config
  }) {
    __typename
    ... on LaunchRunSuccess { run { id } }
    ... on RunConfigValidationInvalid { errors { message } }
    ... on Error { message }
  }
}"""
_STATUS_QUERY = """
query($id: ID!) {
  runOrError(runId: $id) { ... on Run { status stepStats { stepKey status } } }
}"""
_DAEMON_HEALTH_QUERY = "{ instance { daemonHealth { allDaemonStatuses { daemonType healthy } } } }"
_EVENTS_QUERY = """
query($id: ID!, $cursor: String) {
  logsForRun(runId: $id, afterCursor: $cursor) { ... on EventConnection { cursor hasMore events {
    __typename
    ... on RunFailureEvent { message }
    ... on MaterializationEvent { metadataEntries { ...entry } }
    ... on ExecutionStepFailureEvent {
      failureMetadata { description metadataEntries { ...entry } }
    }
  } } }
}
fragment entry on MetadataEntry {
  label
  ... on JsonMetadataEntry { jsonString }
  ... on IntMetadataEntry { intValue }
}"""
_CANCEL_MUTATION = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"


class ServerUnreachableError(NoVerdictError):
    """A request to the server failed. The run may still be in progress."""


def parse_headers(lines: list[str]) -> dict[str, str]:
    """Parse "Name: value" `lines`. Raise UsageError if one is malformed."""
    matches = [re.fullmatch(r"([\w-]+): *([ -~]*[!-~]) *", line, re.ASCII) for line in lines]
    if not all(matches):  # Omit the line from the message: it may contain a secret.
        raise UsageError("--header needs a name and a value, as in 'Authorization: Bearer abc'.")
    return {match[1]: match[2] for match in matches if match}


class DagsterClient:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError("--url needs the UI's address, such as http://127.0.0.1:3000.")
        register_secrets({f"{name}-secret": value for name, value in headers.items()})
        self.url = url.rstrip("/").removesuffix("/graphql")
        self._client = httpx2.Client(headers=headers, timeout=TIMEOUT_S)

    def close(self) -> None:
        self._client.close()

    def launch_run(self, options: Json) -> str:
        """Launch the `compare` job with `options`, and return the run id."""
        config = {"ops": {"dataset_snapshot": {"config": options}}}
        result = self._execute_query(_LAUNCH_MUTATION, config=config)["launchRun"]
        if "run" not in result:
            error_messages = [error.get("message", "") for error in result.get("errors", [result])]
            raise UsageError(
                f"{self.url} refused the run ({result['__typename']}). {' '.join(error_messages)} "
                "Check that it serves this release of upgrade-pipeline."
            )
        return str(result["run"]["id"])

    def fetch_progress(self, run_id: str) -> tuple[str, list[str]]:
        """Return the status of run `run_id` and the keys of its started steps."""
        run = self._execute_query(_STATUS_QUERY, id=run_id)["runOrError"]
        if not run:
            raise NoVerdictError(f"{self.url} no longer has a record of run {run_id}.")
        return run["status"], [
            step_stats["stepKey"] for step_stats in run["stepStats"] if step_stats["status"]
        ]

    def has_daemon(self) -> bool:
        statuses = self._execute_query(_DAEMON_HEALTH_QUERY)["instance"]["daemonHealth"][
            "allDaemonStatuses"
        ]
        return all(
            status["healthy"]
            for status in statuses
            if status["daemonType"] == "QUEUED_RUN_COORDINATOR"
        )

    def fetch_events(self, run_id: str) -> list[Json]:
        page: Json = {"hasMore": True, "cursor": None}
        events: list[Json] = []
        while page["hasMore"]:
            page = self._execute_query(_EVENTS_QUERY, id=run_id, cursor=page["cursor"])[
                "logsForRun"
            ]
            events += page["events"]
        return events

    def cancel_run(self, run_id: str) -> None:
        self._execute_query(_CANCEL_MUTATION, id=run_id)

    def _execute_query(self, query: str, **variables: object) -> Json:
        request = {"query": query, "variables": variables}
        try:
            response = self._client.post(f"{self.url}/graphql", json=request)
        except httpx2.InvalidURL as error:
            raise UsageError(f"--url is not a valid address: {error}.") from error
        except httpx2.HTTPError as error:
            raise ServerUnreachableError(
                f"Cannot reach {self.url}: {describe_error(error)}"
            ) from error
        if response.is_server_error:
            raise ServerUnreachableError(f"{self.url} returned HTTP {response.status_code}.")
        try:
            data: Json = response.raise_for_status().json()["data"]
        except (httpx2.HTTPStatusError, ValueError, LookupError, TypeError) as error:
            raise UsageError(
                f"{redact_text(self.url)} returned a non-Dagster response (HTTP "
                f"{response.status_code}). "
                "Check --url, and pass any proxy credentials with --header."
            ) from error
        return data
