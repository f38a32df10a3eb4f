"""A question's plan, under the model that its user would have written had they looked at every column.

What the data show is written into the model, as MISSING, CATEGORY, ONCE and hints of groupings, and the question is
planned again. Every later step then treats it as it would the user's own word.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.compiler.embedding import single
from causaldb.compiler.layout import cluster_code
from causaldb.compiler.scope import frame
from causaldb.compiler.values import NO, YES, Read, Value, aggregates, amount, follow, identity
from causaldb.errors import DataError
from causaldb.frames import roles
from causaldb.frames.absent_labels import absent_labels
from causaldb.frames.assignment import sets_treatment
from causaldb.frames.clocks import refuse_dates_as_digits, refuse_unread_text, whole_days
from causaldb.frames.frame import LARGEST
from causaldb.frames.off_trend import with_off_trend_codes
from causaldb.frames.profile import Profile, profile
from causaldb.frames.reader import Reader
from causaldb.frames.sampling import TableSample, stored_attributes
from causaldb.frames.screening import standardised
from causaldb.frames.unknown import most_zeros, read_columns, stored_sources, unknown_codes
from causaldb.model import parse_question
from causaldb.model.model import Model
from causaldb.model.question import spell_level
from causaldb.model.schema import Attribute, Relationship
from causaldb.notes import Note
from causaldb.plan import make_plan
from causaldb.plan.designs import Panel, design_of
from causaldb.plan.plan import Cluster, Covariate, Plan
from causaldb.plan.rewording import with_response_test
from causaldb.plan.route import is_to_one

_FEWEST_ROWS = 20
_SPARSE = 0.5
"""A column of child rows that is emptier than this is one that most rows are not meant to have."""


def read_plan(reader: Reader, model: Model, question: str) -> Plan:
    model, plan = on_their_clocks(reader, model, question)
    units = {plan.treatment.owner, plan.outcome.owner}
    profiles: dict[Attribute, Profile] = {}
    read = read_columns(plan)
    for cls in dict.fromkeys(attribute.owner for attribute in read):
        wanted = [attribute for attribute in read if attribute.owner == cls]
        sample = reader.sample(model, cls, None if cls in units else wanted)
        columns = {each: sample.columns[each] for each in wanted if each in sample.columns}
        profiles |= {each: sample.profile(each) for each in columns}
        profiles |= dict(with_off_trend_codes(columns, profiles, partial(most_zeros, plan)))
    _refuse_labels_as_response(reader, plan, profiles)
    unknown = list(unknown_codes(plan, profiles))
    marked = {each.attribute: each.attribute for each in unknown}
    summed = [rule.cause for rule in plan.model.definitions.values() if rule.aggregate in ("SUM", "AVG")]
    gathered = [c.attribute for c in plan.causes if c.attribute and not is_to_one(plan.model.schema, c.route)]
    for attribute in (*summed, *gathered):
        if (
            0
            < _empty_share(plan.model, attribute, profiles, marked)
            < (1 if attribute in summed else _SPARSE)
        ):
            marked[attribute] = replace(marked.get(attribute, attribute), has_nulls=True)
    notes = [*absent_labels(reader, plan), *(Note(each.note, each.share) for each in unknown)]
    notes += [Note(each.note, each.count / each.rows) for each in reader.check_links(plan)]
    reader.read_as(marked.values())
    clusters: list[Cluster] = []
    for cls in sorted(units):
        found, said, shared = _roles(reader, plan, with_marks(plan.model, marked), cls, profiles)
        clusters += shared
        marked |= {attribute: attribute for attribute in found}
        notes += said
    for alone in _further_treatments(plan):
        found, *_ = _roles(reader, alone, with_marks(plan.model, marked), plan.treatment.owner, profiles)
        for each in (each for each in found if each.hints):
            known = marked.get(each, each)
            marked[each] = replace(known, hints=tuple(sorted({*known.hints, *each.hints})))
    once = _seen_once(reader, plan)
    if marked or once:
        model = with_marks(model, marked, once)
        plan = make_plan(model, parse_question(question, model))
    return replace(plan, readings=tuple(notes), clusters=(*plan.clusters, *clusters))


def _further_treatments(plan: Plan) -> Iterator[Plan]:
    """The plan with each other part of a joint treatment in the first's place: any may have been set for groups."""
    for each in (each for each in plan.question.joint if each.attribute.owner == plan.treatment.owner):
        yield replace(
            plan,
            question=replace(plan.question, treatment=each.attribute, levels=each.levels),
            causes=tuple(c for c in plan.causes if c.attribute != each.attribute),
            covariates=tuple(c for c in plan.covariates if c.attribute != each.attribute),
        )


