"""The commands. Each imports the engine only when it runs, so that --help is instant."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option, Typer

from causaldb import __version__
from causaldb.cli.options import (
    Cluster,
    Data,
    Embedding,
    Encoding,
    Estimator,
    Extrapolate,
    Json,
    JsonLines,
    MemoryLimit,
    ModelFile,
    Question,
    RowsFile,
    Seed,
    Spill,
    Target,
    Threads,
    effect_options,
    for_question,
    note,
    require_new,
    show,
    write_rows,
)
from causaldb.errors import printable
from causaldb.files import save

Dialect = Literal["duckdb", "postgresql", "postgres", "spark", "bigquery", "snowflake"]

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"causaldb {__version__}")
        raise Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Causal analysis of relational databases."""


@app.command()
def effect(
    data: Data,
    question: Question,
    model: ModelFile = None,
    json: Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a report, to an .html file.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Also test what the answer rests on.")] = False,
    estimator: Estimator = "auto",
    embedding: Embedding = "auto",
    seed: Seed = 0,
    cluster: Cluster = None,
    extrapolate: Extrapolate = False,
    target: Target = "population",
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Estimate an effect, with its interval."""
    if report is not None:
        from causaldb.report.output import require_page

        require_page(report)
    with for_question(data, model, memory_limit, threads, spill, encoding) as database:
        options = effect_options(estimator, embedding, seed, cluster, extrapolate)
        checked = database.check(question, target=target, **options) if check else None
        result = (
            checked.effect
            if checked is not None and checked.effect
            else database.effect(question, target=target, **options)
        )
        show(result, json)
        if checked is not None:
            note(f"\n{checked}")
    if report is not None:
        (result if checked is None else checked).report(report)
        note(f"Wrote {report}.")


@app.command()
def refute(
    data: Data,
    question: Question,
    model: ModelFile = None,
    json: Json = False,
    negative_control: Annotated[
        list[str] | None, Option(help="A response that the treatment cannot affect; may be repeated.")
    ] = None,
    estimator: Estimator = "auto",
    embedding: Embedding = "auto",
    seed: Seed = 0,
    cluster: Cluster = None,
    extrapolate: Extrapolate = False,
    target: Target = "population",
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Try to break an effect with placebos, noise and subsets. Exit 1 if it breaks."""
    with for_question(data, model, memory_limit, threads, spill, encoding) as database:
        options = effect_options(estimator, embedding, seed, cluster, extrapolate)
        result = database.refute(question, negative_controls=negative_control or (), target=target, **options)
    show(result, json)
    if not result.passed:
        raise Exit(1)


@app.command()
def explain(
    data: Data,
    question: Question,
    model: ModelFile = None,
    json: Json = False,
    sql: Annotated[bool, Option("--sql", help="Print the query for the unit table instead.")] = False,
    dialect: Annotated[
        Dialect | None, Option(case_sensitive=False, help="Whose SQL. By default, DuckDB's.")
    ] = None,
    embedding: Embedding = "mean",
    encoding: Encoding = None,
) -> None:
    """Show how a question would be answered, and why."""
    if json and (sql or dialect):
        raise BadParameter("--json does not go with --sql or --dialect.")
    with for_question(data, model, None, None, None, encoding) as database:
        if sql or dialect:
            from causaldb.backends.dialects import translate
            from causaldb.backends.duck import DuckDBBackend

            query, backend = database.unit_query(question, embedding=embedding), database.backend
            print(
                backend.placed(query)
                if isinstance(backend, DuckDBBackend) and dialect is None
                else translate(query, dialect or "duckdb")
            )
        else:
            show(database.explain(question), json)


@app.command()
def table(
    data: Data,
    question: Question,
    model: ModelFile = None,
    output: RowsFile = None,
    json: JsonLines = False,
    embedding: Embedding = "mean",
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Write a question's unit table: one row for each response unit."""
    from causaldb.batch.writing import require_writable

    if output is not None:
        require_writable(output, data)
    with (
        for_question(data, model, memory_limit, threads, spill, encoding) as database,
        database.backend.workspace(),
    ):
        query = database.unit_query(question, embedding=embedding)
        write_rows(database, query, output, json)


@app.command()
def init(
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a new file instead of printing.")
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Write a starting model from the declared keys, or from names and values."""
    from contextlib import closing

    from causaldb.backends import open_source
    from causaldb.starter import starting_model

    require_new(output)
    with closing(open_source(data, encoding=encoding)) as backend:
        text = starting_model(backend)
    if output is None:
        print(printable(text), end="")
    else:
        save(output, text.encode())
        note(f"Wrote {output}. Check its guesses, then add your rules.")


@app.command()
def run(
    job: Annotated[Path, Argument(metavar="JOB", help="A TOML file: source, model, output, questions.")],
    overwrite: Annotated[
        bool, Option("--overwrite", "--force", help="Also replace files that causaldb did not write.")
    ] = False,
) -> None:
    """Answer a job's questions, and write one table of results."""
    from causaldb.batch import read_job, run_job

    settings = read_job(job)
    failed = [row for row in run_job(settings, overwrite=overwrite).to_pylist() if row["status"] != "ok"]
    for row in failed:
        note(f"Question {row['name']}, {row['question']}\n  {row['error']}")
    total = len(settings.tasks)
    answered = total - len({row["name"] for row in failed})
    note(f"Answered {answered} of {total} questions. The results are in {settings.output}.")
    if failed:
        raise Exit(3 if all(row["status"] == "not identifiable" for row in failed) else 1)


@app.command()
def sql(
    data: Data,
    script: Annotated[
        Path | None, Argument(metavar="[SCRIPT]", help="A file of SQL statements to run.")
    ] = None,
    command: Annotated[
        str | None, Option("--command", "-c", metavar="SQL", help="Statements to run.")
    ] = None,
    model: ModelFile = None,
    form: Annotated[
        Literal["table", "csv", "jsonl"], Option("--format", help="How rows are printed.")
    ] = "table",
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Run SQL with the causal functions loaded: a prompt, a script or -c."""
    from causaldb.backends.opening import limits_of
    from causaldb.cli.shell import Shell, read_script

    if script is not None and command is not None:
        raise BadParameter("Give a script or -c, not both.")
    if command is None and (script is not None or not sys.stdin.isatty()):
        command = read_script(script)
    with Shell.open(data, model, limits_of(memory_limit, threads, spill), form, encoding) as shell:
        shell.prompt() if command is None else shell.run(command)
