"""ENTITY and RELATIONSHIP lines as a schema, matched to the database's tables where there is one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from causaldb.errors import DataError, ModelError, did_you_mean
from causaldb.model import expressions, keys
from causaldb.model.catalog import Catalog
from causaldb.model.path import Semantics
from causaldb.model.schema import Attribute, Entity, Kind, Participant, Relationship, Schema
from causaldb.model.scope import Scope, Undecided
from causaldb.model.syntax import ClassText, ModelText, ParticipantText, Term, VariableText
from causaldb.model.tables import Source, Tables, describe, same_source, select_all

ONE_TABLE = "Unit"
"""The entity of a one-table model that names none, until it is bound and takes its table's name."""


def _folded(names: Sequence[str]) -> list[str]:
    return [name.casefold() for name in names]


def read_classes(text: ModelText, semantics: Semantics, catalog: Catalog | None) -> Scope:
    """The scope in which a text's attributes and rules are read."""
    tables = Tables(catalog, catalog.tables()) if catalog else None
    seen: set[str] = set()
    for line in text.classes:
        if line.name.folded in seen:
            raise line.name.error(f"{line.name} is declared twice.")
        seen.add(line.name.folded)
    links = [line for line in text.classes if line.participants]
    entities = [_entity(line, tables) for line in text.classes if not line.participants]
    declared = bool(entities)
    if not declared:
        entities = _undeclared_entities(text, tables)
    relationships = [_relationship(line, entities, tables) for line in links]
    if tables and not (declared and links):
        relationships += _inferred_relationships(tables, entities, relationships)
    schema = _with_step_length(Schema(tuple(entities), tuple(relationships)), text.classes)
    one_table = not declared and len(schema.classes) == 1
    if tables:
        return Scope(
            replace(schema, attributes=tuple(_columns(schema, tables))), semantics, one_table=one_table
        )
    stored = any(line.source or line.key for line in text.classes)
    listed = any(not (each.latent or each.expression) for each in text.attributes)
    is_open = stored or not listed or not declared
    open_classes = not declared or (stored and not links)
    return Scope(schema, semantics, open_columns=is_open, open_classes=open_classes, one_table=one_table)


def _atom_names(text: ModelText) -> set[str]:
    """The names that the text uses as relationships."""
    names = set()
    for rule in text.rules:
        for term, _ in (each for tokens in rule.where for each in expressions.bracketed_terms(tokens)):
            if len(term.arguments) > 1:
                names.add(term.name.folded)
    return names


def _undeclared_entities(text: ModelText, tables: Tables | None) -> list[Entity]:
    if tables is None:
        return [Entity(_sole_class(text))]
    atoms = _atom_names(text)
    links = {name for name in tables.keys if keys.is_link_table(name, tables.keys, atoms)}
    for name, declared in tables.keys.items():
        linking = {column.casefold() for key in declared.foreign for column in key.columns}
        if len(declared.foreign) > 1 and linking >= {*_folded([*tables.columns(expressions.table(name))])}:
            links.add(name)
    taken = {(line.source or [line.name])[-1].folded for line in text.classes}
    taken_links = {
        name for name, each in tables.keys.items() if name.casefold() in taken and not each.primary
    }
    entities = keys.infer_entities(tables.keys, links | taken_links)
    if not entities:
        raise ModelError("The database has no tables.")
    return entities


def _sole_class(text: ModelText) -> str:
    """The name that a one-table text gives its entity. Raises if the text may be about several tables."""
    names = [argument for term in text.declared for argument in term.arguments]
    several = [line.name for line in text.classes]
    for rule in text.rules:
        terms = (rule.effect, *rule.causes)
        names += [stop.name for term in terms if isinstance(term, VariableText) for stop in term.stops]
        used = [term for term in terms if isinstance(term, Term)]
        used += [
            term
            for tokens in rule.where
            for term, is_round in expressions.bracketed_terms(tokens)
            if not is_round
        ]
        variables = {argument.folded for term in used for argument in term.arguments}
        if len(variables) > 1 or (variables and _atom_names(ModelText(rules=[rule]))):
            several.append(rule.effect.name)
    several += [name for name in names if name.folded != names[0].folded]
    if several:
        raise several[0].error(
            "The model has no ENTITY lines, so its classes come from the database.", Undecided
        )
    return names[0].value if names else ONE_TABLE


