"""Writes a trial as a case for `metroline test`, which gives the flow the very same bytes."""

import math
import re
from base64 import b64encode
from contextlib import suppress
from copy import deepcopy
from datetime import timedelta
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import Node
from ruamel.yaml.representer import SafeRepresenter

from metroline.config.document import MAX_BYTES
from metroline.config.escaping import escape_variables
from metroline.config.flows import FlowSettings
from metroline.config.project import Project
from metroline.core.errors import CommandFailed, Failure
from metroline.core.redaction import redact, redact_echo
from metroline.formats import charsets
from metroline.formats.documents import read_json, write_json
from metroline.kafka.retry_headers import users_own
from metroline.testing.model import read_cases
from metroline.testing.runner import run_case
from metroline.testing.trial.answers import written_for
from metroline.testing.trial.running import Tried

_WORD = re.compile(r"(?!(?i:null|true|false)$)[A-Za-z][A-Za-z0-9_.-]*")


class _Representer(SafeRepresenter):
    """Only a plain word goes without quotes, so no text is read back as anything else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> Node:
        node: Node
        if isinstance(data, dict):
            # A variable in a key is not filled in, so it must not be escaped.
            node = self.represent_mapping("tag:yaml.org,2002:map", {})
            node.value = [
                (self._text(str(key)), self.represent_data(one)) for key, one in data.items()
            ]
        elif isinstance(data, str):
            node = self._text(escape_variables(redact(data)))
        elif isinstance(data, list | tuple):
            node = self.represent_list(data)
        elif data is None or isinstance(data, int):
            node = super().represent_data(data)
        else:
            digits = write_json(data).decode()
            kind = "int" if digits.lstrip("-").isdigit() else "float"
            node = self.represent_scalar(f"tag:yaml.org,2002:{kind}", digits)
        return node

    def _text(self, text: str) -> Node:
        style = None if _WORD.fullmatch(text) else '"'
        node: Node = self.represent_scalar("tag:yaml.org,2002:str", text, style=style)
        return node


def save_case(file: Path, name: str, tried: Tried, stubs: dict[str, Any]) -> None:
    """Raises a CommandFailed."""
    steps: list[dict[str, Any]] = [{"send": _send(tried)}]
    time = timedelta(milliseconds=tried.milliseconds)
    if _may_stop_once_mended(tried):  # Or a run that is still being retried would pass.
        time = max(time, tried.flow.settings.longest_retry_wait(tried.flow.config) or time)
    if time:
        steps.append({"advance": f"{math.ceil(time.total_seconds())}s"})
    case = {"name": name, "only": tried.flow.name, "stubs": _stubs(tried, stubs), "steps": steps}
    case["expect"] = _expect(tried)
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, MAX_BYTES
    yaml.dump([{key: one for key, one in case.items() if one}], text)
    if len(content := text.getvalue().encode()) > MAX_BYTES:
        raise CommandFailed(f"No case is saved: its file may have {MAX_BYTES >> 20} MB at most.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as new:
            new.write(content)
    except OSError as error:
        raise CommandFailed(f"No case is saved: {error.filename}: {error.strerror}.") from None


def failure_of_case(project: Project, file: Path) -> list[str]:
    """What `metroline test` says of it. Empty if it passes."""
    document, (case,) = read_cases(file)
    return run_case(project, document, 0, case).failure


def _may_stop_once_mended(tried: Tried) -> bool:
    """Then all that can be expected of its run is that it does not fail."""
    kinds = {stage.kind for stage in tried.flow.all_stages()}
    return tried.has_letter and not kinds.isdisjoint(("sleep", "wait-for", "cancel"))


def _expect(tried: Tried) -> dict[str, Any]:
    if tried.trial.outcome == "cancelled":
        return {"runs": [{"state": "cancelled"}]}
    if _may_stop_once_mended(tried):
        return {"dead-letters": []}
    return {"handled": {tried.flow.name: 1}, "dead-letters": []}


def _stubs(tried: Tried, given: dict[str, Any]) -> dict[str, Any]:
    """The history has answered only where a list of stubs had ended, or there was none."""
    stubs = deepcopy(given)
    for (key, name), recalled in tried.recalled.items():
        every = [*(written_for(given, (key, name)) or ()), *recalled]
        stubs[key] = {**(stubs.get(key) or {}), name: every} if name else every
    return {key: _without_secrets(one) for key, one in stubs.items()}


def _without_secrets(answer: Any) -> Any:
    """An answer is another system's words, so all that the trial has hidden is hidden here too."""
    if isinstance(answer, dict):
        return {key: _without_secrets(one) for key, one in answer.items()}
    if isinstance(answer, list):
        return list(map(_without_secrets, answer))
    return redact_echo(answer) if isinstance(answer, str) else answer


def _send(tried: Tried) -> dict[str, Any]:
    settings, record, (key, value) = tried.flow.settings, tried.record, tried.decoded
    send: dict[str, Any] = {"topic": settings.topic}
    if record.key is not None:
        key = _utf8(record.key) if settings.key_format == "text" else key
        send |= {"key-base64": _base64(record.key)} if key is None else {"key": key}
    if value is not None:
        send["json"] = read_json(value)
    elif record.value is not None:
        value = _as_value(settings, record.value)
        send |= {"value-base64": _base64(record.value)} if value is None else {"value": value}
    headers = users_own(record.headers)
    texts = {name: None if data is None else _utf8(data) for name, data in headers}
    if len(texts) < len(headers) or any(data and texts[name] is None for name, data in headers):
        send["headers-base64"] = [
            [n, None if data is None else _base64(data)] for n, data in headers
        ]
    elif headers:
        send["headers"] = texts
    return send


def _utf8(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def _as_value(settings: FlowSettings, data: bytes) -> str | None:
    """The text of which `send` makes these bytes, if there is one."""
    with suppress(UnicodeError, Failure):
        text = data.decode(settings.encoding)
        is_set = "encoding" in settings.model_fields_set
        written = text.encode(settings.encoding) if is_set else charsets.write(text)
        if written == data and settings.format == "text":
            return text
    return None


def _base64(data: bytes) -> str:
    return b64encode(redact(data.decode("latin-1")).encode("latin-1")).decode()
