"""The `sql` step, on SQLite and on a real PostgreSQL."""

import asyncio
import json
from contextlib import closing
from decimal import Decimal

import pytest
from ruamel.yaml import YAML

from metroline.connectors.sql.failures import DatabaseDown, DatabaseUnavailable
from metroline.connectors.sql.statement import Statement
from metroline.core.errors import Failure
from metroline.formats.documents import read_json, write_json

from harness import databases, eventually
from harness.databases import play
from harness.manual import ROOT, examples
from harness.mounted import Mounted
from harness.postgres import PASSWORD
from harness.worker import metroline

pytestmark = pytest.mark.xdist_group("databases")
postgresql_only = pytest.mark.parametrize("database", ["postgresql"], indirect=True)

PAGE = [ROOT / "docs/databases.md"]
NAME, MONEY, BIG = "O'Brien'); --", "90071992547409.93", 2**62 + 1
INSERT = Statement("INSERT INTO t VALUES (:n)")


def as_in_the_manual(app, database, **settings):
    """Returns the topics of the readings and of the alarms."""
    database.execute(examples("text", pages=PAGE)[0].text.strip())
    flow = YAML(typ="safe").load(examples("yaml", pages=PAGE)[0].text)["consumers"]["readings"]
    flow["topic"], flow["steps"][-1]["publish"]["topic"] = topics = (
        app.kafka.family(2),
        app.kafka.topic(),
    )
    plant = {"url": database.url, "outage": {"probe-every": "300ms"}, **settings}
    app.config |= {"databases": {"plant": plant}, "consumers": {"readings": flow}}
    del app.config["bpms"]
    return topics


def readings(numbers, value=1):
    return [json.dumps({"id": n, "value": value}) for n in numbers]


def test_readings_are_stored_rows_feed_a_step_and_a_violation_is_one_dead_letter(
    kafka, app, database
):
    topic, alarms = as_in_the_manual(app, database)
    kafka.send(topic, *readings(range(150)), *readings([-1], -5), *readings(range(150, 300)))
    kafka.send(topic, *readings([BIG]), key=NAME)
    kafka.send(topic, *readings([300, 300], 97.25), key="boiler")
    worker = app.start()
    app.drain(topic)
    stored = dict(database.execute("SELECT id, sensor FROM readings"))
    assert stored == dict.fromkeys(range(300)) | {300: "boiler", BIG: NAME}
    assert [one.value for one in kafka.read(alarms)] == [b'{"sensor":"boiler","most":90.5}'] * 2
    [letter] = kafka.read(f"{topic}-dlt")
    assert json.loads(letter.value)["id"] == -1 and "not_negative" in letter.error
    assert kafka.ends(f"{topic}-retry-0") == [0, 0]
    assert "not_negative" in worker.log and "Failing row" not in worker.log
    shown = worker.service("plant")
    assert (shown["kind"], shown["state"], shown["flows"]) == ("database", "up", ["readings"])
    worker.stop()


@pytest.mark.slow
def test_a_database_that_is_down_is_an_outage_even_for_one_message(kafka, app, postgres):
    database = databases.Postgresql(postgres)
    topic, _ = as_in_the_manual(app, database)
    worker = app.with_tables().start()
    assert "The database plant at postgresql://127" in metroline("check", "-c", app.file()).stdout
    postgres.stop()
    try:
        kafka.send(topic, *readings([0]))
        eventually(lambda: worker.service("plant")["state"] == "down")
        assert worker.flow("readings")["reason"].startswith("The database plant is down: conn")
        metrics, checked = worker.get("/metrics").text, metroline("check", "-c", app.file())
        assert 'metroline_service_down{service="plant"} 1' in metrics and worker.get("/readyz").ok
        assert checked.returncode == 1 and "Connection refused" in checked.stdout
        kafka.send(topic, *readings(range(1, 2000)), keys=500)
    finally:
        postgres.start()
    eventually(lambda: database.execute("SELECT count(*) FROM readings")[0][0] > 100)
    postgres.stop()  # In the middle of its work.
    postgres.start()
    app.drain(topic)
    assert database.execute("SELECT count(*) FROM readings") == [(2000,)]
    assert kafka.ends(f"{topic}-retry-0") + kafka.ends(f"{topic}-dlt") == [0] * 4
    assert "s3cret" not in worker.log + checked.stdout + worker.get("/api/services").text


