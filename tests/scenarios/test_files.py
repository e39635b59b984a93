"""Files from a folder and from OpenSSH's SFTP server, and the manual's nightly file."""

import json
import os
import signal
import time
from contextlib import closing

import psutil
import pytest
from aiohttp import web

from harness import eventually, never
from harness.doors import Sshd, await_state, example, owner_among, source_of
from harness.smtp import Smtp
from harness.worker import metroline


@pytest.fixture
def sshd(tmp_path):
    with closing(Sshd(tmp_path / "sshd")) as server:
        yield server.start()


@pytest.fixture(params=["disk", pytest.param("sftp", marks=pytest.mark.slow)])
def nightly(request, app):
    """The manual's first example. Gives its two topics."""
    topics = example(app, "files.md", "windows-1250", ["rows", "files-read"])
    files = app.config["sources"]["nightly"]["files"]
    files |= {"settle": "300ms", "every": "100ms"}
    if request.param == "sftp":
        app.config["servers"] = {"partner": request.getfixturevalue("sshd").settings}
        files |= {key: str(app.folder / files[key]) for key in ("folder", "done", "failed")}
        files["server"] = "partner"
    (app.folder / "in").mkdir()
    return [app.kafka.topic(1, name) for name in topics]


def rows(count):
    return "id;amount;due\n" + "".join(f"{n};{n},50;31.01.2027\n" for n in range(1, count + 1))


def ids_on(kafka, topic):
    return [int(json.loads(one.value)["id"]) for one in kafka.read(topic)]


def names_in(folder):
    return sorted(one.name for one in folder.glob("*") if one.is_file())


def test_a_file_is_read_once_or_else_not_at_all(kafka, app, nightly):
    (topic, finished), inbox = nightly, app.folder / "in"
    (inbox / "a.CSV").write_bytes(
        "Faktury\r\nID;Due;Amount\r\nż07;31.01.2027;1 234,50\r\n".encode("cp1250")
    )
    os.utime(inbox / "a.CSV", (1, 1))
    (inbox / "bad.csv").write_text(rows(2000) + "2001;1,234;31.01.2027\n")
    (inbox / "book.csv").write_bytes(b"PK\x03\x04")
    (inbox / "link.csv").symlink_to(app.folder / app.write("private.csv", rows(1)))
    worker = app.start()
    eventually(lambda: names_in(inbox) == ["link.csv"])
    [row], [ending] = kafka.await_records(topic), kafka.await_records(finished)
    assert (row.key, row.value.decode()) == (
        b"a.CSV",
        '{"id":"ż07","amount":1234.50,"due":"2027-01-31"}',
    )
    assert (row.header("file.row"), row.header("file.line")) == (b"1", b"3")
    assert json.loads(ending.value) == {"file": "a.CSV", "rows": 1}
    cause = (app.folder / "rejected/bad.csv.error.txt").read_text()
    assert cause.startswith("line 2002: the cell in the column amount can have a decimal mark")
    assert "workbook" in (app.folder / "rejected/book.csv.error.txt").read_text()

    (inbox / "a.CSV").write_text(rows(2))
    eventually(lambda: len(names_in(app.folder / "archive")) == 2)
    assert len({one.header("file.id") for one in kafka.await_records(topic, 3)}) == 2
    assert (source_of(worker)["written"], source_of(worker)["refused"]) == (3, 2)
    worker.stop()


@pytest.mark.slow
def test_a_file_is_not_read_while_it_grows_or_is_paused_nor_again_if_it_stays(kafka, app, nightly):
    (topic, finished), inbox = nightly, app.folder / "in"
    app.config["sources"]["nightly"]["files"]["settle"] = "2s"
    (app.folder / "archive").write_text("in the folder's way")
    worker = app.start()
    with (inbox / "a.csv").open("w") as file:
        for line in rows(20).splitlines(keepends=True):
            print(line, end="", file=file, flush=True)
            time.sleep(0.2)
    assert "a.csv: cannot" in await_state(worker, "failing")["reason"]
    worker.kill()
    (app.folder / "archive").unlink()
    worker = app.start()
    eventually(lambda: names_in(app.folder / "archive") == ["a.csv"])
    assert ids_on(kafka, topic) == list(range(1, 21))

    assert worker.post("/api/flows/nightly/pause", {}).json()["complete"]
    (inbox / "a.csv").write_text(rows(20))
    never(lambda: not names_in(inbox), 3)
    worker.post("/api/flows/nightly/resume", {})
    kafka.await_records(finished, 2)


