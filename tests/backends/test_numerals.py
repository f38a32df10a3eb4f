import pyarrow as pa
import pytest
from sqlglot import exp

from causaldb import DataError
from causaldb.backends import open_source
from causaldb.backends.numerals import refuse_numbers_as_text
from causaldb.model.schema import Attribute, Entity, Schema


def check(values, category=False):
    attribute = Attribute("Unit", "x", "text", category=category)
    schema = Schema((Entity("Unit", exp.to_table("data")),), attributes=(attribute,))
    return refuse_numbers_as_text(open_source(pa.table({"x": values})), schema, [attribute])


@pytest.mark.parametrize(
    ("values", "example"),
    [
        (["1.5", "2.5", "oops"], "oops"),
        (["1,5", "2,5"], "1,5"),
        ([*"012345", "unknown"], "unknown"),
        (["1", "2"] * 30 + ["two"], "two"),
        ([f"{i} kg" for i in range(30)], "0 kg"),
        ([f"${i}.50" for i in range(3)], "$0.50"),
        ([str(i) for i in range(30)], "0"),
    ],
)
def test_numbers_as_text_are_refused_unless_declared(values, example):
    with pytest.raises(DataError, match=r"CATEGORY x\[Unit\]") as caught:
        check(values)
    assert caught.value.example == example
    assert check(values, category=True) is None


@pytest.mark.parametrize("values", [["a", "b", None], ["1", "2", "3"], ["0", "1", "2+"], ["18-25", "26-40"]])
def test_labels_pass(values):
    assert check(values) is None


def test_one_odd_cell_is_named_with_its_row():
    with pytest.raises(DataError, match="'about 1400' in row 2501 of data"):
        check([*map(str, range(2500)), "about 1400"])
