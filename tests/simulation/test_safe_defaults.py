"""Regimens and summaries that once gave a plausible, wrong number."""

import numpy as np
import pytest

import pkdsl
from pkdsl.data import read_study
from pkdsl.data.logarithms import log_unit
from pkdsl.errors import UsageError

STEADY = {"dose": 100, "every": 12, "ss": True, "times": "0:12:1", "typical": True}
Y = "Y = central/V * (1 + PROP)"


def means(model, *design, **options):
    table = pkdsl.simulate(model, *design, summary=True, **options)
    return dict(zip(table.METRIC, table.MEAN, strict=True))


@pytest.mark.parametrize("subjects", [100, 250, 500, 1500])
@pytest.mark.parametrize("period", [2, 4, 5, 1000])
def test_subjects_represent_rows_that_take_turns(bolus, subjects, period):
    weights = 50 + 40 * (np.arange(1000) % period) / period
    rows = pkdsl.simulate(
        bolus(), dose=1, times=[1], covariates={"WT": weights}, subjects=subjects, typical=True
    )
    assert rows.ID.nunique() == subjects
    assert rows.WT.mean() == pytest.approx(weights.mean(), abs=1)


@pytest.mark.parametrize(
    "factor", ["(2 - EXP(-T/100))", "(1 + (T > 500))", "(1 + 0.5*SIN(T*6.283185307179586/24))"]
)
def test_no_steady_state_where_the_intervals_differ(bolus, factor):
    with pytest.raises(UsageError, match="reads T .*\n.*--doses"):
        pkdsl.simulate(bolus("-CL*", f"-{factor}*CL*"), set={"WT": 70}, **STEADY)


def test_a_rhythm_that_repeats_with_the_doses_has_a_steady_state(bolus):
    model = bolus("-CL*", "-(1 + 0.5*SIN(T*6.283185307179586/12))*CL*")
    trough = 10 * np.exp(-1.2) / (1 - np.exp(-1.2))
    assert means(model, set={"WT": 70}, **STEADY)["Trough"] == pytest.approx(trough, rel=1e-4)


@pytest.mark.parametrize(
    "code",
    [
        "Y = LOG(central/V) + PROP",
        "Y = LOG10(central/V) + PROP",
        "LOG(Y) = LOG(central/V) + PROP",
    ],
)
def test_exposure_of_log_data_is_of_the_concentrations(bolus, code):
    found = means(bolus(Y, code), set={"WT": 70}, **STEADY)
    assert found["AUC"] == pytest.approx(100, rel=0.01)
    assert found["Cmax"] == pytest.approx(10 / (1 - np.exp(-1.2)))


def test_a_stand_in_for_the_logarithm_of_zero_is_no_drug(bolus):
    code = "\nP = 0\nIF (central > 0) P = LOG(central/V)\nY = P + PROP"
    model = bolus(Y, code, "$THETA", "$DOSE central LAG = 4\n$THETA")
    found = means(model, dose=1, times="0:14:1", typical=True, set={"WT": 70})
    assert found["Cmax"] == pytest.approx(0.1)
    assert found["AUC"] == pytest.approx(1 - np.exp(-1), rel=0.01)


def test_logarithms_that_a_flag_selects_by_multiplying(bolus):
    code = "\nQ = 0\nIF (DVID == 2) Q = 1\nY = (1 - Q)*(LOG10(central) + PROP) + Q*(central + PROP)"
    model = bolus(Y, code)
    data = {"TIME": [0, 1, 2], "AMT": [1, 0, 0], "DVID": [1, 1, 2], "WT": 70}
    study = read_study(data, model, design=True)
    units = [log_unit(model, study, np.array([row])) for row in (1, 2)]
    assert units == pytest.approx([1 / np.log(10), 0])
