"""Treated units' values carried forward to the rows that they reach, and rows' scores carried back.

Both directions go through each kind of peer's weights: groups (h0, ...), treated units (t0, ...), weight (w).
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.model.question import PeerCondition

SCORED = ("dose", "z", "v", "tilt", "other", "label", "stratum", "arm")
"""What the treatment model adds to a treated unit. `z` is the dose less its expectation, and `v` its variance."""


def matching(left: Sequence[str], on: str, right: Sequence[str], other: str) -> list[exp.Expr]:
    return trees.equal(trees.columns(left, on).values(), trees.columns(right, other).values())


def reached_units(layout: Layout, rows: exp.Query, listed: Sequence[trees.Source]) -> exp.Select:
    """The treated units that reach any of the rows, with how many rows they reach."""
    key, parts = layout.key("t"), []
    if layout.plan.own is not None:
        own = dict(zip(key, map(column, layout.key("o")), strict=True))
        parts.append(trees.select({"n": trees.count()}, rows, by=own))
    for kind, table in enumerate(listed):
        group = layout.group(kind)
        sizes = trees.select({"n": trees.count()}, rows, by=trees.columns(group))
        on = matching(group, "g", trees.numbered("h", len(group)), "w")
        parts.append(
            trees.select(
                trees.columns(key, "w") | {"n": column("n", "g")},
                table,
                "w",
                joins=[trees.join(sizes, "g", on)],
            )
        )
    return trees.select({"load": trees.total(column("n"))}, trees.stacked(parts), by=trees.columns(key))


def exposed(layout: Layout, rows: exp.Query, scored: exp.Table, listed: Sequence[trees.Source]) -> exp.Select:
    """Rows with their own unit's SCORED columns, and for each kind k of peer the sums `n_k`, `dose_k`, ...

    A row's home is its own treated unit or, without one, the busiest that reaches it.
    """
    key, has_own = layout.key("t"), layout.plan.own is not None
    outputs, joins = trees.columns(rows.named_selects, "r"), []
    if has_own:
        joins.append(trees.join(scored, "own", matching(layout.key("o"), "r", key, "own"), "LEFT"))
        outputs |= trees.columns(SCORED, "own")
    homes: dict[str, list[exp.Expr]] = {}
    for kind, table in enumerate(listed):
        group, side = layout.group(kind), f"p{kind}"
        heads = trees.numbered("h", len(group))
        sums = _sums(layout, kind, scored, table)
        joins.append(trees.join(sums, side, matching(group, "r", heads, side), "LEFT"))
        mine: exp.Expr = trees.literal(0.0)
        if layout.peers[kind].is_partition:
            mine = trees.when(trees.is_known(column("n", side)), trees.literal(1.0), mine)
        elif layout.is_own_group(kind):
            mine = trees.coalesce(column("mine", side), 0)
        elif has_own:
            on = matching([*group, *layout.key("o")], "r", [*heads, *key], f"m{kind}")
            joins.append(trees.join(table, f"m{kind}", on, "LEFT"))
            mine = trees.coalesce(column("w", f"m{kind}"), 0)
        outputs[f"mine_{kind}"] = mine
        for name, part in _parts(mine, "own").items():
            whole = trees.coalesce(column(name, side), 0)
            outputs[f"{name}_{kind}"] = whole - trees.coalesce(part, 0) if has_own else whole
        for name in [] if has_own else [*key, "label"]:
            homes.setdefault(name, []).append(column(name, side))
    outputs |= {
        ("label" if n == "label" else f"o{n[1:]}"): trees.coalesce(*found, exp.null())
        for n, found in homes.items()
    }
    return trees.select(outputs, rows, "r", joins=joins)


def gathered(
    layout: Layout,
    scores: trees.Source,
    scored: trees.Source,
    listed: Sequence[trees.Source],
    width: int,
    kept: Sequence[str],
) -> exp.Select:
    """Each treated unit's score s0, s1, ...: its `z` times the slopes that reach it, plus the rest from its home rows.

    The rows have `rest_c` and, for each kind k of peer, `slope_k_c`.
    """
    key, each, zero = layout.key("t"), range(width), trees.literal(0.0)
    are_units = layout.plan.own == () and layout.rollup is None
    at_home: dict[str, exp.Expr] = {f"rest{c}": column(f"rest_{c}") for c in each}
    for c in each if listed else ():
        back = (column(f"mine_{k}") * column(f"slope_{k}_{c}") for k in range(len(listed)))
        at_home[f"slope{c}"] = zero - sum(back, zero)
    own = dict(zip(key, map(column, layout.key("o")), strict=True))
    sides = {"home": (_summed(at_home, scores, own, are_units), key)}
    for kind, table in enumerate(listed):
        group = layout.group(kind)
        slopes = {f"slope{c}": column(f"slope_{kind}_{c}") for c in each}
        by_group = _summed(slopes, scores, trees.columns(group), are_units and layout.is_own_group(kind))
        if layout.peers[kind].is_partition:
            sides[f"p{kind}"] = by_group, group
            continue
        spread = {name: trees.total(column("w", "w") * column(name, "g")) for name in slopes}
        members = trees.join(by_group, "g", matching(group, "g", trees.numbered("h", len(group)), "w"))
        sides[f"p{kind}"] = trees.select(spread, table, "w", joins=[members], by=trees.columns(key, "w")), key
    outputs = trees.columns(kept, "u")
    for c in each:
        slope = sum((trees.coalesce(column(f"slope{c}", side), 0) for side in sides if listed), zero)
        outputs[f"s{c}"] = column("z", "u") * slope + trees.coalesce(column(f"rest{c}", "home"), 0)
    joins = [
        trees.join(sums, side, matching(on, "u", on, side), "LEFT") for side, (sums, on) in sides.items()
    ]
    is_reached = exp.or_(*(trees.is_known(column(on[0], side)) for side, (_, on) in sides.items()))
    return trees.select(outputs, scored, "u", joins=joins, where=[is_reached])


def _summed(
    values: Mapping[str, exp.Expr], rows: trees.Source, by: Mapping[str, exp.Expr], is_key: bool
) -> exp.Select:
    """`is_key` says that no two rows agree on `by`, which spares a hash table of them all."""
    if is_key:
        return trees.select({**by, **values}, rows)
    return trees.select({name: trees.total(value) for name, value in values.items()}, rows, by=by)


def treated_share(condition: PeerCondition | None, peers: exp.Expr, default: int) -> exp.Expr:
    """The share of a unit's peers that just meets a condition. NULL where no count of them does."""
    if condition is None or condition.relation in ("ALL", "NONE"):
        return trees.literal(float(default if condition is None else condition.relation == "ALL"))
    amount: Fraction = condition.amount
    scale = peers if condition.is_share else exp.convert(1)
    exact = trees.double(scale * amount.numerator) / amount.denominator
    below, above = exp.Floor(this=exact.copy()), exp.Ceil(this=exact.copy())
    count = {
        "MORE THAN": below + 1,
        "AT LEAST": above,
        "EXACTLY": trees.when(below.eq(above), below),
        "AT MOST": exp.Least(this=below.copy(), expressions=[peers.copy()], ignore_nulls=True),
        "LESS THAN": exp.Least(this=above - 1, expressions=[peers.copy()], ignore_nulls=True),
    }[condition.relation]
    needs_a_peer = condition.relation in ("AT LEAST", "EXACTLY") and amount > 0
    met = trees.all_of([count >= 0, count <= peers, peers >= int(needs_a_peer)])
    return trees.when(met, trees.coalesce(trees.ratio(count, peers), 0))


