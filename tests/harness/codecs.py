"""Schemas that are compiled from files, in the test's own process."""

import asyncio
import json
from io import BytesIO

import fastavro
import pytest

from metroline.config.schemas import RegistrySettings, Subject
from metroline.connectors.registry.registry import DoesNotFit, Registry
from metroline.formats.documents import read_json, write_json

SUBJECT = Subject("s")


def record(name="R", **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def long(number):
    fastavro.schemaless_writer(stream := BytesIO(), "long", number)
    return stream.getvalue()


class Compiled:
    def __init__(self, folder, main, others):
        for name, text in {**others, main[0]: main[1]}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
        files = {"s": main[0], **{name: name for name in others}}
        options = RegistrySettings.model_validate({"files": files}, context={"folder": folder})
        self.schema = asyncio.run(Registry("main", options, None).of(SUBJECT))

    def read(self, data):
        return write_json(self.schema.read(b"12345" + data, "it")).decode()

    def write(self, text, subject=SUBJECT):
        return self.schema.write(read_json(text), "it", subject)[5:]

    def refusal(self, text):
        with pytest.raises(DoesNotFit) as caught:
            self.write(text)
        return caught.value.message.partition("): ")[2]
