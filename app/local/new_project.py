"""Copies the example, with what editors need to complete its files."""

import json
from importlib.resources import files
from pathlib import Path

from metroline.check.schema import cases_schema, config_schema, included_schema
from metroline.core.errors import UsageError

EXAMPLE = Path(__file__).parent / "example"
#: Git and Docker read these patterns alike.
_PRIVATE = """\
# Secrets, and what a worker has stored, belong in neither a repository nor an image.
/data/
**/secrets/
**/.env
**/.env.*
**/*.env
**/*.key
**/*key.pem
**/*.keytab
**/*.p12
**/*.pfx
**/*.jks
**/.venv/
**/__pycache__/
"""
_IGNORED = {".gitignore": _PRIVATE, ".dockerignore": f"{_PRIVATE}.git\n"}
_JS_PROJECT = {
    "compilerOptions": {
        "target": "es2022",
        "lib": ["es2022"],
        "types": [],
        "moduleDetection": "force",
    },
    "include": ["**/*.js", "editor/*.d.ts"],
}


def create(folder: Path) -> list[str]:
    """Return the files' names. None that exists is overwritten, but ignore files are added to."""
    contents = {
        str(file.relative_to(EXAMPLE)): file.read_text(encoding="utf-8")
        for file in sorted(EXAMPLE.rglob("*"))
        if file.is_file()
    } | {
        "jsconfig.json": _as_json(_JS_PROJECT),
        "editor/metroline.d.ts": files("metroline.scripts").joinpath("metroline.d.ts").read_text(),
        "editor/metroline.schema.json": _as_json(config_schema()),
        "editor/included.schema.json": _as_json(included_schema()),
        "editor/cases.schema.json": _as_json(cases_schema()),
    }
    if taken := [name for name in contents if (folder / name).exists()]:
        raise UsageError(f"{folder / taken[0]} exists already. Choose a new folder.")
    try:
        for name, text in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        for name, patterns in _IGNORED.items():
            _add_lines(folder / name, patterns)
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}.") from None
    return [*contents, *_IGNORED]


def _add_lines(file: Path, lines: str) -> None:
    old = file.read_bytes() if file.exists() else b""
    new = [line + b"\n" for line in lines.encode().splitlines() if line not in old.splitlines()]
    with file.open("ab") as end:
        end.writelines([b"\n", *new] if old and new else new)


def _as_json(content: object) -> str:
    return json.dumps(content, indent=2) + "\n"
