"""Stands in for the system that the example's payouts, instalments and loans go to."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


class Ledger(HTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Entries)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failures_to_come = 0
        self.is_down = False
        self.locked_account = ""
        #: The amount of each request, and the status that it got.
        self.requests: list[tuple[object, int]] = []
        #: By loan, the path of each request about it.
        self.loans: defaultdict[str, list[str]] = defaultdict(list)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Entries(BaseHTTPRequestHandler):
    server: Ledger

    def do_POST(self) -> None:
        entry = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "loan" in entry:
            self._answer_for_loan(entry["loan"])
            return
        status = 503 if self.server.failures_to_come or self.server.is_down else 204
        if self.path == f"/accounts/{self.server.locked_account}/entries":
            status = 409
        self.server.failures_to_come = max(self.server.failures_to_come - 1, 0)
        self.server.requests.append((entry["amount"], status))
        self.send_response(status)
        self.end_headers()

    def _answer_for_loan(self, loan: str) -> None:
        self.server.loans[loan].append(self.path)
        reply = json.dumps({"id": f"R-{loan}"}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: Any) -> None:
        """The demo tells what happens."""
