"""`causaldb check` and `causaldb discover`: test a model against its data, or learn one from them."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from typer import Argument, BadParameter, Exit, Option

from causaldb.cli.commands import app
from causaldb.cli.options import (
    Cluster,
    Data,
    Encoding,
    Estimator,
    Extrapolate,
    Json,
    MemoryLimit,
    ModelFile,
    Seed,
    Spill,
    Threads,
    connected,
    for_question,
    note,
    require_new,
    show,
)
from causaldb.files import save

Flat = Literal["pc", "fci", "loci", "flow_pc"]
Method = Literal[Flat, "robust", "rpcd", "rcd", "rcd-light", "trcd"]
Required = Annotated[list[str] | None, Option(metavar="EDGE", help="Such as 'a -> b'.")]
Forbidden = Annotated[list[str] | None, Option(metavar="EDGE", help="'a -> b', or 'a -- b' for both ways.")]
Tiers = Annotated[list[str] | None, Option(metavar="A,B", help="Columns of one time; earliest first.")]
KnowledgeFile = Annotated[
    Path | None, Option(metavar="FILE", help="Background knowledge, in Tetrad's format.")
]
Context = Annotated[
    list[str] | None, Option(help="A column that says which site or experiment a row is from.")
]


def _known(
    require: Required, forbid: Forbidden, tier: Tiers, file: KnowledgeFile, context: Context
) -> dict[str, Any]:
    tiers = [[name.strip() for name in names.split(",")] for names in tier or ()]
    return {"required": require, "forbidden": forbid, "tiers": tiers, "knowledge": file, "context": context}


@app.command()
def check(
    data: Data,
    question: Annotated[
        str | None, Argument(metavar="[QUESTION]", help="Test only what its answer rests on.")
    ] = None,
    model: ModelFile = None,
    json: Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write the question's report, with this check.")
    ] = None,
    alpha: Annotated[float, Option(help="The chance that a true model fails.")] = 0.01,
    min_effect: Annotated[float, Option(help="Smaller departures are listed, and pass.")] = 0.05,
    hops: Annotated[int | None, Option(min=0, help="The longest path to try. By default, up to 4.")] = None,
    units: Annotated[
        int | None, Option(help="The most items of a class to test. By default, up to 20,000.")
    ] = None,
    require: Required = None,
    forbid: Forbidden = None,
    tier: Tiers = None,
    knowledge: KnowledgeFile = None,
    context: Context = None,
    estimator: Estimator = "auto",
    cluster: Cluster = None,
    extrapolate: Extrapolate = False,
    seed: Seed = 0,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Test the independences that the model implies, or that one answer rests on. Exit 1 if any fails."""
    from causaldb.report.output import require_page

    options: dict[str, Any] = {"alpha": alpha, "min_effect": min_effect, "hops": hops, "units": units}
    options |= {"random_state": seed} | _known(require, forbid, tier, knowledge, context)
    answering: dict[str, Any] = {
        "estimator": estimator,
        "cluster": cluster or None,
        "extrapolate": extrapolate,
    }
    if question is None and (report or cluster or extrapolate or estimator != "auto"):
        raise BadParameter("--report, --estimator, --cluster and --extrapolate need a QUESTION.")
    if report is not None:
        require_page(report)
    with (for_question if question else connected)(
        data, model, memory_limit, threads, spill, encoding
    ) as database:
        result = database.check(question, **options, **answering if question else {})
        show(result, json)
        if report is not None:
            result.report(report)
            note(f"Wrote {report}.")
    if not result.passed:
        raise Exit(1)


@app.command()
def discover(
    data: Data,
    table: Annotated[str | None, Option(help="Learn a graph from this table alone.")] = None,
    method: Annotated[
        Method | None,
        Option(help="By default pc for one table, robust for several. fci allows for hidden causes."),
    ] = None,
    model: ModelFile = None,
    hops: Annotated[int | None, Option(min=0, help="How far to look for causes. By default, 2.")] = None,
    lags: Annotated[int | None, Option(min=0, help="How many steps back to look.")] = None,
    cyclic: Annotated[bool, Option("--cyclic", help="Allow feedback between rules.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Take the model's schema, and not its rules.")] = False,
    min_effect: Annotated[float | None, Option(help="The least partial correlation of a rule.")] = None,
    alpha: Annotated[float, Option(help="The significance level of each test.")] = 0.01,
    test: Annotated[str, Option(help="The independence test.")] = "auto",
    rule: Annotated[str | None, Option(help="How v-structures are decided.")] = None,
    depth: Annotated[
        int | None, Option("--depth", "--order", min=0, help="The largest conditioning set.")
    ] = None,
    column: Annotated[list[str] | None, Option(help="Use only these columns; may be repeated.")] = None,
    category: Annotated[list[str] | None, Option(help="A column of numbers that are labels.")] = None,
    require: Required = None,
    forbid: Forbidden = None,
    tier: Tiers = None,
    knowledge: KnowledgeFile = None,
    context: Context = None,
    resamples: Annotated[int, Option(min=0, help="Repeat on this many halves of the rows.")] = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a model to edit.")
    ] = None,
    json: Json = False,
    seed: Seed = 0,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill: Spill = None,
    encoding: Encoding = None,
) -> None:
    """Learn a causal graph from a table, or rules from a database."""
    from contextlib import closing

    from causaldb.backends import open_source
    from causaldb.database import Database, find_model
    from causaldb.discover import Discovery, LearnedModel
    from causaldb.discover.learners import by_name

    if method == "loci" and rule is not None:
        raise BadParameter("--rule does not go with --method loci.")
    require_new(output)
    for_graphs = {
        "table": table,
        "rule": rule,
        "categories": category or None,
        "resamples": resamples or None,
    }
    for_rules = {"model": model, "hops": hops, "lags": lags, "min_effect": min_effect}
    for_rules |= {"cyclic": cyclic or None, "fresh": fresh or None}
    flat, relational = (
        {name: value for name, value in each.items() if value is not None} for each in (for_graphs, for_rules)
    )
    if method is not None:
        (flat if method in get_args(Flat) else relational)["method"] = method
    if flat and relational:
        one, other = (
            f"--{next(iter(each)).replace('_', '-').replace('ies', 'y')}" for each in (flat, relational)
        )
        raise BadParameter(f"That {one} is for the graph of one table, and {other} for rules. Leave one out.")
    options: dict[str, Any] = {"test": test, "random_state": seed} | _known(
        require, forbid, tier, knowledge, context
    )
    learned: Discovery | LearnedModel
    backend = open_source(
        data, memory_limit=memory_limit, threads=threads, spill=spill, encoding=encoding, confined=True
    )
    with closing(backend):
        if relational or (not flat and len(list(backend.tables())) > 1):
            options |= {name: value for name, value in relational.items() if name != "model"}
            database = Database(backend, find_model(model, data))
            learned = database.discover(alpha=alpha, depth=depth, attributes=column or None, **options)
        else:
            options |= for_graphs | {"resamples": resamples, "columns": column or None}
            learned = by_name(method or "pc", backend, alpha, depth, **options)
    if output is not None:
        text = learned.carl if isinstance(learned, LearnedModel) else learned.model_text
        save(output, text.encode())
        note(f"Wrote {output}. Settle the directions that it marks.")
    show(learned, json)
