"""Pulses, gates and windows in the clock, far narrower than the time between records."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.integrate import quad
from solving import Solved, dose, parsed, samples

from pkdsl.engines.contract import ENGINES, TOLERANCE
from pkdsl.model.stages.program import MEAN, lower

ROOT_TAU = np.sqrt(2 * np.pi)


def driven(rate, code="", thetas="C = 8, W = 0.01"):
    return f"""
        $COMPARTMENTS a
        $THETA {thetas}
        $OMEGA ETA_C = 0.01
        $PK AT = C*EXP(ETA_C)
        $DES
          Z = (T - AT)/W
          {code}
          DADT(a) = {rate}
        $ERROR Y = a
    """


SHAPES = {
    "Gaussian": ("EXP(-Z**2/2)", ROOT_TAU),
    "Gaussian by its logarithm": ("1e40*EXP(-Z*Z/2 - LOG(1e40))", ROOT_TAU),
    "squared Lorentzian": ("1/(1 + Z**2)**2", np.pi / 2),
    "real power": ("(1 + Z**2)**(-2.5)", 4 / 3),
    "two-sided exponential": ("EXP(-ABS(Z))", 2),
    "triangle": ("MAX(0, 1 - ABS(Z))", 1),
    "parabola": ("MAX(0, 1 - Z**2)", 4 / 3),
    "product of gates": ("EXPIT(Z)*EXPIT(-Z)", 1),
    "product of spelled gates": ("1/(1 + EXP(-Z))/(1 + EXP(Z))", 1),
    "difference of spelled gates": ("EXP(Z)/(1 + EXP(Z)) - 1/(1 + EXP(3 - Z))", 3),
    "difference of tanh": ("TANH(Z) - TANH(Z - 2)", 4),
    "difference of PHI": ("PHI(Z) - PHI(Z - 2)", 2),
    "secant": ("2/(EXP(Z) + EXP(-Z))", np.pi),
    "Gumbel": ("EXP(Z - EXP(Z))", 1),
    "rectified power": ("MAX(0, 1 - Z**2)**2.5", 5 * np.pi / 16),
    "squared secant": ("1 - TANH(Z)**2", 2),
}
"""Each with its area, in widths."""


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_pulse_on_a_baseline_adds_its_area(shape, engine):
    pulse, area = SHAPES[shape]
    solved = Solved(driven(f"0.01 + ({pulse})/W"), samples(0, 100), engine, TOLERANCE)
    assert_allclose(solved()[-1], 1 + area, rtol=1e-4)


@pytest.mark.parametrize("pulse", ["Gaussian", "triangle", "difference of tanh"])
@pytest.mark.parametrize("pace", ["1", "1/24", "-2"])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_compartment_with_a_constant_rate_is_a_clock(pulse, pace, engine):
    pulse, area = SHAPES[pulse]
    text = driven(f"0.01 + ({pulse})/W", f"DADT(clock) = {pace}")
    text = text.replace("COMPARTMENTS a", "COMPARTMENTS a, clock")
    solved = Solved(text.replace("(T -", f"(clock/({pace}) -"), samples(0, 100), engine, TOLERANCE)
    assert_allclose(solved()[-1], 1 + area, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unit", [1e-4, 1, 3600])
def test_a_pulse_has_its_derivatives_in_any_unit_of_time(shape, unit):
    pulse, area = SHAPES[shape]
    solved = Solved(driven(f"({pulse})/W - a/(10*C)"), samples(0, 50 * unit), tolerance=TOLERANCE)
    value, by_eta = solved.jets(2, C=8 * unit, W=1e-3 * unit)[-1, 0, :2]
    assert_allclose(value, area * np.exp(-42 / 80), rtol=2e-4)
    assert_allclose(by_eta, value / 10, rtol=2e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_derivatives_by_the_centre_and_width_of_a_pulse(engine):
    solved = Solved(driven("EXP(-Z**2/2) - 0.05*a"), samples(0, 48), engine, TOLERANCE)
    left = 0.01 * ROOT_TAU * np.exp(-2)
    assert_allclose(solved.jets(1)[-1, 0], left * np.array([1, 0.4, 0.05, 100]), rtol=1e-3)


def test_the_coarse_solver_misses_no_pulse():
    solved = Solved(driven("EXP(-Z**2/2)/W"), samples(0, 1000), tolerance=TOLERANCE)
    solved.engine = solved.engine.coarse()
    for centre in np.geomspace(1, 900, 25):
        assert_allclose(solved(C=centre)[-1], ROOT_TAU, rtol=5e-3)


ANGLE = "6.283185307179586*(T - C)/24"
DAILY = {
    "power of a cosine": (f"COS({ANGLE}/2)**1000", "", 24 * special.beta(500.5, 0.5) / np.pi),
    "real power": (f"((1 + COS({ANGLE}))/2)**999.5", "", 24 * special.beta(1000, 0.5) / np.pi),
    "von Mises": (f"EXP(5000*(COS({ANGLE}) - 1))", "", 24 * special.i0e(5000)),
    "MOD": ("EXP(-((MOD(T, 24) - C)/W)**2/2)", "", 0.01 * ROOT_TAU),
    "cosine window": ("ON", f"IF (COS({ANGLE}) > COS(W)) ON = 1", 0.24 / np.pi),
    "sine window": ("ON", f"IF (SIN({ANGLE}) <= -COS(W)) ON = 1", 0.24 / np.pi),
    "MOD window": ("ON", "IF ((MOD(T, 24) - C)**2 < W**2) ON = 1", 0.02),
    "window by FLOOR": (f"1 + FLOOR((COS({ANGLE}) - COS(W))/2)", "", 0.24 / np.pi),
}


@pytest.mark.parametrize("shape", DAILY)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_daily_pulse_or_window_comes_every_day(shape, engine):
    rate, condition, area = DAILY[shape]
    days = 200 if engine == "native" else 2
    text = driven(rate, f"ON = 0\n{condition}")
    assert_allclose(Solved(text, samples(0, 24 * days), engine, TOLERANCE)()[-1], days * area, 1e-4)


@pytest.mark.parametrize("centre", [3, 13, 20])
def test_the_flank_of_a_high_power_is_not_taken_in_one_step(centre):
    rate, _, area = DAILY["power of a cosine"]
    solved = Solved(driven(rate), samples(0, 4800), tolerance=TOLERANCE)
    assert_allclose(solved(C=centre)[-1], 200 * area, rtol=5e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_window_is_not_lost_behind_a_later_crossing(engine):
    text = driven("ON", "ON = 0\nIF ((T - C)*(T - C - W)*(T - 99) > 0) ON = 1")
    assert_allclose(Solved(text, samples(0, 100), engine, TOLERANCE)()[-1], 1.01, rtol=1e-5)


def test_a_window_between_two_steep_hill_functions():
    text = driven("1/(1 + (T/(C + 0.1))**300) - 1/(1 + (T/C)**300)")
    found = Solved(text, samples(0, 60), tolerance=TOLERANCE)()[-1]
    assert_allclose(found, 0.1 / np.sinc(1 / 300), rtol=1e-4)


AFTER_DOSE = """
    $COMPARTMENTS gut, a
    $THETA C = 8, W = 0.005, K = 0.05
    $DES
      DADT(gut) = -K*gut
      DADT(a) = {}*EXP(-((TAD - C)/W)**2/2)/(W*2.5066282746) - K*a
    $ERROR Y = a
