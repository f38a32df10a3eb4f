"""Least squares on a sample in memory: orthonormal bases, and what they leave of other columns."""

import numpy as np
from numpy.typing import NDArray

from causaldb.frames.frame import Floats

_RIDGE = 1e-9


def standard(values: Floats, present: NDArray[np.bool_] | None = None) -> Floats:
    """The columns that vary, with mean 0 and mean square 1. They are 0 in the rows that are not `present`."""
    present = np.ones(len(values), dtype=bool) if present is None else present
    if not present.any():
        return values[:, :0]
    centre = values[present].mean(axis=0)
    centred = np.where(present[:, None], values - centre, 0.0)
    spread = np.sqrt((centred**2).mean(axis=0))
    varies = spread > 1e-12 * np.abs(centre)
    return np.asarray(centred[:, varies] / spread[varies])


def span(vectors: Floats, floor: float = 1e-8) -> Floats:
    """An orthonormal basis, without the directions whose mean square is below `floor`."""
    if vectors.shape[1] <= 1:  # The commonest case by far, and much quicker so.
        square = float(np.vdot(vectors, vectors))
        return vectors / square**0.5 if square > floor * len(vectors) else vectors[:, :0]
    squares, turn = np.linalg.eigh(vectors.T @ vectors)
    kept = squares > floor * len(vectors)
    return np.asarray(vectors @ (turn[:, kept] / np.sqrt(squares[kept])))


def inverse_root(gram: Floats) -> Floats:
    """What makes columns with these inner products orthonormal. Redundant ones come out near zero."""
    from scipy.linalg import solve_triangular

    scale = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    root = np.linalg.cholesky(gram / np.outer(scale, scale) + _RIDGE * np.eye(len(gram)))
    return np.asarray(solve_triangular(root, np.diag(1 / scale), lower=True, check_finite=False).T)


def residual(basis: Floats, vectors: Floats) -> Floats:
    """What an orthonormal basis leaves of some vectors."""
    return np.asarray(vectors - basis @ (basis.T @ vectors))
