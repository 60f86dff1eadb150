"""Fits with default settings, against the mechanisms that made the data."""

import io
import runpy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pkdsl.models.simulate_data import LIBRARY
from pkdsl.models.simulate_neural_data import DESIGNS, data_text
from reference import CASES, needs_cases

import pkdsl


@cache
def fitted(name):
    return pkdsl.fit(LIBRARY / name / "model.pkm", LIBRARY / name / "data.csv")


def curve(model, name, **regimen):
    """At a dose between the two fitted ones, over the times that were sampled."""
    rows = DESIGNS[name]
    times = np.linspace(rows.TIME[rows.EVID == 0].min(), rows.TIME.max(), 60)
    regimen = {"dose": rows.AMT.mean(), "times": times} | regimen
    return pkdsl.simulate(model, typical=True, **regimen).DV.dropna().to_numpy()


def error(found, true):
    return np.sqrt(np.mean((found - true) ** 2)) / true.max()


@pytest.mark.parametrize("name", DESIGNS)
def test_the_library_predicts_its_truth_at_an_unseen_dose(name):
    regimen = {"duration": 4} if "DUR" in DESIGNS[name] else {}
    true = curve(LIBRARY / name / "truth.pkm", name, **regimen)
    assert fitted(name).converged
    assert error(curve(fitted(name), name, **regimen), true) < 0.04


