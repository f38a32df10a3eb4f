"""Which whole numbers are codes, and which columns group the units, judged by what their values explain.

Both are screened on a table's sample. A grouping that is marked here is tested again on the estimate's residuals.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import pyarrow as pa

from causaldb.frames.frame import Floats
from causaldb.frames.levels import (
    Levels,
    clustering,
    clustering_beyond,
    explained,
    off_curve,
    persistence,
    residuals,
    roughness,
    smoothed,
    within_product,
)
from causaldb.frames.profile import Profile
from causaldb.frames.screening import standardised
from causaldb.model.schema import Attribute, Hint

FEWEST_GROUPS = 10
_FEWEST_IN_ARM = 3
"""A label with fewer values in an arm is as likely to name the arm's variants, or to cross it with a yes/no."""
_SUSPECT, _SURE = 2.5, 3.5
"""Z-scores. A column that a rule names must reach the second, since it may well modify the effect."""
_ROUGH, _ARBITRARY = 0.1, 0.5
"""Shares of the variance between levels that a smooth curve leaves. Codes leave over half."""
_BY_LEVEL = 0.8
"""A treatment of which a column explains this much is given by that column, and cannot be compared within it."""
_FILLED = 0.9
"""Whole numbers that fill this much of their range number things."""
_FAINT = 0.1
_MOST_HELD_LABELS = 100
_MOST_HINTS, _MOST_PAIRED = 8, 6
_TREND_KNOTS, _CURVE_KNOTS = 3, 20
_BLOCKS, _LONG_BLOCKS = 256, 40
_CALENDAR = (1800, 2200)


@dataclass(frozen=True)
class Column:
    attribute: Attribute
    values: pa.Array
    """Doubles, or labels."""
    profile: Profile
    role: str | None = None
    """As a covariate. None if the question does not use it."""
    parent: pa.Array | None = None
    """For a column of another table: the item that each value comes from."""
    is_link: bool = False
    """It names a parent, which the schema already offers as a grouping."""
    is_stratum: bool = False
    """Of an experiment. Each value may have shares of its own, whole number or not."""
    sets_treatment: bool = False
    """Of a panel. The items that share a value are treated alike at each step."""

    @property
    def is_label(self) -> bool:
        return self.attribute.category or not pa.types.is_floating(self.values.type)


@dataclass(frozen=True)
class Targets:
    """Standardised. Either may have no column, where it is not a value of these units."""

    treatment: Floats
    response: Floats


def coded_columns(columns: Sequence[Column], targets: Targets) -> Iterator[Attribute]:
    """The covariates whose levels explain what a smooth curve does not."""
    candidates = [each for each in columns if may_be_codes(each)]
    if not candidates:
        return
    # A straight line in the column itself is taken out with the others. It is no part of the roughness.
    t, y = _residuals(columns, targets)
    assigned = _assigned_by(columns, targets)
    for column in candidates:
        levels, series = Levels.of(column.values), [t, y, targets.treatment]
        if column.parent is not None:
            levels, series = _by_parent(levels, Levels.of(column.parent), series)
        elif len(levels) > 1 and (
            groups := [
                each for each in assigned if explained(each, standardised(column.values)[:, 0]) > 0.999
            ]
        ):
            levels, series = _by_parent(levels, groups[0], series)
        if len(levels) < 4:
            continue
        (t_z, t_share), (y_z, y_share) = (
            max((roughness(levels, each) for each in part.T), default=(0.0, 0.0)) for part in series[:2]
        )
        confounds = column.role == "confounder"
        if confounds and any(_is_given_by(levels, each) for each in series[2].T):
            continue
        in_treatment = confounds and t_z > _SURE and t_share > _ROUGH
        in_response = y_z > _SURE and y_share > _ARBITRARY and (confounds or len(levels) <= _MOST_HELD_LABELS)
        if in_treatment or in_response:
            yield replace(column.attribute, category=True)


