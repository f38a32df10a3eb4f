import pytest

from causaldb import ModelError
from causaldb.backends.dialects import translate
from tests.backends.postgres import connect, postgres  # noqa: F401
from tests.backends.reading import query


def test_postgresql_rounds_a_double(postgres):  # noqa: F811
    text = translate(
        query("SELECT round(x, 1), log(2, x + 0.74) FROM (SELECT 1.26::DOUBLE AS x) t"), "postgresql"
    )
    with connect(postgres) as connection, connection.cursor() as cursor:
        assert cursor.execute(text).fetchall() == [(1.3, 1.0)]


@pytest.mark.parametrize(
    ("dialect", "value", "text"),
    [
        ("bigquery", "epoch(x)", "UNIX_MICROS(CAST(`x` AS TIMESTAMP))"),
        ("snowflake", "TRY_CAST(x AS DOUBLE)", "TRY_CAST("),
    ],
)
def test_a_function_gets_its_engines_name(dialect, value, text):
    assert text in translate(query(f"SELECT {value} FROM t"), dialect)


@pytest.mark.parametrize(("dialect", "name"), [("bigquery", "median"), ("postgres", "md5_number_lower")])
def test_a_function_that_an_engine_lacks_is_refused(dialect, name):
    with pytest.raises(ModelError, match=f"{name}.*view"):
        translate(query(f"SELECT {name}(x) FROM t"), dialect)
