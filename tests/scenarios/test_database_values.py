"""A value keeps its meaning through SQLite and a real PostgreSQL, and stays out of the log."""

import asyncio
import base64
import logging
import random
from datetime import datetime, timedelta

import pytest

from metroline.connectors.sql.failures import DatabaseDown
from metroline.connectors.sql.statement import Statement
from metroline.formats.documents import read_json, write_json

from harness.databases import play

pytestmark = pytest.mark.xdist_group("database-values")
postgresql_only = pytest.mark.parametrize("database", ["postgresql"], indirect=True)
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

IBAN, MONEY = "PL61109010140000071219812874", "-90071992547409.93"


@postgresql_only
def test_what_a_trigger_or_a_cast_quotes_is_not_logged(database, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    database.execute(
        "CREATE TABLE t (iban TEXT, state TEXT);"
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'bad %', "
        "NEW.iban USING ERRCODE = NEW.state, CONSTRAINT = NEW.iban; END $$;"
        "CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION refuse()"
    )
    insert = Statement("INSERT INTO t VALUES (:iban, :state)")

    async def work(run):
        # The driver refuses the second, while the server's answer to the first is under way.
        await asyncio.gather(*(run(insert, iban=iban, state="23514") for iban in (IBAN, "\0")))
        states = ("check_violation", "23505", "42501", "42P01", "53100", "57014", "08006", "P0001")
        failures = [await run(insert, iban=IBAN, state=state) for state in states]
        for cast in ("CAST(:iban AS regclass)", "CAST(:iban AS text)::regclass"):
            failures.append(await run(f"SELECT {cast}", iban=IBAN))
        for failure in failures:
            assert IBAN[2:] in str(failure) and IBAN[2:] not in failure.discreet
        assert failures[0].discreet == "plant: CheckViolation (SQLSTATE 23514)"
        assert "nowhere" in (await run("SELECT :a FROM nowhere", a="x")).discreet

    play(database, tmp_path, work)
    assert IBAN not in caplog.text


@sqlite_only
def test_what_a_search_quotes_is_not_logged(database, tmp_path):
    database.execute("CREATE VIRTUAL TABLE t USING fts5(note)")

    async def work(run):
        failure = await run("SELECT * FROM t WHERE t MATCH :words", words=f"{IBAN}:x")
        assert IBAN in str(failure) and IBAN not in failure.discreet

    play(database, tmp_path, work)


@postgresql_only
def test_a_read_only_postgresql_is_down(database, tmp_path):
    name = database.url.rpartition("/")[2]
    database.execute(
        f"CREATE TABLE t (a TEXT); ALTER DATABASE {name} SET default_transaction_read_only = on"
    )

    async def work(run):
        assert type(await run("INSERT INTO t VALUES (:a)", a="x")) is DatabaseDown

    play(database, tmp_path, work)


@sqlite_only
def test_a_long_number_compares_as_a_number_and_a_text_column_keeps_its_digits(database, tmp_path):
    database.execute("CREATE TABLE t (text TEXT, number NUMERIC, cents INTEGER)")
    truths = [":a < 0", "0 > :a", "(:a) < 0", "coalesce(:a, 0) < 0", "min(0, :a) <> 0"]
    truths += [":a BETWEEN -1e30 AND 0", "0 BETWEEN :a AND 1", ":a = :a + 0", "number + 0 = :a"]
    truths += ["text = :a", "text IN (1, :a)", "number = :a", "(SELECT :a) < 0"]

    async def work(run):
        for text in (MONEY, str(-(2**70))):
            a = read_json(text)
            await run("INSERT INTO t (cents, text, number) VALUES (abs(0), :a, :a)", a=a)
            for truth in truths:
                assert (await run(f"SELECT 1 FROM t WHERE {truth}", a=a))["count"] == 1, truth
            await run('UPDATE t SET cents = 1, "text" = :a WHERE :a < 0', a=a)
            await run("INSERT INTO t (text, cents) SELECT :a, 1 WHERE :a < 0", a=a)
            found = await run("DELETE FROM t RETURNING text, cents")
            assert found["rows"] == [{"text": text, "cents": 1}] * 2
        for amount in ("9.5", "100.0", MONEY[1:]):  # As the manual advises.
            await run("INSERT INTO t (cents) VALUES (:c)", c=int(read_json(amount) * 100))
        found = await run("SELECT sum(cents) AS cents FROM t WHERE cents > 5000")
        assert found["rows"] == [{"cents": 9007199254750993}]

    play(database, tmp_path, work)


#: Each goes into a column of its type, and comes out the same.
SAME = {
    "interval": '["P6M", "P1Y2M3DT4H5M6.5S", "PT36H", "P-1D"]',
    "bytea": '["/wA=", ""]',
    "blob": '["/wA="]',
    "bytea[]": '[["/wA=", null]]',
    "int[]": "[[], [1, null], [[1, 2], [3, 4]]]",
    "numeric[]": f"[[{MONEY}, 1.10]]",
    "boolean[]": "[[true, false]]",
    "text[]": r'[["a,b", "NULL", null, "", "\"}\\"]]',
    "jsonb[]": '[[{"a": [1.10]}, [1], "x"]]',
    "jsonb": f'[[1, {MONEY}], {{"a": {2**70}}}]',
    "mood[]": '[["ok"]]',
    "date": '["infinity", "-infinity", "9999-12-31", "10000-01-01", "0044-03-15 BC"]',
    "date[]": '[["2030-01-15", "infinity"]]',
    "timestamp": '["infinity", "9999-12-31T23:59:59.999999"]',
    "timestamptz": '["-infinity", "9999-12-31T23:59:59Z", "2030-01-15T06:00:00+01:00", '
    '"1800-01-01T00:00:00+00:53:28"]',
    "time": '["24:00:00", "06:30:00"]',
    "timetz": '["06:30:00+01:00"]',
    "int4range": '["[1,)", "empty"]',
    "datemultirange": '["{[2030-01-01,infinity)}"]',
    "float8": '[0.30000000000000004, "NaN", "-Infinity"]',
    "real": "[0.1]",
    "uuid": '["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]',
    "inet": '["10.0.0.1/8", "::1"]',
    "varbit": '["0101"]',
    "xml": '["<a>1</a>"]',
}


@postgresql_only
def test_each_type_comes_out_as_it_went_in(database, tmp_path):
    name = database.url.rpartition("/")[2]
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(SAME))
    database.execute(
        "CREATE DOMAIN blob AS bytea; CREATE TYPE mood AS ENUM ('ok');"
        f"CREATE TABLE t ({columns}); ALTER DATABASE {name} SET timezone = 'Europe/Berlin';"
        f"ALTER DATABASE {name} SET DateStyle = German;"
        "CREATE PROCEDURE size(b bytea, INOUT n int) LANGUAGE sql AS 'SELECT length(b)'"
    )

    async def work(run):
        for n, (kind, examples) in enumerate(SAME.items()):
            for value in read_json(examples):
                found = await run(f"INSERT INTO t (c{n}) VALUES (:v) RETURNING c{n} AS v", v=value)
                assert isinstance(found, dict), (kind, found)
                assert write_json(found["rows"]) == write_json([{"v": value}]), kind
        found = await run("SELECT :a + :b = ANY(:list) AS v, '\\:x%' AS w", a=1, b=2, list=[3])
        assert found["rows"] == [{"v": True, "w": ":x%"}]
        for two_bytes in ("/wA=", b"\xff\x00", "\\xff00"):
            assert (await run("CALL size(:b, NULL)", b=two_bytes))["rows"] == [{"n": 2}]
        assert "is not base64" in str(await run("SELECT CAST(:v AS bytea)", v="no!"))
        at = "SELECT CAST(:v AS timestamp) AS v"
        assert "has an offset" in str(await run(at, v="2030-01-15T06:00:00+01:00"))
        assert (await run(at, v="2030-01-15T06:00:00Z"))["rows"] == [{"v": "2030-01-15T06:00:00"}]

    play(database, tmp_path, work)


