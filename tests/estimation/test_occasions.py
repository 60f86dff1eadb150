"""Subjects with many occasions are solved in pieces, which must give what the whole does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from solving import parsed
from studies import ORAL, check_gradient

import pkdsl
from pkdsl.data import read_study
from pkdsl.engines import occasions
from pkdsl.estimation import Options
from pkdsl.likelihood.problem import open_objective

MODEL = (
    ORAL.replace("EXP(ETA_CL)", "EXP(ETA_CL + K_CL)").replace("2.5)", "0.5)")
    + "$INPUT OCC NOCB\n$OMEGA BLOCK PER OCC\n K_CL = 0.03\n K_F = 0.01, 0.05\n"
    + "$DOSE depot F = EXP(K_F)\n"
)
LOCF = MODEL.replace("NOCB", "LOCF")
TURNOVER = (
    MODEL.replace("CL/V*central", "10*CL*central/(central + 10*V)")
    .replace("depot, central", "depot, central, effect")
    .replace("$ERROR", "  DADT(effect) = 0.01*(1e-3 - effect*(1 + central/V))\n$ERROR")
    .replace("C = central/V", "C = central/V + 1000*effect")
    .replace("$DES", "  A_0(effect) = 1e-3*EXP(ETA_V)\n$DES")
)
DAYS = 8


def daily(**dosing):
    """With a half-life of 35 hours, most of each dose is carried over."""
    rows = [
        {"ID": i, "TIME": 24 * day + hour, "OCC": day, "AMT": 0, "EVID": 0}
        | ({"AMT": 100, "EVID": 1, **dosing} if hour == 0 else {})
        for i in (1, 2, 3)
        for day in range(DAYS + 1 - i)
        for hour in (0, 1 + i, 10)
    ]
    return pd.DataFrame(rows).fillna(0)


def one_series():
    rows = daily(ADDL=DAYS, II=24)
    return rows[(rows["AMT"] == 0) | (rows["TIME"] == 0)]


def with_resets():
    rows = daily()
    rows.loc[rows["TIME"].isin([72, 144]), "EVID"] = 4
    return rows.assign(TIME=rows["TIME"] % 72)


CASES = {
    "the next record's occasion": (MODEL, daily(), True),
    "the last record's occasion": (LOCF, daily(), True),
    "additional doses in each occasion": (MODEL, daily(ADDL=2, II=8), True),
    "one series of doses": (MODEL, one_series(), True),
    "one series, last record's": (LOCF, one_series(), True),
    "resets": (LOCF, with_resets(), True),
    "occasions that return": (MODEL, daily().eval("OCC = OCC % 6"), True),
    "a nonlinear model with a baseline": (TURNOVER, daily(), True),
    "an infusion that goes past a cut": (MODEL, daily(RATE=5), False),
}


def simulated(text, design):
    return design.assign(DV=pkdsl.simulate(parsed(text), design, seed=1)["DV"].to_numpy())


def evaluated(text, data, method):
    model, options = parsed(text), Options(method)
    model = replace(model, settings=replace(model.settings, tol=1e-9))
    objective = open_objective(model, read_study(data, model), options)
    point = objective.evaluate(objective.transform.start + 0.1, None, 1e-12)
    return point.contributions.ofvs, point.scores, point.modes.eta, objective.information(point)


@pytest.mark.parametrize("case", CASES)
def test_pieces_give_the_whole(case, monkeypatch):
    text, design, is_cut = CASES[case]
    data, solve, were_cut = simulated(text, design), occasions.PieceEngine.solve, []

    def watched(*arguments):
        pieces = solve(*arguments)
        were_cut.append(pieces is not None)
        return pieces

    monkeypatch.setattr(occasions.PieceEngine, "solve", watched)
    in_pieces = evaluated(text, data, "FOCEI")
    assert set(were_cut) == {is_cut}
    monkeypatch.setattr(occasions, "WORTH_CUTTING", np.inf)
    for found, expected in zip(in_pieces, evaluated(text, data, "FOCEI"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("method", ["FOCEI", "LAPLACE"])
def test_gradient_against_differences(method):
    check_gradient(MODEL, simulated(MODEL, daily()), method)
