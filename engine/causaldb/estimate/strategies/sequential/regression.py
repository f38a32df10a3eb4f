"""Backward sequential regression with cumulative weights (Bang and Robins 2005; Díaz and others 2023).

Each stage regresses the next one's prediction under a regime. Its residuals are weighted by the inverse probability of
having followed the regime, plus a part that balances the stage's terms, as for one treatment. The mean is then
linear in the response: one pass gives every stage's normal equations, and one more the scores.

A regime may start at any stage, with earlier treatment as observed. All its starts share the regressions.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from causaldb.estimate.options import Options
from causaldb.estimate.propensity import GRID, cells
from causaldb.estimate.strategies.sequential.models import (
    Dose,
    Propensity,
    Reading,
    Regression,
    propensity,
    regression,
    state_reading,
)
from causaldb.estimate.strategies.sequential.windows import Step
from causaldb.frames.frame import Floats, Frame, Sums, floats
from causaldb.learn.encoding import finite
from causaldb.learn.glm import Data, gram, penalty
from causaldb.learn.neighbours import residual_bias

Regime = tuple[int | None, int | None]
"""The side that treatments take, and the side taken once the mediators are known. None leaves them as they are."""

_LEAST_PROBABILITY = 1e-6
_MOST_LEVERAGE = 0.75


@dataclass(frozen=True)
class Link:
    """One stage of the chain."""

    step: Step
    read: Reading
    propensity: Propensity
    regressions: tuple[Regression, ...]
    """For each regime."""

    def side(self, regime: Regime) -> int | None:
        return regime[self.step.stage.is_mediated]


@dataclass(frozen=True)
class Chain:
    links: tuple[Link, ...]
    regimes: tuple[Regime, ...]
    starts: tuple[int, ...]
    """The links at which a regime begins, from the earliest."""
    column: str
    name: str
    """Of the response."""
    centre: float
    reweights: bool
    caps: Floats | None = None
    """The most that a row may weigh, by regime, link and start."""

    def response(self, batch: pa.RecordBatch) -> Floats:
        return np.nan_to_num(finite(batch, self.column, self.name) - self.centre)

    @property
    def is_tilted(self) -> bool:
        return any(link.read.dose and link.read.dose.is_continuous for link in self.links)


def chain(
    steps: Sequence[Step],
    regimes: Sequence[Regime],
    starts: Sequence[int],
    rows: Frame,
    options: Options,
    name: str,
    column: str = "y",
) -> Chain:
    """Fits the models on the sample, from the last stage back."""
    sample, centre = rows.sample, float(np.nanmean(finite(rows.sample, column, name)))
    built = Chain((), tuple(regimes), tuple(starts), column, name, centre, options.estimator != "regression")
    # Terms are chosen on the response with each later effect swapped for the regime's. That has the same mean as
    # the next prediction, and the noise by which a term is worth having.
    targets, links = [built.response(sample)] * len(regimes), list[Link]()
    for step in reversed(steps):
        dose = Dose.of(step.decision, sample) if step.decision else None
        read = state_reading(step, dose, rows, options)
        link, data = Link(step, read, propensity(step, dose, rows, options), ()), read(sample)
        learner = None if any(each.step.decision for each in links) else options.outcome_model
        chosen = {
            key: regression(step, read, replace(data, target=target * data.weight), options, learner, centre)
            for key, target in {id(target): target for target in targets}.items()
        }
        link = replace(link, regressions=tuple(chosen[id(target)] for target in targets))
        moved: dict[object, Floats] = {}
        keys = [
            (id(target), dose and link.side(regime)) for target, regime in zip(targets, regimes, strict=True)
        ]
        for key, target, each, regime in zip(keys, targets, link.regressions, regimes, strict=True):
            if key not in moved:
                observed, under = (
                    x @ each.model.coefficients for x in _designs(link, each, regime, data, sample)
                )
                moved[key] = np.where(read.is_open(sample), under + (target - observed) * data.weight, target)
        targets = [moved[key] for key in keys]
        links.insert(0, link)
    built = replace(built, links=tuple(links))
    return replace(built, caps=_caps(built, rows))


def _designs(
    link: Link, model: Regression, regime: Regime, data: Data, batch: pa.RecordBatch
) -> tuple[Floats, Floats]:
    """As observed, and under the regime."""
    dose, side = link.read.dose, link.side(regime)
    designs = model.designs(
        data, *([] if dose is None or side is None else [dose.target(batch, side, data.inputs[0])])
    )
    return designs[0], designs[-1]


def _caps(built: Chain, rows: Frame) -> Floats:
    """Gruber, Phillips, Lee and van der Laan's (2022) bound, raised for a regime that few follow."""
    bound = np.sqrt(rows.size) * np.log(max(rows.size, 10)) / 5
    caps = np.full((len(built.regimes), len(built.links), len(built.starts)), bound)
    for at, blocks in enumerate(_blocks(built, rows.sample, with_designs=False)):
        for regime, block in enumerate(blocks):
            rate = np.maximum(np.count_nonzero(block.weights, axis=1) / len(rows.sample), 1 / rows.size)
            caps[regime, at, : len(rate)] = np.maximum(bound, 4 / rate)
    return caps


