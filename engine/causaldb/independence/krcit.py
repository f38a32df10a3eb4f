"""KRCIT, the exact kernel test for relational data (Lee and Honavar 2017), with KCI as its flat test.

Two sets are compared through a kernel on their items' values times one on those items' numbers of links. Units
that share a tested item are not independent, so only one of them is kept.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causaldb.compiler.embedding import is_label, label
from causaldb.compiler.scope import frame
from causaldb.compiler.values import identity
from causaldb.errors import DataError
from causaldb.frames.frame import Floats
from causaldb.independence import kernels, sample
from causaldb.independence.dependence import UnitDependence
from causaldb.independence.embedding import degrees, finite_number, size
from causaldb.independence.features import Embedded
from causaldb.independence.interface import Indices
from causaldb.independence.regression import Regression
from causaldb.independence.residuals import MIN_UNITS, Comparison, Outcome, testable
from causaldb.independence.sharing import Sharing
from causaldb.independence.units import Units, code_of

MAX_UNITS = sample.MAX_ROWS["kci"]
MAX_ITEMS = 5_000
"""In the sets of one variable, over the units that are kept."""


def refuse_many(count: int, what: str, most: int) -> None:
    if count > most:
        raise DataError(
            f'The exact test KRCIT takes at most {most:,} {what}, and there are {count:,}. Use method="auto", '
            "which takes any number.",
            count=count,
        )


def outcome(
    units: Units, dependence: UnitDependence, variables: Sequence[Embedded], structure: bool, notes: list[str]
) -> Outcome:
    """`variables` are x, y and then the conditions."""
    x, y, *given = variables
    rows = testable(x, y, given)
    compared = Comparison(Regression(given, rows, units.seed), x, y)
    firsts = np.hstack([compared.x[:, :1], compared.y[:, :1]])
    alike = [way for way in dependence.among([]) if compared.space.evidence(way, firsts).min() > 2]
    sets = [dependence.terminal_sets(each.variable.route) for each in variables]
    kept = _distant(rows, variables[:2], sets[:2], alike, units.seed)
    if len(kept) < MIN_UNITS:
        raise DataError(
            f"KRCIT needs {MIN_UNITS} units that share no tested item, and only {len(kept)} of {len(rows):,} can "
            'be found. Use method="auto", which allows for what they share.',
            count=len(kept),
        )
    notes.append(
        f"{len(kept):,} of {units.total:,} units are kept: they have the values, and share no tested item."
    )
    grams = [
        _grams(units, each, reach[kept], items, structure)
        for each, (reach, items) in zip(variables, sets, strict=True)
    ]
    (kx, _), (ky, _) = grams[:2]
    conditions = [whole for whole, _ in grams[2:]] + [shape for _, shape in grams[:2] if structure]
    conditions = [gram for gram in conditions if gram.min() < 1 - 1e-9]
    if conditions:
        # The root widens the kernel as the distances grow with the dimensions.
        kz = np.prod(conditions, axis=0) ** (1 / len(conditions))
        statistic, p_value = kernels.kci(kx, ky, kz)
    else:
        kz = None
        statistic, p_value = kernels.hsic(kx, ky)
    if np.isnan(p_value):
        raise DataError(f'{x.variable} or {y.variable} is constant among the units kept. Use method="auto".')
    return Outcome(statistic, p_value, kernels.effect_size(kx, ky, kz), len(kept), len(kept), 0.0, ())


def _distant(
    rows: Indices,
    tested: Sequence[Embedded],
    sets: Sequence[tuple[Any, Floats]],
    ways: Sequence[Sharing],
    seed: int,
) -> Indices:
    """Units in a random order, each taken if it is near none that was taken before it."""
    taken: set[tuple[str, float]] = set()
    near, kept = np.zeros(sets[0][0].shape[0], bool), []
    owners = [
        each.variable.route[-1].tail_class if each.variable.route else each.variable.perspective
        for each in tested
    ]
    for row in np.random.default_rng(seed).permutation(rows):
        own = {
            (owner, item)
            for owner, (reach, items) in zip(owners, sets, strict=True)
            for item in items[reach.indices[reach.indptr[row] : reach.indptr[row + 1]]]
        }
        if not near[row] and taken.isdisjoint(own):
            kept.append(row)
            taken |= own
            for way in ways:
                near |= way.times(1.0 * (np.arange(len(near)) == row)[:, None])[:, 0] > 1e-12
    return np.array(kept, dtype=np.intp)


def _grams(
    units: Units, embedded: Embedded, reach: Any, codes: Floats, structure: bool
) -> tuple[Floats, Floats]:
    """The kernel of a variable's sets, and that of their local structure alone."""
    attribute, schema = embedded.variable.attribute, units.model.schema
    assert attribute is not None
    codes, reach = codes[used := np.unique(reach.indices)], reach[:, used]
    refuse_many(len(codes), f"items behind {embedded.variable}", MAX_ITEMS)
    links = {f"n{at}": size(schema, route) for at, route in enumerate(degrees(schema, attribute.owner))}
    outputs = {
        "code": code_of(identity(schema, attribute.owner)),
        "value": label(attribute) if is_label(attribute) else finite_number(attribute),
    }
    query = frame(units.model, attribute.owner, outputs | (links if structure else {}))
    table = units.reader.backend.fetch(units.only(query, "code", codes)).drop_null().sort_by("code")
    reach = reach[:, np.searchsorted(codes, table["code"].to_numpy())]
    values = table["value"].to_numpy()
    items = np.equal.outer(values, values) * 1.0 if is_label(attribute) else kernels.gaussian_gram(values)
    shape = np.ones_like(items)
    for name in table.column_names[2:]:
        shape *= kernels.gaussian_gram(np.log1p(table[name].to_numpy())) ** (1 / len(links))
    counts = reach.sum(axis=1)
    if counts.min() == counts.max() == 1:
        return reach @ (reach @ (items * shape)).T, reach @ (reach @ shape).T
    sizes, means = (
        kernels.gaussian_gram(np.log1p(counts)),
        reach.multiply(1 / np.maximum(counts, 1)[:, None]).tocsr(),
    )
    whole, bare = (_between_sets(means @ (means @ gram).T) for gram in (items * shape, shape))
    return whole * sizes, bare * sizes


def _between_sets(products: Floats) -> Floats:
    """The Gaussian kernel of the distance between mean embeddings."""
    own = np.diag(products)
    squared = np.maximum(own + own[:, None] - 2 * products, 0)
    apart = squared[squared > 1e-12]
    return np.asarray(np.exp(squared / (-2 * np.median(apart)))) if len(apart) else np.ones_like(squared)
