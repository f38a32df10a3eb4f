"""A plan with a lag, as seen from the treatment's own step, where those who later drop out still have a row."""

from dataclasses import replace

from sqlglot import exp

from causaldb.model.pattern import Item, Link, Pattern, Step, alias, position
from causaldb.model.schema import Schema
from causaldb.plan.plan import Plan
from causaldb.plan.route import Route, extend, is_timed, lag


def from_treatment_step(plan: Plan) -> Plan | None:
    """Without WHERE, BY and the covariates of later steps. None if the exposures follow links that are made later."""
    schema, steps = plan.model.schema, plan.question.lag
    exposures = [earlier(schema, route, steps) for route in plan.exposures]
    routes = [route for route in exposures if route is not None]
    if len(routes) < len(exposures):
        return None
    covariates = []
    for each in plan.covariates:
        is_lasting = each.attribute is None or not is_timed(schema, each.attribute.owner)
        route = earlier(schema, each.route, steps)
        if route is not None and (lag(each.route) >= steps or is_lasting or each.role == "selection"):
            covariates.append(replace(each, route=route))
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


def earlier(schema: Schema, route: Route, steps: int) -> Route | None:
    """The route from the same item some steps before. Foreign keys are taken to stay as they were then."""
    shortened: Route = ()
    for hop in route:
        if steps:
            later = (item.cls for item in hop.items if item.lag < steps and not schema.is_entity(item.cls))
            if any(is_timed(schema, cls) and schema.relationship(cls).own is None for cls in later):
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


def renumbered(condition: exp.Expr, new: list[int]) -> exp.Expr:
    """With each item at its `new` position."""
    return condition.transform(
        lambda node: (
            exp.column(node.name, alias(new[position(node)])) if isinstance(node, exp.Column) else node
        )
    )
