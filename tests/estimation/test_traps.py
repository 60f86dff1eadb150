"""Faults that have been reported against other programs, each with its right value."""

import multiprocessing
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from studies import INTERCEPT, by_subject, estimates, fit

import pkdsl
from pkdsl.data import read_study
from pkdsl.estimation import Options, estimate
from pkdsl.estimation.optimiser import local
from pkdsl.likelihood.marginal import objective

IV = """
$COMPARTMENTS central
$THETA K = 0.1
$SIGMA EPS = 0.25
$DES DADT(central) = -K*central
$ERROR Y = central/10 + EPS
"""

ORAL = """
$COMPARTMENTS depot, central
$DES
  DADT(depot) = -KA*depot
  DADT(central) = KA*depot - K*central
"""

TWO_MODES = (
    ORAL
    + """
$THETA TVKA = (0, {})
$OMEGA ETA = 1 FIX
$SIGMA EPS = 0.04 FIX
$PK
  K = 0.25
  KA = TVKA*EXP(ETA)
$ERROR Y = central/10 + EPS
$ESTIMATION METHOD = FOCE
"""
)

HEADER = "ID,TIME,EVID,AMT,DV"


@pytest.fixture
def file(tmp_path):
    """A data file, from its lines with spaces between them."""

    def write(lines):
        (tmp_path / "data.csv").write_text(lines.replace(" ", "\n") + "\n")
        return tmp_path / "data.csv"

    return write


def predictions(fitted):
    return fitted.table["PRED"][fitted.study.observed]


@pytest.mark.parametrize("missing", [".", "NA"])
def test_a_missing_value_is_not_fitted_as_zero(file, missing):
    data = file(f"{HEADER} 1,0,1,100,. 1,1,0,.,9 1,2,0,.,{missing} 1,4,0,., 1,8,0,.,4.5")
    found = fit(IV, data, maxeval=0)
    assert (found.result["observations"], found.ofv) == (2, pytest.approx(-2.763048, abs=1e-6))
    assert "2 " in found.warnings[0] and "not fitted" in found.warnings[0]


def test_an_id_that_returns_is_a_new_subject(file):
    data = file(f"{HEADER} 1,0,1,100,. 1,2,0,0,1 2,0,1,200,. 2,2,0,0,1 1,24,1,50,. 1,26,0,0,1")
    found = fit(IV, data, maxeval=0)
    assert found.etas["ID"].tolist() == ["1", "2", "1"]
    assert_allclose(predictions(found), [8.187308, 16.374615, 4.093654], atol=1e-6)
    assert "ID 1" in found.warnings[0] and "6" in found.warnings[0]


@pytest.mark.parametrize("method", ["FO", "FOCE", "FOCEI", "LAPLACE"])
def test_a_subject_without_observations_adds_nothing(file, method):
    text = INTERCEPT.format(10, 4, 1) + "$COMPARTMENTS unread\n$DES DADT(unread) = 0"
    rows = "S-10,1,0,0,11 S-10,2,0,0,13 S-02,0,1,100,. S-02,1,0,0,NA S-07,1,0,0,8 S-07,2,0,0,9"
    found = fit(text, file(f"{HEADER.lower()} {rows}"), method=method, maxeval=0)
    assert found.ofv == pytest.approx(8.283338, abs=1e-6)
    etas = dict(zip(found.etas["ID"], found.etas["ETA"], strict=True))
    assert etas == pytest.approx({"S-10": 1.777778, "S-02": 0, "S-07": -1.333333}, abs=1e-6)
    assert found.table["PRED"][3] == 10
    assert "S-02" in " ".join(found.warnings)


def test_names_of_constants_are_parameters():
    values = {"E": 2, "I": 8, "lambda": 0.5, "gamma": 3, "beta": 4, "S": 6}
    text = "".join(f"$THETA {name} = {value}\n" for name, value in values.items())
    text += "$SIGMA EPS = 1\n$ERROR Y = E + I*exp(-lambda*TIME) + gamma*beta/S + EPS"
    assert_allclose(predictions(fit(text, by_subject([[1]], [2]), maxeval=0)), 6.943036, atol=1e-6)


def test_whole_numbers_are_divided_as_reals(file):
    sums = {"1/2": 0.5, "-3**2": -9, "2**3**2": 512, "2**-1": 0.5, "8/4/2": 1}
    text = IV.replace("$THETA K = 0.1", "$INPUT WT\n$PK\nCL = 2*(WT/70)**(3/4)\nK = CL/10")
    text += "".join(f"X{k} = {expression}\n" for k, expression in enumerate(sums))
    data = file("ID,TIME,EVID,AMT,WT,DV 1,0,1,100,35,. 1,4,0,0,35,1")
    row = fit(text + "$TABLE CL, X0, X1, X2, X3, X4", data, maxeval=0).table.iloc[1]
    assert [row["CL"], row["PRED"]] == pytest.approx([1.189207, 6.214605], abs=1e-6)
    assert [row[f"X{k}"] for k in range(5)] == list(sums.values())


def test_no_drug_has_no_effect_under_a_power(file):
    text = ORAL + "$THETA H = 0.3\n$SIGMA EPS = 1\n$PK\nK = 0.1\nKA = 1\n$ERROR\nC = central/10\n"
    text += "Y = 100*(1 - C**H/(0.01**H + C**H)) + EPS"
    found = fit(text, file(f"{HEADER} 1,0,1,100,. 1,0,0,0,1 1,2,0,0,1 2,2,0,0,1"), maxeval=0)
    assert predictions(found).tolist() == [100, pytest.approx(12.028540, abs=1e-6), 100]


