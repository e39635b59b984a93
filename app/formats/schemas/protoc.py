"""From the text of a .proto file to its descriptors. protoc runs as a process of its own."""

import asyncio
import re
import sys
import tempfile
from base64 import b64decode
from contextlib import suppress
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from metroline.core.errors import Failure
from metroline.formats.schemas.codec import SchemaSource

SECONDS = 30.0
_MAIN = "the-schema.proto"
#: Confluent's Java client spells out a map's entry, which protoc refuses. Another option marks it.
_ENTRY = re.compile(r"option\s+map_entry\s*=\s*true\s*;")
_MARKED = "option no_standard_descriptor_accessor = true;"
#: A registry lists no reference for these, nor for google/protobuf and google/type.
_BUILT_IN = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}


async def compile_file(source: SchemaSource) -> FileDescriptor:
    """Raises a ValueError if the schema is no good."""
    with tempfile.TemporaryDirectory() as name:
        folder, compiled = Path(name, "in"), FileDescriptorSet()
        folder.mkdir()
        for path, text in {**_BUILT_IN, **source.references, _MAIN: source.text}.items():
            if descriptor := _as_descriptor(text):
                descriptor.name = path
                compiled.file.append(descriptor)
            elif PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
                raise ValueError(f"{path} cannot be the name of an import")
            else:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(_ENTRY.sub(_MARKED, text), encoding="utf-8")
        Path(name, "given").write_bytes(compiled.SerializeToString())
        await _run(Path(name))
        pool = DescriptorPool()
        for one in FileDescriptorSet.FromString(Path(name, "out").read_bytes()).file:
            if (folder / one.name).exists():
                _as_declared(one.message_type)
            pool.Add(one)
    found: FileDescriptor = pool.FindFileByName(_MAIN)
    return found


def _as_declared(messages: Any) -> None:
    """A record names its message by its place in the text, where a `map<>` has no message."""
    for message in messages:
        message.nested_type.sort(key=lambda inner: inner.options.map_entry)
        _as_declared(message.nested_type)
        if message.options.no_standard_descriptor_accessor and message.name.endswith("Entry"):
            message.options.map_entry = True


def _as_descriptor(text: str) -> FileDescriptorProto | None:
    """Confluent's Python client registers these, and some registries give them back unchanged."""
    with suppress(ValueError, DecodeError):
        return FileDescriptorProto.FromString(b64decode(text, validate=True))
    return None


async def _run(folder: Path) -> None:
    googles = Path(str(files("google.type").joinpath("date.proto"))).parent
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "grpc_tools.protoc", "-Iin", f"-Igoogle/type={googles}"),
        *("--descriptor_set_in=given", "--include_imports", "--descriptor_set_out=out", _MAIN),
        cwd=folder,
        stdin=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        async with asyncio.timeout(SECONDS):
            _, words = await process.communicate()
    except TimeoutError:
        raise Failure(f"protoc took more than {SECONDS:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode and (process.returncode < 0 or not words):
        raise Failure(f"protoc has ended with the status {process.returncode}")
    if process.returncode:
        lines = [line for line in words.decode(errors="replace").splitlines() if "warn" not in line]
        raise ValueError(" ".join(lines[:3]).replace(f"{_MAIN}:", "line ")[:500].rstrip("."))
