"""An effect under a model with UNORIENTED rules: its answer under each way to direct them, and the one direction
that would narrow the range most."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import product

from causaldb.discover.effects import Case, PossibleEffects, most_settling
from causaldb.errors import Error, ModelError
from causaldb.estimate.result import Effect
from causaldb.independence.functional import Ends
from causaldb.independence.repairs import written
from causaldb.lifted.influence import descendants, influences
from causaldb.model import Attribute, Model, Rule, parse_question, turned
from causaldb.plan import make_plan
from causaldb.plan.refusals import Unoriented

MOST_BRANCHES = 7
"""Pairs of attributes that are tried both ways, which makes 2 ** 7 plans."""

_CAVEAT = "The intervals allow for no mistake in the rules."


def over_directions(
    model: Model, question: str, estimate: Callable[[Model], Effect], most: int
) -> PossibleEffects:
    asked = parse_question(question, model)
    try:
        make_plan(model, asked)
    except Unoriented as refusal:
        doubted = [rule for rule in refusal.rules if rule.cause != rule.effect]
        if not doubted:
            raise
    else:
        return PossibleEffects(question, {(): estimate(model)}, (_CAVEAT,))
    treatment, response = asked.treatment.in_graph, asked.response
    ways: dict[Ends, list[Rule]] = {}
    for rule in doubted:
        assert rule.dependency
        for each in (
            rule,
            *Model.of(model.schema, [turned(rule.dependency, model.schema)], model.semantics).rules,
        ):
            ways.setdefault((each.cause, each.effect), []).append(each)
    place = model.schema.attributes.index
    # The treatment's own causes decide what is adjusted for (Maathuis, Kalisch and Bühlmann 2009).
    pairs = sorted(
        (ends for ends in ways if place(ends[0]) < place(ends[1])),
        key=lambda ends: (treatment not in ends, response not in ends, *map(place, ends)),
    )
    stated = influences(replace(model, rules=(*model.rules, *asked.rules), unoriented=()))
    known = [(each.cause, each.effect) for each in stated if not each.lag and each.cause != each.effect]
    rest = tuple(rule for rule in model.unoriented if rule not in doubted)
    designs: dict[str | None, list[tuple[tuple[Ends, ...], Model]]] = {}
    refusals: list[Error] = []
    unanswered: set[Ends] = set()
    for chosen, arrows in _orientations(known, pairs, treatment, response):
        rules = tuple(rule for ends in arrows for rule in ways[ends])
        directed = replace(model, rules=model.rules + rules, unoriented=rest)
        # Where neither reaches the other, the plan allows for a direct effect, as it does in any model.
        is_reversed = not asked.lag and treatment in descendants([*known, *arrows], response)
        try:
            design = None if is_reversed else make_plan(directed, parse_question(question, directed)).design
        except Error as refusal:
            refusals.append(refusal)
            unanswered.update(chosen)
        else:
            designs.setdefault(design, []).append((chosen, directed))

    def named(ends: Ends) -> str:
        return "; ".join(written(model, rule) for rule in ways[ends])

    # A longer design adjusts for more, so even steps through them keep both extremes.
    ranked = sorted(designs, key=lambda design: (len(design or ""), design))
    steps = min(len(ranked), most)
    effects: dict[tuple[str, ...], Effect | None] = {}
    cases: list[Case] = []
    for design in (ranked[at * (len(ranked) - 1) // max(steps - 1, 1)] for at in range(steps)):
        (first, directed), *others = designs[design]
        try:
            effect = None if design is None else estimate(directed)
        except Error as refusal:
            refusals.append(refusal)
            unanswered.update(ends for chosen, _ in designs[design] for ends in chosen)
            continue
        shared = [ends for ends in first if all(ends in chosen for chosen, _ in others)]
        key = tuple(map(named, shared))
        effects[tuple(map(named, first)) if key in effects else key] = effect
        cases += [(frozenset(map(named, chosen)), effect) for chosen, _ in designs[design]]
    if refusals and not any(effects.values()):
        raise refusals[0]
    if not effects:
        raise ModelError(
            "The rules form a cycle however the UNORIENTED ones are directed. Remove one of them."
        )
    notes = [_CAVEAT]
    if refusals:
        notes.append(f"Some directions leave no answer, and are not in the range. {refusals[0]}")
    if is_cut := len(pairs) > MOST_BRANCHES or steps < len(ranked):
        notes.append(
            "There are too many ways to direct the rules for all to be tried, so the range may be wider."
        )
    choices = [(named(ends), named(ends[::-1])) for ends in pairs[:MOST_BRANCHES]]
    is_whole = not refusals and not is_cut
    settle, refused = most_settling(cases, choices), frozenset(map(named, unanswered))
    return PossibleEffects(question, effects, tuple(notes), settle, "with", is_whole, refused)


def _orientations(
    known: Sequence[Ends], pairs: Sequence[Ends], treatment: Attribute, response: Attribute
) -> Iterator[tuple[tuple[Ends, ...], list[Ends]]]:
    """Each acyclic choice for the first pairs, with directions for all the pairs that go with it."""
    for chosen in product(*((ends, ends[::-1]) for ends in pairs[:MOST_BRANCHES])):
        try:
            order = _order([*known, *chosen], pairs, treatment, response)
        except CycleError:
            continue
        yield chosen, [(a, b) if order[a] < order[b] else (b, a) for a, b in pairs]


def _order(
    arrows: Sequence[Ends], pairs: Sequence[Ends], treatment: Attribute, response: Attribute
) -> Mapping[Attribute, int]:
    """The response comes late, so that it is reached if it can be. Taking next what has the most neighbours
    behind it makes few new colliders (Tarjan and Yannakakis 1984)."""
    sorter = TopologicalSorter[Attribute]({end: () for ends in pairs for end in ends})
    for cause, effect in arrows:
        sorter.add(effect, cause)
    sorter.prepare()
    order: dict[Attribute, int] = {}
    ready: list[Attribute] = []

    def urgency(attribute: Attribute) -> tuple[bool, int, bool]:
        behind = sum(attribute in ends and not order.keys().isdisjoint(ends) for ends in pairs)
        return attribute != response, behind, attribute == treatment

    while sorter.is_active():
        ready += sorter.get_ready()
        ready.remove(first := max(ready, key=urgency))
        order[first] = len(order)
        sorter.done(first)
    return order