def test_the_better_of_two_modes_is_found(file):
    found = fit(
        TWO_MODES.format(1), file(f"{HEADER} 1,0,1,100,. 1,6,0,0,1.9 1,10,0,0,1.7"), maxeval=0
    )
    assert (found.etas["ETA"][0], found.ofv) == pytest.approx((-2.475479, 4.005180), abs=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"warm_start": False}, {"gradient": "inner"}], ids=["exact", "cold", "inner"]
)
def test_the_result_does_not_depend_on_earlier_etas(file, options):
    rows = "1,0,1,100,. 1,6,0,0,1.9 1,10,0,0,1.7 2,0,1,100,. 2,0.5,0,0,5.0 2,6,0,0,2.7"
    found = fit(TWO_MODES.format(2), file(f"{HEADER} {rows} 3,0,1,100,. 3,0.5,0,0,5.9"), **options)
    assert found.ofv == pytest.approx(5.704353, abs=1e-4)
    assert estimates(found)["TVKA"] == pytest.approx(0.63438, rel=5e-3)
    assert_allclose(found.etas["ETA"], [-2.0275, 0.8796, 1.1497], atol=5e-3)
    assert pkdsl.fit(found, maxeval=0).ofv == pytest.approx(found.ofv, abs=1e-5)


@pytest.mark.parametrize("values", [(1.9, 1.7), (2.8, 1.8)], ids=["steep", "flat"])
def test_a_rare_second_mode_costs_a_large_study_no_second_check(file, monkeypatch, values):
    rates = 0.7 * np.exp(0.3 * np.random.default_rng(1).standard_normal(local.MANY_SUBJECTS))
    early = 10 * rates / (rates - 0.25) * (np.exp(-0.25 / 2) - np.exp(-rates / 2))
    rows = " ".join(f"{k},0,1,100,. {k},0.5,0,0,{y:.3f}" for k, y in enumerate(early, 2))
    data = file(f"{HEADER} 1,0,1,100,. 1,6,0,0,{values[0]} 1,10,0,0,{values[1]} {rows}")
    model, checks, check = pkdsl.parse(TWO_MODES.format(1)), [], objective.Objective.with_best_modes
    monkeypatch.setattr(
        objective.Objective, "with_best_modes", lambda *given: checks.append(1) or check(*given)
    )

    def fitted():
        checks.clear()
        found = estimate(model, read_study(data, model), Options(cov=False, local=True))
        return found.ofv, found.etas[0, 0], len(checks)

    ahead = fitted()
    monkeypatch.setattr(local, "MANY_SUBJECTS", np.inf)
    assert ahead[:2] == pytest.approx(fitted()[:2], abs=1e-4)
    assert ahead[1] < -1 and (ahead[2], len(checks)) == (1, 2)


def test_threads_change_no_digit(monkeypatch):
    monkeypatch.setattr(objective, "WORTH_THREADS", -1)
    text, values = INTERCEPT.format(9, 1, 1), [[9.1, 10.3], [12.2, 11.4], [7.7, 8.9], [10.6, 11.8]]
    few = fit(text, by_subject(values))
    many = [fit(text, by_subject(values * 250), threads=threads) for threads in (1, 2, 7)]
    assert (few.ofv, many[0].ofv) == pytest.approx((11.326590, 2831.647458), abs=1e-5)
    for found in (few, many[0]):
        assert estimates(found) == pytest.approx({"MU": 10.25, "ETA": 1.5425, "EPS": 0.62}, 1e-3)
    for other in many[1:]:
        assert other.ofv == many[0].ofv
        assert other.parameters.equals(many[0].parameters) and other.table.equals(many[0].table)


def test_a_zero_prediction_under_proportional_error_has_no_ofv(file):
    text = (
        ORAL + "$THETA K = 0.1\n$THETA KA = 1\n$SIGMA EPS = 0.04\n$ERROR Y = central/10*(1 + EPS)"
    )
    lines = f"{HEADER} 1,0,1,100,. 1,0,0,0,0.05 1,2,0,0,7.2 1,8,0,0,5.3"
    message = r"(?s)data.csv:3: ID 1, time 0: .*prediction is 0.*variance is 0.*leave.*additive"
    with pytest.raises(pkdsl.DataError, match=message):
        fit(text, file(lines))
    found = fit(text, file(lines.replace(" 1,0,0,0,0.05", "")), maxeval=0)
    assert found.ofv == pytest.approx(0.995508, abs=1e-6)


def test_a_variance_on_its_bound_is_named():
    values = np.array([[1600, 2400], [2500, 1500], [1700, 2300]])
    found = fit(INTERCEPT.format(1000, 100, 100), by_subject(values))
    assert found.converged and found.ofv == pytest.approx(78.142507, abs=1e-5)
    assert estimates(found) == pytest.approx({"MU": 2000, "ETA": 0, "EPS": 166666.67}, rel=1e-3)
    assert any("ETA is on its bound" in warning for warning in found.warnings)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_that_is_forked_after_a_fit_can_fit(monkeypatch):
    monkeypatch.setattr(objective, "WORTH_THREADS", -1)
    text, data = INTERCEPT.format(9, 1, 1), by_subject([[9.1, 10.3], [12.2, 11.4], [7.7, 8.9]])
    fit(text, data, threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=fit, args=(text, data), kwargs={"threads": 2}
    )
    child.start()
    child.join(15)
    child.kill()
    assert child.exitcode == 0