def confounding_codes(columns: Sequence[Column], targets: Targets) -> Iterator[Attribute]:
    """The confounders whose rows with one value share both a treatment and a response.

    A family's number may seldom repeat, above all in a sample, and a diagnosis may have a decimal point.
    """
    candidates = [
        each
        for each in columns
        if each.role == "confounder"
        and each.parent is None
        and each.profile.may_group
        and each.attribute.kind in ("integer", "real")
        and not (each.attribute.amount or each.is_label)
    ]
    if not (candidates and targets.treatment.shape[1] and targets.response.shape[1]):
        return
    t, y = (part[:, 0] for part in _residuals(columns, targets))
    for column in candidates:
        levels = Levels.of(column.values).repeated()
        if (
            len(levels) >= FEWEST_GROUPS
            and abs(within_product(levels, t, y)) > _SUSPECT
            and not _is_given_by(levels, targets.treatment[:, 0])
            and _is_rough(levels, t)
            and are_arbitrary(levels, y)
        ):
            yield replace(column.attribute, category=True)


def are_arbitrary(levels: Levels, values: Floats) -> bool:
    """Whether the levels' means surely differ in ways that no smooth curve follows."""
    z, share = roughness(levels, values)
    # Products within levels are the sharper test where those hold two or three rows.
    return share > _ROUGH and (z > _SURE or clustering(levels, off_curve(levels, values)[0]) > _SURE)


def is_shared_dose(columns: Sequence[Column], targets: Targets) -> bool:
    """Whether a treatment's own values mark the groups that it was set for, as a regional tax rate does.

    The responses at each value then lie off any smooth curve together (Lee and Card, 2008).
    """
    if not (targets.treatment.shape[1] and targets.response.shape[1]) or _assigned_by(columns, targets):
        return False
    dose = Levels.of(pa.array(targets.treatment[:, 0]))
    return are_arbitrary(dose, _residuals(columns, targets)[1][:, 0])


def assigning_pair(columns: Sequence[Column], targets: Targets) -> tuple[Attribute, Attribute] | None:
    """Two columns that give the treatment together and not alone, as a school and a grade do that of a class."""
    unnamed = [each for each in columns if each.role is None and each.profile.may_group and may_group(each)]
    if len(unnamed) < 2 or not targets.treatment.shape[1]:
        return None
    arms = targets.treatment[:, 0]
    ranked = sorted(unnamed, key=lambda each: each.profile.distinct)[:_MOST_PAIRED]
    levels = {each.attribute: Levels.of(each.values) for each in ranked}
    parts = [each for each, own in levels.items() if len(own) and explained(own, arms) <= _BY_LEVEL]
    for a, b in combinations(parts, 2):
        cells = Levels.of(pa.array(levels[a].index * (len(levels[b]) + 1) + levels[b].index)).repeated()
        if _in_rarer_arm(cells, arms) >= FEWEST_GROUPS and explained(cells, arms) > 0.999:
            return None if _assigned_by(columns, targets) else (a, b)
    return None


def _assigned_by(columns: Sequence[Column], targets: Targets) -> list[Levels]:
    """The columns that the treatment is given by, as a school's is in a table of its pupils. Fewest values first."""
    if not targets.treatment.shape[1]:
        return []
    arms = targets.treatment[:, 0]
    repeated = (each for each in columns if each.role is None and each.profile.may_group)
    every = (Levels.of(each.values) for each in repeated if each.profile.distinct >= FEWEST_GROUPS)
    return sorted((each for each in every if len(each) and _is_given_by(each, arms)), key=len)


def _is_given_by(levels: Levels, treatment: Floats) -> bool:
    """Whether the treatment is set for each level as a whole. One that only changes slowly, as a route's fare does,
    can be compared within levels."""
    if explained(levels, treatment) <= _BY_LEVEL:
        return False
    rest = treatment - levels.spread(levels.sums(treatment) / levels.sizes)
    varies = levels.sums(rest * rest) > 1e-12
    # Groups that happen to share a measurement also vary, but they are few, and leave other values unused.
    is_numbered = levels.values is not None and len(levels) > _FILLED * (np.ptp(levels.values) + 1)
    is_common = is_numbered or levels.sizes @ varies > levels.sizes.sum() / 2
    return not (is_common and varies.sum() >= FEWEST_GROUPS)


