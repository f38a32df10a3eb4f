"""An effect, written for a person."""

import math
from collections.abc import Mapping, Sequence

from causaldb.errors import plural, printable
from causaldb.estimate.diagnostics.refutation import Refutation
from causaldb.estimate.result import Effect, group_name
from causaldb.inference.intervals import Estimate
from causaldb.notes import GRAVE, reach
from causaldb.report.sequences import is_several, several_causes, several_sides

_POPULATIONS = {
    "TREATED": " among the treated",
    "UNTREATED": " among the untreated",
    "OVERLAP": " among those who could have had either",
}
_MOST_CURVE_ROWS = 13


def summary(effect: Effect) -> str:
    plan, diagnostics = effect.plan, effect.diagnostics
    lines = [effect.question, "", headline(effect), *(f"! {note}" for note in grave(effect)), ""]
    rows = [("", "estimate", "95% interval", "std. error"), _row("effect", effect)]
    if effect.is_split and effect.isolated and effect.relational:
        rows += [
            _row("  isolated (own treatment)", effect.isolated),
            _row("  relational (peers')", effect.relational),
        ]
    rows += [_row(f"  {name.replace('_', ' ')}", part) for name, part in effect.further.items()]
    rows += [
        _row(f"  {group_name(group)} ({part.units:,} rows)", part) for group, part in effect.groups.items()
    ]
    rows += [(name, *cells) for name, cells in sides(effect).items()]
    rows.append(("naive difference", rounded(effect.naive, effect.std_error), "", ""))
    lines += table(rows)
    if effect.groups_p_value is not None:
        lines.append(
            f"If all the groups had one effect, differences this large would have p = {effect.groups_p_value:.2g}."
        )
    lines += [f"No answer for {group_name(group)}: {reason}" for group, reason in effect.unanswered.items()]
    if effect.curve is not None:
        lines += [
            "",
            *table([(curve_axis(effect), "effect", "95% interval", "95% band"), *curve_rows(effect)]),
        ]
    lines += [
        "",
        f"Averaged over {effect.units:,} {plan.question.response.owner} rows, from the treatment of "
        f"{diagnostics.treated_units:,} {plan.treatment.owner} rows.",
    ]
    lines += filter(None, [arm_counts(effect)])
    if effect.target == "sample":
        lines.append("The interval is for these units, and not for a population that they were drawn from.")
    if diagnostics.clustered_by:
        lines.append(
            f"The interval allows for units that move together by: {'; '.join(diagnostics.clustered_by)}."
        )
    lines += ["", *plan.reasons(), ""]
    start, *losses, end = account(effect)
    lines += [start, *(f"  {line}" for line in losses), end] if losses else ["No row was left out."]
    if effect.unlinked:
        fate = "are not among those asked about" if plan.question.among else "count as zero"
        lines.append(f"{effect.unlinked:,} rows are linked to no {plan.treatment.owner}, and {fate}.")
    if any(diagnostics.missing_outcomes.values()):
        lines.append(f"Missing outcomes, kept in by prediction: {by_arm(diagnostics.missing_outcomes)}")
    lines += [
        f"Missing {name}, filled and flagged: {by_arm(n)}"
        for name, n in diagnostics.missing_covariates.items()
    ]
    return printable("\n".join([*lines, *effect.notes[len(grave(effect)) :]]))


def grave(effect: Effect) -> list[str]:
    """The notes that belong beside the headline."""
    return [note for note in effect.notes if reach(note) >= GRAVE]


def account(effect: Effect) -> list[str]:
    """The units that there were, each loss, and the units that are left."""
    flow, owner = effect.flow, effect.plan.question.response.owner
    return [
        f"{flow.start:,} {owner} rows{' in this group' * bool(effect.group)}",
        *[f"Added, as they dropped out before such a row: {flow.dropouts:,}"] * bool(flow.dropouts),
        *(f"Left out, {loss.reason}: {_with_arms(loss.count, loss.arms)}" for loss in flow.losses),
        *(
            f"Left out under them, {loss.reason}: {_with_arms(loss.count, loss.arms)}"
            for loss in flow.beneath
        ),
        f"{_with_arms(flow.end, flow.arms)} in the estimate",
    ]


def _with_arms(count: int, arms: Mapping[str, int]) -> str:
    return by_arm({**arms, "other": count - sum(arms.values())})


def sides(effect: Effect) -> dict[str, tuple[str, str, str]]:
    """The mean on each side and their ratio: the estimate, its interval and its error."""
    if effect.treated is None or effect.control is None:
        return {}
    question = effect.plan.question
    t, what = question.treatment.name, "risk" if effect.treated.limits == (0, 1) else "mean"
    if is_several(effect.plan):
        names = several_sides(effect.plan)
    elif question.levels:
        names = [f"at {t} = {level}" for level in reversed(question.levels)]
    elif effect.contrast.startswith("from "):
        names = [f"at {t} = {level}" for level in effect.contrast.split()[::-2]]
    elif effect.contrast:
        names = [f"with one more {t}", "as observed"]
    else:
        names = [f"with {t}", f"without {t}"]
    rows = {
        f"{what} {name}": _row("", mean)[1:]
        for name, mean in zip(names, (effect.treated, effect.control), strict=True)
    }
    ratio = effect.ratio
    if ratio and 1 / 2 < ratio.estimate < 2:
        error = 100 * ratio.std_error
        lift, low, high = (
            f"{'+' * (x > 1)}{rounded(100 * (x - 1), error)}%" for x in (ratio.estimate, *ratio.ci)
        )
        rows["lift (ratio less one)"] = lift, f"{low} to {high}", f"{rounded(error, error)}%"
    elif ratio:
        rows["ratio"] = _row("", ratio)[1:]
    return rows


