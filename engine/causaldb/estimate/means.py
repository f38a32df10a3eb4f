"""The mean of each outcome under each intervention, doubly robust, with its influence function.

All the outcomes and all the groups of BY share one treatment model, one pass for the normal equations, and one for
the scores.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate import scoring
from causaldb.estimate.analysis import Account, Analysis
from causaldb.estimate.diagnostics import overlap, support
from causaldb.estimate.diagnostics.attrition import UNLINKED, USED, Attrition
from causaldb.estimate.diagnostics.balance import balance, naive_by_unit, naive_difference
from causaldb.estimate.exposure import ISOLATED, REFERENCE, TREATED, Scenario
from causaldb.estimate.outcome import Outcome
from causaldb.estimate.passes import Fit, Part, fit_means
from causaldb.estimate.population import population
from causaldb.estimate.rows import Exposed, refuse_without_rows
from causaldb.estimate.study import Study
from causaldb.estimate.units import refuse_few
from causaldb.frames.frame import Floats
from causaldb.inference.influence import Influence, Known, Scores, Values
from causaldb.notes import Note

_MOST_POOLED_GROUPS = 50
"""Each has normal equations of its own in every batch. More are fitted one at a time."""
WIDENED = (
    "The covariates act in a form that the models follow only in part, and the interval is widened for the bias that "
    "this may leave. If you know the form, name it with ATTRIBUTE."
)
PRECISION = 1e-7
"""The least error, in deviations of the response. Where that is fitted exactly, the ridge would pass for an effect."""


def means(study: Study, outcomes: Sequence[str] = ("y",), further: Sequence[Scenario] = ()) -> Analysis:
    """Terms (outcome, scenario), for columns of the study's rows. The account and diagnostics are the first's.

    The scenarios are TREATED and REFERENCE and, where the data support them, ISOLATED and the `further` ones.
    """
    return _analysis(*remembered_fit(study, outcomes, further))


def remembered_fit(study: Study, outcomes: Sequence[str], further: Sequence[Scenario]) -> tuple[Fit, Part]:
    """The models behind the means, and which part of their rows the study is."""
    # Groups that weight the rows differently, or need windows of their own among the doses, cannot share a fit.
    pools = (
        0 < len(study.groups) <= _MOST_POOLED_GROUPS
        and not study.layout.rollup
        and study.coding.kind != "amounts"
    )
    fitted = study.whole if pools else replace(study, groups=(), group=None)
    key = (study.tables, study.coding, study.among, fitted.subset, repr(study.options), *outcomes, *further)
    fit = study.once(("means", pools, key), lambda: fit_means(fitted, outcomes, further))
    return fit, study.group if pools else None


def contrasts(values: Values, outcome: str = "y") -> dict[str, Any]:
    """A strategy's terms, from those that `means` gives for one outcome."""
    treated, control = values[outcome, TREATED], values[outcome, REFERENCE]
    terms = {"overall": treated - control, "treated": treated, "control": control}
    if (outcome, ISOLATED) in values:
        terms |= {
            "isolated": treated - values[outcome, ISOLATED],
            "relational": values[outcome, ISOLATED] - control,
        }
    return terms


