"""Finds the detours that a model offers.

Each stage of a front door or an instrument is an adjusted effect in its own right. It goes through the
planner, so it holds for the items that are read, and not only for their attributes.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from causaldb import identify
from causaldb.errors import ModelError, NotIdentifiable
from causaldb.graph import Graph
from causaldb.model.model import Model
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.plan.class_graph import ClassGraph, node, sources
from causaldb.plan.detour import Counting, Detour, FrontDoor, Instrument, Passage
from causaldb.plan.plan import Covariate, Plan
from causaldb.plan.route import Route, extend, here, is_to_one, moves

MAX_INSTRUMENTS = 30
MAX_MEDIATORS = 12
"""How many are tried, nearest to the treatment first."""
_EVERYONE = "all the response units"
_SELECTION = "the selection of rows"


@dataclass(frozen=True)
class Blocked:
    """A question that no adjustment answers."""

    plan: Plan
    """With its exposures, and nothing adjusted for."""
    classes: ClassGraph
    t: str
    y: str
    selected: frozenset[str]
    hidden: frozenset[str]
    adjusted: Callable[[Model, Question], Plan]
    """Plans another question, by adjustment alone."""

    def stage(self, model: Model, question: Question) -> Plan | None:
        try:
            found = self.adjusted(model, replace(question, rules=()))
        except (NotIdentifiable, ModelError):
            return None
        return found if found.exposures else None

    def about(self, name: str) -> Question:
        """The question, with another node as its treatment."""
        attribute, model = self.classes.attributes[name], self.plan.model
        back = next(
            at for at in range(len(self.classes.attributes) + 1) if node(model, attribute, at) == name
        )
        return replace(self.plan.question, treatment=attribute, lag=back, levels=None)


def detoured(blocked: Blocked, refusal: NotIdentifiable) -> Plan:
    """The plan with its detours, in the order in which to try them. Raises the refusal if there are none."""
    product, counting = _front_door(blocked), by_formula(blocked)
    found: list[Detour | None] = [product, counting]
    if product and counting:
        counting = replace(counting, route=product.route, through=product.through)
        read = [blocked.plan.treatment, *(c.attribute for c in counting.covariates)]
        # Counts assume nothing of the effects' shape, so they come first wherever they may be possible.
        is_discrete = all(a and (a.kind != "real" or a.category) for a in read)
        found = [counting, product] if is_discrete else [product, counting]
    detours = (*filter(None, found), *_instruments(blocked))
    if not detours:
        raise refusal
    question = blocked.plan.question
    for clause in [f"AMONG {question.among}"] if question.among else question.clauses:
        raise NotIdentifiable(
            f"{refusal} A question with {clause} needs an adjustment. Without it, {detours[0]} gives the effect for "
            f"{detours[0].whom}.",
            path=refusal.path,
            measure=refusal.measure,
        )
    return following(blocked.plan, *detours)


def following(plan: Plan, *detours: Detour) -> Plan:
    return replace(plan, detours=detours, covariates=detours[0].covariates, causes=())


def _read_by(stages: Sequence[Plan], treatment: Attribute | None = None) -> tuple[Covariate, ...]:
    """The stages' treatments, and what they adjust for. `treatment` is the question's own."""
    found = [Covariate(route, s.treatment, "detour") for s in stages for route in s.exposures]
    found += [c for stage in stages for c in stage.covariates if not treatment or c.attribute != treatment]
    return tuple(dict.fromkeys(found))


def _front_door(blocked: Blocked) -> FrontDoor | None:
    """Mediators that lie on every causal path, each with an adjustment on both sides."""
    graph, t, y, plan = blocked.classes.graph, blocked.t, blocked.y, blocked.plan
    between = (graph.descendants(t) & graph.ancestors(y)) - {t, y} - blocked.hidden - blocked.classes.partial
    ordered = [name for name in graph.topological_order() if name in between][:MAX_MEDIATORS]

    def cuts(names: Collection[str]) -> bool:
        return y not in graph.descendants(t, avoiding=frozenset(names))

    if not cuts(ordered):
        return None
    passages = {name: found for name in ordered if (found := _passage(blocked, name))}
    if not cuts(passages):
        return None
    chosen = next(([name] for name in passages if cuts([name])), list(passages))
    for name in reversed(chosen.copy()):
        if cuts(set(chosen) - {name}):
            chosen.remove(name)
    is_linked = any(other in graph.descendants(name) for name in chosen for other in chosen if other != name)
    for name in chosen if is_linked else ():
        # Whatever one of them adjusts for is held fixed for all, so its own effect must be counted too.
        held = {c.attribute for c in passages[name].onward.covariates}
        chosen += [n for n in ordered if blocked.classes.attributes[n] in held and n not in chosen]
        if not set(chosen) <= passages.keys():
            return None
    names, used = " and ".join(chosen), tuple(passages[name] for name in chosen)
    used = tuple(_holding_others(passage, used) for passage in used) if is_linked else used
    assumptions = [f"{t} acts on {y} only through {names}, which the unrecorded causes do not touch."]
    method = f"the effect of {t} on where {names} lies on the curve of {y} in it, fitted with {t} held fixed"
    if not all(passage.is_own for passage in used):
        method = f"the effect of {t} on {names}, times the effect of {names} on {y} with {t} held fixed"
        assumptions += [
            f"{t} shifts {names} by an amount that is unrelated to how much {names} matters to each unit.",
            f"{y} is at most quadratic in {names}.",
        ]
    if (len(chosen) > 1 and not all(passage.is_own for passage in used)) or any(
        passage.onward.peers for passage in used
    ):
        assumptions.append(f"The effects of the linked items' {names} add up.")
    return FrontDoor(
        "front door",
        tuple(chosen),
        method,
        _EVERYONE,
        tuple(assumptions),
        _read_by([passage.onward for passage in used], plan.treatment.in_graph),
        used,
    )


def _holding_others(passage: Passage, every: Sequence[Passage]) -> Passage:
    """With the mediator's direct effect as its second stage, where mediators cause one another."""
    onward, others = passage.onward, [each.onward for each in every if each is not passage]
    held = [Covariate(route, plan.treatment, "confounder") for plan in others for route in plan.exposures]
    held += [c for plan in others for c in plan.covariates if c.attribute != onward.treatment]
    return replace(
        passage, onward=replace(onward, covariates=tuple(dict.fromkeys([*onward.covariates, *held])))
    )


