"""Keys guessed from names and values: unique columns, and the columns whose values lie among theirs."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, product

from sqlglot import exp

from causaldb.backends import Backend
from causaldb.backends.session import call, named
from causaldb.errors import DataError
from causaldb.model import ForeignKey, Kind, TableKeys

Columns = tuple[str, ...]

_SAMPLE = 100_000
_KEY_LIKE = re.compile(r"(^|[_ .])(id|key|code|no|nr|number|uuid)$|(?<!pa)(?<!val)id$|num$", re.IGNORECASE)
_PERIOD = re.compile(
    r"(year|season|quarter|term|month|week|day|date|period)[_ .]?(id|key|no)?", re.IGNORECASE
)
_FEWEST_ITEMS = 20
"""A column with fewer values is more likely a label than a key."""
_ROW_NUMBER = re.compile(
    r"row[_ .]?(id|no|num|number|names?|index)?|index|level_0|column0+|unnamed.*|\.\.\.1|_n|obs",
    re.IGNORECASE,
)
"""What R, pandas, Stata and SAS call the numbers that they put beside the rows that they export."""
_STEP = re.compile(r"(time|t|yr|wave|round|visit|step|qtr)[_ .]?(id|no|num|number)?", re.IGNORECASE)
_FULLNESS = 0.5
"""The least share of its items' steps at which a panel has rows. A log of events is emptier."""


@dataclass(frozen=True)
class Sampled:
    name: str
    kinds: Mapping[str, Kind]
    sample: exp.Table
    """Some rows of the columns that could be keys."""
    size: int
    rows: int
    distinct: Mapping[str, int]
    """In the sample."""

    def spelled(self, column: str) -> str | None:
        return next((own for own in self.distinct if own.casefold() == column.casefold()), None)

    def is_key_like(self, column: str) -> bool:
        names = (name for name in self.kinds if not _ROW_NUMBER.fullmatch(name))
        return bool(_KEY_LIKE.search(column)) or column in (next(iter(self.kinds)), next(names, None))

    def is_time(self, column: str) -> bool:
        return self.kinds[column] == "time" or bool(_PERIOD.fullmatch(column))


@dataclass(frozen=True)
class Guess:
    table: str
    key: ForeignKey
    inclusion: float
    """The share of the distinct values that the other table has."""
    by_name: bool


def _is_generic(column: str) -> bool:
    """Whether tables may share this name and have nothing to do with each other."""
    return column.casefold() in ("id", "key", "code", "name") or bool(_ROW_NUMBER.fullmatch(column))


def _is_step(column: str) -> bool:
    return bool(_PERIOD.fullmatch(column) or _STEP.fullmatch(column))


def sampled_table(backend: Backend, name: str) -> Sampled:
    kinds = backend.columns(exp.select("*").from_(named(name)))
    usable = [
        column
        for column, kind in kinds.items()
        if kind in ("integer", "text", "time") or _KEY_LIKE.search(column) or _is_step(column)
    ]

    def sample(columns: list[str]) -> exp.Table:
        values: list[exp.Expr] = [exp.column(column) for column in columns] or [exp.true()]
        rows = exp.select(*values).from_(named(name))
        rows.set(
            "sample",
            exp.TableSample(method=exp.var("RESERVOIR"), size=exp.convert(_SAMPLE), seed=exp.convert(0)),
        )
        return backend.store(rows)

    while True:
        try:
            rows = sample(usable)
            break
        except DataError as error:
            if error.column not in usable:
                raise
            usable.remove(error.column)  # A column that cannot be read is no key.
    counts = map(_count_distinct, usable)
    total, *distinct = _one_row(backend, exp.select(call("count"), *counts).from_(rows))
    size = total if total < _SAMPLE else _one_row(backend, exp.select(call("count")).from_(named(name)))[0]
    return Sampled(name, kinds, rows, size, total, dict(zip(usable, distinct, strict=True)))


