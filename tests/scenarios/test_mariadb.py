"""Statements on a real MariaDB, where a rollback does not undo everything."""

import asyncio
from contextlib import closing

import pytest

from metroline.connectors.sql.failures import DatabaseDown, DatabaseUnavailable
from metroline.connectors.sql.statement import Statement
from metroline.core.errors import Failure
from metroline.formats.documents import read_json, write_json

from harness.databases import play
from harness.mariadb import Mariadb

pytestmark = pytest.mark.xdist_group("mariadb")


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with closing(Mariadb(tmp_path_factory.mktemp("mariadb"))) as server:
        yield server


def test_a_failure_on_myisam_stores_no_other_messages_row_twice(mariadb, tmp_path):
    mariadb.execute("CREATE TABLE plant.isam (n INT CHECK (n % 2 = 0)) ENGINE=MyISAM")
    insert = Statement("INSERT INTO isam VALUES (:n)")

    async def work(run):
        ends = await asyncio.gather(*(run(insert, n=n) for n in range(10)))
        assert [getattr(end, "type", None) for end in ends] == [None, "ConstraintViolated"] * 5

    play(mariadb, tmp_path, work)
    assert mariadb.execute("SELECT n FROM plant.isam ORDER BY n") == [(0,), (2,), (4,), (6,), (8,)]


def test_read_only_is_an_outage_and_a_closed_connection_is_no_failure(mariadb, tmp_path):
    mariadb.execute("CREATE TABLE plant.t (n INT)")

    async def work(run):
        mariadb.execute("SET GLOBAL read_only = 1")
        try:
            failure = await run("INSERT INTO t VALUES (1)")
        finally:
            mariadb.execute("SET GLOBAL read_only = 0")
        assert type(failure) is DatabaseDown and "read-only" in failure.discreet
        await run("INSERT INTO t VALUES (2)")
        mariadb.execute("KILL USER loader")
        assert not isinstance(await run("INSERT INTO t VALUES (3)"), Failure)

    play(mariadb, tmp_path, work)
    assert mariadb.execute("SELECT n FROM plant.t") == [(2,), (3,)]


def test_the_server_ends_a_slow_statement(mariadb, tmp_path):
    async def work(run):
        failure = await run("SELECT max(seq % 7) FROM seq_1_to_1000000000000")
        assert type(failure) is DatabaseUnavailable and "max_statement_time" in str(failure)

    play(mariadb, tmp_path, work, timeout="1s")


def test_values_keep_their_meaning_and_stay_out_of_the_log(mariadb, tmp_path):
    mariadb.execute(
        "CREATE TABLE plant.v (iban CHAR(9) UNIQUE, money DECIMAL(20,2), at TIME, day DATE)"
    )
    row = '{"iban":"PL61","money":-90071992547409.93,"at":"06:30:00","day":"2030-01-15"}'
    insert = "INSERT INTO v VALUES (:iban, :money, :at, :day)"

    async def work(run):
        await run(insert, **read_json(row))
        assert write_json((await run("SELECT * FROM v"))["rows"]).decode() == f"[{row}]"
        for wrong in ({}, {"day": "PL61"}, {"money": "PL61"}):
            failure = await run(insert, **read_json(row) | wrong)
            assert not failure.retryable and "PL61" in str(failure)
            assert "PL61" not in failure.discreet
        assert "fits no column" in str(await run("SELECT :n", n=read_json("1e-999999999")))

    play(mariadb, tmp_path, work)