def _analysis(fit: Fit, part: Part) -> Analysis:
    study, exposed, blocks = fit.study, fit.exposed, fit.blocks[None]
    coding, outcome, counted = study.coding, blocks[0].outcome, exposed.attrition
    rows: trees.Source = fit.scores
    if part is not None:
        counted = counted.of(part)
        refuse_without_rows(study, counted, exposed.units, outcome.read.column)
        if part not in fit.solutions:
            raise DataError(f"None of its rows is AMONG {study.among}.", count=0)
        shown = trees.columns(scoring.carried(exposed.units.layout)) | {
            n: column(f"own {n}") for n in fit.names
        }
        rows = exp.Subquery(this=trees.select(shown, rows, where=[column("group").eq(part)]))
    solutions, sample = fit.solutions[part], fit.blocks.get(part, blocks)[0]
    sums = solutions[0].sums
    terms = [(block.outcome.read.column, scenario) for block in blocks for scenario in outcome.scenarios]
    table = scoring.unit_scores(study, exposed, rows, len(terms))
    known, spread = _treated_units(fit, part, counted, table)
    scenarios = support.supported(study, exposed, solutions[0], sample)

    sizes, effective, squares = _precision(fit.residuals[part])
    if counted.is_yes_no and (side := counted.unseen_side(outcome.read.column)):
        # Where nothing varies, the residuals cannot show an event's size. In a group, the whole's may.
        sizes[0] = side * max(1.0, side * _precision(fit.residuals[None])[0][0])
    jumps = np.kron(np.diag(sizes), sums["typical"] / np.maximum(sums["sizes"], 1e-300)[:, None])
    scores = Scores(table, len(terms), scoring.dependence(study, exposed.units), jumps)
    values = np.concatenate([s.means + b.outcome.read.centre for s, b in zip(solutions, blocks, strict=True)])
    influence = Influence.of(dict(zip(terms, values, strict=True)), scores, 1 / sums["weight"])
    least = [
        (PRECISION * block.y.std() * exposed.dosing.change) ** 2 * (scenario != REFERENCE)
        for block in blocks
        for scenario in outcome.scenarios
    ]
    floor: dict[Scores | Known, Floats] = {Known(np.diag(least), max(known - 1, 2)): np.eye(len(terms))}
    own = fit.blocks.get(part, ())
    biases = [block.bias(solution) for block, solution in zip(own, solutions, strict=False)]
    for at, bias in enumerate(biases):
        if bias.any():
            floor[Known(np.ones((1, 1)), max(known - 1, 2))] = np.kron(np.eye(len(blocks))[at], bias)[:, None]
    influence = replace(influence, jacobians={**influence.jacobians, **floor})
    whole = population(study, counted, exposed.responses, sums)
    influence = influence.only([term for term in terms if term[1] in scenarios])

    if exposed.responses is not None and study.plan.unit_own is not None:
        naive = naive_by_unit(study.backend, exposed.responses, coding)
    else:
        naive = naive_difference(sums, exposed.dosing, coding.is_continuous)
    # Cinelli and Hazlett's (2020) robustness value, from the partial Cohen's f of the treatment.
    f2 = ((solutions[0].means[0] - solutions[0].means[1]) * sums["weight"]) ** 2 / (squares + 1e-300)
    is_sum = study.plan.rollup is not None and study.plan.rollup.aggregate == "SUM"
    counts = {"treated": sum(spread.treated), "control": sum(spread.control)} if spread else None
    if counts and counted.is_yes_no and not study.plan.rollup:
        counts |= {f"{arm}_events": counted.by_arm("events")[arm] for arm in ("treated", "control")}
    return Analysis(
        influence=whole.means(influence, counted, study.options.target == "population"),
        account=Account(
            whole.units,
            known,
            counts,
            whole.left_out,
            counted.count(UNLINKED),
            counted.by_arm(f"missing {outcome.read.column}"),
            counted.missing_covariates,
            (counted.limits[0], np.inf) if is_sum else counted.limits,
            selected=None if study.plan.rollup else counted.rows,
        ),
        naive=naive,
        notes=(*model_notes(study, exposed, spread, outcome, scenarios), *[WIDENED] * bool(np.any(biases))),
        overlap=spread,
        balance=balance(sums, outcome.read.inputs),
        effective_sample_size=effective,
        robustness=float(2 / (1 + np.sqrt(1 + 4 / f2))) if f2 and effective else 0.0,
        peer_curve=() if coding.is_continuous else sample.peer_curve(solutions[0].coefficients),
        is_isolated=study.plan.unit_own is not None and ISOLATED not in outcome.scenarios,
        is_slope=outcome.is_slope,
        incomplete=_incomplete(exposed, counted, part),
    )


