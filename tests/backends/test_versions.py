"""A source is never harmed, and one job sees one version of it."""

import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import dataset

from causaldb import DataError, ModelError, connect
from causaldb.backends import instance, open_source
from tests.backends.reading import query, rows

TOTAL = "SELECT sum(x) FROM t"


def replace(file, value):
    pq.write_table(pa.table({"x": [value]}), file.with_name(".next"))
    os.replace(file.with_name(".next"), file)


def elsewhere(file, statement):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).executescript(sys.argv[2])"
    return subprocess.run(
        [sys.executable, "-c", script, file, statement], capture_output=True, text=True
    ).stderr


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_sqlite_writer_keeps_its_lock(tmp_path, mode):
    with closing(sqlite3.connect(file := tmp_path / "app")) as mine:
        mine.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t AS SELECT 1 AS x; BEGIN IMMEDIATE")
        with closing(open_source(file)) as backend:
            assert rows(backend, TOTAL) == [(1,)]
        assert "locked" in elsewhere(file, "INSERT INTO t VALUES (2)")


def test_a_wal_file_is_read_and_nothing_is_left_beside_it(tmp_path):
    (copies := tmp_path / "copies").mkdir()
    with closing(sqlite3.connect(tmp_path / "closed.db")) as writer:
        writer.executescript("PRAGMA journal_mode = wal; CREATE TABLE t AS SELECT 1 AS x")
        for ending in "", "-wal":
            shutil.copy(tmp_path / f"closed.db{ending}", copies / f"open.db{ending}")
    shutil.copy(tmp_path / "closed.db", copies)
    copies.chmod(0o555)
    before = copies.stat().st_mtime_ns
    assert rows(copies / "closed.db", TOTAL) == rows(copies / "open.db", TOTAL) == [(1,)]
    assert copies.stat().st_mtime_ns == before
    copies.chmod(0o755)


def test_a_writer_that_comes_to_a_closed_wal_file_is_noticed(tmp_path):
    elsewhere(file := tmp_path / "a.db", "PRAGMA journal_mode = wal; CREATE TABLE t AS SELECT 1 AS x, 1 AS y")
    backend = open_source(file)
    with pytest.raises(DataError, match="changed while"), backend.workspace():
        rows(backend, TOTAL)
        elsewhere(file, "UPDATE t SET x = 2, y = 2")
        rows(backend, "SELECT y FROM t")
    assert rows(backend, TOTAL) == [(2,)]


@pytest.mark.parametrize("way", ["folder", "glob", "dataset", "view", "function"])
def test_a_parquet_file_that_is_replaced_during_a_job(tmp_path, way):
    replace(file := tmp_path / "t.parquet", 1)
    (tmp_path / "other.csv").write_text("x\n1\n")
    source, table = {
        "folder": (tmp_path, "t"),
        "glob": (tmp_path / "*.parquet", "data"),
        "dataset": (dataset.dataset(file), "data"),
        "view": (duckdb.connect().execute(f"CREATE VIEW u AS FROM '{file}'; CREATE VIEW t AS FROM u"), "t"),
        "function": (tmp_path / "other.csv", f"read_parquet('{file}')"),
    }[way]
    backend, text = open_source(source), f"SELECT sum(x) FROM {table}"
    with pytest.raises(DataError, match="changed while"), backend.workspace():
        rows(backend, text)
        replace(file, 2)
        rows(backend, text)
    assert rows(backend, text) == [(2,)]


def test_tables_are_from_one_night(tmp_path):
    for name in "t", "u":
        (tmp_path / f"{name}.csv").write_text("x\n1\n")
    backend = open_source(tmp_path)
    with pytest.raises(DataError, match=r"u\.csv changed"), backend.workspace():
        rows(backend, TOTAL)
        (tmp_path / "u.csv").write_text("x\n22\n")
        rows(backend, "FROM u")


