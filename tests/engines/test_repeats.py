"""Long series of doses, where the intervals that only repeat the last are left out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from solving import Solved, dose, samples

MODEL = """
    $INPUT W LOCF
    $COMPARTMENTS depot, central, other
    $THETA KA = 1.1, VM = 30, KM = 60, SLOW = 1e-4
    $OMEGA E1 = 0.1, E2 = 0.1
    {dosing}
    $DES
      DADT(depot) = -KA*EXP(E2)*depot
      DADT(central) = KA*EXP(E2)*depot - {loss}*VM*EXP(E1 + W)*central/(KM + central)
      DADT(other) = {other}
    $ERROR
      Y = central
      IF (DVID == 1) Y = other"""
DAYS = 80
DAILY = [dose(0, ADDL=DAYS - 1, II=24, W=0)]
ALTERNATE = [dose(12 * k, 100 if k % 2 else 40, W=0) for k in range(2 * DAYS)]
CASES = {
    "an area": ({}, DAILY),
    "a lag": ({"dosing": "$DOSE depot LAG = 0.3*EXP(E1), F = EXP(E2)"}, DAILY),
    "infusions": ({"dosing": "$DOSE depot F = EXP(E2)"}, [DAILY[0] | {"RATE": 3}]),
    "morning and evening": ({}, ALTERNATE),
    "one larger dose": ({}, [*ALTERNATE[:-3], ALTERNATE[-3] | {"AMT": 101}, *ALTERNATE[-2:]]),
    "a late covariate": ({}, [d | {"W": 0.1 * (d["TIME"] > 24 * DAYS - 40)} for d in ALTERNATE]),
    "a second series": ({}, [*DAILY, dose(5, CMT=2, ADDL=DAYS // 2 - 1, II=48.2)]),
    "a slow induction": ({"other": "SLOW*SLOW*central", "loss": "(1 + other)"}, DAILY),
    "a dying population": ({"other": "(0.01 - SLOW*20*central)*other"}, DAILY),
    "the time since a dose": ({"loss": "(1 + EXP(-TAD))"}, DAILY),
    "a rhythm of the clock": ({"loss": "(1 + 0.2*SIN(T/100))"}, DAILY),
    "a late change": ({"loss": "(1 + MAX(0, MIN(other - 1500, 1)))", "other": "1"}, DAILY),
}


def text(dosing="", loss="1", other="central"):
    return MODEL.format(dosing=dosing, loss=loss, other=other)


@pytest.mark.parametrize("name", CASES)
def test_leaving_intervals_out_changes_nothing(name):
    """A sample in each interval has them all solved."""
    options, doses = CASES[name]
    end, start = 24 * DAYS, [dose(0, 1, CMT=3, W=0)]
    last = [*samples(end - 2, end + 1, W="."), *samples(end + 1, DVID=1, W=".")]
    found = []
    for between in ([], samples(*np.arange(11.0, end - 2, 24), W=".")):
        records = sorted([*start, *doses, *between, *last], key=lambda row: row["TIME"])
        records = [{"W": "."} | row for row in records]
        found.append(Solved(text(**options), records, tolerance=1e-9).jets(2)[-3:])
    for row, expected in zip(*found, strict=True):
        units = np.array([1, 1, 1, 1.1, 30, 60, 1e-4])
        assert_allclose(row * units, expected * units, rtol=1e-6, atol=1e-6 * expected[0, 0])


def test_ten_years_of_doses_reach_the_steady_state_and_keep_adding_to_the_area():
    def rates(_, x):
        return [-1.1 * x[0], 1.1 * x[0] - 30 * x[1] / (60 + x[1]), x[1]]

    x, areas = np.zeros(3), []
    for _ in range(12):
        x = solve_ivp(rates, (0, 24), x + [100, 0, 0], rtol=1e-11, atol=1e-14).y[:, -1]
        areas.append(x[2])
    records = [dose(0, ADDL=3649, II=24, W=0), *samples(24 * 3650), *samples(24 * 3650, DVID=1)]
    area = areas[-1] + (3650 - 12) * (areas[-1] - areas[-2])
    assert_allclose(Solved(text(), records)(), [x[1], area], rtol=1e-7)
