"""The groupings in which treatments move together, given their causes: parents, shared values and blocks of time.

Tables here have a `code`, `dose`, its residual `z`, the groupings, and scores s0, s1, ...
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.frames.frame import Floats, Integers, floats, integers
from causaldb.inference.moments import Moments, group_moments, group_powers, group_sums
from causaldb.model.schema import Hint
from causaldb.plan.plan import Cluster

FEWEST_UNITS = 10
_ENOUGH_GROUPS = 20
_MOST_BLOCKS = 4096
_SHORT_SERIES = 256
"""Up to so many units, blocks of a time that the model does not name widen an interval by a fifth where none is needed,
so the scores must call for them too. In a longer series, faint correlations that no test shows can add up."""
SUSPECT, _SURE = 2.0, 3.0
"""Z-scores. Clustering where it is not needed costs little, so a suspicion is enough."""


@dataclass(frozen=True)
class Dependence:
    """How the units in a table of scores may go together."""

    backend: Backend
    units: str
    """What they are, such as the name of their class."""
    offered: Mapping[str, Cluster] = field(default_factory=dict)
    """The groupings to test, by column."""
    key: tuple[str, ...] = ()
    """The columns that identify a unit. Only networks and stacked tables need them."""
    networks: Mapping[str, exp.Query] = field(default_factory=dict)
    """Links from one unit (h0, ...) to another (t0, ...)."""
    forced: Sequence[str] = ()
    """The groupings that are taken without a test."""
    tied: Sequence[str] = ()
    """Likewise, wherever they have enough groups."""
    arms: bool = True
    """Whether the dose is 0 or 1, so that too few clusters in an arm can be refused."""
    size: int = 0

    @property
    def columns(self) -> list[str]:
        """What a table of scores must have besides them."""
        return list(dict.fromkeys([*self.key, *self.offered, "code", "dose", "z"]))


@dataclass(frozen=True, eq=False)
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


def groupings(dependence: Dependence, table: trees.Source, scores: int) -> list[list[Grouping]]:
    """The groupings in which treatments or the first score move together. Then, for each further score, those with
    any in which it does."""
    names, offered, arms = ["z", *trees.numbered("s", scores)], dependence.offered, dependence.arms
    found: list[dict[str, Grouping]] = [{} for _ in range(max(scores, 1))]
    for name, cluster in offered.items():
        is_forced = name in dependence.forced
        if cluster.ordered and not is_forced:
            levels = _blocks(dependence, table, name, names)
            stretch = _treatment_stretch(levels, cluster, arms, refuses=scores > 0)
            needs_scores = scores and not cluster.declared and 0 < dependence.size <= _SHORT_SERIES
            if stretch and (not needs_scores or _scores_persist(levels)):
                found[0][name] = stretch
            for at in range(1, scores) if cluster.declared else ():
                own = _stretch(levels, at + 1)
                if own and (not stretch or own.moments.groups < stretch.moments.groups):
                    found[at][name] = own
            continue
        moments = group_moments(dependence.backend, table, {"g": column(name)}, names)
        treatment, score = moments.evidence[0], moments.evidence[1] if scores else 0.0
        is_unit, is_item = cluster.declared or cluster.hint == "treatment", cluster.hint == "items"
        if arms and scores and (is_item or (is_unit and (treatment > _SURE or is_forced))):
            _refuse_few(cluster.name, moments, cluster.hint)
        if moments.groups >= _ENOUGH_GROUPS:
            # A column that goes with the treatment may also modify its effect, which ties no scores together.
            chosen = treatment > SUSPECT or (score > _SURE and cluster.hint != "treatment")
        else:
            chosen = is_unit and treatment > _SURE and (moments.groups >= FEWEST_UNITS or score > _SURE)
        chosen |= (is_item or name in dependence.tied) and moments.groups >= FEWEST_UNITS
        chosen |= cluster.hint == "few clusters"
        grouping = Grouping(cluster.name, name, moments)
        if (chosen or is_forced) and moments.groups > 1:
            found[0][name] = grouping
        if moments.groups >= (FEWEST_UNITS if cluster.declared else _ENOUGH_GROUPS):
            for at in (at for at in range(1, scores) if moments.evidence[at + 1] > _SURE):
                found[at][name] = grouping
    # A mere hint, such as runs of an id, is dropped where a declared grouping explains as much.
    explained = max(
        (g.moments.extra[0] for name, g in found[0].items() if offered[name].declared), default=0.0
    )
    first = {
        name: grouping
        for name, grouping in found[0].items()
        if offered[name].declared
        or not 0 < grouping.moments.extra[0] < 1.5 * explained
        or not offered[name].ordered
    }
    return [list((first | further).values()) for further in [{}, *found[1:]]]


def unit_labels(
    chosen: Sequence[Grouping], sample: pa.RecordBatch | None = None
) -> Callable[[pa.RecordBatch], Integers]:
    """What is held out together: the coarsest grouping that has enough groups, or else single units.

    With a `sample`, a group goes by its members' least code, and not by how its own label is spelled.
    """
    for grouping in sorted(chosen, key=lambda grouping: grouping.moments.groups):
        if grouping.moments.groups >= FEWEST_UNITS:
            if sample is None or grouping.bounds is not None:
                return grouping.labels
            labels, codes = grouping.labels(sample), integers(sample, "code")
            order = np.lexsort((codes, labels))
            seen, first = np.unique(labels[order], return_index=True)
            return partial(_renamed, grouping, seen, codes[order][first])
    return lambda batch: floats(batch, "code").astype(np.int64)


def _renamed(grouping: Grouping, seen: Integers, names: Integers, batch: pa.RecordBatch) -> Integers:
    labels = grouping.labels(batch)
    at = np.minimum(np.searchsorted(seen, labels), len(seen) - 1)
    return np.where(seen[at] == labels, names[at], labels)


def _refuse_few(name: str, moments: Moments, hint: Hint | None = None) -> None:
    control, treated, mixed = moments.arms
    if min(control, treated) < FEWEST_UNITS and mixed < moments.groups / 2:
        advice = {
            "treatment": f" If {name} only follows from the treatment, say so in a rule, or pass cluster=[].",
            "items": f" For a synthetic control, declare an entity with KEY {name} and a TIME, and give it a LATENT "
            "that is STABLE in place of the two columns.",
        }
        raise DataError(
            f"The treatment is set for each {name} as a whole, and there are {treated} with it and {control} "
            f"without. An interval needs at least {FEWEST_UNITS} of each, however many rows they have."
            + advice.get(hint or "", ""),
            count=min(control, treated),
        )


@dataclass(frozen=True)
class _Level:
    """Blocks of time of one length."""

    grouping: Grouping
    serial: Floats
    """For `z` and each score: the z-score of the correlation between neighbouring blocks."""
    switches: int
    """How often a block with treated units is next to one without."""


def _blocks(dependence: Dependence, table: trees.Source, name: str, names: Sequence[str]) -> list[_Level]:
    """From the shortest blocks, each twice as long as those before."""
    cluster = dependence.offered[name]
    value: exp.Expr = column(name)
    if cluster.is_numbering and (width := dependence.size // (16 * _MOST_BLOCKS)) > 1:
        value = exp.Ceil(this=value / width) * width  # Spares a sort of every key.
    ends = {"least": exp.Min, "most": exp.Max}
    moments = group_sums(table, {"g": value}, names).select(
        *(pick(this=column("dose")).as_(end, quoted=True) for end, pick in ends.items())
    )
    order = exp.Order(expressions=[exp.Ordered(this=trees.double(column("g")))])
    tile = exp.Window(this=exp.Ntile(this=exp.convert(_MOST_BLOCKS)), order=order)
    tiled = trees.select(trees.columns(moments.named_selects) | {"tile": tile}, moments)
    sums = {part: trees.total(column(part)) for part in moments.named_selects[1:]}
    sums |= {"g": exp.Max(this=column("g"))} | {end: pick(this=column(end)) for end, pick in ends.items()}
    query = trees.select(sums, tiled, by=trees.columns(["tile"]))
    fetched = dependence.backend.fetch(query).sort_by("g").combine_chunks()
    if fetched.num_rows < FEWEST_UNITS:
        return []
    (batch,) = fetched.to_batches()
    if _follows_dose(cluster, floats(batch, "least"), floats(batch, "most")):
        return []
    finest, bounds, count = group_powers(batch, names), floats(batch, "g"), batch.num_rows
    levels: list[_Level] = []
    while not levels or count >= _ENOUGH_GROUPS:
        starts = np.arange(count) * batch.num_rows // count
        blocks = np.add.reduceat(finest, starts, axis=2)
        grouping = Grouping(cluster.name, name, Moments.of(blocks, len(names)), bounds[starts[1:] - 1])
        beside = blocks[0, :, 1:] * blocks[0, :, :-1]
        if levels and dependence.arms and min(grouping.moments.arms[:2]) < FEWEST_UNITS:
            break
        serial = beside.sum(axis=1) / np.sqrt((beside * beside).sum(axis=1) + 1e-300)
        levels.append(_Level(grouping, serial, int(np.count_nonzero(np.diff(blocks[3, 1] > 0)))))
        count = count // 2 if count // 2 >= _ENOUGH_GROUPS or count <= _ENOUGH_GROUPS else _ENOUGH_GROUPS
    return levels


def _follows_dose(cluster: Cluster, least: Floats, most: Floats) -> bool:
    """Whether a column only restates the treatment, or numbers rows that were sorted by it, and so is no time.

    The dose then only rises, or only falls, from block to block. So may a price over the weeks, but that stays level
    for several at a stretch.
    """
    if cluster.declared or cluster.attributes[0].kind == "time":
        return False
    is_sorted = (most[:-1] <= least[1:]).all() or (least[:-1] >= most[1:]).all()
    return bool(is_sorted and np.mean(np.diff(least) != 0) > 0.5)


def _stretch(levels: Sequence[_Level], series: int) -> Grouping | None:
    """Blocks that are doubled in length until neighbouring ones are unrelated in a series, and twice more."""
    related = [at for at, level in enumerate(levels) if level.serial[series] > _SURE]
    if not levels or (not related and levels[0].grouping.moments.evidence[series] < _SURE):
        return None
    last = related[-1] if related else -1
    while last + 1 < len(levels) and levels[last + 1].serial[series] > SUSPECT / 2:
        last += 1
    return levels[min(last + 2 if last >= 0 else 0, len(levels) - 1)].grouping


def _scores_persist(levels: Sequence[_Level]) -> bool:
    """The test of `_stretch` for the first score, at a suspicion."""
    return bool(max(levels[0].grouping.moments.evidence[1], *(level.serial[1] for level in levels)) > SUSPECT)


def _treatment_stretch(
    levels: Sequence[_Level], cluster: Cluster, arms: bool, refuses: bool
) -> Grouping | None:
    stretch = _stretch(levels, 0)
    if stretch is None or not arms:
        return stretch
    shortest = levels[0].grouping.moments
    if min(shortest.arms[:2]) < FEWEST_UNITS:
        if cluster.declared and refuses:
            _refuse_few(f"value of {cluster.attributes[0].name}", shortest)
        return None
    # Rows that were numbered arm by arm say nothing of how treatment was given.
    return stretch if cluster.declared or levels[0].switches > 2 else None
