"""The generating equations of a model on one skeleton, and the values that they give."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.errors import ModelError
from causaldb.graph import Graph, strong_components
from causaldb.model import Attribute, Item, Model, Pattern, Rule
from causaldb.model.expressions import table
from causaldb.simulation.causes import Causes, Sets
from causaldb.simulation.domains import Domain, Values
from causaldb.simulation.reach import Reach, fetch, follow, tested
from causaldb.simulation.skeleton import Indices, Items

Equation = Callable[[Causes], ArrayLike]


def generator(seed: int, *names: str) -> np.random.Generator:
    """A stream of its own for each name, so that adding to a model leaves the rest of its draws alone."""
    return np.random.default_rng([seed, *(zlib.crc32(name.casefold().encode()) for name in names)])


@dataclass
class World:
    """Holds every attribute's values. `values` starts with those of the key and time columns."""

    model: Model
    items: Mapping[str, Items]
    domains: dict[Attribute, Domain]
    values: dict[Attribute, Values]
    seed: int
    coefficients: Mapping[Rule, float]
    equations: Mapping[Attribute, Equation]
    spreads: Mapping[Attribute, float]
    inputs: dict[Attribute, list[Rule]] = field(default_factory=dict)
    """The rules that each attribute is made from. A computed one has a rule for each column."""
    _terms: dict[Rule, tuple[float, float]] = field(default_factory=dict)
    _reaches: dict[Pattern, Reach] = field(default_factory=dict)
    _draws: dict[Attribute, tuple[Values, Values]] = field(default_factory=dict)

    def generate(self) -> None:
        for attribute in self.model.schema.attributes:
            self.inputs.setdefault(
                attribute, [] if attribute in self.values else _inputs(self.model, attribute)
            )
        given = set(self.values)
        for group in _groups(self.model, self.inputs):
            if group[0] in given:
                continue
            size = {each: len(self.items[each.owner]) for each in group}
            self.values |= {each: np.full(size[each], np.nan) for each in group}
            rules = [rule for each in group for rule in self.inputs[each]]
            stale = [rule.pattern for rule in rules if any(each in size for each, _ in tested(rule.pattern))]
            looped = stale or any(rule.cause in size and rule.pattern.lag for rule in rules)
            for step in range(self.steps) if looped else [None]:
                for each in group:
                    chosen = (
                        np.flatnonzero(self.items[each.owner].steps == step)
                        if looped
                        else np.arange(size[each])
                    )
                    self.values[each][chosen] = self._factual(each, chosen, stale)
            for pattern in stale:
                self._reaches.pop(pattern, None)

    @property
    def steps(self) -> int:
        timed = (held.steps for held in self.items.values() if held.steps is not None)
        return 1 + max((int(steps.max(initial=0)) for steps in timed), default=0)

    def column(self, attribute: Attribute) -> pa.Array:
        return self.domains[attribute].decode(self.values[attribute])

    def reach(self, pattern: Pattern) -> Reach:
        if pattern not in self._reaches:
            self._reaches[pattern] = follow(self.model.schema, self.items, pattern, self.column)
        return self._reaches[pattern]

    def _factual(self, attribute: Attribute, items: Indices, stale: Sequence[Pattern]) -> Values:
        sets = {}
        for rule in self.inputs[attribute]:
            if rule.pattern in stale:
                self._reaches.pop(rule.pattern, None)
            owners, tails = self.reach(rule.pattern).expand(items)
            sets[rule] = Sets(len(items), owners, self.values[rule.cause][tails])
        return self.evaluate(attribute, items, sets)

    def evaluate(self, attribute: Attribute, items: Indices, sets: Mapping[Rule, Sets]) -> Values:
        """An attribute's equation for some items, which may repeat, given their causes' values."""
        if definition := next((rule for rule in sets if rule.aggregate), None):
            return self._aggregate(definition, sets[definition])
        domain = self.domains[attribute]
        if attribute.expression:
            columns = {rule.cause.name: self.domains[rule.cause].decode(sets[rule].values) for rule in sets}
            return domain.encode(_computed(attribute, attribute.expression, columns, len(items)))
        if attribute not in self._draws:
            rng, size = (
                generator(self.seed, attribute.owner, attribute.name),
                len(self.items[attribute.owner]),
            )
            self._draws[attribute] = rng.standard_normal(size), rng.random(size)
        noise, uniform = (draws[items] for draws in self._draws[attribute])
        if attribute in self.equations:
            result = np.asarray(self.equations[attribute](Causes(noise, uniform, sets, self._domain_of)))
            if result.shape not in ((), items.shape) or result.dtype.kind not in "biufUOM":
                raise ModelError(f"The equation of {attribute} must give one number or label for each item.")
            result = result.astype(np.int64) if result.dtype == bool else result
            return domain.encode(pa.array(np.broadcast_to(result, items.shape), from_pandas=True))
        total = sum((self._term(rule, each) for rule, each in sets.items()), np.zeros(len(items)))
        spread = self.spreads.get(attribute, 1.0)
        if levels := domain.levels():
            # An ordered logit, in which the labels are equally likely when the causes are at their centres.
            cuts = np.arange(1, len(levels)) / len(levels)
            return np.array(levels, float)[np.searchsorted(_logit(cuts), total - spread * _logit(uniform))]
        return domain.centre + total + spread * noise

    def _domain_of(self, rule: Rule) -> Domain:
        return self.domains[rule.cause]

    def _aggregate(self, rule: Rule, sets: Sets) -> Values:
        function, kind = str(rule.aggregate), self.domains[rule.cause].kind
        if kind == "text" and function != "COUNT":
            raise ModelError(f"{rule} aggregates labels, and a simulation can only COUNT those.")
        self.domains[rule.effect] = Domain(
            "integer" if function == "COUNT" else "time" if kind == "time" else "real"
        )
        return sets.reduce(function)

    def _term(self, rule: Rule, sets: Sets) -> Values:
        """A cause's part in the default equation. Its constants are fixed on first use, before any intervention."""
        means = sets.reduce("AVG")
        if rule not in self._terms:
            known = means[~np.isnan(means)]
            centre, scale = (
                (known.mean(), known.std() or 1.0) if len(known) else (self.domains[rule.cause].centre, 1.0)
            )
            siblings = self.inputs[rule.effect]
            if self.domains[rule.effect].levels():
                default = 0.8 / (scale * np.sqrt(len(siblings)))
            else:
                default = 0.5 / sum(each.pattern.lag > 0 for each in siblings) if rule.pattern.lag else 1.0
            self._terms[rule] = float(centre), self.coefficients.get(rule, float(default))
        centre, coefficient = self._terms[rule]
        return np.nan_to_num(coefficient * (means - centre))


