"""Covariates -> columns. An embedding says how a set of values becomes a fixed number of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.values import ONE, Read, Value, aggregate, calc, follow, number
from causaldb.errors import ModelError, did_you_mean
from causaldb.model.pattern import Pattern, position
from causaldb.model.schema import Attribute, Schema
from causaldb.plan.plan import Covariate, Statistic
from causaldb.plan.route import Route, grouped, is_to_one

EMBEDDINGS = ("auto", "mean", "median", "moments", "padding")
PADDED = 5
"""How many of a set's values padding keeps, from the largest."""
_MOST_PRODUCTS, _MOST_DATES = 28, 2
"""For one set. The products are all those of eight columns."""

Form = Literal["number", "label", "size", "summary", "detail"]
Labels = Callable[[Attribute], Sequence[object]]
"""The labels of a category whose shares are wanted."""


@dataclass(frozen=True)
class Feature:
    """One column of a unit table."""

    name: str
    value: Value
    covariate: Covariate
    form: Form
    """A number or a label of one item; the size of a set; its main summary; or one that may prove useful."""


def is_label(attribute: Attribute) -> bool:
    return attribute.kind == "text" or (attribute.category and attribute.kind != "boolean")


def label(attribute: Attribute) -> Value:
    """Text of any kind as plain text, and codes as they are."""
    if attribute.kind == "text":
        return calc(lambda text: trees.cast(text, exp.DataType.Type.TEXT), Read(attribute))
    return Read(attribute)


def embed(schema: Schema, covariates: Iterable[Covariate], embedding: str, labels: Labels) -> list[Feature]:
    if embedding not in EMBEDDINGS:
        raise ModelError(
            f"There is no embedding {embedding!r}: choose from {', '.join(EMBEDDINGS)}."
            + did_you_mean(str(embedding), EMBEDDINGS)
        )
    by_route: dict[Route, list[Covariate]] = {}
    found: list[Feature] = []
    for covariate in covariates:
        found += _features(schema, covariate, embedding, labels)
        if covariate.attribute is not None:
            by_route.setdefault(covariate.route, []).append(covariate)
    for route, together in by_route.items() if embedding == "auto" else ():
        rows = Rows.of(schema, route)
        if rows and not rows.is_nested:
            found += _products(rows, together, labels)
            found += _histories(rows, together, by_route.get(rows.before, ()))
    features: dict[Value, Feature] = {}
    for feature in found:
        features.setdefault(feature.value, feature)
    return list(features.values())


@dataclass(frozen=True)
class Rows:
    """A route, cut at the last hop that reaches a set."""

    schema: Schema
    before: Route
    hop: Pattern
    after: Route

    @classmethod
    def of(cls, schema: Schema, route: Route) -> "Rows | None":
        sets = [at for at, hop in enumerate(route) if hop.tail and not is_to_one(schema, (hop,))]
        return cls(schema, route[: sets[-1]], route[sets[-1]], route[sets[-1] + 1 :]) if sets else None

    @property
    def is_nested(self) -> bool:
        return not is_to_one(self.schema, self.before)

    @property
    def has_extremes(self) -> bool:
        """An extreme cannot be taken back out of a group's total, as "the others in my group" needs."""
        return grouped(self.schema, self.hop).back is None

    def over(self, function: str, inner: Value, rank: int = 0) -> Value:
        return aggregate(self.schema, function, self.hop, follow(self.schema, self.after, inner), rank)

    def size(self) -> Value:
        return calc(lambda n: trees.double(trees.coalesce(n, 0)), self.over("COUNT", ONE))

    def total(self, inner: Value) -> Value:
        """An empty value counts like the set's others. It costs the scan nothing beside the mean."""
        return calc(lambda n, mean: trees.when(n > 0, n * mean, 0), self.size(), self.over("AVG", inner))

    def feature(self, name: str, value: Value, covariate: Covariate, form: Form) -> Feature:
        return Feature(name, follow(self.schema, self.before, value), covariate, form)


def single(attribute: Attribute) -> Value:
    """One item's value, as a label or a double."""
    return label(attribute) if is_label(attribute) else number(Read(attribute), attribute)


