"""The means and scatter of responses and covariates in each cell of an experiment. Questions share one scan.

A cell is one combination of the arm, the strata, the labels among the covariates, the WHERE and the BY.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.layout import Layout
from causaldb.compiler.scope import frame
from causaldb.compiler.sums import cell_sums, centred, product_name, with_nan
from causaldb.compiler.values import Calc, Value
from causaldb.estimate.diagnostics.split import MOST_ARMS, level_counts
from causaldb.estimate.options import Options
from causaldb.estimate.strategies.ratio_of_totals import TOTALS
from causaldb.frames.frame import Floats, floats
from causaldb.frames.reader import Reader
from causaldb.model.model import Model

MOST_NUMBERS, MOST_CELLS = 12, 2000
_LEAST_SPREAD = 1e-4
"""A variance as a share of the squared mean. Below it, sums of raw cubes would lose their digits."""
_PROBED_ROWS = 100_000
_KNOWN_COLUMNS = {*TOTALS, "unrecorded", "selected", "code", "raw", "has_past", "complete"}


@dataclass(frozen=True)
class Roles:
    """What each of a question's values is to its sums."""

    layout: Layout
    keys: Mapping[str, Value]
    """Of a cell: `raw`, `selected`, by0, ..., stratum0, ... and label0, ..."""
    labels: Sequence[Feature]
    numbers: Sequence[Feature]
    outcomes: Sequence[Value]
    clusters: Mapping[str, Value]

    @property
    def values(self) -> list[Value]:
        return [*(each.value for each in self.numbers), *self.outcomes]

    @property
    def scan(self) -> Hashable:
        """Equal for the questions that can share one."""
        model, cls = self.layout.plan.model, self.layout.plan.treatment.owner
        read = tuple((a, a.missing, a.has_nulls) for a in model.schema.attributes if a.missing or a.has_nulls)
        return cls, tuple(self.keys.items()), read, model.schema.relationships


@dataclass(frozen=True, eq=False)
class Cells:
    """Arrays have a row for each cell, and their columns are the numbers and then the outcomes."""

    roles: Roles
    keys: pa.Table
    table: exp.Subquery
    """The keys, with each cell's place `cell`, its size `n`, and any count of `unrecorded` rows."""
    sizes: Floats
    centres: Floats
    means: Floats
    """Less the centres."""
    scatter: Floats
    """Sums of products around the cell's own means."""
    cubes: Floats
    """Likewise the first outcome's sum of cubes."""
    least: Floats
    gaps: Floats
    probe: exp.Subquery | None
    """Where there are groupings to test: some rows with them, the keys and the outcomes."""


def roles(layout: Layout, options: Options) -> Roles | None:
    """None unless the question is one that sums can answer."""
    plan, rows, features = layout.plan, layout.rows, layout.covariates
    by = {name: rows[name] for name in trees.numbered("by", len(plan.question.by)) if name in rows}
    described = {*features, *layout.causes, *layout.carriers, *layout.clusters, *by, *_KNOWN_COLUMNS}
    if not (
        plan.treatment.in_graph.randomized
        and plan.route == "adjustment"
        and layout.shared
        and {*rows, *layout.treated} <= described
        and all(_is_constant(each) for each in (rows["complete"], layout.treated["has_past"]))
        and not (plan.within or plan.question.among or plan.question.peers or plan.question.versus)
        and set(plan.question.clauses) <= {"a ratio of totals"}
        and all(each.form in ("number", "label") for each in layout.causes.values())
        and options.estimator == "auto"
        and not options.cluster
        and options.outcome_model is options.treatment_model is None
    ):
        return None
    predictors = [
        each for name, each in features.items() if name not in layout.causes and each.form != "detail"
    ]
    labels = [each for each in predictors if each.form == "label"]
    numbers = [each for each in predictors if each.form != "label"]
    keys = {"raw": layout.treated["raw"], "selected": rows["selected"], **by}
    keys |= {f"stratum{at}": each.value for at, each in enumerate(layout.causes.values())}
    keys |= {f"label{at}": each.value for at, each in enumerate(labels)}
    offered = layout.clusters if options.cluster is None else {}
    clusters = {name: layout.treated[name] for name, each in offered.items() if not each.is_numbering}
    outcomes = [rows[name] for name in TOTALS if name in rows]
    return Roles(layout, keys, labels, numbers, outcomes, clusters) if len(numbers) <= MOST_NUMBERS else None


