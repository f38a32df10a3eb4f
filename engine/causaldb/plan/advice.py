"""The model or the question to paste, where a panel or a threshold would answer what an adjustment cannot."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count, dropwhile, pairwise
from textwrap import indent

from sqlglot import exp

from causaldb.model.expressions import DIALECT
from causaldb.model.model import Model
from causaldb.model.question import Level, Question, spell_level
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Entity
from causaldb.model.tokens import quote, tokenize
from causaldb.plan.plan import Plan
from causaldb.plan.route import here
from causaldb.plan.time_zero import made_of


def near(model: Model, question: Question, running: Attribute, cutoff: float) -> str:
    """The question at a threshold of one of the treated unit's attributes, or its parent's."""
    head, tail = _halves(question)
    variable = _treated_variable(head)
    where = f"[{variable if variable and running.owner == question.treatment.owner else 'Running'}]"
    where *= bool(variable) or len(model.schema.classes) > 1
    return f"{head}? NEAR {quote(running.name)}{where} = {cutoff:.15g}{tail}"


def at_cutoff(question: Question, cutoff: float) -> str | None:
    """The question with another number after NEAR. None if its threshold is no number."""
    tokens = list(dropwhile(lambda token: token.keyword != "NEAR", tokenize(question.text)))
    written = list(dropwhile(lambda token: token.text != "=", tokens))[1:]
    number = next(dropwhile(lambda token: token.text in "+-", written))
    text = question.text
    return f"{text[: written[0].start]}{cutoff:.15g}{text[number.end :]}" if number.kind == "number" else None


def on_the_treated(question: Question, levels: Sequence[Level] | None = None, among: bool = True) -> str:
    """The question with other `levels`, and AMONG TREATED or among everyone."""
    head, tail = _halves(question)
    if levels:
        starts = [token.start for token in tokenize(head) if token.keyword == "FROM"]
        head = head[: starts[-1]].rstrip() if question.levels else head
        head += " FROM {} TO {}".format(
            *(f"{x:.15g}" if isinstance(x, float) else spell_level(x) for x in levels)
        )
    return f"{head}?{' AMONG TREATED' * among}{tail}"


def turned_round(question: Question) -> str:
    """The question about the end of a treatment."""
    return on_the_treated(question, (question.levels or (0, 1))[::-1])


def without_items(question: Question, key: str, values: Iterable[object]) -> str:
    """The question about the treated, less the treated units with these values of their key."""
    text, variable = on_the_treated(question), _treated_variable(_halves(question)[0])
    listed = ", ".join(exp.convert(value).sql(DIALECT) for value in values)
    condition = f"{quote(key)}{f'[{variable}]' if variable else ''} NOT IN ({listed})"
    where = next((token for token in tokenize(text) if token.keyword == "WHERE"), None)
    return f"{text[: where.end]} {condition},{text[where.end :]}" if where else f"{text} WHERE {condition}"


def _treated_variable(head: str) -> str | None:
    tokens = dropwhile(lambda token: token.kind != "arrow", tokenize(head))
    return next((token.text for before, token in pairwise(tokens) if before.text == "["), None)


def unblocked(model: Model, question: Question, measure: Iterable[str]) -> str:
    """What to add to a planner's refusal. `measure` are the latents that it names."""
    treatment, schema = question.treatment, model.schema
    test = treatment.expression and treatment.expression.unnest()
    if (
        isinstance(test, exp.GT | exp.GTE | exp.LT | exp.LTE)
        and isinstance(test.this, exp.Column)
        and test.expression.is_number
    ):
        running = model.attribute(treatment.owner, test.this.name)
        asked = near(model, question, running, float(test.expression.to_py()))
        return f" For the effect at its threshold, ask: {asked}"
    declared, named = schema.item_class(treatment.owner), {name.split("@")[0] for name in measure}
    latents = [a for a in schema.attributes if a.latent and not a.stable and named & {a.name, str(a)}]
    if latents and declared.key and declared.time:
        return f" Or, if that adds the same to the response at every step, declare it so: {_stable(latents)}"
    return ""


def _stable(latents: Iterable[Attribute]) -> str:
    return f"LATENT {', '.join(f'{quote(each.name)}[{quote(each.owner)}]' for each in latents)} STABLE"


