"""The units of one perspective: a bounded sample in memory, whose variables are fetched once, and passes over all."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.numerals import refuse_numbers_as_text
from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import is_label, label
from causaldb.compiler.scope import frame
from causaldb.compiler.values import Read, Value, aggregates, calc, identity, number
from causaldb.errors import ModelError
from causaldb.frames.frame import Floats, numbers
from causaldb.frames.reader import MAX_SHARES, Reader
from causaldb.frames.sampling import PROFILED_ROWS, drawn_rows
from causaldb.independence.embedding import Variable, columns
from causaldb.independence.features import MAX_LABELS, Cells, Embedded, cells_of, commonest
from causaldb.learn.encoding import distinguishable, finite
from causaldb.model import Attribute, Model, Pattern
from causaldb.plan.route import is_to_one

_COLUMNS_AT_ONCE = 200


def coded(parts: Iterable[exp.Expr]) -> exp.Expr:
    """One number for a key of any types, or NULL."""
    parts = list(parts)
    return trees.when(trees.all_of(map(trees.is_known, parts)), codes.code([(part, None) for part in parts]))


def code_of(parts: Sequence[Value]) -> Value:
    return calc(lambda *each: coded(each), *parts)


def sampled_column(reader: Reader, model: Model, attribute: Attribute) -> pa.Array:
    """A stored column's values in the reader's sample. A computed value, or a time's seconds, is drawn apart."""
    sample = reader.sample(model, attribute.owner)
    if attribute in sample.columns and attribute.kind != "time":
        return sample.columns[attribute]
    value = label(attribute) if is_label(attribute) else number(Read(attribute), attribute)
    values = {"value": value, "code": code_of(identity(model.schema, attribute.owner))}
    query, share = frame(model, attribute.owner, values), PROFILED_ROWS / max(sample.size, 1)
    return drawn_rows(reader.backend, query, sample.size, share)["value"].combine_chunks()


