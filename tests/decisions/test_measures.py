"""The measures of exposure against closed forms, for the typical subject: V is 20, and K is 0.1."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq

import pkdsl
from pkdsl.simulation.exposure.curves import NODES, Curves

MAN = {"WT": 70, "SEX": "M"}
PEAK = 5 / (1 - np.exp(-1.2))
"""At steady state, for 100 every 12."""
ORAL = (
    *("$COMPARTMENTS central", "$COMPARTMENTS depot, central\n$DOSE depot LAG = 1.7"),
    *("= -K*central", "= 2*depot - K*central\n DADT(depot) = -2*depot"),
)


def measured(model, *quantities, **options):
    options = {"dose": 100, "every": 12, "set": MAN} | options
    return pkdsl.derive(model, *quantities, **options).estimate.to_numpy()


@pytest.mark.parametrize(
    "error",
    [
        "LOG(Y) = LOG(C) + ERR",
        "Y = C * (1 + ERR)",
        "Y = LOG10(C) + ERR",
        "Y ~ STUDENT(4, C, SQRT(VARIANCE(ERR)))",
    ],
)
def test_a_bolus_on_any_scale(edited, error):
    names = "AUC", "AUC24", "Cavg", "Cmax", "Trough", "TimeAbove(4)", "FractionAbove(4)", "II"
    above = 10 * np.log(PEAK / 4)
    expected = 50, 100, 50 / 12, PEAK, PEAK * np.exp(-1.2), above, above / 12, 12
    assert_allclose(measured(edited("LOG(Y) = LOG(C) + ERR", error), *names), expected, rtol=1e-6)


def test_a_lag_moves_the_peak_and_the_lowest_value(edited):
    def level(time):
        age = (time - 1.7) % 12
        return 5 * 2 / 1.9 * sum(s * np.exp(-k * age) / (1 - np.exp(-k * 12)) for s, k in rates)

    rates = (1, 0.1), (-1, 2)
    tmax = 1.7 + np.log(20 * (1 - np.exp(-1.2)) / (1 - np.exp(-24))) / 1.9
    near = 0.9995 * level(tmax)
    rise, fall = (brentq(lambda t: level(t) - near, tmax, end) for end in (1.7, 12))
    names = "AUC", "Cmax", "Tmax", "Cmin", "Trough", f"TimeAbove({near})"
    found = measured(edited(*ORAL), *names)
    assert_allclose(found[:5], [50, level(tmax), tmax, level(1.7), level(12)], rtol=1e-4)
    assert_allclose(found[5], fall - rise, rtol=5e-3)


@pytest.mark.parametrize("duration", [0.5, 12, 17])
def test_an_infusion_of_any_length(edited, duration):
    ages = duration % 12 + 12 * np.arange(100)
    levels = 50 / duration * np.expm1(0.1 * np.minimum(ages, duration)) * np.exp(-0.1 * ages)
    found = measured(edited(), "AUC", "Cmax", duration=duration)
    assert_allclose(found, [50, levels.sum()], rtol=1e-6)


def test_one_dose_and_the_third(edited):
    area = 50 * (np.exp(-0.2) - np.exp(-2.4))
    found = measured(edited(), "AUC", "Trough", every=None, times="2,24")
    assert_allclose(found, [area, 5 * np.exp(-2.4)], rtol=1e-6)
    found = measured(edited(*ORAL), "AUC", "Tmax", every=None)
    assert_allclose(found, [50, 1.7 + np.log(20) / 1.9], rtol=1e-4)
    assert_allclose(measured(edited(), "Cmax", doses=3), PEAK * (1 - np.exp(-3.6)), rtol=1e-6)


def test_saturable_elimination(edited):
    def solution(trough):
        rates = lambda _, y: [-0.6 * y[0] / (2 + y[0]), y[0]]  # noqa: E731
        return solve_ivp(rates, (0, 12), [trough + 5, 0], rtol=1e-10, atol=1e-12).y[:, -1]

    trough = brentq(lambda start: solution(start)[0] - start, 0.01, 100)
    model = edited("= -K*central", "= -12*C/(2 + C)")
    assert_allclose(measured(model, "Trough", "AUC"), solution(trough), rtol=1e-4)


def test_any_variable_and_either_endpoint(edited):
    ending = "E = 100*C/(3 + C)\n IF (DVID == 2) THEN\n Y = E + ERR\n ELSE\n Y = C + ERR\n END IF"
    model = edited("LOG(Y) = LOG(C) + ERR", ending)
    area = quad(lambda t: 100 / (1 + 3 / PEAK * np.exp(0.1 * t)), 0, 12)[0]
    found = measured(model, "AUC(E)", "AUC", "TimeAbove(0.5*C, 2)", "AUC(MIN(C, 4))")
    above = 10 * np.log(PEAK / 4)
    assert_allclose(found, [area, 50, above, 4 * above + 10 * (4 - PEAK * np.exp(-1.2))], rtol=1e-5)
    assert_allclose(measured(model, "AUC", set=MAN | {"DVID": 2}), area, rtol=1e-5)


def test_a_variable_that_is_called_like_a_measure(edited, caplog):
    model = edited(
        "CL = K * V",
        "CL = K * V\n Cmax = 7",
        "$COMPARTMENTS central",
        "$COMPARTMENTS central, AUC",
        "$DES",
        "$DES\n DADT(AUC) = central / V",
    )
    assert_allclose(measured(model, "Cmax", "Cmax(IPRED)", "AUC"), [7, PEAK, 50], rtol=1e-5)
    assert "Cmax is the model's own variable" in caplog.text


@settings(max_examples=30)
@given(st.floats(0, 6.3), st.floats(-0.99, 0.99))
def test_a_wave_crosses_a_level_where_it_should(phase, level):
    edges = np.linspace(0, 2 * np.pi, 5)[None]
    times = edges[:, :-1, None] + np.pi / 4 * (NODES + 1)
    curves = Curves(edges, np.sin(times + phase))
    assert_allclose(curves.time_above(np.array([level])), np.pi - 2 * np.arcsin(level), atol=1e-4)
    assert_allclose([curves.highest, curves.lowest(), curves.area], [[1], [-1], [0]], atol=1e-6)
