"""Checks of log data, of censoring written as a likelihood, and of uneven designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.results.diagnostics.bins import binned
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.diagnostics.predictive import predictive_check

DECAY = """
$INPUT DOSE{columns}
$THETA K = 0.3
$OMEGA ETA = 0.1
$SIGMA EPS = 0.04
$ERROR
  C = DOSE*EXP(ETA - K*TIME)
  {error}
"""


def decay(error, columns=""):
    return DECAY.format(error=error, columns=columns)


def levels(doses=(1, 10, 100), times=(1, 4)):
    random = np.random.default_rng(1)
    ids, time = np.repeat(np.arange(30), len(times)), np.tile(times, 30)
    dose = np.array(doses, float)[ids % len(doses)]
    noise = random.normal(0, 0.1**0.5, 30)[ids] + random.normal(0, 0.2, len(ids))
    dv = dose * np.exp(noise - 0.3 * time)
    return pd.DataFrame({"ID": ids, "TIME": time, "DOSE": dose, "DV": dv})


@pytest.mark.parametrize("unit", [1e-4, 1.35, 1e4])
@pytest.mark.parametrize(
    ("error", "log"),
    [
        ("Y = LOG(C) + EPS", np.log),
        ("Y = LOG10(C) + EPS", np.log10),
        ("L = -9\nIF (C > 0) L = LOG(C)\nY = L + EPS", np.log),
        ("Y = LOG(DOSE) + ETA - K*TIME + EPS", np.log),
    ],
)
def test_logarithms_are_shifted_in_any_unit(at_truth, error, log, unit):
    data = levels(unit * np.array([1, 10, 100]))
    fit = at_truth(data.assign(DV=log(data.DV)), decay(error))
    table = predictive_check(fit, corrected=True, replicates=40).table
    at_median_dose = log(data.DV * 10 * unit / data.DOSE)
    assert_allclose(table.observed, at_median_dose.groupby(data.TIME).quantile([0.05, 0.5, 0.95]))


@pytest.mark.parametrize("error", ["Y = C + EPS", "Y = C*(1 + K*LOG(TIME)) + LOG(DOSE)*EPS"])
def test_other_data_are_no_logarithms(at_truth, error):
    samples = measurements_of(at_truth(levels((5, 10)), decay(error)))
    assert samples.log_unit(samples.endpoints[0]) == 0


def test_correction_does_not_blow_up_the_error_of_a_vanishing_prediction(at_truth):
    data = levels((1e-9, 10, 10))
    data.loc[data.DOSE < 1, "DV"] = 0.1
    table = predictive_check(at_truth(data, decay("Y = C + EPS")), corrected=True).table
    assert table[["observed", "lower", "upper"]].abs().max(axis=None) < 3 * 10 * np.exp(-0.3)


@pytest.mark.parametrize(
    ("measured", "test", "likelihood", "side"),
    [
        ("Y = C + EPS", "BLQ == 1", "LIKELIHOOD = PHI((3 - C)/0.2)", 1),
        ("Y = C + EPS", "DV <= LOQ", "LOGLIKELIHOOD = LOG(PHI((LOQ - C)/0.2) + 1e-30)", 1),
        ("Y = C + EPS", "BLQ == 1", "LIKELIHOOD = PHI(-(C - DV)/0.2)", 1),
        ("Y = C + EPS", "BLQ == 1", "LIKELIHOOD = 1 - PHI((LOQ - C)/0.2)", -1),
        ("Y = C*(1 + EPS)", "BLQ == 1", "LIKELIHOOD = PHI((LOQ - C)/(0.2*C))", 1),
        ("LOG(Y) = LOG(C) + EPS", "BLQ == 1", "LIKELIHOOD = PHI((LOG(LOQ) - LOG(C))/0.2)", 1),
        (
            "Y = C + EPS",
            "BLQ == 1",
            "P0 = PHI(-C/0.2)\nLIKELIHOOD = (PHI((LOQ - C)/0.2) - P0)/(1 - P0)",
            1,
        ),
    ],
)
def test_a_likelihood_of_censoring_is_checked_as_cens_is(
    at_truth, measured, test, likelihood, side
):
    data = levels((5,) if side < 0 else (10,)).assign(LOQ=3.0)
    beyond = side * data.DV < side * 3
    data = data.assign(DV=data.DV.mask(beyond, 3.0), BLQ=beyond.astype(int))
    code = f"IF ({test}) THEN\n{likelihood}\nELSE\n{measured}\nENDIF"
    written = at_truth(data, decay(code, ", BLQ, LOQ"))
    marked = at_truth(data.assign(CENS=side * data.BLQ), decay(measured))
    for corrected in False, True:
        left, right = (
            predictive_check(fit, corrected=corrected, replicates=100).table
            for fit in (written, marked)
        )
        pd.testing.assert_frame_equal(left, right)
    assert_allclose(*(pkdsl.npde(fit, replicates=100) for fit in (written, marked)))
    assert_allclose(*(measurements_of(fit).ipred for fit in (written, marked)), rtol=1e-2)


@pytest.mark.parametrize("flag", ["DVID", "KIND"])
def test_a_probit_endpoint_is_not_censoring(at_truth, flag):
    data = levels((10,)).assign(**{flag: lambda d: 1 + d.index % 2})
    data["DV"] = data.DV.mask(data[flag] == 2, data.ID % 2)
    likelihood = "P = PHI(0.2*C - 1)\nLIKELIHOOD = DV*P + (1 - DV)*(1 - P)"
    code = f"IF ({flag} == 2) THEN\n{likelihood}\nELSE\nY = C + EPS\nENDIF"
    table = predictive_check(at_truth(data, decay(code, f", {flag}")), replicates=40).table
    assert list(table.statistic) == ["p5", "p50", "p95", "share 1"]


def test_an_unknown_likelihood_among_the_samples_is_warned_of(at_truth, caplog):
    code = "IF (DV < 3) THEN\nLIKELIHOOD = EXPIT(8*(3 - C))\nELSE\nY = C + EPS\nENDIF"
    predictive_check(at_truth(levels((10,)), decay(code)), replicates=40)
    assert "with a LIKELIHOOD are left out" in caplog.text


ORAL = """
$COMPARTMENTS gut, central
$DOSE
  gut
  central{term}
