"""A time network that lets oral doses straight into the observed compartment."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.stats import weibull_min

import pkdsl

TIMES = np.array([15, 30, 45, 60, 90, 120, 180, 240, 300, 420, 600, 840, 1200])
RATE = 1 / 300


def two_sites(age):
    return 0.6 * weibull_min.pdf(age, 2, scale=50) + 0.4 * weibull_min.pdf(age, 4, scale=260)


def study(subjects, spread):
    random, rows = np.random.default_rng(1), []
    for subject, dose in enumerate(np.resize([5000, 20_000], subjects)):
        rate, volume = np.array([RATE, 100]) * np.exp(spread * random.standard_normal(2))
        amounts = solve_ivp(
            lambda t, a, k: two_sites(t) - k * a,
            (0, 1200),
            [0],
            "LSODA",
            TIMES,
            args=[rate],
            max_step=9,
        ).y[0]
        dv = dose * amounts / volume * (1 + 0.1 * random.standard_normal(len(TIMES)))
        rows += [(subject, 0, dose, np.nan)]
        rows += [(subject, time, 0, y) for time, y in zip(TIMES, dv, strict=True)]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"])


@pytest.mark.parametrize("start", [RATE / 5, 4 * RATE, 30 * RATE])
@pytest.mark.parametrize("option, error", [("", 0.35), (", positive", 0.15)])
def test_the_terminal_phase_is_taken_as_elimination_from_any_start(start, option, error):
    """A network of either sign can also take a little drug out. A flip-flop is 13-fold off."""
    model = pkdsl.parse(
        f"$COMPARTMENTS central\n$DOSE central NOBOLUS\n$THETA K = (0, {start})\n"
        f"$DES DADT(central) = DOSE(central)*NN(t, neg{option}) - K*central\n"
        "$ERROR Y = central\n$ESTIMATION LOSS = MSE"
    )
    estimate = pkdsl.fit(model, study(12, 0), cov=False).parameters.estimate["K"]
    assert estimate == pytest.approx(RATE, rel=error)


@pytest.fixture(scope="module")
def fit():
    text = """
    $COMPARTMENTS central
    $DOSE central NOBOLUS
    $THETA TVCL = (0, 1), TVV = (0, 30)
    $OMEGA ETA_CL = 0.3, ETA_V = 0.15
    $SIGMA PROP = 0.04
    $PK
      CL = TVCL*EXP(ETA_CL)
      V = TVV*EXP(ETA_V)
    $DES DADT(central) = DOSE(central)*NN(t, neg) - CL*central/V
    $ERROR Y = central/V*(1 + PROP)
    """
    return pkdsl.fit(pkdsl.parse(text), study(30, 0.3))


def test_no_draw_takes_drug_out_before_the_first_sample(fit):
    rows = pkdsl.simulate(
        fit, dose=10_000, times="1:15:1", typical=True, uncertainty=True, replicates=600, seed=1
    )
    assert rows.IPRED.min() > -0.02 * 10_000 / fit.parameters.estimate["TVV"]


def test_the_solver_s_own_error_hides_no_steady_state():
    """For one of these subjects, Newton hops between two of the solver's step sequences."""
    model = pkdsl.load(Path(__file__).with_name("oral_input.pkm"))
    regimen = {"dose": 6000, "every": 480, "subjects": 300, "seed": 1}
    steady = pkdsl.simulate(model, ss=True, times=[0, 480], **regimen).groupby("ID").IPRED.last()
    reached = (
        pkdsl.simulate(model, doses=15, times=[15 * 480], **regimen).groupby("ID").IPRED.last()
    )
    assert_allclose(steady, reached, rtol=1e-3)
