"""The text of a starting model. Each line that rests on a guess says so, and why."""

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from causaldb.backends import Backend
from causaldb.backends.session import named
from causaldb.errors import DataError
from causaldb.model import Entity, Model, Relationship, Schema, TableKeys
from causaldb.model.keys import infer_entities, infer_relationships, is_link_table
from causaldb.model.tokens import quote
from causaldb.starter.guessing import Guess, Sampled, guess_keys, is_key, panel_key, sampled_table
from causaldb.starter.marks import column_marks

_BIRTH = re.compile(r"birth|born|^dob$", re.IGNORECASE)
_RULES = """\
-- Rules say what causes what. Only you know them; they cannot be read off the keys. For example:
--   Outcome[A] <= Treatment[A], Confounder[A]
--   Outcome[A] <= Cause[B] WHERE Link(A, B)
-- A treatment or an outcome need not be a column:
--   ATTRIBUTE Large[Class] = size > 100
--   Total[A] = SUM(Amount[B]) WHERE Link(A, B)"""

_PANEL = """\
-- To compare each item with its own past (difference in differences, fixed effects), ask with:
--   LATENT Level[{0}] STABLE
--   Treatment[A] <= Level[A]
--   Outcome[A] <= Treatment[A], Level[A]"""


def starting_model(backend: Backend) -> str:
    """Entities and relationships from the declared keys or, without them, from names and values."""
    with backend.workspace():
        every = backend.tables()
        declared = {name: keys for name, keys in every.items() if not keys.is_view} or every
        if not declared:
            raise DataError("The database has no tables to write a model for.")
        tables = {name: sampled_table(backend, name) for name in sorted(declared)}
        keys, guesses = guess_keys(backend, tables, declared)
        entities = infer_entities(keys, [name for name in tables if _holds_links(tables[name], keys)])
        entities = [_dated(each, tables, keys) for each in entities]
        entities = [_stepped(backend, each, tables, keys) for each in entities]
        relationships = [
            _with_once(backend, table, relationship) if guesses else relationship
            for name, table in tables.items()
            for relationship in infer_relationships(name, keys[name], list(table.kinds), entities)
        ]
        classes = Schema(tuple(entities), tuple(relationships)).classes
        marks = [line for each in classes for line in _marks(backend, each, tables, keys)]
    views = ", ".join(quote(name) for name in sorted(every) if name not in declared)
    sections = [
        [
            _line(each, _key_note(each, declared[each.name]))
            if each.name in declared
            else _gathered(each, guesses)
            for each in entities
        ],
        [_line(each, _link_note(each, guesses, declared)) for each in relationships],
        [line for table in tables.values() for line in _columns(table, keys[table.name])],
        marks,
        [f"-- Views, which are left out: {' '.join(views.split())}"] * bool(views),
        [_RULES],
        [_PANEL.format(quote(each.name)) for each in entities if each.time][:1],
    ]
    return "\n".join("".join(f"{line}\n" for line in lines) for lines in sections if lines)


def _holds_links(table: Sampled, keys: Mapping[str, TableKeys]) -> bool:
    """Beside tables keyed by their foreign keys: those with no key, two foreign keys and little else."""
    own = keys[table.name]
    linking = {column for key in own.foreign for column in key.columns}
    is_bare = set(own.primary) <= linking and len(own.foreign) == 2 and len(table.kinds) - len(linking) <= 3
    return is_link_table(table.name, keys, [table.name.casefold()] * is_bare)


def _with_once(backend: Backend, table: Sampled, relationship: Relationship) -> Relationship:
    roles = (replace(p, once=p.once or is_key(backend, table, p.columns)) for p in relationship.participants)
    return replace(relationship, participants=tuple(roles))


def _line(each: Entity | Relationship, note: str) -> str:
    schema = Schema((each,)) if isinstance(each, Entity) else Schema((), (each,))
    return str(Model(schema)).rstrip() + (f"  -- {' '.join(note.split())}" if note else "")


