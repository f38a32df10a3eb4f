"""The slope of the response in an amount, within items and steps: two-way fixed effects, clustered by treated unit.

Items are absorbed inside the batch that holds them. The steps' effects solve what is left of the normal equations,
by conjugate gradients.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError, ModelError
from causaldb.estimate import scoring
from causaldb.estimate.analysis import Analysis, Rival
from causaldb.estimate.strategies.designs import Terms, is_sampled
from causaldb.estimate.strategies.panel.leverage import DOMINANT, hidden_noise, leverages
from causaldb.estimate.strategies.panel.rows import (
    PanelRows,
    as_one_unit,
    by_item,
    carried,
    first_rows,
    item_numbers,
    panel_rows,
    unit_scores,
)
from causaldb.estimate.strategies.panel.shocks import share_shocks
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats, Frame, Integers, Sums, floats, integers, stratum_numbers
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.estimates import infer
from causaldb.inference.influence import Influence, Term, Values
from causaldb.inference.intervals import Estimate
from causaldb.learn.basis import Factor
from causaldb.learn.encoding import Input, core_terms, encode, encoding
from causaldb.learn.glm import Data, within
from causaldb.learn.learner import fitted
from causaldb.learn.stepwise import Offer

_MOST_HELD_STEPS = 1500
"""With more, the matrix of steps by steps is not held, and each product with it is a pass over the rows."""
_MOST_KNOTS = 40
_MOST_ITERATIONS = 2000


def common_slope(study: Study) -> Analysis:
    """Covariates enter as lines, unless curves in them move the slope out of reach of its own interval."""
    _refuse_earlier_responses(study)
    rows = panel_rows(study)
    rows = replace(rows, query=trees.select(None, rows.query, where=[trees.is_known(column("y"))]))
    size, columns = (
        round(rows.attrition.total()),
        trees.columns(["y", "dose", *rows.peers, *carried(study, rows), *["weight"] * is_sampled(study)]),
    )
    frame = by_item(study, rows, columns, size, max(1, size // len(rows.steps)))
    read = _Reading(rows.items, rows.steps, rows.peers, _terms(study, rows, frame))
    sums = frame.total(read.sums)
    multiply = (
        (lambda effects: sums["links"] @ effects) if "links" in sums else partial(_by_pass, frame, read)
    )
    fit = partial(_analysis, study, rows, frame, read, sums, _solved(multiply, sums["steps"], sums["rows"]))
    curved, lines = fit(len(read.covariates)), len(core_terms(read.covariates.inputs))
    if lines == len(read.covariates):
        return curved
    straight, (low, high) = fit(lines), infer(curved.influence)["overall"].ci
    if not low <= straight.influence["overall"] <= high:
        return curved
    return replace(straight, rivals=(Rival(curved, _beside_curves, 0.0),))


def _beside_curves(own: Estimate, other: Estimate, is_spanned: bool) -> str:
    ending = "and the interval spans both" if is_spanned else "which agrees"
    return f"With curves and trends in the covariates the slope is {other.estimate:.4g}, {ending}."


def _analysis(
    study: Study,
    rows: PanelRows,
    frame: Frame,
    read: "_Reading",
    sums: Sums,
    effects: Floats,
    covariates: int,
) -> Analysis:
    """With the first so many terms of the `covariates`."""
    size, doses, gram = frame.size, 1 + len(rows.peers), sums["gram"] - sums["steps"].T @ effects
    # Column 0 is the response. Each dose, less what all else explains of it, weights the rows for its slope.
    scale = np.sqrt(np.diag(sums["gram"]))[1:]
    scale = np.where(np.diag(gram)[1:] > 1e-10 * scale**2 + 1e-20 * size, scale, np.inf)
    scale[doses + covariates :] = np.inf
    normal = gram[1:, 1:] / scale / scale[:, None]
    inverse = np.linalg.pinv(normal, rcond=1e-10, hermitian=True)
    _refuse_unvarying(study, np.diag(inverse @ normal)[:doses])
    inverse = inverse / scale / scale[:, None]
    slopes = inverse @ gram[1:, 0]
    scorer = _Scorer(read, effects, slopes, inverse[:, :doses], carried(study, rows))
    influence, units = _influence(study, rows, frame, scorer)
    change = study.coding.change

    def terms(values: Values) -> dict[Term, Any]:
        own = change * values[0]
        peers = change * sum(
            values[at] * share / sums["rows"].sum() for at, share in enumerate(sums["peers"], 1)
        )
        return {"overall": own + peers} | ({"isolated": own, "relational": peers} if rows.peers else {})

    return Analysis(
        influence=influence.map(terms),
        account=rows.attrition.account(size, units, None, {}),
        naive=rows.attrition.naive * change,
        is_slope=True,
        is_isolated=not rows.peers,
        is_symmetric=not rows.attrition.is_yes_no,
        incomplete=rows.attrition.incomplete(units),
    )


def _influence(study: Study, rows: PanelRows, frame: Frame, scorer: "_Scorer") -> tuple[Influence, int]:
    """Of each dose's slope, with the number of treated units."""
    doses, items = scorer.weights.shape[1], frame.transform(scorer)
    by_row = cache(partial(frame.transform, scorer.by_row))
    level = _level(study, rows, by_row)
    unit, scores = level or rows.unit_code, unit_scores(study, rows, items, doses, level)
    shares = leverages(items, unit, doses)
    counts = {"n": trees.count(), "most": exp.Max(this=column("most"))}
    groups, most = study.backend.fetch(trees.select(counts, shares)).to_pylist()[0].values()
    units = study.backend.fetch(trees.select({"n": trees.count()}, scores.table))[0][0].as_py()
    if (units if study.options.cluster else groups) < FEWEST_UNITS:
        called = study.layout.clusters[level].name if level else study.plan.treatment.owner
        raise DataError(
            f"{study.plan.treatment} is recorded for {groups} {called} items. An item's steps go together, so an "
            f"interval needs at least {FEWEST_UNITS}.{as_one_unit(study, level)}",
            column=study.plan.treatment.name,
            count=groups,
        )
    # Items under one unit each put back their own leverage, which leaves the unit's.
    spare = np.sqrt(groups / (groups - 1)) if rows.is_nested or level else 1.0
    influence = Influence.of(dict(enumerate(scorer.slopes[:doses])), scores, spare)
    if most > DOMINANT and (hidden := hidden_noise(study, shares, by_row(), unit, doses)):
        influence = replace(influence, jacobians={**influence.jacobians, hidden: np.eye(doses)})
    return influence, units