def may_be_codes(column: Column) -> bool:
    attribute = column.attribute
    is_open = attribute.kind in ("integer", "real") and not (attribute.amount or attribute.category)
    repeats = column.profile.repeats if column.is_stratum else column.profile.may_be_codes
    return is_open and column.role in ("confounder", "predictor") and repeats


def may_group(column: Column) -> bool:
    """A number that the question does not use may be a time, whether or not it repeats."""
    profile, attribute = column.profile, column.attribute
    if column.parent is not None or attribute.kind == "boolean" or profile.distinct < 4:
        return False
    return profile.may_group or (not column.is_label and (column.role is None or profile.is_whole))


def groupings(columns: Sequence[Column], targets: Targets) -> tuple[dict[Attribute, set[Hint]], list[str]]:
    """The hints that the columns earn, and notes on those that give the treatment with few values."""
    candidates = [each for each in columns if may_group(each)]
    if not candidates or not targets.treatment.shape[1]:
        return {}, []
    t, y = (part[:, 0] if part.shape[1] else None for part in _residuals(columns, targets))
    assert t is not None
    arms, notes = targets.treatment[:, 0], []
    levels = {column.attribute: Levels.of(column.values) for column in candidates}
    evidence: dict[tuple[Attribute, Hint], float] = {}
    hints: dict[Attribute, set[Hint]] = {}
    for column in candidates:
        attribute, own = column.attribute, levels[column.attribute]
        is_idle = column.role is None and (own.sizes.max(initial=0) > len(arms) / 2 or _restates(own, arms))
        if is_idle or _is_restatement(column, own, targets):
            del levels[attribute]
        elif len(own) >= FEWEST_GROUPS:
            evidence |= {(attribute, hint): z for hint, z in _evidence(column, own, t, y)}
        elif column.role is None and not column.is_link and y is not None and explained(own, arms) > 0.99:
            is_clustered = _in_rarer_arm(own, arms) >= _FEWEST_IN_ARM
            if clustering(own, y) > (0 if is_clustered else _SURE):
                hints |= {attribute: {"few clusters"}} if is_clustered else {}
                notes.append(_few_clusters_note(attribute.name, len(own), is_clustered))
    paired = [each for each in candidates if each.attribute in levels and each.profile.may_group]
    evidence |= {(attribute, "items"): z for attribute, z in _panel_items(paired, levels, t, arms)}
    # Whatever changes slowly goes with a treatment that lasts for hours. A hint must add to those before it.
    known = [
        levels[each.attribute].blocks(_LONG_BLOCKS)
        if each.attribute.kind == "time"
        else levels[each.attribute]
        for each in candidates
        if each.attribute in levels and (each.is_link or each.attribute.kind == "time")
    ]
    known = [each for each in known if len(each) >= 2 * FEWEST_GROUPS and clustering(each, t) > _SUSPECT]
    measured = {each.attribute for each in candidates if not (each.is_label or each.profile.is_whole)}
    for attribute, hint in sorted(evidence, key=lambda key: (key[0] in measured, -evidence[key])):
        own = levels[attribute].blocks(_LONG_BLOCKS) if hint == "stretches" else levels[attribute]
        series = t * y - np.mean(t * y) if hint == "scores" and y is not None else t
        is_new = all(clustering_beyond(own, other, series) > _SUSPECT for other in known)
        # A measurement marks a grouping only by being shared within it, so it serves where nothing else does.
        is_new &= not (known and attribute in measured)
        if len(hints) < _MOST_HINTS and (is_new or hint == "items" or attribute in hints):
            hints.setdefault(attribute, set()).add(hint)
            known += [own] * (hint != "scores")
    return hints, notes


