"""`KEPT`, against the same recursions written as loops, and against finite differences."""

from math import exp

import numpy as np
import pytest
from solving import Solved, columns, dose, samples

import pkdsl

HEAD = """
$COMPARTMENTS central
$THETA TVK = (0, 0.3), GAIN = 0.02
$OMEGA ETA_K = 0.1, ETA_G = 0.1
$SIGMA ADD = 1
"""
TIMES = (1, 2, 4, 7)
RECORDS = [dose(0), *samples(1, 2), dose(3), *samples(4, 7)]
PLAIN = "$PK K = TVK*EXP(ETA_K)\n$DES DADT(central) = -K*central\n$ERROR\n"


def stepped(rate=lambda amount: 0.3):
    """The amount on each record, with a rate constant that follows the previous record's."""
    amounts, now = [0.0], 0
    for record in RECORDS:
        decay = exp(-rate(amounts[-1]) * (record["TIME"] - now))
        amounts.append(amounts[-1] * decay + record.get("AMT", 0))
        now = record["TIME"]
    return np.array(amounts[1:])


OBSERVED = [1, 2, 4, 5]
CASES = {
    "the previous amount": (PLAIN + "Y = KEPT(central, 0) + ADD", np.roll(stepped(), 1)),
    "a peak": (
        PLAIN + "PEAK = KEPT(PEAK, 0)\nIF (central > PEAK) PEAK = central\nY = PEAK + ADD",
        np.maximum.accumulate(stepped()),
    ),
    "a sum": (
        PLAIN + "SUM = KEPT(SUM, GAIN) + EXP(ETA_G)*central**2\nY = SUM + ADD",
        0.02 + np.cumsum(stepped() ** 2),
    ),
    "an amount in $PK": (
        "$PK K = TVK*EXP(ETA_K) + GAIN*EXP(ETA_G)*SQRT(KEPT(central, 0))\n"
        "$DES DADT(central) = -K*central\n$ERROR Y = central + ADD",
        stepped(lambda amount: 0.3 + 0.02 * amount**0.5),
    ),
    "data": (
        PLAIN + "LAST = KEPT(LAST, 0)\nIF (AMT > 0) LAST = TIME\nY = K*(TIME - LAST) + ADD",
        0.3 * np.array([0, 1, 2, 0, 1, 4]),
    ),
    "until a time between records": (
        "$PK K = TVK*EXP(ETA_K)\n$DES DADT(central) = -K*central\n"
        "HELD = KEPT(HELD, 0)\nIF (T < 1.5) HELD = central\n$ERROR Y = HELD + ADD",
        100 * np.exp(-0.3 * np.array([0, 1, 1.5, 1.5, 1.5, 1.5])),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_derivatives(case):
    code, expected = CASES[case]
    solved = Solved(HEAD + code, RECORDS)
    assert solved() == pytest.approx(expected[OBSERVED], rel=1e-6)
    solved.check_derivatives()


def test_another_engine_carries_them_too():
    code, expected = CASES["an amount in $PK"]
    assert Solved(HEAD + code, RECORDS, "scipy")() == pytest.approx(expected[OBSERVED], rel=1e-6)


def test_a_simulation_keeps_each_subjects_own():
    model = pkdsl.parse(HEAD + CASES["a peak"][0] + "\n$TABLE central")
    design = {"TIME": [0, 1, 3, 4], "AMT": [100, 0, 80, 0]}
    rows = pkdsl.simulate(model, design, replicates=20, seed=1)
    peaks = rows.groupby("REP")["central"].cummax()
    assert peaks.nunique() > 5 and rows["IPRED"].tolist() == pytest.approx(peaks.tolist())


def test_rows_that_are_added_between_records_are_no_records():

    from pkdsl.data import read_study
    from pkdsl.data.grid import refined
    from pkdsl.engines.contract import Job, open_engine
    from pkdsl.model.parameters import parameter_vector
    from pkdsl.model.stages.program import MEAN

    code, expected = CASES["a sum"]
    model = pkdsl.parse(HEAD + code)
    study, is_original = refined(model, read_study(columns(RECORDS), model), 3)
    engine = open_engine("native", Job(model, study, [MEAN], is_original))
    jets = engine.solve(np.arange(1), parameter_vector(model), np.zeros((1, 2))).jets
    assert jets.ravel() == pytest.approx(expected)


def test_a_kept_dv_follows_the_draws_unless_it_is_a_baseline():
    text = "$THETA R = 0.5\n$SIGMA ADD = 1\n$ERROR\n"
    design = {"TIME": [0, 1, 2, 3], "DV": [4, 3, 1, 2]}
    rows = pkdsl.simulate(pkdsl.parse(text + "Y = R*KEPT(DV, 0) + ADD"), design, seed=1)
    assert rows["IPRED"].tolist() == pytest.approx([0, *0.5 * rows["DV"][:-1]])
    baseline = pkdsl.parse(text + "BASE = KEPT(BASE, DV)\nY = R*BASE + ADD")
    assert pkdsl.simulate(baseline, design, seed=1)["IPRED"].tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("target", ["scipy", "nonmem"])
def test_an_export_is_refused_by_name(target, tmp_path):
    model = pkdsl.parse(HEAD + CASES["an amount in $PK"][0])
    data = {"data": columns(RECORDS)} if target == "nonmem" else {}
    with pytest.raises(pkdsl.ModelError, match="KEPT"):
        pkdsl.export(model, to=target, out=tmp_path / ("run" if data else "module.py"), **data)


def test_a_residual_error_cannot_be_kept():
    with pytest.raises(pkdsl.ModelError, match=r"KEPT\(E, ...\) cannot depend on ADD"):
        pkdsl.parse("$SIGMA ADD = 1\n$ERROR\nE = KEPT(E, 0)/2 + ADD\nY = E")


def test_a_value_that_is_set_at_an_instant_does_not_stall_the_solver():
    code = (
        "$DES\nX = -GAIN*200\nIF (T == 0) X = 0\nDADT(central) = EXP(X)\n$ERROR Y = central + ADD"
    )
    assert Solved(HEAD + code, samples(0, 5))() == pytest.approx([0, 5 * exp(-4)], rel=1e-6)
