"""A real Keycloak on loopback, with the realms `staff` and `other`. It needs Java 17 and Maven."""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import requests

from metroline.local.process import Child, free_port

from harness.waiting import eventually

VERSION = "26.4.0"
SECRET = "s3cr3t +/%:&"
GROUPS = {"ola": ["night-shift"], "wit": ["auditors"], "nina": [], "leaver": ["night-shift"]}


def distribution():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "metroline")
    if not (file := cache / f"keycloak-quarkus-dist-{VERSION}.tar.gz").exists():
        artifact = f"-Dartifact=org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz"
        command = ["mvn", "-q", "dependency:copy", artifact, f"-DoutputDirectory={cache}"]
        subprocess.run(command, check=True, cwd=Path.home())
    return file


def _client(name, audience, **more):
    claims = {"id.token.claim": "true", "access.token.claim": "true"}
    mappers = {
        "oidc-group-membership-mapper": claims | {"claim.name": "groups", "full.path": "false"},
        "oidc-audience-mapper": {
            "access.token.claim": "true",
            "included.client.audience": audience,
        },
    }
    return {
        "clientId": name,
        "secret": SECRET,
        "protocolMappers": [
            {"name": kind, "protocol": "openid-connect", "protocolMapper": kind, "config": config}
            for kind, config in mappers.items()
        ],
    } | more


def _realm(name):
    programs = {"night-job": "console", "payroll": "payroll"}
    people = [
        {"username": user, "email": f"{user}@bank.test", "firstName": user, "lastName": "Nowak"}
        | {"credentials": [{"type": "password", "value": f"{user}'s"}], "groups": groups}
        for user, groups in GROUPS.items()
    ]
    accounts = [
        {"username": f"service-account-{one}", "serviceAccountClientId": one}
        | {"groups": ["night-shift"]}
        for one in programs
    ]
    brief = {"access.token.lifespan": "5", "pkce.code.challenge.method": "S256"}
    return {
        "realm": name,
        "enabled": True,
        "groups": [{"name": "night-shift"}, {"name": "auditors"}],
        "users": [user | {"enabled": True} for user in people + accounts],
        "clients": [
            _client("console", "console", attributes=brief),
            *(_client(*one, serviceAccountsEnabled=True) for one in programs.items()),
        ],
    }


class Keycloak:
    def __init__(self, folder):
        with tarfile.open(distribution()) as archive:
            archive.extractall(
                folder, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {}
            )
        home, port = folder / f"keycloak-{VERSION}", free_port()
        (home / "data/import").mkdir(parents=True)
        for name in ("staff", "other"):
            (home / f"data/import/{name}-realm.json").write_text(json.dumps(_realm(name)))
        self.url = f"http://127.0.0.1:{port}"
        self.settings = {"issuer": f"{self.url}/realms/staff", "client-id": "console"}
        self.settings |= {"client-secret": SECRET, "operator": "night-shift", "viewer": "auditors"}
        self._http = requests.Session()
        self._http.trust_env = False
        command = [str(home / "bin/kc.sh"), "start-dev", "--import-realm"]
        command += ["--http-host=127.0.0.1", f"--http-port={port}"]
        environment = {f"KC_BOOTSTRAP_ADMIN_{name}": "admin" for name in ("USERNAME", "PASSWORD")}
        environment["JAVA_OPTS_APPEND"] = "-XX:TieredStopAtLevel=1 -Xmx768m"
        self.child = Child("Keycloak", command, folder / "log", environment)
        self.close = self.child.kill

    def wait(self):
        def has_started():
            assert self.child.process.poll() is None, self.child.log.read_text()
            return "Listening on" in self.child.log.read_text()

        eventually(has_started, 900)
        eventually(lambda: self._http.get(self.settings["issuer"], timeout=60).ok)

    def token(self, client, realm="staff", **form):
        form = form or {"grant_type": "client_credentials", "client_secret": SECRET}
        address = f"{self.url}/realms/{realm}/protocol/openid-connect/token"
        reply = self._http.post(address, form | {"client_id": client}, timeout=60)
        return reply.json()["access_token"]

    def admin(self, method, path, body=None):
        login = {"grant_type": "password", "username": "admin", "password": "admin"}
        headers = {"Authorization": f"Bearer {self.token('admin-cli', 'master', **login)}"}
        address = f"{self.url}/admin/realms/staff/{path}"
        reply = self._http.request(method, address, json=body, headers=headers, timeout=60)
        reply.raise_for_status()
        return reply.json() if reply.content else None

    def register(self, home):
        [client] = self.admin("GET", "clients?clientId=console")
        self.admin("PUT", f"clients/{client['id']}", {"redirectUris": [f"{home}login/callback"]})
