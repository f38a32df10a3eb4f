"""Links that fail: rows that name no item, and how many would match if their keys were trimmed and folded."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.tables import source
from causaldb.errors import DataError
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Schema
from causaldb.model.tokens import quote
from causaldb.plan.route import is_to_one

_NOTICEABLE = 0.002
"""A set that loses a smaller share of its rows moves a total by less than most intervals could show."""


@dataclass(frozen=True)
class Dangling:
    schema: Schema
    relationship: str
    role: int
    count: int
    rows: int
    """Of the relationship."""
    near_matches: int
    """How many of `count` match an item but for letter case, spaces or leading zeros."""

    @property
    def note(self) -> str:
        member = self.schema.relationship(self.relationship).participants[self.role]
        text = (
            f"{self.count:,} of the rows of {self.relationship} link to no {member.entity}: "
            f"{', '.join(member.columns)} is empty or unknown."
        )
        if not self.near_matches:
            return text
        changes = dict.fromkeys(
            f"  Replace FROM {old} with FROM {new}" for old, new in self._folded_sources()
        )
        advice = (
            f"{self.near_matches:,} would match but for letter case, spaces or leading zeros. To match them:"
        )
        return "\n".join([f"{text} {advice}", *changes])

    def refuse_near_matches(self, patterns: Iterable[Pattern]) -> None:
        """A lookup that fails is a missing value, and is guarded as one. A set that lacks rows shows no gap."""
        is_gathered = any(
            not is_to_one(self.schema, (pattern,))
            and any(item.cls == self.relationship for item in pattern.items)
            for pattern in patterns
        )
        if self.near_matches > (_NOTICEABLE if is_gathered else 0.5) * self.rows:
            columns = self.schema.relationship(self.relationship).participants[self.role].columns
            table = source(self.schema, self.relationship).name or self.relationship
            raise DataError(self.note, table=table, column=", ".join(columns), count=self.near_matches)

    def _folded_sources(self) -> Iterable[tuple[str, str]]:
        member = self.schema.relationship(self.relationship).participants[self.role]
        for cls, names in (
            (self.relationship, member.columns),
            (member.entity, self.schema.entity(member.entity).key),
        ):
            star = exp.Star(
                replace=[exp.alias_(_folded(trees.column(name)), name, quoted=True) for name in names]
            )
            table = source(self.schema, cls)
            name = ".".join(quote(part.name) for part in table.parts) if isinstance(table, exp.Table) else ""
            old = name or table.sql("duckdb")
            yield old, f"(SELECT {star.sql('duckdb')} FROM {old})"


def has_text(schema: Schema, relationship: str, role: int) -> bool:
    member = schema.relationship(relationship).participants[role]
    sides = [
        (schema.holder(relationship).name, member.columns),
        (member.entity, schema.entity(member.entity).key),
    ]
    return any(
        a.name in names and a.kind == "text" for cls, names in sides for a in schema.attributes_of(cls)
    )


def matched(
    schema: Schema, relationship: str, role: int, *, folded: bool = False, sized: bool = False
) -> exp.Select:
    """Counts the rows that name an item in a role, as `n`. If `sized`, the same scan counts them all, as `size`."""
    member = schema.relationship(relationship).participants[role]
    mine, theirs = (
        [_folded(trees.column(name, side)) if folded else trees.column(name, side) for name in names]
        for side, names in (("s", member.columns), ("e", schema.entity(member.entity).key))
    )
    # An inner join on dense keys is a look-up in an array, some twenty times quicker than NOT EXISTS.
    names, rows = trees.numbered("k", len(theirs)), source(schema, relationship)
    keys = trees.select(
        dict(zip(names, theirs, strict=True)), source(schema, member.entity), "e", distinct=True
    )
    on = trees.equal(mine, trees.columns(names, "e").values())
    if sized:
        counts = {"n": trees.count(trees.column(names[0], "e")), "size": trees.count()}
        return trees.select(counts, rows, joins=[trees.join(keys, "e", on, "LEFT")])
    return trees.select({"n": trees.count()}, rows, joins=[trees.join(keys, "e", on)])


def _folded(key: exp.Expr) -> exp.Expr:
    text = exp.Lower(this=exp.Trim(this=trees.cast(key, exp.DType.TEXT)))
    return exp.Trim(this=text, expression=exp.convert("0"), position="LEADING")
