"""Data fusion: an effect in the target population, from sources that each show a part of it.

Each district's Q is taken from one source, as in general transportability (Lee, Correa and Bareinboim 2020) and
recovery from selection (Correa, Tian and Bareinboim 2019). Where sources record different variables, this is
tried over several latent projections. What it leaves open goes to a search over do-calculus.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from causaldb.errors import NotIdentifiable
from causaldb.graph import Graph, separated
from causaldb.graph.classes import listed
from causaldb.identify import do_search
from causaldb.identify.algebra import probability, product, substituted, summed
from causaldb.identify.calculus import as_actions
from causaldb.identify.districts import descend, kernels, parts
from causaldb.identify.expression import ONE, Formula, Probability, variable
from causaldb.identify.sources import Regime, projected

MAX_PROJECTIONS = 200


@dataclass(frozen=True)
class Dataset:
    """A source, or a source reweighted by another. `term` writes one of its probabilities in the sources' own."""

    regime: Regime
    term: Callable[[Probability], Formula]


@dataclass(frozen=True)
class Missing:
    """A district whose Q no source gives."""

    district: frozenset[str]
    parents: frozenset[str]


def fuse(
    diagram: Graph,
    regimes: Sequence[Regime],
    x: frozenset[str],
    y: frozenset[str],
    z: frozenset[str],
    refusal: str,
) -> Formula:
    """P(y | do(x), z) in the target population. Raises NotIdentifiable with a message that opens `refusal`."""
    relevant = diagram.ancestors((y | z).union(*(regime.selection for regime in regimes)))
    recorded = frozenset().union(*(regime.recorded for regime in regimes))
    if unseen := sorted(y - recorded):
        raise NotIdentifiable(f"{refusal}: no source records {listed(unseen)}.", measure=unseen)
    for regime in regimes:
        is_asked = regime.experiment == x and y | z <= regime.seen
        if is_asked and separated(diagram.cut(into=x), y, regime.indicators, x | z):
            return probability(y, z, x, regime.number)

    variables = (recorded & relevant) | x | y | z
    datasets = [Dataset(regime, partial(replace, source=regime.number)) for regime in regimes]
    datasets += _reweighted(diagram, regimes, relevant)
    result = _by_districts(diagram, datasets, variables, x, y, z)
    if isinstance(result, Missing):
        obstacle = f"{refusal}: {_obstacle(diagram, regimes, result)}."
        sees_all = all(variables <= regime.recorded for regime in regimes)
        is_selected = any(regime.selection for regime in regimes)
        if sees_all and (not is_selected or (len(regimes) == 1 and not z and x)):
            raise NotIdentifiable(obstacle)  # In these cases the districts' algorithm is complete.
        try:
            derived = do_search.derive(diagram, regimes, variables, x, y, z)
        except do_search.TooLarge:
            raise NotIdentifiable(
                f"{obstacle} The search for another derivation stopped at its limit, so a formula may yet exist. "
                "Leave out variables and sources that cannot help, or group variables into clusters."
            ) from None
        if derived is None:
            raise NotIdentifiable(f"{obstacle} The rules of do-calculus lead to no other derivation.")
        result = derived
    return _averaged(result, result.free - x - y - z, regimes)


def _averaged(formula: Formula, idle: frozenset[str], regimes: Sequence[Regime]) -> Formula:
    """The value is the same whatever the idle symbols are, but in a sample each gives its own estimate."""
    if not idle:
        return formula
    for regime in regimes:
        if idle <= regime.seen and not regime.experiment:
            return summed(idle, product([formula, probability(idle, source=regime.number)]))
    return product([summed(idle, formula)], [summed(idle, ONE)])


def _reweighted(diagram: Graph, regimes: Sequence[Regime], relevant: frozenset[str]) -> Iterator[Dataset]:
    """P(w, t) = P_biased(w | t) P_other(t), where t has no bias in the other source, and w has none given t."""
    for biased in (regime for regime in regimes if regime.indicators):
        cut = diagram.cut(into=biased.experiment)
        for other in (regime for regime in regimes if regime != biased and not regime.experiment):
            shared = (biased.seen & other.seen & relevant) - diagram.descendants(biased.experiment)
            t = frozenset(v for v in shared if separated(diagram, v, other.indicators))
            given = t | biased.experiment
            w = frozenset(
                v for v in (biased.seen & relevant) - t if separated(cut, v, biased.indicators, given)
            )
            if t and w:
                yield Dataset(
                    Regime(0, t | w, biased.experiment), partial(_reweighted_term, biased, other, t)
                )


