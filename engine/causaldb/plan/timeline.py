"""A study's timeline: the stretch around time zero from which each covariate, and the response, is read."""

from typing import Literal, NamedTuple

from causaldb.model.pattern import Pattern
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.plan.order import Order
from causaldb.plan.plan import Plan
from causaldb.plan.route import here, is_to_one
from causaldb.plan.time_zero import definitions, picked_date, rows_date

Role = Literal["look-back", "follow-up"]


class Window(NamedTuple):
    """From time zero, in days or in the data's own unit. An end is infinite where nothing bounds it."""

    name: str
    role: Role
    start: float
    end: float


def timeline(plan: Plan) -> list[Window]:
    """Empty unless the treatment is dated."""
    zero, model, windows = plan.zero, plan.model, []
    if zero is None:
        return []

    def add_aggregate(rule: Rule, role: Role) -> None:
        picked = picked_date(model, rule)
        pattern = here(rule.effect.owner) if picked else rule.pattern
        add(rule.effect.name, role, pattern, picked or rows_date(model, rule))

    def add(name: str, role: Role, pattern: Pattern, date: Attribute | None) -> None:
        order = Order(model)
        origin = zero.seen_from(order, pattern.head_class)
        if date and origin is not None:
            start, end = order.span(order.value(order.assume(pattern)[pattern.tail], date), origin)
            windows.extend([Window(name, role, start, end)] * (start < end))

    for covariate in plan.covariates:
        sets = [hop for hop in covariate.route if hop.tail and not is_to_one(model.schema, (hop,))]
        if covariate.attribute and sets:
            add(str(covariate.attribute), "look-back", sets[-1], covariate.date)
        for rule in definitions(model, covariate.attribute) if covariate.attribute and not sets else ():
            add_aggregate(rule, "look-back")
    question = plan.question
    if question.horizon:
        windows.append(Window(question.response.name, "follow-up", 0, question.horizon.length))
    for rule in () if question.response.event else definitions(model, question.response):
        add_aggregate(rule, "follow-up")
    return list(dict.fromkeys(w._replace(role="look-back") if w.end <= 0 else w for w in windows))