@pytest.mark.parametrize("way", ["connection", "pandas", "lazy"])
def test_a_write_during_a_job_is_seen_by_the_next(tmp_path, way):
    replace(file := tmp_path / "t.parquet", 1)
    connection, frame = duckdb.connect().execute("CREATE TABLE t AS SELECT 1 AS x"), pd.DataFrame({"x": [1]})
    backend = open_source(
        {"connection": connection, "pandas": {"t": frame}, "lazy": {"t": pl.scan_parquet(file)}}[way]
    )
    with backend.workspace():
        assert rows(backend, TOTAL) == [(1,)]
        connection.cursor().execute("UPDATE t SET x = 2")
        frame.loc[0, "x"] = 2
        replace(file, 2)
        assert rows(backend, TOTAL) == [(1,)]
    assert rows(backend, TOTAL) == [(2,)]


@pytest.mark.parametrize("confined", [False, True])
def test_a_database_file_that_is_moved_into_place_is_opened(tmp_path, confined):
    for name, value in ("live", 1), ("next", 2):
        duckdb.connect(tmp_path / f"{name}.db").execute(f"CREATE TABLE t AS SELECT {value} AS x").close()
    backend = open_source(tmp_path / "live.db", confined=confined)
    assert rows(backend, TOTAL) == [(1,)]
    before = backend.version()
    os.replace(tmp_path / "next.db", tmp_path / "live.db")
    assert rows(backend, TOTAL) == [(2,)] and backend.version() != before


def test_a_failure_spares_the_work_of_a_borrowed_connections_job():
    backend = open_source(duckdb.connect().execute("CREATE TABLE t AS SELECT 'a' AS s, 1 AS x"))
    with backend.workspace():
        frame = backend.store(pa.table({"y": [2]}))
        stored = backend.store(query(f"SELECT x + y AS z FROM t, {frame}"))
        with pytest.raises(DataError, match="convert") as caught:
            rows(backend, "SELECT s::INT FROM t")
        assert rows(backend, f"FROM {stored}") == [(3,)] and "aborted" not in str(caught.value)
    backend.session.connection.execute("BEGIN")


def test_a_failure_that_aborts_the_users_transaction_says_so():
    connection = duckdb.connect().execute("BEGIN; CREATE TABLE t AS SELECT 'a' AS s")
    with pytest.raises(DataError, match=r"(?s)convert.*aborted the transaction.*ROLLBACK"):
        rows(connection, "SELECT s::INT FROM t")


def test_spill_files_are_private_and_gone_after_sigterm(tmp_path):
    script = """
import sys, time, sqlglot
from causaldb.backends import open_source
backend = open_source({}, memory_limit="30MB", threads=1, spill=sys.argv[1])
with backend.workspace():
    backend.store(sqlglot.parse_one("SELECT hash(range) FROM range(6000000)", "duckdb"))
    print(flush=True)
    time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            (folder,) = tmp_path.iterdir()
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and list(folder.iterdir())
        finally:
            child.terminate()
    assert child.returncode == -signal.SIGTERM and not list(tmp_path.iterdir())


def test_the_default_memory_limit_is_a_share_that_fits_a_small_container():
    assert instance.fair_share("800.0 MiB") == f"{800 << 20}B"
    assert instance.fair_share("1.6 GiB") == "1000000000B"
    assert instance.fair_share("80.0 GiB") == f"{25 << 30}B"


def test_tables_in_named_schemas_are_found_with_their_keys(tmp_path):
    with duckdb.connect(file := tmp_path / "shop.duckdb") as writer:
        writer.execute("CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.p (id INT PRIMARY KEY)")
        writer.execute(
            "CREATE TABLE a.c (whose INT REFERENCES a.p (id)); CREATE TABLE a.z (x INT); CREATE TABLE b.z (x INT)"
        )
    with connect(file) as db:
        assert [each.name for each in db.model.schema.classes] == ["c", "p", "c_p"]
    with connect(file, "ENTITY P FROM a.p; ENTITY C FROM a.c; RELATIONSHIP Of(C, P) FROM a.c") as db:
        assert db.model.schema.relationship("Of").participants[1].columns == ("whose",)
    with pytest.raises(ModelError, match=r"a\.z or b\.z"):
        connect(file, "ENTITY Z FROM z")
