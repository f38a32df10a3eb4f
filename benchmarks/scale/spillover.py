"""Workloads with peers: a network with hubs, one enormous group among small ones, and small groups alone.

With so many peers nobody has all or none treated, so the questions compare shares that the data hold.
"""

from dataclasses import replace

from benchmarks.scale.workload import Workload, rows

RULES = "T[P] <= X[P]\nY[P] <= T[P], X[P]\nY[P] <= T[Q], X[Q] WHERE "


def _question(high, low):
    return f"Y[P] <= T[P]? WHEN MORE THAN {high}% PEERS TREATED VERSUS LESS THAN {low}%"


def _outcomes(columns, joined, high, low):
    """Add y to the people. The truth takes the counts of peers that just meet each condition."""
    return f"""
    CREATE OR REPLACE TABLE people AS
    SELECT {columns}, x, t, peers::INT AS degree, t + 2 * peer_t + x + peer_x + centred(person, 9) AS y
    FROM ({joined}) ORDER BY person;
    SELECT avg(1 + 2 * ((degree * {high} // 100 + 1) - ((degree * {low} + 99) // 100 - 1)) / degree)
    FROM people"""


FOLLOWED = """
FROM people LEFT JOIN (
    SELECT follower AS person, count(*) AS peers, avg(t) AS peer_t, avg(x) AS peer_x
    FROM (SELECT DISTINCT follower, followed FROM follows) JOIN people ON person = followed GROUP BY follower
) USING (person)"""


def _network(scale):
    """People follow 7 to 20 others. The most followed has 4% of everyone, and some edges repeat."""
    people = rows(10_000_000, scale, 2000)
    return f"""
    CREATE TABLE people AS
    SELECT i::INT AS person, centred(i, 0) AS x, coin(i, 1, 0.5 * x) AS t FROM range({people}) r(i);
    CREATE TABLE follows AS
    SELECT floor({people} * f * (0.5 + 0.5 * f))::INT AS follower,
           (floor({people} * u * u * u)::BIGINT * 1000003 % {people})::INT AS followed
    FROM (SELECT i / {10 * people} AS f, uniform(i, 2) AS u FROM range({10 * people}) r(i))
    WHERE follower != followed;
    {_outcomes("person", FOLLOWED, 60, 40)}"""


NETWORK = Workload(
    _network,
    gigabytes=3,
    model=f"""
    ENTITY Person FROM people KEY person
    RELATIONSHIP Follows(Person BY follower, Person BY followed) FROM follows
    {RULES} Follows(P, Q)
    """,
    question=_question(60, 40),
    unit_table=f"SELECT person, y, t, x, peers, peer_t, peer_x {FOLLOWED}",
)

OTHERS = """
n - 1 AS peers, (sum_t - t) / (n - 1) AS peer_t, (sum_x - x) / (n - 1) AS peer_x
FROM people
JOIN (SELECT ward, count(*) AS n, sum(t)::DOUBLE AS sum_t, sum(x) AS sum_x FROM people GROUP BY ward)
USING (ward)"""


def _group(scale):
    """One group alone could not show a peer effect, so a sixth of the people live in groups of five."""
    wards = rows(40_000, scale, 200)
    return f"""
    CREATE TABLE wards AS SELECT i::INT AS ward FROM range({wards + 1}) r(i);
    CREATE TABLE people AS
    SELECT i::INT AS person, least(i // 5, {wards})::INT AS ward,
           centred(i, 0) AS x, coin(i, 1, 0.5 * x) AS t
    FROM range({30 * wards}) r(i);
    {_outcomes("person, ward", f"SELECT person, ward, x, t, {OTHERS}", 50, 50)}"""


GROUP = Workload(
    _group,
    gigabytes=0.05,
    model=f"""
    ENTITY Ward FROM wards KEY ward
    ENTITY Person FROM people KEY person
    RELATIONSHIP Lives(Person, Ward) FROM people
    {RULES} Lives(P, W), Lives(Q, W), Q != P
    """,
    question=_question(50, 50),
    unit_table=f"SELECT person, y, t, x, {OTHERS}",
)


def _small_groups(scale):
    people = rows(10_000_000, scale, 2000)
    return f"""
    CREATE TABLE wards AS SELECT i::INT AS ward FROM range({people // 5}) r(i);
    CREATE TABLE people AS
    SELECT i::INT AS person, (i // 5)::INT AS ward, centred(i, 0) AS x, coin(i, 1, 0.5 * x) AS t
    FROM range({people // 5 * 5}) r(i);
    {_outcomes("person, ward", f"SELECT person, ward, x, t, {OTHERS}", 50, 50)}"""


SMALL_GROUPS = replace(GROUP, script=_small_groups, gigabytes=0.5)
