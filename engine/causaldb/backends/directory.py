"""The tables of a database that has schemas: which one a name finds, and its declared keys."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

from causaldb.backends.source import require_distinct
from causaldb.errors import DataError
from causaldb.model.catalog import ForeignKey, TableKeys
from causaldb.model.tokens import quote

Place = tuple[str, ...]
"""A table's full name: its schema and name, after its database where there can be several."""
Key = tuple[Place, Sequence[str], Place | None, Sequence[str]]
"""A table and its columns; for a foreign key, also the table and any columns that it names."""


class Directory:
    def __init__(self, places: Mapping[Place, bool], keys: Iterable[Key]) -> None:
        """`places` says of each table whether its bare name finds it. Earlier ones hide later ones."""
        self._named: dict[str, list[Place]] = defaultdict(list)
        for place in places:
            self._named[place[-1].lower()].append(place)
        self._bare = {place for place, bare in places.items() if bare}
        self._primary: dict[Place, tuple[str, ...]] = {}
        self._foreign: dict[Place, list[Key]] = defaultdict(list)
        for key in keys:
            if key[2] is None:
                self._primary[key[0]] = tuple(key[1])
            else:
                self._foreign[key[0]].append(key)

    def tables(self) -> Mapping[str, TableKeys]:
        """Those that a bare name finds, with the keys among them."""
        found = {}
        for name in sorted(self._named):
            for place in self._visible(name)[:1]:
                keys = self.keys(place)
                inward = tuple(key for key in keys.foreign if key.table.lower() in self._named)
                found[place[-1]] = TableKeys(keys.primary, inward)
        return found

    def keys(self, place: Place) -> TableKeys:
        foreign = []
        for _, columns, target, referenced in self._foreign[place]:
            assert target is not None
            for parent in self._named.get(target[-1].lower(), ()):
                if parent[:-1] == target[:-1]:
                    full = ".".join(parent[-2:])
                    name = parent[-1] if self._visible(parent[-1].lower())[:1] == [parent] else full
                    referenced = tuple(referenced) or self._primary.get(parent, ())
                    foreign.append(ForeignKey(tuple(columns), name, referenced, full))
        return TableKeys(self._primary.get(place, ()), tuple(foreign))

    def place(self, table: exp.Table) -> Place | None:
        name, within = table.name.lower(), [part.name.lower() for part in table.parts[:-1]]
        found = (
            [p for p in self._named.get(name, ()) if _lies_in(p, within)] if within else self._visible(name)
        )
        found.sort(key=lambda place: bool(within) and place[-2].lower() not in (within[-1], "main"))
        require_distinct((place[-1] for place in found if place[:-1] == found[0][:-1]), "tables")
        return found[0] if found else None

    def find(self, table: exp.Table) -> TableKeys | None:
        if place := self.place(table):
            return self.keys(place)
        if others := self._named.get(table.name.lower()):
            names = (".".join(map(quote, place[-2:] if place[-2] != "main" else place)) for place in others)
            raise DataError(f"Name the table with its schema: {' or '.join(names)}.", table=table.name)
        return None

    def _visible(self, name: str) -> list[Place]:
        return [place for place in self._named.get(name, ()) if place in self._bare]


def unambiguous(places: Iterable[Place]) -> dict[Place, bool]:
    """For a database with nothing on its search path: a bare name finds the one table that has it."""
    counts = Counter(place[-1].lower() for place in places)
    return {place: counts[place[-1].lower()] == 1 for place in places}


def _lies_in(place: Place, qualifiers: Sequence[str]) -> bool:
    parts = (part.lower() for part in place[:-1])
    return all(qualifier in parts for qualifier in qualifiers)
