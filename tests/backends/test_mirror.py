import sqlite3
import traceback
from contextlib import closing
from datetime import date

import pytest

from causaldb import DataError, connect
from causaldb.backends import open_source
from causaldb.backends.passwords import without_passwords
from causaldb.backends.postgresql.link import Link
from causaldb.backends.sqlite.link import SQLiteLink
from causaldb.model.catalog import ForeignKey, TableKeys
from tests.backends.postgres import execute, postgres  # noqa: F401
from tests.backends.reading import kinds, query, rows

SCHEMA = """
DROP VIEW IF EXISTS heavy; DROP TABLE IF EXISTS visit; DROP TABLE IF EXISTS "Ward"; DROP TABLE IF EXISTS void;
CREATE TABLE "Ward" (site INT, id INT, "a""b" TEXT, PRIMARY KEY (id, site));
CREATE TABLE visit (ward INT, site INT, dose NUMERIC(5, 2), day DATE, ok BOOLEAN, secret TEXT,
                    FOREIGN KEY (ward, site) REFERENCES "Ward");
CREATE TABLE void (x INT, y DATE);
CREATE VIEW heavy AS SELECT dose * 2 AS twice FROM visit;
INSERT INTO "Ward" VALUES (1, 2, '007');
INSERT INTO visit VALUES (2, 1, NULL, NULL, NULL, 'x'), (2, 1, 1.25, '2020-01-31', TRUE, 'y')"""


def write(file, script):
    with closing(sqlite3.connect(file, timeout=0)) as connection:
        connection.executescript(script)


@pytest.fixture
def sent(monkeypatch):
    """The statements that fetch rows, and not the catalog."""
    texts = []

    def spy(batches):
        return lambda link, text: (
            (
                texts.append(text)
                if text
                and "pragma_" not in text
                and "sqlite_schema" not in text
                and "LIMIT 100" not in text
                and "_rowid_" not in text
                else None
            )
            or batches(link, text)
        )

    for link in Link, SQLiteLink:
        monkeypatch.setattr(link, "batches", spy(link.batches))
    return texts


@pytest.fixture(params=["sqlite", "postgres"])
def server(request, tmp_path):
    """A source, and a way to write to it."""
    if request.param == "sqlite":
        source, run = tmp_path / "a b?.db", write
    else:
        source, run = request.getfixturevalue("postgres"), execute
    run(source, SCHEMA)
    return source, lambda script: run(source, script)


def test_keys_types_and_rows(server):
    backend = open_source(server[0])
    tables = backend.tables()
    assert tables["Ward"] == TableKeys(("id", "site"))
    assert tables["visit"].foreign == (ForeignKey(("ward", "site"), "Ward", ("id", "site")),)
    assert list(kinds(backend, "visit").values()) == ["integer", "integer", "real", "time", "boolean", "text"]
    joined = 'SELECT "a""b", dose, day, ok FROM visit JOIN ward USING (site) ORDER BY dose'
    assert rows(backend, joined) == [("007", 1.25, date(2020, 1, 31), True), ("007", None, None, None)]
    assert rows(backend, "SELECT max(twice) FROM heavy") == [(2.5,)]
    assert rows(backend, "FROM void") == []


def test_only_named_columns_are_fetched_and_never_stale(server, sent):
    backend = open_source(server[0])
    with backend.workspace():
        relation = backend.relation(query("SELECT max(dose) FROM visit"))
        assert rows(backend, "SELECT count(*), count(dose) FROM visit") == [(2, 1)]
    assert len(sent) == 1 and "secret" not in sent[0]
    server[1]("UPDATE visit SET secret = 'z'")
    assert rows(backend, "SELECT min(secret) FROM (FROM visit)") == [("z",)]
    assert relation.fetchall() == [(1.25,)]


def test_sqlite_cells_of_any_type(tmp_path):
    file = tmp_path / "loose.sqlite"
    write(
        file,
        """CREATE TABLE t (late INT, bare, dirty REAL);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
        INSERT INTO t SELECT NULL, NULL, '' FROM n;
        INSERT INTO t VALUES (1, 1, 2), (1.6, 2.5, '3 kg')""",
    )
    before = file.read_bytes()
    assert rows(file, "SELECT sum(late), sum(bare), count(late) FROM t") == [(2.6, 3.5, 2)]
    with pytest.raises(DataError, match="dirty of t holds the text '3 kg'"):
        rows(backend := open_source(file), "SELECT dirty FROM t")
    assert rows(backend, "SELECT sum(late) FROM t") == [(2.6,)]
    assert file.read_bytes() == before


def test_postgresql_types_schemas_and_snapshot(postgres):  # noqa: F811
    execute(
        postgres,
        """CREATE SCHEMA s; CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN age AS INT;
        CREATE TABLE s.t (m mood, a age, n NUMERIC, big NUMERIC(20), c CHAR(4), f REAL, at TIMESTAMPTZ);
        INSERT INTO s.t VALUES ('ok', 3, 0.5, 10000000000000000001, 'ab', 0.25, '2020-01-01 05:30+05:30');
        CREATE SEQUENCE counter; CREATE VIEW writes AS SELECT nextval('counter') AS n""",
    )
    backend = open_source(postgres)
    with backend.workspace():
        assert rows(backend, "SELECT m, a FROM s.t") == [("ok", 3)]
        execute(postgres, "UPDATE s.t SET n = 9")
        read = rows(backend, 'SELECT n, big::TEXT, c, f, hour("at") FROM S.T')
        assert read == [(0.5, "10000000000000000001", "ab", 0.25, 0)]
    with pytest.raises(DataError, match="read-only"):
        rows(backend, "SELECT n FROM writes")
    assert rows(backend, "SELECT n FROM s.t") == [(9,)]


