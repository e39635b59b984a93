"""Runs a race in a network namespace that has only loopback, with a broker of its own.

Restate's server asks the internet for a newer version at its start, and no setting stops that.
"""

import json
import os
import subprocess
import sys
from typing import Any

import psutil

from peers import HERE, Peer

_UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def is_isolated() -> bool:
    return [name for name, card in psutil.net_if_stats().items() if card.isup] == ["lo"]


def race_in_isolation(name: str, peers: list[Peer], options: list[str]) -> dict[str, Any]:
    """Gives the results by contender. One that has none there has failed."""
    for peer in peers:
        peer.command({"STATE_DIR": ""})  # Installs it, while there is a network.
    contenders = [peer.name for peer in peers]
    command = [*_UNSHARE, sys.executable, str(HERE / "bench.py"), name, *contenders, *options]
    results: dict[str, Any] = {contender: {"ok": False} for contender in contenders}
    environment = os.environ | {"UV_OFFLINE": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as inner:
        for line in inner.stdout or ():
            print(line, end="", flush=True)
            if "peer" in (result := json.loads(line)):
                results[result["peer"]] = result
    return results
