"""Whether two formulas are equal, by polynomial identity testing (Schwartz 1980; Zippel 1979).

A formula is a ratio of integer polynomials in a model's parameters. Both formulas are evaluated exactly,
at random parameters modulo a random prime. Different values prove that they differ.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Integral

import numpy as np

from causaldb.errors import ModelError
from causaldb.graph import Graph, latent_projection, member
from causaldb.identify.calculus import causal, require_dag
from causaldb.identify.evaluation import Arithmetic, Array, Setting, check_cells, tabulate
from causaldb.identify.expression import Constant, Formula, Probability, Sum, variable
from causaldb.identify.parser import as_formula

MAX_CELLS = 2**18
MAX_BIDIRECTED = 30
MAX_WORK = 10_000_000

# A nonzero polynomial of weight w (see _weight) vanishes at a random point with a chance of at most
# w / 2^61, unless the prime divides all its coefficients. At most w / 61 of the over 2^55 primes on offer
# do that, which adds w / 2^60.
_PRIME_BITS = 61
_MISS = 2.0**-59


@dataclass(frozen=True)
class Equality:
    """True if the formulas agreed. `error` bounds the chance that formulas which differ would have."""

    equal: bool
    error: float

    def __bool__(self) -> bool:
        return self.equal


def equal(
    first: Formula | str,
    second: Formula | str,
    g: Graph | None = None,
    *,
    levels: int | Mapping[str, int] | None = None,
    error: float = 1e-12,
    random_state: int = 0,
) -> Equality:
    """Whether two formulas agree on every positive distribution, or on every one that a graph allows.

    Parameters
    ----------
    first, second : Formula or str
        The formulas.
    g : Graph, optional
        Each bidirected edge is a binary hidden cause. Without a graph, distributions under different
        interventions are unrelated.
    levels : int or mapping, optional
        How many values the variables take. By default all are binary, and then each in turn takes three.
    error : float
        The greatest probability that formulas which differ are found equal.
    random_state : int
        The seed.

    Returns
    -------
    Equality
        True if they agreed.

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> bool(identify.equal("P(y | x, z)", "P(y | x)", Graph.parse("dag { z -> x -> y }")))
    True
    """
    pair = as_formula(first), as_formula(second)
    if not 0 < error < 1:
        raise ModelError(f"`error` is a probability between 0 and 1, not {error!r}.")
    names = sorted({*pair[0].variables, *pair[1].variables})
    parts = [part for formula in pair for part in formula.walk()]
    if g is not None:
        g = _projected(g, names, any(isinstance(part, Probability) and part.do for part in parts))
    rng = random.Random(random_state)
    axes = sorted(pair[0].free | pair[1].free)

    plans, work = [], 0
    for shape in _shapes(names, levels):
        cells = math.prod(shape.values())
        check_cells(shape.values(), _residues(2))
        check_cells((shape[variable(symbol)] for symbol in axes), _residues(2))
        margin = sum(count + 1 for count in shape.values()) + (3 * len(g.bidirected) if g else 0)
        miss = _MISS * min(sum(_weight(formula, shape, margin) for formula in pair) + 1, 2**59)
        trials = math.ceil(math.log(error) / math.log(miss)) if miss < 1 else MAX_WORK
        for part in parts:
            own = math.prod(shape[variable(symbol)] for symbol in part.free)
            work += trials * (own * max(1, len(part.parts)) + cells // 8 * isinstance(part, Probability) + 10)
        if work > MAX_WORK:
            raise ModelError(
                f"The formulas are too large to compare: the limit is {MAX_WORK:,} table cells in all. "
                "Pass levels=2 to test binary variables alone, or compare smaller parts."
            )
        plans.append((shape, trials, miss**trials))

    for shape, trials, _ in plans:
        for _ in range(trials):
            prime = _random_prime(rng)
            arithmetic = _residues(prime)
            draw = partial(_random_array, rng, prime)
            table = cache(_any_model(shape, draw) if g is None else _causal_model(g, shape, draw, arithmetic))
            left, right = (tabulate(formula, table, shape, axes, arithmetic) for formula in pair)
            if np.any((left - right) % prime != 0):
                return Equality(False, 0.0)
    return Equality(True, max(bound for *_, bound in plans))


def _projected(g: Graph, names: list[str], intervened: bool) -> Graph:
    """A dag over the formulas' variables alone. A latent node that a formula names counts as recorded."""
    kept = g.named(names)
    g = require_dag(g, "Comparing formulas with do()") if intervened else member(causal(g))
    return latent_projection(replace(g, kind="dag", latent=g.node_set - kept))


