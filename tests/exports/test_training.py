"""The torch export as a part of a user's own program."""

import copy
import pickle
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from hard_models import CASES, trained
from numpy.testing import assert_allclose
from scipy import stats

import pkdsl

NEURAL = trained("""
$COMPARTMENTS a
$THETA K = 1
$OMEGA ETA = 0.1
$SIGMA E = 1
$DES
  OUT = NN(a, hidden = 3)
  DADT(a) = -K*EXP(ETA)*OUT
$ERROR Y = a + E
""")
BOLUS = {"TIME": [0, 1, 2], "AMT": [10, 0, 0]}
LINEAR = "$COMPARTMENTS a\n$THETA K = 0.2\n$DES DADT(a) = -K*a\n$ERROR Y = a"


def loaded(source, monkeypatch):
    module = ModuleType("exported")
    monkeypatch.setitem(sys.modules, "exported", module)
    exec(compile(source, "exported.py", "exec"), vars(module))
    return module


@pytest.mark.parametrize("bare", [False, True])
def test_it_is_an_ordinary_module(monkeypatch, bare):
    module = loaded(pkdsl.export(pkdsl.parse(NEURAL), to="torch", bare=bare), monkeypatch)
    outer = torch.nn.ModuleDict({"model": module.Model(), "head": torch.nn.Linear(1, 1)}).double()
    y, optimizer = torch.tensor([[3.0], [5.0]]).double(), torch.optim.SGD(outer.parameters(), 0.1)
    before = outer["model"](0.0, y)
    outer["head"](before).sum().backward()
    optimizer.step()
    after, fresh = outer["model"](0.0, y), module.Model()
    assert not after.equal(before)
    fresh.load_state_dict(outer["model"].state_dict())
    for twin in fresh, copy.deepcopy(outer)["model"], pickle.loads(pickle.dumps(outer))["model"]:
        assert twin(0.0, y).equal(after)
    single = outer.float()["model"](0.0, y.float())
    assert single.dtype == torch.float32
    assert_allclose(single.detach(), after.detach(), rtol=1e-5)
    assert bare or outer["model"].predict(BOLUS).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_module_is_a_network_up_to_steady_state(exported, dtype):
    model, line = exported(NEURAL, "torch").Model(), torch.nn.Linear(1, 1, dtype=dtype)
    torch.nn.init.constant_(line.weight, 0.5)  # with the output scale, a rate constant of 0.25
    model.networks["OUT"] = line
    model.thetas.requires_grad_(False)
    records = {"TIME": [0, 4], "AMT": [10, 0], "SS": [1, 0], "II": [4, 0]}
    trough = model.predict(records)[1]
    trough.backward()
    assert_allclose(trough.item(), 10 / np.expm1(1), rtol=1e-6)
    assert_allclose(line.weight.grad.item(), -20 * np.e / np.expm1(1) ** 2, rtol=1e-5)
    with torch.inference_mode():
        assert_allclose(model.predict(records)[1], trough.item(), rtol=1e-6)


def test_thetas_by_subject(exported):
    records = {"ID": [1, 1, 2, 2], "TIME": [0, 2] * 2, "AMT": [10, 0] * 2}
    rates, model = torch.tensor([0.1, 0.7], requires_grad=True), exported(LINEAR, "torch").Model()
    model.predict(records, parameters={"k": rates}).sum().backward()
    expected = 10 * np.exp([-0.2, -1.4])
    assert_allclose(rates.grad, -2 * expected, rtol=1e-6)
    assert_allclose(exported(LINEAR, "scipy").predict(records, {"K": [0.1, 0.7]})[1::2], expected)
    assert_allclose(model(0, torch.ones(2, 1), {"K": rates}).detach(), [[-0.1], [-0.7]])
    with pytest.raises(ValueError, match="K needs one value, or one for each of 2"):
        model.predict(records, parameters={"K": [1, 2, 3]})


@pytest.mark.parametrize(
    "dosing",
    [{}, {"RATE": 4}, {"DUR": 2}, {"ADDL": 2, "II": 1.1}, {"SS": 1, "II": 4, "RATE": 5}],
)
def test_derivatives_by_doses(exported, dosing):
    text = LINEAR.replace("-K*a", "-K*a - a/(5 + a)").replace("$DES", "$DOSE a F = 4*K\n$DES")
    records = {"ID": [1, 1, 2, 2], "TIME": [0, 3] * 2} | {n: [v, 0] * 2 for n, v in dosing.items()}
    amounts, scipy = np.array([10.0, 0, 7, 0]), exported(text, "scipy").predict
    doses = torch.tensor(amounts, requires_grad=True)
    exported(text, "torch").predict(records | {"AMT": doses})[1::2].sum().backward()
    up, down = (scipy(records | {"AMT": amounts + h * (amounts > 0)}) for h in (1e-3, -1e-3))
    assert_allclose(doses.grad[::2], (up - down)[1::2] / 2e-3, rtol=1e-5)


def test_a_gradient_that_would_be_lost_is_refused(exported):
    times = torch.tensor([0.0, 1, 2], requires_grad=True)
    with pytest.raises(ValueError, match="TIME needs .detach"):
        exported(LINEAR, "torch").predict(BOLUS | {"TIME": times})


