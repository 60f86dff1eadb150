"""What a fit says that its networks have learned."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pkdsl.models.simulate_data import LIBRARY

import pkdsl
from pkdsl.estimation.networks import assessment
from pkdsl.plots.networks import derivative_against_state, network_curves


def fitted(name, **options):
    return pkdsl.fit(LIBRARY / name / "model.pkm", LIBRARY / name / "data.csv", **options)


@pytest.fixture(scope="module")
def population():
    return fitted("neural_population")


def test_the_band_holds_the_truth_and_widens_where_data_are_few(population):
    curve = population.networks["ELIMINATED"]
    true = 25 * curve.value / (3 + curve.value)
    assert true.between(curve.lower, curve.upper).mean() > 0.9
    assert curve.se[0] == 0 and curve.se.iloc[-1] > 3 * curve.se[20] > 0
    assert curve.observations.sum() == population.result["observations"]
    met = population.table.query("EVID == 0").IPRED
    assert np.average(curve.value, weights=curve.observations) == pytest.approx(met.mean(), 0.01)


def test_a_straight_line_stays_on_its_start_with_a_band_that_allows_for_a_curve():
    """Linear regression gives the estimate, and the least that the standard error can be."""
    x = np.tile(np.arange(-5.0, 6), 20)
    noise = np.repeat(np.random.default_rng(2).standard_normal((10, 11)), 2, axis=0)
    noise[::2] *= -1
    text = "$INPUT X\n$SIGMA E = 1\n$ERROR Y = NN(X) + E\n$ESTIMATION COVARIANCE = R"
    fit = pkdsl.fit(pkdsl.parse(text), {"ID": range(220), "X": x, "DV": 2 * x + noise.ravel()})
    found = fit.network("Y_1", [4.0])
    assert found.output[0] == pytest.approx(8, abs=0.01)
    assert 1 < found.se[0] / (4 * noise.std() / np.linalg.norm(x)) < 2
    assert "stayed on its start" in repr(fit)


def test_a_band_allows_for_the_noise_that_the_weights_have_fitted(monkeypatch):
    """As a regression's residual mean square does, which is over n - p."""
    x = np.linspace(-3, 3, 30)
    data = {"ID": range(30), "X": x, "DV": np.sin(x) + np.random.default_rng(1).normal(0, 0.1, 30)}
    model = pkdsl.parse("$INPUT X\n$SIGMA E = 1\n$ERROR Y = NN(X) + E")
    fit = pkdsl.fit(model, data)
    monkeypatch.setattr(assessment, "restricted_widening", lambda *_: 1.0)
    ratios = fit.network("Y_1", x).se / pkdsl.fit(model, data).network("Y_1", x).se
    count = (fit.aic - fit.ofv - 30 * np.log(2 * np.pi)) / 2 - 1
    assert count > 3
    assert_allclose(ratios, np.sqrt(30 / (30 - count)), rtol=0.015)


def test_derivatives_are_the_equations_with_their_infusion_and_per_dose_term():
    fit = fitted("neural_infusion")
    rows = fit.derivatives.query("ID == '2'")
    assert set(fit.derivatives.ID) == {"1", "2"}
    ages = np.linspace(np.maximum(rows.TIME - 6, 0), rows.TIME, 401).T
    by_age = fit.network("central_2", ages.ravel()).output.to_numpy().reshape(ages.shape)
    out = fit.network("central_1", rows.amount).output + 10 * np.trapezoid(by_age, ages)
    assert_allclose(rows.derivative, 10 * (rows.TIME < 6).to_numpy() - out, atol=0.01)


def test_several_inputs_take_turns():
    fit = fitted("neural_state_and_time", cov=False)
    curve = fit.networks["central_1"]
    assert curve.input.unique().tolist() == ["central", "t"] and curve.se.isna().all()
    own = curve[curve.input == "central"]
    at_median_time = fit.network("central_1", np.c_[own.value, np.full(len(own), 6)])
    assert_allclose(own.output, at_median_time.output)
    assert [a.get_xlabel() for a in network_curves(fit).axes[:3]] == ["central", "central", "t (h)"]
    with pytest.raises(pkdsl.UsageError, match="takes 2 inputs"):
        fit.network("central_1", [1, 2, 3])
    with pytest.raises(pkdsl.UsageError, match="has no network other; it has central_1"):
        fit.network("other", [1])


def test_the_folder_has_the_figures_and_a_loaded_fit_the_same_curves(population, tmp_path):
    folder = population.save(tmp_path / "fit")
    figures = {"network_ELIMINATED.png", "derivative_depot.png", "derivative_central.png"}
    assert {path.name for path in folder.glob("*.png")} == figures
    loaded, curve = pkdsl.load_fit(folder), population.networks["ELIMINATED"]
    pd.testing.assert_frame_equal(loaded.networks["ELIMINATED"], curve)
    pd.testing.assert_frame_equal(loaded.derivatives, population.derivatives)
    assert_allclose(pd.read_csv(folder / "networks.csv").upper, curve.upper)
    assert len(derivative_against_state(loaded).axes) == 2
    loaded.save(folder, force=True)


def test_uncertainty_draws_the_weights():
    """The model has nothing else that moves its prediction."""
    x = np.linspace(-3, 3, 121)
    dv = np.tanh(x) + 0.1 * np.random.default_rng(1).standard_normal(121)
    model = pkdsl.parse("$INPUT X\n$ERROR Y = NN(X)\n$ESTIMATION LOSS = MSE")
    fit = pkdsl.fit(model, {"ID": range(121), "X": x, "DV": dv})
    options = {"typical": True, "uncertainty": True, "replicates": 300, "seed": 1}
    drawn, band = pkdsl.simulate(fit, {"X": [1.0]}, **options).PRED, fit.network("Y_1", [1.0])
    assert drawn.mean() == pytest.approx(band.output[0], abs=0.3 * band.se[0])
    assert drawn.std() == pytest.approx(band.se[0], rel=0.3)
