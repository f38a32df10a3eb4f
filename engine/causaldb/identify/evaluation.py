"""The value of a formula on a joint distribution held as an array."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from causaldb.errors import DataError, ModelError, did_you_mean
from causaldb.identify.expression import (
    PRIME,
    Addition,
    Constant,
    Formula,
    Probability,
    Product,
    Quotient,
    Sum,
    variable,
)
from causaldb.identify.parser import as_formula

MAX_AXES = 30
MAX_CELLS = 2**26

Array = NDArray[Any]
Setting = frozenset[str] | int
"""Names a distribution: the variables that are set in it, or the number of its source."""


@dataclass(frozen=True)
class Arithmetic:
    """Floating point for data; residues modulo a prime for identity testing."""

    number: Callable[[int], Array]
    times: Callable[[Array, Array], Array]
    divide: Callable[[Array, Array], Array]
    max_cells: int


def evaluate(
    formula: Formula | str,
    joint: ArrayLike | None,
    variables: Sequence[str],
    axes: Sequence[str] | None = None,
    *,
    experiments: Mapping[Any, ArrayLike] | None = None,
    sources: Sequence[ArrayLike] = (),
) -> NDArray[np.float64]:
    """A formula's value for every value of its free symbols.

    Parameters
    ----------
    formula : Formula or str
        The formula.
    joint : array or None
        Probabilities or counts, with an axis for each of `variables`. Any axes before those are separate
        samples, such as bootstrap draws, and stay in front in the result.
    variables : sequence of str
        The names of those axes.
    axes : sequence of str, optional
        The result's own axes: by default the free symbols in order of name.
    experiments : mapping, optional
        From a name or a tuple of names to the array seen when they are set, laid out like `joint`.
    sources : sequence of arrays
        One for each source of a fusion, laid out likewise, with length 1 along what it does not record.

    Returns
    -------
    array
        NaN where it needs a probability conditioned on something that never happens.

    Examples
    --------
    >>> from causaldb import identify
    >>> identify.evaluate("P(y | x)", [[3, 1], [1, 1]], ["x", "y"]).tolist()
    [[0.75, 0.25], [0.5, 0.5]]
    """
    formula = as_formula(formula)
    variables = [variables] if isinstance(variables, str) else list(variables)
    axes = sorted(formula.free) if axes is None else [axes] if isinstance(axes, str) else list(axes)
    axes = [axis if axis in variables else _primed(axis) for axis in axes]
    if len(set(variables)) < len(variables) or len(set(axes)) < len(axes):
        raise ModelError("`variables` and `axes` must each name a variable at most once.")
    if missing := sorted(formula.free.difference(axes)):
        raise ModelError(f"The formula depends on {', '.join(missing)}: add that to `axes`.")
    for name in (*formula.variables, *map(variable, axes)):
        if name not in variables:
            raise DataError(f"The array has no axis for {name}.{did_you_mean(name, variables)}", column=name)

    arrays: dict[Setting, ArrayLike] = {
        frozenset([do] if isinstance(do, str) else do): array for do, array in (experiments or {}).items()
    }
    if joint is not None:
        arrays[frozenset()] = joint
    tables = {do: _checked(array, len(variables)) for do, array in arrays.items()}
    shapes = {table.shape for table in tables.values()}
    tables |= {number: _checked(array, len(variables)) for number, array in enumerate(sources, 1)}
    if len(shapes) > 1 or len({table.ndim for table in tables.values()}) != 1:
        raise DataError("Give `joint`, `experiments` or `sources`, with all arrays of one shape.")
    try:
        shape = np.broadcast_shapes(*(table.shape for table in tables.values()))
    except ValueError:
        raise DataError("Each array needs the same length along a variable, or 1 if it lacks it.") from None
    samples = len(shape) - len(variables)
    levels = dict(zip(variables, shape[samples:], strict=True))
    for part in formula.walk():
        if isinstance(part, Probability) and part.source in tables:
            for name in map(variable, part.free):
                if tables[part.source].shape[samples + variables.index(name)] < levels[name]:
                    raise DataError(
                        f"The formula reads {name} in source {part.source}, whose array lacks it."
                    )

    def table(setting: Setting) -> Array:
        if setting in tables:
            return tables[setting]
        if isinstance(setting, int):
            raise DataError(f"The formula needs source {setting}: add its array to `sources`.")
        wanted = f"the experiment on {', '.join(sorted(setting))}: add it to `experiments`"
        raise DataError(f"The formula needs {wanted if setting else 'the observed distribution, `joint`'}.")

    value = tabulate(formula, table, levels, axes, _FLOATS)
    return np.array(np.broadcast_to(value, (*shape[:samples], *(levels[variable(s)] for s in axes))))


def tabulate(
    formula: Formula,
    table: Callable[[Setting], Array],
    levels: Mapping[str, int],
    axes: Sequence[str],
    arithmetic: Arithmetic,
) -> Array:
    """Evaluate with `table(do)` as the distribution under each intervention, its axes ordered as `levels`.

    Every intermediate array has one axis for each symbol, of length 1 where it does not depend on it.
    """
    symbols = [*axes, *(symbol for symbol in formula.symbols if symbol not in axes)]
    axis = {symbol: index - len(symbols) for index, symbol in enumerate(symbols)}
    if max(len(symbols), len(levels)) > MAX_AXES:
        raise ModelError(f"The formula is too large to evaluate: the limit is {MAX_AXES} variables.")
    for part in formula.walk():
        check_cells((levels[variable(symbol)] for symbol in part.free), arithmetic)

    def number(value: int) -> Array:
        return arithmetic.number(value).reshape([1] * len(symbols))

    @cache
    def margin(kept: frozenset[str], do: Setting) -> Array:
        return _margin(table(do), list(levels), kept, axis)

    @cache
    def value(part: Formula) -> Array:
        match part:
            case Probability():
                do = part.source or frozenset(map(variable, part.do))
                return arithmetic.divide(margin(part.free, do), margin(part.free.difference(part.of), do))
            case Product():
                return reduce(arithmetic.times, map(value, part.factors))
            case Quotient():
                return arithmetic.divide(value(part.numerator), value(part.denominator))
            case Addition():
                return reduce(np.add, map(value, part.terms))
            case Sum():
                total = value(part.term).sum(tuple(axis[symbol] for symbol in part.over), keepdims=True)
                repeats = prod(levels[variable(s)] for s in part.over if s not in part.term.free)
                return arithmetic.times(total, number(repeats))
        assert isinstance(part, Constant)
        return number(part.value)

    try:
        result = value(formula)
    finally:
        # The recursive closure is a reference cycle, which would hold the arrays until the next collection.
        value.cache_clear()
        margin.cache_clear()
    return result.reshape(result.shape[: result.ndim - len(symbols) + len(axes)])


def check_cells(lengths: Iterable[int], arithmetic: Arithmetic) -> None:
    if (cells := prod(lengths)) > arithmetic.max_cells:
        raise ModelError(
            f"The formula is too large to evaluate: it needs a table of {cells:,} cells, and the limit is "
            f"{arithmetic.max_cells:,}. Use fewer variables, or fewer values of each."
        )


def _margin(table: Array, variables: list[str], kept: Collection[str], axis: Mapping[str, int]) -> Array:
    """The table summed down to the variables of some symbols, each moved to its symbol's axis."""
    target = {variable(symbol): axis[symbol] for symbol in kept}
    samples = table.ndim - len(variables)
    dropped = tuple(samples + index for index, name in enumerate(variables) if name not in target)
    places = [target[name] for name in variables if name in target]
    total = np.asarray(table.sum(dropped), dtype=table.dtype)
    total = total.reshape(total.shape + (1,) * (len(axis) - len(places)))
    return np.moveaxis(total, range(samples, samples + len(places)), places)


def _primed(text: str) -> str:
    """The symbol for a name such as x', typed with apostrophes."""
    return text.rstrip("'").ljust(len(text), PRIME)


def _checked(array: ArrayLike, variables: int) -> NDArray[np.float64]:
    try:
        table = np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"A distribution must be an array of numbers: {error}") from None
    if table.ndim < variables or not table.size:
        raise DataError(f"An array of shape {table.shape} cannot hold {variables} variables, one to an axis.")
    if not np.isfinite(table).all() or (table < 0).any():
        raise DataError("Probabilities and counts must be finite, and not negative.")
    return table


def _number(value: int) -> Array:
    try:
        return np.array(float(value))
    except OverflowError:
        raise ModelError("A number in the formula is too large for floating point.") from None


def _times(left: Array, right: Array) -> Array:
    # A stratum of weight zero adds nothing, even though the probabilities within it are unknown.
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def _divide(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(below == 0, np.nan, below))


_FLOATS = Arithmetic(_number, _times, _divide, MAX_CELLS)
