"""Everything that a model lets an attribute read: causes, the attributes in conditions, and formulas."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from sqlglot import exp

from causaldb.errors import Error
from causaldb.graph import Graph, strong_components
from causaldb.lifted.arc import Route, chain, path_route
from causaldb.lifted.matching import Walk
from causaldb.lifted.overlap import shortcuts, without_stopovers
from causaldb.model.model import Model
from causaldb.model.path import Dependency, Path, RelationalVariable, Stop
from causaldb.model.pattern import Item, Pattern, position
from causaldb.model.schema import Attribute, Schema
from causaldb.model.traversal import turned


@dataclass(frozen=True, eq=False)
class Influence:
    """`effect`, of the pattern's head, may depend on `cause`, of the items at its tail."""

    schema: Schema
    effect: Attribute
    cause: Attribute
    pattern: Pattern
    path: Path | None = None

    @cached_property
    def up(self) -> Walk:
        return Walk(self.schema, self.pattern)

    @cached_property
    def down(self) -> Walk:
        return Walk(self.schema, self.pattern, self.pattern.tail)

    @cached_property
    def routes(self) -> tuple[Route, ...]:
        """One of these leads from an effect's item to each of its causes."""
        if self.path is not None:
            return (without_stopovers(path_route(self.schema, self.path)),)
        apart = (0, self.pattern.tail) in self.pattern.distinct
        return tuple(route for route in shortcuts(chain(self.schema, self.pattern)) if route or not apart)

    @property
    def dependency(self) -> Dependency | None:
        if self.path is None:
            return None
        return Dependency(RelationalVariable(self.path, self.cause.name), self.effect.name)

    @property
    def lag(self) -> int:
        return self.pattern.lag


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise Error(f"Expected a Model, such as Model.parse(text), but got a {type(model).__name__}.")
    model.require_resolved()


def influences(model: Model) -> tuple[Influence, ...]:
    """A condition decides which causes count, so whatever it reads is a cause too, however it turns out.

    An unoriented dependency is there both ways.
    """
    check_model(model)
    schema = model.schema
    distinct: dict[tuple[Attribute, Attribute, Pattern], Influence] = {}

    def add(effect: Attribute, cause: Attribute, pattern: Pattern, path: Path | None = None) -> None:
        distinct.setdefault((effect, cause, pattern), Influence(schema, effect, cause, pattern, path))

    doubted = [turned(rule.dependency, schema) for rule in model.unoriented if rule.dependency]
    for rule in (*model.rules, *model.unoriented, *Model.of(schema, doubted, model.semantics).rules):
        add(rule.effect, rule.cause, rule.pattern, rule.path)
        for at, read in conditioned_on(rule.pattern):
            add(rule.effect, read, replace(rule.pattern, tail=at, conditions=()))
    for attribute in schema.attributes:
        if attribute.expression is not None:
            for column in attribute.expression.find_all(exp.Column):
                owner = attribute.owner
                add(attribute, Attribute(owner, column.name), Pattern((Item(owner),)), Path((Stop(owner),)))
    return tuple(distinct.values())


def longest_route(among: Iterable[Influence]) -> int:
    return max((len(route) for each in among for route in each.routes), default=0)


def longest_lag(among: Iterable[Influence]) -> int:
    return max((item.lag for each in among for item in each.pattern.items), default=0)


def conditioned_on(pattern: Pattern) -> list[tuple[int, Attribute]]:
    """The attributes that a pattern's conditions read, each with its position."""
    columns = (column for condition in pattern.conditions for column in condition.find_all(exp.Column))
    return [(position(c), Attribute(pattern.items[position(c)].cls, c.name)) for c in columns]


def class_graph(schema: Schema, among: tuple[Influence, ...]) -> Graph:
    edges = [(str(influence.cause), str(influence.effect)) for influence in among]
    return Graph.of(map(str, schema.attributes), edges, kind="digraph", check=False)


def descendants(arrows: Collection[tuple[Attribute, Attribute]], start: Attribute) -> set[Attribute]:
    """An attribute, and all that some pairs of a cause and its effect lead to from it."""
    graph = Graph.of(str(start), [(str(cause), str(effect)) for cause, effect in arrows], kind="digraph")
    below = graph.descendants(str(start))
    return {start, *(effect for _, effect in arrows if str(effect) in below)}


def class_dependency_graph(model: Model) -> Graph:
    """An edge from one attribute to another wherever some item's value of the first is read by the second.

    Parameters
    ----------
    model
        The model.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> len(lifted.class_dependency_graph(model).directed)
    1
    """
    return class_graph(model.schema, influences(model))


def in_feedback(schema: Schema, among: tuple[Influence, ...]) -> tuple[Influence, ...]:
    """The influences that can lie on a cycle of a ground graph."""

    looping = _on_cycles(schema, among)
    # An attribute without time reads every step, so a cycle through it can undo a lag.
    if any(schema.is_timed(e.cause.owner) != schema.is_timed(e.effect.owner) for e in looping):
        return looping
    return _on_cycles(schema, tuple(each for each in looping if not each.lag))


def _on_cycles(schema: Schema, among: tuple[Influence, ...]) -> tuple[Influence, ...]:
    sorter: TopologicalSorter[Attribute] = TopologicalSorter()
    for each in among:
        sorter.add(each.effect, each.cause)
    try:
        sorter.prepare()
    except CycleError:
        part = {node: nodes for nodes in strong_components(class_graph(schema, among)) for node in nodes}
        return tuple(each for each in among if str(each.cause) in part[str(each.effect)])
    return ()
