"""A fake LangSmith API on loopback, which can succeed, return errors, hang or be stopped."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit
from uuid import UUID

DATASET_ID, TENANT_ID = str(UUID(int=10**20)), str(UUID(int=10**21))
MARCH, JUNE = "2026-03-01T00:00:00+00:00", "2026-06-01T00:00:00+00:00"
TAGS = {"v1": MARCH, "latest": JUNE}


def build_example(n, *, split="test", created_at=MARCH):
    return {
        "id": str(UUID(int=n + 1)),
        "dataset_id": DATASET_ID,
        "created_at": created_at,
        "inputs": {"n": n},
        "outputs": {"answer": str(n * 2)},
        "metadata": {"dataset_split": [split], "category": "odd" if n % 2 else "even"},
    }


class LangSmithServer(ThreadingHTTPServer):
    """Serves the dataset "doubling". `fault` (a status or "silent") applies to
    `fault_path_prefix`.
    """

    request_queue_size = 64

    def __init__(self, examples):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.examples = examples
        self.fault, self.fault_path_prefix = None, "/"
        self.requests = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def list_request_bodies(self, method, path):
        return [
            body
            for request_method, request_path, body in self.requests
            if request_method == method and request_path.startswith(path)
        ]

    def build_response(self, method, path, query, body):
        if path == "/datasets":
            dataset = {"id": DATASET_ID, "name": "doubling", "created_at": MARCH}
            return 200, [dataset] if query["name"] == ["doubling"] else []
        if path == f"/datasets/{DATASET_ID}/version":
            as_of = query["as_of"][0] if "as_of" in query else TAGS.get(query["tag"][0])
            return (200, {"as_of": as_of}) if as_of else (404, {})
        if path == "/examples":
            return 200, self._get_examples_page(query)
        if path.startswith("/sessions"):
            session = {
                "id": body.get("id") or path.removeprefix("/sessions/"),
                "tenant_id": TENANT_ID,
                "reference_dataset_id": body.get("reference_dataset_id"),
            }
            return 200, [] if method == "GET" else session
        return (200, {}) if path in ("/runs", "/feedback", "/info") else (404, {})

    def _get_examples_page(self, query):
        splits = set(query.get("splits", ("test", "train")))
        matches = [
            entry
            for entry in self.examples
            if entry["created_at"] <= query["as_of"][0]
            and splits & set(entry["metadata"]["dataset_split"])
        ]
        return matches[int(query["offset"][0]) :][: int(query["limit"][0])]


class _Handler(BaseHTTPRequestHandler):
    def send_api_response(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        server.requests.append((self.command, url.path, body))
        fault = server.fault if url.path.startswith(server.fault_path_prefix) else None
        if fault == "silent":
            server.closing.wait()
            return
        query = parse_qs(url.query)
        status, response_body = (
            (fault, {}) if fault else server.build_response(self.command, url.path, query, body)
        )
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after", "3600")
        self.end_headers()
        self.wfile.write(json.dumps(response_body).encode())

    do_GET = do_POST = do_PATCH = send_api_response  # noqa: N815

    def log_message(self, *_):
        pass
