"""Durable flows in `metroline test`, written so briefly that a test can hold many."""

import json
import re
from textwrap import dedent

from ruamel.yaml import YAML

from metroline.testing.runner import run_cases

from harness.project import HEAD

AROUND = """\
services: {core: {url: 'http://core.test', reject: [422]}}
metro: {lines: {l: {}}}
consumers:
  answer: {topic: answers, steps: [put-metro: {line: l, correlation: '{{ key }}'}]}
"""
#: A step `CALL x` posts to /x, and `WAIT x` waits for its key's answer for an hour.
_SHORT = {
    r"CALL ([\w-]+)(/[^\s,}]*)?": r"name: \1, http: {service: core, path: '/\1\2', save-as: \1}",
    r"WAIT (\w+)": r"name: \1, wait-for: {line: l, correlation: '<key>', timeout: 1h, save-as: \1}",
}


def _read(text):
    return YAML(typ="safe").load(dedent(text))


def configuration(steps, **flow):
    """`<x>` in a path is the template for x."""
    for short, long in _SHORT.items():
        steps = re.sub(short, long, steps)
    steps = re.sub(r"<([\w.]+)>", r"{{ \1 }}", steps)
    retry = {"max-attempts": 2, "initial-interval": "1m"}
    its = {"topic": "t", "durable": True, "retry": retry, "steps": _read(steps)}
    flow = {key.replace("_", "-"): value for key, value in flow.items()}
    return f"{HEAD}{AROUND}  f: {json.dumps(its | flow)}\n"


def _action(action):
    """`start` and `answer` send a record. `calls` expects these paths, and `run` one run."""
    [(kind, given)] = action.items() if isinstance(action, dict) else [(action, {})]
    if kind in ("start", "answer"):
        return {"send": {"topic": "t" if kind == "start" else "answers", "key": "k", "json": given}}
    if kind == "calls":
        return {"expect": {"calls": [{"url": f"http://core.test/{p}"} for p in given.split()]}}
    return {"expect": {"runs": [given]}} if kind == "run" else action


def play(folder, steps, actions, http=200, then=None, **flow):
    """Gives the case's failure. `then` are the steps of the flow in new.yaml."""
    (folder / "metroline.yaml").write_text(configuration(steps, **flow))
    (folder / "new.yaml").write_text(configuration(then or steps, **flow))
    case = {"name": "it", "stubs": {"http": http}, "steps": list(map(_action, _read(actions)))}
    (folder / "case.yaml").write_text(json.dumps([case], indent=1))
    [outcome] = run_cases(folder / "metroline.yaml", folder / "case.yaml")
    return "\n".join(outcome.failure)
