"""`OPTIMIZER = ADAM`."""

import numpy as np
import pytest

import pkdsl
from pkdsl.model.parameters import parameter_vector

DATA = {"ID": [1] * 4, "TIME": [0, 1, 4, 9], "AMT": [10, 0, 0, 0], "DV": [None, 4.5, 3.4, 2.0]}
PUBLISHED = """
$COMPARTMENTS central
$THETA V = (0, 1.5)
$DES DADT(central) = -NN(central, bias, act = relu, hidden = 4)
$ERROR Y = central / V
$ESTIMATION LOSS = WMSE OPTIMIZER = ADAM
"""


def fitted(text, maxeval, seed=1):
    return pkdsl.fit(pkdsl.parse(text), DATA, engine="torch", maxeval=maxeval, seed=seed)


def test_adams_first_step_is_its_learning_rate_and_lowers_the_loss():
    start, moved = fitted(PUBLISHED, 1), fitted(PUBLISHED, 2)
    first, second = (np.array(f.model.networks[0].weights.values) for f in (start, moved))
    steps = abs(second - first)
    assert steps.max() == pytest.approx(1e-3, rel=1e-3)
    assert abs(first[8:]).max() <= 0.5 < abs(first[:8]).max() <= 1
    assert moved.result["loss"] < start.result["loss"]
    assert fitted(start.model.text, 2, seed=2).result["loss"] == pytest.approx(moved.result["loss"])
    assert fitted(PUBLISHED, 1, seed=2).model != start.model


@pytest.mark.parametrize("error", ["Y = central / V", "LOG(Y) = LOG(central / V)"])
def test_the_sensitivity_equations_take_the_steps_of_backpropagation(error):
    text = (
        PUBLISHED.replace("Y = central / V", error).replace("WMSE", "MSE").replace("relu", "tanh")
    )
    text = text.replace("hidden = 4", "hidden = 5")
    native, torch = pkdsl.fit(pkdsl.parse(text), DATA, maxeval=6, seed=1), fitted(text, 6)
    assert parameter_vector(native.model) == pytest.approx(parameter_vector(torch.model), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_positive_network_starts_where_it_can_learn(seed):
    model = pkdsl.parse(PUBLISHED.replace("bias, act = relu, hidden = 4", "positive, hidden = 5"))
    first, later = (pkdsl.fit(model, DATA, maxeval=n, seed=seed) for n in (1, 20))
    assert first.network("central_1", [5.0]).output[0] > 0
    assert later.model.networks[0].weights.values != first.model.networks[0].weights.values


def test_a_recipe_that_ends_behind_first_order_kinetics_says_so():
    fit = pkdsl.fit(pkdsl.parse(PUBLISHED), DATA, maxeval=2, seed=1)
    assert any("above that of the simplest kinetics" in w for w in fit.warnings)
