"""The loopback webhook that receives the alerts of the stored projects."""

import json
import os
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from unittest.mock import patch

WEBHOOK_VARIABLE = "ALERTS_URL"


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.messages.append(json.loads(body)["text"])
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serve_webhook():
    """Yield the list of received messages. Enter it inside `serve_provider`."""
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.messages = []
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # The host name exempts the webhook from the provider's proxy.
        url = f"http://localhost:{server.server_port}/"
        with patch.dict(os.environ, {WEBHOOK_VARIABLE: url, "no_proxy": "localhost"}):
            yield server.messages
        server.shutdown()
