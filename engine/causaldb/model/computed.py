"""Expressions in questions and aggregates, as computed attributes. A parent's attribute is brought to the item."""

from collections.abc import Mapping
from dataclasses import replace

from sqlglot import exp

from causaldb.model import linking
from causaldb.model.body import Body, Node, Reading
from causaldb.model.expressions import Expression, substitute, term_at
from causaldb.model.kinds import gives_dates, kind_at
from causaldb.model.pattern import Pattern
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.model.scope import Scope
from causaldb.model.syntax import Sql
from causaldb.model.tokens import Token, spell, term_end


def looked_up(scope: Scope, attribute: Attribute, pattern: Pattern, where: Token) -> Attribute:
    """An attribute of the one item that a pattern reaches, as an attribute of its head."""
    name = f"{attribute.name} of {attribute.owner}"
    while taken := scope.find(pattern.head_class, name):
        if Rule(taken, attribute, pattern, "MAX") in scope.derived:
            return taken
        name += "'"
    here = Attribute(
        pattern.head_class, name, attribute.kind, category=attribute.category, is_date=attribute.is_date
    )
    scope.derived.append(Rule(scope.add(here), attribute, pattern, "MAX"))
    scope.places[here] = where
    return here


def home_of(body: Body, readings: Mapping[str, Reading], tokens: Sql) -> Node:
    """The item that has just one of each of the others that an expression reads."""
    nodes = list(dict.fromkeys(reading.node for reading in readings.values()))
    homes = [node for node in nodes if linking.single(body, node).issuperset(nodes)]
    if not homes or len({reading.lag for reading in readings.values()}) > 1:
        raise tokens[0].error(
            f"{spell(tokens)} reads several items or steps. An expression reads one item and its parents, at one "
            "step. Aggregate the others first."
        )
    return homes[0]


def computed(
    body: Body,
    parsed: Expression,
    readings: Mapping[str, Reading],
    tokens: Sql,
    stands_for: Attribute | None = None,
) -> Reading:
    """The attribute that an expression defines, named by its text. It has no kind yet."""
    scope, home = body.scope, home_of(body, readings, tokens)

    def column(written: exp.Column) -> exp.Expr:
        node, _, attribute = readings[written.name]
        if node != home:
            chain = linking.Part(frozenset(linking.between(body, home, node)))
            attribute = looked_up(scope, attribute, linking.pattern(body, chain, home, node), tokens[0])
        return exp.column(attribute.name, quoted=True)

    tree, name = substitute(parsed.tree.unnest(), column), plain_text(parsed, tokens)
    if not _is_enclosed(tokens[tokens[0].is_name :]):
        name = f"({name})"
    while (taken := scope.find(home.cls, name)) and (taken.expression, taken.stands_for) != (
        tree,
        stands_for,
    ):
        name += "'"
    attribute = taken or scope.add(Attribute(home.cls, name, expression=tree, stands_for=stands_for))
    scope.places.setdefault(attribute, tokens[0])
    return Reading(home, next(iter(readings.values())).lag, attribute)


def typed(scope: Scope, attribute: Attribute, where: Token) -> Attribute:
    assert attribute.expression is not None
    kind = kind_at(scope, attribute.owner, attribute.expression, where)
    is_date = kind == "time" and gives_dates(attribute.expression, scope.columns(attribute.owner))
    return scope.add(replace(attribute, kind=kind, is_date=is_date))


def _is_enclosed(tokens: Sql) -> bool:
    depth = 0
    for token in tokens[:-1]:
        depth += (token.kind == "open") - (token.kind == "close")
        if not depth:
            return False
    return bool(tokens) and tokens[0].text == "("


def plain_text(parsed: Expression, tokens: Sql) -> str:
    """An expression as written, without its variables and lags."""
    starts = {term.name.start for term in parsed.terms.values()}
    kept, at = [], 0
    while at < len(tokens):
        end = term_end(tokens, at) if tokens[at].start in starts and term_at(tokens, at) else at + 1
        kept.append(" " * (at > 0 and tokens[at - 1].end != tokens[at].start) + tokens[at].text)
        at = end
    return "".join(kept)
