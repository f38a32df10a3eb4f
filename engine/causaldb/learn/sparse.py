"""A design matrix whose indicators of hundreds of labels are stored sparsely."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causaldb.frames.frame import Floats, Integers
from causaldb.learn.basis import Term, is_line, matrix


@dataclass(frozen=True)
class SparseDesign:
    """Stands for a dense matrix in `design @ b`, `v @ design`, `design[rows]`, `gram` and `within`."""

    dense: Floats
    indicators: Any
    """A SciPy sparse array."""
    order: Integers
    """For each term, its place among the dense columns followed by the indicators."""
    members: Any = None
    """Which stratum each row is in, as a sparse array, once the strata's `means` of the indicators are taken off."""
    means: Any = None

    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), len(self.order)

    def __getitem__(self, rows: Any) -> "SparseDesign":
        members = None if self.members is None else self.members[rows]
        return replace(self, dense=self.dense[rows], indicators=self.indicators[rows], members=members)

    def __matmul__(self, coefficients: Floats) -> Floats:
        first, second = np.split(coefficients[np.argsort(self.order)], [self.dense.shape[1]])
        product: Floats = self.dense @ first + self.indicators @ second
        return product if self.members is None else product - self.members @ (self.means @ second)

    def __rmatmul__(self, values: Floats) -> Floats:
        return np.concatenate([values @ self.dense, self._totals(values)], axis=-1)[..., self.order]

    def gram(self, weight: Floats) -> Floats:
        weighted, dense = self.indicators * weight[:, None], self.dense.T * weight
        square = (self.indicators.T @ weighted).toarray()
        if self.members is not None:
            rest = _compact(self.members.T @ weighted) - self.means * (weight @ self.members)[:, None] / 2
            half = self.means.T @ rest
            half = half if isinstance(half, np.ndarray) else half.toarray()
            square -= half
            square -= half.T
        cross = self._totals(dense)
        blocks = np.block([[dense @ self.dense, cross], [cross.T, square]])
        return blocks if (np.diff(self.order) > 0).all() else blocks[self.order][:, self.order]

    def within(self, weight: Floats, strata: Integers) -> "SparseDesign":
        from scipy.sparse import csr_array

        members = csr_array((np.ones(len(strata)), strata, np.arange(len(strata) + 1)))
        averaging = (members * (weight / np.maximum(weight @ members, 1e-300)[strata])[:, None]).T.tocsr()
        dense = self.dense - members @ (averaging @ self.dense)
        return replace(self, dense=dense, members=members, means=_compact(averaging @ self.indicators))

    def _totals(self, values: Floats) -> Floats:
        totals: Floats = values @ self.indicators
        return totals if self.members is None else totals - values @ self.members @ self.means


Design = Floats | SparseDesign


def design_matrix(inputs: Sequence[Floats], terms: Sequence[Term], size: int) -> Design:
    """The terms' values. Inputs of one byte a row are the indicators of `encode(compact=True)`."""
    is_sparse = np.array([is_line(term) and inputs[term[0].input].itemsize == 1 for term in terms], bool)
    dense = matrix(inputs, [term for term, sparse in zip(terms, is_sparse, strict=True) if not sparse], size)
    if not is_sparse.any():
        return dense
    from scipy.sparse import csc_array

    rows = [inputs[terms[at][0].input].view(bool).nonzero()[0] for at in np.flatnonzero(is_sparse).tolist()]
    starts = np.cumsum([0, *map(len, rows)])
    indicators = csc_array((np.ones(starts[-1]), np.concatenate(rows), starts), (size, len(rows)))
    return SparseDesign(dense, indicators.tocsr(), np.argsort(np.argsort(is_sparse, kind="stable")))


def _compact(sums: Any) -> Any:
    """Sums by stratum, dense where strata are few, since sparse products of full rows are slow."""
    return sums.toarray() if sums.shape[0] <= 2 * sums.shape[1] else sums