def _gathered(entity: Entity, guesses: Sequence[Guess]) -> str:
    """An entity without a table is every value that the columns which name it hold."""
    selects = [
        exp.select(*(exp.column(a).as_(b) for a, b in zip(guess.key.columns, entity.key, strict=True)))
        .from_(named(guess.table))
        .where(*(exp.column(column).is_(exp.null()).not_() for column in guess.key.columns))
        for guess in guesses
        if guess.key.table == entity.name
    ]
    source = exp.union(*selects).subquery()
    return _line(replace(entity, source=source), "guess: no one table lists them all")


def _dated(entity: Entity, tables: Mapping[str, Sampled], keys: Mapping[str, TableKeys]) -> Entity:
    """A table of events belongs to something, and has a date that is no part of a key and is not a birth."""
    if entity.name not in tables or not keys[entity.name].foreign:
        return entity
    # Dating a stay would put its treatment at admission, and so silently leave out every reading taken during it.
    if _is_referred_to(entity, keys):
        return entity
    linking = _linking(keys[entity.name])
    dates = [name for name, kind in tables[entity.name].kinds.items() if kind == "time"]
    if not dates or linking & set(dates) or any(_BIRTH.search(name) for name in dates):
        return entity
    return replace(entity, dated=dates[0])


def _stepped(
    backend: Backend, entity: Entity, tables: Mapping[str, Sampled], keys: Mapping[str, TableKeys]
) -> Entity:
    """A panel is keyed by its item, with a TIME. A table that others refer to keeps the key that they use."""
    if entity.name not in tables or entity.dated or _is_referred_to(entity, keys):
        return entity
    pair = panel_key(backend, tables[entity.name], keys[entity.name])
    return replace(entity, key=pair[:1], time=pair[1]) if pair else entity


def _is_referred_to(entity: Entity, keys: Mapping[str, TableKeys]) -> bool:
    return any(key.table == entity.name for each in keys.values() for key in each.foreign)


def _linking(keys: TableKeys) -> set[str]:
    return {*keys.primary, *(column for key in keys.foreign for column in key.columns)}


def _key_note(entity: Entity, declared: TableKeys) -> str:
    if entity.time:
        return f"guess: a panel, with one row for each {entity.key[0]} and {entity.time}"
    key = "the key is unique in the data" if entity.key else "no key found, so each row is an item"
    reasons = [key] * (not declared.primary) + ["dated by its first date"] * bool(entity.dated)
    return f"guess: {'; '.join(reasons)}" if reasons else ""


def _marks(
    backend: Backend,
    owner: Entity | Relationship,
    tables: Mapping[str, Sampled],
    keys: Mapping[str, TableKeys],
) -> Iterator[str]:
    name = owner.source.name if isinstance(owner.source, exp.Table) else ""
    if name in tables and (isinstance(owner, Entity) or owner.own is None):
        own = owner.identifiers if isinstance(owner, Entity) else ()
        yield from column_marks(backend, owner.name, tables[name], {*_linking(keys[name]), *own})


def _link_note(relationship: Relationship, guesses: Sequence[Guess], tables: Collection[str]) -> str:
    table = relationship.source.name if relationship.source else ""
    roles = {(role.entity, frozenset(role.columns)) for role in relationship.participants}
    reasons = [
        f"{int(100 * guess.inclusion)}% of {', '.join(guess.key.columns)} values are in {guess.key.table}"
        + ("" if guess.by_name else ", though the names differ")
        if guess.key.table in tables
        else f"other tables have the same {', '.join(guess.key.columns)} values"
        for guess in guesses
        if guess.table == table and (guess.key.table, frozenset(guess.key.columns)) in roles
    ]
    return f"guess: {'; '.join(reasons)}" if reasons else ""


def _columns(table: Sampled, keys: TableKeys) -> Iterator[str]:
    if names := [quote(column) for column in table.kinds if column not in _linking(keys)]:
        text = " ".join(f"Attributes in {quote(table.name)}: {', '.join(names)}".split())
        yield from textwrap.wrap(text, 100, initial_indent="-- ", subsequent_indent="--   ")
