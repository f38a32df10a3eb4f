import numpy as np
import pytest
from scipy.optimize import minimize

from causaldb.learn.basis import Factor, curves, matrix
from causaldb.learn.glm import Data, fit


@pytest.mark.parametrize("seed", range(20))
def test_a_logistic_fit_finds_the_optimum_from_a_start_that_is_wrongly_sure(seed):
    rng = np.random.default_rng(seed)
    spend = rng.lognormal(0, rng.uniform(0.8, 2.5), 1500)
    treated = (rng.random(1500) < rng.uniform(0.6, 0.95) * spend**2 / (1 + spend**2)).astype(float)
    x = (spend - spend.mean()) / spend.std()
    data = Data([x], treated, np.ones(1500), np.arange(1500))
    design = matrix([x], [(), (Factor(0),), *curves(0, x)], 1500)

    def penalised(beta):
        logit = design @ beta
        value = np.sum(np.logaddexp(0, logit) - treated * logit) + 0.05 * beta[1:] @ beta[1:]
        return value, design.T @ (np.exp(-np.logaddexp(0, -logit)) - treated) + 0.1 * np.r_[0, beta[1:]]

    found = fit(data, design, "logistic", fit(data, design[:, :2], "logistic"))
    assert penalised(found)[0] < minimize(penalised, np.zeros(len(found)), jac=True).fun + 0.01
