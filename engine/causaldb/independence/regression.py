"""Conditions regressed out of a variable, and the features of what is left."""

from collections.abc import Callable, Sequence

import numpy as np

from causaldb.errors import DataError
from causaldb.frames.frame import Floats
from causaldb.frames.linear import inverse_root
from causaldb.independence.features import MANY_ITEMS, Cells, Embedded, basis, curves, waves
from causaldb.independence.interface import Indices
from causaldb.independence.sharing import Space
from causaldb.independence.surfaces import MOST_SURFACES, Screen, Surface

LINEAR, RESIDUAL, OTHER = range(3)
"""Kinds of feature: the residual itself, curves of it, and other functions of the variable and the conditions."""
_DETERMINED = 1e-8
_CURVE_WEIGHTS = (0.7, 0.65, 0.5, 0.4)
_MOST_INTERACTIONS = 3
_SIDES_KEPT = 16


class Determined(DataError):
    """The conditions leave a tested variable nothing to vary by."""


class Regression:
    """Least squares on functions of some conditions, over the units at `rows`. Many tests can share one."""

    def __init__(self, given: Sequence[Embedded], rows: Indices, seed: int) -> None:
        self.given, self.rows, self.seed, self._room = given, rows, seed, len(rows) // 4
        raw = basis(given, [z.cells for z in given], rows, self._room, seed)
        self._centre = np.concatenate([[0], raw[:, 1:].mean(axis=0)])
        raw -= self._centre
        self._turn = inverse_root(raw.T @ raw)
        self.frame = raw @ self._turn
        self.leverage = np.einsum("ij,ij->i", self.frame, self.frame)
        self.sides: dict[Embedded, Side] = {}
        self.space = Space(rows, self.frame, seed)
        self.residual = self.space.residual
        self.own_axes = self.axes([z.cells for z in given], rows)
        self.screen = Screen(self.own_axes)

    def frame_of(self, cells: Sequence[Cells], rows: Indices) -> Floats:
        return np.asarray((basis(self.given, cells, rows, self._room, self.seed) - self._centre) @ self._turn)

    def axes(self, cells: Sequence[Cells], rows: Indices) -> Floats:
        axes = [
            z.part("axes", c)[rows, :1]
            for z, c in zip(self.given, cells, strict=True)
            if z.variable.attribute
        ]
        return np.hstack([np.empty((len(rows), 0)), *axes])

    def side(self, variable: Embedded) -> "Side":
        if variable not in self.sides:
            self.sides = dict(list(self.sides.items())[1 - _SIDES_KEPT :]) | {variable: Side(self, variable)}
        self.sides[variable] = self.sides.pop(variable)
        return self.sides[variable]


def _fences(regression: Regression, variable: Embedded) -> tuple[float, float] | None:
    """Far values are clipped, as one would drown the rest, unless the conditions account for them."""
    if variable.fences is None:
        return None
    linear = variable.part("linear", variable.cells)[regression.rows]
    whole, clipped = np.median(
        np.abs(regression.residual(np.hstack([linear, linear.clip(*variable.fences)]))), axis=0
    )
    return variable.fences if clipped < whole else None


