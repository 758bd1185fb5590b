"""A fake GitHub API on loopback, with one pull request's comments and labels."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

ISSUES_PATH = "/repos/acme/bot/issues"
BOT_LOGIN = "github-actions[bot]"
PAGE_SIZE = 100


class FakeGitHub:
    def __init__(self):
        self.url = ""
        self.comments, self.labels = [], []
        self.files = {"main": {}}  # By branch, and then by path.
        self.pull_requests = []
        self.login = None  # A workflow token has no user.
        self.read_only = False
        self.status = None
        self.rate_limit = None  # (HTTP methods, response headers, message) of a 403 response.

    def add_comment(self, body, login):
        number = len(self.comments) + 1
        comment = {"id": number, "body": body, "user": {"login": login}}
        self.comments.append(comment | {"html_url": f"{self.url}/comment/{number}"})
        return self.comments[-1]

    def handle_request(self, method, path, query, body):
        if self.status:
            return self.status, {}, None
        if path == "/user":
            return (200, {"login": self.login}, None) if self.login else (403, {}, None)
        if not path.startswith(ISSUES_PATH):
            return *self._handle_repository_request(method, path, query, body), None
        page = int(query.get("page", 1))
        if method == "GET":
            items_by_resource = {
                "comments": self.comments,
                "labels": [{"name": name} for name in self.labels],
            }
            items = items_by_resource.get(path.removeprefix(f"{ISSUES_PATH}/7/"))
            if items is None:
                return 404, {}, None
            next_url = (
                f"{self.url}{path}?page={page + 1}" if len(items) > page * PAGE_SIZE else None
            )
            return 200, items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], next_url
        return *self._handle_write(method, path, body), None

    def _handle_repository_request(self, method, path, query, body):
        match method, path.removeprefix("/repos/acme/bot").split("/", 2)[1:]:
            case "GET", []:
                return 200, {"default_branch": "main"}
            case "GET", ["git", "ref/heads/main"]:
                return 200, {"object": {"sha": "a" * 40}}
            case "POST", ["git", "refs"]:
                branch = body["ref"].removeprefix("refs/heads/")
                if branch in self.files:
                    return 422, {"message": "Reference already exists"}
                self.files[branch] = dict(self.files["main"])
                return 201, {}
            case "GET", ["contents", name] if name in self.files[query["ref"]]:
                content = base64.encodebytes(self.files[query["ref"]][name].encode()).decode()
                return 200, {"content": content, "sha": "b" * 40}
            case "PUT", ["contents", name]:
                self.files[body["branch"]][name] = base64.b64decode(body["content"]).decode()
                return 200, {}
            case "GET", ["pulls"]:
                branch = query["head"].removeprefix("acme:")
                return 200, [pull for pull in self.pull_requests if pull["head"] == branch]
            case "POST", ["pulls"]:
                url = f"{self.url}/pull/{len(self.pull_requests) + 1}"
                self.pull_requests.append(body | {"html_url": url})
                return 201, self.pull_requests[-1]
        return 404, {}

    def _handle_write(self, method, path, body):
        if self.read_only:
            return 403, {"message": "Resource not accessible by integration"}
        if method == "DELETE":
            self.labels.remove(unquote(path.removeprefix(f"{ISSUES_PATH}/7/labels/")))
            return 200, []
        if len(body["body"]) > 65_536:
            return 422, {"message": "Body is too long"}
        if method == "POST":
            return 201, self.add_comment(body["body"], self.login or BOT_LOGIN)
        comment = self.comments[int(path.removeprefix(f"{ISSUES_PATH}/comments/")) - 1]
        comment.update(body)
        return 200, comment


@contextmanager
def serve_github(token):
    github = FakeGitHub()

    class Handler(BaseHTTPRequestHandler):
        def send_api_response(self):
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            status, document, next_url = 401, {}, None
            headers = {}
            if github.rate_limit and self.command in github.rate_limit[0]:
                _, headers, message = github.rate_limit
                status, document = 403, {"message": message}
            elif self.headers["Authorization"] == f"Bearer {token}":
                status, document, next_url = github.handle_request(
                    self.command, url.path, query, body
                )
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            if next_url:
                self.send_header("Link", f'<{next_url}>; rel="next"')
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = send_api_response  # noqa: N815

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        github.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield github
        finally:
            server.shutdown()
