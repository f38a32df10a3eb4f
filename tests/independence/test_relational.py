import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import causaldb
from causaldb import DataError, Error, ModelError
from causaldb.independence import relational
from causaldb.independence.residuals import chi_square_tail
from causaldb.independence.sharing import Sharing, Space, added_variance, membership, sparse
from tests.independence import designs


def run(design, **options):
    with causaldb.connect(design.tables, model=design.model) as db:
        return db.test_independence(*design.query, **options)


def on_columns(columns, *query, model="", **options):
    return run(designs.Design({"rows": pa.table(columns)}, model, query, {}), **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("design", designs.NULLS)
def test_a_null_is_kept_and_an_effect_is_found(design):
    null, effect = (run(design(np.random.default_rng(3), 1000, effect)) for effect in (0, 1))
    assert null.p_value > 0.01 > effect.p_value
    assert null.effect_size < effect.effect_size <= 1


def test_units_that_repeat_their_parent_count_as_that_parent(rng):
    design = designs.shared_parents(rng, 2000)
    parent = np.arange(2000) // 10
    design.tables["units"] = pa.table(
        {"unit": range(2000), "parent": parent, "y": rng.normal(size=200)[parent]}
    )
    result = run(design)
    assert result.units == 2000
    assert result.effective_units == pytest.approx(200, rel=0.15)


def test_the_structure_alone_makes_a_dependence_unless_it_is_conditioned_on(rng):
    design = designs.structure_alone(rng, 1000)
    assert run(design, structure=False).p_value < 1e-4 < run(design).p_value


def test_a_set_is_tested_beyond_its_mean(rng):
    unit, item = np.repeat(np.arange(600), 4), np.arange(2400)
    x = rng.normal(size=2400)
    y = x.reshape(-1, 4).std(axis=1) + 0.5 * rng.normal(size=600)
    assert run(designs.linked(unit, item, x, y)).p_value < 1e-6


def test_few_parents_are_compared_within(rng):
    parent = rng.integers(4, size=800)
    x = 2.0 * parent + rng.normal(size=800)
    units = {"unit": range(800), "parent": parent, "x": x, "y": 0.3 * x - 3.0 * parent + rng.normal(size=800)}
    made = designs.tables(units=units, parents={"parent": range(4)})
    result = run(designs.Design(made, designs.NESTED, ("x", "y"), {}))
    assert result.p_value < 1e-6
    assert "within each of the few groups of Parent" in str(result)


def test_the_added_variance_is_that_of_projecting_dense_matrices(rng):
    n = 300
    groups = Sharing("groups", membership(rng.integers(60, size=n) * 1.0)[0])
    items = Sharing("items", sparse(np.arange(2 * n) // 2, rng.integers(150, size=2 * n), (n, 150)))
    centre = np.eye(n) - 1 / n
    fields = centre @ np.hstack(
        [way.members @ rng.normal(size=(way.members.shape[1], 2)) for way in (groups, items)]
    )
    fields = fields[:, :2] + fields[:, 2:]
    dense = np.array([(centre @ way.times(centre)).ravel() for way in (groups, items)] + [centre.ravel()]).T
    x, y = (dense @ np.linalg.lstsq(dense, np.outer(field, field).ravel())[0] for field in fields.T)
    space = Space(np.arange(n), np.full((n, 1), n**-0.5), 0)
    added = added_variance(space, [groups, items], False, fields, np.array([0]), np.array([1]), n - 1)
    assert added[0, 0] == pytest.approx(x @ y - (fields**2).sum(axis=0).prod() / (n - 1), rel=0.08)


@pytest.mark.parametrize("freedom", [1, 5, 40])
@pytest.mark.parametrize("p", [0.9, 0.4, 0.05, 1e-8])
def test_the_tail_is_a_chi_squares_where_the_weights_are_equal(freedom, p):
    assert chi_square_tail(3 * stats.chi2.isf(p, freedom), np.full(freedom, 3.0)) == pytest.approx(
        p, rel=0.12
    )


@pytest.mark.parametrize("design", [designs.siblings, designs.set_condition])
def test_units_beyond_those_in_memory_are_all_used(design, monkeypatch, rng):
    drawn = design(rng, 8000, 0.2)
    whole = run(drawn)
    monkeypatch.setattr(relational, "SAMPLE_ROWS", 2000)
    streamed = run(drawn)
    assert streamed.units == whole.units == 8000
    assert streamed.effect_size == pytest.approx(whole.effect_size, abs=0.03)
    assert streamed.effective_units == pytest.approx(whole.effective_units, rel=0.35)
    assert streamed.statistic == pytest.approx(whole.statistic, rel=0.35)


def test_a_rare_variable_is_found_beyond_those_in_memory(monkeypatch, rng):
    monkeypatch.setattr(relational, "SAMPLE_ROWS", 500)
    x = rng.normal(size=20_000)
    result = on_columns(
        {"x": x, "y": np.where(np.arange(20_000) < 100, x + rng.normal(size=20_000), np.nan)}, "x", "y"
    )
    assert (result.units, result.p_value < 1e-3) == (100, True)


@pytest.mark.parametrize("method", ["auto", "krcit"])
def test_the_order_of_rows_and_of_variables_and_the_type_of_keys_do_not_matter(method, rng):
    design = designs.set_condition(rng, 400, 0.2)
    shuffled = {name: table.take(rng.permutation(len(table))) for name, table in design.tables.items()}
    for name, table in shuffled.items():
        types = {
            field.name: pa.string() if field.name in ("unit", "item") else field.type
            for field in table.schema
        }
        shuffled[name] = table.cast(pa.schema(types))
    x, y, given = design.query
    expected = run(design, method=method).p_value
    assert run(design._replace(tables=shuffled), method=method).p_value == pytest.approx(expected, rel=1e-6)
    if method == "auto":
        assert run(design._replace(query=(y, x, given))).p_value == pytest.approx(expected, rel=1e-4)


def test_labels_booleans_dates_and_odd_names(rng):
    kind = rng.integers(20, size=900)
    columns = {
        "it's a kind": [f"k{each}" for each in kind],
        "flag": rng.random(900) < 0.2 + 0.6 * (kind % 2),
        "born": np.datetime64("2000-01-01") + (kind % 2 * 300 + rng.integers(300, size=900)),
    }
    assert on_columns(columns, "it's a kind", "FLAG").p_value < 1e-9
    assert on_columns(columns, "born", "flag").p_value < 1e-3
    assert on_columns(columns, "born", "flag", "it's a kind").p_value > 1e-3


def test_missing_values_and_empty_sets_are_counted(rng):
    unit = np.repeat(np.arange(150), 2)
    y = np.concatenate([[np.nan] * 5, [np.inf] * 5, rng.normal(size=190)])
    result = run(designs.linked(unit, np.arange(300), rng.normal(size=300), y))
    assert result.units == 140
    assert "60 of 200 units are left out" in result.notes[0]


@pytest.mark.parametrize(("columns", "count", "code"), [("xy", 1, 9999), ("xy", 40, 9999), ("z", 1, 1e12)])
def test_far_values_neither_raise_an_alarm_nor_hide_an_effect(columns, count, code, rng):
    z, a, b = rng.normal(size=(3, 1000))
    for effect in (0, 0.5):
        values = {"x": z + a, "y": z + effect * a + b, "z": z.copy()}
        for name in columns:
            values[name][rng.choice(1000, count)] = code
        p_value = on_columns(values, "x", "y", "z").p_value
        assert p_value < 1e-6 if effect else p_value > 0.01


def test_a_heavy_tail_that_the_condition_accounts_for_is_kept(rng):
    z, (a, b) = rng.lognormal(0, 2.5, 5000), rng.normal(size=(2, 5000))
    assert on_columns({"x": z + a, "y": z + b, "z": z}, "x", "y", "z").p_value > 0.01


@pytest.mark.parametrize("n", [300, 3000])
def test_a_fast_curve_with_little_noise_raises_no_alarm(n, rng):
    z, a, b = rng.normal(size=(3, n))
    columns = {"x": np.sin(3 * z) + 0.02 * a, "y": np.sin(3 * z) + 0.02 * b, "z": z}
    assert on_columns(columns, "x", "y", "z").p_value > 0.01


def test_collinear_and_constant_conditions_are_harmless(rng):
    columns = designs.curved_condition(rng, 500).joined
    columns |= {"twice": 2 * columns["z"], "one": np.ones(500), "word": ["a"] * 500}
    assert 0.01 < on_columns(columns, "x", "y", ["z", "twice", "one", "word"]).p_value <= 1


@pytest.mark.parametrize("method", ["auto", "krcit"])
@pytest.mark.parametrize(
    ("query", "error", "message"),
    [
        (("x", "one"), DataError, "one is constant"),
        (("word", "x"), DataError, "word is constant"),
        (("x", "y", "twice"), DataError, "x is determined by the conditions"),
        (("x", "rare"), DataError, "needs 20 units .* has 5. rare is missing"),
        (("x", "y", "nothing"), DataError, "has 0. nothing is missing"),
        (("x", "y", "name"), DataError, "determined by the conditions"),
        (("x", "x"), ModelError, "x appears twice"),
        (("x", "y", ["y"]), ModelError, "y appears twice"),
        (("x", "twicee"), ModelError, "Did you mean twice"),
        (("x", 3), ModelError, "A variable is a name"),
        (("x", "hidden"), ModelError, "latent"),
    ],
)
def test_bad_input_is_named(query, error, message, method, rng):
    x, y = rng.normal(size=(2, 100))
    columns = {"x": x, "y": y, "twice": 2 * x, "one": np.ones(100), "word": ["a"] * 100}
    columns |= {"rare": np.where(np.arange(100) < 5, y, np.nan), "nothing": np.full(100, np.nan)}
    columns["name"] = [f"n{at}" for at in range(100)]
    with pytest.raises(error, match=message):
        on_columns(columns, *query, model="LATENT hidden", method=method)


def test_two_perspectives_and_unknown_methods_are_refused(rng):
    design = designs.shared_parents(rng, 100)
    with pytest.raises(ModelError, match="share one perspective"):
        run(design._replace(query=("x", "y")))
    with pytest.raises(Error, match="Did you mean krcit"):
        run(design, method="krcot")
    with pytest.raises(Error, match=r"causaldb\.independence\.test takes kci"):
        run(design, method="kci")


@pytest.mark.parametrize("design", [designs.shared_parents, designs.network, designs.curved_condition])
def test_krcit_keeps_a_null_and_finds_an_effect(design):
    null, effect = (run(design(np.random.default_rng(3), 600, effect), method="krcit") for effect in (0, 2))
    assert null.p_value > 0.01 > effect.p_value
    if design is designs.shared_parents:
        assert null.units == 60
    assert null.effect_size < 0.3 < effect.effect_size


def test_krcit_is_refused_past_its_size(rng):
    with pytest.raises(DataError, match=r'at most 2,500 units.*method="auto"'):
        run(designs.curved_condition(rng, 2501), method="krcit")


def test_the_sql_function_gives_the_same_answer(rng):
    design = designs.interacting_conditions(rng, 200)
    with duckdb.connect() as connection:
        connection.from_arrow(design.tables["units"]).create("units")
        causaldb.register(connection)
        query = "SELECT p_value, given FROM causal_independence('x', 'y', given := ['z1', 'z2', 'z3'])"
        assert connection.sql(query).fetchall() == [(pytest.approx(run(design).p_value), ["z1", "z2", "z3"])]
        assert connection.sql("SELECT units FROM causal_independence('x', 'y')").fetchall() == [(200,)]


def test_a_column_of_many_labels_is_tested_label_by_label():
    rng = np.random.default_rng(0)
    label, z = rng.integers(300, size=1500), rng.normal(size=1500)
    skewed = z[:, None] + rng.lognormal(size=(1500, 20))
    columns = {f"null{at}": column for at, column in enumerate(skewed.T)}
    errors = 0.4 * rng.normal(size=300)[label] + rng.normal(size=1500)
    columns["y"] = z + errors
    with causaldb.connect(pa.table({"label": [f"g{each}" for each in label], "z": z, **columns})) as db:
        *nulls, real = (db.test_independence(name, "label", given="z") for name in columns)
    groups = [errors[label == each] for each in np.unique(label)]
    within = sum(len(each) * each.var() for each in groups) / (1500 - len(groups))
    assert real.effect_size == pytest.approx((1 - within / errors.var()) ** 0.5, abs=0.02)
    assert real.p_value < 1e-3
    assert sum(test.p_value < 0.05 for test in nulls) <= 3
