"""Formulas over probabilities, as immutable values. `algebra` builds them in simplified form.

A symbol stands for a value of a variable: `x`, or with primes for further values of the same variable.
A sum binds its symbols, hiding any outer ones of the same spelling.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from causaldb.errors import ModelError

PRIME = "′"
MAX_SIZE = 100_000
MAX_DEPTH = 100
MAX_CONSTANT_BITS = 4096


def variable(symbol: str) -> str:
    return symbol.rstrip(PRIME)


def check_size(size: int, depth: int = 1) -> None:
    if size > MAX_SIZE or depth > MAX_DEPTH:
        raise ModelError(
            f"The formula is too large: the limits are {MAX_SIZE:,} symbols and {MAX_DEPTH} levels of "
            "nesting. Ask about fewer variables, or group them into clusters."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """`free` holds the symbols that no sum binds, and `size` counts the symbols and numbers written."""

    free: frozenset[str] = field(init=False)
    size: int = field(init=False)
    depth: int = field(init=False)
    parts: tuple["Formula", ...] = field(init=False)
    # Subformulas are shared, so comparing part by part would visit each many times.
    key: str = field(init=False)

    def _seal(
        self,
        label: str,
        parts: tuple["Formula", ...] = (),
        symbols: tuple[str, ...] = (),
        bound: tuple[str, ...] = (),
    ) -> None:
        size = len(symbols) + len(bound) + sum(part.size for part in parts) or 1
        depth = 1 + max((part.depth for part in parts), default=0)
        check_size(size, depth)
        free = frozenset(symbols).union(*(part.free for part in parts)).difference(bound)
        key = f"{label}[{','.join(part.key for part in parts)}]"
        vars(self).update(free=free, size=size, depth=depth, parts=parts, key=key)

    def walk(self) -> Iterator["Formula"]:
        """This formula and each distinct formula inside it.

        Yields
        ------
        Formula
        """
        seen, waiting = {self}, [self]
        while waiting:
            formula = waiting.pop()
            yield formula
            for part in formula.parts:
                if part not in seen:
                    seen.add(part)
                    waiting.append(part)

    @property
    def symbols(self) -> tuple[str, ...]:
        """Every symbol, free or bound, in order of name."""
        bound = (part.over for part in self.walk() if isinstance(part, Sum))
        return tuple(sorted(self.free.union(*bound)))

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables whose joint distribution the formula reads, in order of name."""
        return tuple(sorted({variable(symbol) for symbol in self.symbols}))

    def latex(self) -> str:
        """The formula as LaTeX, without dollar signs.

        Returns
        -------
        str
        """
        from causaldb.identify.notation import LATEX, written

        return written(self, LATEX)

    def __str__(self) -> str:
        from causaldb.identify.notation import TEXT, written

        return written(self, TEXT)

    def __repr__(self) -> str:
        return f"<Formula {self}>"

    def _repr_latex_(self) -> str:
        return f"${self.latex()}$"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Formula):
    """A whole number."""

    value: int

    def __post_init__(self) -> None:
        if self.value.bit_length() > MAX_CONSTANT_BITS:
            raise ModelError(f"A number in a formula may take at most {MAX_CONSTANT_BITS:,} bits.")
        self._seal(str(self.value))


@dataclass(frozen=True, eq=False, repr=False)
class Probability(Formula):
    """P(of | do(do), given). `source` counts from 1 among the sources of a fusion, and is 0 without any."""

    of: tuple[str, ...]
    given: tuple[str, ...] = ()
    do: tuple[str, ...] = ()
    source: int = 0

    def __post_init__(self) -> None:
        symbols = self.of + self.given + self.do
        names = [variable(symbol) for symbol in symbols]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ModelError(f"{twice} appears twice in one probability. Name each variable once.")
        self._seal(f"P{self.of, self.given, self.do}{self.source or ''}", symbols=symbols)


@dataclass(frozen=True, eq=False, repr=False)
class Product(Formula):
    """Formulas multiplied together."""

    factors: tuple[Formula, ...]

    def __post_init__(self) -> None:
        self._seal("*", self.factors)


@dataclass(frozen=True, eq=False, repr=False)
class Quotient(Formula):
    """One formula over another."""

    numerator: Formula
    denominator: Formula

    def __post_init__(self) -> None:
        self._seal("/", (self.numerator, self.denominator))


@dataclass(frozen=True, eq=False, repr=False)
class Addition(Formula):
    """Formulas added together."""

    terms: tuple[Formula, ...]

    def __post_init__(self) -> None:
        self._seal("+", self.terms)


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Formula):
    """The total of `term` over all values of the symbols in `over`."""

    over: tuple[str, ...]
    term: Formula

    def __post_init__(self) -> None:
        self._seal(f"S{self.over}", (self.term,), bound=self.over)


ONE = Constant(1)
