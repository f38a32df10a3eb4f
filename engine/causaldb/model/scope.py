"""What the names in a text can mean: the classes, and the attributes known so far."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import cast, get_args

from sqlglot import exp

from causaldb.errors import ModelError, did_you_mean
from causaldb.model.dagitty import is_graph
from causaldb.model.path import Path, RelationalVariable, Semantics, Stop
from causaldb.model.rule import Aggregate, Rule
from causaldb.model.schema import Attribute, Kind, Schema
from causaldb.model.syntax import StopText
from causaldb.model.tokens import Token
from causaldb.model.traversal import obstacle, path_pattern, shortest_paths

AGGREGATES: tuple[Aggregate, ...] = tuple(each for each in get_args(Aggregate) if each != "DISTINCT")
_IN_NAMES = ("AVG", "SUM", "COUNT", "MIN", "MAX", "MEDIAN", "STDDEV")
PICKING = ("MIN", "MAX", "FIRST", "LAST")
"""The aggregates whose value is that of one row."""
MAX_ITEMS = 64
Columns = Callable[[exp.Column], Attribute]
"""The attribute that each column of an expression reads."""


class Undecided(ModelError):
    """What only the database's columns or keys can settle."""


def split_aggregate(name: str) -> tuple[Aggregate, str] | None:
    """AVG and Score, for AVG_Score."""
    prefix, _, rest = name.partition("_")
    return (cast(Aggregate, prefix.upper()), rest) if rest and prefix.upper() in _IN_NAMES else None


def aggregate_kind(function: Aggregate, cause: Attribute) -> Kind | None:
    if function in ("COUNT", "DISTINCT", "ANY"):
        return "boolean" if function == "ANY" else "integer"
    if function in PICKING or cause.kind is None:
        return cause.kind
    return "integer" if function == "SUM" and cause.kind != "real" else "real"


