"""The `avro` workload's schema, and a stand-in for a registry. Contenders ask it only at first."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from typing import Any

import fastavro

INPUT_ID, OUTPUT_ID = 1, 2


def _record(name: str, **fields: Any) -> dict[str, Any]:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


_MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 18, "scale": 2}
SCHEMA = _record(
    "Step",
    messageName="string",
    processInstanceId="string",
    at={"type": "long", "logicalType": "timestamp-millis"},
    variables=_record(
        "Variables", customer="string", amount=_MONEY, currency="string", channel=["null", "string"]
    ),
)


def encoded(content: dict[str, Any]) -> bytes:
    fastavro.schemaless_writer(stream := BytesIO(), SCHEMA, content)
    return stream.getvalue()


def framed(id: int, data: bytes) -> bytes:
    return b"\0" + id.to_bytes(4) + data


class Registry(ThreadingHTTPServer):
    def __init__(self, json_schemas: dict[str, Any] | None = None) -> None:
        """Any subject but those of `json_schemas` has SCHEMA."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.json_schemas = json_schemas or {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Registry

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = {"id": OUTPUT_ID, "subject": "steps", "version": 1, "schema": json.dumps(SCHEMA)}
        for subject, schema in self.server.json_schemas.items():
            if self.path.startswith(f"/subjects/{subject}/"):
                answer |= {"schemaType": "JSON", "schema": json.dumps(schema)}
        is_known = self.path.startswith(("/schemas/", "/subjects/"))
        self.send_response(200 if is_known else 404)
        self.end_headers()
        self.wfile.write(
            json.dumps(answer if is_known else {"error_code": 404, "message": ""}).encode()
        )

    do_POST = do_GET

    def log_message(self, *_: Any) -> None:
        """Nothing of it is measured."""
