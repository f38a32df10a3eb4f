"""The terms that a search tests next, each with its price: the chi-square that it must show to enter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.learn.basis import Factor, Index, Term, covariates, curves, is_dosed, is_line, lines, parameters
from causaldb.learn.glm import Data
from causaldb.learn.knots import Levels, tuned
from causaldb.learn.lack_of_fit import edge, index_spline, is_spline, lacking_pairs, spline, surface, trend
from causaldb.learn.projection import Projection
from causaldb.learn.regions import outlined, quadratics, redrawn, sharpened
from causaldb.learn.screen import Screen

EVIDENCE = 9.0
"""A term that falls short of this chi-square in both models biases an effect by about 9 / sqrt(n) errors."""
_MOST_SCREENED, _MOST_CURVED, _MOST_PAIRED = 120, 10, 10
_MOST_OUTLINED, _MOST_SHARPENED = 12, 3
_MOST_FACTORS, _MOST_TERMS = 4, 400
_FEW_ROWS, _A_PART = 500, 6.0
"""A needless term moves an effect by its chi-square over sqrt(n) errors. So with fewer rows, each factor or knot
beyond a second costs this much more, times the logarithm of how many times fewer they are."""
_RETRY = 0.85
"""What has failed is tried again once the residual variance has fallen to this share."""


@dataclass(frozen=True)
class Offer:
    """What may be added to a model. The first `doses` inputs are exposures."""

    doses: int = 0
    shapes: Sequence[Term] = ()
    """Further shapes of the exposures' effect."""
    modifiers: bool = False
    nonlinear: bool = False
    """Curves, products of inputs, and regions."""
    times: Sequence[int] = ()
    """The inputs in which there may be a trend."""
    wild: Sequence[int] = ()
    """The inputs that may not modify the effect, since a few rows would decide by how much."""


