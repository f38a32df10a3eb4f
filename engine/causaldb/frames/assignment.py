"""The columns of a panel that its treatment may be set by, as a county's is by its state."""

import pyarrow as pa
import pyarrow.compute as pc


def sets_treatment(values: pa.Array, item: pa.Array, step: pa.Array, treatment: pa.Array) -> bool:
    """Whether a column groups whole items, which are treated alike at each step, and does more than name cohorts."""
    rows = pa.table({"value": values, "item": item, "step": step, "t": treatment}).drop_null()

    def distinct(*names: str) -> int:
        return len(rows.group_by(names).aggregate([]))

    groups, items = distinct("value"), distinct("item")
    if not 2 < groups <= items / 2 or distinct("value", "item") > items:
        return False
    cells = distinct("value", "step")
    if distinct("value", "step", "t") > cells or 2 * cells > len(rows):
        return False
    if distinct("t") > 2:
        return True
    treated = rows.filter(pc.equal(rows["t"], pc.max(rows["t"])))
    starts = treated.group_by("value").aggregate([("step", "min")])["step_min"]
    return bool(groups > pc.count_distinct(starts).as_py() + (len(starts) < groups))