def _features(schema: Schema, covariate: Covariate, embedding: str, labels: Labels) -> Iterator[Feature]:
    route, attribute, name = covariate.route, covariate.attribute, covariate.describe(schema)
    rows = Rows.of(schema, route)
    if attribute is not None and attribute.kind == "other":
        raise ModelError(
            f"{attribute} is not a number, a label or a time. Compute one from it with ATTRIBUTE."
        )
    if rows is None:
        assert attribute is not None
        value = follow(schema, route, single(attribute))
        yield Feature(name, value, covariate, "label" if is_label(attribute) else "number")
        return
    if attribute is None:
        yield rows.feature(name, rows.size(), covariate, "size")
        return
    if is_label(attribute):
        for text in labels(attribute):
            share = rows.over("AVG", indicator(attribute, text))
            yield rows.feature(f"share of {text} in {name}", share, covariate, "summary")
    else:
        for at, (word, summary) in enumerate(_summaries(rows, embedding, attribute)):
            form: Form = "detail" if embedding == "auto" and at else "summary"
            yield rows.feature(f"{word} {name}", summary, covariate, form)
    for statistic in covariate.statistics:
        level = f"{statistic.value:.15g}" if isinstance(statistic.value, float) else statistic.value
        words = f"{statistic.kind} {'of' if statistic.relation == '=' else 'above'} {level} in {name}"
        yield rows.feature(words, _chosen(rows, attribute, statistic), covariate, "summary")


def _summaries(rows: Rows, embedding: str, attribute: Attribute) -> list[tuple[str, Value]]:
    value = single(attribute)
    mean, spread = ("mean", rows.over("AVG", value)), ("spread of", rows.over("STDDEV", value))
    if embedding == "median":
        return [("median", rows.over("MEDIAN", value))]
    if embedding == "padding":
        return [(f"value {rank + 1} of", rows.over("NTH", value, rank)) for rank in range(PADDED)]
    if embedding == "mean" or (embedding == "auto" and rows.is_nested):
        return [mean]
    total = [("total of", rows.total(value))] * (embedding == "auto" and attribute.kind != "time")
    if attribute.kind == "boolean":
        return [mean, *total]
    if embedding == "moments":
        powers = (rows.over("AVG", _power(value, power)) for power in (1, 2, 3))
        return [mean, spread, ("skew of", calc(_third_moment, *powers))]
    if not rows.has_extremes:
        return [mean, spread, *total]
    return [mean, spread, ("least", rows.over("MIN", value)), ("greatest", rows.over("MAX", value)), *total]


def _chosen(rows: Rows, attribute: Attribute, statistic: Statistic) -> Value:
    cut = trees.literal(statistic.value)
    if statistic.kind == "excess":
        past = calc(
            lambda x: trees.when(x > cut, x - cut, trees.when(trees.is_known(x), 0)), single(attribute)
        )
        return rows.over("AVG", past)
    if statistic.relation == "=":
        marked = indicator(attribute, statistic.value)
    else:
        marked = calc(lambda x: trees.double(trees.cast(x > cut, exp.DType.INT)), single(attribute))
    if statistic.kind == "share":
        return rows.over("AVG", marked)
    count = calc(lambda n: trees.coalesce(n, 0), rows.over("SUM", marked))
    return (
        count if statistic.kind == "count" else calc(lambda n: trees.double(trees.when(n > 0, 1, 0)), count)
    )


def _products(rows: Rows, together: Sequence[Covariate], labels: Labels) -> Iterator[Feature]:
    """The mean and total of each product of two columns of the same rows, and of a number under each label."""
    named = [(each, each.attribute) for each in together if each.attribute]
    numbers = [
        (each, attribute) for each, attribute in named if not is_label(attribute) and attribute.kind != "time"
    ]
    products: list[tuple[Covariate, str, Value, Value]] = []
    for (covariate, first), (_, second) in combinations(numbers, 2):
        product = calc(lambda a, b: a * b, single(first), single(second))
        products.append((covariate, f"times {second.name}", product, product))
    categories = [(attribute, labels(attribute)) for _, attribute in named if is_label(attribute) and numbers]
    ranked = sorted(
        ((rank, attribute, text) for attribute, texts in categories for rank, text in enumerate(texts)),
        key=lambda each: each[0],
    )
    for _, category, text in ranked[:_MOST_PRODUCTS]:
        for covariate, attribute in numbers:
            parts = indicator(category, text), single(attribute)
            under = calc(lambda is_it, x: trees.when(is_it > 0, x), *parts)
            products.append(
                (covariate, f"where {category.name} = {text}", under, calc(lambda a, b: a * b, *parts))
            )
    for covariate, words, averaged, summed in products[:_MOST_PRODUCTS]:
        name = f"{covariate.describe(rows.schema)} {words}"
        yield rows.feature(f"mean {name}", rows.over("AVG", averaged), covariate, "detail")
        yield rows.feature(f"total of {name}", rows.total(summed), covariate, "detail")


