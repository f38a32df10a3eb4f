"""An effect from an instrument: its effect on the response, over its effect on the rows' exposure to treatment.

Both are adjusted effects on the same rows, so the ratio's error comes from their scores, unit by unit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.compiler.values import calc
from causaldb.errors import DataError, ModelError
from causaldb.estimate.analysis import Analysis, Subset, analyse
from causaldb.estimate.diagnostics.missing import guarded
from causaldb.estimate.exposure import CONTRASTS
from causaldb.estimate.result import Effect, Estimate
from causaldb.estimate.strategies.stages import (
    Estimator,
    Stages,
    added,
    dose,
    exposures,
    left_out,
    spread,
    with_distinct_codes,
    with_outcome,
)
from causaldb.estimate.summaries import groups
from causaldb.estimate.treatment import OTHER, Coding, coding
from causaldb.frames.reader import Tables
from causaldb.inference.covariance import Variance
from causaldb.inference.intervals import WEAK, FirstStage
from causaldb.plan.detour import Instrument
from causaldb.plan.plan import Cluster, Plan

_LONG_SHIFT = 4.0
"""In standard deviations. A shift this long is estimated by a slope alone, which is all that a ratio needs."""
_SHORT_SHIFT = 0.1
"""For own and peers' instruments at once, whose product would swamp a long shift with noise. It needs many values."""


def instrumented(stages: Stages, detour: Instrument) -> Estimator:
    plan, treatment = stages.layout.plan, stages.layout.plan.treatment
    if stages.coding.kind == "levels" and (treatment.kind == "text" or treatment.category):
        raise DataError(
            f"{treatment} has more than two labels, and one instrument cannot tell which of them it moves units "
            "between. Compute a yes or a no from it with ATTRIBUTE.",
            column=treatment.name,
        )
    exposure = added(exposures(plan, dose(stages.layout, stages.coding)))
    own = stages.read(stages.unadjusted(), {"exposure": exposure})
    layout = with_distinct_codes(stages.lay_out(detour.reduced))
    known = calc(lambda kept, value: exp.and_(kept, trees.is_known(value)), layout.rows["selected"], exposure)
    tables = stages.read(layout, {"exposure": exposure, "selected": known})
    return partial(_first_strong, [_Ratio(stages, own, tables, coded) for coded in _codings(stages, tables)])


def _first_strong(ratios: Sequence[Estimator], subset: Subset) -> Analysis:
    """The first analysis whose first stage is strong, or else the first that the data support."""
    found, refusals = [], []
    for ratio in ratios:
        try:
            found.append(ratio(subset))
        except DataError as refusal:
            refusals.append(refusal)
        if found and not found[-1].effect.is_weak:
            return found[-1]
    if not found:
        raise refusals[0]
    return found[0]


def _codings(stages: Stages, tables: Tables) -> list[Coding]:
    """Ways to read the instrument, in the order in which to try them."""
    plan = tables.layout.plan
    try:
        found = coding(stages.backend, plan.question, tables.treated)
    except ModelError:
        # Any two of an instrument's labels are an instrument.
        first, second, *_ = stages.reader.labels(plan.model)(plan.treatment)
        question = replace(plan.question, levels=(first, second))  # type: ignore[arg-type]
        found = coding(stages.backend, question, tables.treated)
    if not found.is_continuous and not plan.peers:
        return [found]
    # A slope in the share of a set needs no row whose items all have the instrument, and none whose items all lack it.
    amount = found.coded if found.is_continuous else trees.when(found.coded < OTHER, found.coded)
    deviation = trees.select({"sd": exp.StddevPop(this=amount.copy())}, tables.treated)
    scale = stages.backend.fetch(deviation)[0][0].as_py()
    short, long = (
        replace(found, kind="shift", coded=amount, change=n * scale) for n in (_SHORT_SHIFT, _LONG_SHIFT)
    )
    if not plan.peers or plan.own is None:
        return [long]
    return [short, long] if found.is_continuous else [found, short]


