"""What a pattern reaches in a simulated database, found by the same SQL that answers questions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends import open_source
from causaldb.compiler import frame, pairs, trees
from causaldb.compiler.values import Field, identity
from causaldb.errors import DataError, ModelError
from causaldb.lifted.influence import conditioned_on
from causaldb.model import Attribute, Entity, Model, Pattern, Relationship, Schema
from causaldb.model.expressions import table
from causaldb.simulation.skeleton import Indices, Items

MAX_PAIRS = 100_000_000
_ITEM, _STEP = "#item", "#step"


@dataclass(frozen=True)
class Reach:
    """Head i reaches `tails[starts[i]:starts[i + 1]]`."""

    starts: Indices
    tails: Indices

    @classmethod
    def of(cls, size: int, heads: Indices, tails: Indices) -> "Reach":
        starts = np.concatenate([[0], np.cumsum(np.bincount(heads, minlength=size))])
        return cls(starts, tails[np.lexsort((tails, heads))])

    def expand(self, heads: Indices) -> tuple[Indices, Indices]:
        """Each item that these heads reach, with the place in `heads` of the one that reaches it."""
        counts = self.starts[heads + 1] - self.starts[heads]
        _check_size(int(counts.sum()))
        owners = np.repeat(np.arange(len(heads)), counts)
        within = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        return owners, self.tails[self.starts[heads][owners] + within]

    def keeping(self, kept: np.typing.NDArray[np.bool_]) -> "Reach":
        """Without the tails that `kept` marks false."""
        held = kept[self.tails]
        return Reach(np.concatenate([[0], np.cumsum(held)])[self.starts], self.tails[held])


def _check_size(count: int) -> None:
    if count > MAX_PAIRS:
        raise ModelError(
            f"The rules link more than {MAX_PAIRS:,} pairs of items, which is the simulation's limit. "
            "Use smaller groups, or send the effect through an aggregate of the group."
        )


def tested(pattern: Pattern) -> list[tuple[Attribute, int]]:
    """The attributes that a pattern's conditions read, with their lags."""
    return list(dict.fromkeys((read, pattern.items[at].lag) for at, read in conditioned_on(pattern)))


def fetch(tables: Mapping[str, pa.Table], query: exp.Query, purpose: str) -> pa.Table:
    backend = open_source(tables)
    try:
        return backend.fetch(query)
    except DataError as error:
        raise ModelError(
            f"{purpose} fails on the simulated values: {error}\nSay what the attributes hold, with `labels`, "
            "`binary` or `equations`."
        ) from None
    finally:
        backend.close()


def follow(
    schema: Schema, items: Mapping[str, Items], pattern: Pattern, column: Callable[[Attribute], pa.Array]
) -> Reach:
    size = len(items[pattern.head_class])
    if len(pattern.items) == 1 and not pattern.conditions:
        return Reach(np.arange(size + 1), np.arange(size))
    read = list(dict.fromkeys(attribute for attribute, _ in tested(pattern)))
    tables = {}
    for cls in {item.cls for item in pattern.items}:
        held = items[cls]
        columns = {_ITEM: np.arange(len(held))} | {f"#{role}": keys for role, keys in enumerate(held.keys.T)}
        columns |= {} if held.steps is None else {_STEP: held.steps}
        tables[cls] = pa.table(columns | {each.name: column(each) for each in read if each.owner == cls})
    numbered = [Attribute(cls, _ITEM) for cls in tables]
    model = Model(replace(_numbered(schema), attributes=(*numbered, *read)))
    joins, outputs = [], {}
    for end, cls in (("h", pattern.head_class), ("t", pattern.tail_class)):
        who = {f"{end}{at}": value for at, value in enumerate(identity(model.schema, cls))}
        on = trees.equal(trees.columns(who, "s").values(), trees.columns(who, end).values())
        joins.append(trees.join(frame(model, cls, who | {_ITEM: Field(_ITEM)}), end, on))
        outputs[end] = trees.column(_ITEM, end)
    query = trees.select(outputs, pairs(model, pattern), joins=joins, distinct=True).limit(MAX_PAIRS + 1)
    linked = fetch(tables, query, pattern.text)
    _check_size(len(linked))
    return Reach.of(size, linked["h"].to_numpy(), linked["t"].to_numpy())


def _numbered(schema: Schema) -> Schema:
    """The classes as `follow` stores them: a table each, keyed by the items' numbers."""
    step = exp.Literal.number(1)
    entities = [Entity(e.name, table(e.name), ("#0",), e.time and _STEP, step) for e in schema.entities]
    relationships = [
        Relationship(
            each.name,
            tuple(replace(p, columns=(f"#{role}",)) for role, p in enumerate(each.participants)),
            table(each.name),
            each.symmetric,
            each.time and _STEP,
        )
        for each in schema.relationships
    ]
    return Schema(tuple(entities), tuple(relationships))
