"""Relational d- and σ-separation: does an independence hold in every database that fits the model?"""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from causaldb.display import display
from causaldb.errors import Error, ModelError, did_you_mean
from causaldb.graph import reach
from causaldb.lifted.abstract import abstraction
from causaldb.lifted.candidates import check_count
from causaldb.lifted.construction import Construction
from causaldb.lifted.influence import (
    Influence,
    check_model,
    class_graph,
    conditioned_on,
    in_feedback,
    influences,
    longest_lag,
    longest_route,
)
from causaldb.lifted.proof import Prover
from causaldb.lifted.variable import Query, Variable
from causaldb.lifted.witness import Witness, random_witness
from causaldb.model import Model, parse_variable
from causaldb.model.path import RelationalVariable

Status = Literal["separated", "connected", "undecided"]
Written = str | RelationalVariable

BUDGET = 20_000
"""Items that the constructive search may lay. The random search draws one skeleton for each hundred."""


@dataclass(frozen=True)
class Separation:
    """True only when `status` is "separated". `proven` is False for an abstract ground graph's answer."""

    status: Status
    method: str
    reason: str
    witness: Witness | None = None
    proven: bool = True

    def __bool__(self) -> bool:
        return self.status == "separated"

    def _repr_html_(self) -> str | None:
        return display().html(self)

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}" + (f"\n{self.witness}" if self.witness else "")


def separated(
    model: Model,
    x: Written,
    y: Written,
    given: Written | Iterable[Written] = (),
    method: str = "auto",
    hops: int | None = None,
    *,
    budget: int = BUDGET,
    random_state: int = 0,
) -> Separation:
    """Whether two relational variables are separated from every base item, in every ground graph.

    Parameters
    ----------
    model : Model
        The model.
    x, y : str
        Relational variables of one perspective.
    given : str or collection of str
        Those conditioned on.
    method : str
        "auto", or one way of deciding, such as "variable", "agg" or "maier".
    hops : int, optional
        The longest path that those three keep track of. Under "auto" it can turn an answer into
        "undecided", but never into a wrong one.
    budget, random_state : int
        The effort and the seed of the search for a database with an open path.

    Returns
    -------
    Separation
        Its `status` is "separated", "connected" or "undecided".

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> lifted.separated(model, "[Person].Skill", "[Person, Wrote, Paper, Wrote, Person].Skill").status
    'separated'
    """
    check_model(model)
    model.require_oriented()
    if method not in METHODS:
        raise Error(
            f"There is no method {method!r}. Use {', '.join(METHODS)}.{did_you_mean(str(method), METHODS)}"
        )
    check_count("budget", budget)
    check_count("random_state", random_state)
    check_count("hops", 0 if hops is None else hops)
    search = _Search(model, _query(model, x, y, given), hops, budget, random.Random(int(random_state)))
    for attempt in METHODS[method]:
        if (answer := attempt(search)) is not None:
            return answer
    return Separation("undecided", method, _UNDECIDED[method], proven=False)


def _query(model: Model, x: Written, y: Written, given: Written | Iterable[Written]) -> Query:
    listed = [given] if isinstance(given, Written) or not isinstance(given, Iterable) else list(given)
    parsed = []
    for written in (x, y, *listed):
        if not isinstance(written, Written):
            raise ModelError(f"Expected a relational variable such as [A, AB, B].X, not {written!r}.")
        parsed.append(parse_variable(str(written), model.schema))
        if parsed[-1].path.perspective != parsed[0].path.perspective:
            raise ModelError(
                f"{parsed[0]} and {parsed[-1]} must start from the same class, their perspective."
            )
    first, second, *rest = (Variable(model, each) for each in (*parsed[:2], *sorted(set(parsed[2:]))))
    return Query(first, second, tuple(rest))


@dataclass(frozen=True)
class _Search:
    model: Model
    query: Query
    hops: int | None
    budget: int
    generator: random.Random

    @cached_property
    def among(self) -> tuple[Influence, ...]:
        return influences(self.model)

    @cached_property
    def kind(self) -> str:
        return "digraph" if in_feedback(self.model.schema, self.among) else "dag"

    @cached_property
    def worlds(self) -> list[tuple[Influence, ...]]:
        return list(dict.fromkeys(_able_to_hold_together(self.among)))