def _treated_units(
    fit: Fit, part: Part, counted: Attrition, table: trees.Source
) -> tuple[int, overlap.Overlap | None]:
    """How many there are, and their overlap. Refuses if either falls short."""
    study, exposed, tally = fit.study, fit.exposed, fit.solutions[part][0].sums
    known, is_continuous = exposed.units.known, study.coding.is_continuous
    if part is not None and study.layout.shared:
        known = counted.count(USED)
    elif part is not None:
        arms = {f"arm{arm}": trees.count(trees.when(column("dose").eq(arm), 1)) for arm in (0, 1)}
        (found,) = study.backend.fetch(
            trees.select(arms | {"known": trees.count(column("dose"))}, table)
        ).to_pylist()
        refuse_few(
            study.layout, found | dict.fromkeys(["n", "recorded"], known := found["known"]), study.coding
        )
    if is_continuous:
        return known, None
    if not study.layout.shared:
        assert exposed.table is not None
        tally = overlap.tally_table(study.backend, exposed.table if part is None else table)
    return known, overlap.treatment_overlap(
        tally, study.plan, study.among, exposed.scored.floor, study.options.extrapolate
    )


def _precision(sums: Sequence[float]) -> tuple[Floats, float, float]:
    """The size of each outcome's rare events, which is 1 - 2p for a risk p and 0 for symmetric errors. Then the
    first's effective sample size, and the product of its squared weights and residuals."""
    absolute, squares, errors, *signed = sums
    sizes = 2 * np.array(signed[::2]) / np.maximum(signed[1::2], 1e-300)
    return sizes, absolute**2 / squares if squares else 0.0, squares * errors


def _incomplete(exposed: Exposed, counted: Attrition, part: Part) -> Mapping[Any, int]:
    """A group's treated units are taken to lack a confounder as often as its rows do."""
    if part is None:
        return exposed.units.incomplete
    missing = counted.missing_covariates
    share = counted.count(USED) / exposed.attrition.count(USED)
    return {
        feature: sum(missing[feature.name].values()) if exposed.units.layout.shared else round(count * share)
        for feature, count in exposed.units.incomplete.items()
        if feature.name in missing or not exposed.units.layout.shared
    }


def model_notes(
    study: Study,
    exposed: Exposed,
    spread: overlap.Overlap | None,
    outcome: Outcome,
    scenarios: Sequence[Scenario],
) -> tuple[str, ...]:
    units, plan = exposed.units, study.plan
    notes: list[str] = [
        Note(
            f"No unit has any {name}, so nothing was adjusted for there. Check the rule's conditions and keys.",
            1.0,
        )
        for name in units.unmatched
    ]
    if units.within:
        notes.append(
            f"Units are compared within each {' and '.join(units.within)} ({units.strata:,} strata)."
        )
    if spread and spread.unmatched > 0.01:
        notes.append(
            Note(
                f"{spread.unmatched:.0%} of units are all but sure to be treated, or not to be. Their effect is "
                "predicted from the other units'.",
                spread.unmatched,
            )
        )
    if spread and spread.bounded and outcome.reweights:
        notes.append(
            f"{spread.bounded:,} units had under a {spread.floor:.2g} chance of being treated (propensity), or of not "
            "being. It was raised to that, so that none carries too much weight."
        )
    if ISOLATED in outcome.scenarios and ISOLATED not in scenarios:
        notes.append(
            "The effect is not split: too few untreated units have the treated peers that it asks about."
        )
    if plan.takes_turns:
        notes.append(
            f"Each of a {plan.outcome.owner}'s {plan.treatment.owner} rows is the unit in turn, and the others are "
            "its peers."
        )
    if study.among and plan.own is None:
        notes.append(
            f"Each {plan.outcome.owner} counts by the share of its {plan.treatment.owner} rows that were "
            f"{study.among.lower()}."
        )
    return tuple(notes)
