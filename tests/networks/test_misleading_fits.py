"""Fits in which a constraint, or the prior, would decide what the data should."""

import importlib
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pkdsl.models.simulate_data import LIBRARY
from scipy.integrate import solve_ivp

import pkdsl
from pkdsl.estimation.networks.absorbed import absorbed_parameters

TIMES = np.array([0.5, 1, 2, 4, 8, 12, 24, 36])


def study(curve, doses):
    random, rows = np.random.default_rng(3), []
    for subject, dose in enumerate(np.repeat(doses, 6)):
        dv = curve(dose, TIMES) * (1 + 0.05 * random.standard_normal(len(TIMES)))
        rows += [(subject, 0, dose, np.nan)]
        rows += [(subject, t, 0, y) for t, y in zip(TIMES, dv, strict=True)]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"])


def one_compartment(rate, before=""):
    return pkdsl.parse(
        f"$COMPARTMENTS central\n$SIGMA P = 0.01\n{before}\n$DES DADT(central) = {rate}\n"
        "$ERROR Y = central*(1 + P)"
    )


BASELINE = "$PK A_0(central) = 10"
ENDOGENOUS = study(lambda dose, t: 50 + (dose - 40) * np.exp(-0.2 * t), [20, 100])
FROM_EMPTY = study(lambda dose, t: 50 + (dose - 50) * np.exp(-0.2 * t), [20, 100])


@pytest.mark.parametrize(
    "rate, before, data, shift",
    [("-NN(central, bias)", BASELINE, ENDOGENOUS, 0), ("-NN(central - 50)", "", FROM_EMPTY, 50)],
)
def test_a_substance_that_the_body_makes_gets_no_sign(rate, before, data, shift):
    fit, amounts = pkdsl.fit(one_compartment(rate, before), data), np.array([35, 50, 90])
    assert "SIGN" not in fit.model.text and not fit.warnings
    assert_allclose(fit.network("central_1", amounts - shift).output, [-3, 0, 8], atol=1.5)


@pytest.mark.parametrize("rate, sign", [("-NN(central)", "positive"), ("NN(central)", "negative")])
def test_an_inferred_sign_that_the_data_contradict_is_reported(rate, sign):
    fit = pkdsl.fit(one_compartment(rate), FROM_EMPTY)
    assert any(f"central_1 is {sign}" in w and "add `signed`" in w for w in fit.warnings)
    band = fit.network("central_1", np.linspace(-50, 150, 201))
    assert (band.lower <= band.output).all() and (band.output <= band.upper).all()


@cache
def falling_effect(option):
    random, rows = np.random.default_rng(0), []
    for subject, dose in enumerate(np.repeat([5, 20, 60], 6)):
        levels = dose * 23 * (np.exp(-0.15 * TIMES) - np.exp(-1.2 * TIMES))
        dv = 150 * np.exp(0.1 * random.standard_normal()) - 60 * levels / (80 + levels)
        dv += 4 * random.standard_normal(len(TIMES))
        rows += [(subject, 0, dose, np.nan)]
        rows += [(subject, t, 0, y) for t, y in zip(TIMES, dv, strict=True)]
    data = pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"])
    text = f"""
    $COMPARTMENTS gut, central
    $THETA BASE = (0, 100)
    $OMEGA ETA = 0.05
    $SIGMA ADD = 50
    $DES
      DADT(gut) = -1.2*gut
      DADT(central) = 1.2*gut - 0.15*central
    $ERROR
      EFFECT = NN(20*central, {option})
      Y = BASE*EXP(ETA) + EFFECT + ADD
    """
    return pkdsl.fit(pkdsl.parse(text), data), data


@pytest.mark.parametrize("option", ["increasing", "positive"])
def test_an_option_that_the_data_contradict_is_reported(option):
    (warning,) = falling_effect(option)[0].warnings
    assert f"EFFECT is {option}" in warning and f"remove `{option}`" in warning


def test_a_true_shape_raises_no_alarm():
    assert not falling_effect("decreasing")[0].warnings


@pytest.mark.parametrize("option", ["increasing", "positive", "decreasing"])
def test_a_refit_that_rests_on_constraints_ends_where_it_began(option):
    fit, data = falling_effect(option)
    assert pkdsl.fit(fit.model, data).ofv < fit.ofv + 1


