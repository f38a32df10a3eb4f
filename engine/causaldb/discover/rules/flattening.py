"""Candidate causes as columns over the units of their perspective. Each path is followed once, for all the
attributes at its end, and every test shares the result."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import is_label
from causaldb.compiler.scope import frame
from causaldb.compiler.values import STEP, Field, Value, follow
from causaldb.discover.rules.candidates import times
from causaldb.errors import DataError
from causaldb.frames.frame import Floats, numbers
from causaldb.frames.linear import standard
from causaldb.frames.reader import Reader
from causaldb.independence.dependence import UnitDependence
from causaldb.independence.embedding import Variable, columns, finite_number, size
from causaldb.independence.features import MAX_LABELS, cells_of, commonest
from causaldb.independence.interface import Indices, Mask
from causaldb.independence.sharing import Sharing
from causaldb.independence.units import Units
from causaldb.model import Model, Pattern
from causaldb.plan.route import Route, follows_keys, is_to_one, links, step_back

MAX_JOINED_ROWS = 200_000_000
_ROWS_AT_ONCE = 2_000_000
_PATHS_AT_ONCE = 8
_LABELS = 30
_RARE = 5
_CURVED_ITEMS = 50
"""With fewer items behind a condition, its curves would leave nothing to test."""


@dataclass(frozen=True, eq=False)
class Column:
    """A relational variable. Each block has a row for each unit, is centred, and is zero where there is no value."""

    variable: Variable
    linear: Floats
    """The value, the mean of a set, or shares of labels. No columns if it does not vary."""
    present: Mask
    known: Mask
    """An empty set is a value like any other."""
    sizes: Floats
    has_curves: bool
    ranks: Floats | None = None
    """Of a single label among the commonest, where `linear` has no room for them all."""

    def rarer(self, rows: Indices) -> Floats:
        """Indicators of the labels that `linear` leaves out. A condition that lacked them would still confound."""
        if self.ranks is None:
            return np.empty((len(rows), 0))
        ranks = self.ranks[rows]
        return np.equal(ranks[:, None], np.unique(ranks[(ranks >= _LABELS) & (ranks < MAX_LABELS)])).astype(
            float
        )

    @cached_property
    def total(self) -> Floats:
        """The sum of a set of numbers, where that is not just its mean again."""
        varies = self.linear.shape[1] == 1 and np.ptp(self.sizes[self.present]) > 0
        return standard(self.linear * self.sizes[:, None]) if varies else self.linear[:, :0]

    @cached_property
    def curves(self) -> Floats:
        z = self.linear * self.present.mean() ** 0.5
        shapes = [np.sqrt(1 + z * z), np.tanh(1.5 * z), np.exp(-z * z)] if self.has_curves else []
        return standard(np.hstack([self.total, *shapes]), self.present)

    @cached_property
    def presence(self) -> Floats:
        return standard(self.present[:, None].astype(float))

    @cached_property
    def lagged(self) -> bool:
        return any(item.lag for hop in self.variable.route for item in hop.items)

    def copies(self, other: "Column") -> bool:
        """Whether the other has the same values, up to scale, wherever this one has any."""
        mine, theirs = (standard(each.linear[self.present]) for each in (self, other))
        return mine.shape == theirs.shape and np.allclose(mine, theirs)


class Flattened:
    """At most about `most` units of one class, in a seeded random order. For use within one job of the reader."""

    def __init__(self, reader: Reader, model: Model, cls: str, most: int, lags: int, seed: int) -> None:
        self._units = Units(reader, model, cls, most, seed)
        self._lags = lags if model.schema.is_timed(cls) else 0
        self.cls, self.columns = cls, dict[Variable, Column]()
        self.times = times(model.schema)
        self.skipped: dict[Route, str] = {}
        self._degrees: dict[Pattern, float] = {}
        self.rows, self.fetched, share = self._chosen()
        self.total = self._units.total if self._units.is_sample else self.fetched
        self.weight = share * self.total / self.fetched if self.fetched else 1.0
        """How many of the class's items each unit stands for."""
        self.ways: list[Sharing] = UnitDependence(self._units).groupings()

    def column(self, variable: Variable) -> Column:
        if variable not in self.columns:
            self.flatten([variable])
        return self.columns[variable]

    def flatten(self, variables: Iterable[Variable], watch: Callable[[], None] | None = None) -> None:
        """`watch` is called after each query."""
        by_route: dict[Route, list[Variable]] = defaultdict(list)
        for variable in dict.fromkeys(variables):
            by_route[variable.route].append(variable)
        self._units.reader.integrity.check(
            self._units.model, [], [hop for route in by_route for hop in route]
        )
        batches: list[list[list[Variable]]] = [[]]
        load = 0.0
        for route, some in by_route.items():
            rows = self._joined_rows(route)
            if len(batches[-1]) == _PATHS_AT_ONCE or load + rows > _ROWS_AT_ONCE:
                batches.append([])
                load = 0.0
            batches[-1].append(some)
            load += rows
        for batch in filter(None, batches):
            wanted = {variable: self._values(variable) for some in batch for variable in some}
            values = [value for parts in wanted.values() for value in parts.values()]
            arrays = iter(self._units.fetch(values) if values else ())
            for variable, parts in wanted.items():
                fetched = {part: next(arrays).take(self.rows) for part in parts}
                self.columns[variable] = self._column(variable, fetched)
            if watch:
                watch()

    def _chosen(self) -> tuple[np.ndarray, int, float]:
        """The units to test, how many were fetched, and how many units each stands for.

        The first steps are left out, since their past is unrecorded rather than empty. So are those after an
        item's gap or late start, unless most are.
        """
        schema = self._units.model.schema
        values = [Field(STEP) if schema.is_timed(self.cls) else size(schema, ())]
        if schema.is_entity(self.cls):
            values += [size(schema, step_back(self.cls, lag + 1)) for lag in range(self._lags)]
        steps, *pasts = map(numbers, self._units.fetch(values))
        late = steps >= np.nanmin(steps, initial=np.inf) + self._lags
        whole = np.logical_and.reduce([late, *(past > 0 for past in pasts)])
        rows = np.flatnonzero(whole if 2 * whole.sum() > late.sum() else late)
        share = late.sum() / len(rows) if len(rows) else 1.0
        return np.random.default_rng(self._units.seed).permutation(rows), len(steps), float(share)

    def _joined_rows(self, route: Route) -> float:
        """An upper bound. A route that really joins too many rows is noted in `skipped`."""
        units, schema = self._units, self._units.model.schema
        chain = [link for hop in route for link in links(schema, hop)]
        tables = max((units.reader.integrity.size(units.model, hop.tail_class) for hop in chain), default=0)
        bound = max(tables, units.total * prod(map(self._degree, chain)))
        if bound > MAX_JOINED_ROWS:
            try:
                units.refuse_costly(Variable(self.cls, (), None, route), MAX_JOINED_ROWS)
            except DataError as error:
                self.skipped[route] = f"It would join {error.count or 0:,} rows."
                return 0.0
        return bound

    def _degree(self, link: Pattern) -> float:
        model = self._units.model
        if is_to_one(model.schema, (link,)):
            return 1.0
        if link not in self._degrees:
            sizes = frame(model, link.head_class, {"n": size(model.schema, (link,))})
            query = trees.select({"n": exp.Max(this=trees.column("n"))}, sizes)
            self._degrees[link] = self._units.reader.backend.fetch(query)["n"][0].as_py() or 0.0
        return self._degrees[link]

    def _values(self, variable: Variable) -> dict[str, Value]:
        model, attribute, route = self._units.model, variable.attribute, variable.route
        if attribute is None or attribute.latent or attribute.kind == "other" or route in self.skipped:
            return {}
        values = {"size": size(model.schema, route)}
        if not is_label(attribute):
            self._units.refuse_extremes(attribute)
            return values | {"value 0": follow(model.schema, route, finite_number(attribute))}
        labels = () if is_to_one(model.schema, route) else self._units.reader.labels(model)(attribute)
        return columns(model.schema, variable, labels, (0.0, 1.0), 0) | values

    def _column(self, variable: Variable, arrays: dict[str, pa.Array]) -> Column:
        count, model = len(self.rows), self._units.model
        if not arrays or not count or variable.attribute is None:
            nowhere = np.zeros(count, dtype=bool)
            return Column(variable, np.empty((count, 0)), nowhere, ~nowhere, np.zeros(count), False)
        labels = commonest(arrays["label"]) if "label" in arrays else None
        cells = cells_of(arrays, labels)
        values, present, sizes = cells.values, cells.present, np.nan_to_num(np.asarray(cells.size))
        if labels is not None:
            values = np.equal(values, np.arange(min(len(labels), _LABELS))).astype(float)
        if is_label(variable.attribute):
            # The commonest label is the reference, and rare ones fall in with it.
            values = values[:, 1:][:, (values[:, 1:] > 0).sum(axis=0) >= _RARE]
        linear = standard(values, present)
        # A foreign key that names no row hides a value, and does not show that there is none.
        known = present | ((sizes == 0) & (not follows_keys(model.schema, variable.route)))
        items = self._units.reader.integrity.size(model, variable.attribute.owner)
        has_curves = (
            linear.shape[1] == 1 and items >= _CURVED_ITEMS and len(np.unique(linear[present].round(9))) > 2
        )
        ranks = cells.values[:, 0] if labels is not None and len(labels) > _LABELS else None
        return Column(variable, linear, present, known, sizes, bool(has_curves), ranks)


def structure_of(columns: Sequence[Column]) -> list[Floats]:
    """How many items each path reaches, and whether it reaches any."""
    sizes = {column.variable.route: column.sizes[:, None] for column in columns if column.variable.route}
    blocks = (standard(each) for n in sizes.values() for each in (n, (n > 0).astype(float)))
    return [block for block in blocks if block.shape[1]]