@dataclass(frozen=True)
class _Ratio:
    stages: Stages
    own: Tables
    """The question's own treated units and rows."""
    tables: Tables
    """The instrument's."""
    coding: Coding

    def __call__(self, subset: Subset) -> Analysis:
        stages, plan = self.stages, self.stages.layout.plan
        naive = stages.plainly(self.own, stages.coding, subset)
        if plan.is_flat:
            levels = plan.question.levels if stages.coding.kind != "arms" else None
            asked = {"overall": float(levels[1]) - float(levels[0]) if levels else 1.0}
        else:
            moved = stages.plainly(with_outcome(self.own, column("exposure")), stages.coding, subset)
            asked = {name: getattr(moved, name).estimate for name in _parts(moved)}
        found = guarded(partial(self._divided, asked), self.tables.layout, subset)
        effect = replace(
            found.effect,
            contrast=naive.contrast,
            naive=naive.naive,
            unlinked=naive.unlinked,
            left_out=left_out(naive, found.effect),
            diagnostics=replace(found.effect.diagnostics, treated_units=naive.diagnostics.treated_units),
        )
        return replace(found, effect=effect)

    def _divided(self, asked: Mapping[str, float], subset: Subset) -> Analysis:
        """`asked` has the change in exposure that each part of the question stands for."""
        stages, plan, layout = self.stages, self.stages.layout.plan, self.tables.layout
        exposed = with_outcome(self.tables, trees.when(trees.is_known(column("y")), column("exposure")))
        reduced, first = (
            analyse(stages.backend, tables, self.coding, stages.options, subset)
            for tables in (self.tables, exposed)
        )
        alike, has_peers = _is_carried_alike(plan, layout.plan), bool(plan.peers)
        if plan.question.peers and plan.unit_own is not None and has_peers and not alike:
            raise DataError(
                f"{layout.plan.treatment} does not move a unit's own {plan.treatment.name} apart from its peers', so "
                "it cannot answer WHEN. Ask about everyone treated against no one."
            )
        splits = "relational" in asked and alike and reduced.effect.is_split
        is_own_only = plan.unit_own is not None and (not has_peers or list(asked) == ["overall", "isolated"])
        changes = {name: change for name, change in asked.items() if (name != "overall") == splits}
        both = _paired(stages, self.tables, reduced, first)
        if stages.coding.is_continuous and self.coding.kind == "arms" and not layout.plan.peers:
            reduced, first, both = _by_variance(stages, self.tables, reduced, first, both)
        overall, scores, variance = self._summed(reduced, first, both, changes)
        split: Sequence[Estimate | None] = (None, None)
        if splits:
            split = [self._summed(reduced, first, both, {name: changes[name]})[0] for name in changes]
        elif is_own_only:
            split = (overall, Estimate(0.0, 0.0, overall.degrees_of_freedom))
        effect = replace(
            reduced.effect,
            estimate=overall.estimate,
            std_error=overall.std_error,
            degrees_of_freedom=overall.degrees_of_freedom,
            first_stage=overall.first_stage,
            isolated=split[0],
            relational=split[1],
            diagnostics=replace(
                reduced.effect.diagnostics, clustered_by=variance.clustered_by, driving_units=variance.driving
            ),
            notes=(
                *self._notes(first.effect, overall, pooled=len(plan.exposures) > 1 and split[0] is None),
                *(f"As to {layout.plan.treatment.name}: {note}" for note in reduced.effect.notes),
            ),
        )
        return replace(reduced, effect=effect, scores=scores, variance=variance)

    def _summed(
        self, reduced: Analysis, first: Analysis, both: exp.Table, changes: Mapping[str, float]
    ) -> tuple[Estimate, exp.Table, Variance]:
        """The sum of some parts' ratios. The weakest first stage is inverted exactly, and any other linearised."""
        layout, backend = self.tables.layout, self.stages.backend
        scale = _scale(reduced, first)
        estimate, error, relative = 0.0, trees.literal(0.0), {}
        for name, change in changes.items():
            top, bottom = (getattr(analysis.effect, name) for analysis in (reduced, first))
            if abs(bottom.estimate) < 1e-9 * abs(change) or not bottom.estimate:
                raise DataError(
                    f"{layout.plan.treatment} does not move {self.stages.layout.plan.treatment} at all in these "
                    "rows, so it says nothing of the effect.",
                    column=layout.plan.treatment.name,
                )
            at, ratio = list(CONTRASTS).index(name), top.estimate / bottom.estimate
            y, d = (column(f"{side}{at}") * trees.literal(float(scale / bottom.estimate)) for side in "yd")
            estimate += change * ratio
            error += (y - d * trees.literal(ratio)) * trees.literal(change)
            relative[bottom.std_error / abs(bottom.estimate)] = d
        kept = trees.columns(_carried(self.tables))

        def scored(first: exp.Expr, second: exp.Expr) -> exp.Select:
            return trees.select(kept | {"s0": first, "s1": second}, both)

        weakest = relative[max(relative)]
        scores = backend.store(scored(error, weakest))
        tied = {
            grouping.column: Cluster(grouping.name, (), (), declared=False)
            for analysis in (reduced, first)
            for grouping in analysis.variance.groupings
        }
        variance = spread(self.stages, layout, scores, 2, not self.coding.is_continuous, tied)
        ratios = replace(reduced, scores=scores, variance=variance)
        turned = replace(ratios, scores=backend.store(scored(weakest, error)))
        correlation = groups.correlation(backend, ratios, [ratios, turned])[0, 1]
        stage = FirstStage(1 / max(float(variance.values[1]), 1e-12), float(correlation))
        found = Estimate(
            estimate, float(variance.values[0] ** 0.5), float(variance.degrees[0]), first_stage=stage
        )
        return found, scores, variance

    def _notes(self, first: Effect, overall: Estimate, pooled: bool) -> list[str]:
        assert overall.first_stage is not None
        z, t, f = first.plan.treatment.name, self.stages.layout.plan.treatment.name, overall.first_stage.f
        change = f"Changing {z} {self.coding.contrast}" if self.coding.contrast else z
        notes = [
            f"{change} moves a row's exposure to {t} by {first.estimate / self.coding.change:.3g} (first-stage F = "
            f"{f:,.1f}). The interval is Anderson and Rubin's, which holds however weak the instrument is."
        ]
        if f < WEAK:
            notes.append(
                f"{z} is a weak instrument: go by the interval, not by the estimate or its standard error."
            )
        if pooled:
            notes.append(
                f"{z} is taken to move every kind of exposure to {t} equally, so the effect is not split."
            )
        return notes


