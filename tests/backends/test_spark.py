"""Spark against DuckDB, on a real local Spark."""

import _thread
import json
import operator
import random
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlglot
from sqlglot import exp

import causaldb
from benchmarks.coverage.designs import DESIGNS, draw
from causaldb import DataError, discover
from causaldb.backends import open_source
from causaldb.backends.spark.dialect import ALIKE, spark_sql
from causaldb.backends.spark.opening import has_java
from causaldb.compiler import codes, trees
from causaldb.frames import frame as rows
from tests.backends import sparks
from tests.cli.running import command
from tests.compiler import test_dates as dates


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    if find_spec("pyspark") is None:
        pytest.skip("pyspark is not installed: pip install -e '.[spark]'")
    if not has_java():
        pytest.skip("Spark needs Java 17 or later, and there is none on PATH or in JAVA_HOME")
    session, address = sparks.start(tmp_path_factory.mktemp("warehouse"))
    yield session, address
    session.stop()


@pytest.fixture
def spark(started):
    """Every test must leave the session as it found it."""
    session, _ = started
    yield session
    assert session.sql("SHOW VIEWS").collect() == []
    assert session._jsparkSession.sharedState().cacheManager().isEmpty()


@pytest.fixture
def address(spark, started):
    return started[1]


def sql(text):
    return sqlglot.parse_one(text, dialect="duckdb")


def written(tables, folder):
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet")
    return folder


def frames(spark, tables, folder):
    written(tables, folder)
    return {name: spark.read.parquet(str(folder / f"{name}.parquet")) for name in tables}


def leaves(value, path=""):
    """A nested result as one flat dict, so that a failure names the place."""
    if isinstance(value, dict | list | tuple) and value:
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for key, part in parts for at, leaf in leaves(part, f"{path}/{key}").items()}
    if isinstance(value, Decimal):
        return {path: float(value)}
    return {path: value if isinstance(value, float | int | None) else str(value)}


def assert_alike(found, expected):
    found, expected = leaves(found), leaves(expected)
    assert found.keys() == expected.keys()
    near = {
        at: pytest.approx(v, 1e-6, 1e-9, True) if isinstance(v, float) else v for at, v in expected.items()
    }
    apart = [(at, found[at], expected[at]) for at in found if found[at] != near[at]]
    assert not apart, apart[:10]


def in_order(table):
    return table.sort_by(table.column_names[0]).to_pylist()


def clinic(size=700):
    """Awkward names, text keys, decimals, booleans, times, gaps, dangling keys and a long table with no key."""
    rng = np.random.default_rng(0)
    stay, doctor = np.array([f"é-{i}" for i in range(size)]), rng.integers(0, 41, size)
    age, urgent, kind = (
        rng.normal(60, 9, size),
        rng.random(size) < 0.4,
        rng.choice(["a'b", "${env:HOME}"], size),
    )
    drug = rng.logistic(size=size) < (age - 60) / 15 + urgent - 0.4
    days = drug + age / 10 + urgent + rng.normal(size=size)
    admitted = np.datetime64("2021-03-01", "us") + rng.integers(0, 60 * 86_400 * 10**6, size)
    whose = rng.integers(0, size, 6 * size)
    return {
        "stays": pa.table(
            {
                "stay id": stay,
                "doctor": pa.array(doctor, pa.int32()),
                "age.years": pa.array(age).cast(pa.decimal128(9, 2)),
                "urgent": urgent,
                "kind": kind,
                "admitted": admitted,
                "drug": np.where(drug, "Yes", "no"),
                "days": pa.array(days, mask=rng.random(size) < 0.03),
            }
        ),
        "doctors": pa.table({"doctor": np.arange(40), "skill": rng.normal(size=40).astype(np.float32)}),
        "events": pa.table(
            {
                "stay id": stay[whose],
                "item": rng.integers(1, 4, len(whose)),
                "taken": admitted[whose] + rng.integers(0, 30 * 3600 * 10**6, len(whose)),
                "value": pa.array(rng.normal(size=len(whose)), mask=rng.random(len(whose)) < 0.05),
            }
        ),
    }


