"""Values far below their usual size: the tail of a washout, and of the normal distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from solving import Solved, dose, samples

from pkdsl.engines.contract import ENGINES, TOLERANCE

ORAL = """
    $COMPARTMENTS depot, central
    $THETA KA = 1, K = 0.5
    $DES
      DADT(depot) = -KA*depot
      DADT(central) = KA*depot - K*central{}
    $ERROR Y = LOG(central)
"""
NEEDS_THE_SOLVER = "/(1 + 1e-12*central)"
"""This changes no digit that is tested, but leaves no closed form."""


@pytest.mark.parametrize("absorption", [1.5, 0.3], ids=["fast", "flip-flop"])
@pytest.mark.parametrize("end", [60, 400])
@pytest.mark.parametrize(
    "engine, factor", [("native", ""), *((engine, NEEDS_THE_SOLVER) for engine in ENGINES)]
)
def test_the_logarithm_is_right_far_down_a_washout(engine, factor, end, absorption):
    def exact(ka, k, t=np.array([2, end])):  # noqa: B008
        return np.log(100 * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t)))

    solved = Solved(ORAL.format(factor), [dose(0), *samples(2, end)], engine, TOLERANCE)
    value, by_ka, by_k = solved.jets(1, KA=absorption)[:, 0].T
    assert_allclose(value, exact(absorption, 0.5), atol=3e-4)
    assert_allclose(by_ka, exact(absorption + 1e-20j, 0.5).imag * 1e20, rtol=1e-3)
    assert_allclose(by_k, exact(absorption, 0.5 + 1e-20j).imag * 1e20, rtol=1e-3)


@pytest.mark.parametrize(
    "chance", ["EXPIT(central - 1)", "EXP(central - 1)/(1 + EXP(central - 1))"]
)
def test_a_logit_does_not_have_the_washout_followed(chance):
    text, records = ORAL.format(NEEDS_THE_SOLVER), [dose(0), *samples(10, 1000)]
    logit = Solved(text.replace("LOG(central)", f"LOG({chance})"), records, tolerance=TOLERANCE)
    plain = Solved(text.replace("LOG(central)", "central"), records, tolerance=TOLERANCE)
    t = np.array([10, 1000])
    assert_allclose(logit(), -np.log1p(np.exp(1 - 200 * (np.exp(-t / 2) - np.exp(-t)))), atol=1e-5)
    plain()
    assert logit.engine.job.steps_taken == plain.engine.job.steps_taken


@pytest.mark.parametrize("engine", ENGINES)
def test_the_logarithm_of_a_tiny_trough_at_steady_state(engine):
    records = [dose(0, SS=1, II=100), *samples(99)]
    found = Solved(ORAL.format(NEEDS_THE_SOLVER), records, engine, TOLERANCE)()
    assert_allclose(found, np.log(200) - 0.5 * 99, atol=3e-4)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "code, expected",
    [
        ("Y = 1 - PHI(Z)", norm.sf),
        ("P = PHI(Z)\nY = LOG(2*(1 - P))", lambda z: np.log(2) + norm.logsf(z)),
        ("Y = Z - Z*PHI(Z)", lambda z: z * norm.sf(z)),
        ("Y = PHI(Z + 1) - PHI(Z)", lambda z: abs(norm.sf(abs(z)) - norm.sf(abs(z + 1)))),
    ],
)
def test_the_upper_tail_of_phi_keeps_its_digits(engine, code, expected):
    solved = Solved(f"$THETA Z = 1\n$ERROR\n{code}", samples(0), engine)
    for z in -9.0, 0.5, 9.0, 20.0:
        assert_allclose(solved(Z=z), expected(z), rtol=1e-10)