class Side:
    """The features of one tested variable. They are functions of it and of the conditions, fitted once."""

    def __init__(self, regression: Regression, variable: Embedded) -> None:
        self.variable, rows = variable, regression.rows
        self._fences = _fences(regression, variable)
        linear = self._linear(variable.cells, rows)
        axes = regression.own_axes
        surface = self._fit(regression, linear, axes)
        fitted = regression.frame @ self._slopes + surface
        left = (linear - fitted).var(axis=0)
        self._varies = left > _DETERMINED * np.clip(linear.var(axis=0), 1e-6, 1e3)
        if not self._varies.any():
            cause = "is determined by the conditions" if linear.var(axis=0).sum() > 1e-12 else "is constant"
            raise Determined(
                f"{variable.variable} {cause} among the {len(rows):,} units that have all the values, so there is "
                "nothing to test.",
                column=str(variable.variable),
            )
        self._scale = np.sqrt(left[self._varies])
        self._fitted = fitted.mean(axis=0), fitted.std(axis=0) + 1e-6 * np.sqrt(left) + 1e-12
        self._curves: Callable[[Floats], Floats] | None = None
        if variable.is_continuous:
            # The mean absolute deviation keeps outliers from setting the scale.
            self._scale = 1.25 * np.abs(linear - fitted).mean(axis=0)
        # Where a few values dwarf the rest, the residual of the rest is the error of the fit, and its curves are
        # rough functions of the conditions.
        bulk = np.median(np.abs(linear - fitted - np.median(linear - fitted))) / 0.6745
        self._curved = bulk**2 > 2 * left.mean() * (regression.leverage.mean() - 1 / len(rows))
        self._conditioned = axes.shape[1] > 0
        self._indexed = variable.items >= MANY_ITEMS and axes.shape[1] > 1
        self.features, self.index = self._made(variable.cells, rows, axes, fitted, surface)

    def _linear(self, cells: Cells, rows: Indices) -> Floats:
        linear = self.variable.part("linear", cells)[rows]
        return linear.clip(*self._fences) if self._fences else linear

    def _fit(self, regression: Regression, linear: Floats, axes: Floats) -> Floats:
        """Finds the slopes and the surfaces, and returns the surfaces' part of the fit."""
        items = min([len(linear), self.variable.items, *(z.items for z in regression.given if z.has_axis)])
        self._surfaces: list[Surface] = []
        self._heights, self.leverage = np.empty((0, linear.shape[1])), np.zeros(len(linear))
        first = left = regression.residual(linear)
        raw = columns = axes[:, :0]
        while len(self._surfaces) < MOST_SURFACES and np.any(left.var(axis=0) > _DETERMINED):
            surface = regression.screen.needed(left, items)
            if surface is None or surface in self._surfaces:
                break
            self._surfaces.append(surface)
            more = surface.columns(axes)
            raw, columns = np.hstack([raw, more]), np.hstack([columns, regression.residual(more)])
            turn = inverse_root(columns.T @ columns + 1e-4 * np.eye(columns.shape[1]))
            frame = columns @ turn
            self._heights, self.leverage = turn @ (frame.T @ first), np.einsum("ij,ij->i", frame, frame)
            left = first - columns @ self._heights
        self._slopes = regression.frame.T @ (linear - (bumps := raw @ self._heights))
        return np.asarray(bumps)

    def apply(self, cells: Cells, rows: Indices, frame: Floats, axes: Floats) -> tuple[Floats, Floats]:
        """For other units: the features, and powers of the fitted value, which catch a link such as the logistic."""
        surface = np.hstack([axes[:, :0], *(each.columns(axes) for each in self._surfaces)]) @ self._heights
        return self._made(cells, rows, axes, frame @ self._slopes + surface, surface)

    def _made(
        self, cells: Cells, rows: Indices, axes: Floats, fitted: Floats, surface: Floats
    ) -> tuple[Floats, Floats]:
        variable = self.variable
        left = (self._linear(cells, rows) - fitted)[:, self._varies] / self._scale
        parts = [(LINEAR, left, np.full(left.shape[1], left.shape[1] ** -0.25))]
        if variable.is_continuous:
            left[:] = 3 * np.tanh(left / 3)
        if variable.is_continuous and self._curved:
            waved = np.hstack([left, waves(left, variable.seed)])
            self._curves = self._curves or curves(waved)
            parts.append((RESIDUAL, self._curves(waved), np.array(_CURVE_WEIGHTS)))
        if self._conditioned or not variable.is_continuous or cells.waves.size:
            parts.append((OTHER, variable.part("curves", cells)[rows], np.array(_CURVE_WEIGHTS)))
        if left.shape[1] == 1 and variable.items >= MANY_ITEMS:
            crossed = left * np.tanh(axes[:, :_MOST_INTERACTIONS])
            parts.append((OTHER, crossed, np.full(crossed.shape[1], 0.45)))
        self.kinds = np.concatenate([[kind] * block.shape[1] for kind, block, _ in parts])
        self.weights = np.concatenate([weights[: block.shape[1]] for _, block, weights in parts])
        index = np.tanh((fitted - self._fitted[0]) / self._fitted[1] / 2)[:, : 3 * self._indexed]
        powers = [index**power for power in (1, 2, 3, 4, 5)] + [surface] * bool(self._surfaces)
        return np.hstack([block for _, block, _ in parts]), np.hstack(powers)
