"""The jumps of the response, the dose and their product at a threshold, in two passes over the rows near it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from causaldb.estimate.sampling_weights import sampling_weights
from causaldb.estimate.strategies.designs import Terms
from causaldb.estimate.strategies.threshold.local import Fit, Side, Window
from causaldb.frames.frame import Floats, Integers, Sums, floats, stratum_numbers

OUTCOMES = ("response", "dose", "treated response")
_MOST_LEVERAGE = 0.9
_FEWEST_PER_TERM = 10


@dataclass(frozen=True)
class Rows:
    """One side's."""

    places: Integers
    x: Floats
    values: Floats
    """A line for each of the OUTCOMES, and then for each term of the covariates."""
    weight: Floats
    unit: Integers | None
    """Rows with one number share their treatment, or their running variable."""

    def count(self, marks: Floats | None = None) -> int:
        """Of the units that have any marked row."""
        chosen = np.ones(len(self.x), bool) if marks is None else marks > 0
        return int(chosen.sum()) if self.unit is None else len(np.unique(self.unit[chosen]))


@dataclass(frozen=True)
class Reading:
    covariates: Terms
    centre: float
    """What is taken off the response."""
    has_units: bool

    def __call__(self, batch: pa.RecordBatch, width: float = np.inf) -> Iterator[Rows]:
        """Those below the threshold, then those above."""
        x, above = floats(batch, "x"), floats(batch, "above")
        y, dose = floats(batch, "y") - self.centre, floats(batch, "dose")
        values = np.array([y, dose, y * dose, *self.covariates(batch).T])
        unit, is_near = stratum_numbers(batch) if self.has_units else None, np.abs(x) < width
        weight = np.broadcast_to(sampling_weights(batch), len(x))
        for side in 0, 1:
            places = np.flatnonzero(is_near & (above == side))
            units = None if unit is None else unit[places]
            yield Rows(places, x[places], values.take(places, 1), weight[places], units)


@dataclass(frozen=True)
class Summary:
    read: Reading
    main: Window
    pilot: Window

    def __call__(self, batch: pa.RecordBatch) -> Sums:
        sums = {}
        for side, rows in enumerate(self.read(batch, self.pilot.width)):
            kernel, dose = self.main.kernel(rows.x) * rows.weight, rows.values[1]
            sums[side] = {
                name: getattr(self, name).sums(rows.x, rows.values, rows.weight) for name in ("main", "pilot")
            } | {
                "products": (rows.values * kernel) @ rows.values.T,
                "rows": np.array([len(dose), np.count_nonzero(dose)]),
                "units": np.array([rows.count(kernel), rows.count(dose == 0), rows.count(dose != 0)]),
            }
        return sums

    def sides(self, sums: Sums) -> list[Side]:
        return [
            Side(Fit.of(self.main, each["main"]), Fit.of(self.pilot, each["pilot"])) for each in sums.values()
        ]

    def adjustment(self, sums: Sums) -> Floats:
        """The OUTCOMES as sums of all the values. Covariates have one slope on both sides, if the rows can bear it."""
        count, mixtures = len(OUTCOMES), np.eye(len(OUTCOMES), len(sums[0]["products"]))
        if (
            0
            < _FEWEST_PER_TERM * len(self.read.covariates)
            <= sum(each["units"][0] for each in sums.values())
        ):
            rest: Any = sum(
                each["products"] - each["main"]["cross"].T @ side.main.coefficients
                for each, side in zip(sums.values(), self.sides(sums), strict=True)
            )
            # A covariate that is a line in the running variable has nothing left, and gets no slope.
            floor = 1e-9 * np.diag(sums[0]["products"] + sums[1]["products"])[count:] + 1e-300
            mixtures[:, count:] = -np.linalg.solve(
                rest[count:, count:] + np.diag(floor), rest[count:, :count]
            ).T
        return mixtures


@dataclass(frozen=True)
class Scorer:
    read: Reading
    sides: list[Side]
    mixtures: Floats
    carried: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        scores, z = np.zeros((len(OUTCOMES), len(batch))), np.zeros(len(batch))
        for sign, side, rows in zip((-1, 1), self.sides, self.read(batch), strict=True):
            residual, leverage = (
                self.mixtures @ (rows.values - side.pilot.predicted(rows.x)),
                side.pilot.leverage(rows.x) * rows.weight,
            )
            if rows.unit is not None:
                leverage = np.bincount(rows.unit, leverage).astype(float)[rows.unit]
            weights = sign * side.weights(rows.x) * rows.weight
            scores[:, rows.places] = weights * residual / np.sqrt(1 - np.minimum(leverage, _MOST_LEVERAGE))
            z[rows.places] = sign * side.main.window.kernel(rows.x)
        columns = {name: batch.column(name) for name in self.carried} | {
            "dose": floats(batch, "above"),
            "z": z,
        }
        return pa.record_batch(columns | {f"s{at}": each for at, each in enumerate(scores)})