def _level(study: Study, rows: PanelRows, by_row: Callable[[], exp.Table]) -> str | None:
    """The coarsest grouping whose items all have the same dose. One of few groups must also share shocks."""
    found, dose = dict[str, int](), column("dose")
    for name, cluster in scoring.dependence(study).offered.items():
        group, unit = column(name), column("unit")
        differs = {
            "mixed": exp.or_(exp.Min(this=dose.copy()) < exp.Max(this=dose.copy()), trees.is_null(group)),
            "shared": exp.Min(this=unit.copy()) < exp.Max(this=unit.copy()),
        }
        cells = trees.select(differs, rows.query, by=trees.columns([name, "step"]))
        counts = {each: trees.count(trees.when(column(each), 1)) for each in differs}
        counts["groups"] = trees.count(exp.Distinct(expressions=[group.copy()]))
        mixed, shared, groups = study.backend.fetch(trees.select(counts, cells)).to_pylist()[0].values()
        if mixed or not shared:
            continue
        shown = trees.columns(["step", "y"]) | {"cohort": trees.literal(0), "group": group}
        shown["item"] = column("stratum")
        if (
            cluster.declared
            or groups >= FEWEST_UNITS
            or share_shocks(study.backend, trees.select(shown, by_row()))
        ):
            found[name] = groups
    return min(found, key=found.__getitem__, default=None)