def test_every_digit_goes_in_and_comes_out_and_results_are_bounded(database, tmp_path):
    is_sqlite = isinstance(database, databases.Sqlite)
    database.execute(f"CREATE TABLE t (id BIGINT, money {'TEXT' if is_sqlite else 'NUMERIC'})")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"

    async def work(run):
        stored = await run("INSERT INTO t VALUES (:id, :money)", id=BIG, money=read_json(MONEY))
        assert stored == {"rows": [], "count": 1}
        found = await run("SELECT * FROM t WHERE money = :money", money=read_json(MONEY))
        money = f'"{MONEY}"' if is_sqlite else MONEY
        assert (
            write_json(found).decode() == f'{{"rows":[{{"id":{BIG},"money":{money}}}],"count":1}}'
        )
        assert (await run("SELECT 1 WHERE :x < 5 AND '5%' LIKE '5%'", x=read_json("4.5")))["count"]
        assert "more than 10 rows" in str(await run(endless.format("i")))
        assert "more than 1,000 bytes" in str(await run(endless.format(f"'{'x' * 300}' AS x")))
        assert "two columns are named a" in str(await run("SELECT 1 AS a, 2 AS a"))
        missing = await run("SELECT * FROM nowhere")
        assert missing.retryable and "nowhere" in missing.discreet

    play(database, tmp_path, work)
    assert database.execute("SELECT * FROM t") == [(BIG, MONEY if is_sqlite else Decimal(MONEY))]


@postgresql_only
def test_postgresqls_types_become_what_json_can_hold(database, tmp_path):
    async def work(run):
        found = await run(
            "SELECT CAST(:doc AS jsonb) AS doc, CAST(:at AS timestamp) AS at, 'ab'::bytea AS raw, "
            "'NaN'::numeric AS nan, ARRAY[1.10, NULL] AS list, '1 day'::interval AS long",
            doc=read_json(f'{{"a": [{MONEY}]}}'),
            at="2030-01-01 06:00",
        )
        assert write_json(found["rows"][0]).decode() == (
            f'{{"doc":{{"a":[{MONEY}]}},"at":"2030-01-01T06:00:00","raw":"YWI=","nan":"NaN",'
            '"list":[1.10,null],"long":"P1D"}'
        )
        for text in ("private", "pri\0vate"):
            refused = await run("SELECT CAST(:n AS int)", n=text)
            assert not refused.retryable and "vate" not in refused.discreet

    play(database, tmp_path, work)


def test_statements_share_commits_and_only_the_guilty_fail_even_at_the_commit(database, tmp_path):
    database.execute(
        "CREATE TABLE known (n INT PRIMARY KEY);\n"
        "CREATE TABLE t (n INT CHECK (n % 50 <> 7) "
        "REFERENCES known DEFERRABLE INITIALLY DEFERRED);\n"
        f"INSERT INTO known VALUES {', '.join(f'({n})' for n in range(600) if n != 120)}"
    )
    guilty = [7, 57, 107, 120, 157]
    numbers = [n for n in range(600) if n < 200 or n % 50 != 7]

    async def work(run):
        ends = await asyncio.gather(*(run(INSERT, n=n) for n in numbers))
        failed = {n: end for n, end in zip(numbers, ends, strict=True) if isinstance(end, Failure)}
        assert [*failed] == guilty and {end.type for end in failed.values()} == {
            "ConstraintViolated"
        }
        update = Statement("UPDATE t SET n = n WHERE n < :n", 1, 100)
        counts = await asyncio.gather(*(run(update, n=n) for n in range(7)))
        assert [one["count"] for one in counts] == [*range(7)]
        await asyncio.gather(*(run(INSERT, n=599) for _ in range(100)))

    play(database, tmp_path, work)
    stored = [n for (n,) in database.execute("SELECT n FROM t ORDER BY n")]
    assert stored == [n for n in numbers if n not in guilty] + [599] * 100
    if isinstance(database, databases.Postgresql):
        assert database.execute("SELECT count(DISTINCT xmin::text) FROM t WHERE n = 599")[0][0] < 50