@dataclass(frozen=True)
class _Block:
    """A batch at one stage, under one regime. Weights have a row for each start so far."""

    design: Floats
    """Zero for a row that does not show what follows."""
    under: Floats
    arriving: Floats
    weights: Floats
    probability: Floats | None
    """Of the arm that the regime gives, or of staying."""
    residual: Floats | float
    """Of the treatment, in standard deviations."""


def _blocks(built: Chain, batch: pa.RecordBatch, with_designs: bool = True) -> Iterator[list[_Block]]:
    size, reach, y = len(batch), floats(batch, "reach"), built.response(batch)
    # Arms multiply the weight. Amounts add to it, or its variance would grow as a power of their number.
    products = [np.zeros((0, size))] * len(built.regimes)
    tilts, weights = list(products), list(products)
    staying, first = np.ones(size), (np.zeros(0), np.zeros(0))
    for at, link in enumerate(built.links):
        data, dose, expected = link.read(batch), link.read.dose, link.propensity.expected(batch)
        first, is_open = first if at else expected, link.read.is_open(batch)
        there = reach >= link.step.place
        settled = there & ~is_open
        seen = data.weight + settled
        staying_probability = None
        if dose is None:
            if (
                "stayed" in batch.schema.names
            ):  # A value that is only not recorded at this step is no dropout.
                is_blank = (data.weight == 0) & (floats(batch, "stayed") == 1)
                staying_probability = np.where(settled | is_blank, 1.0, expected[1])
            kept = np.where(settled, 1.0, data.weight / np.maximum(expected[1], _LEAST_PROBABILITY))
            staying = staying * kept
        residual = (
            (data.inputs[0] - expected[1]) * data.weight / np.sqrt(link.propensity.variance) if dose else 0.0
        )
        blocks = []
        for r, regime in enumerate(built.regimes):
            product, tilt, arriving, probability = products[r], tilts[r], weights[r], None
            if at in built.starts:
                product, tilt, arriving = (np.vstack([each, there]) for each in (product, tilt, arriving))
            if dose is None:
                product, probability = product * kept, staying_probability
            elif (side := link.side(regime)) is not None:
                observed, target = data.inputs[0], dose.target(batch, side, data.inputs[0])
                if link.step.stage.is_mediated:
                    product, tilt = _given_mediators(built.links[0], batch, regime, first, expected, staying)
                if dose.is_continuous:
                    tilt = (
                        tilt + _tilt(dose, link.propensity, target, observed, observed, expected[1]) * is_open
                    )
                else:
                    probability = np.where(settled, 1.0, np.where(target == 1, expected[1], expected[0]))
                    product = product * (
                        ((observed == target) | settled) / np.maximum(probability, _LEAST_PROBABILITY)
                    )
            product = product * seen
            if built.caps is not None:
                np.minimum(product, built.caps[r, at, : len(product), None], out=product)
            products[r], tilts[r] = product, tilt
            weights[r] = product * tilt if built.is_tilted else product
            design = under = np.zeros(0)
            if with_designs:
                design, under = _designs(link, link.regressions[r], regime, data, batch)
                design, under = design * data.weight[:, None], under * is_open[:, None]
                if link.read.ended:  # A settled response is a term of its own, which predicts itself.
                    design, under = (np.column_stack([each, y * settled]) for each in (design, under))
            blocks.append(_Block(design, under, arriving, weights[r], probability, residual))
        yield blocks


