import numpy as np
import pytest
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.diagnostics.trends import trends

ONE_COMPARTMENT = """
$COMPARTMENTS central
$THETA
  CL = (0, 5)
  V = (0, 50)
$OMEGA
  ETA_CL = 0.1
  ETA_V = 0.1
$SIGMA ERR = 0.1
$DES DADT(central) = -CL / V * EXP(ETA_CL - ETA_V) * central
$ERROR LOG(Y) = LOG(central / V) - ETA_V + ERR
"""


def found_trends(fit):
    samples = measurements_of(fit)
    return trends(samples, pkdsl.npde(fit).to_numpy()[samples.rows])


def assert_standard_normal(npde, subjects):
    """Each figure within four of its standard errors."""
    error, neighbours = 1 / np.sqrt(len(npde)), np.diff(subjects) == 0
    assert abs(npde.mean()) < 4 * error
    assert abs(npde.var() - 1) < 4 * np.sqrt(2) * error
    assert abs(np.mean((npde[1:] * npde[:-1])[neighbours])) < 4 / np.sqrt(neighbours.sum())


@pytest.mark.parametrize("logged", [False, True])
def test_normal_observations_give_their_whitened_errors(line_data, line_text, at_truth, logged):
    data = line_data(subjects=10)
    errors = (data.DV - 10 + data.TIME).to_numpy().reshape(10, 5)
    exact = np.linalg.solve(np.linalg.cholesky(4 + np.eye(5)), errors.T).T.ravel()
    if logged:
        data, line_text = data.assign(DV=np.exp(data.DV)), line_text.replace("Y =", "LOG(Y) =")
    assert_allclose(pkdsl.npde(at_truth(data, line_text), replicates=50_000), exact, atol=0.06)


@pytest.mark.parametrize("name", ["theophylline", "between_occasion", "effect_compartment"])
def test_data_from_the_model_give_standard_normal_npde(library, name):
    fit = library(name)
    data = pkdsl.simulate(fit, fit.study.table(), replicates=4, seed=5)
    data = data.assign(ID=data.REP.astype(str) + "-" + data.ID).drop(columns=["PRED", "IPRED"])
    npde = pkdsl.npde(pkdsl.fit(fit.model, data, maxeval=0), replicates=200).dropna()
    assert len(npde) == 4 * fit.result["observations"]
    assert_standard_normal(npde.to_numpy(), data.ID.factorize()[0][npde.index])


@pytest.mark.parametrize("side", [1, -1])
def test_censored_rows_do_not_bias_them(line_data, at_truth, side):
    data = line_data(subjects=400)
    limit = 7.5 - side
    beyond = side * data.DV < side * limit
    data = data.assign(CENS=side * beyond, DV=data.DV.mask(beyond, limit))
    assert beyond.mean() > 0.25
    assert_standard_normal(pkdsl.npde(at_truth(data), replicates=300).to_numpy(), data.ID)


def test_more_rows_in_a_subject_than_replicates(line_data, at_truth):
    data = line_data(subjects=3, times=np.linspace(0, 6, 300))
    npde = pkdsl.npde(at_truth(data), replicates=200).to_numpy()
    assert abs(npde.var() - 1) < 0.2


def test_a_pooled_fit_is_simulated_without_its_etas(line_data, at_truth):
    data = line_data(subjects=6)
    data["DV"] = 10 - data.TIME + np.linspace(-1.5, 1.5, len(data))
    npde = pkdsl.npde(at_truth(data, method="POOLED"), replicates=20_000)
    assert_allclose(npde, np.linspace(-1.5, 1.5, len(data)), atol=0.08)


def test_the_seed_fixes_them(line_data, at_truth):
    first, second = at_truth(line_data()), at_truth(line_data())
    assert pkdsl.npde(first).equals(pkdsl.npde(second))
    assert not pkdsl.npde(first).equals(pkdsl.npde(first, seed=1))


def test_a_right_model_is_seldom_flagged(line_data, at_truth):
    fits = (at_truth(line_data(subjects=20, seed=k), seed=k) for k in range(60))
    assert sum(bool(found_trends(fit)) for fit in fits) <= 6


def test_one_compartment_on_two_compartment_data_is_flagged(library):
    right = library("two_compartment")
    assert not found_trends(right)
    assert found_trends(pkdsl.fit(pkdsl.parse(ONE_COMPARTMENT), right.study.table()))


def test_a_trend_says_where_and_which_way(line_data, at_truth):
    data = line_data()
    (trend,) = found_trends(at_truth(data.assign(DV=data.DV + 1.5 * (data.TIME == 4))))
    assert (trend.axis, trend.start, trend.end) == ("Time", 4, 4)
    assert trend.mean > 1
