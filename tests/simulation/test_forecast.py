import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.stats import norm

import pkdsl

LINEAR = "$THETA MU = 10\n$OMEGA ETA = 4\n$SIGMA EPS = 1\n$ERROR Y = MU + ETA + EPS"
PATIENTS = {"ID": ["a", "a", "a", "b"], "TIME": [1, 2, 3, 1], "DV": [11, 13, None, None]}


def test_a_linear_model_gives_the_exact_posterior(caplog, tmp_path):
    rows = pkdsl.predict(pkdsl.parse(LINEAR), PATIENTS, samples=40_000, out=tmp_path / "f.csv")
    mean, variance = np.array([16 / 9] * 3 + [0]), np.array([4 / 9] * 3 + [4])
    assert_allclose(rows.ETA, mean, atol=1e-6)
    assert_allclose(rows.IPRED, 10 + mean)
    assert_allclose(rows.PRED, 10)
    assert_allclose(rows.IPRED_HIGH - rows.IPRED, 1.645 * np.sqrt(variance), rtol=0.02)
    assert_allclose(rows.IPRED - rows.DV_LOW, 1.645 * np.sqrt(variance + 1), rtol=0.02)
    assert "ID b: no DV" in caplog.text
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "f.csv"), rows, check_dtype=False)


def test_a_forecast_does_not_depend_on_the_other_patients():
    both = pkdsl.predict(pkdsl.parse(LINEAR), PATIENTS)
    alone = pkdsl.predict(pkdsl.parse(LINEAR), {"ID": ["b"], "TIME": [1]})
    assert_allclose(alone.DV_HIGH, both.DV_HIGH[3])


def test_a_future_dose_is_forecast_from_the_most_probable_clearance(bolus):
    data = {"ID": 1, "TIME": [0, 8, 12, 20], "AMT": [100, 0, 200, 0], "WT": 70}
    rows = pkdsl.predict(bolus(), data | {"DV": [None, 3, None, None]})

    def objective(eta):
        predicted = 10 * np.exp(-0.8 * np.exp(eta))
        return (3 / predicted - 1) ** 2 / 0.01 + 2 * np.log(predicted) + eta**2 / 0.09

    rate = 0.1 * np.exp(minimize_scalar(objective, bracket=(0, 0.5)).x)
    last = rows.iloc[-1]
    assert_allclose(
        [last.CL, last.IPRED], [10 * rate, np.exp([-20 * rate, -8 * rate]) @ [10, 20]], 1e-5
    )
    assert last.DV_LOW < last.IPRED_LOW < last.IPRED < last.IPRED_HIGH < last.DV_HIGH


def test_the_level_is_a_share():
    with pytest.raises(pkdsl.UsageError, match="between 0 and 1"):
        pkdsl.predict(pkdsl.parse(LINEAR), PATIENTS, level=90)


def tail_shares(row, values, log_density):
    """The posterior's shares below the interval's two ends, from its density on a grid."""
    weights = np.exp(log_density - log_density.max())
    return [weights[values < end].sum() / weights.sum() for end in (row.IPRED_LOW, row.IPRED_HIGH)]


@pytest.mark.parametrize("side, limit", [(1, 1.0), (1, 0.02), (-1, 4.0)])
def test_a_censored_sample_gives_a_one_sided_posterior(bolus, side, limit):
    model = bolus("$TABLE CL", "$ESTIMATION METHOD = FOCEI")
    data = {"ID": 1, "TIME": [0, 24], "AMT": [100, 0], "WT": 70, "CENS": [0, side]}
    row = pkdsl.predict(model, data | {"DV": [None, limit]}).iloc[-1]
    eta = np.linspace(-3, 3, 60_001)
    level = 10 * np.exp(-2.4 * np.exp(eta))
    density = norm.logpdf(eta, 0, 0.3) + norm.logcdf(side * (limit - level) / (0.1 * level))
    assert_allclose(tail_shares(row, level, density), [0.05, 0.95], atol=0.01)


def test_both_of_two_narrow_modes_count():
    model = pkdsl.parse(
        "$THETA C = 0.3\n$OMEGA A = 1, B = 1\n$SIGMA EPS = 1e-4\n"
        "$ERROR Y = (TIME == 1)*(A - C)**2 + (TIME == 2)*B + (TIME == 3)*A + EPS"
    )
    data = {"ID": 1, "TIME": [1, 2, 3], "DV": [4, 0.5, None]}
    a = np.linspace(-4, 4, 400_001)
    density = norm.logpdf(a) + norm.logpdf(4, (a - 0.3) ** 2, 0.01)
    for level in 0.9, 0.4:  # the lesser mode holds 23%, so only the wider interval reaches it
        row = pkdsl.predict(model, data, level=level).iloc[-1]
        assert_allclose(tail_shares(row, a, density), [0.5 - level / 2, 0.5 + level / 2], atol=0.01)
        assert_allclose(row.IPRED, -1.7, atol=1e-3)


