"""The tables and columns that a model's names stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from causaldb.errors import DataError, ModelError, did_you_mean
from causaldb.model import expressions, keys, permitted
from causaldb.model.catalog import Catalog, TableKeys
from causaldb.model.schema import Kind
from causaldb.model.syntax import ClassText
from causaldb.model.tokens import Token

Source = exp.Table | exp.Subquery


@dataclass
class Tables:
    """A catalog whose answers are kept, and whose names ignore case."""

    catalog: Catalog
    keys: Mapping[str, TableKeys]
    known: dict[Source, Mapping[str, Kind]] = field(default_factory=dict)

    def find(self, name: str) -> str | None:
        same = [each for each in sorted(self.keys) if each.casefold() == name.casefold()]
        return name if name in same else next(iter(same), None)

    def declared(self, source: Source | None) -> TableKeys:
        return (isinstance(source, exp.Table) and self.catalog.find_table(source)) or TableKeys()

    def columns(self, source: Source) -> Mapping[str, Kind]:
        if source not in self.known:
            kinds = self.catalog.columns(select_all(source))
            spelled = {name.casefold(): name for name in kinds}
            for name in (name for name in kinds if spelled[name.casefold()] != name):
                raise DataError(
                    f"A model's names ignore case, so it cannot tell the column {name} from "
                    f"{spelled[name.casefold()]}. Rename one in FROM (SELECT ...)."
                )
            self.known[source] = kinds
        return self.known[source]

    def source(self, line: ClassText) -> Source:
        where = line.source[0] if line.source else line.name
        source = expressions.source(line.source) or expressions.table(line.name.value)
        if not line.source and not line.participants and len(self.keys) == 1:
            source = expressions.table(*self.keys)
        if keys.table_name(source) and (name := self.find(source.name)):
            source = expressions.table(name)
        try:
            self._require_own(source, "" if line.source else " Name the table with FROM.")
        except (ModelError, DataError) as error:
            raise where.error(str(error)) from None
        try:
            self.columns(source)
        except DataError as error:
            raise where.error(f"The rows of {line.name} cannot be read: {error}") from None
        return source

    def _require_own(self, source: Source, advice: str) -> None:
        """A model reads its source and nothing else. An engine may take an unknown table's name for a path."""
        if isinstance(source, exp.Table):
            tables = [source]
        else:
            used = permitted.require_safe(source.unnest())
            tables = [expressions.table(*name) for name in sorted(used.tables)]
            for path in sorted(filter(None, used.files)):
                permitted.require_inside(path, self.catalog.folder())
        for table in tables:
            if self.catalog.find_table(table) is None:
                name = ".".join(part.name for part in table.parts)
                listed = f" It has {', '.join(sorted(self.keys)[:20])}." if self.keys else ""
                hint = did_you_mean(table.name, self.keys) or listed
                raise ModelError(f"The database has no table {name}.{hint}{advice}")

    def find_column(self, source: Source, name: str) -> str | None:
        return next((each for each in self.columns(source) if each.casefold() == name.casefold()), None)

    def column(self, source: Source, name: Token) -> str:
        if spelling := self.find_column(source, name.value):
            return spelling
        hint = did_you_mean(name.value, self.columns(source))
        raise name.error(f"{describe(source)} has no column {name}.{hint}")


def select_all(source: Source) -> exp.Select:
    named = source.copy()
    if isinstance(named, exp.Subquery):
        named.set("alias", exp.TableAlias(this=exp.to_identifier("source")))
    return exp.select(exp.Star()).from_(named, copy=False)


def describe(source: Source) -> str:
    return f"The table {source.name}" if isinstance(source, exp.Table) else "The query"


def same_source(a: Source | None, b: Source | None) -> bool:
    if isinstance(a, exp.Table) and isinstance(b, exp.Table):
        return [part.name.casefold() for part in a.parts] == [part.name.casefold() for part in b.parts]
    return a is not None and a == b
