"""The arguments that commands share, and the steps that they share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from typer import Argument, Option

from causaldb.errors import Error, printable

if TYPE_CHECKING:
    from sqlglot import exp

    from causaldb.database import Database

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder, file or glob of tables, a DuckDB or SQLite file, a postgresql:// URL or a Spark address.",
    ),
]
Question = Annotated[str, Argument(metavar="QUESTION", help="For example: 'Score[S] <= Prestige[A]?'")]
ModelFile = Annotated[
    Path | None, Option("--model", "-m", metavar="FILE", help="The model. By default, model.carl in DATA.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
RowsFile = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="A .parquet, .csv or .jsonl file.")
]
JsonLines = Annotated[bool, Option("--json", help="Print JSON Lines instead of CSV.")]
Seed = Annotated[int, Option("--seed", "--random-state", help="The seed of everything random.")]
Embedding = Annotated[str, Option(help="How a set of related values becomes columns.")]
Estimator = Annotated[str, Option(help="auto, aipw, regression, ipw, matching or stratification.")]
Cluster = Annotated[list[str] | None, Option(help="Cluster the errors by this; may be repeated.")]
Target = Annotated[str, Option(help="Whom the interval is for: the population, or the sample at hand.")]
Extrapolate = Annotated[bool, Option("--extrapolate", help="Allow exposures that no unit comes near.")]
MemoryLimit = Annotated[str | None, Option(help="The most memory for queries, such as 4GB.")]
Threads = Annotated[int | None, Option(min=1, help="Threads for queries. By default, one a core.")]
Spill = Annotated[Path | None, Option(metavar="FOLDER", help="Where work that outgrows memory goes.")]
Encoding = Annotated[str | None, Option(help="That of text files, such as cp1252. By default, UTF-8.")]


class Result(Protocol):
    def to_dict(self) -> Any: ...


def connected(
    data: str,
    model: Path | None,
    memory_limit: str | None = None,
    threads: int | None = None,
    spill: Path | None = None,
    encoding: str | None = None,
) -> "Database":
    from causaldb.database import connect

    return connect(
        data,
        model=model,
        memory_limit=memory_limit,
        threads=threads,
        spill=spill,
        encoding=encoding,
        confined=True,
    )


def for_question(data: str, model: Path | None, *limits: Any) -> "Database":
    """For a question. Without rules it would fail too, but on whichever name it first found missing."""
    from causaldb.database import find_model

    database = connected(data, model, *limits)
    if database.model.rules or database.model.unoriented:
        return database
    database.close()
    if file := find_model(model, data):
        raise Error(f"{file} has no rules yet. Add what causes what, such as: Outcome[A] <= Treatment[A]")
    raise Error("There is no model.carl with the data. Give --model FILE, or start one with causaldb init.")


def effect_options(
    estimator: str, embedding: str, seed: int, cluster: list[str] | None, extrapolate: bool
) -> dict[str, Any]:
    chosen = {"estimator": estimator, "embedding": embedding, "random_state": seed}
    return chosen | {"cluster": cluster or None, "extrapolate": extrapolate}


def require_new(model: Path | None) -> None:
    if model is not None and model.exists():
        raise Error(f"{model} exists, and may hold your rules. Choose another name, or delete it first.")


def show(result: Result, as_json: bool) -> None:
    if as_json:
        from causaldb.batch.writing import to_json

        print(to_json(result.to_dict(), indent=2))
    else:
        print(printable(str(result)))


def write_rows(database: "Database", query: "exp.Query", output: Path | None, as_json: bool) -> None:
    """Without a file, to standard output."""
    from causaldb.batch.writing import write, write_file

    with database.backend.stream(query) as (schema, rows):
        if output is None:
            write(schema, rows, sys.stdout.buffer, "jsonl" if as_json else "csv")
        else:
            write_file(schema, rows, output)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)