def on_their_clocks(reader: Reader, model: Model, question: str) -> tuple[Model, Plan]:
    """The model with the times that hold whole days marked, and its checked plan. Every window depends on that."""
    asked = parse_question(question, model)
    plan = make_plan(model, asked)
    reader.check(plan)
    refuse_unread_text(reader, plan)
    refuse_dates_as_digits(reader, model.asked(asked), asked)
    days = whole_days(reader, model.asked(asked), asked)
    if marked := {each: replace(each, at_midnight=True) for each in model.schema.attributes if each in days}:
        model = with_marks(model, marked)
        plan = make_plan(model, parse_question(question, model))
    return model, plan


def sampled_columns(plan: Plan) -> Iterator[exp.Query]:
    """What the profiles read beyond the question's own columns, for a source that copies each table once."""
    for cls in {plan.treatment.owner, plan.outcome.owner}:
        if attributes := stored_attributes(plan.model, cls):
            yield frame(plan.model, cls, {f"a{at}": Read(each) for at, each in enumerate(attributes)})


def _refuse_labels_as_response(reader: Reader, plan: Plan, profiles: Mapping[Attribute, Profile]) -> None:
    """Other labels beside a yes or a no are left to the estimate, since the question may not select their rows."""
    response = plan.question.response
    seen = profiles.get(response)
    if response.kind != "text" or response.event or plan.question.denominator or not (seen and seen.counts):
        return
    held = zip(map(str, seen.levels or ()), seen.counts, strict=True)
    counts = {label: count for label, count in held if label not in (*seen.unknown, *response.missing)}
    if counts and {label.strip().lower() for label in counts}.isdisjoint([*YES, *NO]):
        reader.check_labels(plan)  # A stray word among numbers is the likelier cause.
        shown = ", ".join(map(spell_level, list(counts)[:8])) + ", ..." * (len(counts) > 8)
        test = f"= {spell_level(min(counts, key=counts.__getitem__))}"
        raise DataError(
            f"The response {response} is text that is not a yes or a no: it has the labels {shown}. Ask for the "
            f"chance of one, as in: {with_response_test(plan.question, test)}",
            column=response.name,
        )


def _empty_share(
    model: Model, attribute: Attribute, profiles: Mapping[Attribute, Profile], coded: Container[Attribute]
) -> float:
    """Of a stored column, or the greatest among those that it is computed from."""
    if attribute in model.definitions:
        return 0.0
    read = [(each, profiles[each]) for each in stored_sources(model, [attribute]) if each in profiles]
    return max(((p.missing + p.unknown_rows * (each in coded)) / p.rows for each, p in read), default=0.0)


def with_marks(
    model: Model, marked: Mapping[Attribute, Attribute], once: Iterable[Relationship] = ()
) -> Model:
    relationships = {each.name: each for each in (*model.schema.relationships, *once)}
    if not marked and tuple(relationships.values()) == model.schema.relationships:
        return model
    attributes = tuple(marked.get(each, each) for each in model.schema.attributes)
    rules = (
        replace(rule, effect=marked.get(rule.effect, rule.effect), cause=marked.get(rule.cause, rule.cause))
        for rule in model.rules
    )
    schema = replace(model.schema, attributes=attributes, relationships=tuple(relationships.values()))
    return replace(model, schema=schema, rules=tuple(rules))


def _seen_once(reader: Reader, plan: Plan) -> list[Relationship]:
    """The link tables on the way to a confounder or the treatment that give each unit at most one item, marked ONCE.

    A unit without a link then lacks a value, as it would with an empty foreign key.
    """
    schema, found = plan.model.schema, {}
    routes = [cause.route for cause in plan.causes]
    exposing = {item.cls for route in plan.exposures for hop in route for item in hop.items}
    if plan.own is None and len(plan.peers) == 1 and not (plan.rollup or plan.question.peers):
        routes, exposing = [*routes, *plan.peers], set()
    for hop in (hop for route in routes for hop in route if not is_to_one(schema, (hop,))):
        for link in (link for link in hop.links if link.item == 0 and link.row != hop.tail):
            declared = schema.relationship(hop.items[link.row].cls)
            is_plain = declared.own is None and not (declared.symmetric or declared.time or declared.dated)
            if (
                is_plain
                and declared.name not in exposing
                and reader.integrity.is_once(plan.model, declared, link.role)
            ):
                members = list(declared.participants)
                members[link.role] = replace(members[link.role], once=True)
                found[declared.name] = replace(declared, participants=tuple(members))
    return list(found.values())


