"""Every feature under load, through a seeded schedule of faults."""

import os
from contextlib import closing

import pytest

from harness.cluster import SecuredCluster
from harness.engine_proxy import EngineProxy
from harness.everything import Everything
from harness.faults import Faults
from harness.worker import Deployment

SEED = int(os.environ.get("FAULTS_SEED", 1))
ROUNDS = int(os.environ.get("FAULTS_ROUNDS", 2))
#: A control: the release must be seen to fail.
RELEASED = "0.1.0" if os.environ.get("FAULTS_RELEASED") else None
RATES = {"bulk": 600, "ordered": 50, "strict": 2, "optional": 5, "waking": 2, "doomed": 2}
if RELEASED:  # It cannot query an engine with a limit, and that backlog would hide any loss.
    RATES["waking"] = 0
else:
    RATES |= {"held": 20, "served": 20, "checked": 30, "divided": 30}
#: A strict record, or a Metro step on one of a few keys, waits for a write. With everything on two
#: cores more would pile up, and draining would only measure the run's length.
METRO_PAUSE = 0.08
#: Other tests share the cores with the short schedule.
SHORT_RATES = RATES | {"bulk": 150, "ordered": 20}


@pytest.fixture
def proxy(engine):
    with closing(EngineProxy(engine)) as proxy:
        yield proxy


def play(everything, proxy, rounds, cluster=None):
    everything.metro.pause = METRO_PAUSE
    with closing(Faults(everything, proxy, SEED, cluster, RELEASED)) as faults:
        faults.workers[0].await_ready()
        everything.start_load()
        faults.run(rounds)
        seconds = everything.drain()
        records, repeats = everything.check(faults.workers[0])
    print(f"{faults.injected.total()} faults, {records:,} records, {repeats:,} repeats")
    print(f"drained in {seconds:.0f} s")


@pytest.mark.slow
def test_a_short_schedule(app, endpoint, engine, proxy):
    everything = Everything(app, endpoint, engine, proxy, SHORT_RATES)
    play(everything, proxy, rounds=1)


@pytest.mark.faults
def test_a_long_schedule_on_a_secured_cluster_of_three(tmp_path, endpoint, engine, proxy):
    with (
        SecuredCluster(tmp_path, size=3) as cluster,
        closing(Deployment(tmp_path, cluster.kafka, endpoint)) as app,
    ):
        cluster.kafka.set_password(app.id, "secret")
        app.broker.update(cluster.login(app.id, "secret"))
        everything = Everything(app, endpoint, engine, proxy, RATES)
        cluster.kafka.grant(app.id, everything.inventory["acls"])
        play(everything, proxy, ROUNDS, cluster)
