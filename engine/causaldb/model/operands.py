"""What stands where a question takes an attribute: one by name, or an expression, which becomes a computed one."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB

from causaldb.model.body import Body, Reading
from causaldb.model.expressions import expression, substitute, term_at
from causaldb.model.kinds import kind_of
from causaldb.model.schema import Attribute
from causaldb.model.scope import Scope, one_of, split_aggregate
from causaldb.model.syntax import Sql, Term
from causaldb.model.tokens import Token, spell, term_end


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
    first, text = next(iter(readings.values())), spell(operand.tokens)
    if isinstance(operand.tree, exp.Column):
        return first
    if len({(each.node, each.lag) for each in readings.values()}) > 1:
        raise operand.where.error(
            f"{text} reads several items or steps, and an expression in a question reads one. Give the model an "
            "aggregate that brings the other's value here, as in Other[A] = MAX(Value[B]) WHERE Link(A, B)."
        )
    if stands_in and len({each.attribute for each in readings.values()}) > 1:
        raise operand.where.error(
            f"{text} reads several attributes, so it cannot take the place of one in the rules. Define it in the "
            f"model, as ATTRIBUTE Name[{first.node.cls}] = {_plain(operand)}, and give it rules."
        )
    for each in readings.values():
        if each.attribute.event:
            raise operand.where.error(f"{each.attribute} is an event, so no expression can read it.")
    tree = substitute(operand.tree, lambda c: exp.column(readings[c.name].attribute.name, quoted=True))
    owner, scope = first.node.cls, body.scope
    is_call = (
        isinstance(operand.tree, exp.Func) and operand.tokens[-1].text == ")" and not _is_infix(operand.tree)
    )
    name = _plain(operand) if is_call or _is_bracketed(operand.tokens) else f"({_plain(operand)})"
    stands_for = first.attribute if stands_in else None
    while (before := scope.find(owner, name)) and (before.expression, before.stands_for) != (
        tree,
        stands_for,
    ):
        name += "'"
    kind = kind_of(scope, owner, tree, operand.where)
    computed = before or scope.add(Attribute(owner, name, kind, expression=tree, stands_for=stands_for))
    return first._replace(attribute=computed)


def _is_infix(tree: exp.Expr) -> bool:
    return isinstance(tree, exp.Binary | exp.Predicate)


def _is_bracketed(tokens: Sql) -> bool:
    depth = 0
    for token in tokens[:-1]:
        depth += (token.kind == "open") - (token.kind == "close")
        if not depth:
            return False
    return True


def _plain(operand: Operand) -> str:
    """The text without its variables and lags."""
    starts = {term.name.start for term in operand.terms.values()}
    tokens, kept, at = operand.tokens, [], 0
    while at < len(tokens):
        end = term_end(tokens, at) if tokens[at].start in starts and term_at(tokens, at) else at + 1
        kept.append(" " * (at > 0 and tokens[at - 1].end != tokens[at].start) + tokens[at].text)
        at = end
    return "".join(kept)