def _roles(
    reader: Reader, plan: Plan, model: Model, cls: str, profiles: Mapping[Attribute, Profile]
) -> tuple[list[Attribute], list[Note], list[Cluster]]:
    """The attributes of a class of units, or of their parents, that are codes or groupings, with notes on them.

    Then the groupings that no one of them is: the treatment's own values, or a pair of columns.
    """
    sample, is_treated = reader.sample(model, cls), cls == plan.treatment.owner
    covariates = [*plan.causes] * is_treated + [*plan.covariates] * (cls == plan.outcome.owner)
    named = {
        c.attribute: c
        for c in reversed(covariates)
        if c.attribute and c.attribute.kind != "other" and is_to_one(model.schema, c.route)
    }
    named = {
        model.attribute(each.owner, each.name): c
        for each, c in named.items()
        if (each in profiles and profiles[each].may_be_codes and c.route)
        or (not c.route and _is_cheap(model, each))
    }
    own = _own_columns(plan, model, sample) if is_treated else []
    is_open = [each in profiles and (profiles[each].is_whole or profiles[each].may_group) for each in named]
    if is_treated and plan.treatment.randomized and plan.treatment in sample.columns:
        # The assignment protects the estimate, so all that matters is whether it went by groups after all.
        own = [each for each in own if sample.may_assign(each, plan.treatment)]
        is_open = [
            opened and c.role == "confounder" for opened, c in zip(is_open, named.values(), strict=True)
        ]
    # Within a panel's items, or peers' groups, comparisons would be biased.
    is_flat = (
        is_treated and plan.is_flat and plan.route == "adjustment" and not model.schema.item_class(cls).time
    )
    may_share = is_flat and _is_repeated_amount(plan.treatment, profiles)
    if sample.rows < _FEWEST_ROWS or not (any(is_open) or own or may_share):
        return [], [], []
    try:
        columns, targets = _read(reader, plan, model, cls, sample, named, own, profiles)
    except DataError:
        return [], [], []  # What cannot be computed is refused, in its own words, when the estimate reads it.
    coded = {each: each for each in roles.coded_columns(columns, targets)}
    if is_flat:
        rest = [replace(each, attribute=coded.get(each.attribute, each.attribute)) for each in columns]
        coded |= {each: each for each in roles.confounding_codes(rest, targets)}
    columns = [replace(each, attribute=coded.get(each.attribute, each.attribute)) for each in columns]
    notes = [
        Note(
            f"{each} holds numbers whose levels follow no smooth curve, so they were read as labels. If it "
            "is a quantity, say so with AMOUNT.",
        )
        for each in coded
    ]
    taken = {attribute for cluster in plan.clusters for attribute in cluster.attributes if cluster.declared}
    if is_treated:
        linked = [replace(each, is_link=True) if each.attribute in taken else each for each in columns]
        hints, doubts = roles.groupings(linked, targets)
        for column in (each for each in linked if each.sets_treatment and not each.is_link):
            hints.setdefault(column.attribute, set()).add("treatment")
        coded |= {each: replace(each, hints=tuple(sorted(kinds))) for each, kinds in hints.items()}
        notes += [Note(note, 1.0) for note in doubts]
    dose = model.attribute(plan.treatment.owner, plan.treatment.name)
    by_dose = Cluster(dose.name, (), (dose,), declared=False, hint="treatment")
    is_shared = (
        may_share and len(targets.treatment) >= _FEWEST_ROWS and roles.is_shared_dose(columns, targets)
    )
    clusters = [by_dose] * is_shared
    if is_flat and (pair := roles.assigning_pair(columns, targets)):
        clusters.append(Cluster(" and ".join(each.name for each in pair), (), pair, declared=False))
    return list(coded.values()), notes, clusters


def _is_repeated_amount(treatment: Attribute, profiles: Mapping[Attribute, Profile]) -> bool:
    known = profiles.get(treatment)
    is_amount = treatment.kind in ("integer", "real") and not (treatment.category or treatment.randomized)
    return bool(is_amount and known and known.repeats and known.distinct > 2 * roles.FEWEST_GROUPS)


