"""Training networks that are deep, wide, or have several outputs."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl

TIMES = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24])


def regression(call, truth, noise=0.1, **columns):
    text = f"$INPUT {', '.join(columns)}\n$THETA B = 0\n$SIGMA E = 1\n$ERROR Y = B + {call} + E"
    dv = truth + noise * np.random.default_rng(0).standard_normal(len(truth))
    data = pd.DataFrame({"ID": range(len(dv)), "DV": dv, **columns})
    return pkdsl.fit(
        pkdsl.parse(text.replace("B + ", "0*B + " if "bias" in call else "B + ")), data
    ), data


def error(fit, data, truth):
    return np.std(pkdsl.simulate(fit, data, typical=True).PRED - truth)


@pytest.mark.parametrize("option", ["", ", act = tanh", ", act = relu", ", bias"])
def test_two_layers_learn_a_curve(option):
    x = np.linspace(0, 6, 121)
    fit, data = regression(f"NN(X, hidden = (6, 6){option})", 50 * np.sin(x), 5, X=x)
    assert fit.converged and error(fit, data, 50 * np.sin(x)) < 2


def test_two_layers_learn_an_interaction_and_a_refit_stays_there():
    x, z = np.random.default_rng(1).uniform(0, 2, (2, 200))
    truth = x * z / (0.3 + z)
    fit, data = regression("NN(X, Z, hidden = (8, 8))", truth, 0.05, X=x, Z=z)
    assert fit.converged and error(fit, data, truth) < 0.025
    assert error(pkdsl.fit(pkdsl.parse(fit.model.text), data), data, truth) < 0.025


def test_two_layers_keep_a_direction_in_their_draws_too():
    x = np.linspace(0, 2.4, 150)
    fit, data = regression("NN(X, increasing, hidden = (6, 6))", np.sin(x), X=x)
    assert error(fit, data, np.sin(np.minimum(x, 1.2))) < 0.05
    options = {"typical": True, "uncertainty": True, "replicates": 10, "seed": 1}
    drawn = pkdsl.simulate(fit, data, **options).PRED.to_numpy().reshape(10, -1)
    assert np.diff(drawn).min() > -1e-4 and 0.005 < drawn.std(axis=0).mean() < 0.05


def test_a_first_layer_must_have_a_unit_for_each_input():
    x, z = np.random.default_rng(1).uniform(0, 2, (2, 20))
    with pytest.raises(pkdsl.ModelError, match="2 inputs, and only 1 units in its first layer"):
        regression("NN(X, Z, hidden = (1, 8))", x, X=x, Z=z)


def effect(dose, t):
    site = dose * 0.2 / 0.3 * (np.exp(-0.2 * t) - np.exp(-0.5 * t))
    return 10 + 40 * site / (15 + site)


@cache
def latent():
    """One network gives the rate of a latent state, and the effect."""
    text = """
    $COMPARTMENTS central, site
    $THETA BASE = (0, 8)
    $SIGMA E = 0.01
    $DES
      RISE, EFFECT = NN(central, site, hidden = (5, 4))
      DADT(central) = -0.5*central
      DADT(site) = RISE
    $ERROR LOG(Y) = LOG(BASE + EFFECT) + E
    """
    random, parts = np.random.default_rng(0), []
    for subject, dose in enumerate(np.repeat([20, 80, 300], 3)):
        dv = effect(dose, TIMES) * random.lognormal(0, 0.03, len(TIMES))
        columns = {"TIME": [0, *TIMES], "AMT": [dose, *0 * TIMES], "DV": [np.nan, *dv]}
        parts.append(pd.DataFrame(columns).assign(ID=subject))
    return pkdsl.fit(pkdsl.parse(text), pd.concat(parts))


def test_two_layers_with_two_outputs_find_a_latent_state():
    found = pkdsl.simulate(latent(), dose=150, times=TIMES, typical=True).PRED[1:]
    assert latent().converged and list(latent().networks) == ["RISE", "EFFECT"]
    assert_allclose(found, effect(150, TIMES), rtol=0.08)


def test_units_that_the_data_do_not_need_stay_idle(tmp_path):
    x = np.linspace(0, 3, 101)
    (wide, data), (plain, _) = (
        regression(f"NN(X, hidden = {n})", x**2, 1.0, X=x) for n in (200, 20)
    )
    (network,) = wide.model.networks
    assert network.hidden == 200 and np.count_nonzero(network.weights.values[400:]) == 20
    assert_allclose(wide.network("Y_1", x), plain.network("Y_1", x), atol=1e-8)
    wide.save(tmp_path / "fit")
    assert error(tmp_path / "fit", data, x**2) == pytest.approx(error(plain, data, x**2))
    again = pkdsl.fit(tmp_path / "fit" / "model.pkm", data, engine="scipy", maxeval=0)
    assert again.ofv == pytest.approx(wide.ofv, abs=1e-3)


def test_a_wide_network_takes_up_more_units_where_the_data_need_them():
    x = np.linspace(0, 1, 300)
    fit, data = regression("NN(X, hidden = 60)", np.sin(30 * x), X=x)
    assert np.count_nonzero(fit.model.networks[0].weights.values[120:]) == 60
    assert error(fit, data, np.sin(30 * x)) < 0.06


def test_two_outputs_of_two_layers_are_scored_drawn_and_distilled(tmp_path):
    text = """
    $INPUT X
    $THETA B = 1, C = 1
    $SIGMA E = 1
    $ERROR
      UP, DOWN = NN(X, hidden = (4, 4))
      Y = (B + UP)*(TIME == 0) + (C + DOWN)*(TIME == 1) + E
    """
    x, time = np.linspace(1, 9, 40).repeat(2), np.tile([0, 1], 40)
    dv = np.where(time, -0.5 * x, 3 * np.log(x)) + np.random.default_rng(0).normal(0, 0.1, 80)
    data = {"ID": np.arange(80) // 2, "TIME": time, "X": x, "DV": dv}
    fit = pkdsl.fit(pkdsl.parse(text), data, out=tmp_path / "fit")
    assert {path.stem for path in tmp_path.glob("fit/network_*")} == {"network_UP", "network_DOWN"}
    for name, true in ("UP", 3 * np.log(8 / 5)), ("DOWN", -1.5):
        band = fit.network(name, [8.0]).iloc[0]
        assert abs(band.output - true) < 3 * band.se < 0.3
    held_out = pkdsl.cv({"deep": fit}, folds=2, threads=1).table.held_out["deep"]
    assert fit.ofv < held_out < fit.ofv + 60
    best = pkdsl.distill(fit).best
    assert not best.model.networks and best.bic < fit.bic + 5
