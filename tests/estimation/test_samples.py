"""Rows that share residual errors, against the multivariate normal density in plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import pkdsl
from pkdsl.data import read_study
from pkdsl.errors import DataError, ModelError, UsageError
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import open_objective
from pkdsl.simulation.simulator import simulate_observations

MODEL = """
$THETA BASE = (0, 10), K = (0, 0.2), RATIO = (0, 0.4)
$OMEGA BLOCK
  ETA_B = 0.1
  ETA_K = 0.03, 0.2
$SIGMA BLOCK PER SAMPLE
  DRUG = 0.04
  MET = 0.15, 0.9
$SIGMA ASSAY = 0.3
$ERROR
  C = BASE*EXP(ETA_B - K*EXP(ETA_K)*TIME)
  Y = C*(1 + DRUG) + ASSAY
  IF (DVID == 2) Y = RATIO*C*TIME + MET + ASSAY
"""
OMEGA, SIGMA = np.array([[0.1, 0.03], [0.03, 0.2]]), np.array([[0.04, 0.15], [0.15, 0.9]])

# Samples of one to three rows, two that interleave, and two rows that belong to none.
DATA = pd.DataFrame(
    {
        "ID": np.repeat([1, 2], 9),
        "TIME": [1, 1, 1, 2, 2, 2, 2, 5, 5] * 2,
        "DVID": [1, 1, 2, 1, 1, 2, 2, 1, 2] * 2,
        "SAMPLE": [*"aaabcbc", None, None, *"aaabcbdee"],
        "DV": [
            9.9,
            9.1,
            4.6,
            6.1,
            8.2,
            4.4,
            7.0,
            3.1,
            8.5,
            5.2,
            6.0,
            1.1,
            4.9,
            3.6,
            4.2,
            2.5,
            1.7,
            3,
        ],
    }
)


def moments(rows, eta):
    time, is_met = rows.TIME.to_numpy(), rows.DVID.to_numpy() == 2
    c = 10 * np.exp(eta[0] - 0.2 * np.exp(eta[1]) * time)
    slopes = np.column_stack([c * ~is_met, is_met])
    labels = [x if isinstance(x, str) else k for k, x in enumerate(rows.SAMPLE)]
    together = np.array([[a == b for a in labels] for b in labels])
    covariance = slopes @ SIGMA @ slopes.T * together + 0.3 * np.eye(len(rows))
    return np.where(is_met, 0.4 * c * time, c), covariance


def normal(residuals, covariance):
    return np.linalg.slogdet(covariance)[1] + residuals @ np.linalg.solve(covariance, residuals)


def slopes_of(function, x, step=1e-4):
    return np.array(
        [(function(x + e) - function(x - e)) / (2 * step) for e in step * np.eye(len(x))]
    )


def expected(rows, method, interaction):
    """The subject's OFV and its CWRES."""
    y, zero = rows.DV.to_numpy(), np.zeros(2)

    def covariance(eta):
        return moments(rows, eta * interaction)[1]

    def joint(eta):
        data = normal(y - moments(rows, eta)[0], covariance(eta))
        return data + eta @ np.linalg.solve(OMEGA, eta)

    mode = zero if method == "FO" else optimize.minimize(joint, zero, jac="3-point", tol=1e-9).x
    g, w = slopes_of(lambda eta: moments(rows, eta)[0], mode).T, np.linalg.inv(covariance(mode))
    spread = slopes_of(lambda eta: moments(rows, eta)[0], mode * interaction).T
    residuals = y - moments(rows, mode)[0] + g @ mode
    total = spread @ OMEGA @ spread.T + covariance(mode)
    values, vectors = np.linalg.eigh(total)
    cwres = vectors @ (residuals @ vectors / np.sqrt(values))
    if method == "FO":
        return normal(residuals, total), cwres
    r = w @ slopes_of(covariance, mode)
    half = np.linalg.inv(OMEGA) + g.T @ w @ g + np.einsum("aij,bji->ab", r, r) / 2
    if method == "LAPLACE":
        half = slopes_of(lambda eta: slopes_of(joint, eta), mode) / 2
    if method == "QUADRATURE":
        axis = np.linspace(-6, 6, 25)
        root = np.linalg.cholesky(np.linalg.inv(half))
        area = sum(np.exp(-joint(mode + root @ (a, b)) / 2) for a in axis for b in axis) / 4
        return -2 * np.log(area / (2 * np.pi)) + np.linalg.slogdet(OMEGA @ half)[1], cwres
    return joint(mode) + np.linalg.slogdet(OMEGA @ half)[1], cwres