@pytest.mark.parametrize("name", ["neural_bolus", "neural_known_absorption", "neural_population"])
def test_the_data_are_what_the_script_writes(name):
    again = pd.read_csv(io.StringIO(data_text(name)), na_values=".")
    stored = pd.read_csv(LIBRARY / name / "data.csv", na_values=".")
    pd.testing.assert_frame_equal(again, stored, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize("name, every", [("neural_bolus", 4), ("neural_known_elimination", 30)])
def test_single_doses_predict_repeated_ones_and_the_tail(name, every):
    end, dose = DESIGNS[name].TIME.max(), DESIGNS[name].AMT.max() / 4
    regimen = {"dose": dose, "every": every, "doses": 6, "times": np.linspace(0.6, 9 * every, 90)}
    true = curve(LIBRARY / name / "truth.pkm", name, **regimen)
    assert error(curve(fitted(name), name, **regimen), true) < 0.04
    tail = curve(fitted(name), name, times=np.linspace(0.5, 3 * end, 200))
    assert tail.min() > -0.01 * tail.max()


@pytest.mark.parametrize("name", ["neural_bolus", "neural_absorption"])
def test_units_change_no_prediction(name):
    """Minutes for hours, micrograms for milligrams, and a concentration 100 times smaller."""
    data = pd.read_csv(LIBRARY / name / "data.csv", na_values=".")
    data = data.assign(TIME=data.TIME * 60, AMT=data.AMT * 1000, DV=data.DV / 100)
    text = (LIBRARY / name / "model.pkm").read_text().replace("(0, 1.5)", "(0, 1.5e5)")
    other, expected = pkdsl.fit(pkdsl.parse(text), data), fitted(name).table.PRED
    assert_allclose(other.table.PRED * 100, expected, atol=2e-3 * expected.max())


def test_the_same_seed_gives_the_same_fit():
    folder = LIBRARY / "neural_state_and_time"
    first, second = (pkdsl.fit(folder / "model.pkm", folder / "data.csv", seed=5) for _ in "12")
    assert first.model.text == second.model.text


@pytest.mark.parametrize("name", ["neural_bolus", "neural_population"])
def test_the_fitted_file_stands_alone_and_refitting_continues(name):
    first, data = fitted(name), LIBRARY / name / "data.csv"
    model = pkdsl.parse(first.model.text)
    assert pkdsl.fit(model, data, maxeval=0).ofv == pytest.approx(first.ofv, abs=1e-2)
    second = pkdsl.fit(model, data)
    assert second.trace.ofv[0] < first.ofv + 1 or model.settings.loss
    assert second.ofv == pytest.approx(first.ofv, abs=1)
    assert error(curve(second, name), curve(first, name)) < 0.005


@pytest.mark.parametrize("engine", ["scipy", "torch"])
def test_every_engine_and_export_predicts_alike(engine):
    fit = fitted("neural_absorption")
    rows = pd.DataFrame({"ID": 1, "TIME": [0, 20, 30, 45, 90], "AMT": [6, 0, 4, 0, 0]})
    expected, module = pkdsl.simulate(fit, rows, typical=True).PRED, {"__name__": __name__}
    exec(pkdsl.export(fit, to=engine), module)
    simulated = pkdsl.simulate(fit, rows, typical=True, engine=engine).PRED
    assert_allclose([simulated, module["predict"](rows).tolist()], [expected] * 2, rtol=1e-4)


def test_a_population_fit_agrees_with_the_true_formula():
    name = "neural_population"
    fit, true = fitted(name), pkdsl.fit(LIBRARY / name / "truth.pkm", LIBRARY / name / "data.csv")
    assert fit.method == "FOCEI"
    assert error(curve(fit, name), curve(true, name)) < 0.03
    names = fit.parameters.index
    assert_allclose(fit.parameters.estimate, true.parameters.estimate[names], rtol=0.1)
    assert_allclose(fit.parameters.se, true.parameters.se[names], rtol=0.35)


def test_a_covariates_network_is_zero_for_the_median_subject():
    random = np.random.default_rng(1)
    age = random.uniform(1, 20, 101)
    level = 5 * age / (4 + age) * np.exp(0.05 * random.standard_normal(101))
    text = "$INPUT AGE\n$THETA A = (0, 1)\n$SIGMA E = 0.1\n$ERROR LOG(Y) = LOG(A) + NN(AGE) + E"
    fit = pkdsl.fit(pkdsl.parse(text), {"ID": np.arange(101), "AGE": age, "DV": level})
    middle = np.median(age)
    assert fit.network("Y_1", [middle]).output[0] == 0
    assert fit.parameters.estimate["A"] == pytest.approx(5 * middle / (4 + middle), rel=0.03)


@needs_cases
@pytest.mark.parametrize("name", ["iv_two", "tmdd", "transit8_known_elimination"])
def test_the_published_scenarios(name):
    case = CASES / "node" / name
    fit = pkdsl.fit(case / "model.pkm", case / "data.csv")
    for design in set(case.glob("*.csv")) - {case / "data.csv"}:
        rows = pkdsl.simulate(fit, design, typical=True).query("EVID == 0")
        assert error(rows.PRED, rows.TRUTH) < 0.04


@needs_cases
@pytest.mark.parametrize(("name", "seed"), [("turnover", 11), ("tolerance", 2)])
def test_a_later_start_finds_what_the_first_missed(name, seed):
    """With these data the fitted start leads to a minimum that is over 200 too high."""
    case = runpy.run_path(CASES / "networks" / "truths.py")["CASES"][name]
    data = case.data(np.random.default_rng(seed))
    network, formula = (pkdsl.fit(pkdsl.parse(text), data) for text in (case.model, case.formula))
    assert network.converged and network.ofv < formula.ofv + 20


def test_quadrature_goes_on_from_the_training():
    """The model is linear in its eta, so FOCEI is exact."""
    random, x = np.random.default_rng(0), np.tile([0.0, 1, 2, 3], 15) + np.arange(60) / 60
    dv = np.sqrt(x) + random.normal(0, 0.3, 15).repeat(4) + random.normal(0, 0.1, 60)
    text = "$INPUT X\n$THETA B = 1\n$OMEGA H = 0.1\n$SIGMA E = 0.1\n$ERROR Y = B + H + NN(X) + E"
    data = {"ID": np.arange(15).repeat(4), "X": x, "DV": dv}
    usual, other = (pkdsl.fit(pkdsl.parse(text), data, method=m) for m in ("FOCEI", "QUADRATURE"))
    expected, found = (fit.network("Y_1", [0.5, 3.5]) for fit in (usual, other))
    assert other.converged and (abs(found.output - expected.output) < expected.se).all()
