"""Each treated item's doubly robust gain: a noisy but unbiased reading of what treating it adds to the total response.

It is what the outcome model predicts for the rows that the item reaches, with the other items as observed, plus their
residuals over the item's own propensity (Kennedy 2023; with peers, Hu, Li and Wager 2022).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.exposures import gathered, matching
from causaldb.compiler.items import Items, items
from causaldb.compiler.rollup import sampled
from causaldb.compiler.trees import column
from causaldb.errors import ModelError
from causaldb.estimate import scoring
from causaldb.estimate.conclusion import conclude
from causaldb.estimate.diagnostics.complete_cases import with_complete_cases
from causaldb.estimate.diagnostics.recognition import refuse_other_designs
from causaldb.estimate.means import remembered_fit
from causaldb.estimate.options import Options
from causaldb.estimate.outcome import Outcome
from causaldb.estimate.result import Effect
from causaldb.estimate.solution import Block, Solution
from causaldb.estimate.strategies.adjustment import adjustment
from causaldb.estimate.strategies.sequential.dropout import without_weights
from causaldb.estimate.study import Study, laid_out
from causaldb.estimate.units import Units
from causaldb.frames.frame import Floats, Integers, floats
from causaldb.frames.reader import Reader
from causaldb.frames.readings import read_plan
from causaldb.inference.dependence import Dependence, unit_labels
from causaldb.inference.influence import Influence, Scores
from causaldb.model.model import Model
from causaldb.plan.plan import Plan

_PARTS = ("own", "residual", "up", "down")


@dataclass(frozen=True)
class Gains:
    study: Study
    items: Items
    overall: Effect
    table: exp.Table
    """The items that took part, with their columns of `items` and of `dependence`, their `gain`, the `precision` of
    that, and their weight `sampled`."""
    size: int
    measured: int
    """How many of them bear on a row, and so have a precision."""
    dependence: Dependence
    labels: Callable[[pa.RecordBatch], Integers]
    """What must be held out together."""

    def means(
        self, rows: trees.Source, wanted: Mapping[str, tuple[exp.Expr, exp.Expr]]
    ) -> tuple[Influence, list[int]]:
        """Each term is the mean of a value over those of these items that meet a condition. Then how many do."""
        weights = [trees.when(test, column("sampled"), 0) for _, test in wanted.values()]
        values = [value for value, _ in wanted.values()]
        sums = [
            trees.total(each)
            for w, v in zip(weights, values, strict=True)
            for each in (w, w * v, trees.when(w > 0, 1, 0))
        ]
        query = trees.select({f"t{at}": each for at, each in enumerate(sums)}, rows)
        totals = np.array(list(self.study.backend.fetch(query).to_pylist()[0].values()), float).reshape(-1, 3)
        sizes = totals[:, 0].clip(1e-300)
        means = (totals[:, 1] / sizes).tolist()
        scores = {
            f"s{at}": w * (value - trees.literal(mean)) / trees.literal(size)
            for at, (w, value, mean, size) in enumerate(
                zip(weights, values, means, sizes.tolist(), strict=True)
            )
        }
        table = exp.Subquery(this=trees.select(trees.columns(self.dependence.columns) | scores, rows))
        influence = Influence.of(
            dict(zip(wanted, means, strict=True)), Scores(table, len(scores), self.dependence)
        )
        return influence, totals[:, 2].astype(int).tolist()


def described(reader: Reader, model: Model, question: str, options: Options) -> Items:
    plan = read_plan(reader, model, question)
    asked = plan.question
    clauses = [*asked.clauses, *[f"AMONG {asked.among}"] * bool(asked.among)]
    refuse_unbuilt(
        plan, "unit effects or a policy", [*clauses, *["WHEN"] * bool(asked.peers or asked.versus)]
    )
    layout = laid_out(reader, plan, options)
    return items(layout, reader.shares(layout.plan))


def gains(reader: Reader, treated: Items, options: Options) -> Gains:
    study = Study.of(reader, treated.layout, options)
    backend, layout = study.backend, study.layout
    if layout.peers and study.coding.kind not in ("arms", "shift"):
        raise ModelError(
            f"causaldb cannot give unit effects with both peers and FROM and TO among several levels. Make "
            f"{study.plan.treatment} a yes or a no with ATTRIBUTE."
        )
    refuse_other_designs(study)
    whole = conclude(with_complete_cases(partial(without_weights, adjustment), study))
    fit, _ = remembered_fit(study, ("y",), ())
    exposed, outcome, solution = fit.exposed, fit.blocks[None][0].outcome, fit.solutions[None][0]
    dependence = scoring.dependence(study, exposed.units)
    own = [*treated.features, *treated.covariates.values(), "reached"]
    carried = [*scoring.carried(exposed.units.layout), *[*own, "v"] * layout.shared]
    rows = exposed.rows.transform(
        _Reader(outcome, solution, options.random_state, tuple(dict.fromkeys(carried)))
    )
    weight = sampled(layout.treated)
    if layout.shared:
        table = trees.select(trees.columns(carried) | {"gain": column("rest_0"), "sampled": weight}, rows)
    else:
        assert exposed.table is not None
        table = _gathered(study, rows, exposed.table, dependence, own, outcome.dosing.change)
    shown = trees.columns([*dependence.columns, *own, "sampled"])
    shown |= {"gain": column("gain") / column("sampled"), "precision": column("v")}
    shown["z"] = column("z") * column("sampled")
    parts = [trees.select(shown, table, where=[column("v") > 0])]
    if treated.counts_idle:
        parts.append(_idle(study, exposed.units, list(shown)))
    stored = backend.store(trees.select(None, trees.stacked(parts)))
    backend.drop(rows)
    groupings = whole.inferred.groupings.get(dependence.units, ())
    labels = unit_labels([each for each in groupings if each.column in layout.treated])
    counts = {"n": trees.count(), "measured": trees.count(trees.when(column("precision") > 0, 1))}
    size, measured = backend.fetch(trees.select(counts, stored)).to_pylist()[0].values()
    return Gains(study, treated, whole.effect(study), stored, size, measured, dependence, labels)


def _idle(study: Study, units: Units, names: Sequence[str]) -> exp.Select:
    """The items that bear on no row. They gain nothing, and cost as much to treat as any other."""
    coded, zero = study.coding.coded, trees.literal(0.0)
    known = dict.fromkeys(("gain", "precision", "z"), zero)
    known |= {"dose": trees.double(trees.when(coded.eq(1), 1, 0)), "stratum": units.stratum}
    known |= {"sampled": sampled(study.layout.treated)}
    shown = {name: known.get(name, column(name)) for name in names}
    return trees.select(shown, study.tables.treated, where=[column("reached").eq(0), trees.is_known(coded)])


def refuse_unbuilt(plan: Plan, asked: str, clauses: Sequence[str]) -> None:
    for clause in clauses:
        raise ModelError(f"causaldb cannot give {asked} for a question with {clause}. Leave that out.")
    if plan.route != "adjustment":
        raise ModelError(f"causaldb cannot give {asked} by the route {plan.route}, but only by adjustment.")


@dataclass(frozen=True)
class _Reader:
    """What each row adds to the gains of its own item, in `rest_c`, and of its peers, in `slope_k_c`."""

    outcome: Outcome
    solution: Solution
    seed: int
    carried: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        block, outcome = Block(self.outcome, batch), self.outcome
        residual, exposures = block.residuals(self.solution, self.seed), block.exposures
        slopes = self.solution.coefficients[block.dosed]
        parts = {name: np.zeros(len(batch)) for name in _PARTS}
        columns = {name: batch.column(name) for name in self.carried}
        if not outcome.read.kinds:
            change = block.change(outcome.scenarios[0]) - block.change(outcome.scenarios[1])
            parts["own"] = block.weight * (change @ slopes) + (block.inverse[0] - block.inverse[1]) * residual
        else:
            observed = block.at(exposures.dose) @ slopes

            def moved(k: int, by: Floats) -> Floats:
                doses = exposures.dose.copy()
                doses[k] += by
                return np.asarray(block.weight * (block.at(doses) @ slopes - observed))

            step, is_shift = outcome.dosing.change, outcome.dosing.start is None
            if outcome.read.has_own:
                dose = exposures.dose[0]
                parts["own"] = moved(0, step + 0 * dose) if is_shift else moved(0, 1 - dose) - moved(0, -dose)
                parts["residual"] = block.reach * residual
            for kind in range(outcome.read.kinds):
                k = kind + outcome.read.has_own
                one = step * exposures.present[k] / np.maximum(exposures.count[k], 1)
                up = moved(k, one)
                theirs = [0 * one, block.reach * residual, up, up if is_shift else -moved(k, -one)]
                # Each peer gets these times its weight, and the weights add up to `total`.
                each = exposures.count[k] / np.maximum(floats(batch, f"total_{kind}"), 1e-300)
                columns |= {f"slope_{kind}_{c}": values * each for c, values in enumerate(theirs)}
        wanted = list(parts.values())[: 1 if "v" in self.carried else None]
        return pa.record_batch(columns | {f"rest_{c}": values for c, values in enumerate(wanted)})


def _gathered(
    study: Study, rows: exp.Table, scored: exp.Table, dependence: Dependence, own: list[str], step: float
) -> exp.Select:
    layout = study.layout
    key = layout.key("t")
    kept = [name for name in dict.fromkeys([*key, *dependence.columns, "v"]) if name != "z"]
    # `gathered` multiplies what comes from peers by `z`, which here only the residuals need.
    carried = trees.columns([*kept, *layout.memberships])
    plain = trees.select(carried | {"z": trees.literal(1.0), "own z": column("z")}, scored)
    summed = gathered(
        layout, rows, exp.Subquery(this=plain), study.tables.listed, len(_PARTS), [*kept, "own z"]
    )
    part = {name: column(f"s{at}", "g") for at, name in enumerate(_PARTS)}
    z, v = column("own z", "g"), column("v", "g")
    gain = part["own"] + trees.when(column("dose", "g").eq(1), part["down"], part["up"])
    gain += trees.ratio(z * part["residual"] * trees.literal(float(step)), v)
    shown = trees.columns(kept, "g") | trees.columns(own, "u")
    shown |= {"z": z, "gain": gain, "sampled": sampled(layout.treated, "u")}
    return trees.select(
        shown, summed, "g", joins=[trees.join(study.tables.treated, "u", matching(key, "g", key, "u"))]
    )