def _passage(blocked: Blocked, name: str) -> Passage | None:
    plan, model, mediator = blocked.plan, blocked.plan.model, blocked.classes.attributes[name]
    if _is_made_of(model, mediator, plan.treatment.in_graph):
        return None
    onward = blocked.stage(model, replace(blocked.about(name), peers=None, versus=None, among=None))
    if onward is None:
        return None
    # A response that the mediator alone causes, through the same items as the real one.
    exposure = Attribute(plan.outcome.owner, f"exposure to {name}", "real")
    rules = [r if r != plan.rollup else replace(r, cause=exposure) for r in model.rules]
    for kind, route in enumerate(onward.exposures):
        way = route or (here(exposure.owner),)
        inner = [
            Attribute(hop.tail_class, f"{exposure.name} {kind}.{at}", latent=True)
            for at, hop in enumerate(way[:-1])
        ]
        rules += map(Rule, [exposure, *inner], [*inner, mediator], way)
    question = replace(plan.question, among=None)
    into = blocked.stage(
        replace(model, rules=tuple(rules)), question if plan.rollup else replace(question, response=exposure)
    )
    if into is None:
        return None
    return Passage(
        replace(into, question=question, model=model, outcome=plan.outcome, rollup=plan.rollup), onward
    )


def _is_made_of(model: Model, attribute: Attribute, other: Attribute) -> bool:
    return any(part == other or _is_made_of(model, part, other) for part in sources(model, attribute))


def by_formula(blocked: Blocked) -> Counting | None:
    """A formula in the attributes of which an outcome row has exactly one value."""
    plan, classes, t, y = blocked.plan, blocked.classes, blocked.t, blocked.y
    if plan.rollup or plan.peers or plan.question.peers:
        return None
    single = _single_items(blocked)
    seen = single.keys() - blocked.hidden
    joint = {node(plan.model, each.attribute, each.lag): each.attribute for each in plan.question.joint}
    if not seen >= {t, *joint}:
        return None
    # Among the rows selected, all that leads to the selection may be related in any way.
    tied = [(_SELECTION, name) for name in classes.graph.ancestors(blocked.selected)]
    nodes = {*classes.graph.nodes, _SELECTION}
    graph = Graph.of(nodes, directed=[*classes.graph.directed, *tied], latent=nodes - seen)
    try:
        formula = identify.formula(graph, [t, *joint], y)
    except (NotIdentifiable, ModelError):
        return None
    names = tuple(name for name in sorted(formula.variables) if name not in (t, y, *joint))
    owners = {classes.attributes[name].owner for name in single if moves(single[name])}
    return Counting(
        "formula",
        names,
        f"P({y} | do({', '.join([t, *joint])})) = {formula}",
        _EVERYONE,
        (
            "The rules leave out no arrow, as the formula rests on each one that is absent.",
            "Every combination of the formula's values can occur.",
        ),
        tuple(Covariate(single[n], joint.get(n, classes.attributes[n]), "detour") for n in (*joint, *names)),
        formula,
        t,
        y,
        (*joint, *names),
        tuple(sorted(owners)),
    )


