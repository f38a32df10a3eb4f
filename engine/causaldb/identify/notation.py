"""Formulas as text and as LaTeX, both of which `parse` reads back."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from causaldb.identify.algebra import fresh
from causaldb.identify.expression import (
    Addition,
    Constant,
    Formula,
    Probability,
    Product,
    Quotient,
    Sum,
    variable,
)

BARE_NAME = r"\w[\w.]*"

_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\n": " "}
    | {character: "\\" + character for character in "#$%&_{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


@dataclass(frozen=True)
class Notation:
    name: Callable[[str], str]
    bar: str
    do: str
    sigma: str
    times: str
    brackets: str
    fraction: str | None


def _text_name(name: str) -> str:
    return name if re.fullmatch(BARE_NAME, name) else '"' + name.replace('"', '""') + '"'


def _latex_name(name: str) -> str:
    return name if re.fullmatch("[A-Za-z]", name) else rf"\text{{{name.translate(_LATEX_ESCAPES)}}}"


def from_latex(text: str) -> str:
    """The name in a \\text{...}."""
    signs = {escape: chr(code) for code, escape in _LATEX_ESCAPES.items() if escape != " "}
    return re.sub(
        r"\\text[a-z]+\{\}|\\.", lambda command: signs.get(command[0], command[0]), text[len(r"\text{") : -1]
    )


TEXT = Notation(_text_name, " | ", "do", "Σ", " ", "[{}]", None)
LATEX = Notation(
    _latex_name, r" \mid ", r"\mathrm{do}", r"\sum", r" \, ", r"\left[{}\right]", r"\frac{{{}}}{{{}}}"
)


def written(formula: Formula, notation: Notation) -> str:
    """A bound symbol that would hide an outer one is shown with a prime."""

    def listed(symbols: tuple[str, ...], scope: Mapping[str, str]) -> str:
        shown = (scope[symbol] for symbol in symbols)
        return ", ".join(notation.name(variable(s)) + "'" * (len(s) - len(variable(s))) for s in shown)

    def enclosed(part: Formula, scope: Mapping[str, str], needed: bool) -> str:
        return notation.brackets.format(write(part, scope)) if needed else write(part, scope)

    def write(part: Formula, scope: Mapping[str, str]) -> str:
        match part:
            case Probability(of=of, given=given, do=do, source=source):
                conditions = [f"{notation.do}({listed(do, scope)})"] if do else []
                conditions += [listed(given, scope)] if given else []
                head = f"P_{{{source}}}" if source > 9 else f"P_{source}" if source else "P"
                return (
                    f"{head}({listed(of, scope)}{notation.bar if conditions else ''}{', '.join(conditions)})"
                )
            case Sum(over=over, term=term):
                inner = {**scope, **fresh(over, scope.values())}
                body = enclosed(term, inner, isinstance(term, Addition))
                return f"{notation.sigma}_{{{listed(over, inner)}}} {body}"
            case Product(factors=(*first, last)):
                shown = [enclosed(f, scope, isinstance(f, Addition | Sum | Quotient)) for f in first]
                shown.append(enclosed(last, scope, isinstance(last, Addition)))
                negated = shown[0] == "-1"
                return "-" * negated + notation.times.join(shown[negated:])
            case Quotient(numerator=above, denominator=below) if notation.fraction:
                return notation.fraction.format(write(above, scope), write(below, scope))
            case Quotient(numerator=above, denominator=below):
                ending = above.factors[-1] if isinstance(above, Product) else above
                left = enclosed(above, scope, isinstance(above, Addition) or isinstance(ending, Sum))
                return f"{left} / {enclosed(below, scope, bool(below.parts))}"
            case Addition(terms=terms):
                head, *rest = (write(term, scope) for term in terms)
                return head + "".join(f" - {t[1:]}" if t.startswith("-") else f" + {t}" for t in rest)
        assert isinstance(part, Constant)
        return str(part.value)

    return write(formula, {symbol: symbol for symbol in formula.free})
