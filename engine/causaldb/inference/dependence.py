"""The groupings in which treatments move together, given their causes: parents, shared values and blocks of time.

Tables here have `dose`, its residual `z`, the groupings, and scores s0, s1, ...
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.frames.frame import Floats, Integers, floats
from causaldb.inference.moments import Moments, group_moments, group_powers, group_sums
from causaldb.plan.plan import Cluster

FEWEST_UNITS = 10
_ENOUGH_GROUPS = 20
_MOST_BLOCKS = 4096
SUSPECT, _SURE = 2.0, 3.0
"""Z-scores. Clustering where it is not needed costs little, so a suspicion is enough."""


@dataclass(frozen=True)
class Grouping:
    name: str
    column: str
    moments: Moments
    bounds: Floats | None = None
    """For a time, the last value of each block."""

    def labels(self, batch: pa.RecordBatch) -> Integers:
        """A unit with no group is one of its own."""
        values = floats(batch, self.column)
        labels = values if self.bounds is None else np.searchsorted(self.bounds, values)
        return np.where(np.isnan(values), -1 - floats(batch, "code"), labels).astype(np.int64)


def groupings(
    backend: Backend,
    table: trees.Source,
    offered: Mapping[str, Cluster],
    forced: Sequence[str],
    scores: int,
    arms: bool,
    tied: Sequence[str] = (),
    units: int = 0,
) -> list[Grouping]:
    """The groupings in which treatments or scores move together.

    Those in `forced` are always taken, and those in `tied` wherever they have enough groups.
    """
    names, found = ["z", *trees.numbered("s", scores)], []
    for name, cluster in offered.items():
        if cluster.ordered and name not in forced:
            found += _stretches(backend, table, name, cluster, names, arms, units)
            continue
        moments = group_moments(backend, table, {"g": column(name)}, names)
        treatment, score = moments.evidence[0], moments.evidence[1] if scores else 0.0
        if arms and scores and cluster.declared and (treatment > _SURE or name in forced):
            _refuse_few(cluster.name, moments)
        if moments.groups >= _ENOUGH_GROUPS:
            chosen = treatment > SUSPECT or score > _SURE
        else:
            chosen = (
                cluster.declared and treatment > _SURE and (moments.groups >= FEWEST_UNITS or score > _SURE)
            )
        chosen |= name in tied and moments.groups >= FEWEST_UNITS
        if (chosen or name in forced) and moments.groups > 1:
            found.append(Grouping(cluster.name, name, moments))
    # A mere hint, such as runs of an id, is dropped where a declared grouping explains as much.
    explained = max((g.moments.extra[0] for g in found if offered[g.column].declared), default=0.0)
    return [
        grouping
        for grouping in found
        if offered[grouping.column].declared
        or not 0 < grouping.moments.extra[0] < 1.5 * explained
        or not offered[grouping.column].ordered
    ]


def unit_labels(chosen: Sequence[Grouping]) -> Callable[[pa.RecordBatch], Integers]:
    """What is held out together: the coarsest grouping that has enough groups, or else single units."""
    for grouping in sorted(chosen, key=lambda grouping: grouping.moments.groups):
        if grouping.moments.groups >= FEWEST_UNITS:
            return grouping.labels
    return lambda batch: floats(batch, "code").astype(np.int64)


def _refuse_few(name: str, moments: Moments) -> None:
    control, treated, mixed = moments.arms
    if min(control, treated) < FEWEST_UNITS and mixed < moments.groups / 2:
        raise DataError(
            f"The treatment is set for each {name} as a whole, and there are {treated} with it and {control} "
            f"without. An interval needs at least {FEWEST_UNITS} of each, however many rows they have.",
            count=min(control, treated),
        )


def _stretches(
    backend: Backend,
    table: trees.Source,
    name: str,
    cluster: Cluster,
    names: Sequence[str],
    arms: bool,
    units: int,
) -> list[Grouping]:
    """Blocks of time that are doubled in length until neighbouring ones are unrelated, and twice more."""
    value: exp.Expr = column(name)
    if cluster.is_numbering and (width := units // (16 * _MOST_BLOCKS)) > 1:
        value = exp.Ceil(this=value / width) * width  # Spares a sort of every key.
    moments = group_sums(table, {"g": value}, names)
    order = exp.Order(expressions=[exp.Ordered(this=trees.double(column("g")))])
    tile = exp.Window(this=exp.Ntile(this=exp.convert(_MOST_BLOCKS)), order=order)
    tiled = trees.select(trees.columns(moments.named_selects) | {"tile": tile}, moments)
    sums = {part: trees.total(column(part)) for part in moments.named_selects[1:]} | {
        "g": exp.Max(this=column("g"))
    }
    fetched = (
        backend.fetch(trees.select(sums, tiled, by=trees.columns(["tile"]))).sort_by("g").combine_chunks()
    )
    if fetched.num_rows < FEWEST_UNITS:
        return []
    (batch,) = fetched.to_batches()
    finest, bounds, count = group_powers(batch, names), floats(batch, "g"), batch.num_rows
    levels: list[tuple[Grouping, float]] = []
    while not levels or count >= _ENOUGH_GROUPS:
        starts = np.arange(count) * batch.num_rows // count
        blocks = np.add.reduceat(finest, starts, axis=2)
        level = Grouping(cluster.name, name, Moments.of(blocks, len(names)), bounds[starts[1:] - 1])
        beside = blocks[0, 0, 1:] * blocks[0, 0, :-1]
        if levels and arms and min(level.moments.arms[:2]) < FEWEST_UNITS:
            break
        levels.append((level, beside.sum() / np.sqrt(beside @ beside + 1e-300)))
        count = count // 2 if count // 2 >= _ENOUGH_GROUPS or count <= _ENOUGH_GROUPS else _ENOUGH_GROUPS
    base = levels[0][0].moments
    related = [at for at, (_, evidence) in enumerate(levels) if evidence > _SURE]
    if not related and base.evidence[0] < _SURE:
        return []
    if arms and min(base.arms[:2]) < FEWEST_UNITS:
        if cluster.declared and len(names) > 1:
            _refuse_few(f"value of {cluster.attributes[0].name}", base)
        return []
    last = related[-1] if related else -1
    while last + 1 < len(levels) and levels[last + 1][1] > SUSPECT / 2:
        last += 1
    if arms and not cluster.declared and np.count_nonzero(np.diff(finest[3, 1] > 0)) <= 2:
        return []  # The rows were numbered arm by arm, which says nothing of how treatment was given.
    return [levels[min(last + 2 if last >= 0 else 0, len(levels) - 1)][0]]
