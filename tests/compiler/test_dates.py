"""Windows, aggregates of dated rows and events, against a plain walk over the rows."""

import datetime as dt
import random

import duckdb
import numpy as np
import pytest

import causaldb
from causaldb.compiler import frame
from causaldb.compiler.events import follow_up
from causaldb.compiler.values import Field, Read
from causaldb.model import bind

EPOCH = dt.datetime(2020, 1, 1)
CLASSES = """
ENTITY Person FROM person KEY id
ENTITY Era FROM era DATED day
ENTITY Lab FROM lab DATED day
RELATIONSHIP Took(Era, Person) FROM era
RELATIONSHIP Of(Lab, Person) FROM lab
Drug[P] = FIRST(drug[E]) WHERE Took(E, P), drug[E] IN (1, 2)
"""
AGGREGATES = """
Earlier[P] = COUNT(L) WHERE Of(L, P), L BEFORE Drug[P]
Recent[P] = SUM(value[L] * (code[L] + born[P])) WHERE Of(L, P), L WITHIN 2 {unit} BEFORE Drug[P]
Soon[P] = ANY(L) WHERE Of(L, P), code[L] = 1, L WITHIN 3 {unit} AFTER Drug[P]
High[P] = ANY(value[L] > 2) WHERE Of(L, P), NOT L AFTER time_of(Drug[P])
Latest[P] = LAST(value[L]) WHERE Of(L, P), L BEFORE Drug[P]
Codes[P] = COUNT(DISTINCT code[L]) WHERE Of(L, P), Drug[P] BEFORE L
Slope[P] = TREND(value[L]) WHERE Of(L, P)
"""


def stored(hours, clock):
    if hours is None or clock == "INT":
        return hours and hours // 24
    moment = EPOCH + dt.timedelta(hours=hours)
    return moment.date() if clock == "DATE" else moment


def rows(rng, people):
    def hours():
        return rng.choice([None, *[rng.randrange(8) * 24 + rng.choice([0, 0, 5, 17])] * 12])

    eras = [(rng.randrange(people), hours(), rng.randint(1, 3)) for _ in range(2 * people)]
    labs = [(rng.randrange(people), hours(), rng.randint(1, 3), rng.randint(0, 4)) for _ in range(5 * people)]
    return eras, labs


def database(people, eras, labs, clocks):
    connection = duckdb.connect()
    connection.execute(
        f"CREATE TABLE person AS SELECT range AS id, range % 3 AS born, 0 AS y FROM range({people})"
    )
    for name, columns, listed, clock in zip(
        ("era", "lab"), ("drug INT", "code INT, value INT"), (eras, labs), clocks, strict=True
    ):
        values = [(who, stored(hours, clock), *rest) for who, hours, *rest in listed]
        connection.execute(f"CREATE TABLE {name} (id BIGINT, day {clock}, {columns})")
        slots = f"({', '.join('?' * len(values[0]))})"
        connection.execute(
            f"INSERT INTO {name} VALUES {', '.join([slots] * len(values))}",
            [v for row in values for v in row],
        )
    return connection


def picked(dated, choose):
    when = choose((at for at, _ in dated), default=None)
    values = {value for at, value in dated if at == when}
    return when, values.pop() if len(values) == 1 else None


