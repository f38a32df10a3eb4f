"""The model or the question to paste, where a panel or a threshold would answer what an adjustment cannot."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from textwrap import indent

from sqlglot import exp

from causaldb.model.expressions import DIALECT
from causaldb.model.model import Model
from causaldb.model.question import Level, Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Entity
from causaldb.model.tokens import quote, tokenize
from causaldb.plan.plan import Plan
from causaldb.plan.rewording import near, on_the_treated, with_head
from causaldb.plan.route import here
from causaldb.plan.time_zero import made_of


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
    return f"LATENT {', '.join(each.quoted for each in latents)} STABLE"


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
        head = f"{quote(question.response.name)}[R] <= {quote(treatment.name)}[C]"
        asked = on_the_treated(with_head(question, head), levels or question.levels)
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
