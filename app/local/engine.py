"""A real process engine (Operaton), on loopback."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import requests

from metroline.core.errors import CommandFailed, UsageError
from metroline.local.java import QUICK_START, java_command
from metroline.local.process import Child, free_port, is_listening

# Spring Boot's own main class accepts configuration classes in place of an application class,
# so there is no Java to compile. Each needs the beans of those before it.
_SPRING = "org.springframework.boot.autoconfigure"
_OPERATON = "org.operaton.bpm.spring.boot.starter"
_CONFIGURATIONS = [
    f"{_SPRING}.context.PropertyPlaceholderAutoConfiguration",
    f"{_SPRING}.jdbc.DataSourceAutoConfiguration",
    f"{_SPRING}.jdbc.DataSourceTransactionManagerAutoConfiguration",
    f"{_SPRING}.web.servlet.ServletWebServerFactoryAutoConfiguration",
    f"{_OPERATON}.OperatonBpmAutoConfiguration",
    f"{_OPERATON}.rest.OperatonBpmRestJerseyAutoConfiguration",
    f"{_SPRING}.jersey.JerseyAutoConfiguration",
]


def port_is_taken(port: int) -> UsageError:
    return UsageError(
        f"Port {port} is taken, perhaps by another engine, and only our own is used. Stop that "
        "program, or choose another port with --engine-port."
    )


class LocalEngine:
    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        keeps_data: bool = False,
        settings: Mapping[str, object] = {},
        beans: Sequence[Path] = (),
    ) -> None:
        """`settings` are Spring Boot's, and `beans` are files of Spring's XML."""
        self._settings = settings
        self._sources = [*_CONFIGURATIONS, *(f"file:{file}" for file in beans)]
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}/engine-rest"
        self._folder = folder
        #: Tells its replies from those of an engine that takes the port while this one starts.
        self._name = f"metroline-{secrets.token_hex(8)}"
        self._database = f"file:{folder.absolute()}/engine" if keeps_data else "mem:engine"

    def start(self) -> Child:
        """Return at once. `wait` returns when the engine answers."""
        self._folder.mkdir(parents=True, exist_ok=True)
        settings = {
            "spring.main.sources": ",".join(self._sources),
            "spring.main.banner-mode": "off",
            "server.address": "127.0.0.1",
            "server.port": self.port,
            "server.server-header": self._name,
            "server.tomcat.basedir": self._folder.absolute(),
            "spring.datasource.url": f"jdbc:h2:{self._database};DB_CLOSE_DELAY=-1;WRITE_DELAY=0",
            "operaton.bpm.auto-deployment-enabled": "false",
            "operaton.bpm.metrics.enabled": "false",
            "logging.level.root": "warn",
            **self._settings,
        }
        command = [
            *java_command("engine"),
            *QUICK_START,
            "org.springframework.boot.SpringApplication",
        ]
        command += [f"--{key}={value}" for key, value in settings.items()]
        self.child = Child("The engine", command, self._folder / "engine.log")
        return self.child

    def wait(self) -> None:
        self.child.wait_until(lambda: is_listening(self.port))
        if self._request("GET", "engine").headers.get("Server") != self._name:
            raise port_is_taken(self.port)
        self.call("GET", "engine")

    def deploy(self, process: Path) -> None:
        form = {"deployment-name": process.name, "enable-duplicate-filtering": "true"}
        self.call(
            "POST", "deployment/create", data=form, files={process.name: process.read_bytes()}
        )

    def call(self, method: str, path: str, **options: Any) -> Any:
        reply = self._request(method, path, **options)
        if not reply.ok:
            raise CommandFailed(f"The engine refuses {method} {path}: {reply.text[:1000]}")
        return reply.json() if reply.content else None

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # A proxy cannot reach our loopback.
            return session.request(method, f"{self.url}/{path}", timeout=60, **options)
