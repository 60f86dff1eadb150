"""The dosing shorthand, and summaries of exposure."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.data import read_study
from pkdsl.simulation.regimens.shorthand import sample_times

TYPICAL = {"typical": True, "set": {"WT": 70}}
MODEL = pkdsl.parse(
    "$COMPARTMENTS central\n$THETA K = 0.1\n$DES DADT(central) = -K*central\n$ERROR Y = central/10"
)


def samples(model, **options):
    return pkdsl.simulate(model, **options).query("EVID == 0")


@settings(max_examples=25)
@given(tenths=st.integers(1, 70), doses=st.integers(1, 9), ss=st.booleans())
def test_a_sample_at_a_dose_is_the_trough(tenths, doses, ss):
    every = tenths / 10
    rows = samples(MODEL, dose=100, every=every, doses=doses, ss=ss, times="0:30:0.1")
    given_at = tenths * np.arange(-4000 if ss else 0, doses)
    ages = (np.arange(301)[:, None] - given_at) / 10
    assert_allclose(rows.IPRED, (10 * np.exp(-0.1 * ages) * (ages > 0)).sum(axis=1), rtol=1e-6)


def test_an_infusion_into_a_named_compartment():
    model = pkdsl.parse(
        "$COMPARTMENTS depot, central\n$THETA K = 0.1\n$DES\nDADT(depot) = -depot\n"
        "DADT(central) = depot - K*central\n$ERROR Y = central"
    )
    rows = samples(model, dose=100, duration=2, cmt="central", times=[2])
    assert_allclose(rows.IPRED, 500 * (1 - np.exp(-0.2)))


def test_times_mix_ranges_and_lists():
    assert sample_times("24, 0:0.3:0.1, 0.2").tolist() == [0, 0.1, 0.2, 0.3, 24]
    assert sample_times(np.array([2, 1])).tolist() == [1, 2]


def test_each_arm_has_the_same_covariates(bolus, tmp_path):
    (tmp_path / "c.csv").write_text("id,TIME,wt,SEX\nx,0,35,F\nx,1,36,F\ny,0,70,M\n")
    options = {"covariates": tmp_path / "c.csv", "times": [10], "typical": True}
    assert samples(bolus(), dose=100, **options).ID.tolist() == ["x", "y"]
    rows = samples(bolus(), dose=[100, 200], subjects=4, **options)
    assert rows.ID.tolist() == list(range(1, 9))
    assert "".join(rows.SEX) == "FFMMFFMM"
    assert_allclose(rows.IPRED, rows.DOSE / 10 * np.exp(-rows.WT / 70))


def test_the_rows_have_the_headers_that_the_model_reads(bolus):
    model = bolus("$INPUT WT", '$INPUT WT = weight, ID = "Subject no", AMT = dose, DV = conc')
    rows = pkdsl.simulate(model, dose=100, times="1,2", subjects=3, set={"WT": 70}, seed=1)
    study = read_study(rows, model)
    assert (len(study.ids), study.observed.sum(), study.records["amount"].sum()) == (3, 6, 300)


def test_text_covariates_and_several_endpoints(bolus):
    model = bolus(
        "$INPUT WT", "$INPUT WT, SEX",
        "$TABLE CL", '  IF (DVID == 2 AND SEX == "F") Y = -1 + PROP',
    )  # fmt: skip
    chosen = {"WT": 70, "SEX": "F", "DVID": "1,2"}
    options = {"dose": 100, "times": "0:10:0.01", "set": chosen, "typical": True}
    assert_allclose(samples(model, **options).IPRED[-2:], [10 / np.e, -1])
    areas = pkdsl.simulate(model, summary=True, **options).query("METRIC == 'AUC'")
    assert areas.DVID.tolist() == [1, 2]
    assert_allclose(areas.P50, [100 * (1 - 1 / np.e), -10], rtol=1e-6)


def test_a_closed_form_model_reads_the_dose_as_a_column():
    model = pkdsl.parse("$INPUT DOSE\n$THETA K = 0.1\n$ERROR Y = DOSE*EXP(-K*TIME)")
    assert_allclose(pkdsl.simulate(model, dose="1,2", times=[10]).IPRED, np.array([1, 2]) / np.e)


def medians(*arguments, **options):
    return pkdsl.simulate(*arguments, summary=True, **options).set_index("METRIC").P50


def test_exposure_at_steady_state_has_its_closed_form():
    peak = 10 / (1 - np.exp(-1.2))
    found = medians(MODEL, dose=100, every=12, ss=True, times="0:12:0.01")
    assert_allclose(found, [100, peak, 0, peak - 10], rtol=1e-6)


@pytest.mark.parametrize("times, doses_before", [("0:96:0.5", 6), ("0:30:0.5", 2), ("0:5:1", None)])
def test_the_trough_ends_the_last_complete_interval(times, doses_before):
    found = medians(MODEL, dose=100, every=12, doses=6, times=times)
    ages = 12 * np.arange(1, doses_before + 1) if doses_before else np.nan
    assert_allclose(found.Trough, np.sum(10 * np.exp(-0.1 * ages)))


def test_a_peak_at_an_additional_dose_is_not_taken_for_the_trough():
    design = {"TIME": [0, 11, 12], "AMT": [100, 0, 0], "ADDL": [1, 0, 0], "II": [12, 0, 0]}
    found = medians(MODEL, design)
    assert_allclose([found.Trough, found.Tmax], [10 * np.exp(-1.2), 0])


def test_each_period_after_a_reset_is_a_profile():
    design = {"TIME": [0, 1, 2] * 2, "EVID": [4, 0, 0] * 2, "AMT": [100, 0, 0, 300, 0, 0]}
    areas = pkdsl.simulate(MODEL, design, summary=True).iloc[0]
    assert areas.N == 2
    assert_allclose(areas.MEAN, 10 * (np.exp(-0.1) + np.exp(-0.2)))


def test_percentiles_by_group_are_those_of_the_log_normal(bolus):
    table = pkdsl.simulate(
        bolus(), dose=100, every=12, ss=True, times="0:12:0.25", subjects=8000,
        covariates={"WT": [35, 70]}, summary=True, by="WT", seed=1,
    ).query("METRIC == 'AUC'")  # fmt: skip
    assert table.N.tolist() == [4000, 4000]
    expected = np.outer([200, 100], np.exp(0.3 * np.array([-1.645, 0, 1.645])))
    assert_allclose(table[["P5", "P50", "P95"]], expected, rtol=0.03)


def test_arms_stay_apart_under_another_grouping(bolus):
    options = {"dose": "1,2", "times": [10], "covariates": {"WT": [35, 70]}, "typical": True}
    peaks = pkdsl.simulate(bolus(), summary=True, by="WT", **options).query("METRIC == 'Cmax'")
    assert len(peaks) == 4
    assert_allclose(peaks.P50, peaks.DOSE / 10 * np.exp(-peaks.WT / 70))


def test_the_plot_shows_users_text_as_it_is(bolus, tmp_path):
    model = bolus("$INPUT", "$PROBLEM costs $\\oops{$ 5\n$INPUT")
    people = {"WT": [35, 70], "SITE": ["$\\a$", "b"]}
    options = {"dose": 100, "times": "0:9:1", "subjects": 20, "covariates": people, "by": "SITE"}
    pkdsl.simulate(model, plot=tmp_path / "p.svg", seed=1, **options)
    drawing = (tmp_path / "p.svg").read_text()
    assert "costs $\\oops{$ 5" in drawing
    assert "SITE $\\a$" in drawing


@pytest.mark.parametrize(
    "options, message",
    [
        ({"times": None}, "give a design file"),
        ({"times": "0:24"}, "START:STOP:STEP"),
        ({"times": "0:24:0"}, "START:STOP:STEP"),
        ({"times": "0:1e300:1e-300"}, "between 1 and"),
        ({"times": "1,x"}, "needs a number"),
        ({"dose": -1}, "negative"),
        ({"dose": None, "ss": True}, "--ss needs --dose"),
        ({"doses": 3}, "need --every"),
        ({"every": 12}, "needs --doses"),
        ({"every": float("nan"), "doses": 2}, "must be positive"),
        ({"set": {}}, "--set WT=VALUE"),
        ({"cmt": "gut"}, "gut"),
        ({"covariates": {"WT": [70, None]}, "set": {}}, ":2: error: WT is missing"),
        ({"subjects": 10**6, "times": "0:1000:1"}, "over the limit"),
        ({"summary": True, "by": "SEX"}, "no column SEX"),
    ],
)
def test_a_wrong_regimen_is_refused(bolus, options, message):
    with pytest.raises(pkdsl.PkdslError, match=message):
        pkdsl.simulate(bolus(), **({"dose": 100, "times": "0:4:1"} | TYPICAL | options))
