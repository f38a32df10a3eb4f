"""The SQL embedded in a model: sources, step lengths, computed attributes and conditions."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple, TypeGuard

import sqlglot
from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError

from causaldb.errors import ModelError
from causaldb.model.extents import ORDERS
from causaldb.model.parser import lag_of, level_of
from causaldb.model.permitted import require_safe
from causaldb.model.question import Span
from causaldb.model.syntax import Sql, Term
from causaldb.model.time_units import SPAN_UNITS, UNITS, singular
from causaldb.model.tokens import Token, quote, spell, term_end

DIALECT = "duckdb"
MAX_DEPTH = 200

_PLACEHOLDER = "\x00"
_TIME_OF = "TIME_OF"
_KEYWORDS = {"AND", "OR", "NOT", "IN", "CASE", "WHEN", "THEN", "ELSE", "BETWEEN", "LIKE", "ILIKE", "ARRAY"}
_AFTER_OPERAND = {"AND", "OR", "IS", "IN", "LIKE", "ILIKE", "BETWEEN", "THEN", "ELSE", "END"}
_CONSTANT = re.compile(r"NULL|TRUE|FALSE|CURRENT_\w+|LOCALTIME\w*")
_STEP = re.compile(rf"(?:INTERVAL\b)? ?([0-9]+(?:\.[0-9]+)?)? ?(?:({'|'.join(UNITS)})S?)?")
_VOLATILE = (exp.Rand, exp.Randn, exp.Uuid, exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp)
_VOLATILE_NAMES = {
    *("now", "today", "get_current_timestamp", "get_current_time", "transaction_timestamp", "localtime"),
    *("localtimestamp", "current_localtime", "current_localtimestamp", "nextval", "currval", "setseed"),
    *("uuidv4", "uuidv7", "gen_random_uuid", "txid_current", "getvariable", "getenv", "current_setting"),
}


class Expression(NamedTuple):
    """A parsed expression, and the term that each of its columns stands for."""

    tree: exp.Expr
    terms: dict[str, Term]

    def term(self, column: exp.Column) -> Term:
        return self.terms[column.name]


def source(tokens: Sql) -> exp.Table | exp.Subquery | None:
    if not tokens:
        return None
    if tokens[0].is_name:
        if len(tokens) > 3:
            raise tokens[0].error("A table's name has at most three parts: catalog.schema.table.")
        return table(*(token.value for token in tokens))
    query = _parse(spell(tokens), tokens[0]).unnest()
    if not isinstance(query, exp.Query) or query.find(exp.DML, exp.DDL, exp.Command, exp.Into):
        raise tokens[0].error("FROM takes a table, a view or a (SELECT ...).")
    return exp.Subquery(this=query)


def table(*parts: str) -> exp.Table:
    names = [exp.to_identifier(part, quoted=True) for part in reversed(parts)]
    return exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))


def step_length(tokens: Sql) -> exp.Expr:
    """What follows EVERY: `5`, `1 DAY`, `INTERVAL 1 DAY` or `INTERVAL '1 day'`."""
    match = _STEP.fullmatch(" ".join(token.value.upper() for token in tokens))
    amount, unit = match.groups() if match else (None, None)
    if not (amount or unit) or float(amount or 1) == 0 or (unit and "." in (amount or "")):
        raise tokens[0].error("EVERY takes a positive number, or a whole interval such as INTERVAL 1 DAY.")
    if unit:
        return exp.Interval(this=exp.Literal.string(amount or "1"), unit=exp.var(unit))
    return exp.Literal.number(amount)


def bracketed_terms(tokens: Sql) -> list[tuple[Term, bool]]:
    """Everything shaped like `name[a, b]` or `name(a, b)`, and whether its brackets are round."""
    candidates = ((term_at(tokens, at), at) for at in range(len(tokens)))
    return [(term, tokens[at + 1].text == "(") for term, at in candidates if term and term.arguments]


def term_at(tokens: Sql, at: int) -> Term | None:
    token, rest = tokens[at], tokens[at + 1 : term_end(tokens, at)]
    if not token.is_name or not rest:
        return None
    indexed = rest[0].text in ("[", "@") and rest[0].start == token.end
    if (
        token.keyword in _KEYWORDS
        and not indexed
        and (token.keyword == "NOT" or not _opens_operand(tokens, at))
    ):
        return None
    mark = next((rest[index:] for index, token in enumerate(rest) if token.text == "@"), ())
    arguments = tuple(token for token in rest if token.is_name)
    return Term(tokens[at], arguments, lag_of(mark) if mark else 0)


def _opens_operand(tokens: Sql, at: int) -> bool:
    """Whether a value, and not an operator, is due here: the `In` of `In(P, W)`, but not of `x IN (a, b)`."""
    before = tokens[at - 1]
    if at and before.keyword == "NOT" and tokens[at].keyword in _KEYWORDS:
        return at == 1 or tokens[at - 2].keyword in ("AND", "OR", "(")
    is_sign = before.kind in ("sign", "arrow", "open") and before.text != ":"
    return at == 0 or is_sign or before.keyword in (*_KEYWORDS, "FROM")


def _is_keyword_column(tokens: Sql, at: int) -> bool:
    """Whether a word of SQL's, such as `order`, stands where only a column can."""
    word, after = tokens[at].keyword, tokens[at + 1] if at + 1 < len(tokens) else None
    if word not in DuckDB.Tokenizer.KEYWORDS or tokens[at].kind != "word" or _CONSTANT.fullmatch(word):
        return False
    signed = after is not None and after.text in ("-", "+") and word in (*_KEYWORDS, "INTERVAL")
    ends = after is None or after.kind in ("sign", "arrow", "close") or after.keyword in _AFTER_OPERAND
    return ends and not signed and word not in ("NOT", "WHEN") and _opens_operand(tokens, at)


