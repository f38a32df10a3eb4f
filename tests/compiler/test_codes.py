"""Hashes of rows."""

import duckdb
import numpy as np
import pytest
from sqlglot import exp

from causaldb.compiler import codes


@pytest.mark.parametrize("width", [1, 2, 3, 7, 600])
def test_a_row_of_any_width_hashes_to_its_polynomial(width):
    values, expected = np.random.default_rng(width).integers(-(2**40), 2**40, width).tolist(), 0
    for value in values:
        expected = (expected * 1_327_217_885 + value) % codes.PRIME
    code = codes.code([(exp.convert(value), "integer") for value in values])
    assert duckdb.sql(f"SELECT {code.sql('duckdb')}").fetchall() == [(expected,)]
