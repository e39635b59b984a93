"""Prometheus scrapes a worker with the token that the manual has one make."""

import json

import pytest

from metroline.local.process import Child, free_port, is_listening

from harness import eventually
from harness.manual import make_tokens
from harness.programs import of_prometheus

pytestmark = pytest.mark.deploy


def test_from_a_file_as_in_compose_and_verbatim_as_the_operator_passes_it(app, tmp_path):
    _, token = make_tokens(tmp_path)
    worker = app.start(web={"users": [{"name": "prometheus", "token": f"${{file:{token}}}"}]})
    ways = {"credentials_file": str(token), "credentials": token.read_text()}
    targets = {"static_configs": [{"targets": [worker.url.removeprefix("http://")]}]}
    jobs = [{"job_name": way, "authorization": {way: ways[way]}, **targets} for way in ways]
    config, port = tmp_path / "prometheus.yml", free_port()
    config.write_text(json.dumps({"global": {"scrape_interval": "3s"}, "scrape_configs": jobs}))
    command = [of_prometheus("prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
    command += [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/series"]
    server = Child("Prometheus", command, tmp_path / "prometheus.log")

    def health():
        reply = worker.http.get(f"http://127.0.0.1:{port}/api/v1/targets", timeout=60)
        return reply.ok and [one["health"] for one in reply.json()["data"]["activeTargets"]]

    try:
        server.wait_until(lambda: is_listening(port))
        eventually(lambda: health() == ["up", "up"])
    finally:
        server.kill()