def _shapes(names: list[str], levels: int | Mapping[str, int] | None) -> Iterator[dict[str, int]]:
    binary = dict.fromkeys(names, 2)
    if levels is None:
        yield binary
        yield from ({**binary, name: 3} for name in names)
        return
    shape = {**binary, **levels} if isinstance(levels, Mapping) else dict.fromkeys(names, levels)
    for name, count in shape.items():
        if name not in binary:
            raise ModelError(f"`levels` names {name}, which is in neither formula.")
        if not isinstance(count, Integral) or count < 1:
            raise ModelError(f"{name} needs a whole number of levels, 1 or more, not {count!r}.")
    yield {name: int(count) for name, count in shape.items()}


def _weight(formula: Formula, levels: Mapping[str, int], margin: int) -> int:
    """Bounds the degree plus log2 of the coefficients' total size, for numerator and denominator alike.

    `margin` is that bound for a marginal of the joint distribution.
    """
    if isinstance(formula, Probability):
        return margin
    if isinstance(formula, Constant):
        return formula.value.bit_length()
    terms = math.prod(levels[variable(s)] for s in formula.over) if isinstance(formula, Sum) else 1
    return terms * sum(_weight(part, levels, margin) + 1 for part in formula.parts)


def _any_model(levels: Mapping[str, int], draw: Callable[[list[int]], Array]) -> Callable[[Setting], Array]:
    return lambda _: draw(list(levels.values()))


def _causal_model(
    g: Graph, levels: Mapping[str, int], draw: Callable[[list[int]], Array], arithmetic: Arithmetic
) -> Callable[[Setting], Array]:
    """Random mechanisms, and the distribution that they give under any intervention."""
    lengths = [*levels.values(), *(2 for _ in g.bidirected)]
    axis = {name: index for index, name in enumerate(levels)}
    hidden = {pair: len(axis) + index for index, pair in enumerate(g.bidirected)}
    # A hidden cause is summed out once both its children are in, which keeps the arrays small.
    order = [v for district in g.components("<->") for v in sorted(district)]
    if len(hidden) > MAX_BIDIRECTED:
        raise ModelError(
            f"The graph is too large for this test: the limit is {MAX_BIDIRECTED} hidden causes."
        )

    def mechanism(own: int, causes: list[int]) -> Array:
        shape = [length if i == own or i in causes else 1 for i, length in enumerate(lengths)]
        check_cells(shape, arithmetic)
        table = draw(shape)
        first = np.moveaxis(table, own, 0)[:1]
        first += 1 - np.moveaxis(table, own, 0).sum(0, keepdims=True)
        return table

    priors = {index: mechanism(index, []) for index in hidden.values()}
    mechanisms = {
        v: mechanism(
            axis[v], [axis[p] for p in g.parents(v)] + [i for pair, i in hidden.items() if v in pair]
        )
        for v in order
    }

    def table(do: Setting) -> Array:
        if isinstance(do, int):
            raise ModelError(
                "A graph alone does not say how sources differ. Compare these formulas without it."
            )
        joint = np.ones([1] * len(lengths), dtype=object)
        for v in order:
            if v not in do:
                check_cells(map(max, joint.shape, mechanisms[v].shape), arithmetic)
                joint = arithmetic.times(joint, mechanisms[v])
            for (_, last), index in hidden.items():
                if last == v:
                    joint = arithmetic.times(joint, priors[index]).sum(index, keepdims=True)
        return np.broadcast_to(joint.reshape(joint.shape[: len(axis)]), lengths[: len(axis)])

    return table


def _random_array(rng: random.Random, prime: int, shape: list[int]) -> Array:
    return np.array([rng.randrange(prime) for _ in range(math.prod(shape))], dtype=object).reshape(shape)


def _residues(prime: int) -> Arithmetic:
    def times(left: Array, right: Array) -> Array:
        return np.asarray(left * right % prime, dtype=object)

    def inverse(value: int) -> int:
        if not value % prime:
            raise ModelError("A formula divides by something that is always zero.")
        return pow(value, -1, prime)

    return Arithmetic(
        lambda value: np.array(value % prime, dtype=object),
        times,
        lambda above, below: times(above, np.vectorize(inverse, otypes=[object])(below)),
        MAX_CELLS,
    )


def _random_prime(rng: random.Random) -> int:
    """Miller and Rabin's test, which makes no mistake below 2^64 with these bases."""
    while True:
        n = rng.randrange(2**_PRIME_BITS + 1, 2 ** (_PRIME_BITS + 1), 2)
        halvings = ((n - 1) & (1 - n)).bit_length() - 1
        odd = (n - 1) >> halvings
        if all(
            pow(base, odd, n) == 1 or any(pow(base, odd << i, n) == n - 1 for i in range(halvings))
            for base in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
        ):
            return n
