"""What a report leaves out, since it is passed on: labels that so few rows hold that they could name a person."""

from dataclasses import replace
from functools import reduce

from causaldb.errors import plural
from causaldb.estimate.result import Effect
from causaldb.frames.frame import RARE_LABEL_ROWS


def pooled(effect: Effect) -> Effect:
    """Rare labels of a unit's own columns are pooled already. These are of groups, and of sets of rows."""
    unanswered = {group: why for group, why in effect.unanswered.items() if group not in effect.small_groups}
    if small := len(effect.small_groups):
        unanswered[f"{plural(small, 'group')} of under {RARE_LABEL_ROWS} rows"] = "They are not named here."
    shares = [f"share of {label} in " for label in effect.rare_labels]

    def unnamed(text: str) -> str:
        return reduce(lambda text, share: text.replace(share, "share of a rare label in "), shares, text)

    # Of those that now have one name, the least balanced comes last, and so stays.
    ranked = sorted(effect.diagnostics.balance.items(), key=lambda item: abs(item[1].after))
    return replace(
        effect,
        unanswered=unanswered,
        groups={
            group: pooled(replace(part, rare_labels=effect.rare_labels))
            for group, part in effect.groups.items()
        },
        notes=tuple(map(unnamed, effect.notes)),
        diagnostics=replace(effect.diagnostics, balance={unnamed(name): each for name, each in ranked}),
        write_sql=str if shares else lambda: effect.sql,
    )