@dataclass(frozen=True)
class _Reading:
    keys: tuple[str, ...]
    steps: Floats
    peers: tuple[str, ...]
    covariates: Terms

    def places(self, batch: pa.RecordBatch) -> tuple[Integers, Integers]:
        return item_numbers(batch, self.keys), np.searchsorted(self.steps, floats(batch, "step"))

    def values(self, batch: pa.RecordBatch) -> Floats:
        """A line for the response, each dose and each term."""
        doses = [floats(batch, "dose"), *(np.nan_to_num(floats(batch, name)) for name in self.peers)]
        return np.array([floats(batch, "y"), *doses, *self.covariates(batch).T])

    def sums(self, batch: pa.RecordBatch) -> Sums:
        (item, step), steps = self.places(batch), len(self.steps)
        weight = _weight(batch)
        values = _centred(self.values(batch), item, weight)
        weighted = _times(values, weight)
        sums: dict[str, Any] = {"gram": weighted @ values.T, "steps": _by(step, weighted, steps).T}
        sums["rows"] = np.bincount(step, weight, steps)
        sums["peers"] = np.array([_times(~np.isnan(floats(batch, n)), weight).sum() for n in self.peers])
        if steps <= _MOST_HELD_STEPS:
            sums["links"] = np.diag(sums["rows"]) - _together(item, step, steps, weight)
        return sums

    def product(self, effects: Floats, batch: pa.RecordBatch) -> Sums:
        (item, step), weight = self.places(batch), _weight(batch)
        values = _times(_centred(effects.T[:, step], item, weight), weight)
        return {"product": _by(step, values, len(self.steps)).T}


