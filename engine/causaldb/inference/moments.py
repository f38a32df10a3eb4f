"""Sums over groups of units, which show how far their residuals and scores move together."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.frames.frame import Floats, floats


@dataclass(frozen=True)
class Moments:
    """Sums over groups, with an entry for `z` and then one for each score."""

    groups: int
    squares: Floats
    """Of each group's total."""
    alone: Floats
    """What `squares` would be expected to be if the units were independent."""
    noise: Floats
    """The variance of `squares - alone`, if they were."""
    arms: tuple[int, int, int]
    """How many groups have a control unit, a treated one, and both."""

    @property
    def extra(self) -> Floats:
        return self.squares - self.alone

    @property
    def evidence(self) -> Floats:
        return np.asarray(self.extra / np.sqrt(np.maximum(self.noise, 1e-12 * self.alone**2) + 1e-300))

    @classmethod
    def of(cls, powers: Floats, width: int) -> "Moments":
        """From what `group_powers` gives for `width` names."""
        return _from_sums(_summed(powers), width)


def group_moments(
    backend: Backend, table: trees.Source, by: Mapping[str, exp.Expr], names: Sequence[str]
) -> Moments:
    groups = group_sums(table, by, names)
    sums = backend.reduce(groups, lambda batch: _summed(group_powers(batch, names)), operator.add)
    return _from_sums(np.zeros((4, max(4, len(names)))) if sums is None else sums, len(names))


def group_sums(table: trees.Source, by: Mapping[str, exp.Expr], names: Sequence[str]) -> exp.Select:
    sums = {f"{name}_{p}": trees.total(power(column(name), p)) for name in names for p in (1, 2, 4)}
    if "z" in names:
        sums |= {f"arm_{arm}": trees.total(trees.when(column("dose").eq(arm), 1, 0)) for arm in (0, 1)}
    return trees.select(sums, table, where=[trees.is_known(value) for value in by.values()], by=by)


def group_powers(batch: pa.RecordBatch, names: Sequence[str]) -> Floats:
    """For each group (last axis): the sums of first, second and fourth powers, then the sizes of the arms."""
    arrays = np.zeros((4, max(4, len(names)), batch.num_rows))
    for row, p in enumerate((1, 2, 4)):
        arrays[row, : len(names)] = [floats(batch, f"{name}_{p}") for name in names]
    if "z" in names:
        arrays[3, :2] = [floats(batch, f"arm_{arm}") for arm in (0, 1)]
    return arrays


def power(value: exp.Expr, exponent: int) -> exp.Expr:
    """`exponent` is 1, 2 or 4."""
    return value if exponent == 1 else power(value * value, exponent // 2)


def _summed(arrays: Floats) -> Floats:
    first, second, fourth, arms = arrays
    counts = np.zeros(len(first))
    counts[:4] = (arms[0] > 0).sum(), (arms[1] > 0).sum(), (arms[:2] > 0).all(axis=0).sum(), first.shape[1]
    return np.stack([*(part.sum(axis=1) for part in (first**2, second, 2 * (second**2 - fourth))), counts])


def _from_sums(sums: Floats, width: int) -> Moments:
    control, treated, mixed, groups = map(int, sums[3, :4])
    squares, alone, noise = sums[:3, :width]
    return Moments(groups, squares, alone, noise, (control, treated, mixed))
