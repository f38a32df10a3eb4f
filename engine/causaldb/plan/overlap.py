"""Whether two sets of rows of one table can share a row, as spending before an experiment and after it cannot."""

from dataclasses import replace

from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.edges import Cause, digraph
from causaldb.plan.order import Order
from causaldb.plan.route import describe, is_to_one


def are_disjoint(model: Model, first: Pattern, second: Pattern) -> bool:
    """Whether no row is at the tail of both patterns, from one head."""
    order = Order(model)
    order.assume(second, tail=order.assume(first)[first.tail])
    return order.is_impossible


def _never_reaches(model: Model, rule: Pattern, rows: Pattern) -> bool:
    """Whether a rule for rows has conditions that no row at the tail of another pattern meets."""
    order = Order(model)
    order.assume(rule, head=order.assume(rows)[rows.tail])
    return order.is_impossible


def with_disjoint_rows_apart(
    model: Model,
    edges: list[Cause],
    attributes: dict[str, Attribute],
    treatment: Attribute,
    responses: list[Attribute],
) -> list[Cause]:
    """The rows that a rule or an aggregate reads get their own node, if some rule for their column is not about them.

    A rule is not, if its conditions exclude them, or if it would close a cycle and the response is made of other rows.
    """
    readers: dict[tuple[str, Pattern], list[Cause]] = {}
    for edge in edges:
        rows = edge.pattern if edge.rule and not edge.is_condition else None
        if rows and rows.conditions and not is_to_one(model.schema, (rows,)):
            readers.setdefault((edge.cause, rows), []).append(edge)
    answering = [
        rows
        for (_, rows), some in readers.items()
        if any(e.defines and attributes.get(e.effect) in responses for e in some)
    ]
    apart = list(edges)
    for (cause, rows), some in readers.items():
        columns = [cause]
        for name in columns:
            columns += sorted(
                {e.cause for e in edges if e.effect == name and e.defines and not e.rule} - {*columns}
            )
        stated = {e: e.rule for e in edges if e.effect in columns and e.rule and not e.rule.aggregate}
        if (
            not stated
            or rows in answering
            or not attributes.keys() >= {*columns}
            or treatment in map(attributes.get, columns)
        ):
            continue
        excluded = {e for e, rule in stated.items() if _never_reaches(model, rule.pattern, rows)}
        alike = [
            each
            for each in answering
            if (each.head_class, each.tail_class) == (rows.head_class, rows.tail_class)
        ]
        if alike and all(are_disjoint(model, rows, other) for other in alike):
            effects = {e.effect for e in some}
            later = digraph([e for e in edges if e.effect not in columns], effects).descendants(effects)
            # What one line says of the treatment is about the same rows as what it says of the other causes.
            lines = {rule.line for e, rule in stated.items() if e.cause in later} - {None}
            excluded |= {
                e
                for e, rule in stated.items()
                if e.cause in later or (rule.line in lines and rule.cause == treatment)
            }
        if not excluded:
            continue
        names = {column: f"{column} ({describe(model.schema, (rows,))})" for column in columns}
        is_summed = all(e.defines for e in some)
        attributes |= {
            name: replace(attributes[old], latent=attributes[old].latent or is_summed)
            for old, name in names.items()
        }
        apart = [e._replace(cause=names[cause]) if e in some else e for e in apart]
        # Earlier rows are like later ones in ways that the rules need not name.
        apart += [Cause(name, column, None) for column, name in names.items()]
        apart += [
            e._replace(cause=names.get(e.cause, e.cause) if e.defines else e.cause, effect=names[e.effect])
            for e in edges
            if e.effect in names and e not in excluded
        ]
    return apart