def _reweighted_term(biased: Regime, other: Regime, t: frozenset[str], term: Probability) -> Formula:
    def margin(symbols: tuple[str, ...]) -> Formula:
        own = {variable(symbol): symbol for symbol in symbols}
        weights = [own.get(name, name) for name in t]
        rest = probability(set(symbols).difference(weights), weights, term.do, biased.number)
        return summed(t.difference(own), product([rest, probability(weights, source=other.number)]))

    return product([margin(term.of + term.given)], [margin(term.given)])


def _by_districts(
    diagram: Graph,
    datasets: Sequence[Dataset],
    variables: frozenset[str],
    x: frozenset[str],
    y: frozenset[str],
    z: frozenset[str],
) -> Formula | Missing:
    """A district that no source gives may vanish once the variables that a source lacks are projected out."""
    graphs = [projected(diagram, each.regime.recorded | each.regime.selection) for each in datasets]

    @cache
    def factor(district: frozenset[str], parents: frozenset[str]) -> Formula | None:
        behind = diagram.ancestors(district, avoiding=parents)
        options = [
            substituted(formula, each.term)
            for each, g in zip(datasets, graphs, strict=True)
            if district <= each.regime.seen and parents <= each.regime.recorded
            if behind.isdisjoint(each.regime.population | each.regime.experiment)
            if (formula := _from_one_source(g, each.regime, district, parents)) is not None
        ]
        return min(options, key=lambda each: (len(each.free), each.size), default=None)

    failures: list[Missing] = []
    waiting, tried = deque([variables]), {variables}
    while waiting and len(failures) < MAX_PROJECTIONS:
        g = projected(diagram, kept := waiting.popleft())
        actions, conditions = as_actions(g, x, y, z)
        needed = g.ancestors(y | conditions, avoiding=actions)
        families = [(part, part.union(*map(g.parents, part)) - part) for part in parts(g, needed, "<->")]
        missing = next((Missing(*family) for family in families if factor(*family) is None), None)
        if missing is None:
            joint = summed(needed - y - conditions, product(factor(*family) or ONE for family in families))
            return product([joint], [summed(y, joint)]) if conditions else joint
        failures.append(missing)
        for each in datasets:
            fewer = kept - ((missing.district | missing.parents) - each.regime.recorded - x - y - z)
            if fewer not in tried:
                tried.add(fewer)
                waiting.append(fewer)
    return failures[0]


def _from_one_source(
    g: Graph, regime: Regime, district: frozenset[str], parents: frozenset[str]
) -> Formula | None:
    """P(district | do(parents)), on the source's own projection, which may have more variables between them."""
    needed = g.ancestors(district, avoiding=parents)
    inner = parts(g, needed, "<->")
    descents = [descend(g, part, regime.experiment, regime.selection) for part in inner]
    if any(descent.end != part for descent, part in zip(descents, inner, strict=True)):
        return None
    return summed(needed - district, kernels(g, descents))


def _obstacle(diagram: Graph, regimes: Sequence[Regime], missing: Missing) -> str:
    district, parents = missing.district, missing.parents
    behind = diagram.ancestors(district, avoiding=parents)

    def fault(regime: Regime) -> str:
        if unseen := (district | parents) - regime.recorded:
            return f"does not record {listed(sorted(unseen))}"
        if altered := behind & regime.experiment:
            return f"sets {listed(sorted(altered))}"
        if different := behind.intersection(v for node in regime.population for v in diagram.children(node)):
            return f"differs from the target population in {listed(sorted(different))}"
        unselected = replace(regime, selection=frozenset())
        if _from_one_source(projected(diagram, regime.recorded), unselected, district, parents) is not None:
            return "is distorted there by its selection"
        return "is confounded there by unrecorded causes"

    setting = f" | do({listed(sorted(parents))})" if parents else ""
    faults = "; ".join(f"source {regime.number} {fault(regime)}" for regime in regimes)
    return f"it needs P({listed(sorted(district))}{setting}) in the target population, and {faults}"
