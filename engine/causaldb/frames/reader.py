"""Reads the tables that a layout describes, and remembers what is costly for as long as the data stay the same."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.backends.numerals import refuse_numbers_as_text
from causaldb.backends.threads import one_blas_thread
from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import Labels, is_label, label
from causaldb.compiler.layout import Layout, is_numbered
from causaldb.compiler.scope import Statement, Stored, frame
from causaldb.compiler.values import Value, aggregates, identity
from causaldb.compiler.weights import Weights, listing
from causaldb.errors import DataError
from causaldb.frames.frame import RARE_LABEL_ROWS
from causaldb.frames.integrity import Integrity
from causaldb.frames.links import Dangling
from causaldb.frames.sampling import TableSample, Thinning, stored_attributes, table_sample, thinning
from causaldb.frames.sets import LastListed, can_be_listed, with_statistics
from causaldb.model.model import Model
from causaldb.model.schema import Attribute
from causaldb.plan.plan import Plan
from causaldb.plan.route import Route, is_to_one

MAX_SHARES, MAX_CONFOUNDING_SHARES = 30, 200
"""A set of labels is embedded as the shares of this many of the commonest."""
_WORTH_KEEPING = 100_000
"""Aggregates are kept where they read at least this many rows, and several for each item."""
_MOST_KEPT_CELLS = 50_000_000
_FEW_ITEMS = 1_000_000
"""Aggregates for so many fit in the least memory limit."""
_CODES_COUNTED = 20_000


@dataclass(frozen=True, eq=False)
class Tables:
    layout: Layout
    treated: trees.Source
    rows: trees.Source
    units: trees.Source | None
    listed: tuple[trees.Source, ...]
    """The weights of each kind of peer."""
    members: trees.Source | None
    drawn: trees.Source | None = None
    """The `raw` treatment, `selected` and `code` of a long table's profiled rows, which spare passes over it."""
    at_least: int = 0
    """A number that the selected rows are all but sure to reach, or zero."""

    def select(self, table: trees.Source, where: Sequence[exp.Expr] = ()) -> exp.Select:
        """The columns of `rows` or `units`, for those that the question selects."""
        names = self.layout.units if table is self.units else self.layout.rows
        return trees.select(trees.columns(names), table, where=[trees.column("selected"), *where])


