import pickle
import random
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causaldb import ModelError, identify
from causaldb.identify import parse
from tests.identify import formulas


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_simplifying_keeps_the_value_and_the_text_reads_back(seed):
    rng = random.Random(seed)
    tree = formulas.random_tree(rng, rng.randint(2, 4))
    joint = np.random.default_rng(seed).uniform(0.1, 1, list(formulas.LEVELS.values()))
    at = {symbol: rng.randrange(formulas.LEVELS[symbol[0]]) for symbol in formulas.SYMBOLS}
    formula = parse(formulas.text(tree))
    values = identify.evaluate(formula, joint, formulas.VARIABLES, formulas.SYMBOLS)
    assert values[tuple(at.values())] == pytest.approx(formulas.value(tree, joint, at), abs=1e-9)
    assert parse(str(formula)) == formula


@pytest.mark.parametrize(
    ("text", "simplified"),
    [
        ("sum_x P(x) + sum_y P(y)", "2"),
        ("sum_z P(y | x, z) P(z | x)", "P(y | x)"),
        ("P(a, b) / P(b)", "P(a | b)"),
        ("P(a, b | do(c)) / P(a | b, do(c))", "P(b | do(c))"),
        ("P(a, b | do(c)) / P(b)", "P(a, b | do(c)) / P(b)"),
        ("sum_{z, w} P(z) P(a) P(w | y) P(y | x, z)", "P(a) Σ_{z} P(y | x, z) P(z)"),
        ("P(a) - P(a)", "0"),
        ("P(b) - 0.5 (P(a) + P(b))", "P(b) / 2 - P(a) / 2"),
        ("\\sum_{x''} P(y | x'', z) P(x'')", "Σ_{x} P(y | x, z) P(x)"),
        ("sum_x 1", "Σ_{x} 1"),
        ('P("a""b", 2B, n.peers | do, do(P), "x\'")', 'P(2B, "a""b", n.peers | do(P), do, "x\'")'),
    ],
)
def test_simplified_text(text, simplified):
    assert str(parse(text)) == simplified
    assert parse(simplified) == parse(text)


def test_latex():
    assert parse("P(x) sum_x P(y | x, do(z)) / P(x)").latex() == (
        r"P(x) \, \sum_{x'} \frac{P(y \mid \mathrm{do}(z), x')}{P(x')}"
    )
    assert parse(r'P("\input{a}$_%")').latex() == r"P(\text{\textbackslash{}input\{a\}\$\_\%})"


def test_formulas_are_immutable_values():
    formula = parse("P(a) P(b | a)")
    assert {formula, parse("P(b|a) * P(a)"), pickle.loads(pickle.dumps(formula))} == {formula}
    with pytest.raises(FrozenInstanceError):
        formula.factors = ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends too soon"),
        ("P(a", "ends too soon"),
        ("P(a) +\n Q(b)", "line 2, column 2"),
        ("P(a) / P(b) P(c)", "column 13"),
        ("P(a | a')", "a appears twice"),
        ("sum_{a, a} P(a)", "twice"),
        ("P(a) / (P(b) - P(b))", "divides by zero"),
        ("9" * 1250, "bits"),
        (None, "from text"),
        pytest.param("P(a) (1 + " * 5000 + "1" + ")" * 5000, "100 levels", id="deep"),
        pytest.param("P(a)" * 60_000, "characters", id="long"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(ModelError, match=message):
        parse(text)


def test_the_deepest_formula_can_be_printed_evaluated_and_compared():
    formula = parse("P(a) (1 + " * 49 + "P(b)" + ")" * 49)
    assert formula.depth == 99 and parse(str(formula)) == formula and formula.latex()
    assert identify.evaluate(formula, np.ones((2, 2)), ["a", "b"]) == pytest.approx(np.ones((2, 2)))
    assert identify.equal(formula, formula)


@pytest.mark.parametrize(
    "text",
    ["sum_m P(m | x) sum_x' P(y | m, x') P(x')", '[P("a_b {c}" | do(age)) + 2] / P("x\\^y")', "-P(a) / 3"],
)
def test_latex_reads_back(text):
    assert identify.parse(identify.parse(text).latex()) == identify.parse(text)
