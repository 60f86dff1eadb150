"""Two hidden layers and several outputs, against NumPy and finite differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from solving import assert_near, columns, dose, samples, slope

import pkdsl
from pkdsl.data import read_study
from pkdsl.engines.contract import Job, open_engine
from pkdsl.engines.networks.learned import Learned
from pkdsl.language import rewrite
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.model.ir import Weights
from pkdsl.model.parameters import parameter_symbols, parameter_vector
from pkdsl.model.stages.program import MEAN
from pkdsl.tools.distill.outline import outline

ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "softplus": lambda z: np.logaddexp(0, 50 * z) / 50,
    "tanh": np.tanh,
}
LATENT = """
$COMPARTMENTS a, b, c
$OMEGA E1 = 0.1, E2 = 0.1
$DES
  DADT(a) = -0.3*EXP(E1)*a
  UP, DADT(c) = NN(a, b*EXP(E2), c, hidden = (3, 2), act = tanh)  ; two latent states
  DADT(b) = UP - b
$ERROR Y = b + 2*c
"""


def with_weights(text, **marks):
    model, random, networks = pkdsl.parse(text), np.random.default_rng(3), []
    for network in model.networks:
        count, values = len(network.inputs), random.uniform(-0.8, 0.8, network.size).tolist()
        scaling = (0.0,) * count, (1.0,) * count, 1.0, ((-1e3, 1e3),) * count
        networks.append(replace(network, weights=Weights(*scaling, tuple(values), **marks)))
    return pkdsl.parse(rewrite(replace(model, networks=tuple(networks))).text)


def as_the_manual_says(model, number, points):
    """The bare network, from nothing but the numbers on its UNIT lines."""
    network, text = model.networks[number], model.text.split("NETWORK = ")[1 + number]
    units = [np.fromstring(line.split(")")[0], sep=",") for line in text.split("UNIT = (")[1:]]
    first, second = np.array(units[: network.hidden]), np.array(units[network.hidden :])
    act = ACTIVATIONS[network.activation]
    activities = act(np.asarray(points) @ first[:, :-1].T + first[:, -1])
    return act(activities @ second[:, :-2].T + second[:, -2]) @ second[:, -1]


def predicted(model, rows):
    result = pkdsl.simulate(model, pd.DataFrame(rows), typical=True, extrapolate=True)
    return result["PRED"][result["DV"].notna()].to_numpy()


def exported(model, **options):
    namespace = {"__name__": __name__}
    exec(pkdsl.export(model, **options), namespace)
    return namespace


@pytest.mark.parametrize(
    ("activation", "hidden", "bias"),
    [("relu", (8, 8), ""), ("softplus", (11, 3), "bias,"), ("tanh", (1, 17), "")],
)
def test_two_layers_are_their_formula(activation, hidden, bias):
    model = with_weights(
        f"$INPUT A, B\n$ERROR Y = NN(A, B, {bias} hidden={hidden}, act={activation})"
    )
    points = np.array([[0, 0], [0.3, -1], [2, 0.5], [900, 900]])
    expected = as_the_manual_says(model, 0, points)
    expected += model.networks[0].weights.values[-1] if bias else -expected[0]
    assert_allclose(Learned(model, "Y_1")(points), expected, atol=1e-11)
    assert_allclose(predicted(model, {"A": points[:, 0], "B": points[:, 1]}), expected, atol=1e-11)


@pytest.mark.parametrize("engine", ["native", "scipy", "torch"])
@pytest.mark.parametrize("options", ["hidden = (9, 10), act = tanh", "hidden = (3, 2), bias"])
def test_derivatives_by_etas_and_weights(engine, options):
    model = with_weights(f"""
        $OMEGA E1 = 0.1, E2 = 0.1
        $ERROR
          A, B = NN(TIME*EXP(E1), E2 + E1*E2, {options})
          Y = A*NN(E1 + TIME, hidden = 2) + B**2
    """)
    study = read_study(columns(samples(*np.linspace(0.1, 2, 12))), model)
    solver = open_engine(engine, Job(model, study, [MEAN], study.observed, derivatives=True))
    start = np.concatenate([[0.1, -0.2], parameter_vector(model)])
    weights = np.arange(len(parameter_symbols(model)), len(start) - 2)

    def jets(point, order):
        found = solver.solve(np.zeros(1, np.int64), point[2:], point[None, :2], order, weights)
        return found.jets[:, 0, :, : 3 + len(weights)]

    second, moving = jets(start, 2), [0, 1, *(2 + weights)]
    for direction in np.random.default_rng(0).normal(size=(3, len(moving))):
        step = np.zeros(len(start))
        step[moving] = direction
        expected = slope(lambda h, step=step: jets(start + h * step, 1)[:, 0, :3], 1e-5)
        assert_near(second[:, 0, 1:] @ direction, expected[:, 0], 1e-7)
        assert_near(second[:, 1:, 1:] @ direction, expected[:, 1:], 1e-7)
    assert_allclose(jets(start, 1)[:, 0], second[:, 0], atol=1e-12)


@pytest.fixture(scope="module")
def latent():
    """The model, its records, and its predictions by SciPy alone."""
    model, times = with_weights(LATENT), [0.5, 2, 5]

    def rates(_, y):
        up, other = (np.subtract(*as_the_manual_says(model, k, [y, 0 * y])) for k in (0, 1))
        return [-0.3 * y[0], up - y[1], other]

    y = solve_ivp(rates, (0, 5), [3.0, 0, 0], t_eval=times, rtol=1e-11, atol=1e-12).y
    return model, columns([dose(0, 3), *samples(*times)]), y[1] + 2 * y[2], rates


def test_several_outputs_drive_latent_states(latent):
    model, records, expected, _ = latent
    assert [network.name for network in model.networks] == ["UP", "c_1"]
    assert_allclose(predicted(model, records), expected, rtol=1e-4)
    assert print_file(parse_file(model.text)) == model.text


@pytest.mark.parametrize("target", ["scipy", "torch"])
def test_the_exports_have_both(latent, target):
    model, records, expected, _ = latent
    module = exported(model, to=target)
    if target == "scipy":
        assert_allclose(module["predict"](records)[1:], expected, rtol=1e-6)
        return
    held = module["Model"]()
    found = held.predict(records)[1:]
    assert_allclose(found.detach(), expected, rtol=1e-6)
    found.sum().backward()
    assert all(weights.grad.any() for weights in held.parameters())
    assert sum(w.numel() for w in held.parameters()) == sum(n.size for n in model.networks)


def test_the_bare_export_has_both(latent):
    import torch

    model, *_, rates = latent
    y = torch.tensor([2.0, 0.3, -0.4], dtype=torch.float64)
    found = exported(model, to="torch", bare=True)["Model"]()(0.0, y)
    assert_allclose(found.detach(), rates(0, y.numpy()), rtol=1e-12)


def test_an_infusion_is_averaged_over_two_layers_and_their_sign_holds():
    text = """
        $COMPARTMENTS a
        $DOSE a NOBOLUS
        $DES DADT(a) = DOSE(a)*NN(TAD, hidden = (4, 3), act = tanh, positive)
        $ERROR Y = a
    """
    model = with_weights(text, sign=1, averages_infusions=True)
    ages = np.linspace(0, 3, 3001)
    rate = as_the_manual_says(model, 0, ages[:, None]) + model.networks[0].weights.values[-1]
    entered = np.cumsum(np.maximum(rate[1:] + rate[:-1], 0)) / 2000
    assert entered[-1] > 0
    rows = columns([dose(0, 10, RATE=5), *samples(3)])
    assert_allclose(predicted(model, rows), 10 * entered[1000:].mean(), rtol=2e-3)


def test_distill_sees_a_statement_for_each_output():
    text = "$INPUT W\n$ERROR\n  A = 0\n  B = 0\n  IF (W > 1) A, B = NN(W)  ; why\n  Y = A + B"
    written = print_file(outline(pkdsl.parse(text)))
    assert "A = _A_network_  ; why\n    B = _B_network_\n  END IF" in written


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A, B = 2*NN(W)", "only a network can give several values"),
        ("A, B = NN(NN(W))", "cannot have another written inside it"),
        ("A, B = NN(W, B)", "B is also an input"),
        ("A, B, a = NN(W)", "a is also an earlier output"),
        ("A, B = NN(W, hidden = (2, 2, 2))", "one hidden layer or two"),
        ("A, B = NN(W, hidden = (2, 0.5))", "hidden must be a whole number"),
        ("A, B = NN(W, hidden = (600, 600))", "at most 1,000 hidden units"),
        ("A, B = NN(W, neg, hidden = (2, 2))", "a neg network cannot have two layers"),
        ("A, B = NN(W, act = (2, 2))", "is not an activation"),
        ("A, B = NN(WW)", "WW is not defined"),
    ],
)
def test_each_mistake_is_told_once(line, message):
    with pytest.raises(pkdsl.ModelError, match=message) as raised:
        pkdsl.parse(f"$INPUT W\n$ERROR\n  {line}\n  Y = A + B")
    assert str(raised.value).count("error:") == 1


def test_weights_of_other_layers_are_refused(latent):
    with pytest.raises(pkdsl.ModelError, match=r"HIDDEN = \(3, 2\), but now has \(2, 3\)"):
        pkdsl.parse(latent[0].text.replace("hidden = (3, 2)", "hidden = (2, 3)"))