def test_a_curved_ridge(bolus):
    model = bolus(
        "ETA_CL = 0.09", "ETA_CL = 0.5, ETA_V = 0.5", "PROP = 0.01", "PROP = 0.001",
        "central/V", "central/(V*EXP(ETA_V))",
    )  # fmt: skip
    data = {"ID": 1, "TIME": [0, 1, 10], "AMT": [100, 0, 0], "WT": 70, "DV": [None, None, 3.5]}
    row = pkdsl.predict(model, data).iloc[1]
    clearance, volume = np.meshgrid(*[np.linspace(-3.5, 3.5, 1500)] * 2)
    early, late = (10 * np.exp(-volume - 0.1 * t * np.exp(clearance - volume)) for t in (1, 10))
    late = late.clip(min=1e-30)
    density = -(clearance**2) - volume**2 + norm.logpdf(3.5, late, 0.001**0.5 * late)
    assert_allclose(tail_shares(row, early, density), [0.05, 0.95], atol=0.015)


def test_many_occasions_each_with_a_skewed_posterior():
    model = pkdsl.parse(
        "$INPUT OCC\n$THETA MU = 1\n$OMEGA PER OCC K = 1\n$SIGMA EPS = 0.25\n"
        "$ERROR Y = MU*EXP(K) + EPS"
    )
    dv = np.linspace(0, 3, 20)
    rows = pkdsl.predict(model, {"ID": 1, "TIME": range(20), "OCC": range(20), "DV": dv})
    k = np.linspace(-6, 3, 9001)
    shares = [
        tail_shares(row, np.exp(k), norm.logpdf(k) + norm.logpdf(row.DV, np.exp(k), 0.5))
        for row in rows.itertuples()
    ]
    assert_allclose(shares, [[0.05, 0.95]] * 20, atol=0.02)


@pytest.mark.parametrize("error", ["(1 + PROP)", "EXP(3*PROP)"])
def test_the_models_own_patients_are_covered_and_not_named(bolus, caplog, error):
    model = bolus("(1 + PROP)", error)
    options = {"dose": 100, "times": [1, 4, 12, 24, 48], "set": {"WT": 70}}
    truth = pkdsl.simulate(model, subjects=200, seed=1, **options)
    rows = pkdsl.predict(model, truth, samples=500)
    assert "cannot explain" not in caplog.text
    covered = truth.IPRED.between(rows.IPRED_LOW, rows.IPRED_HIGH)[truth.TIME == 48]
    assert 0.82 < covered.mean() < 0.96


@pytest.mark.parametrize(
    "dv, cens, line",
    [
        ([9, 6.7, 30, 0.9], 0, "4"),
        ([0.9, 6.7, 3, 0.9], 0, "2"),
        ([9000, 6700, 3000, 900], 0, "[2-5]"),
        ([9, 0.1, 3, 0.9], [0, 0, 1, 0, 0], "3"),
    ],
)
def test_a_sample_that_no_etas_explain_is_named(bolus, caplog, dv, cens, line):
    data = {"ID": "P4", "TIME": [0, 1, 4, 12, 24], "AMT": [100, 0, 0, 0, 0], "WT": 70}
    pkdsl.predict(bolus(), data | {"DV": [None, *dv], "CENS": cens})
    assert re.search(rf":{line}: ID P4, time \d+: the model cannot explain", caplog.text)


def test_a_sample_before_the_typical_lag_shows_a_shorter_one(bolus):
    model = bolus("ETA_CL = 0.09", "ETA_CL = 0 FIX\n$OMEGA L = 0.25\n$DOSE central LAG = EXP(L)")
    data = {"ID": 1, "TIME": [0, 0.7], "AMT": [100, 0], "WT": 70, "DV": [None, 9.9]}
    row = pkdsl.predict(model, data).iloc[-1]
    eta = np.linspace(-4, np.log(0.7), 20_001)
    level = 10 * np.exp(-0.1 * (0.7 - np.exp(eta)))
    density = norm.logpdf(eta, 0, 0.5) + norm.logpdf(9.9, level, 0.1 * level)
    assert_allclose(tail_shares(row, level, density), [0.05, 0.95], atol=0.01)
    assert_allclose(row.IPRED, 10, rtol=1e-2)


def test_a_sample_before_any_dose_has_no_likelihood(bolus):
    data = {"ID": 1, "TIME": [0, 1, 2], "AMT": [0, 100, 0], "WT": 70, "DV": [1, None, 9]}
    with pytest.raises(pkdsl.DataError, match=":1: ID 1, time 0"):
        pkdsl.predict(bolus(), data)


def test_rows_to_forecast_draw_no_warning_but_text_that_no_patient_has_does(caplog):
    text = "$INPUT SEX\n" + LINEAR.replace("Y = MU", '\nS = 0\nIF (SEX == "F") S = 1\nY = S + MU')
    pkdsl.predict(pkdsl.parse(text), PATIENTS | {"SEX": ["W"] * 4}, samples=10)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert len(warnings) == 2
    assert "ID b: no DV" in warnings[0] and "SEX is never 'F'" in warnings[1]
