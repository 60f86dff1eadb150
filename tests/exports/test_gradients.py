"""Autograd through the torch module, and the SciPy module's sensitivities."""

import numpy as np
import pytest
import torch
from hard_models import CASES
from numpy.testing import assert_allclose
from solving import assert_near, columns


@pytest.mark.parametrize("name", CASES)
def test_autograd_equals_the_sensitivity_equations(exported, name):
    text, records = CASES[name][0], columns(CASES[name][1])
    options = {"etas": {"E1": 0.1}, "extrapolate": True, "tolerance": 1e-7}
    scipy, model = exported(text, "scipy"), exported(text, "torch").Model()
    predictions, shares = model.predict(records, **options), np.cos(records["TIME"]) + 2
    (predictions * torch.tensor(shares)).sum().backward()
    assert_near(predictions.detach(), scipy.predict(records, **options), 1e-6)

    found = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
    expected = [shares @ slopes for slopes in scipy.sensitivities(records, **options).values()]
    assert_near(torch.cat([g.ravel() for g in found]), np.hstack(expected), 1e-5)


def test_a_system_at_rest_has_its_gradient(exported):
    text = """
        $COMPARTMENTS response
        $THETA EFFECT = 0
        $PK A_0(response) = 5
        $DES DADT(response) = 10*(1 + EFFECT) - 2*response
        $ERROR Y = response"""
    records, model = {"TIME": [0, 1, 30]}, exported(text, "torch").Model()
    model.predict(records).sum().backward()
    expected = 5 * (1 - np.exp([0, -2, -60]))
    assert_allclose(model.thetas["EFFECT"].grad, expected.sum(), rtol=1e-6)
    assert_allclose(exported(text, "scipy").sensitivities(records)["EFFECT"], expected, rtol=1e-6)


def test_a_prediction_that_is_left_out_spoils_no_gradient(exported):
    text = "$COMPARTMENTS a\n$THETA V = 4\n$DES DADT(a) = -a\n$ERROR Y = LOG(a/V)"
    model = exported(text, "torch").Model()
    model.predict({"TIME": [0, 1, 2], "AMT": [0, 9, 0], "EVID": [0, 1, 0]})[2].backward()
    assert_allclose(model.thetas["V"].grad, -1 / 4)
