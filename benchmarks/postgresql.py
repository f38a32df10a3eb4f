"""A question about stays whose events are in PostgreSQL: the rows that leave the server, and the time.

python -m benchmarks.postgresql [--stays 50000] [--events 50000000] starts a server on loopback.
"""

import argparse
from unittest.mock import patch

import duckdb

import causaldb
from benchmarks.measure import print_table, seconds
from causaldb.backends.postgresql.link import Link
from tests.backends.postgres import connect, execute, started

ITEMS = range(10)
"""The causes among 200 items, of which these are the commonest: they hold over a third of the events."""
STAYS = """
CREATE TABLE stays AS
SELECT i::INT AS stay, make_timestamp(i * 3600000000) AS admitted, hash(i, 1) % 1000 / 500 - 1 AS age,
       (hash(i, 2) % 1000 / 1000 < 0.5 + 0.2 * age + 0.2 * ill)::INT AS t,
       2 * t + age + ill + hash(i, 3) % 1000 / 250 AS y
FROM (SELECT range AS i, hash(range, 0) % 1000 / 500 - 1 AS ill FROM range({stays}))"""
EVENTS = """
CREATE TABLE events AS
SELECT stay::INT AS stay, floor(200 * pow(h % 1000003 / 1000003, 3))::INT AS item,
       make_timestamp(stay * 3600000000 + ((h >> 20) % 7200)::BIGINT * 60000000) AS seen,
       hash(stay, 0) % 1000 / 500 - 1 + (h >> 40) % 1000 / 1000 AS value
FROM (SELECT range * {stays} // {events} AS stay, hash(range) AS h FROM range({events}))"""
HEAD = """ENTITY Stay FROM stays KEY stay; ENTITY Event FROM events; RELATIONSHIP During(Event, Stay) FROM events
T[S] <= Age[S]; Y[S] <= T[S], Age[S]
"""
FIRST_DAY = "During(E, S), Item[E] = {0}, Seen[E] < Admitted[S] + INTERVAL 24 HOUR"
NAMED = "M{0}[S] = AVG(Value[E]) WHERE " + FIRST_DAY + "\nT[S] <= M{0}[S]; Y[S] <= M{0}[S]\n"
EMBEDDED = "".join(f"{effect}[S] <= Value[E] WHERE {FIRST_DAY}\n" for effect in "TY")
MODELS = {
    "Ten named means": (NAMED, ["avg"]),
    "Ten sets of values": (EMBEDDED, ["avg", "count", "stddev", "min", "max"]),
}
QUESTION = "Y[S] <= T[S]?"


def by_hand(functions):
    long = ", ".join(f"{name}(value) AS {name}" for name in functions)
    wide = ", ".join(
        f"max({name}) FILTER (WHERE item = {item}) AS {name}{item}" for item in ITEMS for name in functions
    )
    return f"""
    SELECT * FROM stays LEFT JOIN (
        SELECT stay, {wide} FROM (
            SELECT stay, item, {long} FROM events JOIN stays USING (stay)
            WHERE item < {len(ITEMS)} AND seen < admitted + INTERVAL '24 hours' GROUP BY stay, item) AS long
        GROUP BY stay) AS wide USING (stay)"""


def answer(source, model):
    with causaldb.connect(source, model) as database:
        return database.effect(QUESTION)


def measured(url, local, model, functions, events, repeats):
    travelled, batches = [], Link.batches

    def counted(link, text):
        for batch in batches(link, text):
            travelled.append(len(batch))
            yield batch

    with connect(url) as connection, connection.cursor() as cursor:
        cursor.executescript("SET work_mem = '64MB'")
        hand, _ = seconds(lambda: cursor.execute(by_hand(functions)).fetch_arrow_table(), repeats)
    expected = answer(local, model)
    with patch.object(Link, "batches", counted):
        ours, effect = seconds(lambda: answer(url, model), repeats)
    gap = max(abs(effect.estimate / expected.estimate - 1), abs(effect.std_error / expected.std_error - 1))
    return f"{sum(travelled) / repeats / events:.2%}", f"{gap:.0e}", hand, ours, 1.3 * hand + 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stays", type=int, default=50_000)
    parser.add_argument("--events", type=int, default=50_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    size = parser.parse_args()
    local = duckdb.connect()
    local.execute(f"{STAYS}; {EVENTS}".format(**vars(size)))
    with started() as url:
        with connect(url) as connection, connection.cursor() as cursor:
            for name in "stays", "events":
                cursor.adbc_ingest(name, local.table(name).to_arrow_reader(100_000))
        execute(url, "ALTER TABLE stays ADD PRIMARY KEY (stay); VACUUM ANALYZE")
        print_table(
            ["Causes", "Rows that leave", "Gap to DuckDB", "By hand, s", "causaldb, s", "Goal, s"],
            (
                (
                    name,
                    *measured(
                        url,
                        local,
                        HEAD + "".join(map(rule.format, ITEMS)),
                        functions,
                        size.events,
                        size.repeats,
                    ),
                )
                for name, (rule, functions) in MODELS.items()
            ),
        )


if __name__ == "__main__":
    main()
