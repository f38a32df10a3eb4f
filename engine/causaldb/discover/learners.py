"""PC, flowPC, LOCI and FCI: from one table, a test or an oracle to a graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias, TypedDict, Unpack, cast

import numpy as np

from causaldb.backends.waiting import ProgressBar
from causaldb.discover.adjacency import Adjacency, thin_out
from causaldb.discover.budget import Alpha, Budget, significance
from causaldb.discover.colliders import RULES, judge
from causaldb.discover.context import WithinContexts, determined, redundant, unseen_pairs
from causaldb.discover.model_text import Origin
from causaldb.discover.oracle import Oracle
from causaldb.discover.orientation import to_cpdag, to_pag
from causaldb.discover.parents import approximate, exhaust, spare_tests
from causaldb.discover.possible_dsep import thin_by_possible_dsep
from causaldb.discover.result import Discovery, Separators
from causaldb.discover.stability import halves, stability
from causaldb.errors import DataError, Error, did_you_mean
from causaldb.files import Location
from causaldb.graph import Graph
from causaldb.graph.classes import listed
from causaldb.graph.edges import Pair
from causaldb.independence.flat import MAX_COLUMNS, check_seed, prepare
from causaldb.independence.interface import IndependenceTest, OneByOne
from causaldb.independence.knowledge import Edges, Knowledge, Tiers, knowledge
from causaldb.independence.table import open_table, spelled

MAX_RESAMPLES = 10_000

PValue: TypeAlias = Callable[[str, str, tuple[str, ...]], float]


class Options(TypedDict, total=False):
    """What every learner takes. docs/discovery.md describes each."""

    test: str | PValue
    table: str | None
    columns: str | Iterable[str] | None
    categories: str | Iterable[str]
    required: Edges
    forbidden: Edges
    tiers: Tiers
    knowledge: Location | None
    context: str | Iterable[str]
    resamples: int
    random_state: int
    progress: bool | None


def pc(
    data: object,
    alpha: Alpha = 0.01,
    *,
    rule: str = "vote",
    depth: int | None = None,
    **options: Unpack[Options],
) -> Discovery:
    """The CPDAG of the variables, supposing that no common cause of two of them is hidden.

    Parameters
    ----------
    data : source or Graph
        One table of independent rows, a dict of arrays or a matrix. A `Graph` is an oracle.
    alpha : float, list of float or function
        The significance level, or one for each size of conditioning set.
    rule : str
        How a v-structure is decided: "vote", "max", "majority", "conservative" or "separator".
    depth : int, optional
        The largest conditioning set.
    test : str or function
        A method of `independence.test`, or a function `(x, y, given)` that returns a p-value.
    table, columns, categories : str or collection of str
        The table of a larger source, the columns to use, and the numbers that are labels.
    required, forbidden : str or list of pairs
        Edges, as `"a -> b"` or `[("a", "b")]`.
    tiers : list of lists of str
        Nothing causes a column of an earlier tier.
    knowledge : path
        A file of the same, in Tetrad's format.
    context : str or collection of str
        The columns that say which site or experiment a row came from.
    resamples, random_state : int
        How many random halves of the rows to search again, and their seed.
    progress : bool
        Whether to show progress. By default, only in a terminal or notebook.

    Returns
    -------
    Discovery
        The graph, with its evidence and notes.

    Examples
    --------
    >>> import numpy as np
    >>> from causaldb import discover
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> discover.pc({"a": a, "b": b, "c": a + b + noise}).graph.edges
    (('a', '->', 'c'), ('b', '->', 'c'))
    """
    return _discover(_Learner("pc", alpha, rule, depth), data, options)


def flow_pc(
    data: object,
    alpha: Alpha = 0.01,
    *,
    rule: str = "vote",
    depth: int | None = None,
    **options: Unpack[Options],
) -> Discovery:
    """The same CPDAG as `pc`. An oracle is asked fewer tests of high order; a sample is not.

    Parameters
    ----------
    data, alpha, rule, depth, **options
        As for `pc`.

    Returns
    -------
    Discovery
        The graph, with its evidence and notes.

    Examples
    --------
    >>> from causaldb import Graph, discover
    >>> truth = Graph.parse("dag { a -> c <- b ; c -> d }")
    >>> discover.flow_pc(truth).graph.directed
    (('a', 'c'), ('b', 'c'), ('c', 'd'))
    """
    return _discover(_Learner("flow_pc", alpha, rule, depth), data, options)


def loci(
    data: object, alpha: Alpha = 0.01, *, order: int = 1, exact: bool = True, **options: Unpack[Options]
) -> Discovery:
    """The graph of all edges that some DAG with the same independences of low order has.

    Parameters
    ----------
    data, alpha, **options
        As for `pc`.
    order : int
        The largest conditioning set whose independences count.
    exact : bool
        False uses only those that PC finds to that depth, and may keep more edges.

    Returns
    -------
    Discovery
        The graph, with its evidence and notes.

    Examples
    --------
    >>> from causaldb import Graph, discover
    >>> truth = Graph.parse("dag { a -> c <- b ; c -> d }")
    >>> discover.loci(truth, order=1).graph.parents("d")
    ('c',)
    """
    if order is None:
        raise Error("order must be a whole number, 0 or more. For no limit, use pc.")
    return _discover(_Learner("loci", alpha, "separator", order, exact), data, options)


def fci(
    data: object,
    alpha: Alpha = 0.01,
    *,
    rule: str = "majority",
    depth: int | None = None,
    selection: bool = True,
    **options: Unpack[Options],
) -> Discovery:
    """The PAG of the variables, which allows for hidden common causes and for selection.

    Parameters
    ----------
    data, alpha, rule, depth, **options
        As for `pc`.
    selection : bool
        False supposes that the rows were not selected.

    Returns
    -------
    Discovery
        The graph, with its evidence and notes.

    Examples
    --------
    >>> from causaldb import Graph, discover
    >>> truth = Graph.parse("dag { a -> c <- b ; c -> d }")
    >>> print(discover.fci(truth).graph)
    pag { a ; b ; c ; d ; c -> d ; a @-> c ; b @-> c }
    """
    return _discover(_Learner("fci", alpha, rule, depth, selection=selection), data, options)


def by_name(method: str, data: object, alpha: Alpha, depth: int | None, **options: Any) -> Discovery:
    """For the command line and SQL, where LOCI's order is its depth, and None is an option that was not given."""
    learners: dict[str, Callable[..., Discovery]] = {"pc": pc, "fci": fci, "loci": loci, "flow_pc": flow_pc}
    if method not in learners:
        raise Error(f"There is no method {method!r}. The methods are {', '.join(learners)}.")
    options["order" if method == "loci" else "depth"] = depth
    return learners[method](
        data, alpha, **{name: value for name, value in options.items() if value is not None}
    )


