"""Networks with given weights, against the formula that the manual states."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.engines.events import scheduler
from pkdsl.engines.failures import PLAN_FULL
from pkdsl.engines.networks.learned import Learned
from pkdsl.engines.portable.solving import plans

ENGINES = ["native", "scipy", "torch"]
ONE = "hidden = 1, act = relu"
WIDE = (-1e3, 1e3)
ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "softplus": lambda z: np.logaddexp(0, 50 * z) / 50,
    "tanh": np.tanh,
}


def predicted(model, rows, engine="native"):
    result = pkdsl.simulate(model, pd.DataFrame(rows), typical=True, engine=engine)
    return result["PRED"][result["DV"].notna()].to_numpy()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("option", ["", "bias,", "neg,"])
def test_each_kind_of_network_is_its_formula(trained, activation, option):
    weights = np.random.default_rng(1).normal(size=12 + (option == "bias,"))
    text = f"$INPUT A, B\n$ERROR Y = NN(A, B, {option} hidden = 3, act = {activation})"
    model = trained(text, (weights.tolist(), WIDE, WIDE))
    points = np.array([[0, 0], [0.3, -1], [2, 0.5], [900, 900]])
    inner = weights[:6].reshape(2, 3)
    units = ACTIVATIONS[activation](
        points @ (-(inner**2) if option == "neg," else inner) + weights[6:9]
    )
    expected = (units + (option == "neg," and activation == "tanh")) @ weights[9:12]
    expected += {"": -expected[0], "bias,": weights[-1], "neg,": 0}[option]
    assert_allclose(Learned(model, "Y_1")(points), expected, atol=1e-12)
    assert_allclose(predicted(model, {"A": points[:, 0], "B": points[:, 1]}), expected, atol=1e-12)
    assert option != "neg," or abs(expected[-1]) < 1e-9


@settings(max_examples=15)
@given(weights=st.lists(st.floats(-2, 2), min_size=8, max_size=8))
def test_no_drug_moves_where_there_is_none(trained, weights):
    text = "$COMPARTMENTS central\n$DES DADT(central) = -NN(central, t, hidden = 2)\n"
    model = trained(text + "$ERROR Y = central", (weights, WIDE, WIDE))
    assert_allclose(predicted(model, {"TIME": [0, 1, 50]}), 0, atol=1e-12)
    assert not Learned(model, "central_1")([[0, 1], [0, 50]]).any()


@pytest.fixture(scope="module")
def entering(trained):
    """A dose enters at the rate `(10 - age) / 50`: all of it, by the age of 10."""
    text = f"""
        $COMPARTMENTS central
        $DOSE central NOBOLUS
        $DES DADT(central) = DOSE(central)*NN(t, neg, {ONE}) - 0.2*central
        $ERROR Y = central
    """
    return trained(text, ((1.0, 10.0, 0.02), (0.0, 24.0)))


def after_one_dose(age):
    early = np.clip(age, 0, 10)
    return (1.5 * (1 - np.exp(-0.2 * early)) - 0.1 * early) * np.exp(-0.2 * (age - early))


@pytest.mark.parametrize("engine", ENGINES)
def test_each_dose_has_a_term_of_its_own(entering, engine):
    rows = {"TIME": [5, 6, 8, 9, 14, 40], "AMT": [100, 0, 30, 0, 0, 0]}
    times = np.array([6, 9, 14, 40])
    expected = 100 * after_one_dose(times - 5) + 30 * after_one_dose(times - 8)
    assert_allclose(predicted(entering, rows, engine), expected, rtol=1e-4)


def test_steady_state_includes_the_earlier_doses_terms(entering):
    rows = {"TIME": [0, 1, 3, 20], "AMT": [100, 0, 0, 0], "SS": [1, 0, 0, 0], "II": [4, 0, 0, 0]}
    expected = 100 * after_one_dose(np.c_[[1, 3, 20]] + 4 * np.arange(100)).sum(axis=1)
    # The solver crosses a ReLU's kink for every dose, and its errors there add up.
    precise = pkdsl.parse(entering.text + "\n$ESTIMATION TOL = 1e-9")
    assert_allclose(predicted(precise, rows), expected, rtol=1e-6)


@pytest.mark.parametrize("dosing", [{"TIME": 480, "SS": 1}, {"TIME": 0, "ADDL": 40}])
def test_a_network_of_the_time_since_dose_holds_at_steady_state(trained, dosing):
    text = f"$COMPARTMENTS a\n$DES DADT(a) = -(0.1 + NN(TAD, neg, {ONE}))*a\n$ERROR Y = a"
    model = trained(text, ((0.5, 1.0, 0.3), (0.0, 12.0)))
    rows = [{"AMT": 100, "II": 12} | dosing, {"TIME": 482}, {"TIME": 488}]
    expected = 100 * np.exp([-0.2 - 0.45, -0.8 - 0.6]) / (1 - np.exp(-1.2 - 0.6))
    assert_allclose(predicted(model, rows), expected, rtol=1e-4)


@pytest.mark.parametrize("doses", [10, 300])
def test_doses_that_have_died_away_leave_the_plan(entering, monkeypatch, doses):
    """The SciPy engine schedules in Python, where its plan can be counted without solving it."""

    def counted(plan, subject, horizon):
        if scheduler.schedule(plan, subject, horizon) == PLAN_FULL:
            return PLAN_FULL
        raise Planned(plan.head[0]["acting"], plan.head[0]["steps"])

    monkeypatch.setattr(plans, "schedule", counted)
    rows = [{"TIME": 0, "AMT": 1, "II": 8, "ADDL": doses - 1}, {"TIME": 8 * doses}]
    with pytest.raises(Planned) as planned:
        predicted(entering, rows, "scipy")
    acting, steps = planned.value.args
    assert doses < acting <= 3 * steps


class Planned(Exception):
    pass
