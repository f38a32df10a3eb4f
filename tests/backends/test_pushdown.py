"""What a server computes is checked against DuckDB, on the same rows."""

import math
import random
import sqlite3
from contextlib import closing

import duckdb
import pyarrow as pa
import pytest
from sqlglot import exp

from causaldb import DataError, connect
from causaldb.backends import mirror, open_source
from causaldb.backends.postgresql.link import Link
from causaldb.backends.sqlite.link import SQLiteLink
from causaldb.compiler import codes, trees
from causaldb.frames import reader, sampling
from tests.backends.postgres import execute, load, postgres  # noqa: F401
from tests.backends.reading import query, rows
from tests.cli.running import command

CELLS = {
    "i INT": ["0", "1", "-7", "2147483647", "3"],
    "d DOUBLE PRECISION": ["0", "0.1", "-2.5", "3.5", "'nan'", "1e12"],
    "f REAL": ["0.1", "0", "2.5"],
    "b BOOLEAN": ["true", "false"],
    "s TEXT": [
        "'a'",
        "'B'",
        "'é'",
        "' yes '",
        "''",
        "'a\\b'",
        "'10'",
        "'-7'",
        "'1e3'",
        "'9223372036854775808'",
    ],
    "day DATE": ["'2020-01-31'", "'1969-12-31'", "'2021-03-01'"],
    "seen TIMESTAMP": ["'2020-01-31 23:59:59.5'", "'1969-12-30 01:00'", "'2021-03-01'", "'infinity'"],
}
FORMS = {
    "number": [
        *("i", "d", "f", "2", "0.1", "1e-3", "NULL::INT", "{test}::INT", "length({text})", "year({time})"),
        *(
            "({number} + {number})",
            "({number} - {number})",
            "({number} * 3)",
            "({number} / {number})",
            "(i % 4)",
        ),
        *(
            "(i // 2)",
            "abs({number})",
            "floor({number})",
            "ceil({number})",
            "-({number})",
            "{number}::DOUBLE",
        ),
        *("coalesce({number}, {number})", "nullif({number}, {number})", "least({number}, {number})"),
        *("CASE WHEN {test} THEN {number} ELSE {number} END", "CASE s WHEN 'a' THEN {number} END"),
        *("epoch({time})", "date_diff('day', {time}, {time})", "date_diff('quarter', {time}, {time})"),
        *("(day - DATE '2020-01-01')", "dayofweek({time})", "TRY_CAST(d AS BIGINT)", "bit_count(i::BIGINT)"),
        *("epoch(day::TIMESTAMP - TIMESTAMP '2020-01-01')", "[d, 2][2]", "sqrt(abs({number}))"),
    ],
    "test": [
        *("b", "({number} < {number})", "({number} = {number})", "({text} < {text})", "({time} <= {time})"),
        *("({test} AND {test})", "({test} OR {test})", "(NOT {test})", "({number} IS NULL)", "(f = 0.1)"),
        *(
            "({text} IS NOT NULL)",
            "({number} IN (0, 0.1, NULL))",
            "({number} NOT BETWEEN 0 AND 3)",
            "(b = 1)",
        ),
        *(
            "({text} LIKE 'a\\%')",
            "({text} NOT LIKE '_')",
            "(lower(trim(s)) IN ('yes', 'b'))",
            "({test} IS TRUE)",
        ),
        *("contains({text}, 'e')", "({time} > '2020-02-01')", "({text} IS DISTINCT FROM {text})"),
    ],
    "text": ["s", "'a'", "trim({text})", "i::TEXT", "b::TEXT", "left({text}, 1)", "greatest({text}, {text})"],
    "time": [
        "day",
        "seen",
        "({time} + INTERVAL 1 MONTH)",
        "({time} - INTERVAL '36' HOUR)",
        "{time}::DATE",
        "(day + 1)",
    ],
}
AGGREGATES = [
    *(
        "count({number})",
        "count(DISTINCT {text})",
        "sum({number})",
        "avg({number})",
        "min({text})",
        "max({time})",
    ),
    *("max({test})", "median(i)", "stddev_samp(f)", "bool_or({test})", "min({number}) FILTER ({test})"),
    *("regr_slope(k, f)", "var_pop(i) FILTER ({test})", "max([i::DOUBLE, d])[2]"),
]


def drawn(rng, form, depth):
    while "{" in form:
        start, end = form.index("{"), form.index("}")
        choices = [each for each in FORMS[form[start + 1 : end]] if depth or "{" not in each]
        form = form[:start] + drawn(rng, rng.choice(choices), depth - 1) + form[end + 1 :]
    return form


def same(a, b):
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float) or isinstance(b, float):
        return None not in (a, b) and (math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12) or (a != a and b != b))
    return a == b


