"""Earlier releases, each installed from git with its own dependencies."""

import fcntl
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from uv import find_uv_bin

#: By version, oldest first. 0.2.0 calls itself 0.1.0.
RELEASES = {"0.1.0": "e06b2bc", "0.2.0": "a52c8a1"}
LAST_RELEASE = [*RELEASES][-1]
_ROOT = Path(__file__).parents[2]


@cache
def released_bin(version):
    """The folder of its commands. The first run installs it, and later ones find it there."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    commit = RELEASES[version]
    venv = caches / "metroline" / f"release-{commit}-{sys.implementation.cache_tag}"
    venv.parent.mkdir(parents=True, exist_ok=True)
    with venv.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # xdist's processes ask at the same time.
        if not ((venv / "installed").exists() and (venv / "bin/python").exists()):
            _install(venv, commit)
            (venv / "installed").touch()
    return venv / "bin"


def _install(venv, commit):
    with tempfile.TemporaryDirectory() as folder:
        source, uv = Path(folder, "metroline.tar.gz"), find_uv_bin()
        for command in (
            ["git", "-C", _ROOT, "archive", "--prefix=metroline/", "--output", source, commit],
            [uv, "venv", "--clear", "--python", sys.executable, venv],
            [uv, "pip", "install", "--compile-bytecode", "--python", venv, source],
        ):
            ended = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=600)
            assert ended.returncode == 0, f"The release cannot be installed: {ended.stderr}"
