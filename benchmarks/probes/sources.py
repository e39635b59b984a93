"""What a webhook, a folder and an MQTT subscription take in. Their senders share the machine."""

import asyncio
import subprocess
import time
from typing import Any

import uvloop

from metroline.local.process import free_port
from probes.rig import Rig, spread, wait_for
from probes.servers import server

BODY = b'{"order": "A-1", "customer": "C-77", "amount": 1234.5, "currency": "EUR"}'


def _source(rig: Rig) -> dict[str, Any]:
    return dict(rig.call("/api/flows").json()["sources"][0])


def _written(rig: Rig) -> int:
    return int(_source(rig)["written"] or 0)


async def _post(port: int, path: str, count: int, status: bytes, key: str = "k") -> list[float]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for number in range(count):
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer a-token\r\n"
        head += f"Idempotency-Key: {key}-{number}\r\nContent-Length: {len(BODY)}\r\n\r\n"
        began = time.monotonic()
        writer.write(head.encode() + BODY)
        if status not in (answer := await reader.readuntil(b"\r\n\r\n"))[:12]:
            raise RuntimeError(answer)
        seconds.append(time.monotonic() - began)
    writer.close()
    return seconds


def measure_webhook(rig: Rig) -> dict[str, Any]:
    asked, ports = rig.topic("asked"), [free_port(), free_port()]

    def launch(worker: Rig, port: int) -> None:
        http = {"listen": f"127.0.0.1:{port}", "token": "a-token"}
        waiting = http | {"path": "/ask", "reply-within": "5s"}
        sources = {"a": {"http": http, "to": taken}, "b": {"http": waiting, "to": asked}}
        flow = {"topic": asked, "steps": [{"respond": {"status": 204}}]}
        worker.launch(sources=sources, consumers={"flow": flow})
        worker.await_ready()
        time.sleep(10)  # For the rebalance.

    async def load() -> float:
        began = time.monotonic()
        await asyncio.gather(*(_post(ports[0], "/", 1000, b"202", str(n)) for n in range(100)))
        return 100_000 / (time.monotonic() - began)

    taken = rig.topic("taken")
    launch(rig, ports[0])
    figures: dict[str, Any] = {"requests_a_second": round(uvloop.run(load()))}
    figures["respond_ms"] = spread(uvloop.run(_post(ports[0], "/ask", 500, b"204")))
    with rig.another("second") as second:
        launch(second, ports[1])
        figures["respond_ms_two_workers"] = spread(uvloop.run(_post(ports[0], "/ask", 500, b"204")))
    return figures


def measure_file(rig: Rig) -> dict[str, Any]:
    (folder := rig.folder / "in").mkdir()
    columns = {"id": "text", "name": "text", "amount": "number", "due": "date"}
    files = {"folder": "in", "ready": ".ok", "every": "50ms"}
    rig.launch(
        sources={"a": {"files": files, "csv": {"columns": columns}, "to": rig.topic("rows")}}
    )
    rig.await_ready()
    wait_for(lambda: _source(rig)["state"] == "running")
    figures = {}
    for count in (100_000, 1_000_000):
        with (folder / "a.csv").open("w") as file:
            file.write("id;name;amount;due\n")
            file.writelines(
                f"{n:09};Customer {n};{n},50;{n % 28 + 1}.01.2027\n" for n in range(count)
            )
        (folder / "a.ok").touch()
        seconds = wait_for(lambda: not (folder / "a.csv").exists(), 0.02)
        figures[f"{count}_rows"] = {"a_second": round(count / seconds), "peak_mb": rig.peak_mb()}
    return figures


def measure_mqtt(rig: Rig) -> dict[str, Any]:
    """The broker keeps the messages during a pause, so the publisher's speed does not count."""
    count = 100_000
    with server("mqtt", rig.folder) as url:
        rig.launch(
            servers={"plant": {"url": url}},
            sources={"a": {"mqtt": {"server": "plant", "topic": "#"}, "to": rig.topic("read")}},
        )
        rig.await_ready()
        wait_for(lambda: _source(rig)["state"] == "running")
        rig.call("/api/flows/a/pause", {"note": ""}).raise_for_status()
        for machine in range(10):
            command = ["mosquitto_pub", "-L", f"{url}/plant/{machine}", "-q", "1", "-l"]
            subprocess.run(command, input=(BODY + b"\n") * (count // 10), check=True)
        rig.call("/api/flows/a/resume", {"note": ""}).raise_for_status()
        seconds = wait_for(lambda: _written(rig) >= count, 0.2)
        return {"readings_a_second": round(count / seconds), "peak_mb": rig.peak_mb()}