@pytest.mark.parametrize(
    ("method", "interaction"),
    [("FO", 0), ("FOCE", 0), ("FOCEI", 1), ("LAPLACE", 1), ("LAPLACE", 0), ("QUADRATURE", 1)],
)
def test_the_ofv_and_the_cwres(method, interaction):
    model = pkdsl.parse(
        MODEL + "$ESTIMATION INTERACTION = NO" * ((method, interaction) == ("LAPLACE", 0))
    )
    fit = pkdsl.fit(model, DATA, method=method, maxeval=0)
    ofvs, cwres = zip(
        *(expected(rows, method, interaction) for _, rows in DATA.groupby("ID")), strict=True
    )
    is_exact = method == "QUADRATURE"
    assert fit.ofv == pytest.approx(sum(ofvs), abs=0.03 if is_exact else 1e-4)
    if not is_exact:
        np.testing.assert_allclose(fit.table["CWRES"], np.concatenate(cwres), atol=1e-4)


@pytest.mark.parametrize("method", ["FO", "FOCE", "FOCEI", "LAPLACE"])
def test_the_gradient(method):
    model = pkdsl.parse(MODEL)
    objective = open_objective(model, read_study(DATA, model), Options(method=method))
    x = objective.transform.start
    differences = slopes_of(lambda at: objective.evaluate(at, None, 1e-14).ofv, x)
    np.testing.assert_allclose(objective.evaluate(x, None, 1e-14).gradient, differences, atol=1e-3)


def test_a_mixture_of_two_like_classes_changes_nothing():
    mixed = pkdsl.parse(MODEL + "$MIXTURE KIND a = 0.3, b = 0.7")
    plain = pkdsl.fit(pkdsl.parse(MODEL), DATA, maxeval=0).ofv
    assert pkdsl.fit(mixed, DATA, maxeval=0).ofv == pytest.approx(plain)


POOLED = "$THETA M = 1\n$SIGMA PER TIME BOTH = 2\n$SIGMA OWN = 0.5\n$ERROR Y = M + BOTH + OWN"


def test_a_censored_row_is_conditional_on_the_measured_one_after_it():
    data = {"ID": [1, 1], "TIME": [1, 1], "DV": [0.2, 2.5], "CENS": [1, 0]}
    density = stats.multivariate_normal([1, 1], 2 + 0.5 * np.eye(2)).pdf
    chance = integrate.quad(lambda y: density([y, 2.5]), -np.inf, 0.2)[0]
    ofv = pkdsl.fit(pkdsl.parse(POOLED), data, maxeval=0).ofv
    assert ofv == pytest.approx(-2 * np.log(chance) - np.log(2 * np.pi))
    with pytest.raises(DataError, match="two censored rows share"):
        pkdsl.fit(pkdsl.parse(POOLED), data | {"CENS": [1, 1]}, maxeval=0)


def test_a_time_that_returns_after_a_reset_is_another_sample():
    data = {"ID": [1] * 3, "TIME": [1, 0, 1], "EVID": [0, 3, 0], "DV": [0.2, None, 2.5]}
    ofv = pkdsl.fit(pkdsl.parse(POOLED), data, maxeval=0).ofv
    assert ofv == pytest.approx(normal(np.array([-0.8, 1.5]), 2.5 * np.eye(2)))


def test_simulated_rows_have_the_covariance():
    model = pkdsl.parse(MODEL.replace("0.1\n", "0\n").replace("0.03, 0.2", "0, 0"))
    draws = simulate_observations(model, read_study(DATA, model), 20_000, 1)
    covariance = np.zeros((18, 18))
    for k, (_, rows) in enumerate(DATA.groupby("ID")):
        covariance[9 * k : 9 * k + 9, 9 * k : 9 * k + 9] = moments(rows, np.zeros(2))[1]
    sds = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(np.corrcoef(draws.T), covariance / sds / sds[:, None], atol=0.03)


def test_a_regimen_shares_by_time_and_not_by_the_studys_first_sample():
    model = pkdsl.parse(POOLED.replace("TIME", "SAMPLE").replace("+ OWN", "+ 0*OWN + (DVID == 2)"))
    table = pkdsl.simulate(model, times=[1, 2], covariates=DATA, set={"DVID": [1, 2]}, seed=1)
    errors = (table["DV"] - table["IPRED"]).round(9).groupby([table["ID"], table["TIME"]])
    assert set(errors.size()) == {2}
    assert set(errors.nunique()) == {1}
    assert errors.first().is_unique


def test_what_is_refused():
    with pytest.raises(DataError, match="decided by the other rows with its SAMPLE"):
        pkdsl.fit(pkdsl.parse(MODEL.replace(" + ASSAY", "")), DATA, maxeval=0)
    with pytest.raises(DataError, match="there is no column SAMPLE"):
        pkdsl.fit(pkdsl.parse(MODEL), DATA.drop(columns="SAMPLE"))
    with pytest.raises(ModelError, match="shared by SAMPLE already"):
        pkdsl.parse(MODEL.replace("$SIGMA ASSAY", "$SIGMA PER TIME ASSAY"))
    with pytest.raises(UsageError, match="SIGMA PER"):
        pkdsl.export(pkdsl.parse(MODEL), to="scipy")
