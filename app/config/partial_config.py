"""What is left of a configuration without its mistakes, so that its steps can be checked too."""

import re
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from metroline.config.databases import ANY_URL
from metroline.config.flows import FLOW_SECTIONS
from metroline.config.problems import Problem

_ANY_BROKER = {"servers": "127.0.0.1:9092"}


def salvage(data: Any, problems: Iterable[Problem]) -> Any:
    data = deepcopy(data) if isinstance(data, dict) else {}
    for number, (path, *_) in enumerate(problems):
        match path:
            case (section, name, key, *_) if section in FLOW_SECTIONS and name in data[section]:
                data[section][name] = flow = data[section][name] or {}
                flow.pop(key, None)
                if section == "schedules":
                    flow.pop("cron", None)
                    flow["every"] = "1h"
                else:
                    flow.setdefault("topic", "unknown")
                    flow["group"] = f"unknown-{number}"  # So it clashes with no other flow.
                if not (flow.get("script") or flow.get("steps")):
                    flow["steps"] = [{"log": ""}]
            case (section, name, *_) if section in FLOW_SECTIONS:
                data[section].pop(name, None)
            case ("brokers", name, *_):
                data["brokers"][name] = _ANY_BROKER
            case ("services", name, *_):
                data["services"][name] = {"url": "http://127.0.0.1"}
            case ("databases", name, *_):
                data["databases"][name] = {"url": ANY_URL}
            case ("sources", name, *_):
                data["sources"].pop(name, None)
            case ("servers", name, *_):
                written = data["servers"][name]
                url = str(written.get("url")) if isinstance(written, dict) else ""
                scheme = re.match(r"(sftp|mqtt|opc\.tcp|smtp)?", url)
                data["servers"][name] = {"url": f"{(scheme and scheme[0]) or 'sftp'}://127.0.0.1"}
            case ("metro", "lines", name, *_):
                data["metro"]["lines"][name] = {}
            case ("metro", key, *_):
                data["metro"].pop(key, None)
            case (key, *_):
                data.pop(key, None)
    return {"id": "unknown", "brokers": {"main": _ANY_BROKER}} | data


def is_genuine(problem: Problem, removed: Iterable[Problem]) -> bool:
    """False if what was removed can have caused it."""
    depth = 2 if problem.path[0] in FLOW_SECTIONS else 1
    causes = {"brokers", "servers"} if problem.path[0] == "sources" else {"brokers"}
    return not any(
        causes.intersection(path[:1]) or path[:depth] == problem.path[:depth]
        for path, *_ in removed
    )
