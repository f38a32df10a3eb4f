"""A model as text that reads back as the same model."""

from collections.abc import Iterator, Sequence
from itertools import count, groupby

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.dates import time_of
from causaldb.model.expressions import DIALECT, spelled
from causaldb.model.path import Path, RelationalVariable, Semantics
from causaldb.model.pattern import Pattern, position
from causaldb.model.question import spell_level
from causaldb.model.rule import Rule, call
from causaldb.model.schema import ROW, Attribute, Entity, Participant, Relationship, Schema
from causaldb.model.syntax import lag_mark
from causaldb.model.tokens import quote
from causaldb.model.traversal import path_pattern, pattern_path

_WIDTH = 100


def write(schema: Schema, rules: Sequence[Rule], semantics: Semantics, unoriented: Sequence[Rule]) -> str:
    defined = {rule.effect for rule in rules if rule.aggregate}
    sections = [
        [] if semantics == "path" else [f"SEMANTICS '{semantics}'"],
        [_class(each) for each in schema.classes],
        list(_attributes(schema, defined)),
        [_rule(rule, schema, semantics) for rule in rules if not rule.effect.dates],
        [unoriented_line(rule) for rule in unoriented],
    ]
    return "\n".join("".join(f"{line}\n" for line in lines) for lines in sections if lines)


def unoriented_line(rule: Rule) -> str:
    assert rule.path, "only a path can be turned round"
    effect = RelationalVariable(Path(rule.path.stops[:1]), rule.effect.name)
    return f"UNORIENTED {RelationalVariable(rule.path, rule.cause.name)} ~ {effect}"


def _names(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names))


def _participant(each: Participant) -> str:
    columns = _names(each.columns) if len(each.columns) == 1 else f"({_names(each.columns)})"
    return quote(each.entity) + f" BY {columns}" * bool(each.columns) + " ONCE" * each.once


def _class(each: Entity | Relationship) -> str:
    if isinstance(each, Entity):
        words = [f"ENTITY {quote(each.name)}"]
    else:
        words = [f"RELATIONSHIP {quote(each.name)}({', '.join(map(_participant, each.participants))})"]
        words += ["SYMMETRIC"] * each.symmetric
    if isinstance(each.source, exp.Table):
        words.append("FROM " + ".".join(quote(part.name) for part in each.source.parts))
    elif each.source:
        words.append(f"FROM ({each.source.unnest().sql(DIALECT)})")
    if isinstance(each, Entity) and each.key:
        words.append(f"KEY {_names(each.key)}")
    if each.time:
        words.append(f"TIME {quote(each.time)}")
    if each.every:
        words.append(f"EVERY {each.every.sql(DIALECT)}")
    if each.dated:
        words.append(f"DATED {quote(each.dated)}")
    if isinstance(each, Entity) and each.weight:
        words.append(f"WEIGHT {quote(each.weight)}")
    return " ".join(words)


def _list(keyword: str, attributes: Sequence[Attribute]) -> Iterator[str]:
    for _, group in groupby(attributes, key=lambda attribute: attribute.owner):
        line = ""
        for term in (attribute.quoted for attribute in group):
            if line and len(line) + len(term) > _WIDTH:
                yield line
                line = ""
            line = f"{line}, {term}" if line else f"{keyword} {term}"
        yield line


def _read(schema: Schema, owner: str, name: str, rest: str = "") -> str:
    """An attribute in an expression. `rest` is its variables and lag."""
    dated = next(
        (each.dates for each in schema.attributes if each.dates and each == Attribute(owner, name)), None
    )
    return time_of(quote(dated) + rest) if dated else quote(name) + rest


def _expression(schema: Schema, owner: str, tree: exp.Expr) -> str:
    def column(each: exp.Column) -> str:
        is_date = schema.attribute(owner, each.name).dates
        return _read(schema, owner, each.name) if is_date else each.sql(DIALECT)

    return spelled(tree, column)


def _attributes(schema: Schema, defined: set[Attribute]) -> Iterator[str]:
    attributes = schema.attributes
    stated = [each for each in attributes if each not in defined and each.name != ROW]
    yield from _list("ATTRIBUTE", [each for each in stated if not each.latent and not each.expression])
    for each in stated:
        if each.expression and not (each.event and each.expression == each.event.happened):
            yield f"ATTRIBUTE {each.quoted} = {_expression(schema, each.owner, each.expression)}"
    yield from _list("LATENT", [each for each in stated if each.latent and not each.stable])
    yield from (f"{line} STABLE" for line in _list("LATENT", [each for each in stated if each.stable]))
    yield from _list("CATEGORY", [each for each in attributes if each.category])
    yield from _list("AMOUNT", [each for each in attributes if each.amount])
    for each in attributes:
        yield from _marks(schema, each)


