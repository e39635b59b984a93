from contextlib import ExitStack, closing

import pytest

from metroline.core import redaction

from harness import databases, forked, servers
from harness.brokers import new_broker
from harness.endpoint import Endpoint
from harness.engine import Engine
from harness.kafka import Kafka
from harness.kafka_proxy import KafkaProxy
from harness.worker import Deployment

pytest_plugins = ["harness.reporting", "pytester"]

_cleanup = ExitStack()


def pytest_sessionstart(session):
    if session.config.pluginmanager.has_plugin("dsession"):  # xdist's controlling process.
        servers.ports(_cleanup, "ENGINE", "KAFKA")


def pytest_unconfigure():
    _cleanup.close()


@pytest.fixture(scope="session")
def kafka():
    [port] = servers.ports(_cleanup, "KAFKA")
    return Kafka(f"127.0.0.1:{port}")


@pytest.fixture(scope="session")
def engine():
    return Engine(*servers.ports(_cleanup, "ENGINE"))


@pytest.fixture(scope="module")
def postgres():
    """For a module with an `xdist_group` mark. A test that stops it starts it again."""
    from harness.postgres import Postgres

    with closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return databases.Sqlite(tmp_path)
    return databases.Postgresql(request.getfixturevalue("postgres"))


@pytest.fixture
def spare(tmp_path):
    """A second cluster, which a test may kill through `spare.server`."""
    server = new_broker(tmp_path / "spare", settings=servers.BROKER_SETTINGS)
    server.start()
    try:
        server.wait()
        kafka = Kafka(server.address)
        kafka.server = server
        yield kafka
    finally:
        server.child.kill()


@pytest.fixture
def endpoint():
    with closing(Endpoint()) as endpoint:
        yield endpoint


@pytest.fixture
def app(tmp_path, kafka, endpoint, request):
    forks = not any(map(request.node.get_closest_marker, ("faults", "timed", "installed")))
    with closing(Deployment(tmp_path, kafka, endpoint, forks)) as deployment:
        yield deployment


@pytest.fixture
def shorten(monkeypatch):
    """Gives the test's forked workers a shorter pause between a module's periodic looks.

    A worker that talks to a real broker cannot run on virtual time. So test the pause itself in a
    unit test, with `harness.clock`.
    """

    def shorten(module, **seconds):
        for name, value in seconds.items():
            monkeypatch.setitem(forked.CONSTANTS, f"{module.__name__}.{name}", value)

    return shorten


@pytest.fixture
def kafka_proxy(app):
    """The workers of `app` reach the broker only through it."""
    with closing(KafkaProxy(app.kafka.address)) as proxy:
        app.broker["servers"] = proxy.address
        yield proxy


@pytest.fixture(scope="module")
def shared_endpoint():
    with closing(Endpoint()) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def shared_app(tmp_path_factory, kafka, shared_endpoint):
    """For a module whose tests can all use one worker. Give it an `xdist_group` mark."""
    folder = tmp_path_factory.mktemp("app")
    with closing(Deployment(folder, kafka, shared_endpoint, forks=True)) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def browser():
    from harness.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    from harness.browser import new_tab

    with new_tab(browser) as page:
        yield page


@pytest.fixture(autouse=True)
def _no_secrets_of_other_tests():
    """One test's password could be a word in another's error."""
    yield
    redaction.forget_all()
