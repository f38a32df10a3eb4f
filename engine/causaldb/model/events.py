"""EVENT lines, added to a scope, and the horizon of a question about one."""

from dataclasses import replace

from sqlglot import exp

from causaldb.model.attributes import own_expression, owner_of, read_expression
from causaldb.model.dates import as_time, from_text
from causaldb.model.kinds import kind_at
from causaldb.model.question import Span
from causaldb.model.schema import Attribute, Event, Kind
from causaldb.model.scope import Scope
from causaldb.model.syntax import EventText, Sql
from causaldb.model.time_units import SECONDS_A_DAY
from causaldb.model.tokens import Token, quote, spell

_CLOCKS = {"time": "a date", "integer": "a number", "real": "a number"}


def declare_event(scope: Scope, written: EventText) -> None:
    """An event may take the name of a column that it reads, as in `EVENT Death AT dtime IF death = 1`."""
    name, owner = written.term.name, owner_of(scope, written.term)
    if not written.at or not (written.seen or written.until):
        raise name.error(
            f"An event says when it happened, and how long the others were followed: EVENT {written.term} AT time "
            f"IF status = 1, or EVENT {written.term} AT first_seen UNTIL last_visit."
        )
    read = {
        t.name.folded
        for part in written.parts
        for t in read_expression(scope, written.term, part)[1].values()
    }
    before = scope.find(owner, name.value)
    if name.folded in read:
        before = scope.attribute(owner, name)
    elif before and (before.kind or before in scope.places):
        raise name.error(
            f"{owner} already has {before.name}, which this event does not read. Give it another name."
        )
    if before and before.event:
        raise name.error(f"{before} is already an event.")
    attribute = scope.add(replace(before or Attribute(owner, name.value), event=Event(exp.null())))
    if name.folded not in read:
        scope.places[attribute] = name


def _part(scope: Scope, written: EventText, tokens: Sql) -> exp.Expr:
    """A clause's expression. Where a time is due, text holds ISO dates, and one time less another is in days."""
    tree, owner = own_expression(scope, written.term, tokens), owner_of(scope, written.term)
    if tokens is written.seen:
        return tree
    if isinstance(tree, exp.Column):
        attribute = scope.named(owner, tree.name)
        return tree if attribute.event else exp.column(as_time(scope, attribute, tokens[0]).name, quoted=True)

    def kind(part: exp.Expr) -> Kind | None:
        return kind_at(scope, owner, part, tokens[0])

    inner = tree.unnest()
    if isinstance(inner, exp.Sub) and kind(inner) == "other":
        later, sooner = (exp.TimeToUnix(this=side.copy()) for side in (inner.left, inner.right))
        return exp.paren(later - sooner) / SECONDS_A_DAY
    return from_text(tree) if kind(tree) == "text" else tree


def define_event(scope: Scope, written: EventText) -> None:
    def part(tokens: Sql) -> exp.Expr | None:
        return _part(scope, written, tokens) if tokens else None

    at = _part(scope, written, written.at)
    unless = tuple(_part(scope, written, each) for each in written.unless)
    event = Event(at, part(written.seen), part(written.until), unless, part(written.since))
    attribute = replace(scope.attribute(owner_of(scope, written.term), written.term.name), event=event)
    is_new = attribute.name not in {c.name for each in event.parts for c in each.find_all(exp.Column)}
    scope.add(replace(attribute, expression=event.happened) if is_new else attribute)


def check_event(scope: Scope, written: EventText) -> None:
    """What can be checked only once every attribute has its kind."""
    owner = owner_of(scope, written.term)

    def kind(tokens: Sql) -> Kind | None:
        return kind_at(scope, owner, _part(scope, written, tokens), tokens[0])

    attribute = scope.attribute(owner, written.term.name)
    assert attribute.event is not None
    for column in (column for part in attribute.event.parts for column in part.find_all(exp.Column)):
        if (read := scope.find(owner, column.name)) and read.latent:
            raise written.term.name.error(f"{attribute} cannot be computed from {read}, which is latent.")
    clock = kind(written.at)
    if clock is None:
        return
    for tokens in filter(None, (written.at, written.until, written.since)):
        if kind(tokens) not in _CLOCKS:
            raise tokens[0].error(f"{spell(tokens)} is {kind(tokens)}, and a time is a date or a number.")
        if _CLOCKS[str(kind(tokens))] != _CLOCKS[clock]:
            raise tokens[0].error(
                f"{spell(written.at)} is {_CLOCKS[clock]}, so {spell(tokens)} must be one too."
            )
    if written.seen and kind(written.seen) not in ("boolean", "integer", "real"):
        test = {"text": "= 'yes'", "time": "IS NOT NULL"}.get(str(kind(written.seen)), "= 1")
        raise written.seen[0].error(f"IF takes a condition, as in IF {spell(written.seen)} {test}.")
    for tokens in written.unless:
        tree = _part(scope, written, tokens).unnest()
        other = scope.find(owner, tree.name) if isinstance(tree, exp.Column) else None
        if other == attribute:
            raise tokens[0].error(f"{attribute} cannot compete with itself.")
        if other and other.event:
            theirs = kind_at(scope, owner, other.event.at, tokens[0])
            if _CLOCKS.get(str(theirs)) != _CLOCKS[clock]:
                raise tokens[0].error(f"{spell(written.at)} is {_CLOCKS[clock]}, so {other} needs one too.")
        elif kind(tokens) != "boolean" and {kind(tokens), clock} != {"time"}:
            rival = (
                f"EVENT Rival[{quote(owner)}] AT {spell(tokens)} UNTIL {spell(written.until or written.at)}"
            )
            raise tokens[0].error(
                "UNLESS takes another EVENT, the date of what competes, or a condition that says that follow-up "
                f"ended in it, as in UNLESS {spell(tokens)} = 1."
                + f" If {spell(tokens)} is a time, write UNLESS Rival, and add the line: {rival}"
                * (clock != "time")
            )


def check_horizon(
    scope: Scope, response: Attribute, horizon: Span | None, is_course: bool, where: Token
) -> None:
    if response.event is None:
        if horizon:
            raise where.error(
                f"WITHIN is for a response that is an event, and {response} is not one. Declare it, as in "
                f"EVENT Death[{response.owner}] AT time IF status = 1."
            )
        return
    clock = kind_at(scope, response.owner, response.event.at, where)
    if horizon is None and not is_course:
        example = "5 YEARS" if clock == "time" else "365"
        raise where.error(
            f"{response} is an event, so say by when. Add WITHIN and a time, as in WITHIN {example}."
        )
    if horizon and horizon.unit and clock in ("integer", "real"):
        raise where.error(
            f"The times of {response} are numbers, whose unit the model does not know. Give WITHIN in that unit: "
            f"if it is days, WITHIN {horizon.length:g}."
        )