"""


@pytest.mark.parametrize("amount", ["100", "DOSE(gut)"])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_pulse_long_after_each_dose_and_at_steady_state(amount, engine):
    text, once = AFTER_DOSE.format(amount), 100 * np.exp(-0.05 * 16)
    series = Solved(text, [dose(0, ADDL=4, II=24), *samples(120)], engine, TOLERANCE)()
    assert_allclose(series, once * np.exp(-1.2 * np.arange(5)).sum(), rtol=1e-4)
    if engine != "torch":
        steady = Solved(text, [dose(0, SS=1, II=24), *samples(24)], engine, TOLERANCE)()
        assert_allclose(steady, once / -np.expm1(-1.2), rtol=1e-4)


TRANSIT = {
    "power": "KTR*(KTR*TAD)**N*EXP(-KTR*TAD - GAMLN(N + 1))",
    "every factor apart": "KTR**(N + 1)*TAD**N*EXP(-KTR*TAD)/EXP(GAMLN(N + 1))",
    "whole power": "KTR*(KTR*TAD)**200*EXP(-KTR*TAD - GAMLN(201))",
    "logarithms": "EXP(LOG(KTR) + N*LOG(KTR*TAD) - KTR*TAD - GAMLN(N + 1))",
    "logarithms apart": "KTR*EXP(N*(LOG(KTR) + LOG(TAD)))*EXP(-KTR*TAD - GAMLN(N + 1))",
}


@pytest.mark.parametrize(
    "form, engine", [*((form, "native") for form in TRANSIT), *(("logarithms", e) for e in ENGINES)]
)
def test_a_long_transit_chain_however_it_is_written(form, engine):
    text = f"""
        $COMPARTMENTS a
        $DOSE a NOBOLUS
        $THETA KTR = 50, N = 200, K = 0.01
        $DES DADT(a) = DOSE(a)*{TRANSIT[form]} - K*a
        $ERROR Y = a
    """
    jets = Solved(text, [dose(0), *samples(4, 168)], engine, TOLERANCE).jets(1)[:, 0]
    early = quad(lambda t: stats.gamma.pdf(t, 201, scale=0.02) * np.exp((t - 4) / 100), 0, 4)[0]
    late = 100 * np.exp(-1.68) * (50 / 49.99) ** 201
    assert_allclose(jets[:, 0], [100 * early, late], rtol=1e-4)
    assert_allclose(jets[1, 3], late * (201 / 49.99 - 168), rtol=1e-4)
    assert np.isfinite(jets).all()


DENSITIES = {
    "log-normal": "EXP(-(LOG(T/C)/W)**2/2)/(2.5066282746*W*T)",
    "inverse Gaussian": "SQRT(C/(6.283185307*W**2*T**3))*EXP(-(T - C)**2/(2*W**2*C*T))",
    "Weibull": "5/W/C*(T/C)**(5/W - 1)*EXP(-(T/C)**(5/W))",
}


@pytest.mark.parametrize("density", DENSITIES)
@pytest.mark.parametrize("engine", ENGINES)
def test_an_input_that_is_zero_times_infinity_at_one_end_adds_up_to_one(density, engine):
    text = driven("R", f"R = 0\nIF (T > 0) R = {DENSITIES[density]}")
    jets = Solved(text, samples(0, 100), engine, TOLERANCE).jets(1)[-1, 0]
    assert_allclose(jets * [1, 1, 8, 0.01], [1, 0, 0, 0], atol=1e-3)


@pytest.mark.parametrize("rate", ["-C*a", "-C*a/(W + a)", "T - C*a", "-C*a*MIN(T, 3)"])
def test_steps_are_not_tested_where_nothing_can_hide(rate):
    assert lower(parsed(driven(rate)), [MEAN]).too_long is None
