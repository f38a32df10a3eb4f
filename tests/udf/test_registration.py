import gc
import subprocess
import sys

import duckdb
import pytest

import causaldb
from tests.cli.running import MODEL, QUESTION, load

EFFECT = f"SELECT estimate FROM causal_effect('{QUESTION}', estimator := 'regression')"
DOUBLED = "SELECT * REPLACE (2 * score AS score) FROM memory.submissions"


def in_python(connection):
    return pytest.approx(
        causaldb.connect(connection, MODEL).effect(QUESTION, "regression").estimate, rel=1e-9
    )


def in_sql(connection):
    return connection.execute(EFFECT).fetchall()[0][0]


@pytest.fixture
def connection():
    with load(duckdb.connect()) as connection:
        causaldb.register(connection, model=MODEL)
        yield connection


def test_functions_compose_and_have_types(connection):
    effect = connection.sql("FROM causal_effect(?)", params=[QUESTION])
    assert (
        list(map(str, effect.types))
        == ["VARCHAR"] * 2 + ["DOUBLE"] * 6 + ["BIGINT"] + ["DOUBLE"] * 12 + ["BIGINT"] * 4
    )
    connection.execute(f"CREATE TABLE units AS FROM causal_unit_table('{QUESTION}')")
    database = causaldb.connect(connection, MODEL)
    assert sorted(connection.sql("FROM units").fetchall()) == [
        pytest.approx(row) for row in sorted(database.unit_table(QUESTION).fetchall())
    ]
    flat = "causal_flatten('[Person, Author, Submission].Score')"
    joined = f"SELECT sum(len(score)) FROM {flat} JOIN authors USING (person)"
    assert connection.sql(joined).fetchall() == connection.sql("SELECT count(*) FROM authorship").fetchall()
    lines = connection.sql(f"SELECT text FROM causal_explain('{QUESTION}') ORDER BY line").fetchall()
    assert [text for (text,) in lines] == str(database.explain(QUESTION)).splitlines()


@pytest.mark.parametrize("kind", ["TEMP TABLE", "TEMP VIEW", "frame"])
def test_temporary_data_are_used_or_refused(connection, kind):
    before = in_sql(connection)
    if kind == "frame":
        connection.register("submissions", connection.sql(DOUBLED).df().convert_dtypes())
    else:
        connection.execute(f"CREATE {kind} submissions AS {DOUBLED}")
    with pytest.raises(duckdb.Error, match="register again"):
        in_sql(connection)
    causaldb.register(connection, model=MODEL)
    assert in_sql(connection) == pytest.approx(2 * before)
    assert connection.sql(f"SELECT count(*) FROM causal_unit_table('{QUESTION}')").fetchall() == [(2000,)]
    if kind == "TEMP TABLE":
        connection.execute("BEGIN; UPDATE submissions SET score = -score")
        assert in_sql(connection) == pytest.approx(-2 * before)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE submissions SET score = score + 1e-12 WHERE sub = 's1'",
        "DELETE FROM authorship WHERE sub = 's1'",
        "UPDATE submitted SET sub = if(sub = 's1', 's9', 's1') WHERE sub IN ('s1', 's9')",
    ],
)
def test_uncommitted_rows_are_refused(connection, change):
    connection.execute(f"BEGIN; {change}")
    with pytest.raises(duckdb.Error, match="open transaction"):
        in_sql(connection)
    connection.execute(f"ROLLBACK; {change}")
    assert in_sql(connection) == in_python(connection)


def test_an_old_snapshot_is_refused(connection):
    connection.execute("BEGIN; SELECT count(*) FROM submissions").fetchall()
    connection.cursor().execute("UPDATE submissions SET score = 0")
    with pytest.raises(duckdb.Error, match="open transaction"):
        in_sql(connection)


def test_the_callers_database_is_followed(connection):
    before = in_sql(connection)
    connection.execute('ATTACH \':memory:\' AS "a b"; USE "a b"')
    load(connection).execute("UPDATE submissions SET score = -score")
    assert in_sql(connection) == pytest.approx(-before)


def test_bad_data_and_arguments_are_errors(connection):
    with pytest.raises(duckdb.Error, match="as text"):
        connection.execute("FROM causal_effect(NULL)")
    with pytest.raises(duckdb.Error, match="true or false"):
        connection.execute("FROM causal_effect(?, extrapolate := 'false')", [QUESTION])
    connection.execute("INSERT INTO authors FROM authors LIMIT 1")
    for function in "causal_effect", "causal_unit_table":
        with pytest.raises(duckdb.Error, match="DataError"):
            connection.execute(f"FROM {function}('{QUESTION}')").fetchall()


def test_a_read_only_file_is_let_go(tmp_path):
    file = tmp_path / "study.duckdb"
    load(duckdb.connect(file)).close()
    connection = duckdb.connect(file, read_only=True)
    causaldb.register(connection, model=MODEL)
    gc.collect()
    assert in_sql(connection) == in_python(connection)
    del connection
    gc.collect()
    subprocess.run(
        [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])", file], check=True
    )


def test_a_read_only_table_is_not_scanned_but_cannot_be_hidden(tmp_path, monkeypatch):
    with duckdb.connect(tmp_path / "a.duckdb") as writer:
        load(writer)
    with duckdb.connect(tmp_path / "a.duckdb", read_only=True) as connection:
        causaldb.register(connection, model=MODEL)
        monkeypatch.delattr("causaldb.udf.witness._links")
        assert in_sql(connection) == pytest.approx(in_python(connection))
        connection.execute(f"CREATE TEMP TABLE submissions AS {DOUBLED.replace('memory.', 'a.')}")
        with pytest.raises(duckdb.Error, match="register again"):
            in_sql(connection)


def test_a_table_named_in_a_call_is_guarded_too(connection):
    connection.execute(
        "CREATE TABLE other AS SELECT sin(range) AS x, x + sin(range ^ 2) AS y FROM range(200)"
    )
    assert len(connection.execute("FROM causal_discover('other')").fetchall()) == 1
    connection.execute("CREATE TEMP TABLE other AS FROM other LIMIT 50; CREATE TEMP TABLE new AS FROM other")
    for table, message in ("other", "other rows"), ("new", "no committed table"):
        with pytest.raises(duckdb.Error, match=message):
            connection.execute("FROM causal_discover(?)", [table])


def test_the_model_is_bound_again_only_when_columns_change(connection, monkeypatch):
    calls, bind = [], causaldb.database.bind
    monkeypatch.setattr(causaldb.database, "bind", lambda *given: calls.append(given) or bind(*given))
    flat = "SELECT count(*) FROM causal_flatten('[Submission].{}')"
    assert connection.execute(flat.format("score")).fetchall() == [(2000,)] and not calls
    connection.execute("ALTER TABLE submissions ADD pages INT")
    assert connection.execute(flat.format("pages")).fetchall() == [(2000,)] and calls


def test_a_check_guards_the_columns_that_the_model_leaves_out():
    connection = duckdb.connect().execute("CREATE TABLE t AS SELECT sin(range) a, 1 b, 2 zz FROM range(99)")
    causaldb.register(connection, "b <= a")
    with pytest.raises(duckdb.Error, match="open transaction"):
        connection.execute("BEGIN; UPDATE t SET zz = 3; FROM causal_check()")