def _entity(line: ClassText, tables: Tables | None) -> Entity:
    if line.symmetric:
        raise line.name.error("SYMMETRIC is for a relationship between an entity and itself.")
    written = [column for column in line.key if not line.time or column.folded != line.time.folded]
    if len({column.folded for column in written}) < len(written):
        raise written[-1].error("A key names each column once.")
    if tables is None:
        key = tuple(column.value for column in written)
        return Entity(
            line.name.value, expressions.source(line.source), key, line.time.value if line.time else None
        )
    source = tables.source(line)
    time = _time(line, source, tables)
    key = tuple(tables.column(source, column) for column in written)
    if not line.key:
        key = tuple(column for column in tables.declared(source).primary if column != time)
    return Entity(line.name.value, source, key, time)


def _time(line: ClassText, source: Source | None, tables: Tables | None) -> str | None:
    if line.time is None or tables is None or source is None:
        return line.time.value if line.time else None
    column = tables.column(source, line.time)
    kind = tables.columns(source)[column]
    if kind == "text":  # It may spell either numbers or dates.
        return column
    if line.every and (kind == "time") != isinstance(expressions.step_length(line.every), exp.Interval):
        need = {"time": "an interval, such as INTERVAL 1 DAY"}.get(kind, "a number")
        raise line.every[0].error(f"{column} holds {kind} values, so EVERY takes {need}.")
    if line.every and kind not in ("integer", "real", "time"):
        raise line.every[0].error(
            f"{column} holds {kind} values, which have no step length. Leave EVERY out."
        )
    return column


def _participants(line: ClassText, entities: Sequence[Entity]) -> Iterator[tuple[ParticipantText, Entity]]:
    by_name = {entity.name.casefold(): entity for entity in entities}
    waiting = list(line.participants)
    while waiting:
        written = waiting.pop(0)
        entity = by_name.get(written.name.folded)
        if entity is None:
            hint = did_you_mean(written.name.value, [each.name for each in entities])
            raise written.name.error(f"{written.name} is not an entity.{hint}")
        # A composite BY may be written without brackets: Weather BY origin, hour.
        while 0 < len(written.columns) < len(entity.key) and waiting and not waiting[0].columns:
            if waiting[0].name.folded in by_name:
                break
            more = waiting.pop(0)
            written = ParticipantText(written.name, (*written.columns, more.name), written.once or more.once)
        if written.columns and entity.key and len(written.columns) != len(entity.key):
            raise written.columns[0].error(f"BY takes one column for each of ({', '.join(entity.key)}).")
        yield written, entity


def _relationship(line: ClassText, entities: Sequence[Entity], tables: Tables | None) -> Relationship:
    roles = list(_participants(line, entities))
    if line.key:
        raise line.key[0].error("A relationship has no KEY. Name each participant's columns with BY.")
    if len(roles) < 2:
        raise line.name.error("A relationship has two or more participants.")
    if line.symmetric and (len(roles) != 2 or roles[0][1] != roles[1][1]):
        raise line.name.error("SYMMETRIC is for a relationship between an entity and itself.")
    source = _link_source(line, roles, tables) if tables else expressions.source(line.source)
    homes = [role for role, (_, entity) in enumerate(roles) if same_source(source, entity.source)]
    by = [[column.folded for column in written.columns] for written, _ in roles]
    selves = [role for role in homes if by[role] in ([], _folded(roles[role][1].key))]
    own = selves[0] if selves and not line.symmetric else None
    participants: list[Participant] = []
    for role, (written, entity) in enumerate(roles):
        columns = tuple(column.value for column in written.columns)
        if tables and source:
            columns = entity.key if role == own else _join_columns(written, entity, source, tables)
            if columns and any(
                each.columns == columns for each in participants if each.entity == entity.name
            ):
                raise written.name.error(
                    f"Both {entity.name} roles join on {', '.join(columns)}. Use BY on each."
                )
        participants.append(Participant(entity.name, columns, written.once or role == own))
    time = _time(line, source, tables) or (roles[homes[0]][1].time if homes else None)
    return Relationship(line.name.value, tuple(participants), source, line.symmetric, time, own)


