"""A study's timeline: the stretch around time zero from which each covariate, and the response, is read."""

from typing import Literal, NamedTuple

from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.order import Order
from causaldb.plan.plan import Plan
from causaldb.plan.route import is_to_one
from causaldb.plan.time_zero import definitions, rows_date


class Window(NamedTuple):
    """From time zero, in days or in the data's own unit. An end is infinite where nothing bounds it."""

    name: str
    role: Literal["look-back", "follow-up"]
    start: float
    end: float


def timeline(plan: Plan) -> list[Window]:
    """Empty unless the treatment is dated."""
    zero, model, windows = plan.zero, plan.model, []
    if zero is None:
        return []

    def add(
        name: str, role: Literal["look-back", "follow-up"], pattern: Pattern, date: Attribute | None
    ) -> None:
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
            add(rule.effect.name, "look-back", rule.pattern, rows_date(model, rule))
    question = plan.question
    if question.horizon:
        windows.append(Window(question.response.name, "follow-up", 0, question.horizon.length))
    for rule in () if question.response.event else definitions(model, question.response):
        add(rule.effect.name, "follow-up", rule.pattern, rows_date(model, rule))
    return list(dict.fromkeys(w._replace(role="look-back") if w.end <= 0 else w for w in windows))