def _evidence(column: Column, levels: Levels, t: Floats, y: Floats | None) -> Iterator[tuple[Hint, float]]:
    """A number that follows from the treatment, or modifies its effect, does so smoothly. A grouping does not."""
    needed = _SUSPECT if column.role is None else _SURE
    if column.profile.may_group and not column.is_link and column.attribute.kind != "time":
        # Few groups, or a covariate that may modify the effect, cost more than a faint tie justifies.
        is_faint = (len(levels) < 2 * FEWEST_GROUPS or column.role is not None) and explained(
            levels, t
        ) < _FAINT
        in_treatment = 0.0 if is_faint else clustering(levels, t)
        if in_treatment > needed and (
            column.is_label or _is_rough(levels, t) or _differ_unevenly(levels, t, y)
        ):
            yield "treatment", in_treatment
        elif y is not None and column.role is None and len(levels) >= 2 * FEWEST_GROUPS:
            scores = t * y - np.mean(t * y)
            in_scores = clustering(levels, scores)
            if in_scores > _SUSPECT and (column.is_label or _is_rough(levels, scores)):
                yield "scores", in_scores
    if not column.is_label and column.attribute.kind != "time" and len(levels) >= 2 * FEWEST_GROUPS:
        blocks = levels.blocks(_BLOCKS)
        in_runs = _in_runs(levels, blocks, t, _TREND_KNOTS)
        if in_runs > _SURE and (
            column.role is not None
            or column.profile.is_identifier
            or _is_rough(blocks, t)
            # A measurement that goes with the treatment leaves no runs about a closer curve. A time does.
            or (len(blocks) < len(levels) and _in_runs(levels, blocks, t, _CURVE_KNOTS) > _SUSPECT)
        ):
            yield "stretches", in_runs


def _in_runs(levels: Levels, blocks: Levels, t: Floats, knots: int) -> float:
    """The z-score of the treatment's persistence about a spline, between neighbouring values or blocks of them."""
    rest = t - blocks.spread(smoothed(blocks, t, knots)[0])
    whole = Levels(np.zeros(len(t), np.int64), np.array([float(len(t))]), None)
    return max(persistence(whole, blocks, rest), persistence(whole, levels, rest))


def _differ_unevenly(levels: Levels, t: Floats, y: Floats | None) -> bool:
    """Whether the response shows the levels to be groups, as it must where they were numbered arm by arm."""
    if y is None:
        return False
    if explained(levels, t) <= _BY_LEVEL:
        return roughness(levels, y)[0] > _SUSPECT
    # Few groups can differ faintly and still matter, so enough in each arm are taken unless they lie on a curve.
    is_enough = _in_rarer_arm(levels, t) >= FEWEST_GROUPS
    rest = y - levels.spread(smoothed(levels, y, 0, 1)[0])
    is_smooth = clustering(levels, y) > _SURE and explained(levels, rest) < _ROUGH * explained(levels, y)
    return (is_enough and not is_smooth) or roughness(levels, y)[0] > 1


def _is_rough(levels: Levels, values: Floats) -> bool:
    z, share = roughness(levels, values)
    return z > 1 and share > _ROUGH


def _panel_items(
    columns: Sequence[Column], levels: Mapping[Attribute, Levels], t: Floats, arms: Floats
) -> Iterator[tuple[Attribute, float]]:
    """The columns within whose values the treatment persists along another, as a state's laws do over the years.

    Adjusting for both leaves no sign of it in either alone (Bertrand, Duflo and Mullainathan, 2004).
    """
    ranked = sorted(columns, key=lambda each: (each.role is None, -each.profile.distinct))[:_MOST_PAIRED]
    found: dict[tuple[Attribute, Attribute], float] = {}
    dates = [each for each in columns if each.attribute.kind == "time"][:_MOST_PAIRED]
    for item, time in product(ranked, dates or ranked):
        items, times = levels[item.attribute], levels[time.attribute]
        is_adjusted = item is not time and item.is_label and item.role is not None and not item.is_link
        if (
            is_adjusted
            and len(items) >= FEWEST_GROUPS
            and not (_is_calendar(item) and not _is_calendar(time))
        ):
            z = persistence(items, times, t, together=time.is_label and time.role is not None)
            found |= {(item.attribute, time.attribute): z} if z > _SURE else {}

    def in_rarer_arm(attribute: Attribute) -> int:
        return min(len(np.unique(levels[attribute].index[sign * arms > 0])) for sign in (1, -1))

    for (item_of, time_of), z in found.items():
        if (time_of, item_of) not in found or in_rarer_arm(item_of) >= in_rarer_arm(time_of):
            yield item_of, z


