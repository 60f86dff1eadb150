"""Doses by a covariate, and arms of a covariate's values, against the closed form of a bolus."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pkdsl

PEOPLE = {"WT": [35, 70, 140], "BSA": [1.2, 1.8, 2.4], "SEX": ["F", "M", "F"]}


def samples(model, **options):
    return pkdsl.simulate(model, times=[10], typical=True, **options).query("EVID == 0")


def level(amount, weight):
    return np.asarray(amount) / 10 * np.exp(-np.asarray(weight, float) / 70)


def test_each_subject_is_dosed_by_its_covariates(bolus):
    arms = ["5*WT", "MIN(5*wt,400)", "100", '50*BSA*(1 + (SEX == "M"))']
    rows = samples(bolus(), dose=",".join(arms), covariates=PEOPLE)
    assert rows.DOSE.tolist() == np.repeat(arms, 3).tolist()
    amounts = [175, 350, 700, 175, 350, 400, 100, 100, 100, 60, 180, 120]
    assert_allclose(rows.IPRED, level(amounts, rows.WT))


def test_a_model_that_reads_dose_gets_the_amount(bolus):
    model = bolus("$INPUT WT", "$INPUT WT, DOSE", "$TABLE CL", "  SEEN = DOSE\n$TABLE SEEN")
    rows = samples(model, dose=["2*WT", 30], set={"WT": 50})
    assert (rows.SEEN.tolist(), rows.ARM.tolist()) == ([100, 30], ["2*WT", "30"])


def test_doses_and_set_values_give_every_combination(bolus):
    options = {"dose": "WT*BSA,100", "set": {"wt": "50,70,110", "BSA": [1, 2]}}
    table = pkdsl.simulate(bolus(), times=[10], typical=True, summary=True, **options)
    peaks = table.query("METRIC == 'Cmax'")
    assert len(peaks) == 12 and set(peaks.N) == {1}
    amounts = np.where(peaks.DOSE == "100", 100, peaks.WT * peaks.BSA)
    assert_allclose(peaks.P50, level(amounts, peaks.WT))


def test_text_makes_arms_too(bolus):
    model = bolus("$INPUT WT", "$INPUT SEX", "WT/70", '(1 + (SEX == "M") + 2*(SEX == "a,b"))')
    assert samples(model, dose=1, set={"SEX": "F,M"}).CL.tolist() == [1, 2]
    assert samples(model, dose=1, set={"SEX": "a,b"}).CL.tolist() == [3]


@pytest.mark.parametrize(("rows", "ids"), [(6, ["a", "b", "a", "b"]), (3, ["1", "2"])])
def test_a_design_is_repeated_in_each_arm(bolus, design, rows, ids):
    design = {name: column[:rows] for name, column in design.items()}
    last = pkdsl.simulate(bolus(), design, set={"WT": [35, 140]}, typical=True).query("TIME == 5")
    assert last.ID.tolist() == ids
    assert last.WT.tolist() == np.repeat([35, 140], rows // 3).tolist()
    assert_allclose(last.IPRED, 10 * np.exp(-last.WT / 140))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dose": "5*WGT"}, "no covariate WGT\nhelp: did you mean WT"),
        ({"dose": "5*TVCL"}, "no covariate TVCL"),
        ({"dose": "WT - 50"}, "is -15 where WT is 35"),
        ({"dose": "5*SEX"}, "where SEX is F"),
        ({"dose": "BSA", "covariates": {"WT": [1], "BSA": [None]}}, "where BSA is missing"),
        ({"dose": "100mg"}, "needs a number or an expression"),
        ({"dose": "100;200"}, "commas part the arms"),
        ({"dose": "__import__('os')"}, "is not a function"),
        ({"dose": "12,500"}, "one number or two"),
        ({"dose": "5000,12,500"}, "one number or two"),
        ({"dose": 1, "set": {"WT": "70,5"}}, "one number or two"),
        ({"dose": 1, "set": {"WT": "70,70"}}, "a value of its own"),
        ({"dose": 1, "set": {"TVCL": "1,2"}}, "only a covariate makes arms"),
    ],
)
def test_mistakes_are_named(bolus, options, message):
    with pytest.raises(pkdsl.UsageError, match=message):
        samples(bolus(), **{"covariates": PEOPLE} | options)
