"""What servers are sent and what they give, where no server is needed to tell."""

import asyncio
import errno
import os
from pathlib import Path

import pytest
from asyncua import ua

from metroline.connectors.servers.local_disk import LocalDisk
from metroline.connectors.servers.opcua_values import as_json
from metroline.connectors.servers.session import Refused, WriteFile
from metroline.core.errors import UndecodableValue
from metroline.message import Message

from harness.project import load


def test_a_controllers_latin_1_does_not_keep_a_reading_from_being_json():
    assert as_json(ua.Variant(["\udcb0C"], ua.VariantType.String)) == ["\\xb0C"]
    assert as_json(ua.LocalizedText("\udcb0C")) == "\\xb0C"


@pytest.mark.parametrize(
    "address",
    [
        "=?utf-8?q?a=0D=0AReply-To=3A_b?=@x.example",
        "a@x.example\r\nBcc: b@x.example",
        "a@x b@y",
        "",
    ],
)
def test_an_address_from_a_message_is_one_address(tmp_path, address):
    text = """
        servers: {m: {url: "smtp://127.0.0.1"}}
        consumers: {c: {topic: t, steps: [{email: {server: m, to: "{{ value }}", subject: s}}]}}
    """
    step = load(tmp_path, text)[1]["c"].stages[0].step
    with pytest.raises(UndecodableValue, match="not one address"):
        step.request(Message().replace(value=address))


def test_a_move_to_another_disk_that_fails_leaves_no_copy(tmp_path, monkeypatch):
    def failing(code):
        def fail(*_):
            raise OSError(code, os.strerror(code))

        return fail

    (old := tmp_path / "a").write_text("a")
    unlink, denied = Path.unlink, failing(errno.EACCES)
    monkeypatch.setattr(os, "link", failing(errno.EXDEV))
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "unlink", lambda it, **how: denied() if it == old else unlink(it, **how)
        )
        with pytest.raises(Refused, match="Permission denied"):
            asyncio.run(LocalDisk().rename(str(old), f"{tmp_path}/b"))
    assert list(tmp_path.iterdir()) == [old]
    asyncio.run(LocalDisk().rename(str(old), f"{tmp_path}/b"))
    assert [one.name for one in tmp_path.iterdir()] == ["b"]


def test_an_upload_that_was_cut_off_is_removed_by_the_next(tmp_path):
    class CutOff(LocalDisk):
        async def rename(self, *_):
            raise TimeoutError

    request = WriteFile(str(tmp_path), "a", b"a", replace=False)
    with pytest.raises(TimeoutError):
        asyncio.run(CutOff().perform(request))
    asyncio.run(LocalDisk().perform(request))
    assert [one.name for one in tmp_path.iterdir()] == ["a"]
