"""The sampler's density, against SciPy's densities and a Jacobian by differences."""

import numpy as np
import pytest
from scipy import stats
from solving import parsed
from studies import by_subject, jacobian

from pkdsl.data import read_study
from pkdsl.estimation import Options
from pkdsl.estimation.sampling.chains import Posterior
from pkdsl.likelihood.posterior.density import Geometry
from pkdsl.model.parameters import symmetric

MODEL = """
$THETA A = (0, 1.5), B = (0.1, 0.3, 0.9), C = (-INF, -1, 2), D = 0.5, E = 2 FIX
$OMEGA BLOCK
  E1 = 0.3
  E2 = 0.1, 0.4
  E3 = 0.05, 0 FIX, 0.5
$OMEGA BLOCK PER OCC
  K1 = 0.2
  K2 = 0.05, 0.1
$SIGMA EPS = 0.2
$PRIOR
  (LOG(A), D) ~ MVNORMAL((1, 0), (0.2, 0.05, 0.3))
  B ~ BETA(0.6, 10)
  C ~ STUDENT(4, 1, 2)
  (E1, E2, E3) ~ LKJ(3)
  SD(E1) ~ HALFNORMAL(0.4)
  SD(E2) ~ LOGNORMAL(-1, 0.5)
  VARIANCE(E3) ~ NORMAL(0.5, 0.3)
  (K1, K2) ~ INVWISHART(7, (0.2, -0.05, 0.3))
  EPS ~ INVWISHART(4, 0.3)
$ERROR Y = A*EXP(E1 + K1) + B*TIME*(1 + E2) + C*E3 + D*K2 + E + EPS
"""
VALUES = np.random.default_rng(1).normal(4, 1, (2, 4))
OCCASIONS, TIMES = np.array([0, 0, 1, 1]), np.arange(1, 5)
FREE = [0, 1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13, 14]


def log_posterior(p, etas):
    """Over the free parameters and the etas themselves."""
    a, b, c, d, e = p[:5]
    omega, kappa = symmetric(p[5:11]), symmetric(p[11:14])
    sds = np.sqrt(omega.diagonal())
    total = (
        stats.multivariate_normal.logpdf([np.log(a), d], [1, 0], [[0.2, 0.05], [0.05, 0.3]])
        - np.log(a)
        + stats.beta.logpdf(b, 6, 4)
        + stats.t.logpdf(c, 4, 1, 2)
        + 2 * np.log(np.linalg.det(omega / np.outer(sds, sds)))
        - np.log(sds[0] * sds[1] * sds[0] * sds[2])
        + stats.halfnorm.logpdf(sds[0], scale=0.4)
        + stats.lognorm.logpdf(sds[1], 0.5, scale=np.exp(-1))
        - np.log(sds[0] * sds[1])
        + stats.norm.logpdf(omega[2, 2], 0.5, 0.3)
        + stats.invwishart.logpdf(kappa, 7, 7 * symmetric([0.2, -0.05, 0.3]))
        + stats.invgamma.logpdf(p[14], 2, scale=0.6)
    )
    for values, eta in zip(VALUES, etas, strict=True):
        k1, k2 = eta[3:].reshape(2, 2)[OCCASIONS].T
        mean = a * np.exp(eta[0] + k1) + b * TIMES * (1 + eta[1]) + c * eta[2] + d * k2 + e
        total += stats.norm.logpdf(values, mean, np.sqrt(p[14])).sum()
        total += stats.multivariate_normal.logpdf(eta[:3], cov=omega)
        total += stats.multivariate_normal.logpdf(eta[3:].reshape(2, 2), cov=kappa).sum()
    return total


@pytest.fixture(scope="module")
def density():
    """With an arbitrary geometry, which must not change the posterior."""
    random, model, size = np.random.default_rng(2), parsed(MODEL), len(FREE)
    roots = random.normal(size=(2, 7, 4))
    geometry = Geometry(
        random.normal(0, 0.3, size),
        random.normal(0, 0.1, (size, size)),
        roots @ roots.mT,
        random.normal(size=(2, 7)),
        random.normal(size=(2, 7, size)),
    )
    study = read_study(by_subject(VALUES, OCC=OCCASIONS), model)
    return Posterior(model, study, Options(), geometry, None).density()


def test_it_is_the_posterior_times_the_jacobian(density):
    def values(variables):
        parameters, etas = density.values_at(variables)
        return np.append(parameters[FREE], etas)

    constants = [
        density(variables)[0]
        - log_posterior(*density.values_at(variables))
        - np.linalg.slogdet(jacobian(values, variables))[1]
        for variables in np.random.default_rng(3).normal(size=(4, density.size))
    ]
    assert np.ptp(constants) < 1e-6


def test_its_gradient_is_that_of_differences(density):
    variables = np.random.default_rng(4).normal(size=density.size)
    expected = jacobian(lambda moved: density(moved)[0], variables)
    np.testing.assert_allclose(density(variables)[1], expected, rtol=1e-6, atol=1e-6)


def test_a_wild_point_has_no_density_and_leaves_no_trace(density):
    variables = np.random.default_rng(5).normal(size=density.size)
    before = density(variables)
    assert density(1e5 * variables)[0] == -np.inf
    np.testing.assert_equal(density(variables), before)


def test_a_mixture_has_the_gradient_of_differences():
    text = """
    $THETA LOGIT_LOW = 0.3, GAP = (0, 2)
    $OMEGA ETA = 0.3
    $SIGMA EPS = 0.2
    $MIXTURE GROUP low = EXPIT(LOGIT_LOW), high = 1 - EXPIT(LOGIT_LOW)
    $ERROR
      Y = 4 + ETA + EPS
      IF (GROUP == "high") Y = GAP*EXP(1 + ETA) + EPS
    """
    random, model = np.random.default_rng(6), parsed(text)
    shifts, slopes = random.normal(size=(4, 1)), random.normal(size=(4, 1, 4))
    geometry = Geometry(np.zeros(4), 0.3 * np.eye(4), random.random((4, 1, 1)), shifts, slopes, 2)
    study = read_study(by_subject(VALUES), model)
    density = Posterior(model, study, Options(), geometry, None).density()
    variables = random.normal(0, 0.5, density.size)
    expected = jacobian(lambda moved: density(moved)[0], variables, 1e-3)
    np.testing.assert_allclose(density(variables)[1], expected, rtol=1e-5, atol=1e-6)
