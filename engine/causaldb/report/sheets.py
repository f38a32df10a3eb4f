"""A scorecard, a ranking or a policy, written for a person: as text, and as the parts of a page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch

from causaldb.errors import Error, plural, printable
from causaldb.estimate.experiments.scorecard import Scorecard
from causaldb.estimate.result import Effect
from causaldb.estimate.shown import Shown
from causaldb.estimate.targeting.policy import Policy
from causaldb.estimate.targeting.ranking import Ranking
from causaldb.inference.intervals import Estimate
from causaldb.report.forest import Row
from causaldb.report.text import rounded, spanned, table


@dataclass(frozen=True)
class Sheet:
    question: str
    headline: str
    cells: Sequence[Sequence[str]]
    """A table, with its header."""
    plotted: str
    rows: Sequence[Row]
    """Those of a forest plot of `plotted`."""
    notes: Sequence[str]
    rule: str = ""
    refused: Mapping[str, Error] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [
            self.question,
            "",
            self.headline,
            *[f"  {self.rule}"] * bool(self.rule),
            "",
            *table(self.cells),
        ]
        refused = [f"No answer for {name}: {error}" for name, error in self.refused.items()]
        return printable("\n".join([*lines, "", *refused, *self.notes]).rstrip())


@singledispatch
def sheet(result: Shown) -> Sheet:
    raise TypeError(result)


@sheet.register
def _(card: Scorecard) -> Sheet:
    cells, plotted, notes = [("", "control", "effect", "95% interval", "lift", "adjusted p")], [], []
    rows, clear = card.tidy().to_pylist(), 0
    for row in rows:
        parts = [row["response"], row["arm"], row["group"], None if row["term"] == "overall" else row["term"]]
        name = ", ".join(part for part in parts if part is not None)
        if row["error"] is not None:
            continue
        error, p_value, control = row["std_error"], row["adjusted_p_value"], row["control"]
        clear += p_value < 0.05
        cells.append(
            (
                name,
                "" if control is None else rounded(control, error),
                rounded(row["estimate"], error),
                spanned((row["ci_low"], row["ci_high"]), error),
                "" if row["ratio"] is None else f"{row['ratio'] - 1:+.1%}",
                "<0.001" if p_value < 0.001 else f"{p_value:.2g}",
            )
        )
        if row["ratio"] is not None:
            lift, low, high = (100 * (row[f"ratio{end}"] - 1) for end in ("", "_ci_low", "_ci_high"))
            plotted.append(Row(name, lift, 100 * row["ratio_std_error"], (low, high)))
    count = len(cells) - 1
    refused = {
        ", ".join(filter(None, [each.response, each.arm])): each.outcome
        for each in card.entries
        if isinstance(each.outcome, Error)
    }
    verb = "is" if clear == 1 else "are"
    headline = f"{clear} of {plural(count, 'effect')} {verb} clear (adjusted p < 0.05)."
    notes.append(
        "Each interval is for its own row. The adjusted p-values (Holm's) allow for all the rows at once."
    )
    for effect in card.effects.values():
        notes += _remarks(effect)
    return Sheet(
        card.question, headline, cells, "Lift, in percent", plotted, list(dict.fromkeys(notes)), "", refused
    )


@sheet.register
def _(ranking: Ranking) -> Sheet:
    gap, count = ranking.gap, len(ranking.quantiles)
    interval = f"{rounded(gap.estimate, gap.std_error)} (95% interval {spanned(gap.ci, gap.std_error)})"
    verdict = "is real" if gap.ci[0] > 0 else "is reversed" if gap.ci[1] < 0 else "could be chance"
    headline = f"The ranking {verdict}: held out, the top quantile's gain less the bottom's is {interval}."
    names = [
        f"quantile {at}{' (lowest)' * (at == 1)}{' (highest)' * (at == count)}" for at in range(1, count + 1)
    ]
    named = dict(zip(names, ranking.quantiles, strict=True))
    cells = [("by predicted effect", "items", "predicted", "held-out gain", "95% interval")]
    cells += [
        (n, f"{q.units:,}", rounded(q.predicted, q.gain.std_error), *_figures(q.gain))
        for n, q in named.items()
    ]
    rows = [_row(name, each.gain) for name, each in named.items()]
    return Sheet(ranking.question, headline, cells, "Held-out gain", rows, _remarks(ranking.overall))


@sheet.register
def _(policy: Policy) -> Sheet:
    aims, owner = policy.aims, policy.overall.plan.treatment.owner
    headline = {"TRUE": f"Treat every {owner}.", "FALSE": f"Treat no {owner}."}.get(policy.sql)
    named = {
        "this policy": policy.value,
        "treating all": policy.treat_all,
        "this policy less treating all": policy.over_all,
    }
    cells = [
        ("gain for each item", "estimate", "95% interval"),
        *((n, *_figures(e)) for n, e in named.items()),
    ]
    notes = [
        f"A gain is a {'fall' if aims.minimize else 'rise'} in {policy.overall.plan.question.response.name} over "
        f"treating no one{f', less a cost of {aims.cost:g} for each item treated' * bool(aims.cost)}.",
        f"It was measured on {policy.units:,} {owner} rows that had no part in choosing the rule.",
    ]
    if aims.budget is not None:
        notes.append(f"The budget allows for treating {aims.budget:.1%}.")
    elif not headline and policy.over_all.ci[0] <= 0:
        notes.append("The rule is not clearly better than treating all.")
    return Sheet(
        policy.question,
        headline or f"Treat the {policy.share:.1%} of {owner} rows where:",
        cells,
        "Gain for each item",
        [_row(name, each) for name, each in named.items()],
        [*notes, *_remarks(policy.overall)],
        "" if headline else policy.sql,
    )


def _remarks(effect: Effect) -> list[str]:
    lost = [f"Left out for {why}: {sum(counts.values()):,}." for why, counts in effect.left_out.items()]
    return [*lost, *effect.notes]


def _figures(each: Estimate) -> tuple[str, str]:
    return rounded(each.estimate, each.std_error), spanned(each.ci, each.std_error)


def _row(name: str, each: Estimate) -> Row:
    return Row(name, each.estimate, each.std_error, each.ci)
