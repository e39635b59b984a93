# /// script
# requires-python = ">=3.11"
# dependencies = ["restate-sdk==1.5.5", "granian==3.0.0", "aiohttp==3.14.5", "uvloop==0.24.0"]
# ///
"""Restate: runs. Its server reads the topic itself, and calls one Python process for each record.

The server does not sync its disk, since Kafka does not.
"""

import asyncio
import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import aiohttp
import restate

service = restate.Service("payout")


@cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def post(body: bytes) -> int:
    async with session().post(os.environ["BENCH_URL"], data=body) as reply:
        reply.raise_for_status()
        return reply.status


@service.handler(input_serde=restate.serde.BytesSerde(), accept="*/*")
async def run(context: restate.Context, value: bytes) -> None:
    for step in ("reserve", "check", "book"):
        await context.run_typed(step, post, body=step.encode() + b" " + value)


app = restate.app([service])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def register(url: str, body: dict[str, object]) -> None:
    """Asks again while the servers are starting. The benchmark gives up if no call ever comes."""
    async with aiohttp.ClientSession(raise_for_status=True) as admin:
        while True:
            try:
                async with admin.post(url, json=body):
                    return
            except aiohttp.ClientError as error:
                print(error, file=sys.stderr)
                await asyncio.sleep(0.5)


def main(program: str) -> None:
    admin, handler, folder = free_port(), free_port(), Path(os.environ["BENCH_STATE_DIR"])
    brokers = f'["PLAINTEXT://{os.environ["BENCH_BOOTSTRAP"]}"]'
    (folder / "restate.toml").write_text(f"""
        disable-telemetry = true
        log-filter = "warn"
        bind-ip = "127.0.0.1"
        advertised-host = "127.0.0.1"
        listen-mode = "tcp"
        bind-port = {free_port()}
        worker.invoker.concurrent-invocations-limit = 256
        log-server.rocksdb-disable-wal-fsync = true
        admin.bind-port = {admin}
        ingress.bind-port = {free_port()}
        ingress.kafka-clusters = [{{name = "main", brokers = {brokers}}}]
    """)
    server = subprocess.Popen([program, "--no-logo", "-c", "restate.toml"], cwd=folder)
    options = f"--interface asginl --http 2 --loop uvloop --host 127.0.0.1 --port {handler}".split()
    granian = [sys.executable, "-B", "-m", "granian", *options, "restate_peer:app"]
    subprocess.Popen(granian, cwd=Path(__file__).parent)
    subscription = {
        "source": f"kafka://main/{os.environ['BENCH_INPUT']}",
        "sink": "service://payout/run",
        "options": {"auto.offset.reset": "earliest"},
    }
    url = f"http://127.0.0.1:{admin}"
    asyncio.run(register(f"{url}/deployments", {"uri": f"http://127.0.0.1:{handler}"}))
    asyncio.run(register(f"{url}/subscriptions", subscription))
    sys.exit(server.wait())


if __name__ == "__main__":
    main(sys.argv[1])