def walk(person, eras, labs, clocks):
    def days(hours, is_exact):
        return hours / 24 if is_exact else hours // 24

    exact = [clock == "TIMESTAMP" for clock in clocks]
    start, drug = picked(
        [(days(h, exact[0]), d) for p, h, d in eras if p == person and h is not None and d < 3], min
    )
    mine = [(days(h, exact[1]), code, value) for p, h, code, value in labs if p == person and h is not None]
    placed = (
        []
        if start is None
        else [(round(at - start if all(exact) else at // 1 - start // 1, 9), at, c, v) for at, c, v in mine]
    )
    times = [at for at, _, _ in mine]
    return {
        "Drug": drug,
        "Earlier": sum(gap < 0 for gap, *_ in placed),
        "Recent": sum(v * (c + person % 3) for gap, _, c, v in placed if -2 <= gap < 0),
        "Soon": any(c == 1 and 0 < gap <= 3 for gap, _, c, _ in placed),
        "High": any(v > 2 and gap <= 0 for gap, _, _, v in placed),
        "Latest": picked([(at, v) for gap, at, _, v in placed if gap < 0], max)[1],
        "Codes": len({c for gap, _, c, _ in placed if gap > 0}),
        "Slope": np.polyfit(times, [v for *_, v in mine], 1)[0] if len(set(times)) > 1 else None,
    }


@pytest.mark.parametrize(
    "clocks",
    [
        ("DATE", "DATE"),
        ("TIMESTAMP", "TIMESTAMP"),
        ("DATE", "TIMESTAMP"),
        ("TIMESTAMP", "DATE"),
        ("INT", "INT"),
    ],
)
def test_windows_equal_a_plain_walk(clocks):
    eras, labs = rows(random.Random(str(clocks)), 150)
    text = CLASSES + AGGREGATES.format(unit="" if "INT" in clocks else "DAYS")
    with database(150, eras, labs, clocks) as connection, causaldb.connect(connection, model=text) as db:
        assert bind(str(db.model), db.backend) == db.model
        assert_equals_the_walk(db, 150, eras, labs, clocks)


def assert_equals_the_walk(db, people, eras, labs, clocks):
    values = {name: Read(db.model.attribute("Person", name)) for name in walk(0, eras, labs, clocks)}
    found = db.backend.fetch(frame(db.model, "Person", values | {"id": Field("id")})).to_pylist()
    assert len(found) == people
    for row in found:
        expected = walk(row.pop("id"), eras, labs, clocks)
        assert row == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("clocks", [("DATE", "TIMESTAMP"), ("TIMESTAMP", "TIMESTAMP")])
def test_no_row_from_the_treatment_on_changes_a_covariate(clocks):
    rng = random.Random(1)
    eras, labs = rows(rng, 100)
    text = f"""{CLASSES}
        Earlier[P] = COUNT(L) WHERE Of(L, P), L BEFORE Drug[P]
        value[L] <= Drug[P] WHERE Of(L, P)
        Drug[P] <= Earlier[P], value[L], drug[E] WHERE Of(L, P), Took(E, P)
        y[P] <= Drug[P], value[L], code[L], drug[E] WHERE Of(L, P), Took(E, P)"""
    starts = {}
    for who, hours, drug in eras:
        if hours is not None and drug < 3:
            starts[who] = min(hours - hours % 24 * ("DATE" in clocks), starts.get(who, hours))

    def is_later(who, hours):
        return hours is not None and hours >= starts.get(who, 0)

    changed = [(p, h + 24, c + 1, v + 7) if is_later(p, h) else (p, h, c, v) for p, h, c, v in labs]
    changed += [(who, start, 1, 9) for who, start in starts.items()]
    more = eras + [(who, start + 48, rng.randint(1, 3)) for who, start in starts.items()]
    tables = []
    for some in ((eras, labs), (more, changed)):
        with database(100, *some, clocks) as connection, causaldb.connect(connection, model=text) as db:
            tables.append(db.unit_table("y[P] <= Drug[P] FROM 1 TO 2?", "moments").order("id").df())
    assert tables[0].equals(tables[1])
    assert all(tables[0].filter(like=name).notna().any(axis=None) for name in ("value", "code", "drug[Era]"))


def followed(table, model, question):
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE data AS FROM {table}")
        with causaldb.connect(connection, model=model) as db:
            plan = db.explain(question)
            values = follow_up(plan)
            shown = {
                "id": Field("id"),
                "t": Read(plan.treatment),
                "time": values.time,
                "status": values.status,
            }
            found = db.backend.fetch(frame(plan.model, plan.outcome.owner, shown)).sort_by("id")
    return [tuple(row.values())[1:] for row in found.to_pylist()]


def test_an_event_with_a_status():
    table = (
        "(VALUES (1, 0, 5, 1), (2, 0, 6, 0), (3, 0, 7, 2), (4, 0, 8, NULL), (5, 0, NULL, 1)) v(id, t, d, s)"
    )
    model = "EVENT Relapse AT d IF s = 1 UNLESS s = 2\nRelapse <= t"
    found = followed(table, model, "Relapse <= t? WITHIN 9")
    assert [row[1:] for row in found] == [(5, 1), (6, 0), (7, 2), (None, None), (None, None)]


def test_an_event_counts_from_the_treatment_and_wins_ties():
    cases = {
        (3, 9, None): (3, 1),
        (None, 9, None): (9, 0),
        (12, 9, None): (9, 0),
        (9, 9, 9): (9, 1),
        (None, 9, 9): (9, 2),
        (6, 9, 4): (4, 2),
        (-2, 9, None): (-2, 1),
        (None, None, None): (None, None),
    }
    listed = ", ".join(str((at, *case)).replace("None", "NULL") for at, case in enumerate(cases))
    table = f"""(SELECT id, 1 AS t, TIMESTAMP '2020-02-27 15:00' AS started, DATE '2020-02-27' + a AS bled,
        DATE '2020-02-27' + b AS seen, DATE '2020-02-27' + c AS died FROM (VALUES {listed}) v(id, a, b, c))"""
    model = """DATED t BY started; EVENT Death AT died UNTIL seen; EVENT Bleed AT bled UNTIL seen UNLESS Death
        Bleed <= t"""
    assert [row[1:] for row in followed(table, model, "Bleed <= t? WITHIN 1 YEAR")] == [*cases.values()]


@pytest.mark.parametrize(
    ("at", "since", "unit"),
    [("DATE '2020-01-01' + ", " SINCE entered", " DAYS"), ("5 + ", " SINCE entered", "")],
)
def test_a_landmark_judges_the_treatment_then_and_counts_from_there(at, since, unit):
    table = f"""(SELECT id, t, {at}0 AS entered, {at}a AS given, {at}b AS left_on, true AS died
        FROM (VALUES (1, 1, 10, 50), (2, 1, 30, 50), (3, 1, 31, 50), (4, 0, NULL, 20), (5, 1, NULL, 50))
        v(id, t, a, b))"""
    model = f"DATED t BY given\nEVENT Death AT left_on IF died{since}\nDeath <= t"
    with pytest.raises(causaldb.ModelError, match="immortal time") as caught:
        followed(table, model, "Death <= t? WITHIN 365")
    offered = str(caught.value).rpartition(": ")[2]
    assert offered == f"Death <= t? WITHIN 365 LANDMARK 30{unit}"
    assert followed(table, model, offered) == [
        (1, 20, 1),
        (1, 20, 1),
        (0, 20, 1),
        (0, -10, 1),
        (None, 20, 1),
    ]