@postgresql_only
def test_random_rows_that_share_transactions_come_out_as_they_went_in(database, tmp_path):
    database.execute(
        "CREATE TABLE t (n INT, raw BYTEA, words TEXT[], money DEC, at TIMESTAMP, span INTERVAL)"
    )
    chance, letters = random.Random(23), [*"\\\"',{} ż\n%:", "NULL"]
    rows = [
        {
            "n": n,
            "raw": base64.b64encode(chance.randbytes(n % 20)).decode(),
            "words": ["".join(chance.choices(letters, k=k)) for k in range(n % 5)] or None,
            "money": read_json(f"{chance.randrange(-(10**30), 10**30)}.{n:03}"),
            "at": (datetime.min + timedelta(seconds=chance.randrange(315 * 10**9))).isoformat(),
            "span": f"P{chance.randint(1, 11)}M{n + 1}DT{chance.randint(1, 99)}H",
        }
        for n in range(200)
    ]
    insert = Statement("INSERT INTO t VALUES (:n, :raw, :words, :money, :at, :span)")

    async def work(run):
        await asyncio.gather(*(run(insert, **row) for row in rows))
        found = await run(Statement("SELECT * FROM t ORDER BY n", len(rows), 10**6))
        assert write_json(found["rows"]) == write_json(rows)

    play(database, tmp_path, work)


@postgresql_only
def test_no_zone_is_dropped_and_no_date_is_guessed(database, tmp_path):
    async def work(run):
        for kind, text, said in (
            ("time", "06:00:00+01:00", "has an offset"),
            ("timestamp", "2030-01-15 06:00 CET", "has an offset"),
            ("timestamp", "2030-01-15 06:00:00 Europe/Warsaw", "has an offset"),
            ("timestamp", "2030-01-15T06:00:00+01:00 ", "has an offset"),
            ("timestamp", "20300115T060000+0100", "has an offset"),
            ("timestamp", "2030-01-15 06:00:00.5 UTC", "2030-01-15T06:00:00.5"),
            ("timestamp", "2030-01-15T06:00:00+00:00", "2030-01-15T06:00:00"),
            ("timestamp", "2030-01-15 06:00 PM", "2030-01-15T18:00:00"),
            ("date", "01.02.2030", "day or its month first"),
            ("timestamp", "1/2/30 06:00", "day or its month first"),
            ("timestamptz", "01-02-2030 06:00Z", "day or its month first"),
        ):
            assert said in str(await run(f"SELECT CAST(:v AS {kind}) AS v", v=text)), text

    play(database, tmp_path, work)


def test_a_long_whole_number_with_a_point_keeps_its_digits(database, tmp_path):
    database.execute("CREATE TABLE t (id BIGINT)")

    async def work(run):
        long = read_json("9007199254740993.0")
        found = await run("INSERT INTO t VALUES (:id) RETURNING id", id=long)
        assert found["rows"] == [{"id": 9007199254740993}]

    play(database, tmp_path, work)