def as_panel(
    plan: Plan,
    key: Attribute | None,
    time: Attribute,
    is_repeated: bool,
    levels: Sequence[Level] | None,
    is_group: bool,
) -> str:
    """`key` tells the items apart, or is None where no column does. Each may be `repeated` at a step, and its
    treatment moves from one of the `levels` to the other. `is_group` says that the key has just two values."""
    model, question, treatment = plan.model, plan.question, plan.treatment
    schema, asked = model.schema, on_the_treated(question, levels)
    entity = schema.item_class(treatment.owner)
    is_declared = bool(entity.key and entity.time)
    is_repeated &= not is_declared
    if plan.within and is_declared:
        latents = [each for each in schema.attributes_of(plan.within.name) if each.latent]
        return f"Declare {_stable(latents)}, and ask: {asked}"
    # The date of a start names a cohort, and not the item that the panel needs.
    is_cohort = key in made_of(model, treatment) and not (is_declared or is_group or (key and key.category))
    if (
        key is None
        or is_cohort
        or not isinstance(entity, Entity)
        or (is_repeated and len(schema.classes) > 1)
    ):
        return (
            f"Give {treatment.owner} a KEY for the item and TIME {quote(time.name)}, declare the latent that it shares "
            f"with the response STABLE, and ask: {asked}"
        )
    taken = {each.name.casefold() for each in schema.attributes}
    name = next(name for at in count() if (name := f"Level{at or ''}").casefold() not in taken)
    if is_repeated:
        text = _cross_sections(plan, entity, key, time, name)
        head = f"{quote(question.response.name)}[R] <= {quote(treatment.name)}[C]?{_halves(question)[1]}"
        asked = on_the_treated(replace(question, text=head, levels=None), levels or question.levels)
    else:
        level = Attribute(entity.name, name, latent=True, stable=True)
        panel = entity if is_declared else replace(entity, key=(key.name,), time=time.name)
        entities = tuple(panel if each == entity else each for each in schema.entities)
        attributes = (*(each for each in schema.attributes if each not in question.attributes), level)
        rules = [rule for rule in model.rules if rule not in question.rules]
        effects = [rule for rule in rules if rule.cause == key and rule.effect != treatment.in_graph]
        rules = [rule for rule in rules if rule.cause != key] + [
            Rule(treatment.in_graph, level, here(entity.name))
        ]
        rules += [Rule(rule.effect, level, rule.pattern) for rule in effects]
        text = str(
            replace(
                model, schema=replace(schema, entities=entities, attributes=attributes), rules=tuple(rules)
            )
        )
    # An ATTRIBUTE line that defines nothing only lists the table's columns, which the database supplies.
    written = [line for line in text.splitlines() if line and not _lists_columns(line)]
    lines = "\n".join(written)
    return f"Use this model:\n\n{indent(lines, '    ')}\n\nand ask: {asked}"


def _lists_columns(line: str) -> bool:
    return line.startswith("ATTRIBUTE ") and all(token.text != "=" for token in tokenize(line))


def _cross_sections(plan: Plan, entity: Entity, key: Attribute, time: Attribute, latent: str) -> str:
    """One flat table, as its rows and the cells that they fall in."""
    assert entity.source is not None
    model, treatment, response = plan.model, plan.treatment, plan.question.response
    others = [
        c.attribute
        for c in plan.covariates
        if c.attribute and c.attribute not in (key, time) and c.role != "selection"
    ]
    stored = [each.name for each in made_of(model, treatment) if not each.expression]
    names = dict.fromkeys([key.name, time.name, *stored])
    cells = (
        exp.select(*(exp.column(name, quoted=True) for name in names)).distinct().from_(entity.source.copy())
    )
    lines = [
        f"ENTITY Cell FROM ({cells.sql(DIALECT)}) KEY {quote(key.name)} TIME {quote(time.name)}",
        f"ENTITY Row FROM {entity.source.sql(DIALECT)} TIME {quote(time.name)}"
        + (f" WEIGHT {quote(entity.weight)}" if entity.weight else ""),
        f"RELATIONSHIP Within(Row, Cell) FROM {entity.source.sql(DIALECT)}",
    ]
    for owner, attributes in ("Cell", [treatment]), ("Row", [response, *others]):
        parts = dict.fromkeys(part for each in attributes for part in reversed(made_of(model, each)))
        lines += [
            f"ATTRIBUTE {quote(a.name)}[{owner}] = {a.expression.sql(DIALECT)}" for a in parts if a.expression
        ]
        lines += [f"CATEGORY {quote(a.name)}[{owner}]" for a in parts if a.category]
    t, causes = f"{quote(treatment.name)}[C]", "".join(f", {quote(each.name)}[R]" for each in others)
    lines += [f"LATENT {latent}[Cell] STABLE", f"{t} <= {latent}[C]"]
    return "\n".join([*lines, f"{quote(response.name)}[R] <= {t}, {latent}[C]{causes} WHERE Within(R, C)"])


def _halves(question: Question) -> tuple[str, str]:
    """The text before the question mark, and that after it without any AMONG."""
    tokens, text = list(tokenize(question.text)), question.text
    mark = next((token for token in tokens if token.text == "?"), None)
    if mark is None:
        return text.strip(), ""
    tail = text[mark.end :]
    for among, whom in pairwise(tokens):
        if among.keyword == "AMONG" and whom.keyword == question.among:
            tail = text[mark.end : among.start].rstrip() + text[whom.end :]
    return text[: mark.start].strip(), tail.rstrip()
