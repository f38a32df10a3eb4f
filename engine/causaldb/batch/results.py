"""Running a job, and the table of its results."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb import __version__
from causaldb.batch.job import Job, Task
from causaldb.batch.writing import require_replaceable, require_writable, write_file
from causaldb.compiler import trees
from causaldb.compiler.unit_table import distinctly_named
from causaldb.database import Database, connect, targeting
from causaldb.errors import Error, NotIdentifiable
from causaldb.estimate.experiments.scorecard import Scorecard
from causaldb.estimate.options import Options
from causaldb.estimate.result import GROUP_CURVES, TIDY, Effect, group_curves
from causaldb.estimate.targeting.policy import Policy
from causaldb.estimate.targeting.ranking import Ranking
from causaldb.report.output import require_page

FORMAT_VERSION = 1
"""Raised when a column is removed or changes its meaning."""

Outcome = Effect | Scorecard | Ranking | Policy | Exception

_STAMP = {"model_hash": pa.string(), "seed": pa.int64(), "version": pa.string(), "format_version": pa.int64()}
_TIDY = list(zip(TIDY.names, TIDY.types, strict=True))
_MEANS = TIDY.names.index("treated")
SCHEMA = pa.schema(
    {
        **dict.fromkeys(["name", "question", "status"], pa.string()),
        **dict(_TIDY[:_MEANS]),
        **dict.fromkeys(["error", "estimator"], pa.string()),
        **_STAMP,
        **dict(_TIDY[_MEANS:]),
        "target": pa.string(),
        **dict.fromkeys(["response", "arm", "rule"], pa.string()),
        **dict.fromkeys(["adjusted_p_value", "share", "predicted"], pa.float64()),
    }
)
CURVES = pa.schema([("name", pa.string()), ("question", pa.string()), *GROUP_CURVES, *_STAMP.items()])


def run_job(job: Job, *, overwrite: bool = False) -> pa.Table:
    """Answer every question, write the results, and return them. A question that fails is a row too.

    Parameters
    ----------
    job
        From `read_job`.
    overwrite
        Also replace files that causaldb did not write.

    Returns
    -------
    pyarrow.Table
        A row for each row of each result's ``tidy()``, with its question and its ``status``.

    Examples
    --------
    >>> from pathlib import Path
    >>> from causaldb.batch import read_job, run_job
    >>> _ = Path("job.toml").write_text(
    ...     'source = "reviews"\\noutput = "results.csv"\\nquestions = ["Score[S] <= Prestige[A]?"]'
    ... )
    >>> row = run_job(read_job("job.toml")).to_pylist()[0]
    >>> row["status"], round(row["estimate"], 1)
    ('ok', 0.6)
    """
    tables = list(
        filter(None, (job.output, job.curves, *(task.settings.get("output") for task in job.tasks)))
    )
    for table in tables:
        require_writable(table, job.source)
    if job.report:
        require_page(job.report)
    for path in () if overwrite else filter(None, (*tables, job.report)):
        require_replaceable(path)
    with (
        connect(job.source, model=job.model, confined=True, **job.limits) as database,
        database.backend.workspace(),
    ):
        stamp = {"model_hash": _hash(database), "version": __version__, "format_version": FORMAT_VERSION}
        outcomes: dict[str, Outcome] = dict(_answers(database, [t for t in job.tasks if t.kind == "effect"]))
        outcomes |= {task.name: _other(database, task, stamp) for task in job.tasks if task.kind != "effect"}
    rows = [{**row, **stamp} for task in job.tasks for row in _rows(task, outcomes[task.name])]
    results = pa.Table.from_pylist(rows, SCHEMA)
    write_file(SCHEMA, results.to_batches(), job.output)
    if job.curves:
        points = [
            {**point, **_asked(task), **stamp}
            for task in job.tasks
            if isinstance(outcome := outcomes[task.name], Effect)
            for point in group_curves(outcome)
        ]
        write_file(CURVES, pa.Table.from_pylist(points, CURVES).to_batches(), job.curves)
    if job.report:
        from causaldb.report.page import Answer, job_report

        job_report([Answer(task.name, task.question, outcomes[task.name]) for task in job.tasks], job.report)
    return results


def _hash(database: Database) -> str:
    """Of the model as causaldb writes it, so that comments and spacing do not count."""
    return hashlib.sha256(str(database.model).encode()).hexdigest()


def _answers(database: Database, tasks: Sequence[Task]) -> Iterator[tuple[str, Effect | Exception]]:
    alike: dict[str, list[Task]] = {}
    for task in tasks:
        alike.setdefault(repr(task.options), []).append(task)
    for group in alike.values():
        yield from zip((task.name for task in group), _together(database, group), strict=True)


def _together(database: Database, tasks: Sequence[Task]) -> Sequence[Effect | Exception]:
    try:
        return database.effects([task.question for task in tasks], **tasks[0].options)
    except Exception as error:  # Whatever went wrong with one question, the others still get their answers.
        return (
            [error] if len(tasks) == 1 else [each for task in tasks for each in _together(database, [task])]
        )


def _other(database: Database, task: Task, stamp: Mapping[str, Any]) -> Outcome:
    """For unit effects, which go to a file of their own, the results hold their ranking."""
    options = dict(task.options)
    try:
        if task.kind == "scorecard":
            return database.scorecard(task.question, **options)
        if task.kind == "policy":
            return database.policy(task.question, **task.settings, **options)
        with targeting(database, task.question, **options) as fitted:
            ranking, effects = fitted.ranking(task.settings.get("quantiles", 5)), fitted.unit_effects()
            marks = {**stamp, "seed": options["random_state"]}
            shown = [
                *trees.columns(effects.named_selects).items(),
                *((n, exp.convert(marks[n])) for n in _STAMP),
            ]
            with database.backend.stream(trees.select(distinctly_named(shown), effects)) as (schema, rows):
                write_file(schema, rows, task.settings["output"])
        return ranking
    except Exception as error:  # As for an effect.
        return error


def _asked(task: Task) -> dict[str, Any]:
    asked = {"name": task.name, "question": task.question, "seed": task.options["random_state"]}
    return asked | {name: task.options.get(name, getattr(Options, name)) for name in ("estimator", "target")}


def _rows(task: Task, outcome: Outcome) -> list[dict[str, Any]]:
    asked = _asked(task)
    if not isinstance(outcome, Exception):
        rows = outcome.tidy().to_pylist()
        return [{**row, **asked, "status": "failed" if row.get("error") else "ok"} for row in rows]
    status = "not identifiable" if isinstance(outcome, NotIdentifiable) else "failed"
    return [
        {**asked, "status": status, "error": str(outcome) if isinstance(outcome, Error) else repr(outcome)}
    ]
