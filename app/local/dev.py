"""The user's project on a local Kafka."""

from contextlib import ExitStack
from os.path import relpath
from pathlib import Path

from metroline.config.document import Document
from metroline.config.includes import merge_included
from metroline.config.project import WITHOUT_LOGINS, Project
from metroline.core.errors import UsageError
from metroline.flow.flow import Flow
from metroline.flow.loading import load_with_all_mistakes
from metroline.local.engine import LocalEngine, port_is_taken
from metroline.local.kafka import LocalKafka
from metroline.local.process import free_port, is_listening
from metroline.local.running import Dev, announce, dev_folder
from metroline.worker import make_app

KAFKA_PORT = 9092
ENGINE_PORT = 8080


def develop(
    config_file: Path | None,
    kafka_port: int | None,
    with_engine: bool,
    web_port: int | None,
    engine_port: int | None = None,
    has_servers: bool = True,
) -> None:
    folder = dev_folder(config_file)
    web_port = web_port or _unless_taken(
        Project.read(config_file, WITHOUT_LOGINS)[0].config.web.port
    )
    kafka = LocalKafka(folder / "kafka", kafka_port or _unless_taken(KAFKA_PORT))
    engine = (
        LocalEngine(folder / "engine", engine_port or ENGINE_PORT, keeps_data=True)
        if with_engine
        else None
    )
    dev = Dev(
        kafka.address, engine.url if engine else None, f"http://127.0.0.1:{web_port}", has_servers
    )
    project = load_with_all_mistakes(config_file, dev.overrides)
    project = project.with_options(web_port, folder / "tables")
    # Mistakes are told before anything is started.
    app = make_app(project, _refuse_a_bridge, dev.overrides, has_servers=has_servers)
    with announce(folder, dev), ExitStack() as cleanup:
        if engine and is_listening(engine.port):
            raise port_is_taken(engine.port)
        print(f"Starting Kafka at {kafka.address}, with its data in {folder}", flush=True)
        cleanup.callback(kafka.start().stop)
        if engine:
            print(f"Starting the engine at {engine.url}", flush=True)
            cleanup.callback(engine.start().stop)
            engine.wait()
            for process in _processes_of(project):
                engine.deploy(process)
                print(f"Deployed {relpath(process, project.folder)}", flush=True)
        kafka.wait()
        if _has_logins(config_file):
            print(
                "`dev` ignores web.users and web.oidc: its console asks for no login.", flush=True
            )
        print("Flows and their files reload when you save them.", flush=True)
        app.run()


def _has_logins(config_file: Path | None) -> bool:
    merge_included(document := Document(config_file or Project.default_path()), Document)
    web = document.data.get("web") or {}
    return bool(web.get("users") or web.get("oidc"))


def _processes_of(project: Project) -> list[Path]:
    """Those beside each of its files, or one folder down."""
    places = [(one, pattern) for one in project.folders for pattern in ("*.bpmn", "*/*.bpmn")]
    return sorted({file for folder, pattern in places for file in folder.glob(pattern)})


def _refuse_a_bridge(flow: Flow) -> None:
    topic, home = flow.settings.topic, flow.config.broker_of(flow.settings)
    if any(target.topic == topic and target.connection != home for target in flow.targets):
        raise UsageError(
            f"{flow.name} copies {topic} to another connection. Here one Kafka stands in for all, "
            "so it would feed itself. Give the copy another name, such as with ${NAME:default}."
        )


def _unless_taken(port: int) -> int:
    return free_port() if is_listening(port) else port
