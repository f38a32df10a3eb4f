"""What stands where a question takes an attribute: one by name, or an expression, which becomes a computed one."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB

from causaldb.model.body import Body, Reading
from causaldb.model.computed import computed, plain_text, typed
from causaldb.model.expressions import Expression, expression
from causaldb.model.scope import Scope, one_of, split_aggregate
from causaldb.model.selections import link_to_parent
from causaldb.model.syntax import Sql, Term
from causaldb.model.tokens import Token, spell


@dataclass(frozen=True)
class Operand:
    tokens: Sql
    tree: exp.Expr
    terms: dict[str, Term]
    """By the name of the column that stands for each, in the order of the text."""

    @property
    def first(self) -> Term:
        return next(iter(self.terms.values()))

    @property
    def where(self) -> Token:
        return self.tokens[0]


def read_operand(scope: Scope, tokens: Sql) -> Operand:
    def is_term(term: Term) -> bool:
        """`f(x)` is an attribute if f names one. Failing that it is a call, unless it can only be a misspelling."""
        if scope.owners(term.name.value):
            return True
        is_known = all(scope.owners(each.value) or split_aggregate(each.value) for each in term.arguments)
        return not is_known and term.name.keyword not in DuckDB.Parser.FUNCTIONS

    _refuse_keys(scope, tokens)
    if tokens[0].is_name and len(tokens) == 1:
        return Operand(tokens, exp.column("it"), {"it": Term(tokens[0])})
    tree, terms = expression(tokens, is_term)
    if not terms:
        raise tokens[0].error(f"{spell(tokens)} reads no attribute.")
    return Operand(tokens, tree.unnest(), dict(sorted(terms.items(), key=lambda each: each[1].name.start)))


def _refuse_keys(scope: Scope, tokens: Sql) -> None:
    for name, opening, inside in zip(tokens, tokens[1:], tokens[2:], strict=False):
        kinds = {getattr(scope.find(owner, name.value), "kind", None) for owner in scope.owners(name.value)}
        if opening.text == "[" and inside.kind in ("number", "string") and kinds - {"text", "other"}:
            raise inside.error(
                f"Brackets hold a variable, as in {name}[X], and not a key. An effect is an average over items: "
                "to narrow them, use WHERE."
            )


def with_variables(scope: Scope, operand: Operand, held: Collection[str]) -> Operand:
    """In `delay <= rain?`, a bare name that no class in `held` has gets a variable of its own."""

    def placed(term: Term) -> Term:
        owners = set(scope.owners(term.name.value))
        if term.arguments or not owners or not held or not owners.isdisjoint(held):
            return term
        return term._replace(arguments=(replace(term.name, kind="sign", text=one_of(sorted(owners))),))

    return replace(operand, terms={name: placed(term) for name, term in operand.terms.items()})


def ratio_of_totals(tokens: Sql) -> tuple[Sql, Sql] | None:
    """What is summed above and below the line of `SUM(a) / SUM(b)`."""
    depth, outer = 0, []
    for at, token in enumerate(tokens):
        depth -= token.kind == "close"
        outer += [at] * (not depth)
        depth += token.kind == "open"
    if [tokens[at].keyword for at in outer] != ["SUM", "(", ")", "/", "SUM", "(", ")"]:
        return None
    parts = tokens[outer[1] + 1 : outer[2]], tokens[outer[5] + 1 : outer[6]]
    return parts if all(parts) else None


def operand_reading(body: Body, operand: Operand, *, stands_in: bool = False) -> Reading:
    """With `stands_in`, an expression reads one attribute, and takes its place in the graph."""
    readings = {name: body.reading(term) for name, term in operand.terms.items()}
    for name, reading in readings.items():
        if reading.attribute.latent:
            raise operand.terms[name].name.error(
                f"{reading.attribute} is latent. A question is about recorded attributes."
            )
    if isinstance(operand.tree, exp.Column):
        return next(iter(readings.values()))
    nodes, read = [each.node for each in readings.values()], {each.attribute for each in readings.values()}
    parsed = Expression(operand.tree, operand.terms)
    if stands_in and len(read) > 1:
        raise operand.where.error(
            f"{spell(operand.tokens)} reads several attributes, so it cannot take the place of one in the rules. "
            f"Define it in the model, as ATTRIBUTE Name[{nodes[0].cls}] = {plain_text(parsed, operand.tokens)}, "
            "and give it rules."
        )
    for attribute in (each for each in read if each.event):
        raise operand.where.error(f"{attribute} is an event, so no expression can read it.")
    for node in nodes[1:]:
        link_to_parent(body, nodes[0], node)
    reading = computed(body, parsed, readings, operand.tokens, min(read) if stands_in else None)
    return reading._replace(attribute=typed(body.scope, reading.attribute, operand.where))
