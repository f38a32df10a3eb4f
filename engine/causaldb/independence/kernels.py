"""Exact kernel tests on Gram matrices: HSIC (Gretton and others 2008), KCI (Zhang and others 2011), KCIPT (Doran
and others 2014) and SDCIT (Lee and Honavar 2017). Each returns its statistic and p-value."""

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.independence.interface import Indices

# KCIPT's null takes its splits for independent. They share their rows, so more of them raise false alarms.
_SPLITS = 12
_RELABELLINGS = 200
_HALF_SAMPLES = 250
# Further than any two rows can be, so that a pair at this distance is never matched.
_BARRED = 1e6


def gaussian_gram(values: Floats) -> Floats:
    """The Gaussian kernel of a column, as wide as the median distance between unequal values."""
    squared = np.subtract.outer(values, values) ** 2
    apart = squared[squared > 0]
    gram: Floats = np.exp(squared / (-2 * np.median(apart))) if len(apart) else np.ones_like(squared)
    return gram


def centred(gram: Floats) -> Floats:
    means = gram.mean(axis=0)
    result: Floats = gram - means - means[:, None] + means.mean()
    return result


def effect_size(kx: Floats, ky: Floats, kz: Floats | None) -> float:
    """The root of the cosine of what z leaves of two kernels, less what chance gives. For linear kernels, |r|."""
    grams = (kx, ky, np.eye(len(kx)))
    left, right, noise = map(centred, grams) if kz is None else _residual_grams(kz, *grams)
    expected = np.diag(left) @ np.diag(right) * _inflation(noise)
    room = np.linalg.norm(left) * np.linalg.norm(right) - expected
    return float(np.sqrt(np.clip((np.vdot(left, right) - expected) / room, 0, 1))) if room > 0 else 0.0


def hsic(kx: Floats, ky: Floats) -> tuple[float, float]:
    n, kx, ky = len(kx), centred(kx), centred(ky)
    statistic = float(np.vdot(kx, ky)) / n
    return statistic, _tail(statistic, _power_sums(kx / n) * _power_sums(ky / (n - 1)))


def kci(kx: Floats, ky: Floats, kz: Floats) -> tuple[float, float]:
    left, right, noise = _residual_grams(kz, kx * kz, ky, np.eye(len(kz)))
    products = left * right / len(kx)
    statistic = float(products.sum())
    return statistic, _tail(statistic, _power_sums(products * _inflation(noise)))


def _inflation(noise: Floats) -> float:
    """How much KCI's published null distribution is too narrow, given what the regression leaves of white noise.

    Both residuals come from one fit, which correlates the rows of each in the same way.
    """
    return float(np.sum(noise**2) / np.sum(np.diag(noise) ** 2))


def _residual_grams(kz: Floats, *grams: Floats) -> list[Floats]:
    """What kernel ridge regression on z leaves of each kernel."""
    values, vectors = np.linalg.eigh(centred(kz))
    used = values > 1e-6
    values, vectors = values[used], vectors[:, used]
    fit = vectors * (values / (values + 1e-3))
    residuals = []
    for gram in map(centred, grams):
        half = gram - fit @ (vectors.T @ gram)
        residuals.append(half - (half @ vectors) @ fit.T)
    return residuals


def kcipt(kx: Floats, ky: Floats, kz: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """Half of the rows against the other half with y swapped between rows of like z, over several splits."""
    half, kxz, distances = len(kx) // 2, kx * kz, _distances(kz)
    signs = np.repeat([1 / half, -1 / half], half)
    observed, nulls = [], []
    for _ in range(_SPLITS):
        rows = rng.permutation(len(kx))[: 2 * half]
        second = rows[half:]
        swapped = np.concatenate([rows[:half], second[_matching(_among(distances, second))]])
        gram = _among(kxz, rows) * _among(ky, swapped)
        labels = rng.permuted(np.tile(signs, (_RELABELLINGS, 1)), axis=1)
        observed.append(signs @ gram @ signs)
        nulls.append(((labels @ gram) * labels).sum(axis=1))
    statistic = float(np.mean(observed))
    null = np.concatenate(nulls)
    return statistic, _fitted_tail(statistic, null.mean() + (null - null.mean()) / _SPLITS**0.5)


def sdcit(kx: Floats, ky: Floats, kz: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """The rows against themselves with y swapped. Halves of the swapped rows give the null distribution."""
    n, kxz, distances = len(kx), kx * kz, _distances(kz)
    statistic, swap = _self_discrepancy(kxz, ky, distances)
    ky = _among(ky, swap)
    # Swapping a pair back would restore the dependence.
    distances[np.arange(n), swap] = distances[swap, np.arange(n)] = _BARRED
    halves = (rng.permutation(n)[: n // 2] for _ in range(_HALF_SAMPLES))
    null = np.array(
        [_self_discrepancy(*(_among(m, rows) for m in (kxz, ky, distances)))[0] for rows in halves]
    )
    return statistic, _fitted_tail(statistic, (null - null.mean()) / 2)


def _self_discrepancy(kxz: Floats, ky: Floats, distances: Floats) -> tuple[float, Indices]:
    swap, rows = _matching(distances), np.arange(len(ky))
    crossed = ky[:, swap]
    terms = kxz * (ky + crossed[swap] - crossed - crossed.T)
    kept = ~np.eye(len(ky), dtype=bool)
    kept[rows, swap] = kept[swap, rows] = False
    return float(terms[kept].mean()), swap


def _matching(distances: Floats) -> Indices:
    """The permutation that moves every row, and moves them least."""
    from scipy.optimize import linear_sum_assignment

    swap: Indices = linear_sum_assignment(distances + _BARRED * np.eye(len(distances)))[1]
    return swap


def _distances(gram: Floats) -> Floats:
    own = np.diag(gram)
    distances: Floats = np.sqrt(np.maximum(own + own[:, None] - 2 * gram, 0))
    return distances


def _among(matrix: Floats, rows: Indices) -> Floats:
    return matrix.take(rows, axis=0).take(rows, axis=1)


def _power_sums(matrix: Floats) -> Floats:
    """The sums of a symmetric matrix's eigenvalues, of their squares and of their cubes."""
    return np.array([np.trace(matrix), np.vdot(matrix, matrix), np.vdot(matrix @ matrix.T, matrix)])


def _fitted_tail(statistic: float, null: Floats) -> float:
    """A smooth tail, since a count of a few hundred draws could never fall below a strict level."""
    variance = null.var()
    skew = max(float(np.mean((null - null.mean()) ** 3)), 0.01 * variance**1.5)
    return _tail(statistic, np.array([null.mean(), variance / 2, skew / 8]))


def _tail(statistic: float, power_sums: Floats) -> float:
    """The tail of a weighted sum of chi-squares, by matching three cumulants (Hall, Buckley and Eagleson)."""
    from scipy.special import chdtrc

    first, second, third = power_sums
    if not third > 0:
        return float("nan")
    freedom = second**3 / third**2
    return float(chdtrc(freedom, max(0.0, (statistic - first) * second / third + freedom)))
