import errno
import operator
import os
import signal
import subprocess
import sys
import threading

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlglot import exp

from causaldb import DataError
from causaldb.backends import batches, instance, open_source, waiting
from causaldb.backends.session import arrow_reader
from causaldb.model.catalog import ForeignKey, TableKeys
from tests.backends.reading import kinds, query, rows

TABLE = pa.table({"k": [1, 1, 2], 'a"b': [0.5, 1.5, None], "order": ["x", "y", "z"]})
ENDLESS = "SELECT sum(hash(range)) FROM range(10_000_000_000_000)"


def everything(backend, table):
    return backend.fetch(exp.select("*").from_(table))


def leftovers(connection):
    return connection.sql("SELECT name FROM (SHOW ALL TABLES) WHERE name LIKE 'causaldb%'").fetchall()


@pytest.mark.parametrize(
    "frame", [TABLE, TABLE.to_pandas(), pl.from_arrow(TABLE), pl.from_arrow(TABLE).lazy(), TABLE.to_reader()]
)
def test_a_frame_is_the_table_data(frame):
    backend = open_source(frame)
    assert kinds(backend, "data") == {"k": "integer", 'a"b': "real", "order": "text"}
    for _ in range(2):
        assert rows(backend, 'SELECT sum("a""b"), max("order") FROM data') == [(2.0, "z")]


def test_a_named_pandas_index_is_a_column():
    assert rows(pd.DataFrame({"id": [7], "x": [1]}).set_index("id"), "SELECT id, x FROM data") == [(7, 1)]


def test_back_ends_do_not_see_each_other():
    first, second = open_source({"t": TABLE}), open_source({"t": TABLE.slice(2)})
    assert [rows(b, "SELECT count(*) FROM t") for b in (first, second)] == [[(3,)], [(1,)]]


@given(st.lists(st.lists(st.sampled_from([None, 1.0, 2.0, float("nan")]), min_size=1), max_size=5))
def test_groups_are_never_cut(pieces):
    values = iter(sorted((value for piece in pieces for value in piece), key=str))
    stream = [pa.record_batch({"k": pa.array([next(values) for _ in p], pa.float64())}) for p in pieces]
    cut = [list(map(str, batch["k"].to_pylist())) for batch in batches.whole_groups(stream, "k")]
    flat = [value for batch in cut for value in batch]
    assert flat == sorted(str(value) for piece in pieces for value in piece)
    assert all(cut) and sum(len(set(batch)) for batch in cut) == len(set(flat))


def test_reduce_keeps_groups_whole():
    backend, numbers = open_source({}), query("SELECT range % 777 AS k FROM range(200_000)")
    assert backend.reduce(numbers, lambda batch: len(batch["k"].unique()), operator.add, "k") == 777
    assert backend.reduce(numbers.where("false"), len, operator.add) is None


@pytest.mark.parametrize("held", [0, 1 << 30])
def test_transform_reads_work_tables(monkeypatch, tmp_path, held):
    monkeypatch.setattr(batches, "HELD_BYTES", held)
    backend = open_source({}, spill=tmp_path)
    with backend.workspace():
        stored = backend.store(query("SELECT range AS x FROM range(120_000)"))
        doubled = backend.transform(
            exp.select("*").from_(stored), lambda batch: pa.record_batch({"y": batch["x"].to_numpy() * 2})
        )
        assert sorted(everything(backend, doubled)["y"].to_pylist()) == list(range(0, 240_000, 2))
    assert not list(tmp_path.iterdir())


def test_a_borrowed_connection_is_left_as_it_was():
    connection = duckdb.connect()
    connection.execute("CREATE TEMP TABLE mine AS SELECT 1 AS x; BEGIN; INSERT INTO mine VALUES (2)")
    settings = connection.sql("SELECT name, value FROM duckdb_settings() ORDER BY 1").fetchall()
    backend = open_source(connection, progress=True)
    with pytest.raises(ZeroDivisionError), backend.workspace():
        assert len(everything(backend, backend.store(query("FROM mine")))) == 2
        backend.keep(backend.store(TABLE))
        assert list(backend.tables()) == ["mine"]
        backend.reduce(query("FROM mine"), lambda batch: 1 / 0, max)
    assert len(leftovers(connection)) == 1
    backend.close()
    assert not leftovers(connection)
    assert connection.sql("SELECT name, value FROM duckdb_settings() ORDER BY 1").fetchall() == settings
    with pytest.raises(DataError, match="closed"):
        backend.tables()
    with pytest.raises(DataError, match="own settings"):
        open_source(connection, threads=1)


