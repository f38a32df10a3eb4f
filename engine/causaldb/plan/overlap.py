"""Whether two sets of rows of one table can share a row, as spending before an experiment and after it cannot."""

from dataclasses import replace

from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.edges import Cause, digraph
from causaldb.plan.order import Order
from causaldb.plan.route import is_to_one


def are_disjoint(model: Model, first: Pattern, second: Pattern) -> bool:
    """Whether no row is at the tail of both patterns, from one head."""
    order = Order(model)
    order.assume(second, tail=order.assume(first)[first.tail])
    return order.is_impossible


def _never_reaches(model: Model, rule: Pattern, aggregate: Pattern) -> bool:
    """Whether a rule for rows has conditions that no row under an aggregate meets."""
    order = Order(model)
    order.assume(rule, head=order.assume(aggregate)[aggregate.tail])
    return order.is_impossible


def with_disjoint_rows_apart(
    model: Model,
    edges: list[Cause],
    attributes: dict[str, Attribute],
    treatment: Attribute,
    responses: list[Attribute],
) -> list[Cause]:
    """The rows under an aggregate get a node of their own, if some rule for their column is not about them.

    A rule is not, if its conditions exclude them, or if the aggregate is among its causes and the response is made of
    other rows.
    """
    summed = [
        e
        for e in edges
        if e.defines
        and e.rule
        and e.pattern
        and e.pattern.conditions
        and not is_to_one(model.schema, (e.pattern,))
    ]
    apart = list(edges)
    for part in summed:
        assert part.pattern is not None and part.rule is not None
        columns = [part.cause]
        for name in columns:
            columns += sorted(
                {e.cause for e in edges if e.effect == name and e.defines and not e.rule} - {*columns}
            )
        stated = [e for e in edges if e.effect in columns and e.rule and not e.rule.aggregate]
        if not stated or part.rule.effect in responses or not attributes.keys() >= {*columns}:
            continue
        excluded = {e for e in stated if e.rule and _never_reaches(model, e.rule.pattern, part.pattern)}
        response = [e.pattern for e in summed if attributes.get(e.effect) in responses and e.pattern]
        alike = [
            p
            for p in response
            if (p.head_class, p.tail_class) == (part.pattern.head_class, part.pattern.tail_class)
        ]
        if alike and all(are_disjoint(model, part.pattern, other) for other in alike):
            later = digraph([e for e in edges if e.effect not in columns], [part.effect]).descendants(
                part.effect
            )
            lines = {e.rule.line for e in stated if e.rule and e.rule.line and e.cause in later}
            excluded |= {
                e
                for e in stated
                if e.cause in later
                or (e.rule and e.rule.line in lines and attributes.get(e.cause) == treatment)
            }
        if not excluded:
            continue
        names = {column: f"{column} under {part.effect}" for column in columns}
        attributes |= {name: replace(attributes[column], latent=True) for column, name in names.items()}
        apart[apart.index(part)] = part._replace(cause=names[part.cause])
        # Earlier rows are like later ones in ways that the rules need not name.
        apart += [Cause(name, column, None) for column, name in names.items()]
        apart += [
            e._replace(cause=names.get(e.cause, e.cause) if e.defines else e.cause, effect=names[e.effect])
            for e in edges
            if e.effect in names and e not in excluded
        ]
    return apart