def _is_cheap(model: Model, attribute: Attribute) -> bool:
    return next(aggregates(model, single(attribute)), None) is None


def _own_columns(plan: Plan, model: Model, sample: TableSample) -> list[Attribute]:
    """The columns that could group the treated units: not their key, nor the treatment or anything that it affects."""
    affected = {*stored_sources(model, [plan.treatment, plan.question.response])}
    for _ in model.rules:
        reached = {rule.effect for rule in model.rules if affected & {*stored_sources(model, [rule.cause])}}
        if reached <= affected:
            break
        affected |= reached
    key = model.schema.item_class(plan.treatment.owner).key
    used = {c.attribute for c in plan.causes if not c.route}
    return [
        model.attribute(each.owner, each.name)
        for each in sample.columns
        if each not in affected
        and each not in used
        and (each.name,) != key
        and sample.profile(each).distinct > (2 if isinstance(design_of(plan), Panel) else 3)
        and (sample.profile(each).may_group or each.kind != "text")
    ]


def _read(
    reader: Reader,
    plan: Plan,
    model: Model,
    cls: str,
    sample: TableSample,
    named: Mapping[Attribute, Covariate],
    own: Sequence[Attribute],
    profiles: Mapping[Attribute, Profile],
) -> tuple[list[roles.Column], roles.Targets]:
    """Computes the treatment, the response and the covariates on the sample, as if it were the whole table."""
    schema, backend = model.schema, reader.backend
    routes = dict.fromkeys(own, ()) | {each: covariate.route for each, covariate in named.items()}
    values: dict[str, Value] = {
        f"x{at}": follow(schema, route, single(replace(each, category=False)))
        for at, (each, route) in enumerate(routes.items())
    }
    for at, (each, route) in enumerate(routes.items()):
        values |= {f"p{at}": follow(schema, route, identity(schema, each.owner)[0])} if route else {}
    if isinstance(design_of(plan), Panel) and schema.item_class(cls).key:
        key = tuple(schema.attribute(cls, name) for name in schema.entity(cls).key)
        values["item"] = cluster_code(schema, Cluster(cls, (), key))
        if time := schema.entity(cls).time:
            values["step"] = Read(schema.attribute(cls, time))
    treatment, outcome = (model.attribute(each.owner, each.name) for each in (plan.treatment, plan.outcome))
    if cls == treatment.owner:
        values["t"] = single(replace(treatment, category=False))
    if cls == outcome.owner and _is_cheap(model, outcome):
        values["y"] = amount(outcome)
    stored = reader.kept(model, cls, [values["t"]] if "t" in values else [])
    rows = backend.fetch(frame(sample.in_place(backend, model, cls), cls, values, stored=stored))
    if "t" in values:
        rows = rows.filter(pc.is_valid(rows.column("t")))
    read = {name: rows.column(name).combine_chunks() for name in values}
    links, columns = schema.link_columns(cls), []
    for at, each in enumerate(routes):
        column = read[f"x{at}"]
        known = profiles.get(each) or (
            sample.profile(each) if each in sample.columns else profile(column, each.kind)
        )
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.less(pc.abs(column), LARGEST), column, None)
        role = named[each].role if each in named else None
        parent = read.get(f"p{at}")
        # What never changes within an item is as many values as there are items, however many steps repeat it.
        if role and "item" in read and pa.types.is_floating(column.type) and _is_fixed(column, read["item"]):
            parent = parent or read["item"]
        is_stratum = role == "confounder" and plan.treatment.in_graph.randomized
        is_setting = {"step", "t"} <= read.keys() and f"p{at}" not in read and known.may_group
        is_setting = is_setting and sets_treatment(column, read["item"], read["step"], read["t"])
        is_link = each.name in links
        columns.append(roles.Column(each, column, known, role, parent, is_link, is_stratum, is_setting))
    t, y = (
        standardised(read[name]) if name in read and len(rows) else np.zeros((len(rows), 0)) for name in "ty"
    )
    return (columns if len(rows) >= _FEWEST_ROWS else []), roles.Targets(t, y)


def _is_fixed(values: pa.Array, item: pa.Array) -> bool:
    pairs = pa.table({"value": values, "item": item}).group_by(["value", "item"]).aggregate([])
    return bool(len(pairs) == pc.count_distinct(item).as_py())