def guess_keys(
    backend: Backend, tables: Mapping[str, Sampled], declared: Mapping[str, TableKeys]
) -> tuple[dict[str, TableKeys], list[Guess]]:
    """The declared keys, completed by guesses. A database that declares any foreign key is taken at its word.

    A guess may refer to a table that does not exist: see `_unlisted`.
    """
    candidates = {
        name: [declared[name].primary] if declared[name].primary else _unique_columns(backend, table)
        for name, table in tables.items()
    }
    guesses: list[Guess] = []
    if not any(keys.foreign for keys in declared.values()):
        guesses = _one_key_a_table(list(_by_name(backend, tables, candidates)))
        guesses = _one_key_a_table([*guesses, *_by_values(backend, tables, candidates, guesses)])
        guesses += _composite(backend, tables, candidates, guesses)
        unlisted = list(_unlisted(backend, tables, candidates, guesses))
        taken = {(guess.table, guess.key.columns) for guess in unlisted}
        guesses = [guess for guess in guesses if (guess.table, guess.key.columns) not in taken] + unlisted
        guesses += _panels(backend, tables, candidates, guesses)
    referenced = {guess.key.table: guess.key.referenced for guess in guesses}
    keys = {name: TableKeys(key) for name, key in referenced.items() if name not in tables}
    for name in tables:
        foreign = (*declared[name].foreign, *(guess.key for guess in guesses if guess.table == name))
        linking = {key.columns for key in foreign}
        own = next((key for key in candidates[name] if key not in linking), ())
        keys[name] = TableKeys(declared[name].primary or referenced.get(name, own), foreign)
    return keys, guesses


def panel_key(backend: Backend, table: Sampled, keys: TableKeys) -> tuple[str, str] | None:
    """The columns of the item and the time, if the table has one row for most items at most times."""
    links = {key.columns[0] for key in keys.foreign if len(key.columns) == 1}
    paired = {column for key in keys.foreign if len(key.columns) > 1 for column in key.columns}
    repeated = [c for c, count in table.distinct.items() if 1 < count < table.rows and c not in paired]
    times = [c for c in repeated if table.is_time(c) or _is_step(c)]
    items = sorted(
        (c for c in repeated if c not in times),
        key=lambda c: (c not in links, table.distinct[c], not _KEY_LIKE.search(c), table.kinds[c] != "text"),
    )
    for pair in product(items, times):
        fits = table.rows <= math.prod(table.distinct[c] for c in pair) <= table.size / _FULLNESS
        if fits and _is_unique(backend, table.sample, pair) and is_key(backend, table, pair):
            counts = exp.select(*map(_count_distinct, pair)).from_(named(table.name))
            if math.prod(_one_row(backend, counts)) <= table.size / _FULLNESS:
                return pair
    return None


def _count_distinct(column: str) -> exp.Expr:
    return exp.Count(this=exp.Distinct(expressions=[exp.column(column)]))


def is_key(backend: Backend, table: Sampled, columns: Columns) -> bool:
    """Whether the columns have no repeats and no gaps. The sample's counts settle most cases."""
    counts = [table.distinct.get(column, table.rows) for column in columns]
    if not 0 < table.rows <= math.prod(counts):
        return False
    is_counted = table.rows < _SAMPLE and len(columns) == 1 and columns[0] in table.distinct
    return is_counted or _is_unique(backend, named(table.name), columns)


def _is_unique(backend: Backend, table: exp.Table, columns: Columns) -> bool:
    keys = [exp.column(column) for column in columns]
    faulty = exp.or_(call("count") > 1, *(key.is_(exp.null()) for key in keys))
    return not len(backend.fetch(exp.select(exp.true()).from_(table).group_by(*keys).having(faulty).limit(1)))


def _one_row(backend: Backend, query: exp.Query) -> list[int]:
    return [column[0].as_py() for column in backend.fetch(query).columns]


def _unique_columns(backend: Backend, table: Sampled) -> list[Columns]:
    return [
        (column,)
        for column in sorted(table.distinct, key=lambda name: bool(_ROW_NUMBER.fullmatch(name)))
        if table.kinds[column] != "time" and table.is_key_like(column) and is_key(backend, table, (column,))
    ]


def _match(backend: Backend, child: Sampled, columns: Columns, parent: Sampled, key: Columns) -> Guess:
    inclusion = 0.0
    pairs = list(zip(columns, key, strict=True))
    if all(
        len({child.kinds[a], parent.kinds[b]}) == 1
        or {child.kinds[a], parent.kinds[b]} == {"integer", "real"}
        for a, b in pairs
    ):
        present = (exp.column(column).is_(exp.null()).not_() for column in columns)
        values = exp.select(*map(exp.column, columns)).distinct().from_(child.sample).where(*present)
        equal = (exp.column(a, "child").eq(exp.column(b, "parent")) for a, b in pairs)
        keys = exp.select(*map(exp.column, key)).distinct().from_(named(parent.name)).subquery("parent")
        counts = exp.select(call("count"), call("count", exp.column(key[0], "parent"))).from_(
            values.subquery("child")
        )
        total, matched = _one_row(backend, counts.join(keys, on=exp.and_(*equal), join_type="left"))
        inclusion = matched / max(total, 1)
    return Guess(child.name, ForeignKey(columns, parent.name, key), inclusion, by_name=True)