def _logit(chance: Values) -> Values:
    return np.log(chance) - np.log1p(-chance)


def _computed(
    attribute: Attribute, expression: exp.Expr, columns: Mapping[str, pa.Array], size: int
) -> pa.Array:
    rows = pa.table({**columns, "#item": np.arange(size)})
    query = trees.select({"value": expression}, table("items")).order_by(trees.column("#item"))
    return fetch({"items": rows}, query, f"The expression of {attribute}")["value"].combine_chunks()


def _inputs(model: Model, attribute: Attribute) -> list[Rule]:
    if attribute.expression:
        names = dict.fromkeys(column.name for column in attribute.expression.find_all(exp.Column))
        itself = Pattern((Item(attribute.owner),))
        return [Rule(attribute, model.schema.attribute(attribute.owner, name), itself) for name in names]
    rules = [rule for rule in model.rules if rule.effect == attribute]
    return [rule for rule in rules if rule.aggregate] or rules


def _groups(model: Model, inputs: Mapping[Attribute, Sequence[Rule]]) -> Iterator[list[Attribute]]:
    """Attributes in an order that they can be made in. Those of one group feed each other from step to step."""
    edges = {
        effect: [edge for rule in rules for edge in ((rule.cause, rule.pattern.lag), *tested(rule.pattern))]
        for effect, rules in inputs.items()
    }
    names = {attribute: str(index) for index, attribute in enumerate(inputs)}
    arrows = [(names[cause], names[effect]) for effect, causes in edges.items() for cause, _ in causes]
    parts = strong_components(Graph.of(names.values(), arrows, kind="digraph")) if names else []
    part_of = {name: part for part in parts for name in part}
    group = {attribute: part_of[name] for attribute, name in names.items()}
    order = TopologicalSorter[frozenset[str]]()
    within: dict[frozenset[str], dict[Attribute, list[Attribute]]] = {}
    for effect, causes in edges.items():
        order.add(group[effect], *(group[cause] for cause, _ in causes if group[cause] != group[effect]))
        within.setdefault(group[effect], {})[effect] = [
            cause for cause, back in causes if group[cause] == group[effect] and not back
        ]
    for part in order.static_order():
        members = within[part]
        if len(members) > 1 and not all(model.schema.is_timed(each.owner) for each in members):
            raise _cycle(list(members))
        try:
            ordered = list(TopologicalSorter(members).static_order())
        except CycleError as error:
            raise _cycle(error.args[1][1:]) from None
        yield [model.schema.attribute(each.owner, each.name) for each in ordered]


def _cycle(attributes: Sequence[Attribute]) -> ModelError:
    return ModelError(
        f"The rules for {', '.join(map(str, attributes))} form a cycle, so there is no order to draw values in. "
        "Give their classes a TIME, and one of the causes a lag such as @-1."
    )
