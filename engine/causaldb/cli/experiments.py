"""The commands for experiments, and for whom to treat."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from causaldb.cli.commands import app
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
    show,
    write_rows,
)

if TYPE_CHECKING:
    from causaldb.estimate.experiments.scorecard import Scorecard
    from causaldb.estimate.targeting.policy import Policy
    from causaldb.estimate.targeting.ranking import Ranking


def _page(path: Path | None) -> Path | None:
    if path is not None:
        from causaldb.report.output import require_page

        require_page(path)
    return path


Report = Annotated[
    Path | None, Option(metavar="FILE", callback=_page, help="Also write a report, to an .html file.")
]


@app.command()
def scorecard(
    data: Data,
    question: Question,
    model: ModelFile = None,
    json: Json = False,
    report: Report = None,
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
    """Estimate every response by every arm, with lift and adjusted p-values."""
    options = effect_options(estimator, embedding, seed, cluster, extrapolate)
    with for_question(data, model, memory_limit, threads, spill, encoding) as database:
        _shown(database.scorecard(question, target=target, **options), json, report)


@app.command()
def unit_effects(
    data: Data,
    question: Question,
    model: ModelFile = None,
    output: RowsFile = None,
    json: JsonLines = False,
    ranking: Annotated[
        bool, Option("--ranking", help="Print the held-out gain by quantile instead.")
    ] = False,
    quantiles: Annotated[int, Option(help="How many the ranking has.")] = 5,
    report: Report = None,
    estimator: Estimator = "auto",
    embedding: Embedding = "auto",
    seed: Seed = 0,
    cluster: Cluster = None,
    extrapolate: Extrapolate = False,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Write each treated item's predicted effect, or show whether those rank the items."""
    from causaldb.batch.writing import require_writable
    from causaldb.database import targeting

    if ranking and output is not None:
        raise BadParameter("--ranking does not go with --output. To have both, add --report FILE.")
    if output is not None:
        require_writable(output, data)
    options = effect_options(estimator, embedding, seed, cluster, extrapolate)
    with (
        for_question(data, model, memory_limit, threads, spill, encoding) as database,
        targeting(database, question, **options) as fitted,
    ):
        if ranking:
            _shown(fitted.ranking(quantiles), json, report)
            return
        write_rows(database, fitted.unit_effects(), output, json)
        if report is not None:
            fitted.ranking(quantiles).report(report)
            note(f"Wrote {report}.")


@app.command()
def policy(
    data: Data,
    question: Question,
    model: ModelFile = None,
    json: Json = False,
    report: Report = None,
    cost: Annotated[float, Option(help="Of treating one item, in the response's units.")] = 0.0,
    budget: Annotated[float | None, Option(help="The largest share to treat, such as 0.2.")] = None,
    depth: Annotated[int, Option(help="The most conditions that one item must meet.")] = 2,
    minimize: Annotated[bool, Option("--minimize", help="Less of the response is better.")] = False,
    estimator: Estimator = "auto",
    embedding: Embedding = "auto",
    seed: Seed = 0,
    cluster: Cluster = None,
    extrapolate: Extrapolate = False,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Learn a short rule for whom to treat, and value it on held-out items."""
    options = effect_options(estimator, embedding, seed, cluster, extrapolate)
    with for_question(data, model, memory_limit, threads, spill, encoding) as database:
        _shown(database.policy(question, cost, budget, depth, minimize, **options), json, report)


def _shown(result: "Scorecard | Ranking | Policy", as_json: bool, report: Path | None) -> None:
    show(result, as_json)
    if report is not None:
        result.report(report)
        note(f"Wrote {report}.")
