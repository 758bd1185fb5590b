"""Maintains one pull request comment and tracks whether its caveats were acknowledged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx2

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.findings import Verdict
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.errors import NoVerdictError, UsageError
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.reporting.renderers.markdown import render_markdown

MAX_COMMENT_LENGTH = 65_536
Json = dict[str, Any]


@dataclass(frozen=True)
class PullRequest:
    api_url: str
    repository: str
    number: int


class PostedComment(Record):
    verdict: Verdict
    url: str | None = None
    """None if the token has no write permission."""
    acknowledged: bool = False
    """True if the label was added while the comment showed the current verdict."""


def post_report(
    report: Report, pull_request: PullRequest, *, token: str, label: str
) -> PostedComment:
    """Create or update the project's comment on `pull_request`; remove `label` if the verdict
    changed.
    """
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
    try:
        with httpx2.Client(base_url=pull_request.api_url, headers=headers, timeout=30) as client:
            return _upsert_comment(_PullRequestClient(client, pull_request), report, label)
    except httpx2.HTTPStatusError as error:
        raise _build_http_error(error.response, pull_request) from error
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise NoVerdictError(f"No valid response from {pull_request.api_url}: {error}") from error


def _upsert_comment(client: _PullRequestClient, report: Report, label: str) -> PostedComment:
    marker = f"<!-- upgrade-pipeline {compute_content_hash(report.project)[:8]} "
    comment_header = f"{marker}{_hash_verdict(report)} -->\n"
    existing_comment = client.find_own_comment(marker)
    is_unchanged = existing_comment is not None and existing_comment["body"].startswith(
        comment_header.strip()
    )
    has_label = report.verdict == "ship_with_caveats" and label in client.list_labels()
    body = comment_header + render_markdown(
        report, max_bytes=MAX_COMMENT_LENGTH - len(comment_header)
    )
    try:
        # Remove the label first, so that a crash between the two requests cannot leave a new
        # verdict acknowledged.
        if has_label and not is_unchanged:
            client.remove_label(label)
        url = client.write_comment(body, existing_comment)
    except httpx2.HTTPStatusError as error:
        if error.response.status_code != httpx2.codes.FORBIDDEN or _is_rate_limited(error.response):
            raise
        url = None
    return PostedComment(verdict=report.verdict, url=url, acknowledged=has_label and is_unchanged)


def _hash_verdict(report: Report) -> str:
    """Return a hash of `report` that is stable across cached reruns and changes with
    its findings.
    """
    return compute_content_hash(
        report.verdict,
        report.dataset_version,
        [arm.fingerprint for arm in report.arms],
        [
            (reason.code, reason.cases)
            for reason in report.best.reasons
            if reason.severity != "info"
        ],
        [(metric.name, metric.delta) for metric in report.best.metrics],
    )


class _PullRequestClient:
    """A client for one pull request's comments and labels."""

    def __init__(self, client: httpx2.Client, pull_request: PullRequest) -> None:
        self._client = client
        self._issues_path = f"/repos/{pull_request.repository}/issues"
        self._pull_request_path = f"{self._issues_path}/{pull_request.number}"

    def find_own_comment(self, marker: str) -> Json | None:
        """Return the comment that starts with `marker` and was written by the token's user.

        The author is checked because any user can copy the marker.
        """
        # A workflow token has no user and comments as a bot.
        response = self._client.get("/user")
        login = response.json()["login"] if response.is_success else None
        for comment in self._iter_paginated_items(f"{self._pull_request_path}/comments"):
            author = (comment["user"] or {}).get("login", "")
            is_own = author == login if login else author.endswith("[bot]")
            if is_own and comment["body"].startswith(marker):
                return comment
        return None

    def list_labels(self) -> list[str]:
        return [
            label["name"]
            for label in self._iter_paginated_items(f"{self._pull_request_path}/labels")
        ]

    def remove_label(self, label: str) -> None:
        self._client.delete(
            f"{self._pull_request_path}/labels/{quote(label, safe='')}"
        ).raise_for_status()

    def write_comment(self, body: str, existing_comment: Json | None) -> str:
        if existing_comment is None:
            response = self._client.post(f"{self._pull_request_path}/comments", json={"body": body})
        else:
            response = self._client.patch(
                f"{self._issues_path}/comments/{existing_comment['id']}", json={"body": body}
            )
        return str(response.raise_for_status().json().get("html_url", ""))

    def _iter_paginated_items(self, path: str) -> Iterator[Json]:
        query = httpx2.QueryParams(per_page=100)
        while True:
            response = self._client.get(path, params=query).raise_for_status()
            yield from response.json()
            if "next" not in response.links:
                return
            # Use only the link's query, so that the token is sent only to the configured host.
            query = httpx2.URL(response.links["next"]["url"]).params


def _is_rate_limited(response: httpx2.Response) -> bool:
    """GitHub reports a rate limit as 429, or as 403 with a rate-limit header or message."""
    if response.status_code != httpx2.codes.FORBIDDEN:
        return response.status_code == httpx2.codes.TOO_MANY_REQUESTS
    return (
        response.headers.get("x-ratelimit-remaining") == "0"
        or "retry-after" in response.headers
        or "rate limit" in response.text.lower()
    )


def _build_http_error(response: httpx2.Response, pull_request: PullRequest) -> Exception:
    message = (
        f"GitHub returned {response.status_code} for {response.request.method} {response.url.path}."
    )
    if _is_rate_limited(response):
        return NoVerdictError(f"{message} The API rate limit is exceeded. Try again later.")
    if response.is_server_error:
        return NoVerdictError(f"{message} Try again later.")
    return UsageError(
        f"{message} Check that {pull_request.repository} has pull request {pull_request.number}, "
        "and that GITHUB_TOKEN is valid and has `pull-requests: write`."
    )
