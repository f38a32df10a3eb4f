"""The analysis of a RANDOMIZED treatment whose cells have been summed."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.errors import DataError, Error
from causaldb.estimate.analysis import Account, Analysis
from causaldb.estimate.diagnostics.attrition import REASONS, UNKNOWN
from causaldb.estimate.diagnostics.balance import Balance
from causaldb.estimate.diagnostics.overlap import Overlap, tally_of, treatment_overlap
from causaldb.estimate.experiments import arms
from causaldb.estimate.experiments.cells import Cells, Roles, roles, scanned
from causaldb.estimate.exposure import REFERENCE
from causaldb.estimate.means import contrasts
from causaldb.estimate.options import Options
from causaldb.estimate.strategies.ratio_of_totals import divided, ratio_account
from causaldb.estimate.study import Study
from causaldb.estimate.summaries.groups import subsets
from causaldb.estimate.treatment import coding
from causaldb.estimate.units import refuse_few
from causaldb.frames.frame import Floats, Integers, floats, integers
from causaldb.frames.reader import Reader, Tables
from causaldb.inference.dependence import Dependence, Grouping, groupings
from causaldb.inference.influence import Influence, Known

_FEWEST_IN_STRATUM = 5
"""Of each arm. Smaller strata borrow from each other, which takes a model of the rows."""
_UNITS_PER_SLOPE, _MOST_SLOPES = 20, 100


@dataclass(frozen=True)
class Experiment:
    """A strategy, with the study to run it on. That study's rows are the cells."""

    study: Study
    cells: Cells
    slopes: Floats
    lost: float

    def __call__(self, study: Study) -> Analysis:
        cells, names = self.cells, _covariates(self.cells)
        places, coded, unknown = _chosen(study)
        sizes = cells.sizes[places]
        counts = {"treated": int(sizes @ (coded == 1)), "control": int(sizes @ (coded == 0))}
        units, arm_sizes = int(sizes.sum()), {"arm1": counts["treated"], "arm0": counts["control"]}
        refuse_few(
            study.layout, {"n": units + unknown, "known": units, "recorded": units, **arm_sizes}, study.coding
        )
        found, outcomes = _blocks(cells, study), len(cells.roles.outcomes)
        centres, least = cells.centres[-outcomes:], float(cells.least[places].min())
        is_sampled = study.options.target == "population"
        totals = arms.arm_means(found, self.slopes, centres, least, self.lost, is_sampled)
        plain = _plain_means(found)
        observed = plain[:, -outcomes:] + centres
        is_yes_no = least > -1e-9 and _is_yes_no(found, len(names), centres[0])
        if is_yes_no:
            counts |= {
                f"{arm}_events": round(counts[arm] * mean)
                for arm, mean in zip(counts, observed[:, 0], strict=True)
            }

        def by_arm(counted: Floats) -> dict[str, int]:
            return {
                n: int(counted @ (coded == arm))
                for n, arm in (("treated", 1), ("control", 0), ("unknown", 2))
            }

        gaps = zip(cells.roles.numbers, cells.gaps[places].T, strict=True)
        account = Account(
            units,
            units,
            counts,
            {REASONS[UNKNOWN]: by_arm(0 * sizes) | {"unknown": unknown}} if unknown else {},
            missing_outcomes=by_arm(0 * sizes),
            missing_covariates={feature.name: by_arm(count) for feature, count in gaps if count.any()},
            limits=(
                0.0 if least > -1e-9 * abs(centres[0]) - 1e-300 else -np.inf,
                1.0 if is_yes_no else np.inf,
            ),
        )
        if outcomes > 1:
            influence, account = divided(study, totals), ratio_account(account, totals)
            observed = observed[:, :1] / observed[:, 1:]
        else:
            influence = replace(totals, values=totals.values.clip(*account.limits)).map(contrasts)
        shared = _shared_level(study, cells, totals, influence)
        stratum_shares = found.stratum_sizes() / units
        return Analysis(
            influence=shared or influence,
            account=account,
            naive=float(observed[0, 0] - observed[1, 0]),
            overlap=_overlap(study, found),
            balance=_balance(found, names, plain),
            effective_sample_size=float(4 / np.sum(stratum_shares**2 / found.counts())),
            is_isolated=True,
        )


