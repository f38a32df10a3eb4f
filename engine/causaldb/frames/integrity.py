"""What a model claims of the data, checked before it is relied on: keys, ONCE, and joins of a sane size."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.scope import Statement, frame
from causaldb.compiler.tables import distinct_times, source, time_of
from causaldb.compiler.unit_table import shown_key
from causaldb.compiler.values import ONE, STEP, Field, Read, Value, amount, calc, follow, key, role_key
from causaldb.errors import DataError
from causaldb.frames.links import Dangling, has_text, matched
from causaldb.frames.steps import refuse_holes
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute, Relationship
from causaldb.model.scope import PICKING
from causaldb.model.tokens import quote
from causaldb.plan.route import Route, determined, is_to_one, links, moves

MAX_JOINED_ROWS = 2_000_000_000
_MOST_TIMES = 100_000
_CHECKED_ANYWAY = 10_000_000
"""A longer table's key is checked only where a join or a count of units depends on it."""


class Integrity:
    """Checks that are run once for as long as the data stay the same."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._answers: dict[exp.Query, list[dict[str, Any]]] = {}
        self._keyed: set[object] = set()
        self._times: dict[exp.Query, pa.Table] = {}

    def check(self, model: Model, units: Iterable[str], patterns: Iterable[Pattern]) -> None:
        """`units` are classes whose items are counted."""
        schema, units = model.schema, set(units)
        patterns = list(patterns)
        stepped = {pattern.items[step.later].cls for pattern in patterns for step in pattern.steps}
        classes = sorted(units | {item.cls for pattern in patterns for item in pattern.items})
        relationships = [schema.relationship(cls) for cls in classes if not schema.is_entity(cls)]
        joined = {p.entity for r in relationships for role, p in enumerate(r.participants) if role != r.own}
        self._count_with_links(model, patterns)
        for cls in (cls for cls in classes if schema.holder(cls).name == cls):
            size = self.size(model, cls)
            if not size:
                raise DataError(
                    f"{cls} has no rows: {_table(model, cls)} is empty.", table=_table(model, cls), count=0
                )
            if time := schema.item_class(cls).time:
                self._check_time(model, cls, time)
            if (
                schema.is_entity(cls)
                and schema.entity(cls).key
                and (cls in units | joined or size <= _CHECKED_ANYWAY)
            ):
                self._check_key(model, cls)
            if cls in stepped and schema.is_series(cls):
                self._check_series(model, cls)
        for relationship in relationships:
            for role, participant in enumerate(relationship.participants):
                if participant.once and role != relationship.own:
                    self._check_once(model, relationship, role)
        for rule in model.rules:
            if rule.aggregate not in (None, "COUNT", "DISTINCT", *PICKING) and rule.cause.kind == "text":
                self._check_yes_no(model, rule.cause, str(rule.aggregate))

    def size(self, model: Model, cls: str) -> int:
        return int(self._ask(_counting(model, cls))["n"])

    def _count_with_links(self, model: Model, patterns: Iterable[Pattern]) -> None:
        """Where a count is a scan, one scan gives both a table's size and what `dangling` will ask of it."""
        for name, role in _foreign_roles(model, patterns):
            counting = _counting(model, name)
            if counting not in self._answers and self._backend.scans_to_count(counting):
                both = self._ask(matched(model.schema, name, role, sized=True))
                self._answers[counting] = [{"n": both["size"]}]
                self._answers[matched(model.schema, name, role)] = [both]

    def is_once(self, model: Model, relationship: Relationship, role: int) -> bool:
        """Whether no item takes this role in several rows."""
        if self.size(model, relationship.name) > self.size(model, relationship.participants[role].entity):
            return False
        parts = role_key(model.schema, relationship.name, role)
        return self._repeats(model, relationship.name, parts, allow_null=True) is None

    def dangling(self, model: Model, patterns: Iterable[Pattern]) -> list[Dangling]:
        """The rows of each relationship that name no item, and so link nothing."""
        schema, found = model.schema, []
        for name, role in _foreign_roles(model, patterns):
            linked = int(self._ask(matched(schema, name, role))["n"])
            if count := self.size(model, name) - linked:
                folded = matched(schema, name, role, folded=True)
                near = int(self._ask(folded)["n"]) - linked if has_text(schema, name, role) else 0
                found.append(Dangling(schema, name, role, count, self.size(model, name), near))
        return found

    def check_steps(self, model: Model, patterns: Iterable[Pattern]) -> None:
        """Refuses a lag where the times are even but for a hole, across which it would silently reach."""
        if model.schema.every is not None or not any(item.lag for each in patterns for item in each.items):
            return
        query = distinct_times(model.schema)
        if query not in self._times:
            self._times[query] = self._backend.fetch(query.limit(_MOST_TIMES))
        if len(self._times[query]) < _MOST_TIMES:
            refuse_holes(model.schema, self._times[query].column("at"))

    def refuse_explosion(self, model: Model, route: Route, most: int = MAX_JOINED_ROWS) -> None:
        """Counts the rows that listing a route's pairs would go through, without listing them."""
        schema = model.schema
        if len(route) == 1 and len(determined(schema, route[0], [route[0].tail])) == len(route[0].items):
            return  # No more rows than the last table has.
        chain = tuple(link for hop in route for link in links(schema, hop))
        if is_to_one(schema, moves(chain)[1:]):
            return  # No more rows than the first link's table has.
        walks = frame(
            model, chain[0].head_class, {"n": follow(schema, chain, calc(trees.double, ONE), "SUM")}
        )
        count = self._ask(trees.select({"n": trees.total(trees.column("n"))}, walks))["n"] or 0
        if count > most:
            rule = " then ".join(dict.fromkeys(hop.text for hop in route if hop.text))
            raise DataError(
                f"Following {rule} would join {count:,.0f} rows, and the limit is {most:,}. If each item "
                "has one group, mark the relationship ONCE; otherwise narrow the rule, or aggregate it in steps.",
                count=int(count),
            )

    def _check_time(self, model: Model, cls: str, name: str) -> None:
        unread = [trees.is_null(time_of(model.schema, cls, name))]
        shown = {"n": trees.count(), "example": exp.Min(this=trees.column(name))}
        row = self._ask(trees.select(shown, source(model.schema, cls), where=unread))
        if row["n"]:
            every, dates = model.schema.every, "an ISO date, a quarter or a month"
            wanted = dates if isinstance(every, exp.Interval) else "a number" + f", {dates}" * (every is None)
            problem = (
                "is empty" if row["example"] is None else f"is not {wanted}, such as {row['example']!r},"
            )
            raise DataError(
                f"The time of {cls} ({name} in {_table(model, cls)}) {problem} in {row['n']:,} rows, so their order is "
                "unknown. Convert it, or leave those rows out, with FROM (SELECT ...). For times such as 'Jan 2011', "
                f"write FROM (SELECT * REPLACE (strptime({quote(name)}, '%b %Y') AS {quote(name)}) FROM ...).",
                table=_table(model, cls),
                column=name,
                count=row["n"],
                example=row["example"],
            )

    def _check_yes_no(self, model: Model, attribute: Attribute, function: str) -> None:
        rows = frame(model, attribute.owner, {"text": Read(attribute), "number": amount(attribute)})
        shown = {"n": trees.count(), "example": exp.Min(this=trees.column("text"))}
        row = self._ask(trees.select(shown, rows, where=[trees.column("number") > 1]))
        if row["n"]:
            raise DataError(
                f"{function} needs numbers, or a yes or a no, and {attribute} holds other text in {row['n']:,} rows, "
                f"such as {row['example']!r}. Compute a number from it with ATTRIBUTE.",
                table=_table(model, attribute.owner),
                column=attribute.name,
                count=row["n"],
                example=row["example"],
            )

    def _check_key(self, model: Model, cls: str) -> None:
        declared = model.schema.entity(cls), model.schema.every
        if declared in self._keyed:
            return
        names = ", ".join(shown_key(model.schema, cls))
        repeated = self._repeats(model, cls, key(model.schema, cls), allow_null=False)
        if repeated is None:
            self._keyed.add(declared)
            return
        count, example = repeated
        if None in example:
            problem = "is empty in some rows. Fill it in, or leave those rows out with FROM (SELECT ...)"
        else:
            problem = (
                f"is not unique: {count:,} values are repeated, such as {', '.join(map(str, example))}. "
                "Joining on it would multiply rows. Add the columns that tell those rows apart to KEY"
                + (", or check that no two times fall in one step of EVERY" if model.schema.every else "")
            )
        raise DataError(
            f"The key of {cls} ({names} in {_table(model, cls)}) {problem}.",
            table=_table(model, cls),
            column=names,
            count=count,
            example=example[0] if len(example) == 1 else example,
        )

    def _check_series(self, model: Model, cls: str) -> None:
        if repeated := self._repeats(model, cls, (), allow_null=True):
            count, (example,) = repeated
            raise DataError(
                f"{cls} has a TIME and no KEY, so it is one series, but {count:,} of its steps have several rows, such "
                f"as {example}. Name the column that tells those rows apart, with KEY.",
                table=_table(model, cls),
                count=count,
                example=example,
            )

    def _check_once(self, model: Model, relationship: Relationship, role: int) -> None:
        participant = relationship.participants[role]
        found = self._repeats(
            model, relationship.name, role_key(model.schema, relationship.name, role), allow_null=True
        )
        if found is not None:
            count, example = found
            table = _table(model, relationship.name)
            raise DataError(
                f"{relationship.name} says {participant.entity} ONCE, but {count:,} of them are in several rows of "
                f"{table}, such as {', '.join(participant.columns)} = {', '.join(map(str, example))}. "
                "Remove ONCE, or the extra rows.",
                table=table,
                column=", ".join(participant.columns),
                count=count,
                example=example[0] if len(example) == 1 else example,
            )

    def _repeats(
        self, model: Model, cls: str, parts: Sequence[Value], allow_null: bool
    ) -> tuple[int, tuple[object, ...]] | None:
        """How many values of a key are repeated (or empty) at one step, and the first of them."""
        if model.schema.is_timed(cls):
            if self._are_distinct(model, cls, Field(STEP), parts):
                return None
        elif len(parts) == 1 and self._are_distinct(model, cls, parts[0]):
            return None
        statement, time = Statement(model), model.schema.item_class(cls).time
        scope = statement.scope(cls, both_ways=True)
        values = scope.values([*parts, *[Field(STEP)] * model.schema.is_timed(cls)])
        shown = {
            f"k{at}": exp.Min(this=v)
            for at, v in enumerate(scope.values([*parts, *([Field(time)] if time else [])]))
        }
        known = trees.all_of(map(trees.is_known, values))
        groups = trees.select(
            shown, scope.table(), scope.alias, by={f"g{at}": v for at, v in enumerate(values)}
        )
        several = trees.count() > 1
        groups = groups.having(
            exp.and_(several, known) if allow_null else exp.or_(several, exp.not_(known)), copy=False
        )
        first = trees.select(trees.columns(shown) | {"n": exp.Window(this=trees.count())}, groups)
        order = [exp.Ordered(this=trees.column(name), nulls_first=True) for name in shown]
        row = self._ask(statement.finish(first.order_by(*order, copy=False).limit(1, copy=False)))
        return (int(row["n"]), tuple(row[name] for name in shown)) if row else None

    def _are_distinct(self, model: Model, cls: str, value: Value, within: Sequence[Value] = ()) -> bool:
        """Proves whole numbers known and distinct with a bit each, ten times quicker than grouping near ones.

        They need differ only `within` each combination of some other values, which must be known too.
        """
        statement = Statement(model)
        scope = statement.scope(cls, both_ways=True)
        others = {f"w{at}": scope.value(each) for at, each in enumerate(within)}
        known = trees.when(trees.all_of(map(trees.is_known, others.values())), scope.value(value))
        keys = statement.finish(scope.select({"k": known if within else scope.value(value), **others}))
        if self._backend.columns(keys)["k"] != "integer":
            return False
        number = exp.TryCast(this=trees.column("k"), to=exp.DataType.build("BIGINT"))
        place = trees.cast(exp.BitwiseAnd(this=number.copy(), expression=exp.convert(31)), exp.DType.INT)
        bit = exp.BitwiseLeftShift(this=trees.bigint(exp.convert(1)), expression=place)
        word = exp.BitwiseRightShift(this=number, expression=exp.convert(5))
        words = trees.select(
            {"bits": exp.BitwiseOrAgg(this=bit), "n": trees.count()},
            keys,
            by={"word": word, **trees.columns(others)},
        )
        spare = trees.column("n") - trees.coalesce(exp.BitwiseCount(this=trees.column("bits")), 0)
        return not self._ask(trees.select({"n": trees.total(spare)}, words))["n"]

    def _ask(self, query: exp.Query) -> dict[str, Any]:
        if query not in self._answers:
            self._answers[query] = self._backend.fetch(query).to_pylist()
        return next(iter(self._answers[query]), {})


def _counting(model: Model, cls: str) -> exp.Select:
    return trees.select({"n": trees.count()}, source(model.schema, cls))


def _foreign_roles(model: Model, patterns: Iterable[Pattern]) -> list[tuple[str, int]]:
    """The roles in which a relationship's rows name the items of some table."""
    roles = {(p.items[link.row].cls, link.role) for p in patterns for link in p.links}
    return sorted((name, role) for name, role in roles if role != model.schema.relationship(name).own)


def _table(model: Model, cls: str) -> str:
    table = source(model.schema, cls)
    return table.name if isinstance(table, exp.Table) else f"the query of {cls}"
