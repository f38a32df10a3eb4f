"""An effect, written for a person."""

import math
from collections.abc import Mapping

from causaldb.estimate.diagnostics.refutation import Refutation
from causaldb.estimate.result import Effect, group_name
from causaldb.inference.intervals import Estimate


def summary(effect: Effect) -> str:
    plan, diagnostics = effect.plan, effect.diagnostics
    lines = [effect.question, "", headline(effect), ""]
    rows = [("", "estimate", "95% interval", "std. error"), _row("effect", effect)]
    if effect.is_split and effect.isolated and effect.relational:
        rows += [
            _row("  isolated (own treatment)", effect.isolated),
            _row("  relational (peers')", effect.relational),
        ]
    rows += [
        _row(f"  {group_name(group)} ({part.units:,} rows)", part) for group, part in effect.groups.items()
    ]
    rows.append(("naive difference", rounded(effect.naive, effect.std_error), "", ""))
    widths = [max(len(row[at]) for row in rows) for at in range(4)]
    widths[0] = min(widths[0], 50)  # One long label must not push every number off the screen.
    for name, *numbers in rows:
        lines.append("   ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])]).rstrip())
    if effect.groups_p_value is not None:
        lines.append(
            f"If all the groups had one effect, a gap this wide would have p = {effect.groups_p_value:.2g}."
        )
    lines += [f"No answer for {group_name(group)}: {reason}" for group, reason in effect.unanswered.items()]
    lines += [
        "",
        f"Averaged over {effect.units:,} {plan.question.response.owner} rows, from the treatment of "
        f"{diagnostics.treated_units:,} {plan.treatment.owner} rows.",
    ]
    if diagnostics.clustered_by:
        lines.append(
            f"The interval allows for units that move together by: {'; '.join(diagnostics.clustered_by)}."
        )
    lines += ["", *plan.reasons(), ""]
    lines += ["Left out:" if effect.left_out else "No row was left out."]
    lines += [f"  {reason}: {by_arm(counts)}" for reason, counts in effect.left_out.items()]
    if effect.unlinked:
        fate = "are not among the treated" if plan.question.among_treated else "count as zero"
        lines.append(f"{effect.unlinked:,} rows are linked to no {plan.treatment.owner}, and {fate}.")
    if any(diagnostics.missing_outcomes.values()):
        lines.append(f"Missing outcomes, kept in by prediction: {by_arm(diagnostics.missing_outcomes)}")
    lines += [
        f"Missing {name}, filled and flagged: {by_arm(n)}"
        for name, n in diagnostics.missing_covariates.items()
    ]
    return "\n".join([*lines, *effect.notes])


def refutation(found: Refutation) -> str:
    lines = [found.effect.question, "", headline(found.effect), ""]
    for name, attempt in found.attempts.items():
        verdict = {True: "passed", False: "FAILED", None: "not tried"}[attempt.passed]
        shown = "; ".join(
            f"{rounded(e.estimate, e.std_error)} ± {rounded(e.std_error, e.std_error)}"
            for e in attempt.estimates
        )
        lines += [
            f"{name.replace('_', ' ').capitalize()}: {verdict}. {attempt.finding}",
            *[f"  {shown}"] * bool(shown),
        ]
    return "\n".join([*lines, sensitivity(found.effect)])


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
        cause = f"Changing {cause} {effect.contrast}" if question.levels else f"One unit more of {cause}"
    asides = [f"{question.lag} step{'s' * (question.lag > 1)} earlier"] * bool(question.lag)
    asides += ["own and peers' together"] * bool(effect.plan.peers and effect.plan.unit_own is not None)
    cause = ", ".join([cause, *asides]) + "," * bool(asides)
    whom = " among the treated" * question.among_treated
    whom += " among the compliers" * (effect.route == "instrument")
    whom += f" where {effect.group}" * bool(effect.group)
    response, error = question.response.name + whom, effect.std_error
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
    return name, rounded(part.estimate, error), spanned(part.ci, error), rounded(error, error)