def experiments(reader: Reader, layouts: Sequence[Layout], options: Options) -> list[Experiment | None]:
    """For each question that sums can answer. The others need a model of their rows."""
    scans: dict[Hashable, dict[int, Roles]] = {}
    for at, layout in enumerate(layouts):
        if question := roles(layout, options):
            scans.setdefault(question.scan, {})[at] = question
    found: list[Experiment | None] = [None] * len(layouts)
    for together in scans.values():
        summed: Sequence[Cells | None] = ()
        # Whatever is wrong with a question is raised again when its rows are read for it alone.
        with suppress(DataError):
            summed = scanned(reader, list(together.values()), options.random_state)
        studies: dict[Hashable, Study] = {}
        for at, cells in zip(together, summed, strict=False):
            with suppress(Error):
                found[at] = _experiment(_study(reader, cells, options, studies), cells) if cells else None
    return found


def _study(reader: Reader, cells: Cells, options: Options, earlier: dict[Hashable, Study]) -> Study:
    """The questions of one scan that compare the same arms share their coding, and their choice of cells."""
    question = cells.roles.layout.plan.question
    tables, levels = (
        Tables(cells.roles.layout, cells.table, cells.table, None, (), None),
        repr(question.levels),
    )
    if levels not in earlier:
        earlier[levels] = Study(reader, options, tables, coding(reader.backend, question, cells.table))
    return replace(earlier[levels], tables=tables)


def _experiment(study: Study, cells: Cells) -> Experiment | None:
    reader, layout, coded = study.reader, study.layout, study.coding
    count = len(_covariates(cells))
    if coded.is_continuous or count > _MOST_SLOPES or not len(_chosen(study)[0]):
        return None
    whole = _blocks(cells, study)
    spare = float((whole.sizes - 1) @ (whole.arm < 2))
    if spare < _UNITS_PER_SLOPE * (count + 1):
        return None
    if whole.stratum.any():
        groups = subsets(reader.backend, study.tables).values() if layout.plan.question.by else ()
        for part in (study, *(replace(study, subset=each) for each in groups)):
            if not len(_chosen(part)[0]) or _blocks(cells, part).counts().min() < _FEWEST_IN_STRATUM:
                return None
    if cells.probe and _moving_together(study, cells, 0.0, 1.0)[0]:
        return None
    return Experiment(study, cells, arms.slopes(whole, len(cells.roles.outcomes)), count / spare)


def _covariates(cells: Cells) -> list[str]:
    return [*arms.indicators(cells), *(each.name for each in cells.roles.numbers)]


def _chosen(study: Study) -> tuple[Integers, Integers, int]:
    """The places of a study's cells and their arms, and how many units have no arm."""

    def fetch() -> tuple[Integers, Integers, int]:
        shown = trees.columns(["cell", "n"]) | {"arm": study.coding.coded}
        query = trees.select(shown, study.tables.rows, where=[column("selected"), *study.subset.rows])
        rows = study.backend.fetch(query).sort_by("cell")
        arm = floats(rows, "arm")
        known = ~np.isnan(arm)
        return integers(rows, "cell")[known], arm[known].astype(np.int64), int(floats(rows, "n") @ ~known)

    return study.once(("cells", study.subset), fetch)


def _blocks(cells: Cells, study: Study) -> arms.Blocks:
    places, coded, _ = _chosen(study)
    return study.once(("blocks", cells, study.subset), lambda: arms.blocks(cells, places, coded))


def _plain_means(found: arms.Blocks, weights: Floats | None = None) -> Floats:
    """Of every column, in the treated arm and then in control."""
    weights = found.sizes if weights is None else weights
    return np.array([np.average(found.means, axis=0, weights=weights * (found.arm == arm)) for arm in (1, 0)])


