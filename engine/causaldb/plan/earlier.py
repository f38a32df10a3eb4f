"""A plan with a lag, as seen from the treatment's own step, where those who later drop out still have a row."""

from dataclasses import replace

from causaldb.graph import open_path
from causaldb.model.pattern import Item, Link, Pattern, Step
from causaldb.model.schema import Schema
from causaldb.plan.class_graph import class_graph, node
from causaldb.plan.detour import Counting, Detour, FrontDoor, Instrument, Passage
from causaldb.plan.detours import following
from causaldb.plan.plan import Covariate, Plan
from causaldb.plan.route import Route, extend, lag, renumbered


def from_treatment_step(plan: Plan) -> Plan | None:
    """Without WHERE, BY and the covariates of later steps.

    None if the exposures follow links that are made later, or every detour reads a step other than the treatment's.
    """
    steps, moved = plan.question.lag, _moved(plan, plan.question.lag)
    detours = tuple(filter(None, (_moved_detour(plan.model.schema, each, steps) for each in plan.detours)))
    if moved is None or not plan.detours:
        return moved
    return following(moved, *detours) if detours else None


def _moved(plan: Plan, steps: int) -> Plan | None:
    schema = plan.model.schema
    exposures = [earlier(schema, route, steps) for route in plan.exposures]
    routes = [route for route in exposures if route is not None]
    is_apart = schema.is_timed(plan.treatment.owner) and plan.question.lag != steps
    if len(routes) < len(exposures) or is_apart:
        return None
    held = [each for each in plan.covariates if _is_known_by(schema, each, steps) or each.role == "selection"]
    covariates = [
        replace(each, route=route)
        for each in (*held, *_foreshadowed(plan, held, steps))
        if (route := earlier(schema, each.route, steps)) is not None
    ]
    own = None if plan.own is None else routes.pop(0)
    return replace(
        plan,
        question=replace(plan.question, lag=0, selections=(), by=()),
        own=own,
        peers=tuple(routes),
        unit_own=own,
        covariates=tuple(dict.fromkeys(covariates)),
        carriers=(),
    )


def _is_known_by(schema: Schema, covariate: Covariate, steps: int) -> bool:
    attribute = covariate.attribute
    return attribute is None or not schema.is_timed(attribute.owner) or lag(covariate.route) >= steps


def _foreshadowed(plan: Plan, held: list[Covariate], steps: int) -> list[Covariate]:
    """The covariates of later steps whose values at the treatment's step can be adjusted for in their place.

    A column that never changes seldom has a rule to say so, and may then be a confounder only by its later value.
    """
    model, later = plan.model, [each for each in plan.covariates if each not in held]
    if not later or plan.detours:
        return []
    asked = [plan.treatment, plan.outcome, *(each.attribute for each in later if each.attribute)]
    graph = class_graph(model, asked, steps, summed_over_time=False).graph
    t, y = node(model, plan.treatment, steps), node(model, plan.outcome)
    given = {node(model, each.attribute, lag(each.route)) for each in held if each.attribute}
    given, cut, found = given.intersection(graph.nodes), graph.cut(out_of=[t]), []
    for each in later:
        assert each.attribute is not None
        name = node(model, each.attribute, steps)
        if name == t or name in graph.descendants(t):
            continue
        if name not in graph.nodes or not open_path(cut, t, y, given | {name}):
            given |= {name}.intersection(graph.nodes)
            found.append(each)
    return found


def _moved_detour(schema: Schema, detour: Detour, steps: int) -> Detour | None:
    read = tuple(
        replace(each, route=route)
        for each in detour.covariates
        if _is_known_by(schema, each, steps) and (route := earlier(schema, each.route, steps)) is not None
    )
    match detour:
        case Instrument():
            reduced = _moved(detour.reduced, steps)
            return replace(detour, covariates=read, reduced=reduced) if reduced else None
        case FrontDoor():
            stages = [(_moved(each.into, steps), _moved(each.onward, steps)) for each in detour.passages]
            passages = tuple(Passage(into, onward) for into, onward in stages if into and onward)
            return (
                replace(detour, covariates=read, passages=passages) if len(passages) == len(stages) else None
            )
        case Counting() if len(read) == len(detour.covariates):
            return replace(detour, covariates=read)
    return None


def earlier(schema: Schema, route: Route, steps: int) -> Route | None:
    """The route from the same item some steps before. Foreign keys are taken to stay as they were then."""
    shortened: Route = ()
    for hop in route:
        if steps:
            later = (item.cls for item in hop.items if item.lag < steps and not schema.is_entity(item.cls))
            if any(schema.is_timed(cls) and schema.relationship(cls).own is None for cls in later):
                return None
            hop, steps = _merged(hop, steps), max(steps - lag((hop,)), 0)
        shortened = extend(schema, shortened, hop)
    return shortened


def _merged(hop: Pattern, steps: int) -> Pattern:
    """With fewer steps back. The two ends of a step that is left with none are one item."""
    lags = [max(item.lag - steps, 0) for item in hop.items]
    same = list(range(len(lags)))
    for step in (step for step in hop.steps if lags[step.later] == lags[step.earlier]):
        first, second = sorted(same[at] for at in step)
        same = [first if each == second else each for each in same]
    kept = sorted(set(same))
    new = [kept.index(each) for each in same]
    conditions = [renumbered(each, new) for each in hop.conditions]
    return replace(
        hop,
        items=tuple(Item(hop.items[at].cls, lags[at]) for at in kept),
        tail=new[hop.tail],
        links=tuple(sorted({Link(new[row], role, new[item]) for row, role, item in hop.links})),
        steps=tuple(Step(new[a], new[b]) for a, b in hop.steps if new[a] != new[b]),
        distinct=tuple(sorted({(min(new[a], new[b]), max(new[a], new[b])) for a, b in hop.distinct})),
        conditions=tuple(conditions),
    )