$SIGMA E = 1
$DES
  DADT(gut) = -gut
  DADT(central) = gut - 0.1*central
$ERROR Y = central + E
"""


def dose(time, cmt=1, addl=0, ss=0, amount=100, rate=0):
    return time, 1, amount, cmt, addl, 12 * bool(addl or ss), ss, rate


@pytest.mark.parametrize(
    ("term", "rows", "expected"),
    [
        ("", [dose(0, addl=2), 2, 12, 24, 36], [2, 12, 12, 12]),
        ("", [dose(0.1, addl=9), 0.1 + 7 * 12], [12]),
        ("", [dose(0, cmt=2, addl=2), 12, 36], [0, 12]),
        ("", [dose(0, cmt=2, addl=2, rate=50), 12], [12]),
        (" LAG = 1", [dose(0, cmt=2, addl=2), 12, 12.5], [12, 0.5]),
        ("", [0, dose(0, ss=1, addl=1), 0, 12, 14], [12, 0, 12, 2]),
        ("", [dose(0), 95, dose(100, ss=1), 101], [95, 1]),
        ("", [dose(0, addl=9), dose(20, ss=1), 26], [6]),
        ("", [dose(0, addl=2, amount=0), 14], [2]),
        ("", [-1, dose(0), 3], [-1, 3]),
    ],
)
def test_time_after_dose(at_truth, term, rows, expected):
    records = [row if isinstance(row, tuple) else (row, *[0] * 7) for row in rows]
    data = pd.DataFrame(records, columns=["TIME", "EVID", "AMT", "CMT", "ADDL", "II", "SS", "RATE"])
    fit = at_truth(data.assign(ID=1, DV=5.0), ORAL.format(term=term))
    assert_allclose(measurements_of(fit).axis("TAD").values, expected)


@pytest.mark.parametrize("decimals", [2, 9])
@pytest.mark.parametrize(
    "counts",
    [
        {0.5: 120, 1: 120, 2: 120, 4: 120, 8: 120, 24: 120, 36: 30, 48: 30},
        {1: 200, 2: 10, 4: 200, 8: 200, 12: 200, 24: 9, 168: 12, 336: 200},
    ],
)
def test_small_visits_keep_their_own_bins(counts, decimals):
    nominal = np.repeat(list(counts), list(counts.values()))
    times = nominal + np.random.default_rng(1).uniform(-0.05, 0.05, len(nominal))
    found = binned(times.round(decimals))
    assert [set(nominal[b.members]) for b in found] == [{time} for time in counts]


def test_many_exact_times_keep_their_own_bins():
    planned = [*(168 * week + hour for week in range(12) for hour in (0, 1, 3)), 0.25, 0.5]
    times = np.repeat(planned, [40] * 36 + [10] * 2)
    assert [set(times[b.members]) for b in binned(times)] == [{time} for time in sorted(planned)]
