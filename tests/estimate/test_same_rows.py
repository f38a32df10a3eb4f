"""The same rows, kept in another way."""

import numpy as np
import pyarrow as pa
import pytest

from causaldb import DataError, connect

MODEL = "t <= a, b, c, d\ny <= t, a, b, c, d"


def columns(size=600):
    rng = np.random.default_rng(0)
    (a, b, noise), t = rng.normal(size=(3, size)), rng.integers(0, 2, size)
    return {
        "a": a,
        "b": b,
        "c": rng.integers(0, 4, size),
        "d": rng.choice(["u", "v"], size),
        "t": t,
        "y": t + a + noise,
    }


@pytest.mark.parametrize("rounded", [False, True])
def test_the_order_of_a_keyless_tables_columns_changes_nothing(rounded):
    rows = pa.table(
        {name: each.round() if rounded and each.dtype == float else each for name, each in columns().items()}
    )
    first, second = (
        connect(each, MODEL).effect("y <= t?") for each in (rows, rows.select(rows.column_names[::-1]))
    )
    assert first.ci == pytest.approx(second.ci, rel=1e-9)


def test_nor_does_it_where_the_rows_have_peers():
    rows = pa.table(columns() | {"room": np.arange(600) // 4})
    model = """ENTITY Pupil FROM pupils; ENTITY Room FROM rooms KEY room; RELATIONSHIP Sits(Pupil, Room) FROM pupils
        t[P] <= a[P], b[P]; y[P] <= t[P], a[P], b[P]; y[P] <= t[Q] WHERE Sits(P, R), Sits(Q, R), P != Q"""
    rooms = pa.table({"room": np.arange(150)})
    first, second = (
        connect({"pupils": each, "rooms": rooms}, model).effect("y[P] <= t[P]?")
        for each in (rows, rows.select(rows.column_names[::-1]))
    )
    assert first.ci == pytest.approx(second.ci, rel=1e-9)


@pytest.mark.parametrize("name", ["y", "t", "a"])
def test_one_cell_of_words_among_numbers_is_named(name):
    cells = [*map(str, columns()[name])]
    cells[41] = "about 1400"
    with pytest.raises(DataError, match="'about 1400' in row 42 of data"):
        connect(pa.table(columns() | {name: cells}), MODEL).effect("y <= t?")