def _single_items(blocked: Blocked) -> dict[str, Route]:
    """The nodes that bear on an outcome row through one item only."""
    classes, schema = blocked.classes, blocked.plan.model.schema
    routes: dict[str, set[Route | None]] = defaultdict(set)
    routes[blocked.y].add(())
    single = {}
    for name in reversed(classes.graph.topological_order()):
        ways = routes.get(name, set())
        way = next(iter(ways)) if len(ways) == 1 else None
        if way is not None and name in classes.attributes and is_to_one(schema, way):
            single[name] = way
        for edge in classes.into.get(name, ()) if ways else ():
            known = name in single and edge.pattern is not None
            routes[edge.cause].add(
                extend(schema, single[name], edge.pattern) if known and edge.pattern else None
            )
    return single


def _instruments(blocked: Blocked) -> list[Instrument]:
    graph, t, y = blocked.classes.graph, blocked.t, blocked.y
    found: dict[str, Plan] = {}
    bypassing = graph.ancestors(y, avoiding=frozenset([t]))
    causes = graph.ancestors(t) - blocked.hidden - blocked.classes.partial - bypassing - {t}
    for name in (name for name in reversed(graph.topological_order()) if name in causes):
        # One that acts only through a nearer instrument has nothing to add to it.
        if len(found) < MAX_INSTRUMENTS and t in graph.descendants(name, avoiding=frozenset(found)):
            reduced = blocked.stage(blocked.plan.model, _with_peers_of(blocked, blocked.about(name)))
            found |= {name: reduced} if reduced else {}
    found = found or dict(_conditional_instruments(blocked))
    return [_instrument(blocked, name, found[name]) for name in sorted(found)[:MAX_INSTRUMENTS]]


def _with_peers_of(blocked: Blocked, question: Question) -> Question:
    """WHEN speaks of the instrument's peers only if the treated units themselves carry it."""
    if question.treatment.owner == blocked.plan.treatment.owner:
        return replace(question, among=None)
    return replace(question, peers=None, versus=None, among=None)


def _conditional_instruments(blocked: Blocked) -> Iterator[tuple[str, Plan]]:
    """Among one item's attributes: a proxy for a cause of the treatment, or a cause with other, recorded, effects."""
    plan, classes, t, y = blocked.plan, blocked.classes, blocked.t, blocked.y
    edges = [edge for edges in classes.into.values() for edge in edges]
    if plan.rollup or any(edge.pattern != here(plan.outcome.owner) for edge in edges):
        return
    required = blocked.selected
    barred = (blocked.hidden | classes.graph.descendants(t)) - {t, y} - required
    graph = Graph.of(classes.graph.nodes, directed=classes.graph.directed, latent=barred)
    for z, given in identify.instruments(graph, t, y).items():
        if z in required or not identify.is_instrument(graph, z, t, y, given | required):
            continue
        arrows = [
            (t, z),
            (y, t),
            *((effect, cause) for effect in (z, t, y) for cause in sorted(given | required)),
        ]
        rules = [
            Rule(classes.attributes[effect], classes.attributes[cause], here(plan.outcome.owner))
            for effect, cause in arrows
        ]
        reduced = blocked.stage(
            replace(plan.model, rules=tuple(rules)), _with_peers_of(blocked, blocked.about(z))
        )
        if reduced:
            yield z, replace(reduced, model=plan.model)


def together(instruments: Sequence[Instrument]) -> Instrument:
    """Several that are combined into one estimate."""
    first, names = instruments[0], [each.through[0] for each in instruments]

    treatments = {each.reduced.treatment for each in instruments}
    read = [
        c
        for each in instruments
        for c in each.covariates
        if c.role == "detour" or c.attribute not in treatments
    ]
    return replace(
        first,
        through=tuple(names),
        method=first.method.replace(f"of {names[0]} on", f"of {' and '.join(names)} on"),
        whom=first.whom.removesuffix(names[0]) + " or ".join(names),
        assumptions=tuple(dict.fromkeys(line for each in instruments for line in each.assumptions)),
        covariates=tuple(dict.fromkeys(read)),
    )


def _instrument(blocked: Blocked, z: str, reduced: Plan) -> Instrument:
    t, y = blocked.t, blocked.y
    assumptions = [
        f"Given what is adjusted for, {z} bears on {y} only through {t}.",
        f"{z} moves every unit's {t} in the same direction, or not at all.",
    ]
    if blocked.plan.peers:
        assumptions.append(f"{y} is linear in each exposure to {t}.")
    if blocked.plan.question.levels:
        assumptions.append(f"If {t} takes more than two values, each step has the same effect.")
    return Instrument(
        "instrument",
        (z,),
        f"the effect of {z} on {y}, over the effect of {z} on {t}",
        f"the compliers: the units whose {t} is changed by {z}",
        tuple(assumptions),
        _read_by([reduced]),
        reduced,
    )
