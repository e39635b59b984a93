"""A pytest plugin that records how long each test took, and lets CI refuse skips."""

from collections import Counter
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--durations-file", help="where to write each test's seconds")
    parser.addoption("--no-skips", action="store_true", help="a test that is skipped fails")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.option.no_skips:
        report.outcome, report.longrepr = "failed", f"No test may be skipped: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter, config):
    """A function's line has all of its cases and their fixtures, since a mark moves them all."""
    if not config.option.durations_file or hasattr(config, "workerinput"):  # One of xdist's.
        return
    file, seconds = Path(config.option.durations_file), Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                seconds[report.nodeid.partition("[")[0].partition("@")[0]] += report.duration
    lines, so_far = ["seconds  so far  test"], 0
    for name, spent in seconds.most_common():
        so_far += spent
        lines.append(f"{spent:7.1f} {so_far:7.0f}  {name}")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n")
    terminalreporter.write_line(f"The tests' own times add up to {so_far:.0f} s. See {file}.")
