"""An effect from instruments: their effect on the response, over their effect on the rows' exposure to treatment.

Both are adjusted effects on the same rows. Several instruments are weighted by their first stages and the inverse of
the covariance of those, as in two-stage least squares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.values import Value, calc
from causaldb.errors import DataError, ModelError
from causaldb.estimate.analysis import Analysis, Rival
from causaldb.estimate.means import contrasts, means
from causaldb.estimate.strategies.first_stage import fitted_exposure
from causaldb.estimate.strategies.stages import added, combined, dose, exposures, naive
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import OTHER, Coding, coding
from causaldb.inference.estimates import infer
from causaldb.inference.influence import Influence, Term, Values
from causaldb.inference.intervals import WEAK, Estimate
from causaldb.plan.detour import Instrument
from causaldb.plan.detours import following, together
from causaldb.plan.plan import Plan

_LONG_SHIFT = 4.0
"""In standard deviations. A shift this long is estimated by a slope alone, which is all that a ratio needs."""
_SHORT_SHIFT = 0.1
"""For own and peers' instruments at once, whose product would swamp a long shift with noise. It needs many values."""
_DISAGREE = 0.01
"""The level of the test that strong instruments give one effect."""


@dataclass(frozen=True)
class _Stage:
    """One instrument's effects: terms (name, outcome, part)."""

    detour: Instrument
    coding: Coding
    analysis: Analysis
    instruments: int = 1
    """How many it counts as: one for each of its labels but the first."""

    @property
    def name(self) -> str:
        return self.detour.through[0]

    def splits(self, plan: Plan) -> bool:
        return (
            _is_carried_alike(plan, self.detour.reduced)
            and (self.name, "y", "relational") in self.analysis.influence
        )


def instrument(study: Study, detours: Sequence[Instrument]) -> Analysis:
    plan, treatment = study.plan, study.plan.treatment
    if study.coding.kind == "levels" and (treatment.kind == "text" or treatment.category):
        raise DataError(
            f"{treatment} has more than two labels, and an instrument cannot tell which of them it moves units "
            "between. Compute a yes or a no from it with ATTRIBUTE.",
            column=treatment.name,
        )
    exposure = added(exposures(plan, dose(study.layout, study.coding)))
    plain = naive(study, None if plan.is_flat else {"exposure": exposure})
    asked, stages, refusals = _asked(study, plain), [], {}
    for detour in detours:
        try:
            stages.append(_stage(study, detour, exposure, keyed=len(detours) > 1))
        except DataError as refusal:
            refusals[detour] = refusal
    if not stages:
        raise next(iter(refusals.values()))
    if "relational" in asked and any(stage.splits(plan) for stage in stages):
        stages = [stage for stage in stages if stage.splits(plan)]
    found = _ratio(study, plain, stages, asked)
    rivals = [
        Rival(_ratio(study, plain, [stage], asked), partial(_disagreement, stage.name))
        for stage in _disagreeing(stages)
    ]
    skipped = [f"Not taken: {detour}. {refusal}" for detour, refusal in refusals.items()]
    return replace(found, rivals=tuple(rivals), notes=(*found.notes, *skipped))


def _asked(study: Study, plain: Analysis) -> dict[str, float]:
    """The change in exposure that each part of the question stands for, among those that change any."""
    if study.plan.is_flat:
        levels = study.plan.question.levels if study.coding.kind != "arms" else None
        return {"overall": float(levels[1]) - float(levels[0]) if levels else 1.0, "isolated": 0.0}
    moved = plain.influence.map(partial(contrasts, outcome="exposure"))
    parts = ["overall"]
    if "relational" in moved or plain.is_isolated:
        parts += ["isolated", *["relational"] * ("relational" in moved and abs(moved["relational"]) > 1e-6)]
    return {part: moved.get(part, 0.0) for part in parts}


