"""From the configuration's `lookups` to their tables."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metroline.config.document import Document, Scalar, Unquoted, read_text
from metroline.config.kept_files import to_read
from metroline.config.lookups import MAPPING_SUFFIXES, LookupSettings
from metroline.config.problems import ConfigError, Problem
from metroline.config.project import Project
from metroline.flow.templates.lookups import Entry, LookupTable
from metroline.formats.csv_rows import CsvReader, InvalidCsv
from metroline.formats.documents import InvalidJson, read_json

MOST_CSV_BYTES = 4 << 20
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}\n]')


def load_lookups(project: Project, problems: list[Problem]) -> dict[str, LookupTable]:
    """A table with a mistake is there but empty, so that its users report no second one."""
    names = project.document.data.get("lookups")
    tables = {name: LookupTable(name, ()) for name in (names if isinstance(names, dict) else ())}
    for name, settings in project.config.lookups.items():
        place = ("lookups", name, "file" if settings.file else "values")
        project.step_files.update(filter(None, [settings.file]))
        try:
            tables[name] = _table(name, settings)
        except InvalidCsv as error:
            problems.append(Problem(place, f"{settings.file}:{error.line}: {error.cause}."))
        except OSError as error:
            problems.append(Problem(place, f"{settings.file}: cannot be read: {error.strerror}."))
        except ConfigError as error:
            problems += [Problem(place, line) for line in str(error).splitlines()]
        except (ValueError, InvalidJson) as error:
            text = str(error).removesuffix(".")
            problems.append(Problem(place, f"{settings.file or 'the table'}: {text}."))
    return tables


def _table(name: str, settings: LookupSettings) -> LookupTable:
    file = settings.file
    if file and file.suffix.lower() not in MAPPING_SUFFIXES:
        return _csv_table(name, file, settings)
    mapping = _mapping_in(file) if file else settings.values
    if not isinstance(mapping, dict):
        raise ValueError("it must be a mapping of each code to what it stands for")
    entries = (Entry(*pair) for pair in _plain(mapping).items())
    return LookupTable(name, entries, settings.codes, written=_plain(mapping, is_filled=False))


def _csv_table(name: str, file: Path, settings: LookupSettings) -> LookupTable:
    if file.stat().st_size > MOST_CSV_BYTES:
        raise ValueError(f"it is larger than {MOST_CSV_BYTES >> 20} MB. Keep it in a database")
    key = settings.key or ""
    wanted = list(dict.fromkeys([key, *settings.columns]))
    with to_read(file).open("rb") as stream:
        reader = CsvReader(stream, wanted, settings.encoding)
        columns = wanted if settings.columns else sorted(reader.columns)

        def entries() -> Iterator[Entry]:
            for line, cells in reader:
                if not cells[key]:
                    raise InvalidCsv(line, f"the row has no {key}. Fill it in, or remove the row")
                yield Entry(cells[key], {column: cells[column] for column in columns}, line)

        return LookupTable(name, entries(), settings.codes, columns)


def _mapping_in(file: Path) -> Any:
    if file.suffix.lower() == ".json":
        mapping = read_json(text := read_text(file), "the file")
        _refuse_repeated_keys(text)
        return mapping
    document = Document(file)
    document.refuse(document.problems)
    return document.data


def _refuse_repeated_keys(json: str) -> None:
    """A parser lets the last one win."""
    line, objects = 1, list[dict[str, int]]()
    for token in _JSON_TOKEN.finditer(json):
        if token[0] == "{":
            objects.append({})
        elif token[0] == "}":
            objects.pop()
        elif token[2]:
            if (key := read_json(token[1])) in objects[-1]:
                lines = f"line {objects[-1][key]} and line {line}"
                raise ValueError(f'the key "{key}" is on {lines}. Keep one of them')
            objects[-1][key] = line
        line += token[0].count("\n")


def _plain(value: Any, is_filled: bool = True) -> Any:
    """Keys stay text, and so keep their zeros. A variable may be a secret, which no version has."""
    if isinstance(value, dict):
        return {str(key): _plain(inner, is_filled) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner, is_filled) for inner in value]
    if not isinstance(value, Scalar):
        return value
    if not is_filled and value != value.written:
        return value.written
    return value.typed() if isinstance(value, Unquoted) else str(value)