def arm_counts(effect: Effect) -> str:
    """The items in each arm, and the events."""
    counts = effect.counts
    if not counts:
        return ""
    arms = [
        f"{counts[arm]:,} {arm}"
        + (f", with {counts[f'{arm}_events']:,} events" if f"{arm}_events" in counts else "")
        for arm in ("treated", "control")
    ]
    return f"{'Followed each side' if is_several(effect.plan) else 'By arm'}: {'; '.join(arms)}."


def curve_axis(effect: Effect) -> str:
    if horizon := effect.plan.question.horizon:
        return "days" if horizon.unit else "time"
    if effect.route in ("difference in differences", "synthetic control"):
        return f"steps since {effect.plan.treatment.name} began"
    return "steps" if effect.plan.question.course else effect.plan.treatment.name


def curve_rows(effect: Effect) -> list[tuple[str, str, str, str]]:
    """Evenly spaced points of a long curve, with both its ends."""
    assert effect.curve is not None
    points = effect.curve.to_pylist()
    every = math.ceil((len(points) - 1) / (_MOST_CURVE_ROWS - 1)) or 1
    error = max(point["std_error"] for point in points)
    return [
        (
            f"{point['at']:g}",
            rounded(point["estimate"], error),
            *(spanned((point[f"{name}_low"], point[f"{name}_high"]), error) for name in ("ci", "band")),
        )  # type: ignore[misc]
        for point in [*points[:-1:every], points[-1]]
    ]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[0] = min(widths[0], 50)  # One long label must not push every number off the screen.
    return [
        "   ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for name, *rest in rows
    ]


def refutation(result: Refutation) -> str:
    lines = [result.effect.question, "", headline(result.effect), ""]
    for name, attempt in result.attempts.items():
        verdict = {True: "passed", False: "FAILED", None: "not tried"}[attempt.passed]
        shown = "; ".join(
            f"{rounded(e.estimate, e.std_error)} ± {rounded(e.std_error, e.std_error)}"
            for e in attempt.estimates
        )
        lines += [
            f"{name.replace('_', ' ').capitalize()}: {verdict}. {attempt.finding}",
            *[f"  {shown}"] * bool(shown),
        ]
    lines += [] if result.robustness is None else [sensitivity(result.effect)]
    return printable("\n".join(lines))


def sensitivity(effect: Effect) -> str:
    return (
        f"To erase the effect, an unrecorded confounder would have to explain {effect.diagnostics.robustness:.1%} "
        "of the variance that is left in both the treatment and the response."
    )


def headline(effect: Effect) -> str:
    """The answer in a sentence."""
    question, (low, high) = effect.plan.question, effect.ci
    cause = question.treatment.name
    if effect.contrast:
        has_levels = question.levels or effect.contrast.startswith("from ")
        cause = f"Changing {cause} {effect.contrast}" if has_levels else f"One unit more of {cause}"
    asides = [f"{plural(question.lag, 'step')} earlier"] * bool(question.lag)
    asides += ["own and peers' together"] * bool(effect.plan.peers and effect.plan.unit_own is not None)
    cause = ", ".join([cause, *asides]) + "," * bool(asides)
    if is_several(effect.plan):
        cause = "One unit more of " * (effect.contrast == "by one unit more") + several_causes(effect.plan)
    whom = _POPULATIONS[question.among] if question.among else ""
    whom += " among the compliers" * (effect.route == "instrument")
    whom += " at the threshold" * (effect.route == "discontinuity")
    whom += f" where {effect.group}" * bool(effect.group)
    response, error = question.response.name + whom, effect.std_error
    if question.horizon:
        response = f"the risk of {question.response.name} within {str(question.horizon).lower()}{whom}"
    if math.isinf(high - low):
        pieces = " and ".join(spanned(piece, error) for piece in effect.confidence_set())
        return (
            f"The instrument is too weak to bound the effect of {question.treatment.name} on {response} "
            f"(95% set: {pieces})."
        )
    if low <= 0 <= high:
        finding, size, ends = f"has no clear effect on {response}:", effect.estimate, (low, high)
    elif low > 0:
        finding, size, ends = f"raises {response} by", effect.estimate, (low, high)
    else:
        finding, size, ends = f"lowers {response} by", -effect.estimate, (-high, -low)
    return f"{cause} {finding} {rounded(size, error)} (95% interval {spanned(ends, error)})."


def spanned(ends: tuple[float, float], error: float) -> str:
    return " to ".join(rounded(end, error) for end in ends)


def rounded(value: float, error: float) -> str:
    """To the digits that a standard error leaves meaningful."""
    if math.isinf(value):
        return str(value)
    scale = max(error, abs(value) * 1e-5, 1e-12)
    return f"{value:z,.{max(0, 1 - math.floor(math.log10(scale)))}f}" if value or error else "0"


def by_arm(counts: Mapping[str, int]) -> str:
    arms = ", ".join(
        f"{count:,} {arm}" for arm, count in counts.items() if count and arm in ("treated", "control")
    )
    return f"{sum(counts.values()):,}" + (f" ({arms})" if arms else "")


def _row(name: str, part: Estimate) -> tuple[str, str, str, str]:
    error = part.std_error
    scale = error or abs(part.estimate) / 100
    return name, rounded(part.estimate, scale), spanned(part.ci, scale), rounded(error, error)
