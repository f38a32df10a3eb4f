"""A model with what its columns show written in, by the estimator's own screens: codes for unknown, whole numbers
that are labels, and columns that group the units."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.frames import roles
from causaldb.frames.frame import numbers
from causaldb.frames.levels import Levels, explained, roughness
from causaldb.frames.reader import Reader
from causaldb.frames.readings import with_marks
from causaldb.frames.sampling import TableSample
from causaldb.frames.screening import standardised
from causaldb.independence.features import CURVES, MAX_LABELS
from causaldb.lifted.influence import influences
from causaldb.model import Attribute, Model
from causaldb.model.schema import Hint

ENOUGH_GROUPS = 30
"""A column that only looks like a key or a time is taken for one if it gives this many groups."""
_MOST_TARGETS = 4
_SURE, _ROUGH = 4.5, 0.1
"""Of levels' means off a curve: a z-score that few of all the pairs of columns reach by chance, and their share."""
_MEASURED = ("real", "integer", "boolean")


def with_codes(
    reader: Reader,
    model: Model,
    among: Collection[Attribute],
    context: Collection[Attribute],
    settled: Collection[Attribute] = (),
) -> tuple[Model, list[str]]:
    """The model with MISSING and CATEGORY on the numbers that are surely codes, and a note on each.

    The attributes that are `settled` stay as they are.
    """
    patterns = (rule.pattern for rule in model.rules)
    trees = [*(a.expression for a in model.schema.attributes), *(c for p in patterns for c in p.conditions)]
    # What the model computes from a column may be about those very codes.
    computed = {column.name for tree in filter(None, trees) for column in tree.find_all(exp.Column)}
    caused = {rule.effect for rule in model.rules}
    marks, notes = {}, []
    for cls in dict.fromkeys(each.owner for each in among):
        sample = reader.sample(model, cls)
        stored = [a for a in model.schema.attributes_of(cls) if a in among and a in sample.columns]
        values = {a: _known(sample, a) for a in stored if a.kind in _MEASURED}
        for attribute in (a for a in values if a.kind != "boolean" and not (a.amount or a.category)):
            if attribute in settled:
                continue
            profile = sample.profile(attribute)
            if profile.unknown and profile.is_sure and attribute.name not in computed:
                marks[attribute] = replace(attribute, missing=(*attribute.missing, *profile.unknown))
                notes.append(f"In {attribute}, {' or '.join(map(str, profile.unknown))} is read as unknown.")
            if not profile.repeats or profile.distinct > MAX_LABELS:
                continue
            # The curves that a test has already span a few levels.
            is_open = profile.is_whole and attribute not in caused and profile.distinct > CURVES + 1
            if attribute in context or (is_open and _is_coded(sample, attribute, values)):
                marks[attribute] = replace(marks.get(attribute, attribute), category=True)
                notes.append(f"The numbers of {attribute} are read as labels.")
    return with_marks(model, marks), notes


def _is_coded(sample: TableSample, attribute: Attribute, values: dict[Attribute, pa.Array]) -> bool:
    """Whether another column follows its levels as no curve would."""
    levels, own = Levels.of(values[attribute]), standardised(values[attribute]).T
    others = (series for a, column in values.items() if a != attribute for series in standardised(column).T)
    if not any(z > _SURE and share > _ROUGH for z, share in (roughness(levels, each) for each in others)):
        return False
    # What a group of another column holds, such as a school's size, is as rough as the groups are.
    named = (a for a in sample.columns if a != attribute and a.kind in ("text", "integer"))
    groups = (Levels.of(sample.columns[a]) for a in named if sample.profile(a).repeats)
    return not any(explained(group, series) > 0.999 for group in groups for series in own)


def with_groupings(reader: Reader, model: Model, targets: Iterable[Attribute]) -> Model:
    """The model with hints on the undeclared columns within whose values, or along which, some `targets` are alike."""
    used = {end for each in influences(model) for end in (each.cause, each.effect)}
    ranked = sorted(dict.fromkeys(targets), key=lambda each: each not in used)
    hints: dict[Attribute, set[Hint]] = defaultdict(set)
    for cls in dict.fromkeys(each.owner for each in ranked):
        sample = reader.sample(model, cls)
        taken = {*model.schema.link_columns(cls), *model.schema.item_class(cls).key}
        columns = [
            roles.Column(each, values if each.kind == "text" else _finite(values), profile)
            for each, values in sample.columns.items()
            if each not in used
            and each.name not in taken
            and each.kind in ("text", "integer")
            and not each.amount
            if (profile := sample.profile(each)).distinct >= ENOUGH_GROUPS
            and (profile.may_group or profile.is_whole)
        ]
        measured = [each for each in ranked if each in sample.columns and each.kind in _MEASURED]
        for target in measured[:_MOST_TARGETS] if columns else ():
            values = standardised(_known(sample, target))
            others = [column for column in columns if column.attribute != target]
            earned, _ = roles.groupings(others, roles.Targets(values[:, :1], values[:, :0]))
            for attribute, kinds in earned.items():
                hints[attribute] |= kinds
    current = (each for each in model.schema.attributes if each in hints)
    return with_marks(model, {a: replace(a, hints=tuple(sorted({*a.hints, *hints[a]}))) for a in current})


def _known(sample: TableSample, attribute: Attribute) -> pa.Array:
    profile = sample.profile(attribute)
    return _finite(sample.columns[attribute], profile.unknown if profile.is_sure else ())


def _finite(column: pa.Array, unknown: Collection[object] = ()) -> pa.Array:
    values = numbers(column)
    return pa.array(values, mask=~(np.abs(values) < 1e50) | np.isin(values, np.array(unknown, float)))
