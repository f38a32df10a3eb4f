"""Reading formulas from text or LaTeX."""

from fractions import Fraction
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive

from causaldb.errors import ModelError
from causaldb.identify.algebra import addition, probability, product, scale, summed
from causaldb.identify.expression import MAX_DEPTH, ONE, PRIME, Formula
from causaldb.identify.notation import BARE_NAME, from_latex

MAX_TEXT = 200_000
# Each level of brackets, or of a sum within a sum, is two levels of the parse tree.
_MAX_TREE_DEPTH = 2 * MAX_DEPTH + 5

# A factor may not follow a divisor without a "*": readers disagree on what a / b c means.
_GRAMMAR = rf"""
start: SIGN? term (SIGN term)*
term: _factors | _divided | sum | _factors _TIMES? sum | _divided _TIMES sum
    | (_factors | _divided) sum_divisor
_factors: _atom | _factors _TIMES? _atom | _divided _TIMES _atom
_divided: (_factors | _divided) divisor
divisor: "/" _atom
sum_divisor: "/" sum -> divisor
sum: _SIGMA ("{{" symbols "}}" | single) term
_atom: number | probability | fraction | "(" start ")" | "[" start "]"
fraction: "\\frac" "{{" start "}}" "{{" start "}}"
number: NUMBER
probability: P symbols (_BAR (symbol | do) ("," (symbol | do))*)? ")"
do: _DO symbols ")"
symbols: symbol ("," symbol)*
single: symbol -> symbols
symbol: (NAME | QUOTED | TEXT) PRIMES?

P: /P(_[0-9]{{1,6}}|_\{{[0-9]{{1,6}}\}})?\s*\(/
_BAR: /\||\\mid/
_DO.2: /(do|\\(mathrm|operatorname)\{{do\}})\s*\(/
_SIGMA: /(Σ|∑|\\?sum)_?/
_TIMES: /[*·×]|\\cdot|\\times/
SIGN: /[-+−]/
NUMBER: /[0-9]{{1,1300}}(\.[0-9]{{1,1300}})?(?![0-9.])/
NAME: /{BARE_NAME}/
QUOTED: /"([^"]|"")+"/
PRIMES: /['{PRIME}]+/
TEXT: /\\text\{{(\\text[a-z]+\{{\}}|\\[^a-z]|[^\\{{}}])+\}}/
%ignore /\s+|\\[,;!]|\\left|\\right|\$/
"""


class _Builder(Transformer_NonRecursive[Token, Formula]):
    def start(self, items: list[Any]) -> Formula:
        if len(items) == 1:
            return items[0]  # type: ignore[no-any-return]
        items = items if isinstance(items[0], Token) else ["+", *items]
        signed = zip(items[::2], items[1::2], strict=True)
        return addition(term if sign == "+" else scale(Fraction(-1), term) for sign, term in signed)

    def term(self, factors: list[Formula]) -> Formula:
        return product(factors)

    def divisor(self, items: list[Formula]) -> Formula:
        return product([], items)

    def fraction(self, items: list[Formula]) -> Formula:
        return product(items[:1], items[1:])

    def sum(self, items: list[Any]) -> Formula:
        over, term = items
        if len(set(over)) < len(over):
            raise ModelError(f"A sum over {', '.join(over)} names a symbol twice. Give the second a prime.")
        return summed(over, term)

    def number(self, items: list[Token]) -> Formula:
        return scale(Fraction(items[0].value), ONE)

    def probability(self, items: list[Any]) -> Formula:
        head, of, *conditions = items
        given = [item for item in conditions if isinstance(item, str)]
        do = [symbol for item in conditions if not isinstance(item, str) for symbol in item]
        return probability(of, given, do, int("0" + "".join(filter(str.isdigit, head))))

    def do(self, items: list[list[str]]) -> list[str]:
        return items[0]

    def symbols(self, items: list[str]) -> list[str]:
        return items

    def symbol(self, items: list[Token]) -> str:
        name, *primes = items
        text = name[1:-1].replace('""', '"') if name.type == "QUOTED" else str(name)
        text = from_latex(name) if name.type == "TEXT" else text
        return text + PRIME * len("".join(primes))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def parse(text: str) -> Formula:
    """A formula from its text, simplified.

    Parameters
    ----------
    text : str
        As `str` or `latex()` writes one, or with `sum_z` for a sum.

    Returns
    -------
    Formula

    Examples
    --------
    >>> from causaldb import identify
    >>> identify.parse("sum_z P(y | x, z) P(z | x)")
    <Formula P(y | x)>
    """
    if not isinstance(text, str):
        raise ModelError(f"A formula is read from text, not from {type(text).__name__}.")
    if len(text) > MAX_TEXT:
        raise ModelError(f"The formula is too large: its text may have at most {MAX_TEXT:,} characters.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        raise ModelError(
            f"The formula {'ends too soon' if ended else 'cannot be read here'}. Write it like "
            "sum_{z} P(y | do(x), z) P(z) / [P(a) P(b)], with odd names in double quotes.",
            line=error.line,
            column=error.column,
            source=text,
        ) from None
    level = [tree]
    for _ in range(_MAX_TREE_DEPTH):
        level = [child for branch in level for child in branch.children if isinstance(child, Tree)]
    if level:
        raise ModelError(f"The formula is too large: the limit is {MAX_DEPTH} levels of nesting.")
    try:
        return _Builder().transform(tree)
    except VisitError as error:
        raise error.orig_exc from None


def as_formula(formula: Formula | str) -> Formula:
    return formula if isinstance(formula, Formula) else parse(formula)