@pytest.mark.slow
def test_a_marker_says_when_a_file_is_complete_and_a_large_line_fails_only_its_file(kafka, app):
    topic, inbox = kafka.topic(settings={"max.message.bytes": "2000"}), app.folder / "in"
    files = {"folder": "in", "ready": ".ok", "lines": True, "every": "100ms"}
    worker = app.with_tables().start(sources={"lines": {"files": files, "to": topic}})
    assert "No such file" in await_state(worker, "failing")["reason"]
    inbox.mkdir()
    (inbox / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\n\r\ntwo")
    await_state(worker, "running")
    never(lambda: kafka.read(topic), 1)
    (large := inbox / f"{'ż' * 123}.txt").write_text("small\n" + "x" * 8000)
    large.with_suffix(".ok").touch()
    eventually(lambda: len(names_in(inbox / "failed")) == 2)
    (inbox / "a.OK").touch()
    assert [one.value for one in kafka.await_records(topic, 2)] == [b"one", b"two"]
    eventually(lambda: (names_in(inbox), names_in(inbox / "done")) == ([], ["a.txt"]))


@pytest.mark.slow
def test_each_row_arrives_once_and_in_order_through_kills_and_a_freeze(kafka, app, nightly):
    read_through_faults(kafka, app, nightly, 200_000)


@pytest.mark.faults
def test_so_does_each_of_a_million(kafka, app, nightly):
    read_through_faults(kafka, app, nightly, 1_000_000)


def read_through_faults(kafka, app, nightly, count):
    topic, finished = nightly
    workers, frozen = [app.start(), app.start()], None
    eventually(lambda: len(kafka.members(f"{app.id}-sources")) == 2)
    (app.folder / "in/a.csv").write_text(rows(count))
    for fault in ("kill", "freeze", "kill"):
        owner, before = owner_among(app, workers, "nightly"), kafka.ends(topic)[0]
        eventually(lambda: kafka.ends(topic)[0] > before + 15_000, 180)  # noqa: B023
        if frozen:
            frozen.process.send_signal(signal.SIGCONT)
        owner.process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        assert not kafka.read(finished)
        workers.remove(owner)
        workers.append(frozen or app.start(ready=False))
        frozen = owner if fault == "freeze" else None
    eventually(lambda: names_in(app.folder / "archive") == ["a.csv"], 180)
    [ending] = kafka.await_records(finished)
    assert json.loads(ending.value)["rows"] == count
    assert ids_on(kafka, topic) == list(range(1, count + 1))


@pytest.mark.slow
def test_sftp_checks_the_host_key_and_a_flow_waits_for_the_server(kafka, app, sshd):
    def found(**changes):
        return metroline(
            "check", "-c", app.file(servers={"partner": sshd.settings | changes})
        ).stdout

    for key in (sshd.fingerprint, str(sshd.folder / "host.pub")):
        assert f"{sshd.port} answers" in found(**{"host-key": key})
    for key in (None, str(sshd.folder / "other.pub"), "SHA256:other"):
        assert f"It shows {sshd.fingerprint}" in found(**{"host-key": key})
    assert "Permission denied" in found(**{"key-file": str(sshd.folder / "other")})

    sshd.close()
    topic, out = kafka.family(), app.folder / "out/new"
    step = {"server": "partner", "folder": str(out), "name": "{{ key }}"}
    app.config["consumers"] = {"flow": {"topic": topic, "steps": [{"write-file": step}]}}
    server = sshd.settings | {"outage": {"probe-every": "200ms"}}
    worker = app.with_tables().start(servers={"partner": server})
    kafka.send(topic, *["same"] * 12, keys=6)
    eventually(lambda: worker.service("partner")["state"] == "down")
    sshd.start()
    app.drain(topic)
    kafka.send(topic, "other", key="key0")
    kafka.send(topic, "other", key="../escaped")
    causes = str([one["error"]["message"] for one in worker.await_letters(2)])
    assert "with other content" in causes and "holds a slash" in causes
    assert {one.name: one.read_text() for one in out.iterdir()} == {
        f"key{n}": "same" for n in range(6)
    }
    assert not kafka.read(f"{topic}-retry-0")


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 2001, pytest.param(120_000, marks=pytest.mark.faults)])
def test_the_manuals_nightly_file_ends_in_a_result_file_and_a_mail(kafka, app, endpoint, count):
    async def answer(_, call):
        return web.Response(status=422 if json.loads(call.body)["id"] in ("7", "=1+1") else 200)

    endpoint.routes["/invoices"] = answer
    topics = ["invoice-rows", "invoice-files", "invoice-pages", "invoice-reports"]
    topics += ["invoices-unreadable", "invoices-unclaimed", "invoices-unfinished"]
    with closing(Smtp().start()) as smtp:
        replacing = {"http://127.0.0.1:9000": endpoint.url, "2525": smtp.port}
        topics = example(app, "files.md", "invoice-pages", topics, replacing)
        app.config["sources"]["invoices"]["files"]["settle"] = "200ms"
        (app.folder / "in").mkdir()
        more = "=1+1;1;2027-01-31\n" if count else ""
        app.write("in/a.csv", rows(count - 1) + "x;many;2027-01-31\n" + more)
        app.start()
        eventually(lambda: smtp.mails, 60 + count / 500)
    refused = ["7", "'=1+1"] if count else []
    assert smtp.texts[0].strip() == f"{count} rows, {len(refused)} refused, 1 unreadable."
    assert (smtp.mails[0]["Subject"], smtp.recipients) == (
        "a.csv is done",
        [["accounts@bank.example"]],
    )
    [result] = (app.folder / "out").iterdir()
    assert [line.split(",")[0] for line in result.read_text().splitlines()] == ["id", *refused]
    assert len(endpoint.calls) == count
    [bad] = kafka.read(topics[4])
    assert b"column amount is not a number" in bad.header("file.error")


