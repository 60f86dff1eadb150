"""`predict` and its relatives, against closed forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from hard_models import trained
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from solving import Solved, columns, dose, samples
from torchdiffeq import odeint

import pkdsl
from pkdsl.data import read_study

IV = """
$INPUT WT = "Body weight", SEX, FLAG, OCC LOCF
$IGNORE FLAG > 0 AND EVID == 0
$COMPARTMENTS central
$THETA
  TVK = 0.1
  V = 10 FIX
$OMEGA ETA = 0.09
$OMEGA PER OCC KAPPA = 0.04
$SIGMA ERR = 0.01
$PK
  K = TVK*EXP(ETA + KAPPA)
  IF (SEX == "F") K = 2*K
  IF (WT > 100) K = K/2
$DES DADT(central) = -K*central
$ERROR LOG(Y) = LOG(central/V) + ERR
"""


def records(**changes):
    return {
        "id": ["A", "A", "A", "B", "B"],
        "Time": [0, 2, 5, 0, 4],
        "AMT": [100, None, ".", 50, np.nan],
        "body  WEIGHT": [70, np.nan, 70, 120, 120],
        "SEX": ["F", "F", "F", "M", "M"],
        "OCC": ["fed", "fasted", "fasted", "fed", "fed"],
    } | changes


TYPICAL = np.array([10, 10 * np.exp(-0.4), 10 * np.exp(-1), 5, 5 * np.exp(-0.2)])


def test_renames_texts_and_gaps(exported, target):
    predict = exported(IV, target).predict
    assert_allclose(predict(records()), TYPICAL, rtol=1e-7)
    assert_allclose(predict(pd.DataFrame(records())), TYPICAL, rtol=1e-7)


def test_an_ignored_record_keeps_its_place(exported, target):
    found = exported(IV, target).predict(records(FLAG=[None, 1, 0, 1, 0]))
    assert_allclose(found, TYPICAL * [1, np.nan, 1, 1, 1], rtol=1e-7)


def test_parameters_and_etas(exported, target):
    etas = {"eta": np.log([1, 4]), "KAPPA": np.log([[1, 3], [1, 1]])}
    found = exported(IV, target).predict(records(), {"tvk": 0.05}, etas)
    assert_allclose(found, [10, 10, 10, 5, 5] * np.exp([0, -0.2, -1.1, 0, -0.4]), rtol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([records(), {"TVCL": 1}], "'TVCL' is not a name.*TVK"),
        ([records(), None, {"ETA": [0, 0, 0]}], "each of the 2 subjects"),
        ([records(), {"TVK": np.nan}], "row 1: this subject cannot be solved"),
        ([records(Time=[0, 5, 2, 0, 4], FLAG=[0] * 5)], "row 3: TIME goes back"),
        ([records(Time=[0, 1, "2:30", 0, 4], FLAG=[0, 1, 0, 0, 0])], "row 3: TIME is not a number"),
        ([records(Time=[0, 2])], "one length"),
        ([records(FLAG=[0, None, 0, 0, 0])], "row 2: FLAG is missing"),
        ([records(SEX=list("fffMM"))], "only in case"),
        ([records(**{"body  WEIGHT": [70, 70, 70, None, None]})], "row 5.*Body weight is missing"),
        ([records(**{"body  WEIGHT": [70, 70, 71, 70, 70]})], "row 3: WT changes"),
        ([{"TIME": [0, 1], "AMT": [1, 0]}], "reads the column 'Body weight'"),
    ],
)
def test_bad_input_is_named(exported, arguments, message):
    with pytest.raises(ValueError, match=message):
        exported(IV, "scipy").predict(*arguments)


def test_sensitivities(exported):
    found = exported(IV, "scipy").sensitivities(records())
    assert list(found) == ["TVK", "V"]
    assert_allclose(found["TVK"], -TYPICAL * [0, 4, 10, 0, 2], rtol=1e-6)
    assert_allclose(found["V"], -TYPICAL / 10, rtol=1e-6)


def test_simulate_draws_from_the_model(exported):
    module = exported(
        "$OMEGA BLOCK\nA = 4\nB = -1, 1\n$SIGMA E = 0.25\n$ERROR Y = 5 + A + B*TIME + E",
        "scipy",
    )
    design = {"ID": np.arange(3000).repeat(2), "TIME": [0, 1] * 3000}
    drawn = module.simulate(design, seed=1)
    assert_allclose(drawn.mean(), 5, atol=0.15)
    assert_allclose(np.cov(drawn.reshape(-1, 2).T), [[4.25, 3], [3, 3.25]], rtol=0.1)
    assert module.simulate({"TIME": [1]}, 2) == module.simulate({"TIME": [1]}, 2)


def test_the_right_hand_side_serves_a_solver(exported):
    covariates, module = {"WT": 70, "SEX": "F"}, exported(IV, "scipy")
    subject = None, None, covariates
    solution = solve_ivp(
        module.rhs, (0, 5), [100], "BDF", jac=module.jacobian, args=subject, rtol=1e-9
    )
    assert_allclose(solution.y[0, -1], 100 / np.e, rtol=1e-6)
    assert_allclose(module.jacobian(0, [1], *subject), [[-0.2]])
    with pytest.raises(ValueError, match="depend on WT"):
        module.rhs(0, [1])

    model = exported(IV, "torch").Model(covariates=covariates | {"SEX": ["F", "M"]})
    start, times = torch.full((2, 1), 100.0).double(), torch.tensor([0.0, 5.0]).double()
    end = odeint(model, start, times)[-1, :, 0]
    end.sum().backward()
    assert_allclose(end.detach(), 100 * np.exp([-1, -0.5]), rtol=1e-6)
    assert_allclose(model.thetas["TVK"].grad, -end.detach().numpy() @ [10, 5], rtol=1e-5)
    assert not model.thetas["V"].requires_grad


def test_the_right_hand_side_sums_per_dose_terms(exported):
    text = """
        $COMPARTMENTS a
        $DES
          EARLY = 0
          IF (TAD < 3) EARLY = 1
          IF (a > 5) EARLY = 2*EARLY
          DADT(a) = DOSE(a)*(EXP(-TAD) + EARLY) - TAD*a
        $ERROR Y = a"""
    doses = [(0, 10, "a"), (4, 20, "a"), (9, 30, "a")]
    expected = 10 * np.exp(-5) + 20 * (np.exp(-1) + 2) - 7
    assert_allclose(exported(text, "scipy").rhs(5, [7], doses=doses), expected)
    assert_allclose(exported(text, "torch").Model(doses=doses)(5, torch.tensor([7.0])), expected)


def test_a_network_is_not_driven_past_its_training(exported, target):
    text = trained("$COMPARTMENTS a, b\n$DES\nDADT(a) = -a\nDADT(b) = a - NN(b)\n$ERROR Y = b", 40)
    predict, times = exported(text, target).predict, [0, 0.01, 8]
    assert predict({"TIME": times, "AMT": [100, 0, 0]})[1] > 0
    # No record sees the peak.
    with pytest.raises(ValueError, match=r"row 3: the network b_1 was trained on b from 0 to 40"):
        predict({"TIME": times, "AMT": [2000, 0, 0]})
    assert predict({"TIME": times, "AMT": [2000, 0, 0]}, extrapolate=True)[2] < 40


def test_torch_refuses_a_stiff_model_by_name(exported):
    with pytest.raises(ValueError, match="stiff"):
        exported(IV, "torch").predict(records(), {"TVK": 1e5})


def test_negative_drug_is_not_passed_off_as_a_prediction(exported):
    text = "$COMPARTMENTS a, effect\n$DES\nDADT(a) = -1\nDADT(effect) = -9\n$ERROR Y = a + effect"
    predict = exported(text, "scipy").predict
    assert_allclose(predict({"TIME": [0, 4], "AMT": [5, 0]}), [5, -35])
    with pytest.raises(ValueError, match=r"row 2: .* drug in a negative \(-1\)"):
        predict({"TIME": [0, 6], "AMT": [5, 0]})


def test_a_module_meets_a_narrow_pulse_and_follows_the_regrowth(exported, target):
    text = """
        $COMPARTMENTS b
        $THETA KILL = 150, AT = 8
        $PK A_0(b) = 1
        $DES DADT(b) = (1 - KILL*(1/(1 + EXP(100*(AT - T))) - 1/(1 + EXP(100*(AT + 0.5 - T)))))*b
        $ERROR Y = LOG(b)
    """
    module, records = exported(text, target), {"TIME": [0, 80]}
    assert_allclose(float(module.predict(records)[-1]), 5, rtol=1e-5)
    if target == "scipy":
        slopes = module.sensitivities(records)
        assert_allclose([slopes["KILL"][-1], slopes["AT"][-1]], [-0.5, 0], atol=1e-3)


@pytest.mark.parametrize("cell", ["NULL", "#N/A", " NA ", "none", "1_0", "7D1", pd.NA, None])
def test_a_cell_means_what_it_does_in_a_data_set(exported, cell):
    given = records(**{"body  WEIGHT": [70, cell, 70, 120, 120], "DV": [".", 1, 1, ".", 1]})
    predict = exported(IV, "scipy").predict
    try:
        read_study(given | {"FLAG": [0] * 5}, pkdsl.parse(IV))
    except pkdsl.DataError:
        assert cell in ("none", "1_0")
        with pytest.raises(ValueError, match="not a number"):
            predict(given)
    else:
        assert_allclose(predict(given), predict(records()))


def test_simulate_stops_at_a_family(exported):
    text = "$INPUT KIND\n$SIGMA E = 1\n$ERROR\nY = 2 + E\nIF (KIND == 2) Y ~ POISSON(3)"
    module = exported(text, "scipy")
    assert np.isfinite(module.simulate({"TIME": [0, 1], "KIND": [1, 1]})).all()
    with pytest.raises(ValueError, match="row 2: this module cannot draw"):
        module.simulate({"TIME": [0, 1], "KIND": [1, 2]})


def test_a_network_is_checked_where_only_the_output_reads_the_time(exported, target):
    text = "$COMPARTMENTS a\n$DES DADT(a) = -NN(a, hidden = 2)\n$ERROR Y = a + TAD"
    module, records = exported(trained(text), target), [dose(1, 10), *samples(3)]
    found = module.predict(columns(records))[1]
    assert_allclose(float(found), Solved(trained(text), records)()[0], rtol=1e-6)
