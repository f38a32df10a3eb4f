"""Rows' exposures, the scenarios that a question compares, and the weights that turn residuals into effects.

The weights extend Harshaw, Sävje, Eisenstat, Mirrokni and Pouget-Abadie's (2023) exposure-reweighted linear
estimator to several exposures. With a single one, they are those of augmented inverse-propensity weighting.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causaldb.frames.frame import Floats, floats

_MOST_ALIKE = 0.97


@dataclass(frozen=True)
class Exposures:
    """A row for each kind of exposure, the own treatment first, and a column for each outcome row."""

    dose: Floats
    """The weighted mean dose of the treated units of that kind; 0 where there are none."""
    z: Floats
    """The dose less its expectation."""
    variance: Floats
    """Of `z`, if treatments are independent."""
    deviation: Floats
    """Standard deviation of `z` if the treatments were perfectly correlated."""
    other: Floats
    present: Floats
    count: Floats
    size: Floats
    """The number of equal weights that would average as well as these."""
    own: Floats
    """How much of the weight is the response unit's own treatment."""
    peers: Floats
    shares: tuple[Floats, Floats]
    """For each row: how many peers its response unit has, and the shares to treat under WHEN and VERSUS."""

    def share(self, scenario: "Scenario") -> Floats:
        when, versus = self.shares
        return versus + scenario.peers * (when - versus)


class Scenario(NamedTuple):
    """An intervention. Each part runs from 0, for the reference, to 1, for what the question asks."""

    own: float
    peers: float


TREATED, ISOLATED, REFERENCE = Scenario(1, 1), Scenario(0, 1), Scenario(0, 0)
OBSERVED = Scenario(-1, -1)
"""No intervention."""


@dataclass(frozen=True)
class Dosing:
    """Treating a unit takes its dose from `start`, or from what it was if that is None, up by `change`."""

    start: float | None
    change: float

    def target(self, exposures: Exposures, scenario: Scenario, share: Floats | None = None) -> Floats:
        if scenario == OBSERVED:
            return exposures.dose
        share = exposures.share(scenario) if share is None else share
        treated = exposures.own * scenario.own + (1 - exposures.own) * share
        start = exposures.dose if self.start is None else self.start
        return exposures.present * (start + self.change * treated)

    def distance(self, exposures: Exposures, scenario: Scenario) -> Floats:
        """From the expected doses to a scenario's. A shift keeps their spread, and moves only their mean."""
        is_shift = self.start is None or scenario == OBSERVED
        return self.target(exposures, scenario) - exposures.dose + (0 if is_shift else exposures.z)

    def spread(self, exposures: Exposures, scenario: Scenario) -> tuple[Floats, Floats, Floats] | None:
        """The treated peers are picked at random, so their share of one kind may vary. None if it cannot.

        Two points with its mean and variance stand for it: the chance of the upper, and the doses at each.
        """
        if scenario.peers not in (0, 1):
            return None
        share, everyone = exposures.share(scenario), exposures.peers
        varied = (share > 0) & (share < 1) & (exposures.own != 1) & (exposures.present > 0)
        if varied.any():
            some = np.maximum(exposures.size * (1 - exposures.own), 1)
            spread = np.sqrt(np.clip((everyone - some) / (some * np.maximum(everyone - 1, 1)), 0, 1).round(9))
            varied &= spread > 0
        if not varied.any():
            return None
        above, below = share + (1 - share) * spread, share * (1 - spread)
        return share, self.target(exposures, scenario, above), self.target(exposures, scenario, below)


ARMS = Dosing(0, 1)
"""Of a treatment with two arms."""


def read(batch: pa.RecordBatch, has_own: bool, kinds: int, rolled_up: bool, splits: bool) -> Exposures:
    """`splits`: each response unit has a treatment of its own, or takes each of its treated units for that in turn."""
    ones, zeros, found = np.ones(batch.num_rows), np.zeros(batch.num_rows), []
    if has_own:
        dose, z, v, other = (floats(batch, name) for name in ("dose", "z", "v", "other"))
        own = zeros if not splits else floats(batch, "self") if rolled_up else ones
        found.append((dose, z, v, np.sqrt(v), other, ones, ones, ones, own))
    for kind in range(kinds):
        names = ("n", "total", "squares", "known", "dose", "z", "v", "sd", "other")
        count, total, squares, known, dose, z, v, sd, other = (
            floats(batch, f"{name}_{kind}") for name in names
        )
        present = (count > 0) & (known > 1e-9)
        each = present / np.where(present, total, 1)
        # Units whose treatment is unknown are taken to be like the row's others.
        mean = (dose * present / np.where(present, known, 1)).round(12)
        size = np.where(present, total * total / np.where(present, squares, 1), 1)
        own = zeros
        if splits and rolled_up:
            own = floats(batch, f"self_{kind}") * each
        elif splits and not has_own:
            own = present / np.maximum(count, 1)
        found.append(
            (
                mean,
                z * each,
                np.maximum(v, 0) * each**2,
                sd * each,
                other * each,
                present * 1.0,
                count,
                size,
                own,
            )
        )
    shares = (floats(batch, "share"), floats(batch, "versus")) if kinds or rolled_up else (ones, zeros)
    peers = floats(batch, "peers") if kinds or rolled_up else zeros
    return Exposures(*(np.array(part) for part in zip(*found, strict=True)), peers, shares)  # type: ignore[call-arg, arg-type]


def correlations(exposures: Exposures) -> Floats:
    """How alike two different units' treatments are, given their causes, within each kind and across kinds."""
    kinds = len(exposures.dose)
    result = np.zeros((kinds, kinds))
    for a in range(kinds):
        for b in range(a + 1):
            scale = exposures.deviation[a] * exposures.deviation[b]
            alone = exposures.variance[a] * (a == b)
            used = scale > 1e-12
            room = 1 - alone[used] / scale[used]
            if room @ room > 1e-6:
                excess = (exposures.z[a] * exposures.z[b] - alone)[used] / scale[used]
                result[a, b] = result[b, a] = np.clip(room @ excess / (room @ room), 0 if a == b else -1, 1)
    return result


def slopes(exposures: Exposures, correlation: Floats, changes: Floats) -> Floats:
    """The inverse of each row's covariance of exposures, times each change in them. `z` times this is a weight."""
    kinds = len(correlation)
    variance = exposures.variance + np.diag(correlation)[:, None] * (
        exposures.deviation**2 - exposures.variance
    )
    inverse = (exposures.variance > 1e-14) / np.sqrt(np.maximum(variance, 1e-14))
    if kinds == 1:
        return np.asarray(changes * (inverse * inverse))
    scaled = exposures.deviation * inverse
    between = (correlation - np.diag(np.diag(correlation)))[:, :, None] * scaled[:, None] * scaled
    # Keeps each matrix diagonally dominant, and so invertible.
    between /= np.maximum(1, np.abs(between).sum(axis=1).max(axis=0) / _MOST_ALIKE)
    return np.asarray(solve_each(between + np.eye(kinds)[:, :, None], changes * inverse) * inverse)


def solve_each(matrices: Floats, sides: Floats) -> Floats:
    """Gauss-Jordan on diagonally dominant systems, one for each place on the last axis. Both are overwritten.

    LAPACK, called once for each tiny system, takes ten times as long.
    """
    for pivot, row in enumerate(matrices):
        sides[:, pivot] /= row[pivot]
        row /= row[pivot].copy()
        for at in (at for at in range(len(matrices)) if at != pivot):
            sides[:, at] -= matrices[at, pivot] * sides[:, pivot]
            matrices[at] -= matrices[at, pivot] * row
    return sides
