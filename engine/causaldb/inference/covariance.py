"""Standard errors from treated units' scores, after Adão, Kolesár and Morales (2019).

The scores are independent if treatments are, given their causes. Groupings in which they are not are clustered on,
crossed ones as in Cameron, Gelbach and Miller (2011).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.joins import pairs
from causaldb.compiler.layout import Layout
from causaldb.compiler.scope import Statement
from causaldb.compiler.trees import column
from causaldb.frames.frame import Floats
from causaldb.inference.dependence import SUSPECT, Grouping, groupings
from causaldb.inference.moments import group_moments, power
from causaldb.plan.plan import Cluster

_MOST_SORTED_LINKS = 5_000_000


@dataclass(frozen=True)
class Variance:
    values: Floats
    degrees: Floats
    driving: float
    """The number of equal units or groups that would make the variance as steady as it is."""
    groupings: tuple[Grouping, ...]
    clustered_by: tuple[str, ...]


def clustered(
    backend: Backend,
    table: trees.Source,
    layout: Layout,
    named: bool,
    scores: int,
    arms: bool,
    offered: Mapping[str, Cluster],
    tied: Sequence[str],
    units: int = 0,
) -> Variance:
    """The variance of each score, with the groupings and networks that the user names or else the data show."""
    chosen = groupings(backend, table, offered, list(layout.clusters) * named, scores, arms, tied, units)
    linked = _networks(backend, table, layout, scores) if not named else {}
    return _combined(backend, table, chosen, scores, linked)


def _combined(
    backend: Backend,
    table: trees.Source,
    chosen: Sequence[Grouping],
    scores: int,
    linked: Mapping[str, Floats],
) -> Variance:
    """`linked` has what each network adds to each score's variance."""
    names = trees.numbered("s", scores)
    powers = {f"{n}_{p}": trees.total(power(column(n), p)) for n in names for p in (2, 4)}
    (row,) = backend.fetch(trees.select(powers | {"n": trees.count()}, table)).to_pylist()
    alone, fourths = (np.array([row[f"{name}_{p}"] for name in names]) for p in (2, 4))
    values, degrees = alone * row["n"] / (row["n"] - 1), _degrees(alone, fourths, row["n"])
    driving = alone[0] ** 2 / (fourths[0] + 1e-300)
    ranked = sorted(chosen, key=lambda grouping: -grouping.moments.extra[1])
    labelled = _labelled(backend, table, ranked, names) if len(ranked) > 1 else table
    used: list[int] = []
    for at, grouping in enumerate(ranked):
        own = grouping.moments
        cells = ({"a": column(f"l{at}"), "b": column(f"l{other}")} for other in used)
        counted = [group_moments(backend, labelled, cell, names).extra for cell in cells]
        adjusted = own.extra[1:] + own.squares[1:] / (own.groups - 1)
        added = np.maximum(adjusted - np.max(counted, axis=0) if counted else adjusted, 0)
        if used and added[0] < 0.05 * values[0]:
            continue
        values = values + added
        # A second grouping makes the variance unsteady only as far as it makes up the variance.
        share = np.minimum(1, 2 * added / (values + 1e-300)) if used else 1.0
        degrees = np.minimum(
            degrees, _degrees(own.squares[1:], own.fourths[1:], own.groups) / (share**2 + 1e-12)
        )
        driving = min(driving, own.squares[1] ** 2 / (own.fourths[1] + 1e-300))
        used.append(at)
    kept = tuple(ranked[at] for at in used)
    if linked:
        values = np.maximum(values, alone + np.max(list(linked.values()), axis=0))
    described = [f"{grouping.name} ({grouping.moments.groups:,})" for grouping in kept]
    return Variance(values, degrees, float(driving), kept, (*described, *linked))


def _networks(backend: Backend, table: trees.Source, layout: Layout, scores: int) -> dict[str, Floats]:
    """What the covariances of linked units add to each score's variance, for the networks in which they are real."""
    key, names, found = layout.key("t"), ["z", *trees.numbered("s", scores)], {}
    heads = trees.numbered("h", len(key))
    joins = [
        trees.join(table, side, matching(end, "e", key, side)) for end, side in ((heads, "a"), (key, "b"))
    ]
    apart = [exp.not_(trees.all_of(matching(heads, "e", key, "e")))]
    products = {
        f"{n}_{p}": trees.total(power(column(n, "a") * column(n, "b"), p)) for n in names for p in (1, 2)
    }

    def sums(edges: exp.Query) -> dict[str, float]:
        query = trees.select(products | {"n": trees.count()}, edges, "e", joins=joins, where=apart)
        return {name: value or 0.0 for name, value in backend.fetch(query).to_pylist()[0].items()}

    for network in layout.plan.networks:
        statement = Statement(layout.plan.model)
        edges = statement.finish(pairs(statement, network, dangling=True))
        edges.set("distinct", None)
        row, both_ways = sums(edges), 2
        # A link may be listed both ways, which doubles its variance.
        if max(row[f"{name}_1"] / np.sqrt(2 * row[f"{name}_2"] + 1e-300) for name in names[:2]) < SUSPECT:
            continue
        # Past the limit, a link that is listed both ways counts double, which errs on the wide side.
        if row["n"] <= _MOST_SORTED_LINKS:
            turned = trees.select(dict(zip([*heads, *key], map(column, [*key, *heads]), strict=True)), edges)
            listed = trees.stacked([trees.select(trees.columns([*heads, *key]), edges), turned])
            row, both_ways = sums(trees.select(None, listed, distinct=True)), 1
        found[f"neighbours in {network.text}"] = both_ways * np.array(
            [row[f"{name}_1"] for name in names[1:]]
        )
    return found


def _degrees(squares: Floats, fourths: Floats, count: int) -> Floats:
    """Satterthwaite's, from how unevenly the variance is spread."""
    spread = np.maximum(fourths - squares**2 / count, 1e-300)
    return np.clip(np.where(squares > 0, 2 * squares**2 / spread, count), min(2, count - 1), count - 1)


def _labelled(
    backend: Backend, table: trees.Source, chosen: Sequence[Grouping], names: Sequence[str]
) -> trees.Source:
    def apply(batch: pa.RecordBatch) -> pa.RecordBatch:
        labels = {f"l{at}": grouping.labels(batch) for at, grouping in enumerate(chosen)}
        return pa.record_batch(labels | {name: batch.column(name) for name in names})

    return backend.transform(trees.select(None, table), apply)