def test_a_jobs_questions_share_one_fetch(server, sent):
    values = ", ".join(f"({i}, {i % 2}, {i % 7}, {i % 11}, 'x')" for i in range(60))
    server[1](
        f"""CREATE TABLE trial (id INT PRIMARY KEY, t INT, y INT, z INT, secret TEXT);
        INSERT INTO trial VALUES {values}"""
    )
    with connect(server[0], "ENTITY Unit FROM trial KEY id\ny <= t\nz <= t") as database:
        first, second, third = database.effects(["y <= t?", "z <= t?", "w <= t?"], estimator="regression")
    assert (first.units, second.units) == (60, 60) and "no attribute" in str(third)
    assert len(sent) == 1


def test_a_failure_on_the_server_spares_the_rest_of_the_job(postgres):  # noqa: F811
    execute(postgres, "CREATE TABLE r AS SELECT 0 AS n; CREATE VIEW v AS SELECT n, 1 / n AS bad FROM r")
    backend = open_source(postgres)
    with backend.workspace():
        backend.source.expect([query("SELECT n, bad FROM v")])
        assert rows(backend, "SELECT n FROM v") == [(0,)]
        execute(postgres, "UPDATE r SET n = 5")
        with pytest.raises(DataError, match="division by zero"):
            rows(backend, "SELECT bad FROM v")
        assert rows(backend, "SELECT n FROM r") == rows(backend, "SELECT n FROM v") == [(0,)]


def refusal(url):
    with pytest.raises(DataError) as caught:
        open_source(url)
    return "".join(traceback.format_exception(caught.value)) + without_passwords(url)


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz"])
def test_passwords_stay_out_of_errors(postgres, password):  # noqa: F811
    assert "hunter2" not in refusal(f"postgresql://ann:{password}@{postgres.rpartition('@')[2]}")
    assert without_passwords("host=h password='a b' port=1") == "host=h password=*** port=1"


@pytest.mark.parametrize(
    "start",
    [
        "postgresql://ann:hunter2@hunter2",
        "postgres://ann:hunter2/hunter2?x",
        "postgresql://ann@clinic:hunter2",
        "postgresql:/ann:hunter2",
        "mysql://ann:hunter2",
    ],
)
def test_bad_addresses_never_reach_the_driver(monkeypatch, start):
    monkeypatch.setattr(Link, "__init__", lambda *_: pytest.fail("the driver was called"))
    assert "hunter2" not in refusal(f"{start}@127.0.0.1/db")


def test_postgresql_values_and_keys_are_as_on_the_server(postgres):  # noqa: F811
    execute(
        postgres,
        """CREATE EXTENSION citext; CREATE SCHEMA far; CREATE TABLE far.p (name CITEXT PRIMARY KEY);
        CREATE TABLE far.c (whose CITEXT REFERENCES far.p, d DATE, at TIMESTAMPTZ, f REAL, m MONEY);
        INSERT INTO far.p VALUES ('Al');
        INSERT INTO far.c VALUES ('AL', 'infinity', '-infinity', 0.1, 1234.5), ('al', '2020-01-01', NULL, 1, NULL)""",
    )
    backend = open_source(postgres)
    assert rows(backend, "SELECT count(*) FROM far.c JOIN far.p ON whose = name WHERE name = 'aL'") == [(2,)]
    found = """SELECT d::TEXT, m FROM far.c WHERE d > DATE '2020-06-01' AND "at" < DATE '1900-01-01' AND f = 0.1"""
    assert rows(backend, found) == [("infinity", 1234.5)]
    with connect(
        postgres, "ENTITY P FROM far.p; ENTITY C FROM far.c; RELATIONSHIP Of(C, P) FROM far.c"
    ) as db:
        assert db.model.schema.entity("P").key == ("name",)
        assert db.model.schema.relationship("Of").participants[1].columns == ("whose",)


@pytest.mark.parametrize("change", ["TRUNCATE b", "DROP TABLE b; CREATE TABLE b (x INT)"])
def test_a_table_that_is_emptied_behind_the_snapshot_is_an_error(postgres, change):  # noqa: F811
    execute(
        postgres,
        "DROP TABLE IF EXISTS a, b; CREATE TABLE a AS SELECT 1 AS x; CREATE TABLE b AS SELECT 1 AS x",
    )
    backend = open_source(postgres)
    with pytest.raises(DataError, match=r"table b (changed|is gone)"), backend.workspace():
        rows(backend, "FROM a")
        execute(postgres, f"{change}; INSERT INTO b VALUES (2)")
        rows(backend, "FROM b")
    assert rows(backend, "FROM b") == [(2,)]


def test_a_late_time_of_day_in_sqlite_is_kept(tmp_path):
    write(
        tmp_path / "a.db",
        "CREATE TABLE t (d); INSERT INTO t VALUES " + "('2020-01-01'), " * 150 + "('2020-01-02 10:30')",
    )
    assert rows(tmp_path / "a.db", "SELECT max(d)::TEXT FROM t") == [("2020-01-02 10:30:00",)]
