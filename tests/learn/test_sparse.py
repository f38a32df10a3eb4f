"""A sparse design against the dense matrix that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from causaldb.learn.basis import Factor, lines, matrix
from causaldb.learn.glm import gram, within
from causaldb.learn.sparse import SparseDesign, design_matrix
from tests.estimate.asking import ask


@pytest.mark.parametrize("strata_count", [0, 3, 60])
@pytest.mark.parametrize("seed", range(5))
def test_every_operation_agrees_with_the_dense_matrix(seed, strata_count):
    rng = np.random.default_rng(seed)
    code = rng.integers(9, size=200)
    inputs = [rng.normal(size=200), *((code == label).astype(np.uint8) for label in range(8))]
    terms = [(), *lines(range(9)), (Factor(0), Factor(3)), (Factor(0, "square"),)]
    terms = [terms[at] for at in rng.permutation(len(terms))]
    weight, other = rng.exponential(size=(2, 200)) * (rng.random((2, 200)) < 0.8)
    strata = np.sort(np.arange(200) % strata_count) if strata_count else None
    sparse, dense = (within(build(inputs, terms, 200), weight, strata) for build in (design_matrix, matrix))
    coefficients, rows = rng.normal(size=(len(terms), 2)), rng.random(200) < 0.5
    assert isinstance(sparse, SparseDesign)
    for operation in (
        lambda design: design @ coefficients,
        lambda design: design @ coefficients[:, 0],
        lambda design: other @ design,
        lambda design: np.array([weight, other]) @ design,
        lambda design: gram(design, other),
        lambda design: gram(design[rows], weight[rows]),
    ):
        assert_allclose(operation(sparse), operation(dense), atol=1e-9)


def test_an_effect_among_many_labels_is_that_of_their_dense_indicators(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = rng.integers([[150], [60]], size=(2, 4000))
    level = rng.normal(size=150)[a] + rng.normal(size=60)[b]
    t = rng.logistic(size=4000) < level / 3
    units = {
        "a": np.char.add("a", a.astype(str)),
        "b": np.char.add("b", b.astype(str)),
        "t": t,
        "y": t + level + rng.normal(size=4000),
    }
    question = ({"units": units}, "t <= a, b\ny <= t, a, b", "y <= t?")
    sparse = ask(*question, estimator="ipw"), ask(*question, estimator="regression")
    monkeypatch.setattr("causaldb.learn.encoding._SPARSE_LABELS", 1000)
    for effect in sparse:
        dense = ask(*question, estimator=effect.estimator)
        assert (effect.estimate, effect.std_error) == pytest.approx((dense.estimate, dense.std_error))