class Proposals:
    """Holds what the rounds of one search share. A model's first `kept` terms were given, and the rest added.

    Only a `thorough` search looks for regions, and tunes a term again while the fit has hardly changed.
    """

    def __init__(self, data: Data, offer: Offer, kept: int, thorough: bool) -> None:
        self.thorough = thorough
        self._data, self.offer, self._kept = data, offer, kept
        self._plain = range(offer.doses, len(data.inputs))
        many = [at for at in self._plain if _has_three_values(data.inputs[at])]
        self._tame = [
            at
            for at in dict.fromkeys([*many, *self._plain])
            if at not in offer.wild and not _is_rare(data.inputs[at])
        ]
        self._many = many
        self._varied = [at for at in many if at not in offer.wild][:_MOST_SCREENED]
        self._screen = (
            Screen(data, self._tame[:_MOST_SCREENED], self._varied)
            if offer.nonlinear and self._tame
            else None
        )
        self._levels = Levels(data.inputs)
        self._curves = cache(lambda at: curves(at, data.inputs[at]))
        # With many rows a weak term leaves less bias, and one that entered by chance would start a costly search.
        self._surcharge = 2 * max(0.0, float(np.log(len(data) / 5000)))
        self._small_sample = _A_PART * max(0.0, float(np.log(_FEW_ROWS / len(data))))
        self._tried: dict[object, float] = {}

    def singles(self, model: Projection, terms: Sequence[Term]) -> dict[Term, float]:
        """The terms to be tested one by one. The more rivals a term was picked from, the more it must show."""
        offer, added = self.offer, self._added(terms)
        fixed = list(offer.shapes)
        if offer.modifiers:
            parts = [term for term in added if not is_dosed(term, offer.doses)]
            parts = [part for part in parts if covariates(part, 0).isdisjoint(offer.wild)]
            modifiers = list(dict.fromkeys([*parts, *lines(self._tame)]))[
                : _MOST_SCREENED // max(offer.doses, 1)
            ]
            fixed += [(Factor(dose), *term) for dose in range(offer.doses) for term in modifiers]
        if offer.modifiers or offer.nonlinear:
            fixed += lines(self._plain)
        curved = self._curved(model.score) if offer.nonlinear else []
        shapes = [term for at in curved for term in (*self._curves(at), *edge(self._data, at, model.score))]
        held = set(terms)
        fixed = [term for term in fixed if term not in held]
        prices = dict.fromkeys(fixed, max(EVIDENCE, _price(len(fixed) + 1)))
        prices |= dict.fromkeys(shapes, max(EVIDENCE, _price(len(fixed) + len(shapes) + 1)) + self._surcharge)
        # A dose has few shapes, but many thresholds.
        prices |= {shape: EVIDENCE for shape in offer.shapes if not shape[0].per}
        if self._screen:
            prices |= self._adaptive(self._screen, model, terms)
        return {
            term: price + self._small_sample * max(len(term) + parameters(term) - 2, 0)
            for term, price in prices.items()
            if term not in held
        }

    def blocks(self, score: Floats, terms: Sequence[Term]) -> list[Term]:
        """Linear splines where there is lack of fit along an input, or else surfaces where there is over two."""
        data, offer = self._data, self.offer
        done = {
            tuple(factor.input for factor in term) for term in terms if is_spline(term) and not term[0].inner
        }
        dose = data.inputs[0] if offer.doses else data.target
        blocks = [trend(data, at, score, dose) for at in offer.times if (at,) not in done]
        # Beside peers' exposures, so many terms in anything else could soak up the variation between groups.
        if offer.nonlinear and offer.doses <= 1:
            unbroken = [
                at for at in self._many[:_MOST_SCREENED] if (at,) not in done and at not in offer.times
            ]
            blocks += [spline(data, at, score) for at in unbroken]
            indices = [
                term[0].inner for term in terms if len(term) == 1 and term[0].inner and not is_spline(term)
            ]
            along = [index_spline(data, index, score) for index in indices]
            blocks += [block for block in along if block][:1]
            if not any(blocks) and (self._tried or self._nonlinear(terms)):
                likely = list(dict.fromkeys([*self._nonlinear(terms), *self._tame]))[:_MOST_PAIRED]
                fine = lacking_pairs(data, sorted(self._nonlinear(terms)[:4]), score, 10)
                pairs = dict.fromkeys([*fine, *lacking_pairs(data, sorted(likely), score, 5)])
                blocks = [surface(data, pair) for pair in pairs if pair not in done][:2]
        added: dict[Term, None] = {}
        for block in blocks:
            size = len(terms) + len(added) + len(block)
            if size - self._kept <= _MOST_TERMS and size <= np.count_nonzero(data.weight) / 12:
                added |= dict.fromkeys(term for term in block if term not in terms)
        return list(added)

    def retuned(self, model: Projection, terms: Sequence[Term]) -> list[Term]:
        """The terms with their knots and edges moved to suit those that have entered since."""
        moved, doses = list(terms), self.offer.doses
        for at, term in enumerate(terms):
            if at < self._kept or is_spline(term) or not self._screen or not self._is_new(term, model):
                continue
            if len(term) == 1 and term[0].inner and not self.thorough:
                moved[at] = (sharpened(model.without([at]), term[0]),)
            elif len(term) == 1 and term[0].inner:
                offered = [
                    *((Factor(each, shape),) for each in self._varied[:20] for shape in ("line", "square")),
                    *(c for each in term[0].inputs[:6] for c in self._curves(each)),
                ]
                moved[at] = (redrawn(model.without([at]), term[0], offered),)
            elif any(f.input >= doses and (f.offset or f.shape in ("step", "hinge")) for f in term):
                moved[at] = tuned(model.without([at]), term, doses, self._levels)
        if not self.thorough:
            self._tried |= dict.fromkeys(moved[self._kept :], model.dispersion)
        return moved

    def _added(self, terms: Sequence[Term]) -> list[Term]:
        return [t for t in terms[self._kept :] if not is_spline(t) and covariates(t, self.offer.doses)]

    def _nonlinear(self, terms: Sequence[Term]) -> list[int]:
        """The inputs with many values that the model has found not to act as lines, the earliest first."""
        added = [t for t in terms[self._kept :] if not is_line(t) and not is_dosed(t, self.offer.doses)]
        return [
            at for at in dict.fromkeys(at for t in added for f in t for at in f.inputs) if at in self._varied
        ]

    def _curved(self, score: Floats) -> list[int]:
        evidence = {at: _nonlinearity(self._data.inputs[at], score) for at in self._many}
        return sorted((at for at in evidence if evidence[at] > 0), key=lambda at: -evidence[at])[
            :_MOST_CURVED
        ]

    def _is_new(self, attempt: object, model: Projection) -> bool:
        if model.dispersion > _RETRY * self._tried.get(attempt, np.inf):
            return False
        self._tried[attempt] = model.dispersion
        return True

    def _adaptive(self, screen: Screen, model: Projection, terms: Sequence[Term]) -> dict[Term, float]:
        """Products with free knots, new or grown from the model's terms; the parts of its products; and regions."""
        doses, added = self.offer.doses, self._added(terms)
        parts = list(
            dict.fromkeys(part for term in added for size in (1, 2, 3) for part in combinations(term, size))
        )
        parents = [
            part for part in parts if len(part) - is_dosed(part, doses) < _MOST_FACTORS and not is_line(part)
        ]
        if not self.offer.modifiers:
            parents = [part for part in parents if not is_dosed(part, doses)]
        seeds = screen.products(model.score, parents + lines(range(doses)) * self.offer.modifiers)
        prices = {part: EVIDENCE + 2 * parameters(part) for part in parts if not is_dosed(part, doses)}
        for seed, rivals in seeds.items():
            if self._is_new(tuple((factor.input, factor.shape == "square") for factor in seed), model):
                term = tuned(model, seed, doses, self._levels)
                prices[term] = _price(rivals) + 2 * parameters(term)
        groups = [covariates(seed, doses) for seed in seeds]
        likely = list(
            dict.fromkeys([*self._nonlinear(terms), *(at for group in groups for at in sorted(group))])
        )
        likely = [at for at in likely if at in self._varied]
        groups = [
            *groups[:1],
            set().union(*groups[:2]),
            *(covariates(term, doses) for term in added),
            *groups[1:],
            *map(set, [likely[:2], *combinations(likely[:5], 3)]),
        ]
        return prices | (self._regions(model, terms, groups, bool(likely)) if self.thorough else {})

    def _regions(
        self, model: Projection, terms: Sequence[Term], groups: list[set[int]], lacks_fit: bool
    ) -> dict[Term, float]:
        """A region is fitted without the terms that it may replace, and is the cheaper for each of them."""
        doses, inputs = self.offer.doses, self._data.inputs
        reads = {
            at: covariates(t, 0)
            for at, t in enumerate(terms)
            if t and not is_dosed(t, doses) and not is_spline(t)
        }
        nonlinear = [at for at in reads if at >= self._kept and not is_line(terms[at])]
        starts: list[tuple[Projection, Factor, int]] = []
        for group in groups:
            ordered = tuple(sorted(group))
            if (
                len(starts) < _MOST_OUTLINED
                and 2 <= len(group) <= 3
                and group <= set(self._varied)
                and self._is_new(ordered, model)
            ):
                rivals = [at for at in nonlinear if reads[at] <= group]
                rest = model.without(rivals)
                inside = [at in reads and reads[at] <= group for at in range(len(terms))]
                indices = quadratics(rest, ordered, rest.design @ (rest.coefficients * inside))
                starts.append((rest, outlined(rest, indices), len(rivals)))
        starts.sort(key=lambda start: -round(model.regressed(start[1].of(inputs))[0], 4))
        del starts[_MOST_SHARPENED:]
        if lacks_fit:
            rivals = [at for at in nonlinear if len(reads[at]) > 1]
            rest = model.without(rivals)
            alone = [at for at in reads if len(reads[at]) == 1]
            strength = dict(zip(alone, rest.losses(alone).round(4), strict=True))
            strong = sorted((at for at in alone if strength[at] > EVIDENCE), key=lambda at: -strength[at])[
                :20
            ]
            if len({min(reads[at]) for at in strong}) > 1 and self._is_new(
                frozenset(min(reads[at]) for at in strong), model
            ):
                index = Index(((), *(terms[at] for at in strong)), (0.0, *rest.coefficients[strong].tolist()))
                starts.append((rest, outlined(rest, [index]), len(rivals)))
        prices: dict[Term, float] = {}
        for rest, start, replaced in starts:
            # A steep edge gains about three times as much by chance as its coefficients would in a regression.
            count = parameters((start,))
            prices[(sharpened(rest, start),)] = 6 + 3.5 * count - min(4 * replaced, 1.5 * count)
        return prices


def _price(rivals: float) -> float:
    """What the best of so many useless terms seldom shows."""
    return 2 * float(np.log(rivals)) + 2


def _is_rare(values: Floats) -> bool:
    """Whether an input marks one of many labels, with too few rows for a product to show."""
    return values.itemsize == 1 and int(np.count_nonzero(values)) < len(values) / 50


def _has_three_values(values: Floats) -> bool:
    return values.itemsize > 1 and bool(
        ((values > values.min() + 1e-9) & (values < values.max() - 1e-9)).any()
    )


def _nonlinearity(values: Floats, score: Floats) -> float:
    """Above zero if there is lack of fit along an input, by a lenient chi-square. Skewed inputs always pass."""
    bins = (np.clip(values, -2.5, 2.5) * 2.5 + 6.5).astype(np.int64)
    squares = np.bincount(bins, score * score)
    degrees = max(int(np.count_nonzero(squares)) - 2, 1)
    excess = (np.sum(np.bincount(bins, score) ** 2 / (squares + 1e-300)) - degrees) / np.sqrt(2 * degrees) - 1
    return max(float(excess), 1e-9 if min(values.max(), -values.min()) < 1 else 0.0)