def _is_yes_no(found: arms.Blocks, y: int, centre: float) -> bool:
    """Of an outcome that is never negative: y(1 - y)² sums to zero just if it is."""
    mean, squares = found.means[:, y] + centre, found.scatter[:, y, y]
    total = np.sum(found.sizes * mean * (1 - mean) ** 2 + (3 * mean - 2) * squares + found.cubes)
    return bool(total <= 1e-9 * (found.sizes @ mean))


def _balance(found: arms.Blocks, names: Sequence[str], plain: Floats) -> dict[str, Balance]:
    apart = found.means - np.average(found.means, axis=0, weights=found.sizes)
    variance = (np.einsum("bii->i", found.scatter) + found.sizes @ apart**2) / found.sizes.sum()
    weighted = _plain_means(found, found.stratum_sizes()[found.stratum])
    return {
        name: Balance(
            *(float((each[0, at] - each[1, at]) / variance[at] ** 0.5) for each in (plain, weighted))
        )
        for at, name in enumerate(names)
        if variance[at] > 1e-12 * plain[0, at] ** 2
    }


def _overlap(study: Study, found: arms.Blocks) -> Overlap:
    shares = (found.counts() / found.stratum_sizes())[:, found.stratum]
    return treatment_overlap(tally_of(shares, found.arm, found.sizes), study.plan, None, 0.0, True)


def _moving_together(
    study: Study, cells: Cells, ratio: float, scale: float
) -> tuple[list[Grouping], list[Grouping], float]:
    """The groupings in which treatments or their effects move together, and those in which responses do too. Then
    how many rows were tested."""
    assert cells.probe is not None
    backend, layout = study.backend, cells.roles.layout
    y = column("y") - column("denominator") * trees.literal(ratio) if ratio else column("y")
    shown = trees.columns(["code", *cells.roles.clusters]) | {"dose": study.coding.coded, "y": y}
    where = [column("selected"), study.coding.coded < 2, *study.subset.rows]
    rows = trees.select(shown, cells.probe, where=where)
    dose = column("dose")
    facts: dict[str, exp.Expr] = {
        f"y{arm}": exp.Avg(this=trees.when(dose.eq(arm), column("y"))) for arm in (0, 1)
    }
    facts |= {"share": exp.Avg(this=dose.copy()), "n": trees.total(exp.convert(1))}
    control, treated, share, size = (
        each or 0.0 for each in backend.fetch(trees.select(facts, rows)).to_pylist()[0].values()
    )
    z = dose - trees.literal(share)
    mean = trees.when(dose.eq(1), trees.literal(treated), trees.literal(control))
    residual = (column("y") - mean) / trees.literal(scale)
    table = trees.select(trees.columns(shown) | {"z": z, "s0": z * residual, "s1": residual}, rows)
    offered = {name: layout.clusters[name] for name in cells.roles.clusters}
    dependence = Dependence(backend, layout.plan.treatment.owner, offered)
    effects, levels = groupings(dependence, exp.Subquery(this=table), scores=2)
    return effects, levels, size


def _shared_level(study: Study, cells: Cells, totals: Influence, terms: Influence) -> Influence | None:
    """Responses that move together in groups move both arms' means alike, and leave their difference alone."""
    if cells.probe is None or study.options.target == "sample":
        return None
    is_ratio = len(cells.roles.outcomes) > 1
    line = (terms["control"], totals["denominator", REFERENCE]) if is_ratio else (0.0, 1.0)
    _, levels, size = _moving_together(study, cells, *line)
    if not levels:
        return None
    moments = max((each.moments for each in levels), key=lambda each: each.extra[2])
    error = Known(np.array([[max(moments.extra[2], 0.0) / size**2]]), moments.groups - 1)
    sides = np.array([[float(term in ("treated", "control"))] for term in terms.terms])
    return replace(terms, jacobians={**terms.jacobians, error: sides})