def _marks(schema: Schema, attribute: Attribute) -> Iterator[str]:
    name = attribute.quoted
    if attribute.missing:
        yield f"MISSING {name} = {', '.join(map(spell_level, attribute.missing))}"
    if attribute.dated and attribute.dated != time_of(attribute.name):
        yield f"DATED {name} BY {quote(attribute.dated)}"
    if attribute.randomized:
        shares = (
            f"{spell_level(level)} {f'{share * 100}%' if (share * 100).denominator == 1 else share}"
            for level, share in attribute.split
        )
        yield f"RANDOMIZED {name} {', '.join(shares)}".rstrip()
    if event := attribute.event:
        clauses: dict[str, Sequence[exp.Expr | None]] = {"AT": [event.at], "IF": [event.seen]}
        clauses |= {"UNTIL": [event.until], "UNLESS": event.unless, "SINCE": [event.since]}
        texts = {
            word: ", ".join(_expression(schema, attribute.owner, each) for each in parts if each)
            for word, parts in clauses.items()
        }
        yield " ".join([f"EVENT {name}", *(f"{word} {text}" for word, text in texts.items() if text)])


def _rule(rule: Rule, schema: Schema, semantics: Semantics) -> str:
    pattern = rule.pattern
    path = pattern_path(pattern, schema, semantics)
    if path and path_pattern(path, schema, semantics) == pattern:
        repeats = pattern.distinct or pattern.bridge_burning
        is_path = repeats or pattern.text.startswith("[") or not schema.is_entity(path.perspective)
        if is_path and rule.cause.name != ROW:
            cause = str(RelationalVariable(path, rule.cause.name))
            if rule.aggregate:
                return f"{rule.effect.quoted} = {call(rule.aggregate, cause)}"
            return f"{cause} -> [{quote(path.perspective)}].{quote(rule.effect.name)}"
    if pattern.bridge_burning or any(not schema.is_entity(pattern.items[a].cls) for a, _ in pattern.distinct):
        raise ModelError(f"The language cannot spell {rule}: it is neither a path nor a list of atoms.")
    arguments = _arguments(pattern, schema)

    def term(name: str, at: int) -> str:
        cls, lag = pattern.items[at]
        return arguments[at] if name == ROW else _read(schema, cls, name, f"[{arguments[at]}]{lag_mark(lag)}")

    where = _atoms(rule, schema, arguments)
    where += dict.fromkeys(f"{arguments[a]} != {arguments[b]}" for a, b in pattern.distinct)
    for condition in pattern.conditions:
        where.append(spelled(condition, lambda c: term(c.name, position(c))))
    effect, cause = term(rule.effect.name, 0), term(rule.cause.name, pattern.tail)
    text = f"{effect} = {call(rule.aggregate, cause)}" if rule.aggregate else f"{effect} <= {cause}"
    return f"{text} WHERE {', '.join(where)}" if where else text


def _arguments(pattern: Pattern, schema: Schema) -> list[str]:
    """What goes in the brackets for each position. Positions that a step joins share their variables."""
    first = list(range(len(pattern.items)))
    for _ in pattern.steps:
        for a, b in pattern.steps:
            first[a] = first[b] = min(first[a], first[b])
    taken = {attribute.name.casefold() for attribute in schema.attributes}

    def fresh(cls: str) -> str:
        letter = cls[0].upper() if cls[0].isascii() and cls[0].isalpha() else "X"
        name = next(
            n
            for number in count(1)
            if (n := f"{letter}{number if number > 1 else ''}").casefold() not in taken
        )
        taken.add(name.casefold())
        return name

    names = {
        at: fresh(cls)
        for at, (cls, _) in enumerate(pattern.items)
        if first[at] == at and schema.is_entity(cls)
    }
    members = {(first[row], role): names[first[item]] for row, role, item in pattern.links}
    for at, (cls, _) in enumerate(pattern.items):
        if first[at] == at and at not in names:
            roles = enumerate(schema.relationship(cls).participants)
            names[at] = ", ".join(members.get((at, role)) or fresh(each.entity) for role, each in roles)
    return [names[at] for at in first]


def _atoms(rule: Rule, schema: Schema, arguments: Sequence[str]) -> list[str]:
    pattern = rule.pattern
    atoms = []
    for row in dict.fromkeys(link.row for link in pattern.links):
        # A row without time stands at the step of its participants.
        lag = max(
            pattern.items[at].lag for link in pattern.links if link.row == row for at in (row, link.item)
        )
        atoms.append(f"{quote(pattern.items[row].cls)}({arguments[row]}){lag_mark(lag)}")
    owners = [
        attribute.owner
        for attribute in schema.attributes
        if attribute.name.casefold() == rule.effect.name.casefold()
    ]
    if not atoms and len(schema.classes) > 1 and (len(owners) > 1 or rule.aggregate):
        atoms.append(f"{quote(pattern.head_class)}({arguments[0]})")
    return atoms
