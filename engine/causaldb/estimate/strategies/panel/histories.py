"""Items' histories in a roll-out: which of their steps show an effect, and which can stand for no treatment."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causaldb.estimate.strategies.designs import Terms
from causaldb.estimate.strategies.panel.rows import Grid, grids
from causaldb.frames.frame import Floats, Integers

_GRID_CELLS = 250_000
"""Small enough to stay in the processor's cache."""
_FEWEST_GRID_ITEMS = 200


@dataclass(frozen=True)
class Reading:
    """Turns a batch of whole items into histories.

    An item-step that shows something has a kind: the place of its step since treatment among the `events`, or
    else `unplaced` if it is treated, or `spilled` if only its peers are.
    """

    keys: tuple[str, ...]
    steps: Floats
    peers: tuple[str, ...]
    events: range
    is_weighted: bool
    """Whether rows have a `weight`, the `rows` that they stand for, and an `observed` response beside the adjusted
    one."""
    covariates: Terms = field(default_factory=Terms)
    changing: tuple[tuple[int, float], ...] = ()
    """The places of the terms that change within an item, and by how much they typically do."""

    @property
    def unplaced(self) -> int:
        return len(self.events)

    @property
    def spilled(self) -> int:
        return len(self.events) + 1

    @property
    def width(self) -> int:
        return 1 + len(self.covariates) + len(self.changing)

    def __call__(self, batch: pa.RecordBatch, most_items: int = 0) -> Iterator["Histories"]:
        most_items = most_items or max(_GRID_CELLS // len(self.steps) // self.width, _FEWEST_GRID_ITEMS)
        return (Histories(self, grid) for grid in grids(batch, self.keys, self.steps, most_items))


@dataclass(frozen=True)
class Changes:
    """Of some items, from one base step to every step. Items run along the last axis."""

    items: Integers
    change: Floats
    weight: Floats
    """Zero where the item has nothing to show."""
    design: Floats
    """Steps by terms by items: 1, the covariates at the base, and their changes since."""

    def residual(self, coefficients: Floats) -> Floats:
        if coefficients.shape[1] == 1:
            return self.change - coefficients
        return np.asarray(self.change - (coefficients[:, None, :] @ self.design)[:, 0])


class Histories:
    """Arrays have a line for each step and a column for each item."""

    def __init__(self, read: Reading, grid: Grid) -> None:
        self.read, self.grid = read, grid
        never, names = len(read.steps), grid.batch.schema.names
        step, y, dose = np.arange(never)[:, None], grid.of("y"), grid.of("dose")
        self.seen = ~np.isnan(y)
        self.y = np.where(self.seen, y, 0.0)
        self.observed = np.nan_to_num(grid.of("observed")) if read.is_weighted else self.y
        self.weight = grid.of("weight", 0.0) * self.seen if read.is_weighted else self.seen.astype(np.float64)
        self.rows = grid.of("rows", 0.0) * self.seen if read.is_weighted else self.weight
        self.shares = [np.nan_to_num(grid.of(name)) for name in read.peers]
        self.start = _first(dose == 1)
        self.reach = np.minimum.reduce([self.start, *(_first(share > 0) for share in self.shares)])
        untouched = self.seen & (step < self.reach)
        self.control_weight = self.weight * untouched
        self.base = never - 1 - _first(untouched[::-1])
        self.is_treated = self.seen & (step >= self.start)
        self.asked = self.seen & (grid.of("asked", 0.0) > 0) if "asked" in names else self.seen

        # After a gap, nobody knows at which step treatment began.
        is_dated = (self.start < never) & (dose[self.start - 1, np.arange(grid.shape[1])] == 0)
        event = step - self.start
        is_placed = is_dated & (event >= read.events.start) & (event < read.events.stop)
        is_earlier = is_placed & (step < self.base) & (self.base == self.start - 1)
        self.shows = self.asked & ((step >= self.reach) | is_earlier)
        self.kind = np.where(is_placed, event - read.events.start, read.unplaced)
        if read.peers:
            self.kind[(step >= self.reach) & (step < self.start)] = read.spilled
        self.terms = np.zeros((never, 0, grid.shape[1]))
        if read.covariates:
            self.terms = np.stack([grid.spread(values) for values in read.covariates(grid.batch).T], axis=1)

    def cohort(self, base: int) -> Changes:
        """The items that treatment reached after this step, and before their next."""
        items = np.flatnonzero((self.base == base) & (self.reach < len(self.y)))
        return self._changes(base, items, self.weight.take(items, 1) * self.shows.take(items, 1))

    def controls(self, base: int) -> Changes:
        items = np.flatnonzero(self.seen[base] & (self.reach > base + 1))
        return self._changes(base, items, self.control_weight.take(items, 1))

    def exposures(self, items: Integers) -> Floats:
        """Steps by measures by items. For each kind of peer: whether any is treated, their share, and its sum
        over the earlier steps."""
        shares = [share.take(items, 1) for share in self.shares]
        return np.stack([m for s in shares for m in (s > 0, s, np.cumsum(s, axis=0) - s)], axis=1)

    def _changes(self, base: int, items: Integers, weight: Floats) -> Changes:
        change = self.y.take(items, 1)
        change -= change[base].copy()
        shape = (len(change), self.read.width, len(items))
        if not self.read.covariates:
            return Changes(items, change, weight, np.broadcast_to(1.0, shape))
        design, levels = np.ones(shape), len(self.read.covariates)
        design[:, 1 : levels + 1] = self.terms[base].take(items, 1)
        for place, (at, scale) in enumerate(self.read.changing, levels + 1):
            design[:, place] = (self.terms[:, at].take(items, 1) - design[:, at + 1]) / scale
        return Changes(items, change, weight, design)


def _first(marks: NDArray[np.bool_]) -> Integers:
    """For each item its first marked step, or the number of steps."""
    return np.asarray(np.where(marks, np.arange(len(marks))[:, None], len(marks)).min(axis=0))