def _tilt(
    dose: Dose, model: Propensity, target: Floats, observed: Floats, seen: Floats, mean: Floats
) -> Floats:
    """The weight for an amount d, less one: (d - E D)(D - E D) / Var D, at D = `seen`."""
    distance = target - (observed if dose.decision.coding.kind == "shift" else mean)
    return distance * (seen - mean) / model.variance


def _given_mediators(
    link: Link,
    batch: pa.RecordBatch,
    regime: Regime,
    first: tuple[Floats, Floats],
    second: tuple[Floats, Floats],
    staying: Floats,
) -> tuple[Floats, Floats]:
    """The first treatment's weight, as expected given the mediators (Tchetgen Tchetgen and Shpitser 2012)."""
    dose, side = link.read.dose, regime[0]
    assert dose is not None and side is not None
    if not dose.is_continuous:
        return (staying * second[side] / np.maximum(first[side], _LEAST_PROBABILITY))[None], np.ones(
            (1, len(batch))
        )
    observed = dose.observed(batch)
    tilt = _tilt(dose, link.propensity, dose.target(batch, side, observed), observed, second[1], first[1])
    return staying[None], 1 + tilt[None]


@dataclass(frozen=True)
class Summary:
    """All that the first pass adds up, by link and by regime."""

    built: Chain

    def __call__(self, batch: pa.RecordBatch) -> Sums:
        built, y, ones = self.built, self.built.response(batch), np.ones(1)
        sums: dict[object, dict[str, Floats]] = {}
        earlier: list[_Block] = []
        for at, blocks in enumerate(_blocks(built, batch)):
            for r, block in enumerate(blocks):
                unbalanced = block.arriving @ block.under - block.weights @ block.design
                if not built.reweights:
                    unbalanced = np.zeros_like(unbalanced)
                    unbalanced[-1] = block.arriving[-1] @ block.under * (at in built.starts)
                sums[at, r] = own = {"information": gram(block.design, ones), "unbalanced": unbalanced}
                own["rows"] = np.array(block.arriving[-1].sum())
                if block.probability is not None:
                    own["cells"] = _tally(block, block.probability)
                if at:
                    sums[at - 1, r]["next"] = earlier[r].design.T @ block.under
                if at == len(built.links) - 1:
                    sizes = np.abs(block.weights[0])
                    own["next"] = block.design.T @ y[:, None]
                    own["weighted"] = block.weights @ y * built.reweights
                    own["sizes"] = np.array([sizes.sum(), sizes @ sizes])
            earlier = blocks
        return sums


def _tally(block: _Block, probability: Floats) -> Floats:
    """For the earliest start and the latest, by probability: the rows that come to a stage, and those that follow."""
    cell = cells(probability)
    ends = [(block.arriving[at], block.weights[at]) for at in (0, -1)]
    return np.array([[np.bincount(cell, each != 0, len(GRID)) for each in end] for end in ends], np.float64)


@dataclass(frozen=True)
class Solution:
    """Of one regime. The lists go by link."""

    means: Floats
    """For each start, less the centre."""
    rows: Floats
    coefficients: list[Floats]
    balancing: list[Floats]
    inverses: list[Floats]


