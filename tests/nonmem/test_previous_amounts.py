"""Amounts kept from an earlier record, against the likelihoods of a Gompertz hazard."""

from math import exp, log

import pytest

import pkdsl
from pkdsl.nonmem import translate

STREAM = """
$PROB events
$INPUT ID TIME DV EVID
$DATA d.csv
$SUB ADVAN13 TOL=9
$MODEL COMP=(HAZARD)
$PK
BASE = THETA(1)*EXP(ETA(1))
{pk}
$DES DADT(1) = BASE*EXP(THETA(2)*T)
$ERROR
HAZ = BASE*EXP(THETA(2)*TIME)
{error}
$THETA (0, 0.2) 0.05
$OMEGA {omega}
$EST METHOD=1 LAPLACE LIKE MAXEVAL=0
"""
EVENTS = {1: [(2, 1), (2, 1), (5, 1), (9, 0)], 2: [(9, 0)], 3: [(4, 1), (9, 0)]}
START = "IF (NEWIND.NE.2) OLD = 0"
REPEATED = "SUR = EXP(OLD - A(1))\nOLD = A(1)\nY = SUR*HAZ**DV"


def cumulative(time):
    return 0.2 / 0.05 * (exp(0.05 * time) - 1)


def rows(events):
    return "".join(
        f"{subject},0,0,2\n" + "".join(f"{subject},{time},{dv},0\n" for time, dv in own)
        for subject, own in events.items()
    )


@pytest.mark.parametrize(("pk", "error"), [(START, ""), ("", START)])
def test_repeated_events(write, tmp_path, pk, error):
    path = write(STREAM.format(pk=pk, error=f"{error}\n{REPEATED}", omega="0 FIX"), rows(EVENTS))
    densities = sum(log(0.2) + 0.05 * time for own in EVENTS.values() for time, dv in own if dv)
    expected = -2 * (densities - 3 * cumulative(9))
    assert pkdsl.fit(path).ofv == pytest.approx(expected, abs=1e-4)
    model = pkdsl.import_nonmem(path, out=tmp_path / "run")
    assert pkdsl.fit(model, model.with_name("data.csv")).ofv == pytest.approx(expected, abs=1e-4)


def test_a_frailty_sees_the_whole_hazard_once(write):
    """The survivals between events multiply to the survival at the end."""
    codes = (f"{START}\n{REPEATED}", "Y = HAZ\nIF (DV.EQ.0) Y = EXP(-A(1))")
    kept, direct = (
        pkdsl.fit(write(STREAM.format(pk="", error=code, omega=0.3), rows(EVENTS)), maxeval=99)
        for code in codes
    )
    assert kept.trace.ofv[0] == pytest.approx(direct.trace.ofv[0], abs=1e-3)
    assert kept.ofv == pytest.approx(direct.ofv, abs=1e-3)


def test_an_event_within_an_interval(write):
    error = """
        SUR = EXP(-A(1))
        IF (DV.EQ.2) LAST = SUR
        IF (DV.NE.2) LAST = LAST
        Y = 1
        IF (DV.EQ.3) Y = LAST - SUR
    """
    stream = STREAM.format(pk="IF (NEWIND.LE.1) LAST = 1", error=error, omega="0 FIX")
    events = {1: [(1, 2), (3, 2), (4, 0), (6, 3)], 2: [(2, 3)]}
    chances = [exp(-cumulative(start)) - exp(-cumulative(end)) for start, end in ((3, 6), (0, 2))]
    expected = -2 * sum(map(log, chances))
    assert pkdsl.fit(write(stream, rows(events))).ofv == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("number", [1, 2])
def test_an_amount_that_is_dosed_or_fed(predpp, number):
    records = "$SUB ADVAN2\n$PK\nK = THETA(1)*EXP(ETA(1))\nKA = 2"
    error = f"{START}\nY = OLD + EPS(1)\nOLD = A({number})"
    translation = predpp(records, error=error, data="1,0,100,.\n1,1,.,5\n1,4,.,3\n")
    table = pkdsl.simulate(translation.model, translation.data, typical=True)
    expected = [100, 100 * exp(-2)] if number == 1 else [0, 200 * (exp(-1) - exp(-2))]
    assert table.PRED[1:].tolist() == pytest.approx(expected) and len(table) == 3


@pytest.mark.parametrize(
    "code",
    [
        "IF (A(1) > OLD) OLD = A(1)",
        "IF (T < THETA(2)) THEN\nOLD = A(1)\nELSE\nOLD = OLD\nENDIF",
        "Z = OLD\nOLD = A(1)",
    ],
)
def test_what_follows_the_steps_of_nonmems_solver_is_refused(write, code):
    stream = STREAM.format(pk=START, error="Y = EXP(-A(1))", omega=0.1)
    stream = stream.replace("$DES DADT(1) =", f"$DES\nZ = 0\n{code}\nDADT(1) = Z + OLD +")
    with pytest.raises(pkdsl.ModelError, match="OLD, which .DES carries"):
        translate(write(stream, rows(EVENTS)))
