"""The treatment model: each treated unit's expected dose given its causes, and the variance around it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causaldb.compiler.layout import Layout
from causaldb.errors import DataError, ModelError
from causaldb.estimate.options import Options
from causaldb.estimate.sampling_weights import sampling_weights
from causaldb.estimate.treatment import OTHER, Coding
from causaldb.frames.frame import Floats, Frame, Integers, floats, stratum_numbers
from causaldb.inference.dependence import Dependence, groupings, unit_labels
from causaldb.learn.basis import Term
from causaldb.learn.encoding import Input, core_terms, encode, encoding, finite, times, with_extras
from causaldb.learn.glm import Data, Family, within
from causaldb.learn.learner import Fitted, fitted, refitted
from causaldb.learn.stepwise import Offer
from causaldb.model.question import Among
from causaldb.model.schema import Attribute

GRID = np.linspace(-16, 16, 6401)
"""Cells of log odds, fine enough to match on."""
_SPREADS = (1e-7, 1e12)
_NEIGHBOURS = 4
"""The fewest matches for a unit, as Abadie and Imbens (2011) advise."""


@dataclass(frozen=True)
class Scored:
    rows: Frame
    """The treated units with what the model adds, worked out as they are read."""
    centre: float
    scale: float
    """A dose is an amount less `centre`, over `scale`. For two arms it is 0 or 1."""
    floor: float
    """No propensity for an arm is taken as less than this."""


@dataclass(frozen=True)
class _Units:
    """Reads a batch of treated units."""

    inputs: tuple[Input, ...]
    name: str
    is_continuous: bool
    centre: float
    scale: float
    stratified: bool
    labels: Callable[[pa.RecordBatch], Integers]

    def __call__(self, batch: pa.RecordBatch) -> Data:
        coded = finite(batch, "coded", self.name)
        used = ~np.isnan(coded) & (self.is_continuous | (coded != OTHER))
        dose = np.where(used, (coded - self.centre) / self.scale, 0.0)
        strata = stratum_numbers(batch) if self.stratified else None
        return Data(
            encode(batch, self.inputs, compact=True),
            dose,
            used * sampling_weights(batch),
            self.labels(batch),
            strata,
        )

    def compared(self, batch: pa.RecordBatch) -> Data:
        """Whether each unit has one of the two levels that are compared."""
        data = self(batch)
        known = ~np.isnan(floats(batch, "coded"))
        return replace(data, target=np.sign(data.weight), weight=known * sampling_weights(batch))


def score(rows: Frame, model: "_Scorer", kept: Sequence[str]) -> Scored:
    """Passes on the columns in `kept`."""
    scorer, read = replace(model, kept=tuple(kept)), model.read
    return Scored(
        replace(rows, sample=scorer(rows.sample), prepare=scorer), read.centre, read.scale, model.floor
    )


def treatment_model(
    rows: Frame, layout: Layout, coding: Coding, options: Options, among: Among | None
) -> "_Scorer":
    """Fitted to treated units whose treatment is in `coded`."""
    sample, seed = rows.sample, options.random_state
    if coding.is_continuous and options.estimator in ("matching", "stratification"):
        raise ModelError(f"The estimator {options.estimator} compares two arms. For a dose, use aipw.")
    coded = finite(sample, "coded", str(layout.plan.treatment))
    centre, scale = _standard(coded, coding, layout.plan.treatment)
    inputs = with_extras(sample, encoding(sample, layout.causes, rows.size), layout.causes)
    nonlinear = options.estimator != "regression"
    trends = times(inputs, layout.times) if nonlinear else []
    read = _Units(
        inputs,
        str(layout.plan.treatment),
        coding.is_continuous,
        centre,
        scale,
        rows.stratified,
        unit_labels([]),
    )
    family: Family = "linear" if coding.is_continuous else "logistic"
    terms: list[Term] = [(), *core_terms(inputs)]
    data, independent = read(sample), float(rows.size)
    # Only the plan's own groupings count here, so that naming others moves the interval and not the estimate.
    if offered := {name: each for name, each in layout.clusters.items() if each in layout.plan.clusters}:
        # Folds and the choice of terms need to know which units go together, so a plain fit comes first.
        z = fitted(data, family, terms, Offer(times=trends)).residual(data)
        columns = {name: sample.column(name) for name in offered} | {"z": z, "dose": coded}
        dependence = Dependence(
            rows.backend, layout.plan.treatment.owner, offered, arms=not coding.is_continuous
        )
        (found,) = groupings(dependence, rows.backend.store(pa.table(columns)), scores=0)
        read = replace(
            read,
            labels=unit_labels(
                found, None if any(offered[each.column].declared for each in found) else sample
            ),
        )
        independent /= max([1.0, *(each.moments.squares[0] / each.moments.alone[0] for each in found)])
        data = replace(data, labels=read.labels(sample))
    offer = Offer(nonlinear=nonlinear, times=trends)
    model = fitted(
        data,
        family,
        terms,
        offer,
        seed=seed,
        learner=options.treatment_model,
    )
    if options.estimator != "regression":
        model = refitted(model, rows, read)
    scorer = _Scorer(read, model, (), among)
    if coding.is_continuous:
        scorer = _with_spread(scorer, data, terms, offer)
    else:
        scorer = replace(scorer, floor=_floor(data, model, independent))
    if coding.kind == "levels":
        compared = fitted(read.compared(sample), "logistic", terms, offer)
        scorer = replace(scorer, compared=refitted(compared, rows, read.compared))
    if options.estimator == "matching" and not layout.peers:
        # Matches that grow in number with the units make it efficient (Lin, Ding and Han 2023).
        arms = rows.total(scorer.histogram)["arms"]
        matches = _times_matched(arms, max(_NEIGHBOURS, np.cbrt(arms.sum(axis=1).min())))
        scorer = replace(scorer, matches=np.minimum(matches, 1 / max(scorer.floor, 1e-9)))
    elif options.estimator in ("matching", "stratification"):
        # Peers' weights need one propensity for both arms, so their matches are taken in small sets.
        size = (
            _NEIGHBOURS
            if options.estimator == "matching"
            else rows.size / np.clip(np.cbrt(rows.size), 5, 100)
        )
        scorer = replace(scorer, shares=_set_shares(rows.total(scorer.histogram)["arms"], size))
    return scorer


def cells(propensity: Floats) -> Integers:
    bounded = np.clip(propensity, 1e-12, 1 - 1e-12)
    place = (np.log(bounded / (1 - bounded)) - GRID[0]) / (GRID[1] - GRID[0])
    return np.asarray(np.clip(np.rint(place), 0, len(GRID) - 1), np.int64)


@dataclass(frozen=True)
class _Scorer:
    read: _Units
    model: Fitted
    kept: tuple[str, ...]
    among: Among | None
    floor: float = 0.0
    compared: Fitted | None = None
    spread: Fitted | None = None
    variance: float = 1.0
    shares: Floats | None = None
    """For stratification: the share treated in the stratum that each cell of GRID falls in."""
    matches: Floats | None = None
    """For matching: how often a unit of each arm, in each cell, is used as a match."""

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        data, known = self.read(batch), ~np.isnan(floats(batch, "coded"))
        mean = self.model.mean(data)
        added: dict[str, object]
        if self.read.is_continuous:
            z = (data.target - mean) * (data.weight > 0)
            added = {"z": z, "v": self._variance(data, z) * known, "tilt": np.ones(len(data))}
        else:
            added = self._arms(batch, data, mean, known)
        added |= {"other": known - np.sign(data.weight), "label": data.labels}
        columns = {name: batch.column(name) for name in self.kept}
        return pa.record_batch(columns | added | {"dose": pa.array(data.target, mask=~known)})

    def histogram(self, batch: pa.RecordBatch) -> Mapping[str, Floats]:
        data = self.read(batch)
        cell = cells(self._bounded(self.model.mean(data)))
        return {
            "arms": np.array(
                [np.bincount(cell, data.weight * (data.target == arm), len(GRID)) for arm in (0, 1)]
            )
        }

    def _arms(
        self, batch: pa.RecordBatch, data: Data, mean: Floats, known: NDArray[np.bool_]
    ) -> dict[str, object]:
        """Among several levels, the propensity for TO is that for one of the two, times that for TO among those.

        `tilt` is the density of the population that is asked about, relative to everyone's (Li, Morgan and Zaslavsky
        2018).
        """
        inside = self.compared.mean(self.read.compared(batch)) if self.compared else np.ones(len(data))
        varies = known & (mean > 0) & (mean < 1) if self.read.stratified else known
        e = self._bounded(mean) if self.shares is None else self.shares[cells(self._bounded(mean))]
        floored = np.maximum(inside, self.floor)
        variance = floored * e * (1 - e)
        tilts = {"TREATED": floored * e, "UNTREATED": floored * (1 - e), "OVERLAP": variance}
        tilt = tilts[self.among] if self.among else np.ones(len(data))
        if self.matches is not None:
            # The variance whose inverse-propensity weight is the unit's own count plus its uses as a match.
            arm, own = data.target.astype(np.int64), np.where(data.target == 1, e, 1 - e)
            counts = np.stack([e, 1 - e]) ** 2 if self.among == "OVERLAP" else np.ones((2, len(e)))
            counts *= [[self.among != "TREATED"], [self.among != "UNTREATED"]]
            every = np.arange(len(e))
            weight = counts[arm, every] + counts[1 - arm, every] * self.matches[arm, cells(e)]
            variance = e * (1 - e) * tilt / own / np.maximum(weight, 1e-9) * (1 if self.among else floored)
        return {
            "z": (data.target - e) * (data.weight > 0) * varies,
            "v": variance * varies,
            "tilt": tilt,
            "cell_0": np.where(varies, cells(inside * (1 - mean)), -1),
            "cell_1": np.where(varies, cells(inside * mean), -1),
        }

    def _bounded(self, propensity: Floats) -> Floats:
        """Only an end at which some weight would grow without bound is held back."""
        low, high = (self.floor * (self.among in (None, arm)) for arm in ("UNTREATED", "TREATED"))
        return np.clip(propensity, low, 1 - high)

    def _variance(self, data: Data, z: Floats) -> Floats:
        if data.strata is None:
            assert self.spread is not None
            return self.variance * np.maximum(self.spread.mean(data), 0.1)
        # Each stratum's own variance weights its slope by its size. A few units cannot tell theirs.
        sizes, squares = np.bincount(data.strata, data.weight), np.bincount(data.strata, data.weight * z * z)
        borrowed = np.maximum(0, 5 - sizes)
        spreads = np.bincount(data.strata, data.weight * within(data.target, data.weight, data.strata) ** 2)
        variances = (squares + borrowed * self.variance) / (sizes + borrowed)
        return np.where(spreads > 1e-12, variances, 0.0)[data.strata]


def _standard(coded: Floats, coding: Coding, treatment: Attribute) -> tuple[float, float]:
    """The centre and scale that turn the treatment into a dose."""
    if not coding.is_continuous:
        return 0.0, 1.0
    centre, scale = float(np.nanmean(coded)), float(np.nanstd(coded)) or 1.0
    if coding.kind == "shift" and coding.change == 1 and not _SPREADS[0] < scale < _SPREADS[1]:
        raise DataError(
            f"{treatment} has a standard deviation of {scale:.2g}, beside which one unit more cannot be "
            "computed with. Rescale it with ATTRIBUTE, or name two doses with FROM and TO.",
            column=treatment.name,
        )
    return centre, scale


def _floor(data: Data, model: Fitted, independent: float) -> float:
    """Gruber, Phillips, Lee and van der Laan's (2022) bound on the propensity for an arm, lowered for a rare one."""
    rate = float(np.average(data.target, weights=data.weight))
    bound = 5 / np.sqrt(independent) / np.log(max(independent, 10))
    # A propensity far below those of all but a few units comes from a curve that has left its data.
    bound = max(bound, np.quantile(0.5 - np.abs(model.mean(data) - 0.5), 0.002) / 5)
    return float(min(bound, min(rate, 1 - rate) / 4))


