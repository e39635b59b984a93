"""What plain pip makes of each way of shipping Metroline, outside the checkout."""

import os
import subprocess
import sys

import pytest

from metroline.local.process import Child, free_port

from harness.manual import ROOT

pytestmark = pytest.mark.packaging


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_a_worker_runs_without_the_extra_and_the_demo_with_it(form, tmp_path, kafka):
    source, tools = f"git+{ROOT.as_uri()}", tmp_path / "venv/bin"
    if form != "git":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        [file] = tmp_path.glob("*.whl" if form == "wheel" else "*.tar.gz")
        source = file.as_uri()
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "install", source)
    assert "version" in run(tools / "metroline", "--version")
    run(tools / "metroline", "init", tmp_path / "project")
    run(tools / "metroline", "test", cwd=tmp_path / "project")

    settings = {"KAFKA": kafka.address, "METROLINE_CONFIG": f"{tmp_path}/project/metroline.yaml"}
    command = [str(tools / "metroline"), "worker", "--web-port", str(free_port())]
    worker = Child("The worker", command, tmp_path / "worker.log", settings)
    worker.wait_until(lambda: "partitions in the group mortgage on" in worker.log.read_text())
    worker.stop()
    assert worker.process.returncode == 0

    run(tools / "pip", "install", "metroline[local]")  # As the refusal to start Kafka says.
    demo = run(tools / "metroline", "demo", "--exit", "--web-port", str(free_port()), cwd=tmp_path)
    assert "Every outcome was as promised." in demo
