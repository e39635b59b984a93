# /// script
# requires-python = ">=3.11"
# dependencies = ["dbos==3.9.0", "confluent-kafka==2.16.2", "aiohttp==3.14.5", "uvloop==0.24.0"]
# ///
"""DBOS: runs, with its own Kafka consumer. One process, and a PostgreSQL that is started here.

That does not sync its disk, since Kafka does not.
"""

import asyncio
import os
import subprocess
import time
from functools import cache

import aiohttp
import uvloop
from dbos import DBOS, KafkaMessage

FOLDER = os.environ["BENCH_STATE_DIR"]
DATABASE = f"postgresql://postgres@/runs?host={FOLDER}"
KAFKA = {
    "bootstrap.servers": os.environ["BENCH_BOOTSTRAP"],
    "group.id": os.environ["BENCH_GROUP"],
    "auto.offset.reset": "earliest",
}

DBOS(config={"name": "payout", "system_database_url": DATABASE, "log_level": "WARNING"})


@cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


@DBOS.step()
async def post(body: bytes) -> int:
    async with session().post(os.environ["BENCH_URL"], data=body) as reply:
        reply.raise_for_status()
        return reply.status


@DBOS.kafka_consumer(KAFKA, [os.environ["BENCH_INPUT"]], queue_name="runs")
@DBOS.workflow()
async def run(message: KafkaMessage) -> None:
    for step in ("reserve", "check", "book"):
        await post(step.encode() + b" " + message.value)


def start_postgres() -> None:
    tools = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
    # It refuses to run as root, which is what the benchmark's namespace makes of every user.
    user, data = ["unshare", "--map-user=nobody"], ["-D", f"{FOLDER}/postgres"]
    subprocess.run([*user, f"{tools}/initdb", *data, "-U", "postgres", "--no-sync"], check=True)
    subprocess.Popen([*user, f"{tools}/postgres", *data, "-F", "-h", "", "-k", FOLDER])
    while subprocess.call([f"{tools}/pg_isready", "-q", "-h", FOLDER, "-U", "postgres"]):
        time.sleep(0.2)


async def main() -> None:
    start_postgres()
    DBOS.launch()
    # Without a bound it starts the whole backlog at once, and finishes nothing in the window.
    await DBOS.register_queue_async("runs", worker_concurrency=256, polling_interval_sec=0.1)
    await asyncio.Future()


uvloop.run(main())
