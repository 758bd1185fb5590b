"""A loopback webhook that records its messages. Its URL is in the variable HOOK."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.messages.append(json.loads(body)["text"])
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.messages, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/private-path")
        yield server
        server.shutdown()