def _parts(moved: Effect) -> list[str]:
    """The contrasts that can be told apart, and that change some exposure."""
    if moved.relational is None:
        return ["overall"]
    return list(CONTRASTS) if abs(moved.relational.estimate) > 1e-6 else ["overall", "isolated"]


def _scale(*analyses: Analysis) -> float:
    """What turns a sum of scores into an error. It is the same for analyses of the same rows."""
    errors = [(each.effect.std_error, float(each.variance.values[0])) for each in analyses]
    return float(min((error / variance**0.5 for error, variance in errors if variance), default=0.0))


def _by_variance(
    stages: Stages, tables: Tables, reduced: Analysis, first: Analysis, both: exp.Table
) -> tuple[Analysis, Analysis, exp.Table]:
    """Weights each unit by its instrument's variance given the covariates, as two-stage least squares does.

    The effect of an amount is a weighted average of slopes in any case, and these weights are the most precise.
    """
    backend, distance = stages.backend, exp.Abs(this=column("z"))
    variance = distance * (1 - distance)
    sums = {"mean": exp.Avg(this=variance)} | {
        side: exp.CovarPop(this=variance.copy(), expression=column(f"{side}0")) * trees.count()
        for side in "yd"
    }
    (found,) = backend.fetch(trees.select(sums, both)).to_pylist()
    scale, weight = _scale(reduced, first) / found["mean"], variance / trees.literal(found["mean"])
    reduced, first = (
        replace(each, effect=replace(each.effect, estimate=each.effect.estimate + scale * found[side]))
        for each, side in ((reduced, "y"), (first, "d"))
    )
    weighted = trees.columns(_carried(tables)) | {name: column(name) * weight for name in ("y0", "d0")}
    return reduced, first, backend.store(trees.select(weighted, both))


def _is_carried_alike(plan: Plan, reduced: Plan) -> bool:
    """Whether each treated unit has its own instrument, which reaches the rows along the same paths."""
    return (plan.own, set(plan.peers), plan.unit_own) == (reduced.own, set(reduced.peers), reduced.unit_own)


def _carried(tables: Tables) -> list[str]:
    layout = tables.layout
    return [*([] if layout.shared else layout.key("t")), "code", *layout.clusters, "dose", "z", "stratum"]


def _paired(stages: Stages, tables: Tables, reduced: Analysis, first: Analysis) -> exp.Table:
    """Each unit's scores in the reduced form (y0, y1, ...) beside those in the first stage (d0, d1, ...)."""
    carried, count = _carried(tables), len(reduced.variance.values)
    sides = [
        trees.select(
            trees.columns(carried)
            | {
                f"{side}{at}": column(f"s{at}") if side == mine else trees.literal(0.0)
                for side in "yd"
                for at in range(count)
            },
            analysis.scores,
        )
        for mine, analysis in (("y", reduced), ("d", first))
    ]
    unit = carried[: carried.index("code") + 1]
    outputs: dict[str, exp.Expr] = {name: exp.Max(this=column(name)) for name in carried[len(unit) :]}
    outputs |= {name: trees.total(column(name)) for name in sides[0].named_selects[len(carried) :]}
    return stages.backend.store(trees.select(outputs, trees.stacked(sides), by=trees.columns(unit)))