def _stage(study: Study, detour: Instrument, exposure: Value, keyed: bool) -> _Stage:
    """By the first reading of the instrument that is strong, or else the first that the data support."""
    plan, rows, name = study.plan, study.lay_out(detour.reduced).rows, detour.through[0]
    if (
        plan.question.peers
        and plan.unit_own is not None
        and plan.peers
        and not _is_carried_alike(plan, detour.reduced)
    ):
        raise DataError(
            f"{detour.reduced.treatment} does not move a unit's own {plan.treatment.name} apart from its peers', so "
            "it cannot answer WHEN. Ask about everyone treated against no one."
        )
    columns: dict[str, Value] = {
        "exposure": calc(lambda y, d: trees.when(trees.is_known(y), d), rows["y"], exposure)
    }
    if _has_means(study):
        columns["treated"] = calc(lambda y, d: y * d, rows["y"], exposure)
    selected = calc(lambda kept, d: exp.and_(kept, trees.is_known(d)), rows["selected"], exposure)
    reduced = study.stage(detour.reduced, columns | {"selected": selected}, keyed=keyed)
    codings, found, refusals = study.once(("codings", reduced.tables), lambda: _codings(reduced)), [], []
    for each, instruments in codings:
        # The effect of an amount is a weighted average of slopes in any case, and these weights are the most precise.
        is_weighted = study.coding.is_continuous and each.kind == "arms" and not detour.reduced.peers
        try:
            fitted = means(
                replace(reduced, coding=each, among="OVERLAP" if is_weighted else None), ["y", *columns]
            )
        except DataError as refusal:
            refusals.append(refusal)
            continue
        influence = fitted.influence.map(
            lambda v: {
                (name, outcome, part): x
                for outcome in ["y", *columns]
                for part, x in contrasts(v, outcome).items()
            }
        )
        if abs(influence[name, "exposure", "overall"]) < 1e-9 * abs(
            influence[name, "exposure", "control"] or 1.0
        ):
            refusals.append(
                DataError(
                    f"{detour.reduced.treatment} does not move {plan.treatment} at all in these rows, so it says "
                    "nothing of the effect.",
                    column=detour.reduced.treatment.name,
                )
            )
            continue
        found.append(_Stage(detour, each, replace(fitted, influence=influence), instruments))
        if (
            len(codings) == 1
            or _strength(found[-1], ["isolated", "relational"] * found[-1].splits(plan)) >= WEAK
        ):
            return found[-1]
    if not found:
        raise refusals[0]
    return found[0]


def _strength(stage: _Stage, parts: Sequence[str] = ()) -> float:
    """The least first-stage F."""
    terms = [(stage.name, "exposure", part) for part in parts or ["overall"]]
    first = infer(stage.analysis.influence.only(terms), terms[1:])
    least = min((first[term].estimate / (first[term].std_error or 1e-300)) ** 2 for term in terms)
    return least / stage.instruments


def _codings(reduced: Study) -> list[tuple[Coding, int]]:
    """Ways to read the instrument, in the order in which to try them, with how many instruments each counts as."""
    if fitted := fitted_exposure(reduced):
        amount, instruments = fitted
        change = _LONG_SHIFT * _spread(reduced, amount)
        return [(Coding("shift", amount, "", instruments + 1, change=change), instruments)]
    return [(each, 1) for each in _plain_codings(reduced)]


def _spread(reduced: Study, amount: exp.Expr) -> float:
    query = trees.select({"sd": exp.StddevPop(this=amount.copy())}, reduced.tables.treated)
    return float(reduced.backend.fetch(query)[0][0].as_py())


def _plain_codings(reduced: Study) -> list[Coding]:
    plan, treated = reduced.plan, reduced.tables.treated
    try:
        found = coding(reduced.backend, plan.question, treated)
    except ModelError:
        # Any two of an instrument's labels are an instrument.
        first, second, *_ = reduced.reader.labels(plan.model)(plan.treatment)
        found = coding(reduced.backend, replace(plan.question, levels=(first, second)), treated)  # type: ignore[arg-type]
    if not found.is_continuous and not plan.peers:
        return [found]
    # A slope in the share of a set needs no row whose items all have the instrument, and none whose items all lack it.
    amount = found.coded if found.is_continuous else trees.when(found.coded < OTHER, found.coded)
    scale = _spread(reduced, amount)
    short, long = (
        replace(found, kind="shift", coded=amount, change=n * scale) for n in (_SHORT_SHIFT, _LONG_SHIFT)
    )
    if not plan.peers or plan.own is None:
        return [long]
    return [short, long] if found.is_continuous else [found, short]


