"""Real SFTP, MQTT and OPC UA servers on loopback, and the manual's examples that use them."""

import getpass
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from metroline.local.process import Child, free_port, is_listening
from metroline.topology.sources import partition_of

from harness import eventually
from harness.manual import ROOT, examples

HERE = Path(__file__).parent
NODE_OPCUA = "node-opcua@2.182.2"


def example(app, page, words, topics=(), replacing={}):  # noqa: B006
    """Adds it to the deployment, with each of `topics` under a name of its own."""
    [text] = [e.text for e in examples("yaml", pages=[ROOT / "docs" / page]) if words in e.text]
    for name in topics:
        text = re.sub(rf"(?<=: ){name}\b", f"{app.id}-{name}", text)
    for old, new in replacing.items():
        assert old in text
        text = text.replace(old, str(new))
    app.with_tables().config |= YAML(typ="safe").load(text)
    return [f"{app.id}-{name}" for name in topics]


def source_of(worker, name=None):
    return next(s for s in worker.get("/api/flows").json()["sources"] if name in (None, s["name"]))


def await_state(worker, state, name=None):
    return eventually(lambda: (found := source_of(worker, name))["state"] == state and found)


def owner_among(app, workers, source):
    """By the group. A worker would first wait for the answer of one that is frozen."""

    def look():
        group = f"{app.id}-sources"
        owner = app.kafka.owners(group, group).get(partition_of(source), "")
        return next((one for one in workers if f"{one.url}#" in owner), None)

    return eventually(look)


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"Install {name}. CONTRIBUTING.md lists what the slow tests need."
    return found


class _Server:
    environment = {}  # noqa: RUF012

    def __init__(self, folder):
        self.folder, self.port, self.child = folder, free_port(), None
        folder.mkdir(exist_ok=True)

    def start(self):
        command = list(map(str, self.command()))
        self.child = Child(type(self).__name__, command, self.folder / "log", self.environment)
        self.child.wait_until(lambda: is_listening(self.port))
        return self

    def close(self):
        if self.child:
            self.child.kill()
            eventually(lambda: not is_listening(self.port))


class Mosquitto(_Server):
    """With the manual's settings."""

    more = ""

    def command(self):
        [advised] = [e.text for e in examples("text") if "max_queued_messages" in e.text]
        own = f"listener {self.port} 127.0.0.1\nallow_anonymous true\nuser {getpass.getuser()}\n"
        own += f"persistence_location {self.folder}/\n"
        (self.folder / "conf").write_text(own + advised + self.more)
        return [_program("mosquitto"), "-c", self.folder / "conf"]

    @property
    def url(self):
        return f"mqtt://127.0.0.1:{self.port}"

    def publish(self, topic, values, *options):
        """Returns once the broker has acknowledged each."""
        for at in range(0, len(values), 20_000):  # The program's packet ids would wrap around.
            command = [
                "mosquitto_pub",
                "-h",
                "127.0.0.1",
                "-p",
                str(self.port),
                "-q",
                "1",
                *options,
            ]
            lines = "\n".join(map(str, values[at : at + 20_000])) + "\n"
            subprocess.run(
                [*command, "-t", topic, "-l"], input=lines, text=True, check=True, timeout=120
            )


class Sshd(_Server):
    """OpenSSH's, which lets in only the user who runs the tests, and only for SFTP."""

    def __init__(self, folder):
        super().__init__(folder)
        for name in ("host", "user", "other"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True
            )
        self.settings = {
            "url": f"sftp://{getpass.getuser()}@127.0.0.1:{self.port}",
            "key-file": str(folder / "user"),
            "host-key": (folder / "host.pub").read_text().strip(),
        }
        listed = subprocess.check_output(["ssh-keygen", "-l", "-f", folder / "host.pub"], text=True)
        self.fingerprint = listed.split()[1]

    def command(self):
        if not os.getuid():
            Path("/run/sshd").mkdir(exist_ok=True)
        options = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": self.folder / "host",
            "AuthorizedKeysFile": self.folder / "user.pub",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "StrictModes": "no",
            "UsePAM": "yes" if not os.getuid() else "no",
            "PidFile": "none",
            "Subsystem": "sftp internal-sftp",
            "ForceCommand": "internal-sftp",
            "DisableForwarding": "yes",
        }
        (self.folder / "conf").write_text("".join(f"{k} {v}\n" for k, v in options.items()))
        return [_program("sshd"), "-D", "-e", "-f", self.folder / "conf"]


class PythonPress(_Server):
    """asyncua's server, with no login. It keeps a history of the temperature."""

    def command(self):
        return [sys.executable, HERE / "press.py", self.port]

    @property
    def settings(self):
        return {"url": f"opc.tcp://127.0.0.1:{self.port}"}


def node_opcua():
    folder = (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "metroline" / NODE_OPCUA
    )
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [
            _program("npm"),
            "install",
            "--silent",
            "--ignore-scripts",
            "--prefix",
            folder,
            NODE_OPCUA,
        ]
        subprocess.run(command, check=True, timeout=600)
        (folder / "installed").touch()
    return folder / "node_modules"


class NodePress(_Server):
    """node-opcua's server, which wants a login and encryption, and keeps no history."""

    def __init__(self, folder):
        super().__init__(folder)
        self.environment = {"NODE_PATH": str(node_opcua()), "HOME": str(folder)}
        [line] = [e.text for e in examples("sh") if "opcua.pem" in e.text]
        subprocess.run(line, shell=True, cwd=folder, check=True, capture_output=True)
        self.settings = {
            "url": f"opc.tcp://127.0.0.1:{self.port}",
            "username": "metroline",
            "password": "the press's password",
            "cert-file": str(folder / "opcua.pem"),
            "key-file": str(folder / "opcua.key"),
            "server-cert-file": str(folder / "pki/own/certs/certificate.pem"),
        }

    def command(self):
        return [_program("node"), HERE / "press.cjs", self.port, self.folder / "pki"]