def test_a_theta_that_does_what_the_network_does_has_no_standard_error():
    model = one_compartment("-NN(central, bias) - K*central", f"$THETA K = (0, 0.1)\n{BASELINE}")
    fit = pkdsl.fit(model, ENDOGENOUS)
    assert any("cannot tell K apart" in w for w in fit.warnings)
    assert list(fit.parameters.index[fit.parameters.se.isna()]) == ["K"]
    regimen = {"dose": 40, "times": [2], "typical": True, "replicates": 30, "seed": 1}
    drawn = pkdsl.simulate(fit, uncertainty=True, **regimen).query("TIME == 2").PRED
    assert 0 < drawn.std() < 0.03 * drawn.mean()


@cache
def infused():
    folder = LIBRARY / "neural_infusion"
    return pkdsl.fit(folder / "model.pkm", folder / "data.csv")


@pytest.mark.parametrize("target, bare", [("scipy", False), ("torch", False), ("torch", True)])
def test_exported_rates_average_a_dose_over_its_duration(target, bare):
    module, doses = {"__name__": "exported"}, [(0.0, 20.0, "central", 2.0)]
    exec(pkdsl.export(infused(), to=target, bare=bare), module)
    torch = pytest.importorskip("torch")
    model = module["Model"](doses=doses) if target == "torch" else None

    def rates(t, y):
        own = model(t, torch.tensor(y)).detach() if model else module["rhs"](t, y, doses=doses)
        return np.asarray(own) + 10 * (t < 2)

    times = [0.5, 1, 2, 3]
    amounts = solve_ivp(rates, (0, 3), [0.0], t_eval=times, rtol=1e-4).y[0]
    expected = pkdsl.simulate(infused(), dose=20, duration=2, times=times, typical=True)
    volume = infused().parameters.estimate["V"]
    assert_allclose(amounts / volume, expected.PRED[expected.TIME > 0], rtol=0.01)
    assert not infused().warnings


VARYING = "$INPUT WT\n$THETA TVKM = (0, 5)\n$OMEGA H = 0.1\n$PK KM = TVKM*EXP(H)"


@pytest.mark.parametrize(
    "rate, absorbed",
    [
        ("-NN(central, H)", {"H"}),
        ("-NN(central, KM)", {"H", "TVKM"}),
        ("-NN(central, KM)*EXP(H)", {"TVKM"}),
        ("-NN(central/KM)", set()),
        ("-NN(central, WT*KM)", set()),
    ],
)
def test_a_network_absorbs_what_only_shifts_or_stretches_a_random_input(rate, absorbed):
    assert {s.name for s in absorbed_parameters(one_compartment(rate, VARYING))} == absorbed


def test_the_variance_of_an_eta_that_only_a_network_reads_has_no_standard_error():
    rates = iter(0.1 * np.exp(np.tile(np.linspace(-0.4, 0.4, 6), 2)))
    data = study(lambda dose, t: dose * np.exp(-next(rates) * t), [20, 100])
    fit = pkdsl.fit(one_compartment("-NN(central, H)", "$OMEGA H = 0.1"), data)
    assert any("cannot tell H apart" in w for w in fit.warnings)
    assert list(fit.parameters.index[fit.parameters.se.isna()]) == ["H"]


@pytest.mark.parametrize("number", [7, 34])
def test_an_absorbed_fraction_is_kept_where_two_rates_happen_to_be_equal(number, monkeypatch):
    """The curvature then says that it is unknown. In these units it is 20 and 1,000."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cases = importlib.import_module("network_cases")
    case = cases.generated(number)
    assert cases.error(pkdsl.fit(case.model, case.data, cov=False).model, case.truth) < 0.04


@pytest.mark.parametrize("volume, clearance", [(20, 2), (200, 30)])
def test_an_absorbed_fraction_that_the_data_cannot_tell_is_held_at_one(volume, clearance):
    model = pkdsl.parse(
        "$COMPARTMENTS central\n$DOSE central NOBOLUS\n$SIGMA P = 0.01\n"
        f"$THETA\n V = (0, {volume})\n CL = (0, {clearance})\n"
        "$DES DADT(central) = DOSE(central)*NN(t, neg) - CL/V*central\n"
        "$ERROR Y = central/V*(1 + P)"
    )
    oral = study(lambda dose, t: 0.6 * dose / 50 / 0.9 * (np.exp(-0.1 * t) - np.exp(-t)), [50, 200])
    assert pkdsl.fit(model, oral).parameters.estimate["CL"] == pytest.approx(5 / 0.6, rel=0.06)