MIXED = """
$INPUT OCC, TYPE
$THETA MU = 2
$OMEGA BLOCK
  A = 0.4
  B = -0.1, 0.2
$OMEGA PER OCC KAPPA = 0.3
$SIGMA E = 0.25
$ERROR
  F = MU + A + B*TIME + KAPPA
  IF (TYPE == 1) Y = F*(1 + E)
  IF (TYPE == 2) LOG(Y) = F + E
  IF (TYPE == 3) LOGLIKELIHOOD = -(DV - F)**2
"""


def test_log_prob_against_scipy(exported):
    records = {
        "ID": [1, 1, 1, 1, 2, 2, 2, 2],
        "TIME": [0, 1, 2, 3] * 2,
        "OCC": [1, 1, 2, 2, 1, 1, 1, 1],
        "TYPE": [1, 2, 3, 1, 1, 2, 1, 2],
        "DV": [2.5, 6, 1, ".", 1, 9, 3, 4],
        "CENS": [0, 0, 0, 0, 1, -1, 1, 1],
        "LIMIT": [None] * 6 + [0.5, 0],
    }
    a, b, kappa = np.array([0.1, -0.2]), np.array([0.05, 0.1]), np.array([[0.3, -0.1], [0.2, 9]])
    f = 2 + a.repeat(4) + b.repeat(4) * records["TIME"] + [0.3, 0.3, -0.1, -0.1, *[0.2] * 4]
    plain, logged = stats.norm(f, f / 2), stats.lognorm(0.5, scale=np.exp(f))
    first = plain.logpdf(2.5)[0] + logged.logpdf(6)[1] - (1 - f[2]) ** 2
    second = plain.logcdf(1)[4] + logged.logsf(9)[5] + logged.logcdf(4)[7]
    second += np.log((plain.cdf(3) - plain.cdf(0.5)) / plain.sf(0.5))[6]
    etas = stats.multivariate_normal([0, 0], [[0.4, -0.1], [-0.1, 0.2]]).logpdf(np.c_[a, b])
    etas += (stats.norm(0, 0.3**0.5).logpdf(kappa) * [[1, 1], [1, 0]]).sum(1)
    model = exported(MIXED, "torch").Model(variances=True)
    found = model.log_prob(records, {"B": b, "A": a, "KAPPA": kappa})
    assert_allclose(found.detach(), etas + [first, second], rtol=1e-9)
    found.sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())


def test_log_prob_of_a_family(exported):
    model = exported("$THETA M = 3\n$ERROR Y ~ POISSON(M)", "torch").Model()
    found = model.log_prob({"TIME": [0, 1, 2], "DV": [0, None, 5]})
    found.backward()
    assert_allclose(found.item(), stats.poisson(3).logpmf([0, 5]).sum())
    assert_allclose(model.thetas["M"].grad, 5 / 3 - 2)


def test_the_variances_train_to_their_closed_form(exported):
    text = "$OMEGA BLOCK\nA = 1\nB = 0.1, 1\n$SIGMA E = 1\n$ERROR Y = A + B + E"
    a, b, error = np.array([[2, 0, 0], [-1, 1, 0], [0, 0, 0.5]]) @ stats.norm.rvs(
        size=(3, 30), random_state=1
    )
    records = pd.DataFrame({"ID": range(30), "TIME": 0, "DV": a + b + error})
    model = exported(text, "torch").Model(variances=True)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = -model.log_prob(records, {"A": a, "B": b}).mean()
        value.backward()
        return value

    optimizer.step(loss)
    found = {name: value.item() for name, value in model.variances().items()}
    expected = {"A": a @ a / 30, "B,A": a @ b / 30, "B": b @ b / 30, "E": error @ error / 30}
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_the_bare_and_the_full_module_have_scipys_equations(exported, monkeypatch, name):
    text = CASES[name][0]
    scipy, subject = (
        exported(text, "scipy"),
        {"etas": {"E1": 0.1}, "doses": [(0, 9, "a"), (4, 5, "a")]},
    )
    bare = loaded(pkdsl.export(pkdsl.parse(text), to="torch", bare=True), monkeypatch)
    y = np.array([[50.0, 41, 3], [20, 2, 1]])[:, : len(scipy.COMPARTMENTS)]
    for model in bare.Model(**subject), exported(text, "torch").Model(**subject):
        for t in 1.3, 5.1:
            rates = model(t, torch.tensor(y))
            assert_allclose(rates.detach(), [scipy.rhs(t, row, **subject) for row in y], rtol=1e-9)
            rates.sum().backward()
        assert all(p.grad is None or p.grad.isfinite().all() for p in model.parameters())


def test_the_bare_module_has_covariates_a_baseline_and_an_output(monkeypatch):
    text = """
        $INPUT SEX, tensor
        $COMPARTMENTS self
        $THETA keys = 2
        $PK
          A_0(self) = keys*tensor
          IF (SEX == "F") A_0(self) = 1
        $DES DADT(self) = -self
        $ERROR LOG(Y) = LOG(self/keys)"""
    bare = loaded(pkdsl.export(pkdsl.parse(text), to="torch", bare=True), monkeypatch)
    model = bare.Model(covariates={"SEX": ["F", "M"], "tensor": 3})
    start = model.initial(torch.ones(2, 1).double())
    assert model.output(0, start).tolist() == pytest.approx([1, 3.5])
    with pytest.raises(ValueError, match="give it among the covariates"):
        bare.Model().initial(start)