@dataclass(frozen=True)
class _Scorer:
    read: _Reading
    effects: Floats
    slopes: Floats
    weights: Floats
    carried: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """For each item: its score (s0, ...) and its leverage (h0, ...) in each slope."""
        item, step = self.read.places(batch)
        doses, pulls, residual = self._fitted(batch, item, step)
        items = item.max() + 1
        leverage = np.maximum(_by(item, pulls * doses, items), 0)
        shrunk = np.where(leverage.max(axis=0) > DOMINANT, 0, leverage)
        scores, firsts = _by(item, pulls * residual, items) / np.sqrt(1 - shrunk), first_rows(item)
        columns = {name: batch.column(name).take(firsts) for name in self.carried}
        # Doses that drift together show in their items' trends.
        columns["z"] = np.bincount(item, doses[0] * step)
        columns |= {f"h{at}": each for at, each in enumerate(leverage)}
        return pa.record_batch(columns | {f"s{at}": each for at, each in enumerate(scores)})

    def by_row(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Each row's residual `y`, and its pull on each slope (w0, ...)."""
        _, pulls, residual = self._fitted(batch, *self.read.places(batch))
        columns = {name: batch.column(name) for name in (*self.carried, "stratum", "step")} | {"y": residual}
        return pa.record_batch(columns | {f"w{at}": each for at, each in enumerate(pulls)})

    def _fitted(self, batch: pa.RecordBatch, item: Integers, step: Integers) -> tuple[Floats, Floats, Floats]:
        """Within items and steps: the doses, the rows' pulls on their slopes, and the residuals."""
        values = _centred(self.read.values(batch) - self.effects.T[:, step], item, _weight(batch))
        pulls = _times(self.weights.T @ values[1:], _weight(batch))
        return values[1 : len(pulls) + 1], pulls, values[0] - self.slopes @ values[1:]


def _by(group: Integers, values: Floats, groups: int) -> Floats:
    return np.array([np.bincount(group, line, groups) for line in values])


def _weight(batch: pa.RecordBatch) -> Floats | None:
    return floats(batch, "weight") if "weight" in batch.schema.names else None


def _times(values: Floats, weight: Floats | None) -> Floats:
    return values if weight is None else values * weight


def _centred(values: Floats, item: Integers, weight: Floats | None) -> Floats:
    sizes = np.bincount(item, weight)
    return np.asarray(values - (_by(item, _times(values, weight), len(sizes)) / sizes).take(item, axis=1))


def _together(item: Integers, step: Integers, steps: int, weight: Floats | None) -> Floats:
    """For each two steps, summed over items: the weight at one times that at the other, over all the item has."""
    from scipy.sparse import csr_array

    sizes = np.bincount(item, weight)
    roots = _times(1 / np.sqrt(sizes)[item], weight)
    if len(sizes) * steps > 10 * len(item):
        sparse = csr_array((roots, (item, step)), (len(sizes), steps))
        return np.asarray((sparse.T @ sparse).toarray())
    dense = np.bincount(item * steps + step, roots, len(sizes) * steps).reshape(-1, steps)
    return np.asarray(dense.T @ dense)


def _by_pass(frame: Frame, read: _Reading, effects: Floats) -> Floats:
    return np.asarray(frame.total(partial(read.product, effects))["product"])


def _solved(multiply: Callable[[Floats], Floats], right: Floats, rows: Floats) -> Floats:
    """Conjugate gradients for every column at once, scaled by the rows at each step."""
    solution, residual = np.zeros_like(right), right - right.mean(axis=0)
    direction = residual / rows[:, None]
    size = first = (residual * direction).sum(axis=0)
    for _ in range(_MOST_ITERATIONS):
        is_open = size > 1e-18 * first
        if not is_open.any():
            return solution
        product = multiply(direction)
        length = is_open * size / np.maximum((direction * product).sum(axis=0), 1e-300)
        solution, residual = solution + length * direction, residual - length * product
        scaled, before = residual / rows[:, None], size
        size = (residual * scaled).sum(axis=0)
        direction = scaled + is_open * size / np.maximum(before, 1e-300) * direction
    raise DataError(
        "Too few items link the steps to each other for their effects to be found. Use longer steps."
    )


def _terms(study: Study, rows: PanelRows, frame: Frame) -> Terms:
    """Those that the response or the dose calls for. A covariate that never changes may bear on a trend."""
    sample = frame.sample
    inputs = encoding(sample, rows.covariates, frame.size)
    if not inputs:
        return Terms()
    plain = core_terms(inputs)
    inputs += (
        Input("step", "step", "value", False, float(rows.steps.mean()), float(rows.steps.std()) or 1.0),
    )
    if not study.options.is_flexible:
        return Terms(inputs, tuple(plain))
    values, strata, ones = encode(sample, inputs), stratum_numbers(sample), np.ones(len(sample))
    time = Factor(len(inputs) - 1)
    # A linear spline stands in for the steps' effects, which a covariate's own trend would otherwise be taken for.
    knots = np.unique(np.quantile(values[-1], np.linspace(0, 1, _MOST_KNOTS), method="lower"))[:-1]
    steps = [(Factor(time.input, "hinge", float(knot)),) for knot in knots]
    offer, chosen = Offer(shapes=[(*term, time) for term in plain], nonlinear=True), dict.fromkeys(plain)
    for name in "y", "dose":
        data = Data(
            values, within(floats(sample, name), ones, strata), ones, integers(sample, rows.unit_code), strata
        )
        model = fitted(data, "linear", [(), *steps, *plain], offer)
        chosen |= dict.fromkeys(model.terms)
    return Terms(inputs, tuple(term for term in chosen if any(factor.input != time.input for factor in term)))


def _refuse_earlier_responses(study: Study) -> None:
    response = study.plan.outcome
    if any(each.attribute == response for each in study.plan.covariates):
        raise ModelError(
            f"causaldb cannot answer for a slope with both STABLE and a rule by which earlier {response.name} causes "
            f"later {response.name}: within items, holding it fixed is biased (Nickell 1981). Put the earlier "
            f"{study.plan.treatment.name} in that rule in its place."
        )


def _refuse_unvarying(study: Study, shares: Floats) -> None:
    """`shares` are 1 for each dose whose slope the data tell from all the others."""
    if shares.min() < 0.999:
        treatment, whose = study.plan.treatment, "" if shares[0] < 0.999 else "Among an item's peers, "
        raise DataError(
            f"{whose}{treatment} does not vary once items, steps and covariates are allowed for: it is fixed for "
            "each item, or moves alike for all. A slope needs items whose doses change differently.",
            column=treatment.name,
        )
