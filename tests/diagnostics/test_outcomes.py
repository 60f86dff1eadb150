"""Checks of categories, counts and events: against SciPy, and on right and wrong models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkdsl
from pkdsl.results.diagnostics.outcomes.survival import Histories, curve


def model(call, more=""):
    return pkdsl.parse(f"$INPUT ARM\n$THETA A = (0, 2)\n{more}\n$ERROR\n{call}")


def study(call, times, subjects=300, more="", **columns):
    design = pd.DataFrame({"TIME": times, "ARM": 0, **columns})
    rows = pkdsl.simulate(model(call, more), design, replicates=subjects, seed=1)
    return rows[list(dict.fromkeys(["ID", *design, "DV"]))].assign(ARM=rows.ID % 2)


def checked(call, data, more="", **options):
    fit = pkdsl.fit(model(call, more), data, cov=False)
    return pkdsl.vpc(fit, replicates=100, **options).table


def inside(table):
    return table.observed.between(table.lower, table.upper).mean()


WEIBULL = "Y ~ EVENT(A/10*(T/10)**(A - 1))"


def test_the_curve_is_kaplan_meiers_and_shows_a_wrong_shape():
    data = study(WEIBULL, [12])
    censored = (data.ID % 3 == 0) & (data.TIME > 6)
    data.loc[censored, ["TIME", "DV"]] = 6, 0
    table = checked(WEIBULL, data.assign(END=np.where(data.ID % 3, 12, 6)), follow_up="END")
    known = stats.ecdf(stats.CensoredData.right_censored(data.TIME, data.DV == 0)).sf
    np.testing.assert_allclose(table.observed, known.evaluate(table.middle))
    assert table.samples.tolist() == [data.TIME.ge(time).sum() for time in table.middle]
    assert inside(table) > 0.9 > 0.5 > inside(checked("Y ~ EVENT(A/30)", data))


def test_turnbulls_estimate_shares_an_event_out_over_its_interval():
    """(0, 1], (0, 2], (1, 2] and one later: p (p + q) q r is greatest at 3/8, 3/8 and 1/4."""
    times = np.array([1.0, 2, 2])
    histories = Histories(
        np.zeros(4), np.append(times, 2), np.arange(3), times, np.array([0, 0, 1])
    )
    np.testing.assert_allclose(curve(histories, False)[1], [1, 5 / 8, 1 / 4], atol=1e-5)


def test_events_between_visits_are_compared_at_the_visits():
    table = checked(WEIBULL, study(WEIBULL, [4, 8, 12], DV=[0, 0, 2]))
    assert table.middle.tolist() == [0, 4, 8, 12]
    assert inside(table) == 1


def test_repeated_events_give_the_mean_count():
    call = "Y ~ EVENT(A/10, repeated)"
    data = study(call, [20], 100)
    table = checked(call, data, against="ARM")
    np.testing.assert_allclose(table.observed, data.groupby("ARM").DV.sum() / 50)
    np.testing.assert_allclose(table["median"], data.DV.sum() / 100, rtol=0.05)


def test_missing_overdispersion_shows_in_the_zeros():
    data = study("Y ~ NEGBINOMIAL(A, 1)", [1, 2, 3])
    wrong = checked("Y ~ POISSON(A)", data).set_index("statistic")
    assert inside(checked("Y ~ NEGBINOMIAL(A, 1)", data)) > 0.8
    assert inside(wrong.loc["zeros"]) == 0
    np.testing.assert_allclose(wrong.observed["mean"], data.groupby("TIME").DV.mean())


def test_a_written_out_likelihood_gets_its_shares():
    call = "LIKELIHOOD = DV*A/5 + (1 - DV)*(1 - A/5)"
    data = study(call, [1, 2])
    table = checked(call, data)
    np.testing.assert_allclose(table.observed, data.groupby("TIME").DV.mean())
    np.testing.assert_allclose(table["median"], data.DV.mean(), atol=0.02)


def test_the_bands_allow_for_informative_dropout():
    call = "IF (DVID == 1) Y = ETA + ERR\nIF (DVID == 2) Y ~ EVENT(A/10*EXP(2*ETA), terminal)"
    more = "$OMEGA ETA = 1 FIX\n$SIGMA ERR = 0.01 FIX"
    data = study(call, [0, 9, 10], more=more, DVID=[1, 1, 2])
    late = checked(call, data, more, endpoint=1).query("middle == 9 and statistic == 'p50'")
    assert inside(late) == 1
    assert late.upper.item() < -0.5


@pytest.mark.parametrize(
    "call", ["POISSON(A)", "ORDINAL(A, 1, 3)", "BETA(0.3, A)", "EVENT(A/5)", "EVENT(A, repeated)"]
)
def test_quantile_residuals_are_standard_normal(call):
    data = study(f"Y ~ {call}", [3], 1000)
    first, second = (pkdsl.fit(model(f"Y ~ {call}"), data, maxeval=0).table.RQR for _ in range(2))
    assert first.equals(second)
    assert stats.kstest(first, "norm").pvalue > 0.01


@pytest.mark.parametrize("call", [WEIBULL, "Y ~ BERNOULLI(A/5)", "Y ~ STUDENT(4, 0, A)"])
def test_the_report_speaks_of_nothing_that_is_not_there(call):
    fit = pkdsl.fit(model(call), study(call, [1, 12], 60))
    html = pkdsl.report(fit, replicates=40).html
    assert 'id="vpc"' in html
    assert not [text for text in ("CWRES", "Not shown", "LIKELIHOOD", "Dose") if text in html]
