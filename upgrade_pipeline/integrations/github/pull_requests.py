"""Opens a pull request that edits one file. It never merges."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx2

from upgrade_pipeline.errors import NoVerdictError


@dataclass(frozen=True)
class FileChange:
    branch: str
    path: str
    """From the root of the repository."""
    edit_text: Callable[[str], str]
    title: str
    body: str


def open_pull_request(change: FileChange, *, api_url: str, repository: str, token: str) -> str:
    """Propose `change` to the default branch of `repository`, and return the pull request's URL.

    A branch that already has a pull request, even a closed one, gets no second.
    """
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
    try:
        with httpx2.Client(base_url=api_url, headers=headers, timeout=30) as client:
            return _propose_change(client, repository, change)
    except httpx2.HTTPStatusError as error:
        raise NoVerdictError(
            f"GitHub answered {error.response.status_code} to {error.request.method} "
            f"{error.request.url.path}. GITHUB_TOKEN needs `contents: write` and "
            "`pull-requests: write`, and the config must be on the default branch."
        ) from error
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError) as error:
        raise NoVerdictError(f"No valid response from {api_url}: {error}") from error


def _propose_change(client: httpx2.Client, repository: str, change: FileChange) -> str:
    def send_request(method: str, path: str, **options: Any) -> Any:
        response = client.request(method, f"/repos/{repository}{path}", **options)
        return response.raise_for_status().json()

    head = f"{repository.partition('/')[0]}:{change.branch}"
    if existing := send_request("GET", "/pulls", params={"head": head, "state": "all"}):
        return str(existing[0]["html_url"])
    base = send_request("GET", "")["default_branch"]
    base_sha = send_request("GET", f"/git/ref/heads/{quote(base)}")["object"]["sha"]
    ref = {"ref": f"refs/heads/{change.branch}", "sha": base_sha}
    response = client.post(f"/repos/{repository}/git/refs", json=ref)
    if response.status_code != httpx2.codes.UNPROCESSABLE_ENTITY:  # An earlier attempt made it.
        response.raise_for_status()
    file_path = f"/contents/{quote(change.path)}"
    file = send_request("GET", file_path, params={"ref": change.branch})
    text = base64.b64decode(file["content"]).decode()
    if (edited_text := change.edit_text(text)) != text:
        content = base64.b64encode(edited_text.encode()).decode()
        commit = {"message": change.title, "content": content, "sha": file["sha"]}
        send_request("PUT", file_path, json=commit | {"branch": change.branch})
    fields = {"title": change.title, "body": change.body, "head": change.branch, "base": base}
    return str(send_request("POST", "/pulls", json=fields)["html_url"])