def test_a_database_file_is_read_only_and_shared(tmp_path):
    file = tmp_path / "it's.duckdb"
    with duckdb.connect(file) as writer:
        writer.execute("CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (p INT REFERENCES p (id))")
        writer.execute("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 5")
        early = open_source(file)
        assert rows(early, "FROM s.t") == [(5,)]
        early.close()
    before, backend = file.read_bytes(), open_source(file)
    assert backend.tables() == {
        "c": TableKeys((), (ForeignKey(("p",), "p", ("id",)),)),
        "p": TableKeys(("id",)),
    }
    relation = backend.relation(query("FROM s.t"))
    backend.store(query("FROM p"))
    subprocess.run(
        [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1], True)", file], check=True
    )
    assert relation.fetchall() == [(5,)] and backend.version() == backend.version() is not None
    backend.close()
    assert file.read_bytes() == before and list(tmp_path.iterdir()) == [file]
    duckdb.connect(file).close()


@pytest.mark.skipif(duckdb.__version__.startswith("1."), reason="DuckDB 1 ends the earlier result instead")
def test_a_relation_that_is_half_read_is_named_as_the_obstacle():
    backend = open_source(pa.table({"a": range(500_000)}))
    with arrow_reader(backend.relation(query("FROM data")), 1000) as reader:
        next(reader)
        with pytest.raises(DataError, match="still being read"):
            rows(backend, "SELECT 1")
    assert rows(backend, "SELECT 1") == [(1,)]


def test_only_what_cannot_change_has_a_version():
    frame = TABLE.to_pandas()
    backend = open_source(frame)
    frame["k"] = 9
    assert rows(backend, "SELECT min(k) FROM data") == [(9,)]
    assert backend.version() is None and open_source(duckdb.connect()).version() is None
    assert open_source(TABLE).version() is not None


@pytest.mark.parametrize("method", ["fetch", "store", "reduce"])
def test_ctrl_c_stops_a_query_and_leaves_nothing(method):
    backend = open_source(duckdb.connect())
    arguments = (len, max) if method == "reduce" else ()
    with pytest.raises(KeyboardInterrupt), backend.workspace():
        backend.store(query("SELECT 1"))
        threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT)).start()
        getattr(backend, method)(query(ENDLESS), *arguments)
    assert not leftovers(backend.session.connection)


def test_long_work_shows_progress_and_wipes_it(monkeypatch, capsys):
    monkeypatch.setattr(waiting, "_PATIENCE", 0)
    for progress in None, True:
        open_source({}, progress=progress).reduce(query("FROM range(10)"), len, max)
        out, err = capsys.readouterr()
        assert out == "" and ("working" in err and err.endswith("\x1b[2K")) == bool(progress)


GREEDY = "SELECT len(list(range)) FROM range(12_000_000)"


def test_an_exhausted_limit_is_named():
    with pytest.raises(DataError, match="Raise memory_limit"):
        rows(open_source({}, memory_limit="30MB", threads=1), GREEDY)


def test_the_default_limit_gives_way(monkeypatch, tmp_path):
    monkeypatch.setattr(instance, "fair_share", lambda most: "30MB")
    backend = open_source({}, spill=tmp_path)
    assert rows(backend, GREEDY) == [(12_000_000,)]
    assert rows(backend, "SELECT current_setting('memory_limit')") == [("28.6 MiB",)]


def test_a_full_disk_is_named(monkeypatch, tmp_path):
    backend = open_source({}, memory_limit="30MB", threads=1, spill=tmp_path)
    backend.session.rows("SET max_temp_directory_size = '1MB'")
    with pytest.raises(DataError, match="disk is full"):
        backend.store(query("SELECT hash(range) FROM range(20_000_000)"))

    def no_space(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(batches, "HELD_BYTES", 0)
    monkeypatch.setattr(batches.tempfile, "TemporaryFile", no_space)
    with pytest.raises(DataError, match="disk is full"):
        backend.transform(query("FROM range(9)"), lambda batch: batch)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (5, {}, "from a int"),
        ("absent.csv", {}, "No such file"),
        (__file__, {}, "not a DuckDB, SQLite"),
        ({"t": [1]}, {}, "of type list"),
        ({"t": TABLE, "T": TABLE}, {}, "same name"),
        (pa.table([[1], [2]], ["x", "X"]), {}, "same name"),
        ({}, {"threads": 0}, "threads"),
        ({}, {"memory_limit": "lots"}, "4GB"),
        ({}, {"spill": __file__}, "Cannot spill"),
    ],
)
def test_bad_sources_and_options(source, options, message):
    with pytest.raises(DataError, match=message):
        open_source(source, **options)


@pytest.mark.parametrize(("given", "expected"), [(None, "953.6 MiB"), ("2GB", "1.8 GiB")])
def test_a_summary_of_a_file_is_made_in_the_least_default_limit(monkeypatch, tmp_path, given, expected):
    monkeypatch.setattr(instance, "fair_share", lambda most: "2GB")
    duckdb.connect(file := tmp_path / "data.duckdb").execute("CREATE TABLE t AS SELECT 1 AS a").close()
    backend, setting = open_source(file, memory_limit=given), "SELECT current_setting('memory_limit') AS m"
    table = backend.store(query(setting), is_summary=True)
    assert rows(backend, f'FROM "{table.name}"') == [(expected,)]
    assert rows(backend, setting) == [("1.8 GiB",)]