def _histories(rows: Rows, together: Sequence[Covariate], own: Sequence[Covariate]) -> Iterator[Feature]:
    """Of dated rows: each number's latest value, its change since the earliest, its trend, and their age.

    `own` are the covariates of the item whose rows they are.
    """
    named = [(each, each.attribute) for each in together if each.attribute and not is_label(each.attribute)]
    for date in _dates(rows, together) if rows.has_extremes else ():
        time = single(date)
        for covariate, attribute in (pair for pair in named if pair[1] != date and pair[1].kind != "time"):
            name, value = f"{covariate.describe(rows.schema)} by {date.name}", single(attribute)
            # Of rows with the same date the extreme value is taken, so that their order does not matter.
            both = calc(
                lambda t, x: trees.when(trees.is_known(t + x), exp.Array(expressions=[t, x])), time, value
            )
            last, first = (calc(_second, rows.over(function, both)) for function in ("MAX", "MIN"))
            yield rows.feature(f"latest {name}", last, covariate, "detail")
            yield rows.feature(
                f"change in {name}", calc(lambda a, b: a - b, last, first), covariate, "detail"
            )
            yield rows.feature(f"trend in {name}", _slope(rows, time, value), covariate, "detail")
        latest, covariate = rows.over("MAX", time), together[0]
        name = Covariate(covariate.route, date, covariate.role).describe(rows.schema)
        if date.kind == "time" or all(date != attribute for _, attribute in named):
            yield rows.feature(f"greatest {name}", latest, covariate, "detail")
        for zero in [covariate.zero] if covariate.zero else _time_zeros(rows, date, own):
            age = calc(lambda now, then: now - then, single(zero), latest)
            yield rows.feature(f"age of the latest {name} at {zero.name}", age, covariate, "detail")


def _dates(rows: Rows, together: Sequence[Covariate]) -> list[Attribute]:
    """What the rows are put in order by: their DATED, else a time that the rules name, else a whole number."""
    if known := [each.date for each in together if each.date]:
        return known[:1]
    cls = (rows.hop, *rows.after)[-1].tail_class
    if dated := rows.schema.item_class(cls).dated:
        return [rows.schema.attribute(cls, dated)]
    named = [each.attribute for each in together if each.attribute and not is_label(each.attribute)]
    times = [attribute for attribute in named if attribute.kind == "time"]
    return (times or [attribute for attribute in named if attribute.kind == "integer"])[:_MOST_DATES]


def _time_zeros(rows: Rows, date: Attribute, own: Sequence[Covariate]) -> list[Attribute]:
    """The dates of the item itself that its rows are compared with, or that are adjusted for beside them."""
    zeros = [each.attribute for each in own if each.attribute and each.attribute.kind == date.kind == "time"]
    for condition in rows.hop.conditions:
        columns = [(position(column), column.name) for column in condition.find_all(exp.Column)]
        if (rows.hop.tail, date.name) in columns:
            zeros += [rows.schema.attribute(rows.hop.head_class, name) for at, name in columns if at == 0]
    return [zero for zero in dict.fromkeys(zeros) if (zero.kind == "time") == (date.kind == "time")][
        :_MOST_DATES
    ]


def _slope(rows: Rows, time: Value, value: Value) -> Value:
    """By least squares. A single date has no trend."""

    def beside(wanted: Value, other: Value) -> Value:
        return calc(lambda a, b: trees.when(trees.is_known(b), a), wanted, other)

    def slope(tx: exp.Expr, t: exp.Expr, x: exp.Expr, spread: exp.Expr, n: exp.Expr) -> exp.Expr:
        return trees.ratio((tx - t * x) * n, spread * spread * (n - 1))

    dates, values, products = beside(time, value), beside(value, time), calc(lambda t, x: t * x, time, value)
    means = (rows.over("AVG", each) for each in (products, dates, values))
    return calc(slope, *means, rows.over("STDDEV", dates), rows.over("COUNT", dates))


def _second(pair: exp.Expr) -> exp.Expr:
    return exp.Bracket(this=pair, expressions=[exp.convert(2)], offset=1)


def indicator(attribute: Attribute, text: object) -> Value:
    return calc(
        lambda value: trees.double(trees.when(value.eq(trees.literal(text)), 1, 0)), single(attribute)
    )


def _power(value: Value, power: int) -> Value:
    return value if power == 1 else calc(lambda x, lower: x * lower, value, _power(value, power - 1))


def _third_moment(first: exp.Expr, second: exp.Expr, third: exp.Expr) -> exp.Expr:
    return third - first * second * 3 + first * first * first * 2
