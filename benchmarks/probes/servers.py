"""The servers that sources and steps talk to. Each runs on loopback, in a process of its own."""

import getpass
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from metroline.local.process import Child, free_port, is_listening

#: The one node of the OPC UA server that can be written.
SET_POINT = "ns=1;s=SetPoint"
_OPC_UA = f"""
import asyncio, sys
from asyncua import Server

async def main():
    await (server := Server()).init()
    server.set_endpoint("opc.tcp://127.0.0.1:" + sys.argv[1])
    await (await server.nodes.objects.add_variable("{SET_POINT}", "SetPoint", 0.0)).set_writable()
    async with server:
        await asyncio.Future()

asyncio.run(main())
"""


def _command(scheme: str, port: int, folder: Path) -> list[str]:
    if scheme == "opc.tcp":
        return [sys.executable, "-c", _OPC_UA, str(port)]
    if scheme == "smtp":
        options = f"-m aiosmtpd -n -l 127.0.0.1:{port} -c aiosmtpd.handlers.Sink"
        return [sys.executable, *options.split()]
    (config := folder / "mosquitto.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nuser {getpass.getuser()}\n"
        "max_queued_messages 1000000\n"
    )
    return [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", str(config)]


@contextmanager
def server(scheme: str, folder: Path) -> Iterator[str]:
    """Gives its URL. The scheme is mqtt, opc.tcp or smtp."""
    port = free_port()
    child = Child(f"The {scheme} server", _command(scheme, port, folder), folder / f"{scheme}.log")
    try:
        child.wait_until(lambda: is_listening(port))
        yield f"{scheme}://127.0.0.1:{port}"
    finally:
        child.kill()