def _stem(name: str) -> str:
    return re.sub(r"(ies|ses|s|y|se)$", "", re.sub(r"[\W_]", "", name.casefold()))


def _names_table(column: str, table: str) -> bool:
    """As `author_id`, `AuthorID` and `first_author` name `authors`."""
    return _stem(_KEY_LIKE.sub("", column)).endswith(_stem(table)) and bool(_stem(table))


def _single_keys(
    tables: Mapping[str, Sampled], candidates: Mapping[str, list[Columns]]
) -> list[tuple[Sampled, str]]:
    keys = ((table, key) for name, table in tables.items() for key in candidates[name])
    return [(table, key[0]) for table, key in keys if len(key) == 1 and key[0] in table.distinct]


def _by_name(
    backend: Backend, tables: Mapping[str, Sampled], candidates: Mapping[str, list[Columns]]
) -> Iterator[Guess]:
    def claim(table: Sampled, column: str) -> tuple[object, ...]:
        """Where a column is unique in several tables, the one that it is most surely the key of."""
        word = _stem(_KEY_LIKE.sub("", column))
        named_for = _names_table(column, table.name), bool(word) and _stem(table.name).startswith(word)
        others = sum(
            other is not table and table.spelled(key) is not None for other, key in keys if key != column
        )
        return *named_for, table.rows, -others, len(table.kinds), table.name

    keys = _single_keys(tables, candidates)
    for child in tables.values():
        for column in child.distinct:
            is_own = (column,) in candidates[child.name]
            if is_own and _is_generic(column):
                continue
            parents = [
                (parent, key)
                for parent, key in keys
                if key.casefold() == column.casefold()
                or _names_table(column, parent.name)
                or (not _is_generic(key) and column.casefold().endswith(f"_{key.casefold()}"))
            ]
            for parent, key in sorted(parents, key=lambda pair: claim(pair[0], column), reverse=True):
                if parent is child and is_own:
                    break
                if (guess := _match(backend, child, (column,), parent, (key,))).inclusion >= 0.5:
                    yield guess
                    break


def _by_values(
    backend: Backend,
    tables: Mapping[str, Sampled],
    candidates: Mapping[str, list[Columns]],
    known: list[Guess],
) -> Iterator[Guess]:
    """Small whole numbers lie among any table's keys, so a number must also be named as a key, and reach many."""
    taken = {(guess.table, guess.key.columns) for guess in known}
    for child in tables.values():
        for column, count in child.distinct.items():
            if count < 2 or (child.name, (column,)) in taken or (column,) in candidates[child.name]:
                continue
            may_link = bool(_KEY_LIKE.search(column)) or (
                len(child.kinds) <= 3 and not candidates[child.name]
            )
            for parent, key in sorted(_single_keys(tables, candidates), key=lambda pair: pair[0].rows):
                reaches_many = count >= max(_FEWEST_ITEMS, parent.rows / 2)
                # A repeated `id` beside the rows' numbers names whose rows they are, and no other row.
                is_numbering = parent is child and bool(_ROW_NUMBER.fullmatch(key))
                plausible = child.kinds[column] == "text" or (may_link and reaches_many and not is_numbering)
                if (
                    plausible
                    and (guess := _match(backend, child, (column,), parent, (key,))).inclusion >= 0.9
                ):
                    if parent is not child or not _is_alias(backend, child, column, key):
                        yield replace(guess, by_name=False)
                    break


def _is_alias(backend: Backend, table: Sampled, column: str, key: str) -> bool:
    """Whether a column mostly repeats its own row's key, as the same item's id in another system may."""
    same = call("count", exp.case().when(exp.column(column).eq(exp.column(key)), exp.true()))
    equal, present = _one_row(
        backend, exp.select(same, call("count", exp.column(column))).from_(table.sample)
    )
    return 2 * equal > present


def _one_key_a_table(guesses: list[Guess]) -> list[Guess]:
    """An entity has one key: the column that is referred to most."""
    targets = [(guess.key.table, guess.key.referenced) for guess in guesses]
    chosen = dict(sorted(targets, key=lambda target: (targets.count(target), target)))
    return [guess for guess in guesses if chosen[guess.key.table] == guess.key.referenced]


