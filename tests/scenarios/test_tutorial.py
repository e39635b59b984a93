"""The tutorial, as it is written, under `metroline dev`."""

import shlex

import pytest

from metroline.local.process import Child, free_port

from harness import eventually
from harness.manual import ROOT, examples, save_files
from harness.worker import BIN, metroline

PAGE = ROOT / "docs/tutorial.md"


@pytest.mark.slow
def test_the_tutorial_works_and_its_data_survives_a_restart(tmp_path):
    folder, log = tmp_path / "moje kredyty ż", tmp_path / "dev.log"
    metroline("init", folder, check=True, forks=False)
    (folder / "tests/mortgage.yaml").unlink()
    save_files(PAGE, folder)
    lines = [line for one in examples("sh", pages=[PAGE]) for line in one.text.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines]
    application, refused, valuation = [words for words in commands if words[0] == "send"]

    def run(*words):
        return metroline(*words, cwd=folder, forks=False).stdout

    def start():
        log.write_text("")
        command = [str(BIN / "metroline"), "dev", "--engine"]
        ports = ["--kafka-port", str(free_port()), "--web-port", str(free_port())]
        ports += ["--engine-port", str(free_port())]
        dev = Child("dev", ["sh", "-c", 'cd "$0" && exec "$@"', str(folder), *command, *ports], log)
        dev.wait_until(lambda: "in the group loans on" in log.read_text())
        return dev

    assert run("test").endswith(" 0 failed\n")
    dev = start()
    try:
        run(*application)
        run(*refused)
        eventually(lambda: "the amount must be above 0" in run("dlt", "list"))
        eventually(lambda: "Kowalska" in run("metro", "show", "applications"))
        dev.stop()
        dev = start()
        run(*valuation)
        eventually((folder / "register.txt").exists)
        assert "worth: 520000" in run("tail", "valued", "--exit")
        assert "H-17 is worth 520000" in (folder / "register.txt").read_text()
        assert metroline("check", cwd=folder, forks=False).returncode == 0
    finally:
        dev.stop()
        print(log.read_text())
