"""Curves that are far from a network's start, and the bands around them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import lambertw, ndtri
from threadpoolctl import threadpool_info, threadpool_limits

import pkdsl
from pkdsl.engines.blas import one_blas_thread

TIMES = np.array([0.25, 0.5, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24])


def study(curve, doses, noise):
    random, parts = np.random.default_rng(0), []
    for subject, dose in enumerate(np.repeat(doses, 5)):
        dv = curve(dose, TIMES) * random.lognormal(0, noise, len(TIMES))
        columns = {"TIME": [0, *TIMES], "AMT": [dose, *0 * TIMES], "DV": [np.nan, *dv]}
        parts.append(pd.DataFrame(columns).assign(ID=subject))
    return pd.concat(parts)


def typical(fit, dose):
    return pkdsl.simulate(fit, dose=dose, times=TIMES, typical=True).PRED.to_numpy()[1:]


def test_a_latent_state_is_found():
    def effect(dose, t):
        site = dose * 0.2 / 0.3 * (np.exp(-0.2 * t) - np.exp(-0.5 * t))
        return 10 + 40 * site / (15 + site)

    text = """
    $COMPARTMENTS central, site
    $THETA BASE = (0, 8)
    $SIGMA E = 0.01
    $DES
      DADT(central) = -0.5*central
      DADT(site) = NN(central, site)
    $ERROR LOG(Y) = LOG(BASE + NN(site)) + E
    """
    fit = pkdsl.fit(pkdsl.parse(text), study(effect, [20, 80, 300], 0.03))
    assert fit.converged and not fit.result["networks"]["Y_1"]["on_start"]
    assert_allclose(typical(fit, 150), effect(150, TIMES), rtol=0.06)


def test_a_metabolite_that_only_a_network_makes_is_fitted_on_the_log_scale():
    def metabolite(dose, t):
        return dose * 0.3 / 0.45 * (np.exp(-0.35 * t) - np.exp(-0.8 * t))

    text = """
    $COMPARTMENTS parent, metabolite
    $THETA K = (0, 0.5)
    $SIGMA E = 0.01
    $DES
      FORMED = NN(parent)
      DADT(parent) = -FORMED - 0.05*parent
      DADT(metabolite) = FORMED - K*metabolite
    $ERROR LOG(Y) = LOG(metabolite) + E
    """
    fit = pkdsl.fit(pkdsl.parse(text), study(metabolite, [20, 300], 0.03))
    assert_allclose(typical(fit, 150), metabolite(150, TIMES), rtol=0.05)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_latent_rate_constant_is_found_in_any_unit_of_what_drives_it(unit):
    def glucose(dose, t):
        def rates(_, y):
            return -0.1 * y[0] - y[1] * y[0], 0.5 * y[0] ** 2 / (60**2 + y[0] ** 2) - 0.3 * y[1]

        return 50 + solve_ivp(rates, (0, 24), [dose / unit, 0], t_eval=t, rtol=1e-8).y[0]

    text = f"""
    $COMPARTMENTS G, action
    $THETA K = (0, 0.05), KA = (0, 1), G0 = (0, 40)
    $SIGMA E = 0.01
    $DES
      DADT(G) = -(K + action)*G
      DADT(action) = NN(G) - KA*action
    $ERROR LOG(Y) = LOG(G0 + G/{unit}) + E
    """
    fit = pkdsl.fit(pkdsl.parse(text), study(glucose, unit * np.array([30, 120, 400]), 0.02))
    assert fit.converged and fit.parameters.estimate["KA"] == pytest.approx(0.3, rel=0.5)
    assert_allclose(typical(fit, 250 * unit), glucose(250 * unit, TIMES), rtol=0.04)


def test_blas_gets_its_threads_back_after_the_last_of_overlapping_trainings():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}


def test_a_loss_does_not_hide_a_terminal_phase_a_thousand_times_below_the_peak():
    def concentration(dose, t):
        return dose * (np.exp(-1.5 * t) + 0.002 * np.exp(-0.1 * t))

    text = """
    $COMPARTMENTS central
    $DES DADT(central) = -NN(central) - DOSE(central)*NN(t, neg)
    $ERROR Y = central
    $ESTIMATION LOSS = WMSE
    """
    fit = pkdsl.fit(pkdsl.parse(text), study(concentration, [10, 50], 0.05))
    assert_allclose(typical(fit, 25), concentration(25, TIMES), rtol=0.25)


def test_a_band_covers_a_curve_that_the_data_hardly_tell_from_a_line():
    weight, inputs = np.geomspace(15, 120, 61), np.array([16.0, 25, 60, 115])
    model = pkdsl.parse("$INPUT WT\n$THETA B = 1\n$SIGMA E = 0.1\n$ERROR Y = B + NN(WT) + E")
    true, covered = 0.75 * np.log(inputs / weight[30]), []
    for noise in np.random.default_rng(0).normal(0, 0.3, (20, 61)):
        fit = pkdsl.fit(model, {"ID": range(61), "WT": weight, "DV": 0.75 * np.log(weight) + noise})
        band = fit.network("Y_1", inputs)
        covered.append((band.lower <= true) & (true <= band.upper))
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize("given, varies", [("H", "height"), ("KM", "width")])
def test_an_eta_or_an_individual_parameter_may_be_an_input(given, varies):
    """The etas are evenly spaced quantiles, so their percentiles are known. A network also learns
    the shape of their distribution, which takes more subjects than a variance does."""

    def curve(dose, z):
        most, half = np.array([2, 15]) * np.exp(0.4 * z * (np.array(["height", "width"]) == varies))
        return half * lambertw(dose / half * np.exp((dose - most * TIMES) / half)).real

    text = f"""
    $COMPARTMENTS central
    $OMEGA H = 0.2 FIX
    $SIGMA E = 0.01
    $PK KM = 40*EXP(H)
    $DES DADT(central) = -NN(central, {given})
    $ERROR LOG(Y) = LOG(central) + E
    """
    scores = ndtri((np.arange(60) + 0.5) / 60)
    subjects = iter(np.concatenate([scores[k::4] for k in (0, 3, 1, 2)]) / scores.std())
    data = study(lambda dose, t: curve(dose, next(subjects)), [5] * 6 + [40] * 6, 0.05)
    fit = pkdsl.fit(pkdsl.parse(text), data)
    found = pkdsl.simulate(fit, dose=20, times=TIMES, subjects=4000, seed=1, extrapolate=True)
    percentiles = found.query("TIME > 0").groupby("TIME").IPRED.quantile([0.1, 0.9]).unstack()
    assert_allclose(
        percentiles.T, np.sort([curve(20, z) for z in (-1.28, 1.28)], axis=0), rtol=0.15
    )
