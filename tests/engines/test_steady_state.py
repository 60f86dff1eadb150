"""The search for a steady state, against a long run of doses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from solving import Solved, dose, samples

import pkdsl
from pkdsl.engines.contract import ENGINES, TOLERANCE

HEAD = """
$THETA
  TVK = 0.2
  TLAG = 0
$OMEGA ETA = 0.1
$DOSE a LAG = TLAG
$PK K = TVK*EXP(ETA)
"""

MODELS = {
    "two compartments": """
        $COMPARTMENTS a, b
        $DES
          DADT(a) = -K*a - 0.5*a + 0.3*b
          DADT(b) = 0.5*a - 0.3*b
        $ERROR Y = a + TAD""",
    "saturable": """
        $COMPARTMENTS a, b
        $DES
          DADT(a) = -a
          DADT(b) = a - 200*K*b/(30 + b)
        $ERROR Y = b""",
    "turnover from a baseline": """
        $COMPARTMENTS a, b
          A_0(b) = 50
        $DES
          DADT(a) = -K*a
          DADT(b) = 5*(1 - a/(20 + a)) - 0.1*b
        $ERROR Y = b""",
    "a conserved total": """
        $COMPARTMENTS a, free, bound
          A_0(free) = 200*K
        $DES
          BINDING = 0.01*a*free - 0.4*bound
          DADT(a) = -K*a - BINDING
          DADT(free) = -BINDING
          DADT(bound) = BINDING
        $ERROR Y = bound""",
    "a linear conserved total": """
        $COMPARTMENTS a, b, c
          A_0(b) = 30
        $DES
          DADT(a) = -K*a
          DADT(b) = -K*b + 0.1*c
          DADT(c) = K*b - 0.1*c
        $ERROR Y = a + b""",
    "growth from near a fixed point that repels": """
        $COMPARTMENTS a, tumour
          A_0(tumour) = 0.01
        $DES
          DADT(a) = -K*a
          DADT(tumour) = 0.1*tumour*(1 - tumour/500) - 0.0002*a*tumour
        $ERROR Y = tumour""",
    "a population that dies out": """
        $COMPARTMENTS a, cells
          A_0(cells) = 100
        $DES
          DADT(a) = -K*a
          DADT(cells) = 0.01*cells - 0.01*a*cells
        $ERROR Y = a + cells""",
    "transit as a per-dose term": """
        $COMPARTMENTS a, b
        $DES
          DADT(a) = DOSE(a)*0.5*(0.5*TAD)**2.5*EXP(-0.5*TAD - GAMLN(3.5)) - a
          DADT(b) = a - K*b
        $ERROR Y = b""",
    "a per-dose term that switches off": """
        $COMPARTMENTS a
        $DES
          FLOW = 0
          IF (TAD < 3/K) FLOW = K/3
          DADT(a) = DOSE(a)*FLOW - K*a
        $ERROR Y = a""",
    "a switch on an amount": """
        $COMPARTMENTS a, b
        $DES
          FAST = 1
          IF (a > 43) FAST = 2
          DADT(a) = -K*a
          DADT(b) = K*a - 0.1*FAST*b
        $ERROR Y = b""",
}


def model(name):
    declaration, code = MODELS[name].strip().split("\n", 1)
    return f"{declaration}{HEAD}{code}\n"


def steady_and_run(name, interval, rate=0, tolerance=1e-10):
    times = interval * np.array([0.07, 0.31, 0.93, 1.6])
    doses = int(900 / interval)
    steady = [dose(0, SS=1, II=interval, RATE=rate), *samples(*times)]
    run = [dose(-doses * interval, ADDL=doses, II=interval, RATE=rate), *samples(*times)]
    return Solved(model(name), steady, tolerance=tolerance), Solved(model(name), run)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=8)
@given(
    interval=st.sampled_from([6, 12, 24]),
    lag=st.sampled_from([0, 1.3, 14.2]),
    rate=st.sampled_from([0, 45, 7]),
)
def test_a_steady_state_equals_a_long_run(name, interval, lag, rate):
    steady, run = steady_and_run(name, interval, rate, TOLERANCE)
    assert_allclose(steady(TLAG=lag), run(TLAG=lag), rtol=2e-5, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("tolerance", "share"), [(1e-10, 1e-6), (TOLERANCE, 1e-3)])
def test_its_derivatives_equal_those_of_a_long_run(name, tolerance, share):
    steady, run = (s.jets(2, TLAG=1.3) for s in steady_and_run(name, 12, 45, tolerance))
    assert_allclose(steady, run, rtol=share, atol=share * abs(run[:, 0, 0]).max())


@pytest.mark.parametrize("rate", [1e-2, 1e-4, 1e-6])
def test_slow_elimination_accumulates_fully(rate):
    text = "$COMPARTMENTS a" + HEAD + "$DES DADT(a) = -K*a\n$ERROR Y = a"
    found = Solved(text, [dose(0, SS=1, II=1), *samples(0)], tolerance=TOLERANCE)(TVK=rate)
    assert_allclose(found, -100 / np.expm1(-rate), rtol=1e-6)


@pytest.mark.parametrize("share", [0.9, 0.99, 0.999])
def test_an_infusion_just_below_vmax(share):
    records = [dose(0, 0, SS=1, RATE=40 * share), *samples(0)]
    found = Solved(model("saturable"), records, tolerance=TOLERANCE)()
    assert_allclose(found, 30 * share / (1 - share), rtol=1e-4)


def test_unbounded_growth_has_no_steady_state():
    records = [dose(0, 0.1, SS=1, II=12), *samples(1)]
    with pytest.raises(pkdsl.ModelError, match="no steady state"):
        Solved(model("a population that dies out"), records, tolerance=TOLERANCE)()


def test_a_per_dose_term_that_never_ends_has_no_steady_state():
    text = "$COMPARTMENTS a" + HEAD + "$DES DADT(a) = DOSE(a)/(1 + TAD) - K*a\n$ERROR Y = a"
    with pytest.raises(pkdsl.ModelError, match="no steady state"):
        Solved(text, [dose(0, SS=1, II=12), *samples(1)])()


@pytest.mark.parametrize("record", [{"AMT": 0, "RATE": 0, "II": 0}, {"AMT": 0}, {"AMT": np.nan}])
@pytest.mark.parametrize("loss, level", [("K*a", 100), ("300*K*a/(50 + a)", 25)])
@pytest.mark.parametrize("engine", ENGINES)
def test_without_a_dose_it_is_that_of_the_equations_own_input(record, loss, level, engine):
    text = f"$COMPARTMENTS a\n$THETA K = 0.2\n$DES DADT(a) = 20 - {loss}\n$ERROR Y = a"
    records = [{"TIME": 0, "SS": 1, **record}, *samples(0, 2)]
    assert_allclose(Solved(text, records, engine)(), level, rtol=1e-6)
