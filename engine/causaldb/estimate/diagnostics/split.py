"""Whether a RANDOMIZED attribute is split as planned. A sample ratio mismatch shows that units were lost by arm."""

from typing import Any

from causaldb.compiler import trees
from causaldb.compiler.embedding import label
from causaldb.compiler.scope import frame
from causaldb.compiler.values import Read, number
from causaldb.errors import DataError
from causaldb.estimate.treatment import is_level, shown_level
from causaldb.frames.reader import Reader
from causaldb.model.model import Model
from causaldb.model.question import spell_level
from causaldb.model.schema import Attribute

MOST_ARMS = 100
_ALARM = 0.001


def level_counts(reader: Reader, model: Model, attribute: Attribute) -> dict[Any, int]:
    """The items at each level, in the whole table. Past MOST_ARMS, only one more is listed."""
    value = label(attribute) if attribute.kind == "text" else number(Read(attribute), attribute)
    raw = trees.column("raw")
    rows = frame(model, attribute.owner, {"raw": value})
    counted = trees.select({"n": trees.count()}, rows, by={"raw": raw}).order_by(raw, copy=False)
    found = reader.recall(counted.limit(MOST_ARMS + 3, copy=False))
    return {row["raw"]: row["n"] for row in found if row["raw"] is not None and str(row["raw"]).strip()}


def check_split(reader: Reader, model: Model, attribute: Attribute) -> None:
    """Pearson's test. An item with no level is outside the experiment."""
    if not attribute.split:
        return
    from scipy.special import chdtrc

    counts = level_counts(reader, model, attribute)
    for value, count in counts.items():
        if not any(is_level(value, level) for level, _ in attribute.split):
            raise DataError(
                f"{attribute} is {shown_level(value)} in {count:,} rows, and RANDOMIZED gives that no share. List "
                f"every arm with its share, or none: RANDOMIZED {attribute}",
                column=attribute.name,
                count=count,
                example=value,
            )
    seen = {level: sum(n for v, n in counts.items() if is_level(v, level)) for level, _ in attribute.split}
    total = sum(seen.values())
    planned = {level: float(share) * total for level, share in attribute.split}
    statistic = sum((seen[level] - n) ** 2 / max(n, 1e-300) for level, n in planned.items())
    p_value = float(chdtrc(len(planned) - 1, statistic))
    if p_value < _ALARM:
        arms = ", ".join(
            f"{spell_level(level)} has {seen[level]:,} ({seen[level] / total:.1%}, planned {n / total:.1%})"
            for level, n in planned.items()
        )
        raise DataError(
            f"The split of {attribute} is not the planned one (a sample ratio mismatch, p = {p_value:.1g}): {arms}. "
            "Units were probably lost or added in one arm, which would bias every effect. Find out why. If it is "
            f"the plan that is wrong, correct the shares, or leave them out: RANDOMIZED {attribute}",
            column=attribute.name,
            count=total,
        )
