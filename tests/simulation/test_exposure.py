"""Exposure between the samples, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pkdsl

SAMPLES = "0:24:0.7"


def model(more="", y="c"):
    return pkdsl.parse(
        f"$COMPARTMENTS c\n$THETA K = 0.3\n{more}\n$DES DADT(c) = -K*c\n$ERROR Y = {y}"
    )


def figures(*arguments, column="P50", **options):
    return pkdsl.simulate(*arguments, summary=True, **options).set_index("METRIC")[column]


def infusion_peak(length):
    return 100 / length / 0.3 * -np.expm1(-0.3 * length)


@pytest.mark.parametrize(
    "route, options, peak, time",
    [
        ("", {"duration": 0.25}, infusion_peak(0.25), 0.25),
        ("$DOSE c LAG = 0.9", {}, 100, 0.9),
        ("$DOSE c LAG = 0.9, DURATION = K", {}, infusion_peak(0.3), 1.2),
        ("$DOSE c RATE = 200, F = 0.5", {}, infusion_peak(0.25) / 2, 0.25),
    ],
)
def test_the_peak_is_where_the_dose_has_entered(route, options, peak, time):
    found = figures(model(route), dose=100, times=SAMPLES, typical=True, **options)
    assert_allclose([found.Cmax, found.Tmax], [peak, time], rtol=1e-6)


def test_each_subject_has_its_own_lag_and_duration():
    varied = model(
        "$OMEGA A = 0.3, B = 0.3\n$PK D = 0.5*EXP(B)\n$DOSE c LAG = EXP(A), DURATION = D\n$TABLE D"
    )
    options = {"dose": 100, "times": SAMPLES, "subjects": 50, "seed": 1}
    lengths = pkdsl.simulate(varied, **options).groupby("ID").D.first()
    found = figures(varied, column="MEAN", **options)
    assert_allclose(found.Cmax, infusion_peak(lengths).mean(), rtol=1e-6)


@pytest.mark.parametrize("lag", [0.9, 14.1])
def test_a_lagged_dose_at_steady_state(lag):
    options = {"dose": 100, "every": 12, "ss": True, "times": "0:12:0.5"}
    found = figures(model(f"$DOSE c LAG = {lag}"), **options)
    assert_allclose([found.Cmax, found.Tmax], [100 / -np.expm1(-3.6), lag % 12], rtol=1e-6)
    assert_allclose(found.AUC, 100 / 0.3, rtol=0.01)


def test_additional_doses_count_as_written_ones_do():
    samples = np.arange(0.9, 40)
    brief = {"TIME": [0, *samples], "AMT": [100] + [0] * 40, "ADDL": [3] + [0] * 40}
    brief["II"] = [12] + [0] * 40
    times = np.sort([0, 12, 24, 36, *samples])
    written = {"TIME": times, "AMT": 100 * (times % 12 == 0)}
    found = figures(model(), brief)
    assert_allclose(found, figures(model(), written), rtol=1e-6)
    trough = 100 * np.exp(-3.6 * np.arange(1, 4)).sum()
    assert_allclose([found.Cmax, found.Trough], [trough + 100, trough], rtol=1e-6)


def test_every_endpoint_has_the_peak_of_a_bolus():
    found = figures(model(y="c*DVID"), dose=100, times=SAMPLES, set={"DVID": "1,2"})
    assert_allclose(found.Cmax, [100, 200])


@pytest.mark.parametrize("times", ["0,12", "0:12:4", "0,1,2,4,8,12"])
def test_sparse_samples_do_not_change_the_exposure(times):
    oral = pkdsl.parse(
        "$COMPARTMENTS g, c\n$THETA K = 0.3\n$DES\nDADT(g) = -2*g\n"
        "DADT(c) = 2*g - K*c\n$ERROR Y = c"
    )
    found = figures(oral, dose=100, every=12, ss=True, times=times)
    t = np.linspace(0, 12, 10_001)
    curve = 200 / 1.7 * (np.exp(-0.3 * t) / -np.expm1(-3.6) - np.exp(-2 * t) / -np.expm1(-24))
    assert_allclose([found.AUC, found.Cmax], [100 / 0.3, curve.max()], rtol=0.01)


def test_subjects_with_different_numbers_of_occasions():
    varied = model("$INPUT OCC LOCF\n$OMEGA PER OCC E = 0.1\n$DOSE c LAG = 0.5*EXP(E)")
    design = {"ID": [1, 1, 1, 2, 2], "TIME": [0, 0, 9, 0, 9], "AMT": [0, 100, 0, 0, 0]}
    design |= {"OCC": [1, 1, 1, 1, 2]}
    assert_allclose(figures(varied, design, seed=1, column="MEAN").Cmax, 50)