def _ratio(study: Study, plain: Analysis, stages: Sequence[_Stage], asked: Mapping[str, float]) -> Analysis:
    plan, names = study.plan, [stage.name for stage in stages]
    influence = Influence.stack(*(stage.analysis.influence for stage in stages))
    splits = "relational" in asked and stages[0].splits(plan)
    parts = ["isolated", "relational"] if splits else ["overall"]
    weights = {part: _weights(influence, [(name, "exposure", part) for name in names]) for part in parts}

    def terms(values: Values) -> dict[Term, Any]:
        def moved(outcome: str, part: str) -> Any:
            return sum(
                weight * values[name, outcome, part]
                for name, weight in zip(names, weights[part], strict=True)
            )

        ratios = {part: asked[part] * moved("y", part) / moved("exposure", part) for part in parts}
        found: dict[Term, Any] = {"overall": sum(ratios.values()), **ratios}
        if _has_means(study):
            # Abadie (2002): only compliers change the product of the response and the treatment.
            found["treated"] = moved("treated", "overall") / moved("exposure", "overall")
            found["control"] = found["treated"] - found["overall"]
        return found | {("first stage", part): moved("exposure", part) for part in parts}

    first_stages: dict[Term, tuple[Term, ...]] = {part: (("first stage", part),) for part in parts}
    first_stages["overall"] = tuple(("first stage", part) for part in parts)
    first_stages |= dict.fromkeys(["treated", "control"] * _has_means(study), first_stages["overall"])
    is_isolated = "isolated" in asked and "relational" not in asked
    notes = [note for stage in stages for note in _notes(stage, plan)]
    if len(plan.exposures) > 1 and not (splits or is_isolated):
        notes.append(
            f"{' and '.join(names)} is taken to move every kind of exposure to {plan.treatment.name} equally, so the "
            "effect is not split."
        )
    first = stages[0].analysis
    return Analysis(
        influence=influence.map(terms),
        account=combined(plain.account, [(stage.name, stage.analysis.account) for stage in stages]),
        naive=plain.naive,
        notes=tuple(notes),
        plan=following(plan, together([stage.detour for stage in stages])),
        overlap=first.overlap,
        balance=first.balance,
        effective_sample_size=first.effective_sample_size,
        is_isolated=is_isolated,
        incomplete={each: n for stage in stages for each, n in stage.analysis.incomplete.items()},
        first_stages=first_stages,
        instruments=sum(stage.instruments for stage in stages),
    )


def _weights(influence: Influence, first_stages: Sequence[Term]) -> Sequence[float]:
    if len(first_stages) == 1:
        return [1.0]
    first = infer(influence.only(first_stages), first_stages[1:])
    errors = np.sqrt(np.diag(first.vcov))
    inverse = np.linalg.pinv(first.vcov / errors / errors[:, None], rcond=1e-6, hermitian=True)
    return list((inverse @ (first.influence.values / errors) / errors).tolist())


def _disagreeing(stages: Sequence[_Stage]) -> list[_Stage]:
    """The strong instruments, if a test of overidentification rejects that they give one effect."""
    strong = [stage for stage in stages if len(stages) > 1 and _strength(stage) >= WEAK]
    if len(strong) < 2:
        return []

    def gaps(values: Values) -> dict[Term, Any]:
        first, *others = (
            values[s.name, "y", "overall"] / values[s.name, "exposure", "overall"] for s in strong
        )
        return {at: other - first for at, other in enumerate(others)}

    differences = Influence.stack(*(stage.analysis.influence for stage in strong)).map(gaps)
    return strong if infer(differences).wald(differences.terms) < _DISAGREE else []


def _disagreement(name: str, own: Estimate, other: Estimate, is_spanned: bool) -> str:
    return (
        f"The instruments disagree: either one is invalid, or their compliers differ. {name} alone gives "
        f"{other.estimate:.4g}, and the interval spans that."
    )


def _notes(stage: _Stage, plan: Plan) -> list[str]:
    z, moved = (
        stage.detour.reduced.treatment.name,
        stage.analysis.influence[stage.name, "exposure", "overall"],
    )
    change = f"Changing {z} {stage.coding.contrast}" if stage.coding.contrast else z
    return [
        f"{change} moves a row's exposure to {plan.treatment.name} by {moved / stage.coding.change:.3g}."
        if stage.instruments == 1
        else f"{z} was read as {stage.instruments + 1:,} labels, each with its own exposure to {plan.treatment.name}.",
        *(f"As to {z}: {note}" for note in stage.analysis.notes),
    ]


def _has_means(study: Study) -> bool:
    """Whether each response is treated or not, so that compliers have a mean under each arm."""
    return (
        study.coding.kind == "arms"
        and study.plan.own is not None
        and not (study.plan.peers or study.plan.rollup)
    )


def _is_carried_alike(plan: Plan, reduced: Plan) -> bool:
    """Whether each treated unit has its own instrument, which reaches the rows along the same paths."""
    return (plan.own, set(plan.peers), plan.unit_own) == (reduced.own, set(reduced.peers), reduced.unit_own)
