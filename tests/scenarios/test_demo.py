"""The demo, and the local servers that it runs on."""

import os
import subprocess
import sys

import psutil
import pytest

from metroline.local.process import free_port

from harness import eventually
from harness.worker import BIN, metroline


@pytest.mark.slow
def test_the_demo_sees_every_outcome():
    ended = metroline("demo", "--exit", "--web-port", free_port(), forks=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "scripts/bank-reply.js:3" in ended.stdout
    assert "the bank refused it" in ended.stdout
    assert "Every outcome was as promised." in ended.stdout


def test_no_process_outlives_a_demo_that_is_killed(tmp_path):
    demo = psutil.Popen([BIN / "metroline", "demo"], env=os.environ | {"TMPDIR": str(tmp_path)})
    eventually(lambda: sum(child.name() == "java" for child in demo.children()) == 2)
    children = demo.children(recursive=True)
    demo.kill()
    demo.wait()

    def is_alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    eventually(lambda: not any(map(is_alive, children)))


@pytest.mark.slow
def test_a_failed_download_says_what_to_do(tmp_path):
    mirror = f"http://127.0.0.1:{free_port()}"
    settings = {"XDG_CACHE_HOME": str(tmp_path), "METROLINE_MAVEN_URL": mirror, "no_proxy": "*"}
    ended = metroline("demo", "--exit", env=os.environ | settings, forks=False)
    assert ended.returncode == 1
    assert "The download of the local kafka failed" in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.slow
def test_a_missing_extra_is_named():
    program = (
        "import sys; sys.modules['jgo'] = None; from metroline.cli import main; main(['demo'])"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 2
    assert "pip install 'metroline[local]'" in ended.stderr