def _link_source(line: ClassText, roles: Sequence[tuple[ParticipantText, Entity]], tables: Tables) -> Source:
    """Without FROM: the table of that name, or else the one participant's table that holds every key."""
    if not line.source and tables.find(line.name.value) is None:
        wanted = [name for each, entity in roles for name in [c.value for c in each.columns] or entity.key]
        sources = dict.fromkeys(entity.source for _, entity in roles if entity.source)
        homes = [each for each in sources if all(tables.find_column(each, name) for name in wanted)]
        if len(homes) == 1:
            return homes[0]
    return tables.source(line)


def _join_columns(
    written: ParticipantText, entity: Entity, source: Source, tables: Tables
) -> tuple[str, ...]:
    if not entity.key or entity.source is None:
        raise written.name.error(
            f"{entity.name} has no KEY, so only its own table can link it. Give it a KEY."
        )
    columns = tuple(tables.column(source, column) for column in written.columns)
    if not columns:
        foreign = [
            each for key in tables.declared(source).foreign if (each := keys.participant(key, [entity]))
        ]
        named = [tables.find_column(source, column) for column in entity.key]
        # A declared foreign key outranks a column that only shares the key's name, such as the table's own id.
        columns = foreign[0].columns if len(foreign) == 1 else tuple(filter(None, named))
        if len(columns) < len(entity.key):
            missing = entity.key[named.index(None)]
            raise written.name.error(
                f"{describe(source)} has no column {missing} to join {entity.name} on."
                f"{did_you_mean(missing, tables.columns(source))} Name the column: {written.name} BY column."
            )
    for column, target in zip(columns, entity.key, strict=True):
        here = (f"{source.name or 'query'}.{column}", tables.columns(source)[column])
        _check_types(here, (f"{entity.name}.{target}", tables.columns(entity.source)[target]), source, column)
    return columns


def _check_types(here: tuple[str, Kind], there: tuple[str, Kind], source: Source, column: str) -> None:
    if here[1] != there[1] and {here[1], there[1]} != {"integer", "real"}:
        raise DataError(
            f"{here[0]} is {here[1]}, but it joins {there[0]}, which is {there[1]}. "
            "The types must agree: CAST one in FROM (SELECT ...).",
            table=source.name or None,
            column=column,
        )


def _inferred_relationships(
    tables: Tables, entities: Sequence[Entity], declared: Sequence[Relationship]
) -> Iterator[Relationship]:
    names = {each.name.casefold() for each in Schema(tuple(entities), tuple(declared)).classes}
    joins = {(each.source, frozenset(role.columns for role in each.participants)) for each in declared}
    for name, table_keys in sorted(tables.keys.items()):
        columns = list(tables.columns(expressions.table(name))) if table_keys.foreign else []
        for each in keys.infer_relationships(name, table_keys, columns, entities):
            join = (each.source, frozenset(role.columns for role in each.participants))
            if each.name.casefold() not in names and join not in joins:
                names.add(each.name.casefold())
                yield each


def _with_step_length(schema: Schema, lines: Sequence[ClassText]) -> Schema:
    """All timed classes share their steps, so one EVERY holds for them all."""
    every = None
    for line in lines:
        if line.every:
            if not schema.is_timed(line.name.value):
                raise line.every[0].error(f"EVERY needs a TIME column on {line.name}.")
            length = expressions.step_length(line.every)
            if every is not None and every != length:
                raise line.every[0].error(f"A model has one step length, and an earlier line says {every}.")
            every = length
    if any(entity.time for entity in schema.entities):
        return replace(
            schema, entities=tuple(replace(e, every=every) if e.time else e for e in schema.entities)
        )
    linked = tuple(replace(each, every=every) if each.time else each for each in schema.relationships)
    return replace(schema, relationships=linked)


def _columns(schema: Schema, tables: Tables) -> Iterator[Attribute]:
    timed: list[tuple[str, Kind]] = []
    for each in schema.classes:
        assert each.source is not None
        columns = tables.columns(each.source)
        if each.time:
            timed.append((f"{each.name}.{each.time}", columns[each.time]))
            _check_types(timed[-1], timed[0], each.source, each.time)
        roles = each.participants if isinstance(each, Relationship) else ()
        if not any(same_source(each.source, schema.entity(role.entity).source) for role in roles):
            labels = tables.declared(each.source).categories
            dates = tables.catalog.dates(select_all(each.source)) if "time" in columns.values() else ()
            for name, kind in columns.items():
                yield Attribute(each.name, name, kind, category=name in labels, is_date=name in dates)