def _is_calendar(column: Column) -> bool:
    years = column.profile.levels if column.profile.is_whole else None
    is_year = years is not None and all(_CALENDAR[0] < float(str(year)) < _CALENDAR[1] for year in years)
    return is_year or column.attribute.kind == "time"


def _restates(levels: Levels, arms: Floats) -> bool:
    """Whether most of one arm has no value or one outsized value, and the other arm hardly ever, as with a dose."""
    for inside in (arms == arms.min(), arms == arms.max()):
        held, every = (np.bincount(levels.index + 1, each, len(levels) + 1) for each in (1.0 * inside, None))
        top = int(np.argmax(held))
        is_outsized = top == 0 or every[top] > 3 * np.median(levels.sizes)
        if is_outsized and held[top] > max(0.5 * inside.sum(), 0.9 * every[top]):
            return True
    return False


def _is_restatement(column: Column, levels: Levels, targets: Targets) -> bool:
    """Whether an unused measurement is the response on another scale, or the treatment rounded.

    A total that grows by the day does so with a time, and a value that whole groups share still marks them.
    """
    if column.role or column.is_label or column.attribute.kind == "time" or column.profile.is_identifier:
        return False
    treatment = targets.treatment[:, 0]
    if column.profile.repeats and _is_given_by(levels, treatment):
        return False
    rounds = column.profile.repeats and _is_monotone(levels, treatment)
    return rounds or any(_is_monotone(levels, response) for response in targets.response.T)


def _is_monotone(levels: Levels, values: Floats) -> bool:
    """Whether values vary, and only rise or only fall from each level to the next."""
    at, known = levels.index[levels.index >= 0], values[levels.index >= 0]
    steps = (np.diff(each[np.lexsort((each, at))]) for each in (known, -known))
    return any(each.any() and (each >= 0).all() for each in steps)


def _in_rarer_arm(levels: Levels, arms: Floats) -> int:
    """How many levels lie on the side of the treatment's mean that has fewer."""
    return min(int(np.count_nonzero(sign * levels.sums(arms) > 0)) for sign in (1, -1))


def _few_clusters_note(name: str, count: int, is_clustered: bool) -> str:
    return f"The treatment is the same for all units with one value of {name}, which has {count}. " + (
        f"The interval rests on those few clusters. If {name} only follows from the treatment, say so in a rule."
        if is_clustered
        else f"If it was given by {name}, that is too few for any interval to hold."
    )


def _residuals(columns: Sequence[Column], targets: Targets) -> tuple[Floats, Floats]:
    """Of the treatment given the covariates, and of the response given those and the treatment."""
    used = [each for each in columns if each.role is not None]
    size, width = targets.treatment.shape
    numbers = np.hstack(
        [np.zeros((size, 0)), *(standardised(each.values) for each in used if not each.is_label)]
    )
    labels = [Levels.of(each.values) for each in used if each.is_label]
    both = residuals(np.hstack([targets.treatment, targets.response]), numbers, labels)
    return both[:, :width], residuals(both[:, width:], both[:, :width], [])


def _by_parent(levels: Levels, parents: Levels, series: Sequence[Floats]) -> tuple[Levels, list[Floats]]:
    """A parent's value is one observation, however many units it has."""
    assert levels.values is not None
    index = np.rint(parents.sums(levels.index.astype(np.float64)) / parents.sizes).astype(np.int64)
    values = pa.array(np.append(levels.values, np.nan)[index], from_pandas=True)
    means = [np.array([parents.sums(each) / parents.sizes for each in part.T]) for part in series]
    return Levels.of(values), [each.reshape(-1, len(parents)).T for each in means]
