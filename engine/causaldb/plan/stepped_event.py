"""An event of an item without time, under a course of its timed rows -> the same event of each of those rows."""

from dataclasses import replace

from sqlglot import exp

from causaldb.model.model import Model
from causaldb.model.pattern import Item, Link, Pattern, Step
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Event
from causaldb.plan.route import part, renumbered


def at_each_step(model: Model, question: Question) -> tuple[Model, Question]:
    """Unchanged, unless the treated rows have a foreign key to the event's item."""
    schema, response, cls = model.schema, question.response, question.treatment.owner
    ups = [
        Pattern(
            (Item(cls), Item(r.name), Item(response.owner)), 2, (Link(1, r.own, 0), Link(1, 1 - r.own, 2))
        )
        for r in schema.relationships
        if r.own in (0, 1)
        and r.own is not None
        and [r.participants[role].entity for role in (r.own, 1 - r.own)] == [cls, response.owner]
    ]
    if not (question.course and response.event) or schema.is_timed(response.owner) or len(ups) != 1:
        return model, question
    (up,), copies = ups, dict[Attribute, Attribute]()

    def copied(attribute: Attribute) -> Attribute:
        """The item's attribute, as one of each row."""
        if attribute not in copies:
            event = attribute.event and moved(attribute.event)
            name = attribute.name if attribute == response else str(attribute)
            while Attribute(cls, name) in schema.attributes:
                name += "'"
            copy = Attribute(cls, name, attribute.kind, is_date=attribute.is_date)
            copies[attribute] = replace(copy, event=event, expression=event.happened) if event else copy
        return copies[attribute]

    def tree(expression: exp.Expr) -> exp.Expr:
        def renamed(node: exp.Expr) -> exp.Expr:
            if not isinstance(node, exp.Column):
                return node
            read = model.attribute(response.owner, node.name)
            # An event may take the name of a column that it reads.
            column = replace(read, event=None, expression=None) if read == response else read
            plain = replace(column, name=f"{read.name} (column)") if read == response else read
            sources[copied(plain)] = column
            return exp.column(copied(plain).name, quoted=True)

        return expression.transform(renamed)

    def moved(event: Event) -> Event:
        seen, until = (each and tree(each) for each in (event.seen, event.until))
        return Event(tree(event.at), seen, until, tuple(map(tree, event.unless)))

    sources: dict[Attribute, Attribute] = {}
    event = copied(response)
    rules = [
        replace(rule, effect=event, pattern=_from_row(up, rule.pattern), path=None)
        if rule.effect == response
        else rule
        for rule in model.rules
    ]
    rules += [Rule(copy, source, up, "MAX") for copy, source in sources.items() if not copy.event]
    schema = replace(schema, attributes=(*schema.attributes, *copies.values()))
    return replace(model, schema=schema, rules=tuple(rules)), replace(
        question,
        response=event,
        selections=tuple(_from_row(up, each, is_read=False) for each in question.selections),
        by=tuple(replace(each, pattern=_from_row(up, each.pattern)) for each in question.by),
    )


def _from_row(up: Pattern, pattern: Pattern, *, is_read: bool = True) -> Pattern:
    """A cause or a condition among the item's rows is that of the row itself.

    To ask that the item have some such row would select those who lasted until then.
    """
    rows = [at for at, item in enumerate(pattern.items) if item.cls == up.head_class]
    if not rows:
        return _after(up, pattern)
    return part(pattern, rows[0], pattern.tail or rows[0] * (not is_read))


def _after(up: Pattern, pattern: Pattern) -> Pattern:
    new = [at + up.tail for at in range(len(pattern.items))]
    return replace(
        pattern,
        items=(*up.items, *pattern.items[1:]),
        tail=new[pattern.tail],
        links=(*up.links, *(Link(new[row], role, new[item]) for row, role, item in pattern.links)),
        steps=tuple(Step(new[a], new[b]) for a, b in pattern.steps),
        distinct=tuple((new[a], new[b]) for a, b in pattern.distinct),
        conditions=tuple(renumbered(each, new) for each in pattern.conditions),
    )
