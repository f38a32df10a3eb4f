"""Many aggregates, each with its own conditions, from one scan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from causaldb.compiler import trees

_FUNCTIONS: dict[str, type[exp.Expr]] = {
    "AVG": exp.Avg,
    "SUM": exp.Sum,
    "COUNT": exp.Count,
    "MIN": exp.Min,
    "MAX": exp.Max,
    "MEDIAN": exp.Median,
    "STDDEV": exp.StddevSamp,
}
_PIVOT_FROM = 3
"""From this many codes on, grouping by the code is quicker than testing each one on every row."""

Select = Callable[[Mapping[str, exp.Expr], Sequence[exp.Expr], Mapping[str, exp.Expr] | None], exp.Select]
"""Outputs, conditions and groups -> a query on the matches of a pattern."""


@dataclass(frozen=True)
class Request:
    function: str
    value: exp.Expr
    conditions: tuple[exp.Expr, ...]
    rank: int = 0


def aggregate(requests: Mapping[str, Request], keys: Sequence[exp.Expr], select: Select) -> exp.Select:
    """A row for each value of `keys`, which are named k0, k1, ..., with a column for each request."""
    by = dict(zip(trees.numbered("k", len(keys)), keys, strict=True))
    first = next(iter(requests.values()))
    if first.function == "NTH":
        return _ranked(requests, by, select)
    common = [c for c in first.conditions if all(c in other.conditions for other in requests.values())]
    own = {name: tuple(c for c in r.conditions if c not in common) for name, r in requests.items()}
    codes = _codes(list(dict.fromkeys(own.values())))
    if codes:
        calls = {name: _call(request.function, request.value) for name, request in requests.items()}
        names = {call: f"v{index}" for index, call in enumerate(dict.fromkeys(calls.values()))}
        code = codes[0].this
        wanted = code.isin(*(test.expression for test in codes))
        long = select({name: call for call, name in names.items()}, [*common, wanted], by | {"code": code})
        picks = {
            name: _call("MAX", trees.column(names[call]), [trees.column("code").eq(own[name][0].expression)])
            for name, call in calls.items()
        }
        return trees.select(picks, long, by=trees.columns(by))
    if all(own.values()):
        common.append(exp.or_(*map(trees.all_of, dict.fromkeys(own.values()))))
    return select({name: _call(r.function, r.value, own[name]) for name, r in requests.items()}, common, by)


def _codes(variants: list[tuple[exp.Expr, ...]]) -> list[exp.Expr]:
    """The variants' tests, if each is `column = constant` on one column, as in a long table of events."""
    tests = [variant[0] for variant in variants if len(variant) == 1]
    plain = all(
        isinstance(test, exp.EQ) and isinstance(test.expression, exp.Literal) and test.this == tests[0].this
        for test in tests
    )
    return tests if plain and len(tests) == len(variants) >= _PIVOT_FROM else []


def _call(function: str, value: exp.Expr, conditions: Sequence[exp.Expr] = ()) -> exp.Expr:
    if function == "DISTINCT":
        call: exp.Expr = exp.Count(this=exp.Distinct(expressions=[value.copy()]))
    elif function == "SLOPE":
        call = exp.RegrSlope(this=value.expressions[0].copy(), expression=value.expressions[1].copy())
    else:
        call = _FUNCTIONS[function](this=value.copy())
    return exp.Filter(this=call, expression=exp.Where(this=trees.all_of(conditions))) if conditions else call


def _ranked(requests: Mapping[str, Request], by: dict[str, exp.Expr], select: Select) -> exp.Select:
    first = next(iter(requests.values()))
    place = exp.Window(
        this=exp.RowNumber(),
        partition_by=[key.copy() for key in by.values()],
        order=exp.Order(expressions=[exp.Ordered(this=first.value.copy(), desc=True)]),
    )
    ranked = select(by | {"v": first.value, "place": place}, first.conditions, None)
    picks = {
        name: _call("MAX", trees.column("v"), [trees.column("place").eq(request.rank + 1)])
        for name, request in requests.items()
    }
    return trees.select(picks, ranked, by=trees.columns(by))
