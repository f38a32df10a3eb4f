"""A fitted model as weighted least squares, against which new columns are tried without refitting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.learn.glm import Data, Family, gram, linearised, penalty, predict, within
from causaldb.learn.sparse import Design

_STIFFER = 1e-7
"""A ridge under which the inverse keeps enough digits to be updated, though some terms repeat others."""


@dataclass(frozen=True)
class Projection:
    data: Data
    design: Design
    """Within strata."""
    curvature: Floats
    score: Floats
    """Each row's working residual, times its curvature."""
    inverse: Floats
    """Of the information."""
    coefficients: Floats
    dose: "Projection | None" = None
    """Beside an outcome model, the regression of its first exposure on the terms that hold no exposure.

    A confounder shows in both, so terms are placed and judged by both, as in the double selection of Belloni,
    Chernozhukov and Hansen (2014).
    """

    @cached_property
    def dispersion(self) -> float:
        """What the gain of a useless column would be, on average, if the rows were alike and independent."""
        return float(self.score @ self.score / (self.curvature.sum() + 1e-300) + 1e-300)

    def residualised(self, columns: Floats) -> Floats:
        """What is left of one column, or of several, once the model's own terms have explained what they can."""
        columns = within(columns, self.curvature, self.data.strata)
        slopes = self.inverse @ ((columns.T * self.curvature) @ self.design).T
        if isinstance(self.design, np.ndarray):
            return columns - (slopes.T @ self.design.T).T  # Both in column order.
        return columns - self.design @ slopes

    def regressed(self, values: Floats) -> tuple[float, float, Floats]:
        """A new column's gain, as a chi-square, its slope, and what is `residualised` of it."""
        rest = self.residualised(values)
        spread, pull = float(self.curvature @ (rest * rest)), float(self.score @ rest)
        slope = pull / spread if spread > 1e-6 * float(self.curvature @ (values * values)) else 0.0
        return slope * pull / self.dispersion, slope, rest

    def losses(self, places: Sequence[int]) -> Floats:
        """Wald's chi-square of some terms, in the outcome and the exposure together."""
        own = (
            self.coefficients[places] ** 2
            / np.maximum(np.diag(self.inverse)[places], 1e-12)
            / self.dispersion
        )
        return own + self.dose.losses(places) if self.dose else own

    def without(self, places: Sequence[int]) -> "Projection":
        """The same with some terms' coefficients held at zero."""
        places = [at for at in places if self.inverse[at, at]]
        if not places:
            return self
        rows = self.inverse[places]
        shifts = np.linalg.solve(rows[:, places], rows).T
        change, inverse = shifts @ self.coefficients[places], self.inverse - shifts @ rows
        inverse[places] = inverse[:, places] = 0
        coefficients = self.coefficients - change
        coefficients[places] = 0
        score = self.score + self.curvature * (self.design @ change)
        dose = self.dose and self.dose.without(places)
        return replace(self, score=score, inverse=inverse, coefficients=coefficients, dose=dose)

    def towards(self, values: Floats) -> "Projection":
        """A model of the one blend of outcome and exposure in which a column like this shows most clearly."""
        if self.dose is None:
            return self
        rest = self.dose.residualised(values)
        own, other = (float(each.score @ rest) / each.dispersion for each in (self, self.dose))
        return replace(self.dose, score=own * self.score + other * self.dose.score) if own else self


def projection(
    data: Data, design: Design, coefficients: Floats, family: Family, dosed: Sequence[int] = ()
) -> Projection:
    """`dosed` are the places of the terms that change with the exposures."""
    centred, curvature, score = linearised(data, design, predict(data, design @ coefficients, family), family)
    information = gram(centred, curvature)
    ridge = penalty(information, family) + _STIFFER * np.diag(information)
    inverse = np.asarray(np.linalg.inv(information + np.diag(ridge)), np.float64)
    model = Projection(data, centred, curvature, score, inverse, coefficients)
    if not dosed or family != "linear":
        return model
    plain, dose = model.without(dosed), within(data.inputs[0], curvature, data.strata)
    slopes = plain.inverse @ ((dose * curvature) @ centred)
    return replace(
        model, dose=replace(plain, score=curvature * (dose - centred @ slopes), coefficients=slopes)
    )
