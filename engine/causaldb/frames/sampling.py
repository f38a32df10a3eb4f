"""A bounded sample of a class's stored columns, drawn by their values, with the profile of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import codes, trees
from causaldb.compiler.embedding import label
from causaldb.compiler.scope import frame
from causaldb.compiler.values import ONE, Read, Value, calc
from causaldb.errors import DataError
from causaldb.frames.levels import goes_with
from causaldb.frames.profile import Profile, profile
from causaldb.model.model import Model
from causaldb.model.schema import Attribute, Kind

PROFILED_ROWS = 60_000
_MOST_CELLS = 3_000_000
_FEWEST_ROWS = 10_000
_MOST_HASHED = 16
_THINNINGS, _FEWEST_PARENTS = (1021, 251, 31), 100
"""A long table of child rows is first cut to those of one parent in so many: a prime, which few ids step by."""


class Thinning(NamedTuple):
    link: Attribute
    step: int


@dataclass(frozen=True)
class TableSample:
    size: int
    """Of the whole table."""
    rows: int
    columns: Mapping[Attribute, pa.Array]
    _profiles: dict[Attribute, Profile] = field(default_factory=dict)
    _assigning: dict[tuple[Attribute, Attribute], bool] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return self.rows == self.size

    def in_place(self, backend: Backend, model: Model, cls: str) -> Model:
        """The model with these rows for the whole table of a class."""
        schema, table = (
            model.schema,
            backend.store(pa.table({a.name: values for a, values in self.columns.items()})),
        )
        entities = tuple(replace(e, source=table) if e.name == cls else e for e in schema.entities)
        relationships = tuple(replace(r, source=table) if r.name == cls else r for r in schema.relationships)
        return replace(model, schema=replace(schema, entities=entities, relationships=relationships))

    def profile(self, attribute: Attribute) -> Profile:
        if attribute not in self._profiles:
            self._profiles[attribute] = profile(self.columns[attribute], attribute.kind)
        return self._profiles[attribute]

    def may_assign(self, attribute: Attribute, treatment: Attribute) -> bool:
        """Whether the treatment tends to be the same within a column's values, or within runs of them."""
        if (attribute, treatment) not in self._assigning:
            values, arms = self.columns[attribute], self.columns[treatment]
            is_exact = self.profile(attribute).may_group or attribute.kind in ("integer", "time")
            self._assigning[attribute, treatment] = is_exact and goes_with(values, arms)
        return self._assigning[attribute, treatment]


def stored_attributes(model: Model, cls: str) -> list[Attribute]:
    """The columns of a class's table that hold numbers, labels or times."""
    defined = {rule.effect for rule in model.rules if rule.aggregate}
    return [
        attribute
        for attribute in model.schema.attributes_of(cls)
        if attribute.kind not in (None, "other")
        and not (attribute.latent or attribute.expression or attribute in defined)
    ]


def table_sample(
    backend: Backend,
    model: Model,
    cls: str,
    size: int,
    attributes: Sequence[Attribute],
    thinned: Thinning | None = None,
) -> TableSample:
    """One pass. A column that cannot be read is left out, and fails only the question that needs it.

    Of a `thinned` table, only some parents' rows are hashed.
    """
    step = thinned.step if thinned else 1
    some = [calc(lambda key: (key % step).eq(1), Read(thinned.link))] if thinned else []
    readable = list(attributes)
    while readable:
        values = {f"a{at}": label(attribute) for at, attribute in enumerate(readable)}
        share = max(_FEWEST_ROWS, min(PROFILED_ROWS, _MOST_CELLS // len(values))) / max(size, 1)
        query = frame(model, cls, values | {"code": row_code(model, cls, readable)}, some)
        try:
            rows = (
                _copies(backend, query, share * step) if thinned else drawn_rows(backend, query, size, share)
            )
        except DataError as error:
            if not any(attribute.name == error.column for attribute in readable):
                raise
            readable = [attribute for attribute in readable if attribute.name != error.column]
            continue
        if thinned and len(rows) < size * share / 4:
            return table_sample(backend, model, cls, size, readable)
        columns = (rows.column(name).combine_chunks() for name in values)
        return TableSample(size, len(rows), dict(zip(readable, columns, strict=True)))
    return TableSample(size, 0, {})


def thinning(model: Model, cls: str, size: Callable[[Model, str], int]) -> Thinning | None:
    """For a long table whose rows name one of many parents by a whole number."""
    steps = [step for step in _THINNINGS if size(model, cls) >= step * PROFILED_ROWS]
    links = {link: size(model, parent) for link, parent in _parent_links(model, cls).items() if steps}
    options = (
        Thinning(link, step) for step in steps for link, n in links.items() if n >= step * _FEWEST_PARENTS
    )
    return next(options, None)


def _parent_links(model: Model, cls: str) -> dict[Attribute, str]:
    """A class's whole-number columns that link its rows, each with the entity that it names."""
    named = model.schema.link_columns(cls) if model.schema.is_entity(cls) else {}
    stored = stored_attributes(model, cls)
    return {each: named[each.name] for each in stored if each.name in named and each.kind == "integer"}


def drawn_rows(backend: Backend, query: exp.Select, size: int, share: float) -> pa.Table:
    """About a share of a query's rows, chosen by its column `code` and so whatever their order."""
    if share >= 1:
        return backend.fetch(query)
    code, expected = trees.column("code"), size * share
    drawn = trees.select(None, query, where=[codes.drawn(code, share, 0)])
    rows = backend.fetch(drawn.limit(int(2 * expected), copy=False))
    if pc.count_distinct(rows.column("code")).as_py() > expected / 2 and len(rows) < int(2 * expected):
        return rows
    return _copies(backend, query, share)


def _copies(backend: Backend, query: exp.Select, share: float) -> pa.Table:
    """Equal rows would be drawn all or none. Here each distinct row gets its share of copies instead."""
    code = trees.column("code")
    counted = trees.select({"n": trees.count()}, query, by=trees.columns(query.named_selects))
    chance = trees.double(codes.scattered(code)) / codes.PRIME
    copies = trees.bigint(exp.Floor(this=trees.column("n") * trees.literal(share) + chance))
    shown = trees.columns(query.named_selects) | {"copies": copies}
    rows = backend.fetch(trees.select(shown, counted, where=[copies > 0]))
    return rows.take(np.repeat(np.arange(len(rows)), rows.column("copies").to_numpy()))


def _telling(attributes: Sequence[Attribute]) -> list[Attribute]:
    """The columns likeliest to tell rows apart. Text is slow to hash, so it serves only where nothing else would."""
    ranked = sorted(attributes, key=lambda each: (each.kind != "real", each.kind == "text", each.name))
    return [each for each in ranked if each.kind != "text" or ranked[0].kind != "real"][:_MOST_HASHED]


def row_code(model: Model, cls: str, readable: Sequence[Attribute] | None = None) -> Value:
    """A hash of a row's key and time or, without a key, of its values."""
    declared, stored = model.schema.item_class(cls), readable or stored_attributes(model, cls)
    # A log's readings repeat, and its rows do not: whose each is tells them apart, and spares grouping them all.
    links = _parent_links(model, cls)
    key = [each for each in stored if each.name in declared.key]
    hashed = key or list(dict.fromkeys([*_telling(stored), *links]))
    hashed += [each for each in stored if each.name == declared.time]
    kinds: list[Kind | None] = [attribute.kind for attribute in hashed] or ["integer"]
    parts: list[Value] = [Read(attribute) for attribute in hashed] or [ONE]
    return calc(lambda *values: codes.code(list(zip(values, kinds, strict=True))), *parts)