class Reader:
    """Serves one model, and the questions asked of it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.integrity = Integrity(backend)
        self._version: Hashable | None = None
        self._labels: dict[Attribute, pa.Table] = {}
        self._values: dict[tuple[str, Value], tuple[exp.Table, str]] = {}
        self._labelled: set[Attribute] = set()
        self._samples: dict[tuple[str, Thinning | None, frozenset[str]], TableSample] = {}
        self._sets = LastListed()
        self._readings: dict[Attribute, object] = {}
        self._recalled: dict[exp.Query, list[dict[str, Any]]] = {}
        self._cells = 0
        self._depth = 0

    @contextmanager
    def job(self) -> Iterator[None]:
        """Within one job the data are taken to stand still, even where the back end cannot vouch for it."""
        with self.backend.workspace(), one_blas_thread:
            if not self._depth:
                version = self.backend.version()
                if version is None or version != self._version:
                    self._forget()
                self._version = version
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self._sets = LastListed()
                if not self._depth and self._version is None:
                    self._forget()

    def recall(self, query: exp.Query) -> list[dict[str, Any]]:
        """The few rows of a query on the user's tables, fetched once."""
        if query not in self._recalled:
            self._recalled[query] = self.backend.fetch(query).to_pylist()
        return self._recalled[query]

    def sample(self, model: Model, cls: str, wanted: Iterable[Attribute] | None = None) -> TableSample:
        """Some rows of a class's stored columns, or of the `wanted` ones, and so their profiles."""
        attributes, size = stored_attributes(model, cls), self.integrity.size(model, cls)
        names = frozenset(each.name for each in (attributes if wanted is None else wanted))
        thinned = None if wanted is None else thinning(model, cls, self.integrity.size)
        held = next((key for key in self._samples if key[:2] == (cls, thinned) and names <= key[2]), None)
        if held is None:
            key = model.schema.item_class(cls).key
            read = [each for each in attributes if each.name in names or each.name in key]
            self._samples[cls, thinned, names] = table_sample(self.backend, model, cls, size, read, thinned)
        return self._samples[held or (cls, thinned, names)]

    def read_as(self, attributes: Iterable[Attribute]) -> None:
        """Forgets what was computed while any of these attributes was read in another way."""
        readings = {each: (each.missing, each.has_nulls) for each in attributes}
        if any(self._readings.get(each) != reading for each, reading in readings.items()):
            self._labels.clear()
            self._sets = LastListed()
            self._forget_values()
        self._readings |= readings

    def labels(self, model: Model, confounding: Container[Attribute] = ()) -> Labels:
        def commonest(attribute: Attribute) -> list[object]:
            most = MAX_CONFOUNDING_SHARES if attribute in confounding else MAX_SHARES
            return list(self._counted(model, attribute).column("label").to_pylist()[:most])

        return commonest

    def shares(self, plan: Plan) -> Labels:
        """A confounder gets a share for each label if a few hold nearly all its rows. A history of codes does not."""
        few = [each for each in _confounding_sets(plan) if self._has_few_labels(plan.model, each)]
        return self.labels(plan.model, few)

    def screened(self, plan: Plan, embedding: str) -> Plan:
        """The plan with the codes and thresholds of its sets that the data call for."""
        histories = [each for each in _confounding_sets(plan) if not self._has_few_labels(plan.model, each)]
        if embedding != "auto" and not histories:
            return plan
        found = with_statistics(self.backend, plan, histories, self.integrity.size, self.kept, self._sets)
        if embedding == "auto":
            return found
        # A plain embedding has no way of its own to hold thousands of codes.
        causes, covariates = (
            tuple(c if c.attribute in histories else replace(c, statistics=()) for c in each)
            for each in (found.causes, found.covariates)
        )
        return replace(plan, causes=causes, covariates=covariates)

    def rare_labels(self, model: Model, attribute: Attribute) -> list[object]:
        counted = self._counted(model, attribute).to_pylist()
        return [row["label"] for row in counted if row["n"] < RARE_LABEL_ROWS]

    def check_labels(self, plan: Plan) -> None:
        """Refuses numbers stored as text, and a history of codes from which none can be chosen."""
        texts = {c.attribute for c in plan.covariates if c.attribute and c.role != "selection"}
        texts = (texts | {plan.outcome, *[plan.treatment] * (plan.question.levels is None)}) - self._labelled
        refuse_numbers_as_text(self.backend, plan.model.schema, texts)
        self._labelled |= texts
        for cause in plan.causes:
            attribute = cause.attribute
            if (
                attribute in _confounding_sets(plan)
                and attribute is not None
                and not can_be_listed(plan.model, cause, self.integrity.size)
                and not self._has_few_labels(plan.model, attribute)
            ):
                raise DataError(
                    f"{attribute} is a confounder with too many labels to adjust for through groups or sets of "
                    f"sets: over 5% of its rows lie outside the {MAX_CONFOUNDING_SHARES} commonest. Group them "
                    "with ATTRIBUTE, or name those that matter in conditions.",
                    column=attribute.name,
                )

    def _has_few_labels(self, model: Model, attribute: Attribute) -> bool:
        counted = self._counted(model, attribute).to_pydict()
        return not counted["n"] or sum(counted["n"]) >= 0.95 * counted["all"][0]

    def _counted(self, model: Model, attribute: Attribute) -> pa.Table:
        if attribute not in self._labels:
            value, n = trees.column("label"), trees.column("n")
            every = frame(model, attribute.owner, {"label": label(attribute)})
            counts = trees.select(
                {"n": trees.count()}, every, where=[trees.is_known(value)], by={"label": value}
            )
            query = trees.select(
                {"label": value, "n": n, "all": trees.double(exp.Window(this=exp.Sum(this=n.copy())))}, counts
            )
            ranked = query.order_by(exp.Ordered(this=n.copy(), desc=True), value).limit(
                MAX_CONFOUNDING_SHARES
            )
            self._labels[attribute] = self.backend.fetch(ranked)
        return self._labels[attribute]

    def check(self, plan: Plan) -> None:
        counted = {plan.question.response.owner, plan.treatment.owner}
        self.integrity.check(plan.model, counted, plan.patterns)

    def check_links(self, plan: Plan) -> list[Dangling]:
        """The links that fail. Refuses where a set would silently lose rows, or a lag would reach across a hole."""
        self.integrity.check_steps(plan.model, plan.patterns)
        found = self.integrity.dangling(plan.model, plan.patterns)
        for each in found:
            each.refuse_near_matches(plan.patterns)
        return found

    def check_size(self, model: Model, values: Iterable[Value], weights: Iterable[Weights] = ()) -> None:
        routes: list[Route] = [(over.pattern,) for value in values for over in aggregates(model, value)]
        for route in dict.fromkeys([*routes, *(found.rest for found in weights if found.rest)]):
            self.integrity.refuse_explosion(model, route)

    def prepare(self, layouts: Sequence[Layout], stored: Stored | None = None) -> None:
        """Computes the aggregates of long tables that any of the layouts needs, reading each table once."""
        wanted: dict[str, dict[Value, Model]] = {}
        for layout in layouts:
            model, plan = layout.plan.model, layout.plan
            for cls, values in ((plan.treatment.owner, layout.treated), (plan.outcome.owner, layout.rows)):
                for value in values.values():
                    if (cls, value) not in self._values and self._is_costly(model, cls, value):
                        wanted.setdefault(cls, {})[value] = model
        for cls, found in wanted.items():
            rules = dict.fromkeys(rule for model in found.values() for rule in model.rules)
            model = replace(next(iter(found.values())), rules=tuple(rules))
            self._keep(model, cls, list(found), stored)

    def kept(self, model: Model, cls: str, values: Sequence[Value]) -> Stored:
        wanted = [
            each for each in values if (cls, each) not in self._values and self._is_costly(model, cls, each)
        ]
        self._keep(model, cls, list(dict.fromkeys(wanted)))
        return Stored(self._values)

    def _keep(self, model: Model, cls: str, values: Sequence[Value], stored: Stored | None = None) -> None:
        size = self.integrity.size(model, cls)
        cells = size * len(values)
        if not 0 < cells <= _MOST_KEPT_CELLS:
            return
        if self._cells + cells > _MOST_KEPT_CELLS:
            self._forget_values()
        outputs = {f"k{at}": part for at, part in enumerate(identity(model.schema, cls))}
        outputs |= {f"v{at}": value for at, value in enumerate(values)}
        known = Stored(self._values, stored.pairs if stored else {})
        table = self.backend.store(frame(model, cls, outputs, stored=known), size <= _FEW_ITEMS)
        self.backend.keep(table)
        self._values |= {(cls, value): (table, f"v{at}") for at, value in enumerate(values)}
        self._cells += cells

    def tables(self, layout: Layout) -> Tables:
        plan = layout.plan
        listed = tuple(self._listed(plan.model, found) for found in layout.peers)
        pairs = {
            (w.rest[0], w.stepped): table
            for w, table in zip(layout.peers, listed, strict=True)
            if len(w.rest) == 1
        }
        self.prepare([layout], Stored(pairs=pairs))
        stored = Stored(self._values, pairs)
        if plan.own == ():
            values = {**layout.rows, **layout.treated}
            drawn, at_least, are_distinct = self._previewed(plan, values)
            rows = treated = self._frame(plan.model, plan.outcome.owner, values, stored, are_distinct)
            if layout.rollup is None:
                return Tables(layout, treated, rows, None, listed, None, drawn, at_least)
        else:
            treated = self._frame(plan.model, plan.treatment.owner, layout.treated, stored)
            rows = self._frame(plan.model, plan.outcome.owner, layout.rows, stored)
        if layout.rollup is None:
            return Tables(layout, treated, rows, None, listed, None)
        units = self._frame(plan.model, plan.question.response.owner, layout.units, stored)
        return Tables(layout, treated, rows, units, listed, self._listed(plan.model, layout.rollup))

    def _previewed(self, plan: Plan, values: Mapping[str, Value]) -> tuple[trees.Source | None, int, bool]:
        """From a flat table's profiled rows: some of its columns, a floor on the selected rows, and whether their
        codes are nearly all different."""
        model, cls = plan.model, plan.outcome.owner
        held = [each for key, each in self._samples.items() if key[:2] == (cls, None) and each.rows]
        sample = max(held, key=lambda each: len(each.columns), default=None)
        if "code" not in values:
            return None, 0, False
        shown = {name: values[name] for name in ("raw", "selected", "code") if name in values}
        if (
            sample is None
            or len(sample.columns) < len(stored_attributes(model, cls))
            or "t0" in values
            or len(shown) < 3
        ):
            return None, 0, False
        query = frame(sample.in_place(self.backend, model, cls), cls, shown)
        if not _is_plain(query) or any(a.kind == "other" for a in model.schema.attributes_of(cls)):
            return None, 0, False
        rows = self.backend.fetch(query)
        share, kept = sample.rows / sample.size, pc.sum(rows.column("selected")).as_py() or 0
        at_least = (
            sample.size
            if kept == len(rows) and not plan.question.selections
            else (kept - 5 * kept**0.5) / share
        )
        # A pair of equal rows is in the sample as often as the share squared, and a few hashes meet by chance.
        repeats = len(rows) - pc.count_distinct(rows.column("code")).as_py()
        return (
            self.backend.store(rows),
            max(int(at_least), 0),
            repeats <= 0.1 * share * len(rows) + 5 * (share < 1),
        )

    def _listed(self, model: Model, weights: Weights) -> trees.Source:
        statement = Statement(model)
        query = statement.finish(listing(statement, weights))
        # Sums by group are finished as adjacent rows go by. In any other order, all the pairs would be spilled.
        heads = trees.columns(trees.numbered("h", len(weights.group))).values()
        if not weights.are_equal:
            return self.backend.store(query.order_by(*heads, copy=False))
        ends = trees.columns(name for name in query.named_selects if name != "w")
        table = self.backend.store(trees.select(ends, query).order_by(*heads, copy=False))
        return exp.Subquery(this=trees.select(ends | {"w": trees.literal(1.0)}, table))

    def _frame(
        self, model: Model, cls: str, values: Mapping[str, Value], stored: Stored, are_distinct: bool = False
    ) -> trees.Source:
        query = frame(model, cls, values, stored=stored)
        table: trees.Source = exp.Subquery(this=query) if _is_plain(query) else self.backend.store(query)
        if are_distinct or "code" not in values or "t0" in values or not is_numbered(model.schema, cls):
            return table
        code, size = trees.column("code"), self.integrity.size(model, cls)
        share = min(1.0, _CODES_COUNTED / size)
        distinct = {"n": trees.count(exp.Distinct(expressions=[code]))}
        counted = self.backend.fetch(trees.select(distinct, table, where=[codes.drawn(code, share, 0)]))
        if counted[0][0].as_py() > 0.9 * size * share:
            return table
        # Rows without a key are coded by their values. Equal rows must not all fall in one fold or sample.
        order = exp.Order(
            expressions=[exp.Ordered(this=trees.column(name)) for name in values if name != "code"]
        )
        copy = exp.Window(this=exp.RowNumber(), partition_by=[code], order=order)
        return self.backend.store(
            trees.select(trees.columns(values) | {"code": codes.shifted(code, copy)}, table)
        )

    def _is_costly(self, model: Model, cls: str, value: Value) -> bool:
        read = [over.pattern.tail_class for over in aggregates(model, value)]
        if not read or is_numbered(model.schema, cls):
            return False
        longest = max(self.integrity.size(model, name) for name in read)
        return longest >= max(_WORTH_KEEPING, 3 * self.integrity.size(model, cls))

    def _forget(self) -> None:
        self.integrity = Integrity(self.backend)
        self._labels.clear()
        self._labelled.clear()
        self._samples.clear()
        self._recalled.clear()
        self._forget_values()

    def _forget_values(self) -> None:
        for table in {table for table, _ in self._values.values()}:
            self.backend.drop(table)
        self._values, self._cells = {}, 0


def _is_plain(query: exp.Select) -> bool:
    return not query.args.get("joins") and isinstance(query.args["from_"].this, exp.Table)


def _confounding_sets(plan: Plan) -> list[Attribute]:
    """The categories whose values in a set of items cause the treatment."""
    sets = [cause.attribute for cause in plan.causes if not is_to_one(plan.model.schema, cause.route)]
    return [attribute for attribute in sets if attribute and is_label(attribute)]
