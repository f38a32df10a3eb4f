"""Each way in against the Python call, and a job of twenty questions against a job of one.

The data are hospital stays with a long table of measurements. Every way opens the database afresh; the
interpreter's start and its imports are left out.
"""

import argparse
import contextlib
import io
import json

import duckdb

import causaldb
from benchmarks.measure import WORK, print_table, seconds
from causaldb.cli import main as command_line

FOLDER = WORK / "interfaces"
DATA, MODEL = FOLDER / "stays.duckdb", FOLDER / "model.carl"
DRUGS, OUTCOMES, ITEMS = range(4), range(5), range(10)
QUESTIONS = [f"y{outcome}[S] <= drug{drug}[S]?" for outcome in OUTCOMES for drug in DRUGS]


def generate(stays, events):
    FOLDER.mkdir(parents=True, exist_ok=True)
    DATA.unlink(missing_ok=True)
    drugs = ", ".join(f"random() < 0.3 + 0.4 * severity AS drug{drug}" for drug in DRUGS)
    outcomes = ", ".join(f"drug0::INT + 2 * severity + random() AS y{outcome}" for outcome in OUTCOMES)
    with duckdb.connect(DATA, config={"threads": 1}) as connection:
        connection.execute(f"""
            SELECT setseed(0.5);
            CREATE TEMP TABLE hidden AS SELECT range AS stay, random() AS severity FROM range({stays});
            CREATE TABLE stays AS SELECT * EXCLUDE severity, {outcomes} FROM (SELECT *, {drugs} FROM hidden);
            CREATE TABLE events AS
            SELECT stay, floor(random() * 20)::INT AS item, round(severity + random() / 10, 2) AS value
            FROM (SELECT floor(random() * {stays})::BIGINT AS stay FROM range({events})) JOIN hidden USING (stay)
        """)
    effects = [*(f"drug{drug}" for drug in DRUGS), *(f"y{outcome}" for outcome in OUTCOMES)]
    lines = [
        "ENTITY Stay FROM stays KEY stay",
        "ENTITY Event FROM events",
        "RELATIONSHIP Charted(Event, Stay) FROM events",
        *(f"{name}[S] <= value[E] WHERE Charted(E, S), item[E] = {i}" for name in effects for i in ITEMS),
        *(question.rstrip("?") for question in QUESTIONS),
    ]
    MODEL.write_text("\n".join(lines))


def through_python():
    with causaldb.connect(DATA, MODEL) as database:
        return database.effect(QUESTIONS[0]).estimate


def through_sql():
    with duckdb.connect(DATA, read_only=True) as connection:
        causaldb.register(connection, MODEL)
        return connection.execute("SELECT estimate FROM causal_effect(?)", QUESTIONS[:1]).fetchall()[0][0]


def printed_by(*arguments, verdicts=False):
    """With `verdicts`, a command that prints its findings may also exit with 1."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            command_line(list(map(str, arguments)))
        except SystemExit as stop:
            if stop.code and not (verdicts and out.getvalue()):
                raise RuntimeError(err.getvalue()) from None
    return out.getvalue()


def through_command_line():
    return json.loads(printed_by("effect", DATA, QUESTIONS[0], "--json"))["estimate"]


def through_job(count=1):
    job = FOLDER / "job.toml"
    job.write_text(f"source = '{DATA.name}'\noutput = 'results.jsonl'\nquestions = {QUESTIONS[:count]}")
    printed_by("run", job)
    return json.loads((FOLDER / "results.jsonl").read_text().splitlines()[0])["estimate"]


def rows(repeats):
    expected = through_python()
    python, _ = seconds(through_python, repeats)

    def row(name, work, reference, target):
        took, estimate = seconds(work, repeats)
        is_same = abs(estimate - expected) <= 1e-6 * abs(expected)
        return name, took, took / reference, target, "yes" if is_same else "NO"

    yield "Python", python, 1.0, "", ""
    yield row("SQL function, against Python", through_sql, python, "at most 1.2")
    yield row("Command line, against Python", through_command_line, python, "at most 1.2")
    yield (single := row("Job of one question, against Python", through_job, python, "at most 1.2"))
    yield row("Job of 20 questions, against one", lambda: through_job(20), single[1], "at most 2")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stays", type=int, default=20_000)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    generate(arguments.stays, arguments.events)
    print_table(["Way in", "Seconds", "Ratio", "Target", "Same to six digits"], rows(arguments.repeats))


if __name__ == "__main__":
    main()