def scanned(reader: Reader, together: Sequence[Roles], seed: int) -> list[Cells | None]:
    """For questions with one `scan`. None where the cells are too many, or an outcome has gaps or no bounds."""
    first, backend = together[0], reader.backend
    plan, keys = first.layout.plan, list(first.keys)
    model = reduce(Model.asked, (each.layout.plan.question for each in together), plan.model)
    cls = plan.treatment.owner
    if len(level_counts(reader, model, plan.treatment)) > MOST_ARMS:
        return [None] * len(together)
    if len(keys) > 2:
        distinct = trees.select(None, frame(model, cls, first.keys), distinct=True)
        if backend.fetch(distinct.limit(MOST_CELLS + 1, copy=False)).num_rows > MOST_CELLS:
            return [None] * len(together)
    names = {
        value: f"v{at}" for at, value in enumerate(dict.fromkeys(v for r in together for v in _summed(r)))
    }
    rows = frame(model, cls, {**first.keys, **{name: value for value, name in names.items()}})
    probe = _probe(reader, model, together, names, seed)

    def read(wanted: Sequence[int], query: exp.Select, centres: Mapping[str, float]) -> dict[int, Cells]:
        products = [product for at in wanted for product in _products(together[at], names)]
        products += [(name,) for name in query.named_selects if name.startswith("gap ")]
        least = [names[together[at].outcomes[0]] for at in wanted]
        fetched = backend.fetch(cell_sums(query, keys, dict.fromkeys(products), least))
        sums = fetched.sort_by([(key, "ascending") for key in keys]).combine_chunks()
        counts = [name for name in sums.column_names if name in ("n", *unrecorded)]
        table = backend.store(sums.select([*keys, *counts]).append_column("cell", [np.arange(len(sums))]))
        return {at: _cells(together[at], names, sums, table, centres, probe) for at in wanted}

    unrecorded = [names[value] for each in together if (value := each.layout.rows.get("unrecorded"))]
    found = read(range(len(together)), with_nan(rows, names.values()), {})
    if again := [at for at, cells in found.items() if not _is_sound(cells)]:
        # Gaps in a covariate, and values far from zero, need the means first.
        used = dict.fromkeys(names[value] for at in again for value in together[at].values)
        query = trees.select({name: exp.Avg(this=trees.column(name)) for name in used}, rows)
        means = {name: mean or 0.0 for name, mean in backend.fetch(query).to_pylist()[0].items()}
        outcomes = {names[value] for at in again for value in together[at].outcomes}
        found |= read(again, centred(rows, means, [name for name in used if name not in outcomes]), means)
    return [cells if _is_finite(cells) else None for cells in found.values()]


def _is_constant(value: Value) -> bool:
    return isinstance(value, Calc) and not value.arguments


def _summed(question: Roles) -> list[Value]:
    return [*question.values, *filter(None, [question.layout.rows.get("unrecorded")])]


def _products(question: Roles, names: Mapping[Value, str]) -> list[tuple[str, ...]]:
    pairs = combinations_with_replacement([names[value] for value in question.values], 2)
    return [*((names[value],) for value in _summed(question)), *pairs, (names[question.outcomes[0]],) * 3]


def _cells(
    question: Roles,
    names: Mapping[Value, str],
    sums: pa.Table,
    table: exp.Table,
    centres: Mapping[str, float],
    probe: tuple[exp.Table, Mapping[Value, str]] | None,
) -> Cells:
    """A column with gaps that were not filled has NaN for its mean."""
    columns, y = [names[value] for value in question.values], len(question.numbers)
    sizes, kept = floats(sums, "n"), np.asarray(sums.column("selected").to_numpy(), bool)

    def summed(*factors: str) -> Floats:
        return np.where(kept, floats(sums, product_name(factors)), 0.0)

    counts = np.column_stack([floats(sums, f"count {name}") for name in columns])
    filled = [summed(f"gap {n}") if f"gap {n}" in sums.column_names else 0 * sizes for n in columns[:y]]
    with np.errstate(all="ignore"):
        means = np.column_stack([summed(name) for name in columns]) / sizes[:, None]
        means[(counts < sizes[:, None]) & kept[:, None]] = np.nan
        products = np.array([[summed(a, b) for b in columns] for a in columns]).transpose(2, 0, 1)
        scatter = products - sizes[:, None, None] * means[:, :, None] * means[:, None]
        cubes = summed(*[columns[y]] * 3) - 3 * means[:, y] * scatter[:, y, y] - sizes * means[:, y] ** 3
    shown = trees.columns([*question.keys, "cell", "n"])
    if unrecorded := question.layout.rows.get("unrecorded"):
        shown["unrecorded"] = trees.column(names[unrecorded])
    offsets, drawn = np.array([centres.get(name, 0.0) for name in columns]), None
    if probe and question.clusters:
        values = dict(zip(TOTALS, question.outcomes, strict=False)) | dict(question.clusters)
        own = {name: trees.column(probe[1][value]) for name, value in values.items()}
        drawn = exp.Subquery(this=trees.select(trees.columns([*question.keys, "code"]) | own, probe[0]))
    return Cells(
        replace(question, layout=replace(question.layout, rows=dict.fromkeys(shown, question.keys["raw"]))),
        sums.select(list(question.keys)),
        exp.Subquery(this=trees.select(shown, table)),
        sizes,
        offsets,
        means,
        scatter,
        cubes,
        floats(sums, f"least {columns[y]}") + offsets[y],
        np.array(filled).reshape(y, len(sizes)).T,
        drawn,
    )


def _is_finite(cells: Cells) -> bool:
    return bool(np.isfinite(cells.scatter).all() and np.isfinite(cells.cubes).all())


def _is_sound(cells: Cells) -> bool:
    if not _is_finite(cells):
        return False
    mean = np.average(cells.means, axis=0, weights=cells.sizes)
    return bool((np.einsum("cii->i", cells.scatter) >= _LEAST_SPREAD * cells.sizes.sum() * mean**2).all())


def _probe(
    reader: Reader, model: Model, together: Sequence[Roles], names: Mapping[Value, str], seed: int
) -> tuple[exp.Table, Mapping[Value, str]] | None:
    """A bounded sample, in which to test whether the units of any grouping move together."""
    groupings = dict.fromkeys(value for each in together for value in each.clusters.values())
    if not groupings:
        return None
    first, cls = together[0], together[0].layout.plan.treatment.owner
    named = {value: names[value] for each in together if each.clusters for value in each.outcomes}
    named |= {value: f"g{at}" for at, value in enumerate(groupings) if value not in named}
    values = {**first.keys, "code": first.layout.rows["code"], **{n: value for value, n in named.items()}}
    share = min(1.0, _PROBED_ROWS / reader.integrity.size(model, cls))
    drawn = [codes.drawn(trees.column("code"), share, seed)]
    return reader.backend.store(trees.select(None, frame(model, cls, values), where=drawn)), named