def _parts(weight: exp.Expr, unit: str) -> Mapping[str, exp.Expr]:
    """What one treated unit adds to a group's sums."""
    dose, z, v = (column(name, unit) for name in ("dose", "z", "v"))
    return {
        "n": trees.when(weight > 0, 1, 0),
        "total": weight,
        "squares": weight * weight,
        "known": trees.when(trees.is_known(dose), weight, 0),
        "dose": weight * dose,
        "other": weight * column("other", unit),
        "z": weight * z,
        "v": weight * weight * v,
        "sd": weight * exp.Sqrt(this=v),
    }


def _sums(layout: Layout, kind: int, scored: exp.Table, table: trees.Source) -> exp.Select:
    key, group, has_own = layout.key("t"), layout.group(kind), layout.plan.own is not None
    heads, is_partition = trees.numbered("h", len(group)), layout.peers[kind].is_partition
    weight = trees.literal(1.0) if is_partition else column("w", "w")
    sums = {name: trees.total(part) for name, part in _parts(weight, "u").items()}
    if is_partition:
        return trees.select(sums, scored, "u", by=dict(zip(heads, map(column, group), strict=True)))
    if layout.is_own_group(kind):
        sums["mine"] = trees.total(trees.when(trees.all_of(matching(heads, "w", key, "w")), weight, 0))
    if not has_own:
        busy = column("load", "u") + trees.double(column("code", "u")) / 2**31
        sums |= {name: exp.ArgMax(this=column(name, "u"), expression=busy.copy()) for name in [*key, "label"]}
    # A peer must exist. Without a treatment of its own, a row that names a missing unit has an unknown one.
    units = trees.join(scored, "u", matching(key, "w", key, "u"), None if has_own else "LEFT")
    return trees.select(sums, table, "w", joins=[units], by=trees.columns(heads, "w"))