def _with_spread(scorer: _Scorer, data: Data, terms: Sequence[Term], offer: Offer) -> _Scorer:
    squares = (data.target - scorer.model.mean(data)) ** 2
    variance = float(np.average(squares, weights=data.weight))
    if variance < 1e-4:
        raise DataError(
            f"There is no overlap: {scorer.read.name} is all but fixed by what must be adjusted for, so no two "
            "comparable units differ in it."
        )
    if data.strata is not None:
        return replace(scorer, variance=variance)
    return replace(
        scorer,
        variance=variance,
        spread=fitted(replace(data, target=squares / variance), "scale", terms[:1], offer),
    )


def _set_shares(arms: Floats, least: float) -> Floats:
    """Cuts the cells into sets that each hold both arms and `least` units."""
    sets, held, count = np.zeros(len(GRID), dtype=np.int64), np.zeros(2), 0
    for cell in np.flatnonzero(arms.sum(axis=0)):
        held += arms[:, cell]
        if held.min() > 0 and held.sum() >= least:
            sets[cell + 1 : cell + 2], held, count = 1, np.zeros(2), count + 1
    sets = np.minimum(np.cumsum(sets), max(count - 1, 0))
    return np.asarray((np.bincount(sets, arms[1]) / np.bincount(sets, arms.sum(axis=0)))[sets])


