"""Entities and relationships read off a database's declared primary and foreign keys."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from sqlglot import exp

from causaldb.model.catalog import ForeignKey, TableKeys
from causaldb.model.expressions import table
from causaldb.model.schema import Entity, Participant, Relationship


def table_name(source: exp.Expr | None) -> str | None:
    """The folded name of a source that is a plain, unqualified table."""
    return source.name.casefold() if isinstance(source, exp.Table) and not source.db else None


def is_link_table(name: str, tables: Mapping[str, TableKeys], used_as_atom: Collection[str]) -> bool:
    """A table of links has several foreign keys, and is keyed by them or is used as a relationship."""
    keys = tables[name]
    referred = any(
        key.table.casefold() == name.casefold() for each in tables.values() for key in each.foreign
    )
    if len(keys.foreign) < 2 or referred:
        return False
    within = [key for key in keys.foreign if set(key.columns) <= set(keys.primary)]
    return len(within) > 1 or name.casefold() in used_as_atom


def infer_entities(tables: Mapping[str, TableKeys], links: Collection[str]) -> list[Entity]:
    entities = []
    for name in sorted(tables):
        if name not in links:
            targets = (key for each in tables.values() for key in each.foreign)
            referenced = sorted(key.referenced for key in targets if key.table.casefold() == name.casefold())
            entities.append(Entity(name, table(name), tables[name].primary or next(iter(referenced), ())))
    return entities


def participant(key: ForeignKey, entities: Sequence[Entity]) -> Participant | None:
    """The entity whose key a foreign key refers to, with the columns in the order of that key."""
    for entity in entities:
        referenced = [column.casefold() for column in key.referenced or entity.key]
        wanted = [column.casefold() for column in entity.key]
        if _refers_to(key, entity.source) and sorted(referenced) == sorted(wanted) != []:
            return Participant(entity.name, tuple(key.columns[referenced.index(column)] for column in wanted))
    return None


def _refers_to(key: ForeignKey, source: exp.Expr | None) -> bool:
    if isinstance(source, exp.Table) and source.db:
        return f"{source.db}.{source.name}".casefold() == key.qualified.casefold()
    return table_name(source) == key.table.casefold()


def infer_relationships(
    name: str, keys: TableKeys, columns: Sequence[str], entities: Sequence[Entity]
) -> list[Relationship]:
    """An entity's foreign keys give one each, `table_target`. Any other table is one, under its own name."""
    linked = [each for key in keys.foreign if (each := participant(key, entities))]
    order = [column.casefold() for column in columns]
    linked.sort(key=lambda each: order.index(each.columns[0].casefold()))
    owner = next((entity for entity in entities if table_name(entity.source) == name.casefold()), None)
    if owner is None:
        return [Relationship(name, tuple(linked), table(name))] if len(linked) > 1 else []
    targets = Counter(each.entity for each in linked)
    row = Participant(owner.name, owner.key, once=True)
    return [
        Relationship(
            f"{owner.name}_{each.entity if targets[each.entity] == 1 else '_'.join(each.columns)}",
            (row, each),
            owner.source,
            time=owner.time,
            own=0,
        )
        for each in linked
    ]
