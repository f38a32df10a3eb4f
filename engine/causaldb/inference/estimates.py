"""Influence functions -> estimates with one covariance, and the intervals, bands and tests that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.inference.covariance import Covariance, by_units, covariance, cross_products
from causaldb.inference.dependence import Grouping
from causaldb.inference.influence import Influence, Known, Term
from causaldb.inference.intervals import Estimate, FirstStage, Tails

_BAND_DRAWS = 20_000


@dataclass(frozen=True)
class Estimates:
    influence: Influence
    vcov: Floats
    degrees: Floats
    skews: Floats
    driving_units: float
    """How many equal units or clusters would spread the first term's variance as evenly."""
    groupings: Mapping[str, tuple[Grouping, ...]]
    """Those that the first term is clustered on, for each kind of unit."""
    clustered_by: tuple[str, ...]

    def __getitem__(self, term: Term) -> Estimate:
        at = self.influence.terms.index(term)
        up, down = self.influence.jumps()
        return Estimate(
            float(self.influence.values[at]),
            float(np.sqrt(max(self.vcov[at, at], 0.0))),
            float(self.degrees[at]),
            tails=Tails(float(self.skews[at]), float(up[at]), float(down[at])),
        )

    def covariance(self, terms: Sequence[Term]) -> Floats:
        places = [self.influence.terms.index(term) for term in terms]
        return self.vcov[np.ix_(places, places)]

    def fieller(self, ratio: Term, denominator: Term, instruments: int = 1) -> Estimate:
        """A ratio, with the interval that holds however near zero its denominator is."""
        bottom = self[denominator]
        correlation = _correlation(self.covariance([ratio, denominator]))[0, 1] * np.sign(bottom.estimate)
        f = 1 / max((bottom.std_error / bottom.estimate) ** 2, 1e-12) / instruments
        return replace(self[ratio], first_stage=FirstStage(f, float(correlation), instruments))

    def band_level(self, terms: Sequence[Term], level: float = 0.95) -> float:
        """The level for each term's interval at which they all hold at once (Montiel Olea and Plagborg-Møller 2019)."""
        from scipy.special import ndtr

        scales, axes = np.linalg.eigh(_correlation(self.covariance(terms)))
        root = axes * np.sqrt(scales.clip(0)) @ axes.T
        draws = np.random.default_rng(0).standard_normal((_BAND_DRAWS, len(terms))) @ root
        return max(level, float(2 * ndtr(np.quantile(np.abs(draws).max(axis=1), level)) - 1))

    def wald(self, terms: Sequence[Term]) -> float:
        """The p-value of the hypothesis that all these terms are zero."""
        values = np.array([self.influence[term] for term in terms])
        return wald(
            values, self.covariance(terms), float(np.median([self[t].degrees_of_freedom for t in terms]))
        )


def infer(influence: Influence, screened: Sequence[Term] = ()) -> Estimates:
    """Every term is clustered where the treatments or the first term's scores move together.

    Those in `screened` are also clustered where their own scores do. A random treatment protects a difference
    against correlated outcomes, but not a level.
    """
    probes = [0, *(influence.terms.index(term) for term in screened)]
    scored = {units: covariance(*source, probes) for units, source in by_units(influence).items()}
    parts = list(scored.values())
    size = len(influence.terms)
    parts += [
        Covariance(
            jacobian @ errors.vcov @ jacobian.T,
            np.full(size, errors.degrees_of_freedom),
            np.zeros(size) if errors.skews is None else jacobian @ errors.skews,
        )
        for errors, jacobian in influence.jacobians.items()
        if isinstance(errors, Known)
    ]
    vcov = sum((part.vcov for part in parts), np.zeros((size, size)))
    shares = np.array([np.diag(part.vcov) / np.maximum(np.diag(vcov), 1e-300) for part in parts])
    each = np.array([part.degrees for part in parts])
    # Welch and Satterthwaite.
    degrees = np.minimum(1 / np.maximum((shares**2 / each).sum(axis=0), 1e-300), each.sum(axis=0))
    return Estimates(
        influence,
        vcov,
        degrees,
        (shares * [part.skews for part in parts]).sum(axis=0),
        min((part.driving for part in scored.values()), default=float(degrees[0])),
        {units: part.groupings for units, part in scored.items()},
        tuple(dict.fromkeys(name for part in scored.values() for name in part.clustered_by)),
    )


def wald(values: Floats, vcov: Floats, degrees: float) -> float:
    """Wald's test that all the values are zero, with Hotelling's correction for an estimated covariance."""
    from scipy.special import fdtrc

    statistic, tested = values @ np.linalg.pinv(vcov, hermitian=True) @ values, len(values)
    spare = max(degrees - tested + 1, 2)
    return float(fdtrc(tested, spare, statistic / tested * spare / (spare + tested - 1)))


def across_parts(whole: Estimates, parts: Sequence[Estimates]) -> Floats:
    """The covariance of the first term over several parts of the data, which may share treated units or clusters."""
    errors = np.sqrt([part.vcov[0, 0] for part in parts])
    firsts = [part.influence.only(part.influence.terms[:1]) for part in parts]
    return np.asarray(
        _correlation(cross_products(firsts, errors, whole.groupings)) * np.outer(errors, errors)
    )


def equality_p_value(whole: Estimates, parts: Sequence[Estimates], vcov: Floats) -> float | None:
    """That the first term is the same in all the parts. `vcov` is that of `across_parts`."""
    if len(parts) < 2:
        return None
    contrasts = np.diff(np.eye(len(parts)), axis=0)
    degrees = min(whole.degrees[0], sum(part.degrees[0] for part in parts))
    return wald(
        contrasts @ [part.influence.values[0] for part in parts], contrasts @ vcov @ contrasts.T, degrees
    )


def _correlation(vcov: Floats) -> Floats:
    scale = np.sqrt(np.maximum(np.diag(vcov), 1e-300))
    return np.asarray(vcov / scale / scale[:, None])