@pytest.mark.slow
def test_a_mail_that_is_sent_again_has_the_same_id_and_a_message_adds_no_header(kafka, app):
    topic = kafka.family()
    step = {
        "server": "mail",
        "to": "{{ json.to }}",
        "subject": "{{ json.subject }}",
        "attach": "ż.json",
    }
    app.config["consumers"] = {"flow": {"topic": topic, "steps": [{"email": step}]}}
    with closing(Smtp().start()) as smtp:
        smtp.reply = "530 log in first"
        worker = app.with_tables().start(servers={"mail": {"url": f"smtp://127.0.0.1:{smtp.port}"}})
        subject = "Żółw\r\nBcc: b@x.test =?utf-8?q?=0D=0ABcc:_c@x.test?="
        kafka.send(
            topic, value := json.dumps({"to": "Ola Żak <ola@bank.test>", "subject": subject})
        )
        eventually(lambda: smtp.mails)
        smtp.reply = None
        eventually(lambda: len(smtp.mails) > 1)
        kafka.send(topic, json.dumps({"to": "a@bank.test, b@x.test", "subject": ""}))
        assert "not one address" in worker.await_letters(1)[0]["error"]["message"]
    first, *_, last = smtp.mails
    assert first["Message-ID"] == last["Message-ID"] and not last["Bcc"]
    assert last["Subject"].startswith("Żółw Bcc:") and smtp.recipients[-1] == ["ola@bank.test"]
    [attached] = last.iter_attachments()
    assert (attached.get_filename(), attached.get_content()) == ("ż.json", value.encode())


@pytest.mark.slow
def test_send_plays_a_source_whose_server_is_not_there(kafka, app):
    replacing = {"files.example": "127.0.0.1:1"}
    topic = kafka.topic(1, *example(app, "files.md", "sftp://", ["partner-lines"], replacing))
    file = app.folder / app.write("a.txt", "one\ntwo\n")
    sent = metroline("send", "-c", app.file(), "--source", "nightly", "--file", file)
    assert sent.stdout == f"Sent 2 to {topic}.\n"
    assert [(one.key, one.value) for one in kafka.read(topic)] == [
        (b"a.txt", b"one"),
        (b"a.txt", b"two"),
    ]


@pytest.mark.slow
def test_an_sftp_server_that_hangs_is_noticed(kafka, app, sshd):
    (app.folder / "in").mkdir()
    files = {"server": "partner", "folder": str(app.folder / "in"), "every": "100ms"}
    app.with_tables().config["sources"] = {"drop": {"files": files, "to": kafka.topic()}}
    worker = app.start(servers={"partner": sshd.settings | {"timeout": "2s"}})
    await_state(worker, "running")
    # Only the subsystem, so SSH's own keep-alives are still answered.
    subsystem = psutil.Process(sshd.child.process.pid).children(recursive=True)
    subsystem = max(subsystem, key=lambda one: (len(one.parents()), one.create_time()))
    subsystem.suspend()
    try:
        error = eventually(lambda: source_of(worker)["last-error"])
        assert error["message"] == "partner: it does not answer in time"
        await_state(worker, "running")
    finally:
        subsystem.kill()
