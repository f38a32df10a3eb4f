"""Responses under an intervention, found by rerunning only the equations between treatment and response.

Units may each have an intervention of their own, as peer conditions need. So items are rerun in scenarios:
a key is `scenario * (items in the class) + item`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from causaldb.errors import ModelError
from causaldb.model import Attribute, Question, Rule
from causaldb.simulation.causes import Sets
from causaldb.simulation.domains import Values
from causaldb.simulation.reach import Reach, tested
from causaldb.simulation.skeleton import Indices
from causaldb.simulation.world import World


class Node(NamedTuple):
    """An attribute, `back` steps before the response."""

    attribute: Attribute
    back: int


class Input(NamedTuple):
    """The items that a rule reaches. `sources` are their places among the keys of `node`, if it is rerun."""

    owners: Indices
    items: Indices
    node: Node | None
    sources: Indices


@dataclass(frozen=True)
class Intervention:
    world: World
    order: list[Node]
    """Causes first."""
    keys: Mapping[Node, Indices]
    inputs: Mapping[Node, Mapping[Rule, Input]]
    units: Indices
    """Each unit's place among the response's keys."""
    scenarios: Indices
    treated: Indices
    """With `scenarios`, in order: the items whose treatment has a directed path to a response there."""
    places: Mapping[Node, Indices]
    """For each of the treatment's keys, its place in `treated`, or -1 at a step that is left alone."""

    def responses(self, treatments: Values) -> Values:
        """Each unit's response when the items in `treated` are given these values."""
        world, values = self.world, dict[Node, Values]()
        for node in self.order:
            items = self.keys[node] % len(world.items[node.attribute.owner])
            if node in self.places:
                chosen = np.append(treatments, 0)[self.places[node]]
                values[node] = np.where(self.places[node] < 0, world.values[node.attribute][items], chosen)
                continue
            sets = {
                rule: Sets(
                    len(items),
                    each.owners,
                    values[each.node][each.sources] if each.node else world.values[rule.cause][each.items],
                )
                for rule, each in self.inputs[node].items()
            }
            values[node] = world.evaluate(node.attribute, items, sets) if len(items) else np.empty(0)
        return values[self.order[-1]][self.units]


def intervention(
    world: World, question: Question, units: Indices, scenarios: Indices, rows: Reach | None
) -> Intervention:
    """Units that share a scenario are at one step. `rows` replaces those under an aggregated response."""
    response, treatment = Node(question.response, 0), question.treatment
    unit_steps, treated_steps = (world.items[each.owner].steps for each in (question.response, treatment))
    stepped = unit_steps is not None and treated_steps is not None
    order, leaves = _between(world, question, stepped)

    def size(node: Node) -> int:
        return len(world.items[node.attribute.owner])

    wanted = {node: [np.empty(0, np.int64)] for node in order}
    wanted[response].append(scenarios * size(response) + units)
    keys, reached = {}, {}
    for node in reversed(order):
        keys[node] = np.unique(np.concatenate(wanted[node]))
        scenario, items = np.divmod(keys[node], size(node))
        for rule in () if node in leaves else world.inputs[node.attribute]:
            reach = rows if rows and node == response else world.reach(rule.pattern)
            owners, tails = reach.expand(items)
            cause = Node(rule.cause, node.back + rule.pattern.lag)
            reached[node, rule] = owners, tails, cause, scenario[owners] * size(cause) + tails
            if cause in wanted:
                wanted[cause].append(reached[node, rule][-1])
    inputs: dict[Node, dict[Rule, Input]] = {}
    for (node, rule), (owners, tails, cause, needed) in reached.items():
        sources = np.searchsorted(keys[cause], needed) if cause in keys else needed
        inputs.setdefault(node, {})[rule] = Input(owners, tails, cause if cause in keys else None, sources)
    count = len(world.items[treatment.owner])
    everyone = np.unique(np.concatenate([np.empty(0, np.int64), *(keys[leaf] for leaf in leaves)]))
    if unit_steps is not None and treated_steps is not None:
        step_of = np.zeros(int(scenarios.max(initial=0)) + 1, np.int64)
        step_of[scenarios] = unit_steps[units]
        everyone = everyone[treated_steps[everyone % count] == step_of[everyone // count] - question.lag]
    places = {
        leaf: np.where(np.isin(keys[leaf], everyone), np.searchsorted(everyone, keys[leaf]), -1)
        for leaf in leaves
    }
    placed = np.searchsorted(keys[response], scenarios * size(response) + units)
    inputs = {node: inputs.get(node, {}) for node in order}
    return Intervention(world, order, keys, inputs, placed, everyone // count, everyone % count, places)


def _between(world: World, question: Question, stepped: bool) -> tuple[list[Node], set[Node]]:
    """The nodes on directed paths from the treatment to the response, causes first, and the treatment's own."""
    response, furthest = Node(question.response, 0), question.lag if stepped else world.steps - 1
    causes: dict[Node, list[Node]] = {}
    tests: dict[Node, list[Node]] = {}
    waiting, leaves = [response], set()
    for node in waiting:
        if node in causes:
            continue
        if node.attribute == question.treatment and (node.back == question.lag or not stepped):
            leaves.add(node)
        rules = () if node in leaves else world.inputs[node.attribute]
        read = [Node(each, node.back + back) for rule in rules for each, back in tested(rule.pattern)]
        tests[node] = [each for each in read if each.back <= furthest]
        parents = [Node(rule.cause, node.back + rule.pattern.lag) for rule in rules]
        causes[node] = [each for each in parents if each.back <= furthest] + tests[node]
        waiting += causes[node]
    affected = dict.fromkeys(sorted(leaves))
    for node in TopologicalSorter(causes).static_order():
        if changed := [each for each in tests[node] if each in affected]:
            raise ModelError(
                f"A rule of {node.attribute} has a condition on {changed[0].attribute}, which "
                f"{question.treatment} affects. Make it a cause instead."
            )
        if node == response or any(each in affected for each in causes[node]):
            affected[node] = None
    schema = {each: each for each in world.inputs}
    return [Node(schema[node.attribute], node.back) for node in affected], leaves