def one_of(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


class Scope:
    """Holds the attributes of a schema while a text adds to them.

    With `open_columns`, a table may have columns that nothing has named yet. With `open_classes`, the
    database's keys may supply more classes. With `one_table`, the one entity answers to any name.
    """

    def __init__(
        self,
        schema: Schema,
        semantics: Semantics = "path",
        *,
        open_columns: bool = False,
        open_classes: bool = False,
        one_table: bool = False,
    ) -> None:
        self.schema, self.semantics = schema, semantics
        self.open_columns, self.open_classes, self.one_table = open_columns, open_classes, one_table
        self.derived: list[Rule] = []
        """Definitions of aggregates that were used without one."""
        self.places: dict[Attribute, Token] = {}
        """Where each latent, computed or aggregated attribute is declared."""
        self.in_rules: set[Attribute] = set()
        """What a model's rules mention. A question that could mean several attributes means the one among these."""
        self._classes = {each.name.casefold(): each.name for each in schema.classes}
        self._attributes: dict[str, dict[str, Attribute]] = {each.name: {} for each in schema.classes}
        for attribute in schema.attributes:
            self.add(attribute)

    def add(self, attribute: Attribute) -> Attribute:
        self._attributes[attribute.owner][attribute.name.casefold()] = attribute
        return attribute

    def find(self, owner: str, name: str) -> Attribute | None:
        return self._attributes[owner].get(name.casefold())

    def attributes(self, owner: str | None = None) -> list[Attribute]:
        owners = self._attributes if owner is None else [owner]
        return [attribute for each in owners for attribute in self._attributes[each].values()]

    def named(self, owner: str, name: str) -> Attribute:
        return self._attributes[owner][name.casefold()]

    def columns(self, owner: str) -> Columns:
        return lambda column: self.named(owner, column.name)

    def owners(self, name: str) -> list[str]:
        return [owner for owner in self._attributes if self.find(owner, name)]

    def find_class(self, name: Token) -> str | None:
        return self._classes.get(name.folded)

    def resembles_class(self, name: Token) -> bool:
        return not self.one_table and bool(did_you_mean(name.value, self._classes))

    def item_class(self, name: Token) -> str:
        if cls := self.find_class(name):
            return cls
        if self.one_table:
            return self.schema.entities[0].name
        raise self.unknown_class(name)

    def unknown_class(self, name: Token) -> ModelError:
        names = list(self._classes.values())
        hint = did_you_mean(name.value, names) or (
            f" The model has {', '.join(names[:20])}." if names else ""
        )
        kind = Undecided if self.open_classes else ModelError
        return name.error(f"{name} is not an entity or a relationship.{hint}", kind)

    def doubt(self, where: Token, message: str) -> ModelError:
        """An error that more columns might remove."""
        return where.error(message, Undecided if self.open_columns else ModelError)

    def unknown_attribute(self, name: Token, owner: str | None = None) -> ModelError:
        if self.open_columns:
            return self.doubt(name, f"The text does not say which class has the attribute {name}.")
        names = [attribute.name for attribute in self.attributes(owner)]
        hint = did_you_mean(name.value, names)
        if split := split_aggregate(name.value):
            everywhere = (f"{split[0]}_{attribute.name}" for attribute in self.attributes())
            hint = hint or did_you_mean(name.value, everywhere)
        if owners := self.owners(name.value):
            hint = f" It is an attribute of {one_of(owners)}."
        elif not hint and is_graph(name.source):
            hint = f' If it is not recorded, mark it in the graph: {name} [observed="no"], or observed "no" in GML.'
        elif not hint:
            hint = " If it is not recorded, declare it LATENT."
            if names:  # They show a header that was misread, too.
                hint += f" The attributes are {', '.join(names[:8])}{', ...' if len(names) > 8 else '.'}"
        subject = f"{owner} has no" if owner else "No class has an"
        return self.doubt(name, f"{subject} attribute {name}.{hint}")

    def attribute(self, owner: str, name: Token) -> Attribute:
        if known := self.find(owner, name.value) or self._derive(owner, name):
            return known
        if self.open_columns:
            return self.add(Attribute(owner, name.value))
        raise self.unknown_attribute(name, owner)

    def _derive(self, owner: str, name: Token) -> Attribute | None:
        """An aggregate such as AVG_Score with no rule of its own, along the one shortest path."""
        split = split_aggregate(name.value)
        owners = self.owners(split[1]) if split else []
        if split is None or (self.open_columns and owners == [owner]):
            return None
        function, rest = split
        choices = shortest_paths(self.schema, owner, owners) if owners else []
        if len(choices) > 1:
            ways = one_of(f"{path}.{rest}" for path in choices[:6])
            raise self.doubt(
                name, f"{name} could aggregate {ways}. Define it: {name}[X] = {function}({rest}[Y]) WHERE ..."
            )
        if not choices:
            return None
        path = choices[0]
        cause = self._attributes[path.terminal][rest.casefold()]
        check_aggregate(function, cause, name)
        effect = self.add(Attribute(owner, f"{function}_{cause.name}", aggregate_kind(function, cause)))
        effect = self.add(replace(effect, is_date=cause.is_date and function in PICKING))
        text = f"{effect} = {function}({RelationalVariable(path, cause.name)})"
        pattern = path_pattern(path, self.schema, self.semantics)
        self.derived.append(Rule(effect, cause, pattern, function, path, text=text))
        return effect

    def path(self, written: Sequence[StopText]) -> Path:
        if len(written) > MAX_ITEMS:
            raise written[0].name.error(f"A path has at most {MAX_ITEMS} classes.")
        stops: list[Stop] = []
        for name, lag, backward in written:
            cls = self.item_class(name) if len(written) == 1 else self.find_class(name)
            if cls is None:
                raise self.unknown_class(name)
            relationship = None if self.schema.is_entity(cls) else self.schema.relationship(cls)
            directed = relationship is not None and relationship.directed
            if backward and not (directed or (relationship and relationship.symmetric)):
                raise name.error(f"~ reverses a self-relationship, and {cls} is not one.")
            timed = self.schema.is_timed(cls)
            if lag and not timed and (not stops or stops[-1].cls == cls):
                raise self.untimed(name, cls)
            if lag and not stops:
                stops.append(Stop(cls))
            stops.append(Stop(cls, lag if timed else 0, backward and directed and len(written) > 1))
            if reason := obstacle(self.schema, stops):
                raise name.error(reason)
        marked = next((stop.name for stop in written if stop.lag), None)
        if marked and not any(stop.lag for stop in stops):
            raise self.untimed(marked, self.item_class(marked))
        return Path(tuple(stops))

    def untimed(self, where: Token, cls: str) -> ModelError:
        return where.error(
            f"{cls} has no TIME, so it has no earlier step. Declare it with TIME and a column."
        )

    def finished(self) -> Schema:
        return replace(self.schema, attributes=tuple(self.attributes()))


def check_aggregate(function: Aggregate, cause: Attribute, where: Token) -> None:
    # Text may be a yes or a no, which only its rows can show.
    numeric = cause.kind not in ("time", "other") and not cause.category
    if not numeric and function not in ("COUNT", "DISTINCT", *PICKING):
        what = "labels" if cause.category else f"{cause.kind} values"
        raise where.error(
            f"{function} needs numbers, and {cause} holds {what}. Compute a number from it with ATTRIBUTE."
        )
