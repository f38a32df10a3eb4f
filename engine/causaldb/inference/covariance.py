"""The covariance of estimates from treated units' scores, after Adão, Kolesár and Morales (2019).

The scores are independent if treatments are, given their causes. Groupings in which they are not are clustered on,
crossed ones as in Cameron, Gelbach and Miller (2011).
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.trees import column
from causaldb.frames.frame import Floats, Integers, floats, integers
from causaldb.inference.dependence import SUSPECT, Dependence, Grouping, groupings, unit_labels
from causaldb.inference.influence import Influence, Scores
from causaldb.inference.moments import power

_MOST_SORTED_LINKS = 5_000_000
_SCREENED_UNITS = 500_000
"""A network is first tested on the links from so many. With ten links each, they show 4% more variance."""
_NEGLIGIBLE = 0.05
"""A further grouping that adds less than this share to the variance is dropped."""


@dataclass(frozen=True)
class Covariance:
    vcov: Floats
    degrees: Floats
    skews: Floats
    driving: float = np.inf
    """The number of equal units or groups that would make the first variance as steady as it is."""
    groupings: tuple[Grouping, ...] = ()
    clustered_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Powers:
    """Sums, over units or clusters, of the products of the terms' scores."""

    count: int
    products: Floats
    cubes: Floats
    fourths: Floats

    def __add__(self, other: "_Powers") -> "_Powers":
        return _Powers(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def squares(self) -> Floats:
        return np.diag(self.products)

    @property
    def skews(self) -> Floats:
        return self.cubes / np.maximum(self.squares, 1e-300)

    @property
    def degrees(self) -> Floats:
        """Satterthwaite's. What varies with the estimate itself is left to `Tails`, and not counted twice."""
        spread = self.fourths - self.squares**2 / self.count - self.cubes * self.skews
        unsteadiness = np.maximum(spread / np.maximum(2 * self.squares**2, 1e-300), 1 / self.count)
        return np.clip(1 / unsteadiness, min(2, self.count - 1), self.count - 1)

    @property
    def driving(self) -> float:
        return float(self.squares[0] ** 2 / (self.fourths[0] + 1e-300))


def by_units(influence: Influence) -> dict[str, tuple[Scores, Floats]]:
    """For each kind of unit, one table of its scores, and the terms' derivatives in that table's columns."""
    alike: dict[str, dict[Scores, Floats]] = {}
    for errors, jacobian in influence.jacobians.items():
        if isinstance(errors, Scores):
            alike.setdefault(errors.dependence.units, {})[errors] = jacobian
    return {units: (_joined(list(each)), np.hstack(list(each.values()))) for units, each in alike.items()}


def covariance(scores: Scores, jacobian: Floats, probes: Sequence[int]) -> Covariance:
    """`probes` are the terms whose own scores are tested for dependence. The others follow the first."""
    dependence = scores.dependence
    selections = groupings(dependence, _projected(scores, jacobian[list(probes)]), len(probes))
    chosen = list(dict.fromkeys(grouping for selection in selections for grouping in selection))
    table, labels = _labelled(scores, chosen)

    @cache
    def powers(*crossed: Grouping) -> _Powers:
        names = trees.numbered("s", scores.width)
        by = {f"g{at}": labels[grouping] for at, grouping in enumerate(crossed)}
        outputs = {name: trees.total(column(name)) for name in names} if by else trees.columns(names)
        query = trees.select(outputs, table, by=by)
        summed: _Powers | None = dependence.backend.reduce(query, partial(_powers, jacobian), operator.add)
        assert summed is not None
        return summed

    def combined(selection: Sequence[Grouping], term: int) -> tuple[Covariance, _Powers]:
        alone = leading = powers()
        variances = alone.squares * alone.count / (alone.count - 1)
        degrees, driving, used = alone.degrees, alone.driving, list[Grouping]()
        for grouping in sorted(selection, key=lambda grouping: -powers(grouping).squares[term]):
            own = powers(grouping)
            counted = [powers(grouping, other).squares for other in used] or [alone.squares]
            added = np.maximum(own.squares * own.count / (own.count - 1) - np.max(counted, axis=0), 0)
            if used and added[term] < _NEGLIGIBLE * variances[term]:
                continue
            variances = variances + added
            # A second grouping makes the variance unsteady only as far as it makes up the variance.
            share = np.minimum(1, 2 * added / (variances + 1e-300)) if used else 1.0
            degrees = np.minimum(degrees, own.degrees / (share**2 + 1e-12))
            driving, leading = min(driving, own.driving), leading if used else own
            used.append(grouping)
        names = tuple(f"{grouping.name} ({grouping.moments.groups:,})" for grouping in used)
        return Covariance(np.diag(variances), degrees, leading.skews, driving, tuple(used), names), leading

    first, leading = combined(selections[0], 0)
    variances, degrees, skews = np.diag(first.vcov).copy(), first.degrees.copy(), first.skews.copy()
    for term, selection in zip(probes[1:], selections[1:], strict=True):
        own, _ = combined(selection, term)
        variances[term], degrees[term], skews[term] = own.vcov[term, term], own.degrees[term], own.skews[term]
    linked = (
        _networks(dependence, _projected(scores, jacobian), len(jacobian), probes)
        if dependence.networks
        else {}
    )
    for added in linked.values():
        variances = np.maximum(variances, powers().squares + added)
    scale = np.sqrt(variances / np.maximum(leading.squares, 1e-300))
    vcov = leading.products * scale * scale[:, None]
    np.fill_diagonal(vcov, variances)
    named = (*first.clustered_by, *(name for name, added in linked.items() if added[0]))
    return replace(first, vcov=vcov, degrees=degrees, skews=skews, clustered_by=named)


def cross_products(
    parts: Sequence[Influence], errors: Floats, chosen: Mapping[str, Sequence[Grouping]]
) -> Floats:
    """Of many single estimates, through the units and clusters that they share. `errors` stand in for the rest."""
    total, sources = np.zeros((len(parts), len(parts))), [by_units(part) for part in parts]
    for units, clusters in chosen.items():
        found = {at: source[units] for at, source in enumerate(sources) if units in source}
        offered = [scores.dependence.offered for scores, _ in found.values()]
        # A part with fewer labels may have had no need of the whole's strata, and then does not know them.
        shared = [
            g for g in clusters if all(g.column in o and o[g.column] == offered[0][g.column] for o in offered)
        ]
        if not found or not (shared or any(scores.dependence.key for scores, _ in found.values())):
            continue
        needed = trees.columns(["code", "s0", *(grouping.column for grouping in shared)])
        each = [trees.select(needed | {"part": exp.convert(at)}, _projected(*found[at])) for at in found]
        backend, labels = next(iter(found.values()))[0].dependence.backend, unit_labels(shared)
        labelled = backend.transform(trees.select(None, trees.stacked(each)), partial(_with_label, labels))
        sums = trees.select({"s0": trees.total(column("s0"))}, labelled, by=trees.columns(["label", "part"]))
        total += np.asarray(
            backend.reduce(sums, partial(_sparse_products, len(parts)), operator.add, "label")
        )
    return np.asarray(total + np.diag(np.where(np.diag(total) > 0, 0.0, errors**2)))


def _powers(jacobian: Floats, batch: pa.RecordBatch) -> _Powers:
    terms = jacobian @ np.array([floats(batch, name) for name in trees.numbered("s", jacobian.shape[1])])
    squares = terms * terms
    cubes, fourths = (np.einsum("ij,ij->i", squares, other) for other in (terms, squares))
    return _Powers(batch.num_rows, terms @ terms.T, cubes, fourths)


def _with_label(labels: Callable[[pa.RecordBatch], Integers], batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select(["part", "s0"]).append_column("label", pa.array(labels(batch)))


def _sparse_products(parts: int, batch: pa.RecordBatch) -> Floats:
    from scipy.sparse import csr_array

    _, label = np.unique(integers(batch, "label"), return_inverse=True)
    scores = csr_array((floats(batch, "s0"), (label, integers(batch, "part"))), (label.max() + 1, parts))
    return np.asarray((scores.T @ scores).toarray())


def _projected(scores: Scores, jacobian: Floats) -> trees.Source:
    """The units with a score for each row of the Jacobian."""
    outputs = trees.columns(scores.dependence.columns)
    for at, row in enumerate(jacobian):
        parts: list[exp.Expr] = [column(f"s{j}") * trees.literal(float(row[j])) for j in np.flatnonzero(row)]
        while len(parts) > 1:  # In pairs, as a long sum would be a deep tree.
            parts = [
                *(a + b for a, b in zip(parts[::2], parts[1::2], strict=False)),
                *parts[len(parts) // 2 * 2 :],
            ]
        outputs[f"s{at}"] = parts[0] if parts else trees.literal(0.0)
    return exp.Subquery(this=trees.select(outputs, scores.table))


def _joined(tables: Sequence[Scores]) -> Scores:
    """Several tables of the same units as one, with the first's treatment and groupings."""
    first, dependence = tables[0], tables[0].dependence
    if len(tables) == 1:
        return first
    assert all(len(each.dependence.key) == len(dependence.key) > 0 for each in tables), (
        "The units need a key."
    )
    names, sides, start = trees.numbered("s", sum(each.width for each in tables)), [], 0
    described = [name for name in dependence.columns if name not in dependence.key]
    for each in tables:
        same = {
            name: n
            for n, c in each.dependence.offered.items()
            for name, o in dependence.offered.items()
            if c == o
        }
        outputs: dict[str, exp.Expr] = dict(
            zip(dependence.key, map(column, each.dependence.key), strict=True)
        )
        outputs |= {n: column(n) if each is first or n == "code" else exp.null() for n in described}
        outputs |= {name: column(own) for name, own in same.items()}
        outputs |= {
            name: column(f"s{at - start}") if start <= at < start + each.width else trees.literal(0.0)
            for at, name in enumerate(names)
        }
        sides.append(trees.select(outputs, each.table))
        start += each.width
    merged: dict[str, exp.Expr] = {name: exp.Max(this=column(name)) for name in described}
    merged |= {"z": trees.coalesce(merged["z"], 0)} | {name: trees.total(column(name)) for name in names}
    query = trees.select(merged, trees.stacked(sides), by=trees.columns(dependence.key))
    return Scores(dependence.backend.store(query), len(names), dependence)


def _labelled(scores: Scores, chosen: Sequence[Grouping]) -> tuple[trees.Source, dict[Grouping, exp.Expr]]:
    """The scores, and each grouping's label in them. A unit with no group is one of its own."""
    if all(grouping.bounds is None for grouping in chosen):
        return scores.table, {g: trees.coalesce(column(g.column), -1 - column("code")) for g in chosen}
    names = trees.numbered("s", scores.width)

    def apply(batch: pa.RecordBatch) -> pa.RecordBatch:
        labels = {f"l{at}": grouping.labels(batch) for at, grouping in enumerate(chosen)}
        return pa.record_batch(labels | {name: batch.column(name) for name in names})

    read = trees.columns(["code", *names, *(grouping.column for grouping in chosen)])
    table = scores.dependence.backend.transform(trees.select(read, scores.table), apply)
    return table, {grouping: column(f"l{at}") for at, grouping in enumerate(chosen)}


def _networks(
    dependence: Dependence, table: trees.Source, terms: int, probes: Sequence[int]
) -> dict[str, Floats]:
    """What the covariances of linked units add to each term's variance, for the networks in which they are real."""
    names, found = ["z", *trees.numbered("s", terms)], {}
    heads, tails = (trees.numbered(prefix, len(dependence.key)) for prefix in "ht")
    joins = [
        trees.join(table, side, matching(end, "e", dependence.key, side))
        for end, side in ((heads, "a"), (tails, "b"))
    ]
    apart = [exp.not_(trees.all_of(matching(heads, "e", tails, "e")))]
    tested = ["z", *(f"s{term}" for term in probes)]
    products = {
        f"{n}_{p}": trees.total(power(column(n, "a") * column(n, "b"), p))
        for p, summed in ((1, names), (2, tested))
        for n in summed
    }

    def sums(edges: exp.Query, *where: exp.Expr) -> dict[str, float]:
        query = trees.select(products | {"n": trees.count()}, edges, "e", joins=joins, where=[*apart, *where])
        return {name: value or 0.0 for name, value in dependence.backend.fetch(query).to_pylist()[0].items()}

    def suspects(row: Mapping[str, float]) -> NDArray[np.bool_]:
        # A link may be listed both ways, which doubles its variance.
        return np.array([row[f"{n}_1"] / np.sqrt(2 * row[f"{n}_2"] + 1e-300) >= SUSPECT for n in tested])

    share = _SCREENED_UNITS / max(dependence.size, 1)
    for name, edges in dependence.networks.items():
        if share < 0.5 and not suspects(sums(edges, codes.drawn(column("code", "a"), share, 0))).any():
            continue
        row, both_ways = sums(edges), 2
        suspect = suspects(row)
        if not suspect.any():
            continue
        applies = np.full(terms, suspect[:2].any())
        applies[list(probes)] |= suspect[1:]
        # Past the limit, a link that is listed both ways counts double, which errs on the wide side.
        if row["n"] <= _MOST_SORTED_LINKS:
            turned = trees.select(
                dict(zip([*heads, *tails], map(column, [*tails, *heads]), strict=True)), edges
            )
            listed = trees.stacked([trees.select(trees.columns([*heads, *tails]), edges), turned])
            row, both_ways = sums(trees.select(None, listed, distinct=True)), 1
        found[f"neighbours in {name}"] = both_ways * applies * np.array([row[f"{n}_1"] for n in names[1:]])
    return found