@dataclass(frozen=True)
class _Learner:
    method: str
    alpha: Alpha
    rule: str
    depth: int | None
    exhaustive: bool = False
    selection: bool = False

    def run(
        self,
        test: IndependenceTest[str],
        known: Knowledge,
        sampled: bool,
        watch: Callable[[], None],
        unseen: Sequence[Pair] = (),
    ) -> Discovery:
        test = WithinContexts(test, sorted(known.context)) if known.context else test
        budget, names = Budget(test, self.alpha, self.depth, watch, sampled), test.variables
        state, notes = Adjacency.complete(*known.masks(names), np.isin(names, sorted(known.context))), []
        state.drop(names, unseen)
        if unseen:
            notes.append(
                "These pairs never vary on the same rows"
                + " of one context" * bool(known.context)
                + ", so the data "
                f"cannot show an edge between them: {listed([f'{a} and {b}' for a, b in unseen], '; ')}."
            )
        if self.method == "loci":
            (exhaust if self.exhaustive else approximate)(budget, state)
        elif self.method == "fci":
            thin_out(budget, state, parents_only=False)
            if (order := thin_by_possible_dsep(budget, state)) is not None:
                notes.append(
                    f"Sets of {order} or more distant nodes were too many to try, so an edge may be false."
                )
        else:
            thin_out(budget, state, rule_out=None if self.method == "pc" else spare_tests)
        # Every rule gives one verdict when the tests are never wrong.
        triples = judge(budget, state, self.rule if sampled else "separator")
        orient = partial(to_pag, selection=self.selection) if self.method == "fci" else to_cpdag
        graph, tested, v_structures, conflicts, ambiguous = orient(names, state, triples)
        if not budget.reaches(deepest := max(budget.tests, default=0)):
            notes.append(
                f"To confirm incompatible pairs, some tests conditioned on up to {deepest} variables. They can only "
                f"keep an edge. pc with depth={self.depth} never conditions on more than {self.depth}."
            )
        if budget.untestable:
            notes.append(
                f"{budget.untestable:,} tests could not be run, for too few rows or because the conditions "
                "determine a variable. They removed no edge, so some edges may be false."
            )
        incompatible = tuple((names[a], names[b]) for a, b in np.argwhere(np.triu(state.incompatible)))
        return Discovery(
            graph,
            tested,
            self.method,
            budget.tests,
            Separators(names, state),
            v_structures,
            conflicts,
            ambiguous,
            incompatible,
            notes=tuple(notes),
        )