def expression(tokens: Sql, is_term: Callable[[Term], bool]) -> Expression:
    """`is_term` tells `Blind(C)` from a call such as `abs(x)`. Square brackets and lags leave no doubt."""
    terms: dict[str, Term] = {}
    rewritten: list[Token] = []
    at = 0
    while at < len(tokens):
        token, term = tokens[at], term_at(tokens, at)
        if length := _order_length(tokens, at):
            rewritten.append(replace(token, text=_as_comparison(tokens[at : at + length])))
            at += length
            continue
        if term and (tokens[at + 1].text != "(" or term.lag or (token.keyword != _TIME_OF and is_term(term))):
            name = f"{_PLACEHOLDER}{len(terms)}"
            terms[name] = term
            rewritten.append(Token("quoted", f' "{name}" ', token.start, token.source))
            at = term_end(tokens, at)
            continue
        if _is_keyword_column(tokens, at):
            token = replace(token, text=f' "{token}" ')
        rewritten.append(replace(token, text=" <= ") if token.text in ("←", "⇐") else token)
        at += 1
    tree = _parse(spell(rewritten), tokens[0])
    _refuse_unsafe(tree.transform(_without_dates), tokens[0])
    written = {token.value: token for token in reversed(tokens) if token.is_name}
    for column in tree.find_all(exp.Column):
        name = ".".join(part.name for part in column.parts)
        if name not in written and name not in terms:
            raise tokens[0].error(
                'Write an attribute as Name or Name[X]; a name with a dot goes in "quotes".'
            )
        if name not in terms:
            terms[name] = Term(written[name])
    return _with_dates(tree, terms, tokens[0])


def _order_length(tokens: Sql, at: int) -> int:
    """How many tokens `BEFORE` or `WITHIN 30 DAYS AFTER` has, if one starts here."""
    words = [token.keyword for token in tokens[at : at + 4]]
    if words[0] not in (*ORDERS, "WITHIN") or _opens_operand(tokens, at) or _is_order(tokens, at - 1):
        return 0
    length = next((length for length, word in enumerate(words, 1) if word in ORDERS), 0)
    is_window = words[0] == "WITHIN" and length > 2 and tokens[at + 1].kind == "number"
    if words[0] == "WITHIN" and not (is_window and (length == 3 or singular(words[2]) in SPAN_UNITS)):
        units = ", ".join(f"{unit}S" for unit in SPAN_UNITS)
        raise tokens[at].error(
            f"A window is written D WITHIN 30 DAYS AFTER x, or BEFORE x. The units are {units}."
        )
    return length


def _is_order(tokens: Sql, at: int) -> bool:
    return tokens[at].keyword in ORDERS and not _opens_operand(tokens, at) and not _is_order(tokens, at - 1)


def _as_comparison(tokens: Sql) -> str:
    """SQL that parses where an order may stand: | binds more loosely than +, and more tightly than <."""
    unit = singular(tokens[2].keyword) if len(tokens) == 4 else ""
    window = f"{level_of(tokens[1:2])}, '{unit}'" if len(tokens) > 1 else ""
    return f' < "{_PLACEHOLDER}{tokens[-1].keyword}"({window}) | '


def _without_dates(node: exp.Expr) -> exp.Expr:
    """The calls that the language adds to SQL take only attributes and numbers, and never reach an engine."""
    is_added = isinstance(node, exp.Anonymous) and (
        node.name.upper() == _TIME_OF or node.name.startswith(_PLACEHOLDER)
    )
    return exp.null() if is_added else node


