"""Signs, monotony and the limits on the drug that networks move."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import minimize

import pkdsl
from pkdsl.engines.networks.shapes import shortest_step

ELIMINATION = """
$COMPARTMENTS central
$SIGMA E = 0.01
$DES DADT(central) = {}
$ERROR LOG(Y) = LOG(central) + E
"""
TIMES = np.array([0.5, 1, 2, 4, 6, 9, 12])


def study(curve, doses, seed=0):
    random, table = np.random.default_rng(seed), []
    for subject, dose in enumerate(np.repeat(doses, 4)):
        dv = curve(dose, TIMES) * np.exp(0.03 * random.standard_normal(len(TIMES)))
        table.append({"ID": subject, "TIME": 0, "AMT": dose, "DV": np.nan})
        table += [
            {"ID": subject, "TIME": t, "AMT": 0, "DV": y} for t, y in zip(TIMES, dv, strict=True)
        ]
    return pd.DataFrame(table)


GROWING = study(lambda dose, t: dose * np.exp((0.03 if dose > 50 else -0.2) * t), [5, 20, 100])


@pytest.mark.parametrize("rate, sign", [("-NN(central)", 1), ("NN(central)", -1)])
def test_the_only_way_out_makes_no_drug_even_where_the_data_would(rate, sign):
    fit = pkdsl.fit(pkdsl.parse(ELIMINATION.format(rate)), GROWING)
    found = fit.network("central_1", np.linspace(0, 1000, 2001))
    assert fit.converged and (sign * found[["output", "lower", "upper"]] >= 0).all(axis=None)
    assert sign * found.output[20] == pytest.approx(2, rel=0.15)
    again = pkdsl.fit(pkdsl.parse(fit.model.text), GROWING, maxeval=0)
    assert again.ofv == pytest.approx(fit.ofv, abs=0.01)
    regimen = {"dose": 100, "times": TIMES, "typical": True, "extrapolate": True}
    drawn = pkdsl.simulate(fit, uncertainty=True, replicates=20, seed=1, **regimen)
    assert drawn.PRED.max() <= 100 * (1 + 1e-6)
    others = [pkdsl.simulate(fit, engine=e, **regimen).PRED for e in ("scipy", "torch")]
    assert_allclose(others, [pkdsl.simulate(fit, **regimen).PRED] * 2, rtol=1e-4)


def test_signed_lifts_it():
    fit = pkdsl.fit(pkdsl.parse(ELIMINATION.format("-NN(central, signed)")), GROWING)
    assert fit.network("central_1", [115]).output[0] == pytest.approx(-0.03 * 115, rel=0.2)


@pytest.mark.parametrize(
    "rate, said",
    [
        ("-NN(central)", "central_1 is positive: it is the only way out of central"),
        ("-NN(t, bias)*central", "central_1 is positive"),
        ("-NN(central) - DOSE(central)*NN(t, neg)", "drug in central stays non-negative"),
        ("-NN(central, signed)", None),
        ("-0.1*central - NN(central)", None),
        ("-0.1*central*EXP(NN(t))", None),
    ],
)
def test_check_prints_what_is_inferred(rate, said):
    printed = repr(pkdsl.check(pkdsl.parse(ELIMINATION.format(rate))))
    assert said in printed if said else " is positive" not in printed


def test_a_state_that_is_not_drug_keeps_either_sign():
    text = ELIMINATION.format("-central\nDADT(R) = EXP(-central) - NN(R)").replace(
        "S central", "S central, R"
    )
    assert not pkdsl.check(pkdsl.parse(text), GROWING).inferred


@pytest.mark.parametrize("least", [1.2, 2])
def test_no_more_than_the_dose_enters_where_a_volume_is_estimated(least):
    """The true volume is 1, so its bound would ask for so many doses."""
    text = f"""
    $COMPARTMENTS central
    $DOSE central NOBOLUS
    $THETA V = ({least}, 3), K = (0, 0.1)
    $SIGMA E = 0.01
    $DES DADT(central) = DOSE(central)*NN(t, neg) - K*central
    $ERROR LOG(Y) = LOG(central/V) + E
    """
    data = study(lambda dose, t: dose * (np.exp(-0.2 * t) - np.exp(-t)) / 0.8, [5, 20])
    ages = np.linspace(0, 40**0.25, 8001) ** 4
    fit = pkdsl.fit(pkdsl.parse(text), data)
    rates, left = fit.network("central_1", ages).output, np.exp(-fit.parameters.estimate.K * ages)
    assert 0.99 < cumulative_trapezoid(rates, ages).max() < 1.005
    assert (left[1:] * cumulative_trapezoid(rates / left, ages))[ages[1:] < 12].min() > -1e-3


def test_amounts_stay_non_negative_between_samples():
    """With an additive error, nothing in the data keeps the curve above zero."""
    text = ELIMINATION.format("-NN(central) - DOSE(central)*NN(t, neg)")
    text = text.replace("LOG(Y) = LOG(central)", "Y = central")
    data = study(lambda dose, t: dose * (np.exp(-t) - 0.05 * np.exp(-((t - 6) ** 2) / 8)), [5, 20])
    fit = pkdsl.fit(pkdsl.parse(text), data)
    found = pkdsl.simulate(fit, dose=20, times=np.linspace(0, 12, 241), typical=True).PRED
    assert data.DV.min() < -0.9 and found.min() > -0.02


def regression(option, dv, **columns):
    text = (
        f"$INPUT {', '.join(columns)}\n$THETA B = 0\n$SIGMA E = 1\n$ERROR Y = B + NN({option}) + E"
    )
    noise = 0.1 * np.random.default_rng(0).standard_normal(len(dv))
    return pkdsl.fit(pkdsl.parse(text), {"ID": range(len(dv)), "DV": dv + noise, **columns})


@pytest.mark.parametrize("word, sign", [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_network_levels_off_where_the_data_turn(word, sign):
    x = np.linspace(0, 2.4, 150)
    fit = regression(f"X, {word}", sign * np.sin(x), X=x)
    output = sign * fit.network("Y_1", np.linspace(-1, 6, 3001)).output
    assert fit.converged and np.diff(output).min() > -1e-9
    assert output[643] - output[429] == pytest.approx(np.sin(0.5), abs=0.15)
    options = {"typical": True, "uncertainty": True, "replicates": 10, "seed": 1}
    drawn = pkdsl.simulate(fit, {"ID": range(150), "X": x}, **options).PRED.to_numpy()
    assert np.diff(sign * drawn.reshape(10, -1)).min() > -1e-7


def test_of_two_inputs_only_the_first_is_monotone():
    x, z = np.random.default_rng(1).uniform(0, 3, (2, 200))
    fit = regression("X, Z, increasing", np.sin(x) + np.sin(z), X=x, Z=z)
    grid = np.stack(np.meshgrid(*[np.linspace(0.1, 2.9, 30)] * 2, indexing="ij"), -1)
    output = fit.network("Y_1", grid).output.to_numpy().reshape(30, 30)
    assert np.diff(output, axis=0).min() > -1e-3 and np.diff(output, axis=1).min() < -0.03


def test_a_positive_network_of_a_covariate_is_not_anchored():
    x = np.linspace(-2, 2, 100)
    text = "$INPUT X\n$SIGMA E = 1\n$ERROR Y = NN(X, positive) + E"
    dv = x + 1 + 0.1 * np.random.default_rng(0).standard_normal(100)
    fit = pkdsl.fit(pkdsl.parse(text), {"ID": range(100), "X": x, "DV": dv})
    assert_allclose(fit.network("Y_1", [-1.8, 0, 1.5]).output, [0, 1, 2.5], atol=0.15)
    with pytest.raises(pkdsl.ModelError, match="increasing or decreasing of Y_1 has changed"):
        pkdsl.parse(fit.model.text.replace("positive)", "positive, increasing)"))


@pytest.mark.parametrize("options", ["positive, signed", "increasing, decreasing"])
def test_options_that_contradict_each_other_are_refused(options):
    with pytest.raises(pkdsl.ModelError, match="cannot be both"):
        pkdsl.parse(ELIMINATION.format(f"-NN(central, {options})"))


def test_a_variable_may_have_the_name_of_a_shape():
    model = pkdsl.parse("$INPUT X, POSITIVE\n$SIGMA E = 1\n$ERROR Y = NN(X, POSITIVE) + E")
    assert len(model.networks[0].inputs) == 2 and not model.networks[0].positive


@pytest.mark.parametrize("seed", range(3))
def test_the_shortest_step_is_that_of_a_general_solver(seed):
    random = np.random.default_rng(seed)
    rows = random.standard_normal((40, 5))
    levels = random.uniform(0, 1, 40) - rows @ random.standard_normal(5)
    held = {"type": "ineq", "fun": lambda x: levels + rows @ x}
    expected = minimize(lambda x: x @ x, np.zeros(5), method="SLSQP", constraints=held, tol=1e-12)
    assert_allclose(shortest_step(rows, levels)[0], expected.x, atol=1e-5)
