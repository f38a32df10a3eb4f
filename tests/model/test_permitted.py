import os

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from causaldb import DataError, ModelError, connect
from causaldb.model import permitted
from tests.backends.reading import query

ROWS = pa.table({"x": [1, 2]})


@pytest.fixture
def folder(tmp_path):
    """A source, with a secret beside it."""
    (tmp_path / "source/_more").mkdir(parents=True)
    for name in "source/data", "source/_more/extra", "secret":
        pq.write_table(ROWS, tmp_path / f"{name}.parquet")
    (tmp_path / "secret.csv").write_text("x\n1\n")
    os.symlink(tmp_path / "secret.parquet", tmp_path / "source/_more/link.parquet")
    return tmp_path


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("(FROM enable_logging(storage_path := '{}/secret.csv'))", "enable_logging"),
        (
            "(SELECT (SELECT 1 FROM enable_profiling(save_location := '{}/secret.csv')) AS x)",
            "enable_profiling",
        ),
        ("(FROM data, LATERAL \"READ_TEXT\"('{}/secret.csv'))", "read_text"),
        ("(FROM query('SELECT 1'))", "query"),
        ("(FROM read_csv('{}/secret.csv'))", "read_csv"),
        ("(SELECT 'threads'.current_setting() AS x)", "current_setting"),
        ("(SELECT random() AS x)", "random"),
        ("(FROM '{}/secret.csv')", "no table"),
        ('"{}/secret".csv', "no table"),
        ('"{}/secret.csv"', "no table"),
        ("(FROM pg_catalog.pg_settings)", "no table"),
        ("(WITH RECURSIVE pg_settings AS (FROM pg_settings) FROM pg_settings)", "no table"),
        ('(FROM (WITH "{0}/secret.csv" AS (SELECT 1) SELECT 1), "{0}/secret.csv")', "no table"),
        ("(FROM (DESCRIBE data))", "DESCRIBE"),
        ("(FROM data USING SAMPLE 50%)", "seed"),
        ("(FROM read_parquet('{}/secret.parquet'))", "only its source"),
        (
            "(FROM read_parquet(['{0}/source/data.parquet', '{0}/source/../secret.parquet']))",
            "only its source",
        ),
        ("(FROM read_parquet('{}/source/_more/l*.parquet'))", "only its source"),
        ("(FROM read_parquet('{}/source/' || '../secret.parquet'))", "plain text"),
    ],
)
def test_a_model_reads_its_source_and_writes_nothing(folder, rows, cause):
    with pytest.raises(ModelError, match=cause):
        connect(folder / "source", f"ENTITY R FROM {rows.format(folder)}")
    assert (folder / "secret.csv").read_text() == "x\n1\n"


@pytest.mark.parametrize("path", ["s3://bucket/a.parquet", "file:///a.parquet", "~/a.parquet"])
def test_an_address_is_not_a_relative_path(folder, monkeypatch, path):
    monkeypatch.chdir(folder / "source")
    with pytest.raises(ModelError, match="only its source"):
        permitted.require_inside(path, str(folder / "source"))


@pytest.mark.parametrize(
    "rows",
    [
        "(FROM read_parquet('{}/source/_more/e*.parquet', union_by_name = true))",
        "(WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n WHERE x < 2), m AS (FROM n) FROM m)",
        "(SELECT unnest([1, 2]) AS x)",
        "(SELECT rank() OVER (ORDER BY x::TEXT || 'a') AS x FROM DATA WHERE x::TEXT LIKE '%')",
        "(FROM range(1, 3) r(x) USING SAMPLE 100% (bernoulli, 1))",
    ],
)
@pytest.mark.parametrize("confined", [False, True])
def test_ordinary_sql_is_allowed(folder, rows, confined):
    with connect(folder / "source", f"ENTITY R FROM {rows.format(folder)} KEY x", confined=confined) as db:
        assert sorted(db.flatten("[R].x").fetchall()) == [(1, [1]), (2, [2])]


def test_a_macro_may_hide_anything_so_it_is_refused():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE data AS SELECT 1 AS x; CREATE MACRO twice(x) AS 2 * x")
    with pytest.raises(ModelError, match=r"twice\(\).*view"):
        connect(connection, "ATTRIBUTE y = twice(x)")


def test_no_function_with_side_effects_is_listed():
    unsafe = duckdb.sql("SELECT function_name FROM duckdb_functions() WHERE has_side_effects").fetchall()
    assert unsafe and {name for (name,) in unsafe} & permitted._functions() <= {"error"}


def test_duckdb_itself_confines_a_source(folder):
    with connect(folder / "source", confined=True) as db:
        assert db.backend.fetch(query("FROM data")) == ROWS
        with pytest.raises(DataError, match="Permission"):
            db.backend.fetch(query(f"FROM read_text('{folder}/secret.csv')"))


def test_a_confined_file_keeps_its_views_of_other_files(folder):
    with duckdb.connect(folder / "source/a.duckdb") as writer:
        writer.execute(f"CREATE VIEW \"v AS w\" AS FROM read_parquet('{folder}/sec*.parquet')")
        writer.execute(f"CREATE VIEW c AS FROM '{folder}/secret.csv'")
    with connect(folder / "source/a.duckdb", confined=True) as db:
        assert db.backend.fetch(query('FROM "v AS w" UNION ALL FROM c')).num_rows == 3