def _with_dates(tree: exp.Expr, terms: dict[str, Term], where: Token) -> Expression:
    """Turns each order into a call of BEFORE or AFTER, and marks the terms that stand for their dates."""
    whole = exp.Paren(this=tree)

    def mark(node: exp.Expr, column: exp.Column, use: Literal["order", "time_of"]) -> None:
        term, name = terms[column.name], f"{_PLACEHOLDER}{len(terms)} date"
        terms[name] = term._replace(use=use if term.use == "value" else term.use)
        node.replace(exp.column(name, quoted=True))

    for call in [each for each in whole.find_all(exp.Anonymous) if each.name.upper() == _TIME_OF]:
        if len(call.expressions) != 1 or not isinstance(call.expressions[0], exp.Column):
            raise where.error("time_of takes one dated attribute or variable, as in time_of(Drug[P]).")
        mark(call, call.expressions[0], "time_of")
    for call in [each for each in whole.find_all(exp.Anonymous) if each.name.startswith(_PLACEHOLDER)]:
        joint = call.parent
        if not (
            isinstance(joint, exp.BitwiseOr) and isinstance(joint.parent, exp.LT) and joint.arg_key != "this"
        ):
            raise where.error("BEFORE and AFTER take a date on each side.")
        order = exp.Anonymous(
            this=call.name[1:], expressions=[joint.parent.this, joint.expression, *call.expressions]
        )
        joint.parent.replace(order)
        for side in order.expressions[:2]:
            while isinstance(side, exp.Add | exp.Sub | exp.Paren):
                side = side.this
            if isinstance(side, exp.Column):
                mark(side, side, "order")
    used = {column.name for column in whole.find_all(exp.Column)}
    return Expression(whole.this.pop(), {name: term for name, term in terms.items() if name in used})


def is_order(node: exp.Expr) -> TypeGuard[exp.Anonymous]:
    """BEFORE(a, b) or AFTER(a, b), and then the amount and unit of any WITHIN."""
    return isinstance(node, exp.Anonymous) and node.name in ORDERS


def window_of(order: exp.Anonymous) -> Span | None:
    amount, unit = order.expressions[2:] or (None, None)
    if amount is None or unit is None:
        return None
    return Span(int(amount.name) if amount.is_int else float(amount.name), unit.name or None)


def spelled(tree: exp.Expr, column: Callable[[exp.Column], str] = lambda each: quote(each.name)) -> str:
    """An expression in the model language."""

    def written(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Column):
            return exp.var(column(node))
        if not is_order(node):
            return node
        left, right = (spelled(side.copy(), column) for side in node.expressions[:2])
        window = f"WITHIN {window_of(node)} " if window_of(node) else ""
        return exp.var(f"{left} {window}{node.name} {right}")

    return tree.transform(written).sql(DIALECT)


def _parse(text: str, where: Token) -> exp.Expr:
    try:
        trees = sqlglot.parse(text, dialect=DIALECT)
    except ParseError as error:
        near = error.errors[0]["highlight"] if error.errors else ""
        place = f" near {near}" if near and _PLACEHOLDER not in near else ""
        raise where.error(f"This SQL cannot be read{place}.") from None
    except Exception:  # sqlglot's function builders raise whatever their bad arguments lead to.
        raise where.error("This SQL cannot be read.") from None
    if len(trees) != 1 or trees[0] is None:
        raise where.error("Expected one SQL expression.")
    level = [trees[0]]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.iter_expressions()]
        if not level:
            return trees[0]
    raise where.error(f"This SQL nests more than {MAX_DEPTH} operations deep. Split it up, or use IN.")


def _refuse_unsafe(tree: exp.Expr, where: Token) -> None:
    """An expression gives one value for one item, the same on every run."""
    if tree.find(exp.Select, exp.Subquery, exp.Table, exp.Window):
        raise where.error("An expression reads one row. Put subqueries and windows in FROM (SELECT ...).")
    if tree.find(exp.AggFunc):
        raise where.error(
            "An expression reads one row. Define an aggregate on a line of its own, "
            "as in Best[A] = MAX(Score[S]) WHERE Author(A, S)."
        )
    for call in tree.find_all(exp.Func):
        name = (call.name if isinstance(call, exp.Anonymous) else call.sql_name()).lower()
        if isinstance(call, _VOLATILE) or name in _VOLATILE_NAMES:
            raise where.error(
                f"{name}() changes from run to run, so the answer would too. Use a fixed value."
            )
    is_value = isinstance(tree, exp.Condition | exp.Interval | exp.AtTimeZone | exp.Dot)
    if not is_value or tree.find(exp.Star, exp.Columns, exp.Placeholder, exp.Parameter, exp.PositionalColumn):
        raise where.error("Expected an expression on attributes, such as Age[P] >= 30. Is a comma missing?")
    try:
        require_safe(tree)
    except ModelError as error:
        raise where.error(str(error)) from None


def passes_nan(node: exp.Expr) -> bool:
    """Whether only arithmetic stands above a part of an expression, so that a NaN there makes the whole NaN."""
    while isinstance(node.parent, exp.Add | exp.Sub | exp.Mul | exp.Div | exp.Neg | exp.Paren):
        node = node.parent
    return node.parent is None


def substitute(tree: exp.Expr, replacement: Callable[[exp.Column], exp.Expr]) -> exp.Expr:
    """A copy with every column replaced."""
    return tree.transform(lambda node: replacement(node) if isinstance(node, exp.Column) else node)