def test_queries_that_run_together_each_get_their_own_rows_and_their_own_failure(
    database, tmp_path
):
    database.execute("CREATE TABLE t (n INT);\nINSERT INTO t VALUES (0), (1), (2), (3)")
    text = "SELECT n FROM t WHERE n < :n ORDER BY n"

    async def work(run):
        below, unseen = Statement(text, 3, 1000), Statement(text)
        limits = [n % 4 for n in range(100)] + [4, 1] * 5
        ends = await asyncio.gather(*(run(below, n=n) for n in limits))
        for limit, end in zip(limits, ends, strict=True):
            if limit == 4:
                assert "more than 3 rows" in str(end)
            else:
                assert end == {"rows": [{"n": n} for n in range(limit)], "count": limit}
        ends = await asyncio.gather(*(run(unseen, n=n) for n in range(20)))
        assert ends == [{"rows": [], "count": None}] * 20

    play(database, tmp_path, work)


@postgresql_only
def test_a_locked_row_holds_up_only_its_own_message(database, tmp_path):
    database.execute("CREATE TABLE t (n INT PRIMARY KEY)")

    async def work(run):
        with database.connect() as other:
            other.execute("INSERT INTO t VALUES (3)")
            runs = [asyncio.create_task(run(INSERT, n=n)) for n in range(20)]
            assert not any(isinstance(end, Failure) for end in await asyncio.gather(*runs[4:]))
            assert not runs[3].done()
            other.rollback()
        await asyncio.gather(*runs)

    play(database, tmp_path, work)
    assert database.execute("SELECT count(*) FROM t") == [(20,)]


def test_a_statement_that_never_ends_is_ended(database, tmp_path):
    async def work(run):
        endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"
        assert type(await run(endless)) is DatabaseUnavailable
        assert (await run("SELECT 1"))["count"] == 1

    play(database, tmp_path, work, timeout="500ms")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_file_that_stays_locked_is_down(database, tmp_path):
    database.execute("CREATE TABLE t (n INT)")

    async def work(run):
        with closing(database.connect()) as other:
            other.execute("BEGIN IMMEDIATE")
            ends = await asyncio.gather(*(run(INSERT, n=n) for n in range(50)))
            assert {(type(end), str(end)) for end in ends} == {
                (DatabaseDown, "plant: database is locked")
            }
        await run(INSERT, n=1)

    play(database, tmp_path, work, timeout="200ms")
    assert database.execute("SELECT n FROM t") == [(1,)]


@pytest.mark.slow
@postgresql_only
def test_a_frozen_server_a_closed_connection_and_a_limit_on_connections(
    database, postgres, tmp_path
):
    database.execute("CREATE TABLE t (n INT); GRANT ALL ON t TO PUBLIC")
    database.execute("CREATE ROLE few LOGIN PASSWORD 'few-secret' CONNECTION LIMIT 2")
    database.url = database.url.replace("plant:s3cret%2Fp%40ss", "few")
    sessions = "FROM pg_stat_activity WHERE usename = 'few'"

    async def work(run):
        await run(INSERT, n=1)
        database.execute(f"SELECT pg_terminate_backend(pid, 10000) {sessions}")
        assert not isinstance(await run(INSERT, n=2), Failure)
        with postgres.frozen():
            assert "does not answer within 1 s" in str(await run(INSERT, n=3))
        eventually(lambda: not database.execute(f"SELECT 1 {sessions}"))
        await run(INSERT, n=4)
        database.execute(f"SELECT pg_terminate_backend(pid, 10000) {sessions}")
        assert (await run("SELECT 1"))["count"] == 1
        with postgres.frozen():
            assert "does not answer within 1 s" in str(await run("SELECT 1"))
        eventually(lambda: not database.execute(f"SELECT 1 {sessions}"))

    async def crowded(run):
        ends = await asyncio.gather(*(run("SELECT pg_sleep(0.02)") for _ in range(20)))
        assert [str(end) for end in ends if isinstance(end, Failure)] == []

    async def refused(run):
        failure = await run("SELECT 1")
        assert isinstance(failure, DatabaseDown) and "authentication failed" in str(failure)

    play(database, tmp_path, work, timeout="1s", password="few-secret")
    for _ in range(5):  # Connections that are opened at once race for the two places.
        play(database, tmp_path, crowded, password="few-secret")
        eventually(lambda: not database.execute(f"SELECT 1 {sessions}"))
    play(database, tmp_path, refused, password="wrong")
    assert database.execute("SELECT n FROM t") == [(1,), (2,), (4,)]


