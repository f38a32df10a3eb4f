"""An average or a sum as a weighted mean of the rows under it.

`members` lists each group of rows (h0, ...) with the response units (t0, ...) that it counts towards.
"""

from collections.abc import Container, Sequence

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.exposures import matching, treated_share
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column


def sampled(columns: Container[str], table: str | None = None) -> exp.Expr:
    """The sampling weight of a row that has these columns."""
    return column("sampled", table) if "sampled" in columns else trees.literal(1.0)


def response_units(
    layout: Layout,
    rows: exp.Query,
    units: exp.Query,
    members: trees.Source,
    listed: Sequence[trees.Source],
    coded: exp.Expr,
) -> exp.Select:
    """Each response unit with its number of `rows`, its value `y`, its `arm`, and its treated shares of peers."""
    question, (group, heads, unit, tails) = layout.plan.question, _names(layout)
    sums = {"rows": trees.count(), "recorded": trees.count(column("y")), "y": trees.total(column("y"))}
    by_group = trees.join(
        trees.select(sums, rows, by=trees.columns(group)), "g", matching(group, "g", heads, "m")
    )
    totals = {name: trees.total(column(name, "g")) for name in sums}
    by_unit = trees.select(totals, members, "m", joins=[by_group], by=trees.columns(tails, "m"))
    joins = [trees.join(by_unit, "a", matching(unit, "u", tails, "a"), "LEFT")]
    peers: exp.Expr = trees.literal(0.0)
    if any(c and c.relation not in ("ALL", "NONE") for c in (question.peers, question.versus)):
        joins.append(
            trees.join(
                _peers(layout, rows, units, members, listed), "p", matching(unit, "u", unit, "p"), "LEFT"
            )
        )
        peers = trees.coalesce(column("peers", "p"), 0)
    y = column("y", "a")
    outputs = trees.columns([*unit, *_own(layout)], "u") | {
        "rows": trees.coalesce(column("rows", "a"), 0),
        "y": trees.ratio(y, column("recorded", "a")) if is_average(layout) else trees.coalesce(y, 0),
        "arm": coded if "raw" in layout.units else trees.double(exp.null()),
        "sampled": sampled(layout.units, "u"),
        "peers": trees.double(peers),
        "share": treated_share(question.peers, peers, 1),
        "versus": treated_share(question.versus, peers, 0),
    }
    return trees.select(outputs, units, "u", joins=joins)


def weighted(
    layout: Layout, rows: exp.Query, units: exp.Table, members: trees.Source, listed: Sequence[trees.Source]
) -> exp.Select:
    """The rows that count, with their `weight`, their units' mean `peers`, `share` and `versus`, and how much
    of their own treatment (`self`) and of each kind of exposure (`self_k`) is their units' own."""
    (group, heads, unit, tails), own, weight = _names(layout), _own(layout), column("weight", "l")
    each = (
        trees.ratio(column("sampled", "u"), column("rows", "u"))
        if is_average(layout)
        else column("sampled", "u")
    )
    met = [trees.is_known(column(name, "u")) for name in ("share", "versus")]
    shown = (
        trees.columns(heads, "m") | trees.columns([*own, "peers", "share", "versus"], "u") | {"weight": each}
    )
    links = trees.select(
        shown, members, "m", joins=[trees.join(units, "u", matching(unit, "u", tails, "m"))], where=met
    )
    means = {
        n: trees.total(weight * column(n, "l")) / trees.total(weight) for n in ("peers", "share", "versus")
    }
    sums = trees.select({"weight": trees.total(weight), **means}, links, "l", by=trees.columns(heads, "l"))
    joins = [trees.join(sums, "a", matching(group, "r", heads, "a"))]
    outputs = trees.columns(rows.named_selects, "r") | trees.columns(["weight", *means], "a")
    row_own = layout.key("o") if layout.plan.own is not None else []

    def add(
        name: str, by: list[str], part: exp.Expr, through: list[exp.Join], where: Sequence[exp.Expr]
    ) -> None:
        seen = trees.select(trees.columns(by), rows, distinct=True)
        linked = [trees.join(links, "l", matching(group, "r", heads, "l")), *through]
        table = trees.select(
            {"part": trees.total(part)}, seen, "r", joins=linked, where=where, by=trees.columns(by, "r")
        )
        joins.append(trees.join(table, name, matching(by, "r", by, name), "LEFT"))
        outputs[name] = trees.coalesce(column("part", name), 0) / column("weight", "a")

    if own and row_own:
        add("self", [*group, *row_own], weight, [], matching(own, "l", row_own, "r"))
    for kind, table in enumerate(listed if own else ()):
        theirs = layout.group(kind)
        on = matching(theirs, "r", trees.numbered("h", len(theirs)), "w") + matching(
            own, "l", layout.key("t"), "w"
        )
        apart = [exp.not_(trees.all_of(matching(own, "l", row_own, "r")))] if row_own else []
        add(
            f"self_{kind}",
            [*group, *theirs, *row_own],
            weight * column("w", "w"),
            [trees.join(table, "w", on)],
            apart,
        )
    return trees.select(outputs, rows, "r", joins=joins)


def is_average(layout: Layout) -> bool:
    return layout.plan.rollup is not None and layout.plan.rollup.aggregate == "AVG"


def _peers(
    layout: Layout, rows: exp.Query, units: exp.Query, members: trees.Source, listed: Sequence[trees.Source]
) -> exp.Select:
    """How many treated units, other than its own, reach each response unit."""
    (group, heads, unit, tails), key, own = _names(layout), layout.key("t"), _own(layout)
    of_unit = [
        trees.join(members, "m", matching(group, "r", heads, "m")),
        trees.join(units, "u", matching(unit, "u", tails, "m")),
    ]
    ways = [(layout.key("o"), "r", of_unit)] if layout.plan.own is not None else []
    for kind, table in enumerate(listed):
        theirs = layout.group(kind)
        on = matching(theirs, "r", trees.numbered("h", len(theirs)), "w")
        ways.append((key, "w", [*of_unit, trees.join(table, "w", on)]))
    found = []
    for names, side, joins in ways:
        outputs = trees.columns(unit, "u") | dict(zip(key, trees.columns(names, side).values(), strict=True))
        apart = [exp.not_(trees.all_of(matching(own, "u", names, side)))] if own else []
        found.append(trees.select(outputs, rows, "r", joins=[j.copy() for j in joins], where=apart))
    distinct = trees.select(trees.columns([*unit, *key]), trees.stacked(found), distinct=True)
    return trees.select({"peers": trees.count(column(key[0]))}, distinct, by=trees.columns(unit))


def _own(layout: Layout) -> list[str]:
    return [] if layout.plan.unit_own is None else layout.key("o")


def _names(layout: Layout) -> tuple[list[str], list[str], list[str], list[str]]:
    """A row's group, as rows and as members name it; and a response unit, as units and as members name it."""
    assert layout.rollup is not None
    width, ends = len(layout.rollup.group), sum(name.startswith("u") for name in layout.units)
    return (
        trees.numbered("r", width),
        trees.numbered("h", width),
        trees.numbered("u", ends),
        trees.numbered("t", ends),
    )