def _times_matched(arms: Floats, neighbours: float) -> Floats:
    """Nearest-neighbour matching with replacement (Abadie and Imbens 2006), on a histogram of the propensity.

    Each unit takes the nearest units of the other arm, and those that tie share it equally.
    """
    used = np.zeros((2, len(GRID) + 1))
    for arm, pool in enumerate(arms):
        seekers = np.flatnonzero(arms[1 - arm])
        before = np.concatenate([[0], np.cumsum(pool)])
        short, enough = np.full(len(seekers), -1), np.full(len(seekers), len(GRID))
        while (enough - short > 1).any():
            radius = (short + enough + 1) // 2
            held = (
                before[np.minimum(seekers + radius + 1, len(GRID))] - before[np.maximum(seekers - radius, 0)]
            )
            short, enough = np.where(held < neighbours, [radius, enough], [short, radius])
            short = np.minimum(short, len(GRID) - 1)
        low, high = np.maximum(seekers - enough, 0), np.minimum(seekers + enough + 1, len(GRID))
        share = arms[1 - arm, seekers] / np.maximum(before[high] - before[low], 1)
        np.add.at(used[arm], low, share)
        np.add.at(used[arm], high, -share)
    return np.asarray(np.maximum(np.cumsum(used, axis=1)[:, :-1], 0))
