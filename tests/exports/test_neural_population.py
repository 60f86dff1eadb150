"""The torch module of the library's neural population is short, and loses nothing by it."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from solving import Solved, columns, dose, samples
from torch.overrides import TorchFunctionMode

import pkdsl

DOSING = [
    dose(0, 20, SS=1, II=8, CMT=2),
    *samples(1),
    dose(2, 50, RATE=25, ADDL=1, II=3, CMT=2),
    dose(3, 20, DUR=1.5),
    *samples(6),
    {"TIME": 7, "EVID": 2, "CMT": -2},
    {"TIME": 7.5, "EVID": 2, "CMT": 2},
    *samples(8),
    dose(0, 40, EVID=4),
    *samples(2),
]


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    folder = pkdsl.examples("neural_population", out=tmp_path_factory.mktemp("neural") / "example")
    return pkdsl.fit(folder / "model.pkm", folder / "data.csv", cov=False)


def test_both_modules_are_short(fit, exported):
    assert len(exported(fit.model, "torch").SOURCE.splitlines()) <= 1800
    assert len(pkdsl.export(fit, to="torch", bare=True).splitlines()) <= 150


def test_it_keeps_the_dosing_rules_and_their_gradients(fit, exported):
    model, records = exported(fit.model, "torch").Model(), columns(DOSING)
    expected = Solved(fit.model.text, DOSING).jets(1)[:, 0]
    found = model.predict(records, tolerance=1e-5, extrapolate=True)[np.equal(records["EVID"], 0)]
    found.sum().backward()
    assert_allclose(found.detach(), expected[:, 0], rtol=1e-4)
    slopes = [model.thetas[name].grad for name in ("KA", "TVV")]
    assert_allclose(slopes, expected[:, 3:].sum(0), rtol=1e-3)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"AMT": 1e4}, "was trained on C"),
        ({"AMT": -1}, "row 1: AMT is -1"),
        ({"AMT": 1, "RATE": -2}, "asks the model for the duration"),
    ],
)
def test_it_keeps_its_checks(fit, exported, record, message):
    with pytest.raises(ValueError, match=message):
        exported(fit.model, "torch").predict(columns([{"TIME": 0} | record, *samples(1)]))


class AsOnAnotherDevice(TorchFunctionMode):
    """Notes the module's calls that would work only with its tensors in the processor's memory.

    A tensor without axes, or an array that serves as an index, may come from there anyway.
    """

    def __init__(self):
        super().__init__()
        self.faults, self.calls = set(), 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name, caller = kwargs or {}, func.__name__, sys._getframe(1)
        result = func(*args, **kwargs)
        while caller.f_code.co_filename.endswith(("torch/overrides.py", "torch/_tensor.py")):
            caller = caller.f_back
        if caller.f_code.co_filename != "exported.py":
            return result
        self.calls += 1
        given = [*args[:1], *args[2:]] if name.endswith("item__") else [*args, *kwargs.values()]
        given = [x for own in given for x in (own if isinstance(own, list | tuple) else [own])]
        if any(isinstance(x, torch.Tensor) for x in given):
            is_wrong = any(isinstance(x, np.ndarray) and x.ndim for x in given)
            is_wrong |= name == "__array__" or (name == "numpy" and not kwargs.get("force"))
        else:
            is_wrong = getattr(result, "ndim", 0) > 0 and kwargs.get("device") is None
        if is_wrong:
            self.faults.add((name, caller.f_code.co_name))
        return result


def test_the_watch_on_devices_sees_each_kind_of_fault():
    code = "x = torch.zeros(2); x.numpy(); np.asarray(x); x[np.arange(1)]; torch.tensor(1.0)"
    with AsOnAnotherDevice() as watch:
        exec(compile(code, "exported.py", "exec"), {"torch": torch, "np": np})
    assert {name for name, _ in watch.faults} >= {"zeros", "numpy", "__array__"}
    assert not {name for name, _ in watch.faults} & {"__getitem__", "tensor"}


def test_every_tensor_is_made_on_the_modules_device(fit, exported):
    model = exported(fit.model, "torch").Model(variances=True)
    records = pd.DataFrame(columns(DOSING[:5])).assign(CENS=[0, 1, 0, 0, 0]).to_dict("list")
    records["AMT"] = torch.tensor(records["AMT"], dtype=torch.float64, requires_grad=True)
    amounts = torch.ones(3, 2)
    with AsOnAnotherDevice() as watch:
        model.log_prob(records, {"ETA_V": 0.1}, tolerance=1e-3)
        model(0.0, amounts)
    assert watch.calls > 1000 and not watch.faults