def _composite(
    backend: Backend,
    tables: Mapping[str, Sampled],
    candidates: Mapping[str, list[Columns]],
    known: list[Guess],
) -> list[Guess]:
    """Declared keys of several columns; and pairs such as a place and a time, which a larger table repeats."""
    guesses = []
    for parent in tables.values():
        if any(guess.key.table == parent.name for guess in known):
            continue
        links = {guess.key.columns[0] for guess in known if guess.table == parent.name}
        times = set(filter(parent.is_time, parent.distinct))
        parts = [c for c in parent.distinct if c in links | times or parent.is_key_like(c)]
        pairs: list[Columns] = [pair for pair in combinations(parts, 2) if len(set(pair) & times) == 1]
        for key in (
            [key for key in candidates[parent.name] if len(key) > 1] if candidates[parent.name] else pairs
        ):
            children = [
                (child, tuple(child.spelled(column) or "" for column in key))
                for child in tables.values()
                if child is not parent and all(map(child.spelled, key))
            ]
            is_repeated = any(child.rows >= parent.rows for child, _ in children)
            if is_repeated and is_key(backend, parent, key):
                matches = [
                    _match(backend, child, columns, parent, key)
                    for child, columns in children
                    if not _is_unique(backend, child.sample, columns)
                ]
                if accepted := [guess for guess in matches if guess.inclusion >= 0.9]:
                    guesses += accepted
                    break
    return guesses


def _panels(
    backend: Backend,
    tables: Mapping[str, Sampled],
    candidates: Mapping[str, list[Columns]],
    known: list[Guess],
) -> list[Guess]:
    """Links to a thing in a period, such as a player's year, that several tables repeat and none lists."""
    uses: dict[tuple[str, str], list[tuple[Sampled, Columns]]] = {}
    for guess in (guess for guess in known if len(guess.key.columns) == 1):
        table, (item,) = tables[guess.table], guess.key.columns
        for period in (column for column in table.distinct if _PERIOD.fullmatch(column)):
            if table.distinct[period] > 1 and (item,) not in candidates[table.name]:
                uses.setdefault((guess.key.table, period.casefold()), []).append((table, (item, period)))
    guesses, names = [], {name.casefold() for name in tables}
    for (parent, _), namesakes in sorted(uses.items()):
        widest, key = max(namesakes, key=lambda use: use[0].rows)
        is_listed = any(key[0] in guess.key.columns[:-1] + guess.key.columns[1:] for guess in known)
        members = [use for use in namesakes if _match(backend, *use, widest, key).inclusion >= 0.5]
        if len({table.name for table, _ in members}) > 1 and not is_listed:
            name = f"{parent}_{_KEY_LIKE.sub('', key[1]) or key[1]}"
            name += "_item" * (name.casefold() in names)
            guesses += [
                Guess(t.name, ForeignKey(columns, name, key), 1.0, by_name=True) for t, columns in members
            ]
    return guesses


def _unlisted(
    backend: Backend,
    tables: Mapping[str, Sampled],
    candidates: Mapping[str, list[Columns]],
    known: list[Guess],
) -> Iterator[Guess]:
    """Links to things that several tables name and none lists in full, such as the customers in orders and calls."""
    linked = {(guess.table, column) for guess in known for column in guess.key.columns}
    in_pairs = {c.casefold() for guess in known if len(guess.key.columns) > 1 for c in guess.key.columns}
    uses: dict[str, list[tuple[Sampled, str]]] = {}
    for table in tables.values():
        for column in table.distinct:
            is_free = not (_is_generic(column) or column.casefold() in in_pairs or table.is_time(column))
            # Numbers and codes, such as seq_num, are shared by chance too often.
            if is_free and _KEY_LIKE.search(column) and column.casefold().endswith(("id", "key")):
                uses.setdefault(column.casefold(), []).append((table, column))
    names = {name.casefold() for name in tables}
    for namesakes in uses.values():
        loose = [(t, c) for t, c in namesakes if (t.name, c) not in linked and (c,) not in candidates[t.name]]
        widest, key = max(namesakes, key=lambda use: use[0].distinct[use[1]])
        if not loose or len(namesakes) < 2 or widest.distinct[key] < _FEWEST_ITEMS:
            continue
        members = [
            use for use in namesakes if _match(backend, use[0], use[1:], widest, (key,)).inclusion >= 0.5
        ]
        if len(members) > 1 and any(use in members for use in loose):
            name = _KEY_LIKE.sub("", key) or key
            while name.casefold() in names:
                name += "_item"
            names.add(name.casefold())
            yield from (Guess(t.name, ForeignKey((c,), name, (key,)), 1.0, by_name=True) for t, c in members)