def storing(app, database, statement, **settings):
    """Returns the topic of the consumer `flow`, whose statement has the value as :n."""
    step = {"database": "plant", "statement": statement, "params": {"n": "{{ json }}"}}
    app.config["databases"] = {"plant": {"url": database.url, **settings}}
    flow = {"topic": app.kafka.family(4), "steps": [{"sql": step}]}
    app.with_tables().config["consumers"] = {"flow": flow}
    return flow["topic"]


@pytest.mark.slow
@postgresql_only
def test_two_workers_share_one_rate(kafka, app, database):
    database.execute("CREATE TABLE t (n INT, at TIMESTAMPTZ DEFAULT clock_timestamp())")
    topic = storing(app, database, INSERT.text, rate="20/s")
    workers = [app.start(), app.start()]
    eventually(lambda: len(set(kafka.owners(app.id, topic).values())) == 2)
    kafka.send(topic, *map(str, range(120)), keys=60)
    app.drain(topic)
    assert all(worker.handled("flow") for worker in workers)
    [(rows, seconds)] = database.execute(
        "SELECT count(*), extract(epoch FROM max(at) - min(at)) FROM t"
    )
    assert rows == 120 and seconds > 4.5  # With 20/s for each worker it would be 3.


@pytest.mark.slow
@postgresql_only
def test_statements_that_wait_keep_to_concurrency_and_hold_up_no_other_flow_and_no_stop(
    kafka, endpoint, app, database
):
    database.execute("CREATE TABLE t (n INT PRIMARY KEY)")
    topic = storing(app, database, f"{INSERT.text} ON CONFLICT DO NOTHING", concurrency=2)
    other = {"topic": kafka.family(), "steps": [{"http": {"url": endpoint.url}}]}
    app.config["consumers"]["other"] = other
    app.config["drain-timeout"] = "1s"
    worker = app.start()
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with database.connect() as locker:
        locker.execute("LOCK t")
        kafka.send(topic, *map(str, range(40)), keys=40)
        eventually(lambda: database.execute(waiting) == [(2,)])
        kafka.send(other["topic"], "beside")
        eventually(lambda: endpoint.done == ["beside"])
        assert worker.get("/readyz").ok and database.execute(waiting) == [(2,)]
        worker.stop()
        assert not app.committed(topic)
    app.start()
    app.drain(topic)
    assert database.execute("SELECT count(*) FROM t") == [(40,)]


@pytest.mark.slow
def test_a_kill_in_the_middle_loses_no_row(kafka, app, database):
    database.execute("CREATE TABLE t (n INT PRIMARY KEY)")
    topic = storing(app, database, f"{INSERT.text} ON CONFLICT DO NOTHING")
    kafka.send(topic, *map(str, range(20_000)), keys=100)
    worker = app.start(ready=False)
    eventually(lambda: app.committed(topic))
    worker.kill()
    app.start()
    app.drain(topic, seconds=180)
    assert database.execute("SELECT count(*) FROM t") == [(20_000,)]


@pytest.mark.slow
@postgresql_only
def test_a_password_and_a_users_token_are_renewed_from_their_files(kafka, app, database):
    secrets = Mounted(app.folder).put(database="not-this-secret", ada="first-secret")
    topic, _ = as_in_the_manual(app, database, password="${file:secrets/database}")
    worker = app.start(web={"users": [{"name": "ada", "token": "${file:secrets/ada}"}]})
    worker.http.auth = ("ada", "first-secret")
    kafka.send(topic, *readings([1]))
    eventually(lambda: "password authentication failed" in str(worker.service("plant")))
    secrets.put(database=PASSWORD, ada="")
    app.drain(topic)
    assert database.execute("SELECT id FROM readings") == [(1,)]
    assert "web.users[0] keeps what it has" in str(worker.get("/readyz").json()["warnings"])
    assert worker.get("/api/flows").ok
    secrets.put(ada="second-secret")
    eventually(lambda: worker.get("/api/flows").status_code == 401)
    assert worker.get("/api/flows", auth=("ada", "second-secret")).ok
    assert "-secret" not in worker.log and PASSWORD not in worker.log
