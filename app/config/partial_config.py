"""What is left of a configuration without its mistakes, so that its steps can be checked too."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from metroline.config.databases import ANY_URL
from metroline.config.problems import Problem

_ANY_BROKER = {"servers": "127.0.0.1:9092"}


def salvage(data: Any, problems: Iterable[Problem]) -> Any:
    data = deepcopy(data) if isinstance(data, dict) else {}
    for number, (path, *_) in enumerate(problems):
        match path:
            case ("consumers" | "triggers" as kind, name, key, *_) if name in data[kind]:
                data[kind][name] = flow = data[kind][name] or {}
                flow.pop(key, None)
                flow.setdefault("topic", "unknown")
                flow["group"] = f"unknown-{number}"  # So it clashes with no other flow.
                if not (flow.get("script") or flow.get("steps")):
                    flow["steps"] = [{"log": ""}]
            case ("schedules", name, key, *_) if name in data["schedules"]:
                data["schedules"][name] = flow = data["schedules"][name] or {}
                for gone in (key, "cron"):
                    flow.pop(gone, None)
                flow["every"] = "1h"
                if not (flow.get("script") or flow.get("steps")):
                    flow["steps"] = [{"log": ""}]
            case ("consumers" | "triggers" | "schedules" as kind, name, *_):
                data[kind].pop(name, None)
            case ("brokers", name, *_):
                data["brokers"][name] = _ANY_BROKER
            case ("services", name, *_):
                data["services"][name] = {"url": "http://127.0.0.1"}
            case ("databases", name, *_):
                data["databases"][name] = {"url": ANY_URL}
            case ("metro", "lines", name, *_):
                data["metro"]["lines"][name] = {}
            case ("metro", key, *_):
                data["metro"].pop(key, None)
            case (key, *_):
                data.pop(key, None)
    return {"id": "unknown", "brokers": {"main": _ANY_BROKER}} | data


def is_genuine(problem: Problem, removed: Iterable[Problem]) -> bool:
    """False if what was removed can have caused it."""
    depth = 2 if problem.path[0] in ("consumers", "triggers", "schedules") else 1
    return not any(
        path[:1] == ("brokers",) or path[:depth] == problem.path[:depth] for path, *_ in removed
    )