def solved(built: Chain, sums: Sums, regime: int) -> Solution:
    each = [sums[at, regime] for at in range(len(built.links))]
    inverses = [np.linalg.inv(s["information"] + np.diag(penalty(s["information"], "linear"))) for s in each]
    coefficients = [np.ones(1)]
    for own, inverse in zip(each[::-1], inverses[::-1], strict=True):
        coefficients.insert(0, inverse @ (own["next"] @ coefficients[0]))
    balancing, carried = [], np.zeros((0, len(inverses[0])))
    for own, inverse in zip(each, inverses, strict=True):
        wanted = own["unbalanced"].copy()
        wanted[: len(carried)] += carried
        balancing.append(wanted @ inverse)
        carried = balancing[-1] @ own["next"]
    rows = np.array([each[at]["rows"] for at in built.starts])
    return Solution(
        (each[-1]["weighted"] + carried[:, 0]) / rows, rows, coefficients[:-1], balancing, inverses
    )


Fit = tuple[Chain, Sequence[Solution]]


@dataclass(frozen=True)
class Scorer:
    """Each row's share of the error of each mean, as s0, s1, ...: by chain, then by regime, then by start."""

    fits: Sequence[Fit]
    carried: Sequence[str]
    samples_units: bool = True

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        scored = [self._scores(*fit, batch) for fit in self.fits]
        columns = {f"s{at}": row for at, row in enumerate(row for scores, _ in scored for row in scores)}
        return pa.record_batch(
            {name: batch.column(name) for name in self.carried} | columns | {"z": scored[0][1]}
        )

    def _scores(
        self, built: Chain, solutions: Sequence[Solution], batch: pa.RecordBatch
    ) -> tuple[Floats, Floats]:
        """And the sum of the treatments' residuals, which rows with a treatment in common share."""
        scores, z = np.zeros((len(built.regimes), len(built.starts), len(batch))), np.zeros(len(batch))
        for at, r, block, weights, residual in _residuals(built, solutions, batch):
            solution, z = solutions[r], z + block.residual * (not r)
            # A fit's own residuals are too small, by the row's leverage.
            leverage = np.einsum("ij,ij->i", block.design @ solution.inverses[at], block.design)
            scores[r, : len(weights)] += weights * (residual / (1 - leverage.clip(0, _MOST_LEVERAGE)))
            if at in built.starts and self.samples_units:
                start, under = built.starts.index(at), block.under @ solution.coefficients[at]
                scores[r, start] += block.arriving[-1] * (under - solution.means[start])
        return scores.reshape(-1, len(batch)), z


def _residuals(
    built: Chain, solutions: Sequence[Solution], batch: pa.RecordBatch
) -> Iterator[tuple[int, int, _Block, Floats, Floats]]:
    """For each link and regime: their places, the block, its weights with their balancing part, and its residuals."""
    last: list[list[_Block]] = [[]]
    for at, (blocks, following) in enumerate(
        itertools.pairwise(itertools.chain(_blocks(built, batch), last))
    ):
        for r, (block, solution) in enumerate(zip(blocks, solutions, strict=True)):
            target = (
                following[r].under @ solution.coefficients[at + 1] if following else built.response(batch)
            )
            weights = block.weights * built.reweights + solution.balancing[at] @ block.design.T
            yield at, r, block, weights, target - block.design @ solution.coefficients[at]


def biases(built: Chain, solutions: Sequence[Solution], sample: pa.RecordBatch) -> Floats:
    """How far each regime's mean may be off, from its earliest start, for what the regressions still miss."""
    total = np.zeros(len(built.regimes))
    if not any(each.model.lacking for link in built.links for each in link.regressions):
        return total
    for at, r, _, weights, residual in _residuals(built, solutions, sample):
        link = built.links[at]
        if inputs := link.regressions[r].model.lacking:
            total[r] += residual_bias(link.read(sample), inputs, residual, np.outer([1, 0], weights[0]))[0]
    return total / len(sample)
