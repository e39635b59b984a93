"""What the manual gives as proof is run by CI, and cannot be skipped there."""

import re
import subprocess
import sys

from harness.manual import ROOT

LONG_SCHEDULE = "test_a_long_schedule_on_a_secured_cluster_of_three"


def test_ci_runs_every_test_that_the_guarantees_cite_but_the_long_schedule():
    [page] = ROOT.glob("docs/**/guarantees.md")
    cited = {LONG_SCHEDULE, *re.findall(r"`(test_\w+)`", page.read_text())}
    files = [
        file
        for file in ROOT.glob("tests/*/test_*.py")
        if cited & set(re.findall(r"^def (\w+)", file.read_text(), re.MULTILINE))
    ]
    targets = set(re.findall(r"^make (\w+)$", (ROOT / ".ci/run").read_text(), re.MULTILINE))
    assert "test" in targets  # It has the tests with none of these marks.
    left_out = {"slow", "timed", "faults", "deploy", "packaging"} - targets

    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", " or ".join(left_out)]
    listed = subprocess.check_output([*command, *files], cwd=ROOT, text=True)
    assert cited & set(re.findall(r"::(\w+)", listed)) == {LONG_SCHEDULE}


def test_a_skip_can_be_made_a_failure_and_durations_are_recorded(pytester):
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.skipif(True, reason="no browser")
        def test_marked(): pass

        @pytest.mark.parametrize("case", [1, 2])
        def test_called(case): pytest.skip("no database")
        """
    )
    options = ["-p", "harness.reporting", "--durations-file=build/seconds.txt"]
    # As it ends, it would reset the signal handlers with which wasmtime catches a script's traps.
    options += ["-p", "no:faulthandler"]
    pytester.runpytest(*options).assert_outcomes(skipped=3)
    assert len((pytester.path / "build/seconds.txt").read_text().splitlines()) == 1 + 2
    pytester.runpytest(*options, "--no-skips").assert_outcomes(errors=1, failed=2)