CLINIC = """
ENTITY Stay FROM stays KEY "stay id"
ENTITY Doctor FROM (WITH stays AS (SELECT * FROM doctors) SELECT stays.* FROM stays) KEY doctor
ENTITY Event FROM events
RELATIONSHIP Charted(Event, Stay) FROM events
RELATIONSHIP Treats(Stay, Doctor) FROM stays
ATTRIBUTE Decade[Stay] = "age.years" / 10
Drug[S] <= Decade[S], Urgent[S], Kind[S], Skill[D] WHERE Treats(S, D)
Days[S] <= Drug[S], Decade[S], Urgent[S], Kind[S], Admitted[S], Skill[D] WHERE Treats(S, D)
""" + "".join(
    f"Days[S] <= Value[E] WHERE Charted(E, S), Item[E] = {item}, Taken[E] < Admitted[S] + INTERVAL 24 HOUR\n"
    for item in (1, 2, 3)
)


@dataclass
class Case:
    design: str
    """One of the coverage benchmark's, or else a model of the clinic."""
    question: str | None = None
    options: dict = field(default_factory=dict)
    sampled: bool = False
    """Whether the training sample is made smaller than the table, so that the executors do the passes."""


CASES = {
    "long table": Case(CLINIC, "Days[S] <= Drug[S]? WHERE Decade[S] > 4.5", {"embedding": "median"}),
    "by group": Case(
        "ENTITY Stay FROM stays\nDrug <= Urgent\nDays <= Drug, Urgent, Kind", "Days <= Drug? BY Kind"
    ),
    "peers": Case("own_by_peer", "Y[P] <= T[P]? WHEN MORE THAN 50% PEERS TREATED", sampled=True),
    "network": Case("homophily"),
    "time": Case("panel_delay"),
    "two hops": Case("two_hops"),
    "aggregated response": Case("aggregated_response"),
    "strata": Case("fixed_effects", sampled=True),
    "amount": Case("numeric_treatment", sampled=True),
    "labels": Case("several_labels"),
    "instrument": Case("instrument"),
    "formula": Case("napkin"),
    "roll-out": Case("covariate_trends"),
    "roll-out with peers": Case("spillover_to_neighbours", sampled=True),
    "cross-sections": Case("repeated_cross_sections", sampled=True),
    "synthetic control": Case("four_treated_items"),
    "common slope": Case("common_slope", sampled=True),
    "threshold": Case("fuzzy_threshold", sampled=True),
    "course": Case("course_dropout", sampled=True),
    "mediation": Case("interacting_mediator"),
    "survival": Case("competing_events", sampled=True),
    "front door": Case("front_door_across_tables"),
    "experiment": Case("stratified_experiment"),
    "ratio of totals": Case("confounded_ratio"),
    "weights": Case("sampled_on_outcome", sampled=True),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_effects_agree_to_six_digits(spark, case, tmp_path, monkeypatch):
    if case.design not in DESIGNS:
        tables, model, question = clinic(), case.design, case.question
    else:
        sample = draw(case.design, 0)
        tables, model, question = sample.tables, sample.model, case.question or sample.question
    if case.sampled:
        monkeypatch.setattr(rows, "SAMPLE_ROWS", 1000)
    answers = []
    for source in frames(spark, tables, tmp_path), tables:
        with causaldb.connect(source, model=model) as db:
            answers.append(db.effect(question, **case.options).to_dict() | {"sql": None})
    assert answers[1]["std_error"] > 0
    assert_alike(*answers)


def test_experiments_agree(spark, tmp_path):
    model = (
        CLINIC.split("Drug[S] <=")[0]
        + "RANDOMIZED Drug[Stay]\nDays[S] <= Drug[S], Decade[S], Urgent[S], Kind[S]"
    )
    question = "Days[S] <= Drug[S]?"

    def answers(db, arrow):
        policy = db.policy(question, budget=0.4).to_dict()
        return {
            "scorecard": db.scorecard("Days[S], Days[S] > 7 <= Drug[S]? BY Urgent[S]").to_dict(),
            "units": in_order(arrow(db.unit_effects(question))),
            "ranking": db.ranking(question, 3).to_dict(),
            "policy": policy | {"sql": None},
        }

    with (
        causaldb.connect(frames(spark, clinic(), tmp_path), model) as db,
        causaldb.connect(clinic(), model) as duck,
    ):
        assert_alike(answers(db, lambda f: f.toArrow()), answers(duck, lambda r: r.to_arrow_table()))


def test_other_calls_agree(spark, tmp_path):
    def answers(db, arrow):
        question = "Days[S] <= Drug[S]?"
        return {
            "plan": str(db.explain(question)),
            "units": in_order(arrow(db.unit_table(question, embedding="padding"))),
            "lists": in_order(arrow(db.flatten("[Stay, Charted, Event].Value"))),
            "test": db.test_independence(
                "[Stay].Days", "[Stay, Charted, Event].Value", "[Stay].Drug"
            ).p_value,
        }

    with (
        causaldb.connect(frames(spark, clinic(), tmp_path), CLINIC) as db,
        causaldb.connect(clinic(), CLINIC) as duck,
    ):
        assert_alike(answers(db, lambda f: f.toArrow()), answers(duck, lambda r: r.to_arrow_table()))


def chain(size=1500):
    x, t, y = np.random.default_rng(1).normal(size=(3, size))
    t = (x + t > 0).astype(int)
    return pa.table({"x": x, "t": t, "y.1": y + x + 2 * t})


CHAIN = 't <= x\n"y.1" <= t, x'


def test_catalog_tables_are_checked_and_learnt_from(spark):
    spark.createDataFrame(chain()).write.saveAsTable("chain")
    try:
        with (
            causaldb.connect(spark, 't <= x\n"y.1" <= t') as db,
            causaldb.connect({"chain": chain()}, db.model) as duck,
        ):
            assert_alike(db.check().to_dict(), duck.check().to_dict())
            assert_alike(db.discover().to_dict(), duck.discover().to_dict())
        assert discover.pc(spark, table="chain").graph == discover.pc(chain()).graph
    finally:
        spark.sql("DROP TABLE chain")


def test_command_line_and_jobs_over_spark_connect(address, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rows, "SAMPLE_ROWS", 1000)
    (folder := tmp_path / "my data").mkdir()
    written({"chain": chain()}, folder)
    (model := tmp_path / "model.carl").write_text(CHAIN)
    (job := tmp_path / "job.toml").write_text(
        f"source = '{address}#{folder}'\nmodel = 'model.carl'\noutput = 'out.jsonl'\nquestions = ['\"y.1\" <= t?']"
    )
    assert command(capsys, "run", job)[0] == 0
    assert (
        command(
            capsys,
            "table",
            f"{address}#{folder}",
            '"y.1" <= t?',
            "--model",
            model,
            "-o",
            tmp_path / "units.parquet",
        )[0]
        == 0
    )
    with causaldb.connect(folder, CHAIN) as duck:
        found = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
        assert found["estimate"] == pytest.approx(duck.effect('"y.1" <= t?').estimate, rel=1e-6)
        expected = duck.unit_table('"y.1" <= t?').to_arrow_table()
    assert_alike(in_order(pq.read_table(tmp_path / "units.parquet")), in_order(expected))


VALUES = pa.table(
    {
        "id": range(6),
        "x": [2.5, -3.5, 1.005, 0.0, None, 41.7],
        "f": pa.array([0.1, 0.7, -0.1, 2.5, None, 0.3], pa.float32()),
        "word": ["\u00a0Él\u3000", "ab\n", "A\nb", "ab", None, "$"],
        "wild": [float("nan"), float("inf"), 1e300, -0.5, None, 7.0],
        "n": pa.array([7, -7, 0, 2**31 - 1, None, 3], pa.int32()),
        "d": pa.array([*map(Decimal, ["2.50", "-0.01", "1.00", "0.00", "3.33"]), None]),
        "s": ["a\\b", " Ünï-x ", "12", "${env:HOME}", None, "2.5"],
        "b": [True, False, None, True, True, False],
        "day": [
            date(2021, 3, 14),
            date(1960, 1, 31),
            None,
            date(2020, 2, 29),
            date(2021, 1, 3),
            date(2021, 7, 1),
        ],
        "at": [
            datetime(2021, 3, 14, 2, 30, 1, 250),
            datetime(1969, 12, 31, 23, 59),
            None,
            *[datetime(2021, 7, 1)] * 3,
        ],
        "instant": [datetime(2021, 11, 7, 5, 30, 0, 7, UTC)] * 6,
    }
)
EXPRESSIONS = r"""
f = 0.1; f > -0.1; f IN (0.7, 2); f BETWEEN 0.1 AND 0.3; nullif(f, 0.1) IS NULL; x = 1.005; d = 3.33; trim(word)
{'a': n, 'b': s}; ltrim(word); trim(word, 'b'); regexp_matches(word, 'él|a.B', 'is'); regexp_matches(word, 'b$')
regexp_matches(word, '[$]')
x::INT; d::INT; b::INT; n::BIGINT; TRY_CAST(s AS BIGINT); TRY_CAST(wild AS INT); n::TEXT; b::TEXT; day::TEXT
x / n; d / 7; n / 2; n // 2; n % 4; x % 2; floor(wild); ceil(x); floor(d); round(x); round(x, 2); round(d, 1)
ln(x); log(x); log2(n); abs(x); sqrt(x); exp(x); x ** 2; sign(x); sin(x); cos(x); tanh(x); pi()
coalesce(isnan(wild), false); nullif(wild, 'nan'::DOUBLE); least(x, n); greatest(x, n); if(b AND x > 0 OR n > 0, 1, 2)
CASE WHEN b THEN [x] END; lower(s); upper(s); trim(s); length(s); replace(s, 'a', 'b'); md5(s); concat(s, n); s || 'x'
concat_ws('-', s, s); contains(s, '2'); starts_with(s, 'a'); ends_with(s, 'b'); split_part(s, '-', 2); left(s, 2)
right(s, 1); substr(s, 2, 2); regexp_matches(s, '^\d+$'); s LIKE 'a\%'; s ILIKE '%X_'; s = '${env:HOME}'
year(day); quarter(day); month(day); day(day); hour("at"); minute("at"); second("at"); dayofweek(day); isodow(day)
dayofyear(day); extract(week FROM day); date_part('hour', "at"); extract(epoch FROM "at"); epoch(day); epoch("at")
epoch(instant); epoch(date_trunc('month', day)); epoch(date_trunc('week', "at")); epoch("at" + INTERVAL 24 HOUR)
date_diff('day', "at", day); date_diff('hour', day, "at"); date_diff('year', "at", day); day + 1
count(x) OVER (); count_if(b) OVER (); sum(n) OVER (); min(s) OVER (); max(x) OVER (); avg(d) OVER ()
bool_and(b) OVER (); bool_or(b) OVER (); stddev(x) OVER (); stddev_samp(x) OVER (); stddev_pop(x) OVER ()
variance(x) OVER (); var_pop(x) OVER (); regr_slope(x, id) OVER (); row_number() OVER (ORDER BY x DESC)
rank() OVER (ORDER BY b); dense_rank() OVER (ORDER BY b); ntile(4) OVER (ORDER BY x); lag(x) OVER (ORDER BY id)
lead(x) OVER (ORDER BY id); (SELECT median(d) FROM data); (SELECT arg_max(d, id) FROM data)
covar_pop(x, n) OVER (); covar_samp(x, n) OVER (); bit_or(n) OVER (); n & 31; n >> 5
(SELECT list(x ORDER BY x) FROM data); EXISTS (SELECT 1 FROM data AS other WHERE other.n = data.id)
"""


def test_expressions_agree(spark, tmp_path):
    shown = {text.strip(): sql(text) for line in EXPRESSIONS.strip().splitlines() for text in line.split(";")}
    kinds = {"x": "real", "wild": "real", "n": "integer", "s": "text", "b": "boolean", "at": "time"}
    shown |= {f"code of {name}": codes.code([(trees.column(name), kind)]) for name, kind in kinds.items()}
    shown["bits set"] = exp.BitwiseCount(this=trees.bigint(trees.column("n")))
    shown["on a date"] = trees.column("day").eq(trees.literal(date(2021, 7, 1)))
    shown["at a time"] = trees.column("at").eq(trees.literal(datetime(2021, 7, 1)))
    shown["from a file"] = sql(f"(SELECT count(*) FROM read_parquet('{tmp_path}/data.parquet'))")
    outputs = {f"v{at}": value for at, value in enumerate(shown.values())}
    query = trees.select(outputs, exp.to_table("data"), "data").order_by("id")
    assert {type(node) for node in query.walk()} >= ALIKE
    answers = []
    for source in frames(spark, {"data": VALUES}, tmp_path), VALUES:
        with closing(open_source(source)) as backend:
            answers.append(backend.fetch(query).rename_columns(list(shown)).to_pydict())
    assert_alike(*answers)
    assert all(answers[0][f"code of {name}"] == answers[1][f"code of {name}"] for name in kinds)


@pytest.mark.parametrize(
    "call",
    [
        "regexp_matches(x, '[[:digit:]]')",
        "regexp_matches(x, 'a', 'm')",
        "hash(x)",
        "skewness(x)",
        "list(x)",
        "substr(x, 0, 2)",
        "date_diff('week', x, x)",
    ],
)
def test_a_function_that_could_differ_is_refused(call):
    with pytest.raises(DataError, match="not known to give the same values on Spark"):
        spark_sql(sql(f"SELECT {call} FROM t"), {})


@pytest.mark.parametrize("tiles", [7, 4096])
def test_tiles_are_numbered_in_parallel_and_alike(spark, tiles):
    values = [*np.random.default_rng(2).normal(0, 10**7, 98), None, float("inf"), float("nan")]
    table = pa.table({"g": values, "id": range(len(values))})
    query = sql(f"SELECT id, ntile({tiles}) OVER (ORDER BY g::DOUBLE) AS tile FROM (FROM data) AS s")
    assert "NTILE" not in spark_sql(query, {})
    with closing(open_source(spark.createDataFrame(table))) as backend, closing(open_source(table)) as duck:
        assert in_order(backend.fetch(query)) == in_order(duck.fetch(query))


def test_groups_stay_whole_across_partitions(spark):
    with closing(open_source(spark.range(0, 3000, 1, 3))) as backend:
        query = sql("SELECT id % 7 AS g FROM data")
        found = backend.reduce(query, lambda b: np.unique(b["g"]).tolist(), operator.add, "g")
        assert sorted(found) == list(range(7))
        assert backend.reduce(query.where("id < 0"), len, operator.add) is None


def test_errors_keep_their_meaning_and_release_the_work(spark):
    def refuse(batch):
        raise DataError("Not these rows.", column="id", count=3)

    mine = spark.range(5).cache()
    with closing(open_source(mine)) as backend:
        with pytest.raises(DataError, match=r"^Not these rows\.$") as caught, backend.workspace():
            backend.reduce(exp.select("*").from_(backend.store(sql("FROM data"))), refuse, operator.add)
        assert (caught.value.column, caught.value.count) == ("id", 3)
        with pytest.raises(DataError, match="CAST_INVALID_INPUT"), backend.workspace():
            backend.store(sql("SELECT ('a' || id)::DOUBLE AS x FROM data"))
        with pytest.raises(DataError, match="`nothing` cannot be resolved"):
            backend.columns(sql("SELECT nothing FROM data"))
        assert len(spark.sql("SHOW VIEWS").collect()) == 1
    assert mine.storageLevel.useMemory
    mine.unpersist()


@pytest.mark.parametrize("method", ["fetch", "store"])
def test_ctrl_c_cancels_the_jobs(spark, method):
    jobs = spark.sparkContext.statusTracker()

    def press():
        while not jobs.getActiveJobsIds():
            time.sleep(0.05)
        _thread.interrupt_main()

    with closing(open_source(spark.range(10**13))) as backend:
        threading.Thread(target=press, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            getattr(backend, method)(sql("SELECT max(sin(id)) AS m FROM data"))
    assert spark.range(3).count() == 3  # The one core is free again.


def test_wrong_sources_are_refused(address, tmp_path):
    (log := tmp_path / "lake" / "_delta_log").mkdir(parents=True)
    (log / "00000000000000000000.json").write_text("{}")
    written({"part-0": chain()}, tmp_path / "lake")
    with pytest.raises(DataError, match="Delta or Iceberg"):
        causaldb.connect(f"{address}#{tmp_path}")
    with pytest.raises(DataError, match="SCHEMA_NOT_FOUND"):
        causaldb.connect(f"{address}#nowhere")
    with pytest.raises(DataError, match="Use Spark's own settings"):
        causaldb.connect(address, memory_limit="1GB")
    with sparks.unanswered() as port, pytest.raises(DataError, match="Cannot start Spark") as caught:
        causaldb.connect(f"sc://127.0.0.1:{port}/;user_id=private")
    assert "private" not in str(caught.value)


def test_a_file_that_changes_during_a_job_is_an_error(spark, tmp_path):
    backend = open_source(frames(spark, {"t": chain(9)}, tmp_path))
    with closing(backend), pytest.raises(DataError, match="t changed while"), backend.workspace():
        backend.fetch(sql("FROM t"))
        written({"t": chain(9)}, tmp_path)


def test_labels_are_merged_and_a_model_reads_only_tables(spark, tmp_path):
    towns = frames(spark, {"t": pa.table({"town": ["Bern", "Bern", "BERN"] * 2})}, tmp_path)
    with closing(open_source(towns)) as backend:
        assert backend.fetch(sql("SELECT DISTINCT town FROM t")).to_pydict() == {"town": ["Bern"]}
    with pytest.raises(causaldb.ModelError, match="no table"):
        causaldb.connect(spark, f'ENTITY T FROM parquet."{tmp_path}/t.parquet"')


def test_a_session_that_cannot_cache_still_answers(spark, monkeypatch):
    from pyspark.errors import AnalysisException

    def serverless(text, run=spark.sql):
        if text.startswith("CACHE"):
            raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] CACHE TABLE is not supported.")
        return run(text)

    monkeypatch.setattr(spark, "sql", serverless)
    with closing(open_source(spark.range(5))) as backend, backend.workspace():
        stored = backend.store(sql("SELECT sum(id) AS n FROM data"))
        assert backend.fetch(exp.select("n").from_(stored)).to_pydict() == {"n": [10]}


def test_a_lenient_session_is_refused(spark):
    lenient = spark.newSession()
    lenient.conf.set("spark.sql.ansi.enabled", "false")
    with pytest.raises(DataError, match=r"spark\.sql\.ansi\.enabled"):
        causaldb.connect(lenient)


def test_what_to_install_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if find_spec("pyspark"):
        with pytest.raises(DataError, match="Spark needs Java"):
            causaldb.connect("local[1]")
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(DataError, match=r"pip install 'causaldb\[spark\]'"):
        causaldb.connect("local[1]")


@pytest.mark.parametrize("clocks", [("DATE", "TIMESTAMP"), ("TIMESTAMP", "TIMESTAMP")])
def test_dated_rows(spark, tmp_path, clocks):
    eras, labs = dates.rows(random.Random(0), 40)
    with dates.database(40, eras, labs, clocks) as connection:
        tables = {name: connection.table(name).to_arrow_table() for name in ("person", "era", "lab")}
    with causaldb.connect(
        frames(spark, tables, tmp_path), model=dates.CLASSES + dates.AGGREGATES.format(unit="DAYS")
    ) as db:
        dates.assert_equals_the_walk(db, 40, eras, labs, clocks)