def _able_to_hold_together(among: tuple[Influence, ...]) -> Iterator[tuple[Influence, ...]]:
    """Sets of influences that a witness may use. Two conditions on one attribute may exclude each other."""
    reads = {each: {a for _, a in conditioned_on(each.pattern)} for each in among if each.pattern.conditions}
    if not reads:
        yield among
    for first in reads:
        kept = [first]
        for other in reads:
            if all(other.pattern == each.pattern or reads[other].isdisjoint(reads[each]) for each in kept):
                kept.append(other)
        yield tuple(each for each in among if each not in reads or each in kept)


def _by_class(search: _Search) -> Separation | None:
    x, y, *given = (str(variable.attribute) for variable in search.query.variables)
    if y in reach(class_graph(search.model.schema, search.among), [x], colliders=given, until=[y]).nodes:
        return None
    return Separation("separated", "class", f"no path of the class dependency graph can join {x} to {y}.")


def _by_variables(search: _Search) -> Separation | None:
    query = search.query
    hops = query.hops + 3 * longest_route(search.among) if search.hops is None else search.hops
    prover = Prover(
        search.model, search.among, query.perspective, hops, query.lags + longest_lag(search.among)
    )
    given = [prover.know(z) for z in query.given]
    for x, y in ((query.x, query.y), (query.y, query.x)):
        if prover.separates(prover.know(x), prover.know(y), given, prover.covered(x, query.given)):
            reason = f"every walk from {x.written} is blocked before it can reach {y.written}."
            return Separation("separated", "variable", reason)
    return None


def _by_construction(search: _Search, share: float = 1.0) -> Separation | None:
    for among in search.worlds:
        construction = Construction(search.model, among, search.query, search.kind)
        if witness := construction.run(int(search.budget * share / len(search.worlds))):
            return Separation(
                "connected", "constructive", "a database was built that has an open path.", witness
            )
        if construction.exhausted and among == search.among:
            return Separation("separated", "constructive", "every way to build an open path fails.")
    return None


def _by_sampling(search: _Search) -> Separation | None:
    tries = int(search.budget / 100 / len(search.worlds))
    for among in search.worlds:
        witness = random_witness(
            search.model.schema, search.query, among, search.kind, tries, search.generator
        )
        if witness:
            return Separation("connected", "random", "a random database has an open path.", witness)
    return None


def _by_abstraction(search: _Search, method: str) -> Separation:
    query = search.query
    hops = query.hops + longest_route(search.among) if search.hops is None else search.hops
    if hops < query.hops:
        raise Error(f"A variable has {query.hops} hops, so the graph needs hops={query.hops} or more.")
    lags = max(query.lags, longest_lag(search.among))
    graph = abstraction(search.model, search.among, query.perspective, hops, lags, revised=method == "agg")
    reason = f"so says the abstract ground graph of {hops} hops, which is no proof. method='auto' gives one."
    return Separation("separated" if graph.separates(query) else "connected", method, reason, proven=False)


METHODS: dict[str, tuple[Callable[[_Search], Separation | None], ...]] = {
    "auto": (
        _by_class,
        _by_variables,
        lambda search: _by_construction(search, 0.02),
        _by_sampling,
        _by_construction,
    ),
    "class": (_by_class,),
    "variable": (_by_variables,),
    "random": (_by_sampling,),
    "constructive": (_by_construction,),
    "agg": (lambda search: _by_abstraction(search, "agg"),),
    "maier": (lambda search: _by_abstraction(search, "maier"),),
}
_UNDECIDED = {
    "auto": "neither a proof nor a witness was found. A larger `budget` may find one.",
    "class": "the class dependency graph has a path that may be open.",
    "variable": "a walk over the relational variables may be open.",
    "random": "no random database had an open path, which proves nothing.",
    "constructive": "the search ended without a witness or a proof. A larger `budget` may find one.",
}