@pytest.fixture
def travelled(monkeypatch):
    """How many rows each statement has brought. Every table counts as long."""
    counts = []

    def counted(batches):
        def spy(link, text):
            counts.append(0)
            for batch in batches(link, text):
                counts[-1] += len(batch)
                yield batch

        return spy

    monkeypatch.setattr(mirror, "LONG_ROWS", 100)
    for link in Link, SQLiteLink:
        monkeypatch.setattr(link, "batches", counted(link.batches))
    return counts


@pytest.fixture(scope="module")
def twins(postgres):  # noqa: F811
    """One table of awkward values on the server, whose text sorts as in English, and in DuckDB."""
    rng, local = random.Random(0), duckdb.connect()
    cells = (
        ", ".join([str(k), str(k // 4), *(rng.choice([*each, "NULL"]) for each in CELLS.values())])
        for k in range(200)
    )
    script = f"CREATE TABLE t (k INT, g INT, {', '.join(CELLS)}); INSERT INTO t VALUES ({'), ('.join(cells)})"
    execute(postgres, script.replace("s TEXT", 's TEXT COLLATE "en-x-icu"') + "; ANALYZE t")
    local.execute(script)
    return open_source(postgres), open_source(local)


def test_random_aggregates_agree(twins, travelled):
    rng, pushed = random.Random(1), 0
    for _ in range(40):
        value = drawn(rng, rng.choice(AGGREGATES), 2)
        text = f"SELECT g, {value} AS v FROM t WHERE {drawn(rng, '{test}', 1)} IS NOT FALSE GROUP BY g ORDER BY g"
        try:
            expected = rows(twins[1], text)
        except (DataError, OverflowError):
            continue
        travelled.clear()
        assert same(rows(twins[0], text), expected), text
        pushed += max(travelled) <= 50
    assert pushed > 30


@pytest.mark.parametrize(
    "text",
    [
        "SELECT count(*) AS n FROM t a WHERE NOT EXISTS (SELECT 1 FROM t b WHERE b.k = a.i)",
        "SELECT DISTINCT s FROM t ORDER BY s DESC",
        "SELECT s AS label, count(*) AS n FROM t GROUP BY ALL ORDER BY n, label NULLS FIRST LIMIT 3",
        "SELECT i % 2 AS odd, sum(g) AS n FROM t GROUP BY 1 HAVING count(*) > 1 ORDER BY odd",
        "SELECT i, count(*) AS n FROM t JOIN (SELECT DISTINCT g, 1 AS one FROM t) USING (g) GROUP BY i ORDER BY 1",
        'WITH t AS (SELECT g AS "A b", count(*) AS "é" FROM t GROUP BY g) SELECT max("a B" + "é") AS n FROM t',
        "WITH a AS (SELECT g, max(k) AS k FROM t GROUP BY g) SELECT md5(k::TEXT) AS h FROM a ORDER BY g",
        "SELECT min(x) AS x FROM (SELECT i AS x FROM t UNION ALL SELECT f FROM t)",
        "SELECT sum(k) AS n FROM (SELECT t.*, rank() OVER (PARTITION BY g ORDER BY s, k) AS r FROM t) WHERE r = 1",
        "SELECT count(*) AS n FROM t WHERE k IN (SELECT i FROM t)",
        "SELECT g, mode(k ORDER BY k) AS m FROM t WHERE i = 1 AND regexp_matches(s, '^.$') GROUP BY g ORDER BY g",
    ],
)
def test_queries_agree_and_few_rows_travel(twins, travelled, text):
    assert rows(twins[0], text) == rows(twins[1], text)
    assert max(travelled) <= 50


@pytest.mark.parametrize(
    "text",
    [
        "SELECT max(exp(-1000 - abs(f))) AS tiny FROM t",
        "SELECT count(*) AS n FROM t a LEFT JOIN t b ON b.k = a.i WHERE b.g IS NULL AND md5(a.s) > ''",
        "SELECT sum(upper(s) = 'É') AS n FROM t",
    ],
)
def test_what_the_server_would_get_wrong_stays_in_duckdb(twins, travelled, text):
    assert rows(twins[0], text) == rows(twins[1], text)
    assert max(travelled) == 200


def test_the_server_draws_the_same_sample(twins, travelled):
    kinds = {"s": "text", "i": "integer", "d": "real", "day": "time", "b": "boolean"}
    code = codes.code([(trees.column(name), kind) for name, kind in kinds.items()])
    drawn = trees.select({"code": code}, exp.to_table("t"), where=[codes.drawn(code, 0.2, 0)]).order_by(
        "code"
    )
    found = twins[0].fetch(drawn)
    assert found == twins[1].fetch(drawn) and 20 < len(found) == max(travelled)


def test_a_work_table_is_sent_to_the_server(twins, travelled):
    keys = pa.table({"s": ["a\\b", "é", 'x"}', None], "w": [0.1, math.inf, 1, 2]})
    results = []
    for backend in twins:
        with backend.workspace():
            work = backend.store(keys)
            joined = f"SELECT s, w, count(*) AS n FROM t JOIN {work} USING (s) GROUP BY ALL ORDER BY s"
            results.append(rows(backend, joined))
    assert results[0] == results[1] and max(travelled) < 20


def test_a_relation_outlives_its_job(twins, travelled):
    relation = twins[0].relation(query("SELECT max(k) AS k FROM t"))
    assert rows(twins[0], "SELECT min(k) AS k FROM t") == [(0,)] and relation.fetchall() == [(199,)]


STAYS = """SELECT i::INT AS stay, TIMESTAMP '2020-01-01' + to_hours(i) AS admitted, hash(i) % 100 / 100 AS age,
    (hash(i, 1) % 2)::INT AS t, hash(i, 2) % 100 / 50 + t AS y FROM range(300) r(i)"""
EVENTS = """SELECT (i // 200)::INT AS stay, (hash(i) % 40)::INT AS item, hash(i, 3) % 1000 / 100 AS value,
    TIMESTAMP '2020-01-01' + to_minutes((i // 200 * 60 + hash(i, 5) % 2000)::INT) AS seen FROM range(60_000) r(i)"""
MODEL = """ENTITY Stay FROM stays KEY stay; ENTITY Event FROM events; RELATIONSHIP During(Event, Stay) FROM events
    Pulse[S] = MEDIAN(Value[E]) WHERE During(E, S), Item[E] = 1, Seen[E] < Admitted[S] + INTERVAL 24 HOUR
    T[S] <= Age[S], Pulse[S], Value[E] WHERE During(E, S), Item[E] = 2
    Y[S] <= T[S], Age[S], Pulse[S], Value[E] WHERE During(E, S), Item[E] = 2"""


@pytest.fixture(scope="module")
def clinic():
    return {name: duckdb.sql(text).to_arrow_table() for name, text in (("stays", STAYS), ("events", EVENTS))}


def answer(source):
    with connect(source, MODEL) as database:
        effect = database.effect("Y[S] <= T[S]?")
    return pytest.approx((effect.estimate, effect.std_error), rel=1e-7)


def test_postgresql_aggregates_the_events(postgres, clinic, travelled, monkeypatch, tmp_path, capsys):  # noqa: F811
    monkeypatch.setattr(mirror, "LONG_ROWS", 10_000)
    monkeypatch.setattr(sampling, "PROFILED_ROWS", 10_000)
    load(postgres, clinic)
    assert answer(postgres).expected == answer(clinic)
    assert sum(travelled) < 13_000
    (tmp_path / "model.carl").write_text(MODEL)
    _, shown, _ = command(
        capsys, "explain", postgres, "Y[S] <= T[S]?", "--sql", "-m", tmp_path / "model.carl"
    )
    theirs, ours = shown.split("-- DuckDB runs this")
    assert "PostgreSQL runs this" in theirs and '"events"' in theirs and '"events"' not in ours


def test_one_scan_counts_the_events_and_those_that_link_to_nothing(postgres, clinic, monkeypatch):  # noqa: F811
    sent, batches = [], Link.batches
    monkeypatch.setattr(Link, "batches", lambda link, text: sent.append(text) or batches(link, text))
    monkeypatch.setattr(mirror, "LONG_ROWS", 10_000)
    monkeypatch.setattr(reader, "_WORTH_KEEPING", 10_000)
    load(postgres, clinic)
    execute(postgres, "DELETE FROM stays WHERE stay < 2; INSERT INTO events (item) VALUES (1)")
    with connect(postgres, MODEL.replace(", Value[E] WHERE During(E, S), Item[E] = 2", "")) as database:
        notes = database.effect("Y[S] <= T[S]?").notes
    assert any("401 of the rows of During link to no Stay" in note for note in notes)
    assert sum('"events"' in text for text in sent) == 3  # The others are for the profile and the medians.


def test_sqlite_picks_the_events(clinic, travelled, monkeypatch, tmp_path):
    monkeypatch.setattr(mirror, "LONG_ROWS", 10_000)
    with closing(sqlite3.connect(tmp_path / "a.db")) as writer:
        for name, table in clinic.items():
            table.to_pandas().to_sql(name, writer, index=False)
        assert answer(tmp_path / "a.db").expected == answer(clinic)
        travelled.clear()
        text = "SELECT count(value) AS n FROM events WHERE item = 1 OR item IN (2, 3) AND value > 5"
        assert rows(tmp_path / "a.db", text) == rows(clinic, text) and max(travelled) < 6000
        writer.executescript("UPDATE events SET item = 'one' WHERE rowid = 59000")
    with pytest.raises(DataError, match="'one'"):
        rows(tmp_path / "a.db", text)
