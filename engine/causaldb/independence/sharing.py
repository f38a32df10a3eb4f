"""What units share, and what that adds to the variance of a sum of products of two residuals.

If two fields are independent, that variance is the inner product of their covariance matrices (Clifford,
Richardson and Hémon 1989). Each is estimated as a mix of the ways of sharing on offer (Rao's MINQUE, 1971), so the
variance is right if either field's dependence is of those kinds, however the ways overlap.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from causaldb.compiler.values import Value
from causaldb.frames.frame import Floats
from causaldb.frames.linear import residual
from causaldb.independence.interface import Indices
from causaldb.model import Attribute

_STAGGERS = 4


@dataclass(frozen=True, eq=False)
class Sharing:
    """A symmetric matrix over the units in memory, with a zero diagonal, that is never written out."""

    name: str
    members: Any
    """A sparse matrix from units to their groups or, if `mutual`, to the units that they are linked with."""
    items: Any = None
    """A sparse matrix from groups to the items that they reach. Without it, groups have nothing in common."""
    mutual: bool = False
    attributes: tuple[Attribute, ...] = ()
    """The columns that it was read from, where these may be tested themselves."""
    is_code: bool = False
    """Those columns number the groups. Tested as numbers, they are worth only as many units as they have values."""
    key: Value | None = None
    """A unit's group, where the model declares the grouping."""

    def applies(self, tested: Set[Attribute | None]) -> bool:
        return self.is_code or tested.isdisjoint(self.attributes)

    def times(self, vectors: Floats) -> Floats:
        if self.mutual:
            return np.asarray(self.members @ vectors)
        totals = self._back @ vectors
        if self.items is not None:
            totals = self.items @ (self.items.T @ totals)
        return np.asarray(self.members @ totals - self._diagonal[:, None] * vectors)

    @cached_property
    def squares(self) -> float:
        """About the sum of its squared entries."""
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (self.members.shape[0], 8))
        return float(np.sum(self.times(probes) ** 2) / 8)

    @cached_property
    def _back(self) -> Any:
        return self.members.T

    @cached_property
    def _diagonal(self) -> Floats:
        own = np.ones(self.members.shape[1]) if self.items is None else self.items.power(2).sum(axis=1)
        return np.asarray(self.members.power(2) @ own)


def sparse(rows: Indices, columns: Indices, shape: tuple[int, int], weights: Floats | None = None) -> Any:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows)) if weights is None else weights, (rows, columns)), shape)


def membership(labels: Floats) -> tuple[Any, Floats]:
    """The matrix from units to groups, and each group's label. NaN is in no group."""
    rows = np.flatnonzero(~np.isnan(labels))
    names, groups = np.unique(labels[rows], return_inverse=True)
    return sparse(rows, groups, (len(labels), len(names))), names


def windows(name: str, series: Floats, places: Floats, length: int) -> Sharing:
    """Units of one series share overlapping stretches of `length` places: the nearer, the more of them."""
    from scipy.sparse import hstack

    count, span = min(length, _STAGGERS), np.nanmax(places) + length + 1
    series = np.unique(series, return_inverse=True)[1] * span
    blocks = [membership(series + (places + at * length // count) // length)[0] for at in range(count)]
    return Sharing(name, hstack(blocks, format="csr") / count**0.5)


class Space:
    """What an orthonormal `frame` leaves of vectors over the units at `rows`. Traces in it come from random probes."""

    def __init__(self, rows: Indices, frame: Floats, seed: int) -> None:
        self.rows, self._frame, self._seed = rows, frame, seed
        self._images: dict[Sharing, tuple[float, Floats, Floats]] = {}
        self._products: dict[frozenset[Sharing], float] = {}

    def residual(self, vectors: Floats) -> Floats:
        return residual(self._frame, vectors)

    def spread(self, way: Sharing, vectors: Floats) -> Floats:
        if len(self.rows) == way.members.shape[0]:
            return way.times(vectors)
        whole = np.zeros((way.members.shape[0], vectors.shape[1]))
        whole[self.rows] = vectors
        return way.times(whole)[self.rows]

    def evidence(self, way: Sharing, vectors: Floats) -> Floats:
        """For each column, a z-score for units that share being alike."""
        alike = np.einsum("ij,ij->j", vectors, self.spread(way, vectors))
        sizes = np.einsum("ij,ij->j", vectors, vectors) / len(vectors) + 1e-300
        return np.asarray(alike / sizes / np.sqrt(2 * way.squares))

    def overlap(self, way: Sharing) -> float:
        """The multiple of the identity in a way of sharing: the part that independent units show as well."""
        return self._image(way)[0]

    def product(self, first: Sharing, second: Sharing) -> float:
        """The inner product of two ways beyond the identity, for each degree of freedom."""
        pair = frozenset((first, second))
        if pair not in self._products:
            (a, ours, our_fit), (b, theirs, their_fit) = self._image(first), self._image(second)
            self._products[pair] = float(np.vdot(ours, theirs) - np.vdot(our_fit, their_fit)) - a * b
        return self._products[pair]

    @cached_property
    def _probes(self) -> Floats:
        shape = (len(self.rows), int(np.clip(400_000 // len(self.rows), 24, 48)))
        probes = self.residual(np.random.default_rng(self._seed).choice([-1.0, 1.0], shape))
        return np.asarray(probes / np.linalg.norm(probes))

    def _image(self, way: Sharing) -> tuple[float, Floats, Floats]:
        """The overlap, the way applied to the probes, and the frame's part in that."""
        if way not in self._images:
            image = self.spread(way, self._probes)
            self._images[way] = float(np.vdot(image, self._probes)), image, self._frame.T @ image
        return self._images[way]


def added_variance(
    space: Space,
    ways: Sequence[Sharing],
    mirrored: bool,
    fields: Floats,
    a: Indices,
    b: Indices,
    freedom: float,
) -> Floats:
    """The covariance that sharing adds to the sums of `fields[:, a] * fields[:, b]`.

    Along mutual links, and everywhere if `mirrored`, one unit's x may go with another's y and the reverse, as when x
    is the friends' y.
    """
    gram = freedom * np.array([[space.product(first, second) for second in ways] for first in ways])
    scatter, scale = fields.T @ fields, np.sqrt([way.squares for way in ways])
    alike = np.array([fields.T @ space.spread(way, fields) - space.overlap(way) * scatter for way in ways])

    def inner(chosen: Indices, left: Floats, right: Floats) -> Floats:
        unit = np.outer(scale[chosen], scale[chosen])
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)] / unit + 1e-4 * np.eye(len(chosen))) / unit
        return np.asarray(np.einsum("mij,mij->ij", np.tensordot(inverse, left[chosen], 1), right[chosen]))

    added = inner(np.arange(len(ways)), alike[:, a[:, None], a], alike[:, b[:, None], b])
    if len(crossed := np.flatnonzero([mirrored or way.mutual for way in ways])):
        added += inner(crossed, alike[:, a[:, None], b], alike[:, b[:, None], a])
    return added