def _discover(learner: _Learner, data: object, options: Options) -> Discovery:
    options = cast(Options, {name: value for name, value in options.items() if value is not None})
    _check(learner, options)
    test, columns = options.get("test", "auto"), options.get("columns")
    resamples, seed = options.get("resamples", 0), options.get("random_state", 0)

    def known(names: Sequence[str]) -> Knowledge:
        stated = (options.get("required", ()), options.get("forbidden", ()), options.get("tiers", ()))
        return knowledge(names, *stated, options.get("knowledge"), options.get("context", ()))

    if ready := _ready_test(data, test, columns, options.get("table")):
        if resamples:
            raise Error("Resampling needs rows and one of the named tests. Leave out resamples=.")
        with _progress(options.get("progress"), 1) as watch:
            exact = isinstance(data, Graph)
            learnt = learner.run(ready, known(ready.variables), not exact, partial(watch, 0))
        origin = Origin() if exact or isinstance(data, list | tuple) else Origin(data, options.get("table"))
        return replace(learnt, test="oracle" if exact else "custom", origin=origin)
    with open_table(data, options.get("table")) as table:
        facts = known(table.columns)
        categories = tuple(
            dict.fromkeys([*spelled(options.get("categories", ()), table.columns), *sorted(facts.context)])
        )
        if columns is not None:
            columns = [*spelled(columns, table.columns), *facts.context]
        origin = Origin(data, options.get("table"), tuple(table.columns), categories)
        prepared = prepare(table, str(test), columns, categories, seed, context=facts.context)
        spare = dict.fromkeys(determined(prepared, facts), "is constant within each context")
        for name in redundant(prepared.test, spelled(options.get("context", ()), table.columns)):
            spare[name] = "repeats the other contexts"
        if spare:
            remarks = (f"The column {name} {reason}, and is left out." for name, reason in spare.items())
            notes, left_out = (*prepared.notes, *remarks), {**prepared.left_out, **spare}
            kept = prepared.reading.keys() - spare.keys()
            prepared = prepare(table, str(test), kept, categories, seed, context=facts.context)
            prepared = replace(prepared, left_out=left_out, notes=notes)
        for name in sorted({name for edge in facts.required for name in edge} - set(prepared.reading)):
            reason = prepared.left_out.get(name, "is not among columns=")
            raise DataError(f"A required edge names {name}, which {reason}.", column=name)
        for name in sorted(facts.context - set(prepared.reading)):
            if not prepared.left_out[name].startswith(("is constant", "repeats")):
                raise DataError(f"The context {name} {prepared.left_out[name]}.", column=name)
        tests = halves(prepared, resamples, seed) if resamples else ()
    with _progress(options.get("progress"), resamples) as watch:
        unseen = unseen_pairs(prepared, facts)
        learnt = learner.run(prepared.test, facts, True, partial(watch, 0), unseen)
        seen: Counter[tuple[str, str, str]] = Counter()
        for done, half in enumerate(tests):
            seen.update(learner.run(half, facts, True, partial(watch, done), unseen).graph.edges)
    return replace(
        learnt,
        test=prepared.method,
        rows=prepared.rows,
        left_out=prepared.left_out,
        notes=prepared.notes + learnt.notes,
        stability=stability(learnt.graph, seen, resamples) if resamples else (),
        origin=origin,
    )


def _ready_test(
    data: object, test: str | PValue, columns: str | Iterable[str] | None, table: str | None
) -> IndependenceTest[str] | None:
    """The test, where it is an oracle or the user's own. Its variables are sorted, so their order cannot matter."""
    names: Sequence[str]
    if isinstance(data, Graph):
        names = sorted(data.observed)
    elif not callable(test):
        return None
    elif isinstance(data, list | tuple):
        names = data
    else:
        with open_table(data, table) as rows:
            names = rows.columns
    names = Graph.of(names if columns is None else spelled(columns, names, "variable")).nodes
    if len(names) > MAX_COLUMNS:
        raise Error(
            f"There are {len(names):,} variables, and the limit is {MAX_COLUMNS:,}. Choose with columns=."
        )
    if isinstance(data, Graph):
        return Oracle(data, names)
    assert callable(test)
    return OneByOne(names, test)


def _check(learner: _Learner, options: Options) -> None:
    for name in sorted(options.keys() - Options.__optional_keys__):
        raise Error(f"{learner.method} has no option {name}.{did_you_mean(name, Options.__optional_keys__)}")
    if learner.rule not in RULES:
        raise Error(f"There is no rule {learner.rule!r}. The rules are {', '.join(RULES)}.")
    resamples = options.get("resamples", 0)
    if not isinstance(resamples, Integral) or not 0 <= resamples <= MAX_RESAMPLES:
        raise Error(f"resamples must be a whole number from 0 to {MAX_RESAMPLES:,}, not {resamples!r}.")
    significance(learner.alpha, 0)
    check_seed(options.get("random_state", 0))


@contextmanager
def _progress(wanted: bool | None, resamples: int) -> Iterator[Callable[[int], None]]:
    bar = ProgressBar(wanted)
    bar.start()
    try:
        yield lambda done: bar.show(100 * done / resamples if resamples > 1 else -1)
    finally:
        bar.stop()