class Units:
    """For use within one job of the reader. With `among`, only the units for which those values are known."""

    def __init__(
        self, reader: Reader, model: Model, cls: str, most: int, seed: int, among: Sequence[Value] = ()
    ) -> None:
        self.reader, self.model, self.cls, self.most, self.seed = reader, model, cls, most, seed
        reader.integrity.check(model, [cls], [])
        self._identity = identity(model.schema, cls)
        self._where = [calc(trees.is_known, value) for value in among]
        self.total = reader.integrity.size(model, cls)
        if among:
            count = trees.select(
                {"n": trees.count()}, frame(model, cls, {"k": self._identity[0]}, self._where)
            )
            self.total = reader.backend.fetch(count)["n"][0].as_py()
        self.is_sample = self.total > most
        self._drawn = list(self._where)
        if self.is_sample:
            self._drawn.append(calc(lambda code: codes.drawn(code, most / self.total, seed), self._code))
        self._embedded: dict[Variable, Embedded] = {}
        self._columns: dict[Variable, dict[str, Value]] = {}
        self._moments: dict[Attribute, tuple[float, float]] = {}
        self._vetted: set[Attribute] = set()
        self._bounded: set[Attribute] = set()
        self._order: pa.Array | None = None

    @cached_property
    def _code(self) -> Value:
        return code_of(self._identity)

    def __contains__(self, variable: Variable) -> bool:
        return variable in self._embedded

    def fetch(self, values: Sequence[Value]) -> list[pa.Array]:
        """Values of the units in memory, in an order that depends on their keys alone."""
        keys = dict(zip(trees.numbered("k", len(self._identity)), self._identity, strict=True))
        named = {value: f"v{at}" for at, value in enumerate(dict.fromkeys(values))}
        outputs = keys | {name: value for value, name in named.items()}
        if self._order is None:
            outputs["code"] = self._code
        table = self.reader.backend.fetch(frame(self.model, self.cls, outputs, self._drawn))
        by_key = pc.sort_indices(table, [(name, "ascending") for name in keys])
        if self._order is None:
            # Keys sort differently as text and as numbers, and codes do not.
            self._order = pc.sort_indices(table["code"].take(by_key))
        table = table.select(list(named.values())).take(by_key.take(self._order))
        return [table[named[value]].combine_chunks() for value in values]

    def only(self, query: exp.Select, name: str, wanted: Floats) -> exp.Select:
        """The rows of a query whose column `name` holds one of some codes."""
        table = self.reader.backend.store(pa.table({"code": pa.array(wanted.astype(np.int64))}))
        joins = [trees.join(table, "w", [trees.column("code", "w").eq(trees.column(name, "s"))])]
        return trees.select(trees.columns(query.named_selects, "s"), query, joins=joins)

    def embed(self, variables: Sequence[Variable]) -> list[Embedded]:
        waiting: list[Variable] = []
        for variable in dict.fromkeys(variables):
            if variable not in self._embedded:
                waiting.append(variable)
                if sum(len(self.columns(each)) for each in waiting) > _COLUMNS_AT_ONCE:
                    self._embed(waiting)
                    waiting = []
        if waiting:
            self._embed(waiting)
        return [self._embedded[variable] for variable in variables]

    def grouping(self, name: str, key: Value) -> Embedded:
        """A unit's group, as a label to condition on. Units in no group make one more."""
        variable = Variable(self.cls, (), None, key=key, name=name)
        self._columns.setdefault(variable, {"label": calc(lambda code: trees.coalesce(code, -1), key)})
        return self.embed([variable])[0]

    def columns(self, variable: Variable) -> dict[str, Value]:
        if variable not in self._columns:
            model, attribute = self.model, variable.attribute
            self._vet(variable)
            labels: Sequence[object] = ()
            if attribute and not is_to_one(model.schema, variable.route):
                if is_label(attribute):
                    labels = self.reader.labels(model)(attribute)
                elif attribute not in self._moments:
                    self._moments[attribute] = self._measure(attribute)
            moments = self._moments.get(attribute, (0.0, 1.0)) if attribute else (0.0, 1.0)
            parts = columns(model.schema, variable, labels, moments, self.seed)
            patterns = self._patterns(parts)
            self.reader.integrity.check(model, [], [*variable.route, *patterns])
            for pattern in patterns:
                self.reader.integrity.refuse_explosion(model, (pattern,))
            self._columns[variable] = parts
        return self._columns[variable]

    def refuse_costly(self, variable: Variable, most: int) -> None:
        """Counts the rows that a variable's joins would go through, without making them."""
        for pattern in self._patterns(self.columns(variable)):
            self.reader.integrity.refuse_explosion(self.model, (pattern,), most)

    def _patterns(self, values: Mapping[str, Value]) -> list[Pattern]:
        return list(
            dict.fromkeys(over.pattern for value in values.values() for over in aggregates(self.model, value))
        )

    def total_of(self, embedded: Sequence[Embedded], summarise: Callable[[list[Cells]], Floats]) -> Floats:
        """The sum of what `summarise` makes of each batch of all the units."""
        wanted = [self.columns(each.variable) for each in embedded]
        named = {
            value: f"v{at}" for at, value in enumerate(dict.fromkeys(v for c in wanted for v in c.values()))
        }
        layout = [
            ({part: named[value] for part, value in parts.items()}, each.labels)
            for parts, each in zip(wanted, embedded, strict=True)
        ]

        def read(batch: pa.RecordBatch) -> Floats:
            return summarise(
                [
                    cells_of({part: batch[name] for part, name in names.items()}, labels)
                    for names, labels in layout
                ]
            )

        query = frame(self.model, self.cls, {name: value for value, name in named.items()}, self._where)
        total = self.reader.backend.reduce(query, read, lambda first, second: first + second)
        assert total is not None
        return total

    def _embed(self, variables: Sequence[Variable]) -> None:
        fetched = iter(self.fetch([value for each in variables for value in self.columns(each).values()]))
        for variable in variables:
            arrays = {part: next(fetched) for part in self.columns(variable)}
            labels = commonest(arrays["label"]) if "label" in arrays else None
            cells = cells_of(arrays, labels)
            self._embedded[variable] = Embedded(
                variable,
                cells,
                labels,
                min(int(cells.present.sum()), self._items(variable)),
                self.seed,
                self._moments.get(variable.attribute, (0.0, 1.0)) if variable.attribute else (0.0, 1.0),
                coarse=cells.values.shape[1] >= MAX_SHARES if labels is None else len(labels) > MAX_LABELS,
            )

    def _items(self, variable: Variable) -> int:
        sizes = [self.total]
        for hop in (*variable.route, *variable.counted):
            if not is_to_one(self.model.schema, (hop,)):
                break
            sizes.append(self.reader.integrity.size(self.model, hop.tail_class))
        return min(sizes)

    def _vet(self, variable: Variable) -> None:
        attribute = variable.attribute
        if attribute is None or attribute in self._vetted:
            return
        if attribute.latent:
            raise ModelError(f"{attribute} is latent, so it has no values to test.")
        if attribute.kind == "other":
            raise ModelError(
                f"{attribute} is not a number, a label or a time. Compute one from it with ATTRIBUTE."
            )
        refuse_numbers_as_text(self.reader.backend, self.model.schema, [attribute])
        self.refuse_extremes(attribute)
        self._vetted.add(attribute)

    def refuse_extremes(self, attribute: Attribute) -> None:
        """Numbers whose squares overflow or vanish would pass for missing or constant, and so go untested."""
        if attribute.kind != "real" or is_label(attribute) or attribute in self._bounded:
            return
        values = numbers(sampled_column(self.reader, self.model, attribute))
        known = pa.record_batch({"known": values[np.isfinite(values)]})
        distinguishable(finite(known, "known", str(attribute)), str(attribute))
        self._bounded.add(attribute)

    def _measure(self, attribute: Attribute) -> tuple[float, float]:
        values = numbers(sampled_column(self.reader, self.model, attribute))
        known = np.sort(values[np.isfinite(values)])  # Sums must not follow the order of the rows.
        return (float(known.mean()), float(known.std()) or 1.0) if len(known) else (0.0, 1.0)
