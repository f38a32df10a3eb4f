"""What the data say before any test: which columns are copies or functions of others, and which come later."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.compiler.embedding import is_label, label
from causaldb.compiler.values import follow
from causaldb.frames.frame import Floats, numbers
from causaldb.frames.reader import Reader
from causaldb.independence.features import MAX_LABELS
from causaldb.independence.interface import Indices, Mask
from causaldb.independence.units import Units
from causaldb.model import Attribute, Model
from causaldb.plan.clusters import parents

Ends = tuple[Attribute, Attribute]
"""A cause and its effect."""

_EXCEPTIONS = 30
"""A pattern without exception counts where chance would have made this many."""
_SCREENED = 256
_COMPARED_UNITS = 2_000
_ROUNDING = 1e-4
"""A sum or product leaves at most this share of its variance unexplained, as when it is stored rounded."""


@dataclass
class Facts:
    copies: dict[Attribute, Attribute] = field(default_factory=dict)
    """Each copy, with the column that stands for it."""
    definitions: dict[Attribute, tuple[Attribute, ...]] = field(default_factory=dict)
    """Each column that is a function of others of its item, with those."""
    barred: set[Ends] = field(default_factory=set)
    tied: set[Ends] = field(default_factory=set)
    """Both ways round, each column that has a copy, with what defines that copy."""
    later: set[Ends] = field(default_factory=set)
    """The barred pairs in which the cause is dated after the effect."""

    @property
    def notes(self) -> list[str]:
        copies = "; ".join(f"{copy} repeats {original}" for copy, original in sorted(self.copies.items()))
        defined = "; ".join(f"{b} of {', '.join(map(str, a))}" for b, a in sorted(self.definitions.items()))
        return [f"Copies are left out: {copies}."] * bool(copies) + [
            f"These columns are functions of others, and are taken to be defined by them: {defined}."
        ] * bool(defined)


def facts_of(
    reader: Reader, model: Model, among: Collection[Attribute], kept: Collection[Attribute]
) -> Facts:
    """About the attributes `among` the others. One that is `kept` is never dropped as a copy."""
    facts, schema = Facts(), model.schema
    for cls in dict.fromkeys(attribute.owner for attribute in among):
        columns = reader.sample(model, cls).columns
        # Of two columns that could each stand for the other, the earlier in this order does.
        order = sorted(columns, key=lambda a: (a not in kept, a not in among, columns[a].null_count))
        if len(order) < 2 or len(columns[order[0]]) < 2 * _EXCEPTIONS:
            continue
        ranks = np.array([_ranks(columns[attribute]) for attribute in order])
        above = set(parents(schema, cls).values()) - {cls}
        finer = [a for a in among if a not in columns and a.owner not in {cls, *above}]
        _functions(facts, order, ranks, among, kept, finer)
        free = [a for a in order if a in among and a not in {*facts.copies, *facts.definitions}]
        _formulas(facts, {a: numbers(columns[a]) for a in free if not is_label(a) and a.kind != "time"})
        facts.later.update(_later(columns, [a for a in among if a.owner == cls]))
    for child, parent in _copied_from_parents(reader, model, among):
        copy, original = (parent, child) if child in kept else (child, parent)
        if copy not in kept:
            facts.copies.setdefault(copy, original)
    for copy, original in facts.copies.items():
        for part in facts.definitions.get(copy, ()):
            facts.tied.update(permutations((original, part), 2))
    facts.definitions = {
        b: a for b, a in facts.definitions.items() if facts.copies.keys().isdisjoint({b, *a})
    }
    facts.barred |= facts.later | facts.tied
    return facts


def _ranks(column: pa.Array) -> Floats:
    """Dense ranks from 1, with NaN for what is missing."""
    missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return np.where(missing, np.nan, pc.rank(column, tiebreaker="dense").to_numpy())


def _functions(
    facts: Facts,
    order: Sequence[Attribute],
    ranks: Floats,
    among: Collection[Attribute],
    kept: Collection[Attribute],
    finer: Sequence[Attribute],
) -> None:
    """Columns that follow from one other: as its copy, as a band of it, or by being constant in its groups."""
    sizes = np.nan_to_num(np.fmax.reduce(ranks, axis=1))
    follows, bands = np.zeros((2, len(order), len(order)), dtype=bool)
    for at in np.flatnonzero(sizes > 1).tolist():
        follows[at], bands[at] = _following(ranks, at)
    for i, j in np.argwhere(follows | bands)[
        np.argsort(sizes[np.nonzero(follows | bands)[0]], kind="stable")
    ]:
        a, b = order[i], order[j]
        if b not in among or i == j:
            continue
        is_band = bands[i, j] and not is_label(a) and (follows[i, j] or not is_label(b))
        is_mutual = (bands if is_band else follows)[j, i]
        if is_mutual and (is_band or (is_label(a) and is_label(b))):
            if i < j and a in among and b not in kept:
                facts.copies.setdefault(b, a)
        elif a in among and (is_band or (is_label(a) and sizes[i] <= MAX_LABELS and follows[i, j])):
            facts.definitions.setdefault(b, (a,))
        if follows[i, j] and not (follows[j, i] and is_label(b)):
            # What is the same throughout a group has no cause that varies within it.
            varying = [c for k, c in enumerate(order) if k != i and not follows[i, k]]
            facts.barred.update((c, b) for c in (*varying, *finer) if c != b)


def _following(ranks: Floats, at: int) -> tuple[Mask, Mask]:
    """Which columns are constant wherever one is, and which are monotone functions of it."""
    rows = np.argsort(ranks[at], kind="stable")[: np.count_nonzero(~np.isnan(ranks[at]))]
    follows, bands = np.zeros((2, len(ranks)), dtype=bool)
    # Neighbours at intervals rule most columns out, before any is read in full.
    near: Indices = np.linspace(0, len(rows) - 2, min(_SCREENED, len(rows) - 1), dtype=int)
    steps = np.diff(ranks[:, rows[np.unique([near, near + 1])]], axis=1)
    tied = steps[at] == 0
    is_monotone = ~(steps > 0).any(axis=1) | ~(steps < 0).any(axis=1)
    for other in np.flatnonzero(
        ~(np.abs(steps[:, tied]) > 0).any(axis=1) & (is_monotone | _has_ties(ranks[at]))
    ):
        pairs = ranks[[at, int(other)]][:, rows[~np.isnan(ranks[other, rows])]]
        mine, theirs = np.diff(pairs, axis=1)
        if len(mine) < _EXCEPTIONS or theirs[mine == 0].any():
            continue
        differing = 1 - ((np.bincount(pairs[1].astype(int)) / pairs.shape[1]) ** 2).sum()
        follows[other] = np.count_nonzero(mine == 0) * differing >= _EXCEPTIONS
        bands[other] = len(mine) * differing >= _EXCEPTIONS and (theirs.min() >= 0 or theirs.max() <= 0)
    return follows, bands


def _has_ties(ranks: Floats) -> bool:
    return bool(np.count_nonzero(~np.isnan(ranks)) - np.nanmax(ranks) >= _EXCEPTIONS)


def _formulas(facts: Facts, columns: Mapping[Attribute, Floats]) -> None:
    """Weighted sums, and products of powers. Of a formula's columns the one that varies most is its result."""
    filled = {a: v for a, v in columns.items() if np.isfinite(v).mean() > 0.5}
    for scaled in filled, {a: np.log(v) for a, v in filled.items() if np.nanmin(v) > 0}:
        names = [a for a in scaled if a not in facts.definitions]
        values = np.array([scaled[a] for a in names]).reshape(len(names), -1 if names else 0)
        values = values[:, np.isfinite(values).all(axis=0)]
        if values.shape[1] < len(names) + _EXCEPTIONS:
            continue
        with np.errstate(all="ignore"):
            correlations = np.atleast_2d(np.corrcoef(values))
        # A few far values can make columns all but collinear, so a formula must hold for the bulk.
        free = [at for at in range(len(names)) if np.isfinite(correlations[at, at]) and _is_tame(values[at])]
        results = []
        while len(free) > 2:
            variances, vectors = np.linalg.eigh(correlations[np.ix_(free, free)])
            if variances[0] > _ROUNDING:
                break
            loads = np.abs(vectors[:, 0]).round(6)
            results.append(free.pop(int(np.argmax(loads))))
        for at in results:
            weights = np.linalg.lstsq(correlations[np.ix_(free, free)], correlations[free, at])[0]
            if len(parts := [names[k] for k, w in zip(free, weights, strict=True) if w**2 > _ROUNDING]) > 1:
                facts.definitions[names[at]] = tuple(parts)


