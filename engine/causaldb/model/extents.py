"""How far each piece of embedded SQL runs. No word is reserved, so a clause starts only where a name cannot."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

from causaldb.model.time_units import UNITS
from causaldb.model.tokens import Token

_AFTER_SQL = {"WHERE", "BY", "WHEN", "VERSUS", "AMONG", "FROM", "KEY", "TIME", "WEIGHT", "DATED"}
_AFTER_SQL |= {"THROUGH", "FOR", "NEAR", "WITHIN", "LANDMARK"}
_INFIX = {"AND", "OR", "NOT", "IS", "IN", "LIKE", "ILIKE", "BETWEEN", "GLOB", "COLLATE", "ESCAPE"}
_PHRASES = [("AT", "TIME", "ZONE"), ("SIMILAR", "TO"), ("DISTINCT", "FROM")]
_POSTFIX = {"ISNULL", "NOTNULL", "PRECISION", *UNITS, *(f"{unit}S" for unit in UNITS)}
ORDERS = ("BEFORE", "AFTER")


def _outermost(tokens: Sequence[Token], start: int) -> Iterator[tuple[int, bool]]:
    """The positions outside brackets and CASE, and for each whether it follows a whole operand."""
    depth = cases = 0
    at, follows = start, False
    while at < len(tokens):
        token, word = tokens[at], tokens[at].keyword
        ahead = tuple(each.keyword for each in tokens[at : at + 3])
        after = tokens[at + 1] if at + 1 < len(tokens) else None
        phrase = next((each for each in _PHRASES if ahead[: len(each)] == each), ())
        opens = after is not None and after.kind not in ("sign", "arrow") and after.text != "["
        opens &= ahead[1:2] not in [(each,) for each in (_INFIX | _AFTER_SQL) - {"NOT", "WHEN"}]
        if depth or token.kind == "open":
            depth += (token.kind == "open") - (token.kind == "close")
            follows = True
        elif phrase and (follows or word == "DISTINCT"):
            at, follows = at + len(phrase) - 1, False
        elif word == "CASE" and not follows and opens:
            cases += 1
        elif word == "END" and cases and follows:
            cases -= 1
        else:
            if not cases:
                yield at, follows
            is_prefix = word == "NOT" and (follows or (after is not None and after.text not in ",?<="))
            is_infix = follows and word in (*_INFIX, *ORDERS, "WHEN", "THEN", "ELSE")
            is_infix |= word in ("LIKE", "ILIKE", "BETWEEN", "IN") and tokens[at - 1].keyword == "NOT"
            is_infix |= word == "WHEN" and tokens[at - 1].keyword == "CASE"
            follows = not (token.kind in ("sign", "arrow") or is_prefix or is_infix)
        at += 1


def _is_window(tokens: Sequence[Token], at: int) -> bool:
    """Whether WITHIN is that of `D WITHIN 30 DAYS AFTER x`, and not a question's horizon."""
    return tokens[at].keyword == "WITHIN" and any(t.keyword in ORDERS for t in tokens[at + 2 : at + 4])


def _sql_end(tokens: Sequence[Token], start: int) -> int:
    """A condition or a definition runs to a comma or to the next clause."""
    for at, follows in _outermost(tokens, start):
        word = tokens[at].keyword
        if word in (",", "?") or (follows and word in _AFTER_SQL and not _is_window(tokens, at)):
            return at
    return len(tokens)


def _operand_end(tokens: Sequence[Token], start: int, arrow_ends: bool = False) -> int:
    """An attribute, or an expression in its place, runs to the first word that cannot continue it."""
    for at, follows in _outermost(tokens, start):
        token = tokens[at]
        is_stray = follows and token.is_name and token.keyword not in {*_INFIX, *_POSTFIX, *ORDERS}
        is_stray &= not _is_window(tokens, at)
        is_arrow = token.kind == "arrow" and (arrow_ends or at == start)
        if token.text in (",", "?", "->", "→") or is_stray or is_arrow:
            return at
    return len(tokens)


def _bracket_end(tokens: Sequence[Token], start: int) -> int:
    depth = 0
    for at in range(start, len(tokens)) if tokens[start].text == "(" else ():
        depth += (tokens[at].kind == "open") - (tokens[at].kind == "close")
        if not depth:
            return at + 1
    return start


def _argument_end(tokens: Sequence[Token], start: int) -> int:
    """What an aggregate is taken of, unless that is a path or DISTINCT comes first."""
    after = tokens[start + 1] if start + 1 < len(tokens) else tokens[start]
    is_keyword = after.is_name or after.text == "(" or (after.text == "[" and after.start > tokens[start].end)
    if tokens[start].text == "[" or (tokens[start].keyword == "DISTINCT" and is_keyword):
        return start
    depths = accumulate((token.kind == "open") - (token.kind == "close") for token in tokens[start:])
    return next(at for at, depth in enumerate(depths, start) if depth < 0)


EXTENTS: dict[str, Callable[[Sequence[Token], int], int]] = {
    "SQL": _sql_end,
    "RESPONSE": partial(_operand_end, arrow_ends=True),
    "OPERAND": _operand_end,
    "ARGUMENT": _argument_end,
    "SUBQUERY": _bracket_end,
    "CONDITION": _bracket_end,
}
"""For each terminal of several tokens: the position after one that starts here, or here if none does."""