def _is_tame(values: Floats) -> bool:
    return bool(values.std() < 10 * np.abs(values - np.median(values)).mean())


def _later(columns: Mapping[Attribute, pa.Array], own: Sequence[Attribute]) -> Iterator[Ends]:
    """The pairs in which the first is dated after the second on some rows, and before it on none."""
    named = {attribute.name: column for attribute, column in columns.items()}
    dates = {a: name for a in own if (name := a.dated or (a.name if a.kind == "time" else None)) in named}
    for late, early in permutations(dates, 2):
        first, second = named[dates[early]], named[dates[late]]
        if all(test(first.type) == test(second.type) for test in (pa.types.is_temporal, pa.types.is_time)):
            if (
                first.type != second.type
                and pa.types.is_temporal(first.type)
                and not pa.types.is_time(first.type)
            ):
                first, second = first.cast(pa.date32()), second.cast(pa.date32())
            after, before = (pc.sum(test(second, first)).as_py() or 0 for test in (pc.greater, pc.less))
            if after >= _EXCEPTIONS and not before:
                yield late, early


def _copied_from_parents(reader: Reader, model: Model, among: Collection[Attribute]) -> Iterator[Ends]:
    """Each column that equals one of its item's parent, with that one."""
    schema = model.schema
    for cls in dict.fromkeys(attribute.owner for attribute in among):
        own = [a for a in among if a in reader.sample(model, cls).columns]
        inherited = [
            (route, a)
            for route, parent in parents(schema, cls).items()
            for a in among
            if parent != cls and a.owner == parent and not a.expression and a.kind != "time"
            if any(_may_repeat(reader, model, child, a) for child in own)
        ]
        if not inherited:
            continue
        reader.integrity.check(model, [cls], [hop for route, _ in inherited for hop in route])
        values = [*map(label, own), *(follow(schema, route, label(a)) for route, a in inherited)]
        fetched = Units(reader, model, cls, _COMPARED_UNITS, 0).fetch(values)
        for child, mine in zip(own, fetched, strict=False):
            for (_, parent), theirs in zip(inherited, fetched[len(own) :], strict=True):
                if (
                    _may_repeat(reader, model, child, parent)
                    and pc.all(same := pc.equal(mine, theirs)).as_py()
                ):
                    counts = pc.value_counts(mine.filter(same)).field("counts").to_numpy()
                    if counts.sum() - counts.max(initial=0) >= _EXCEPTIONS:
                        yield child, parent


def _may_repeat(reader: Reader, model: Model, child: Attribute, parent: Attribute) -> bool:
    """Whether their kinds agree, and most of the child's values are among the parent's."""
    mine, theirs = (reader.sample(model, a.owner).columns.get(a) for a in (child, parent))
    if mine is None or theirs is None or child.kind != parent.kind:
        return False
    if not reader.sample(model, parent.owner).is_whole:
        return True
    first = mine.drop_null()[:_SCREENED]
    return bool(pc.all(pc.is_in(first, theirs.cast(first.type, safe=False))).as_py())
