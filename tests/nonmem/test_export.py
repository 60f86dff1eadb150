"""`export --to nonmem`: each stream keeps NM-TRAN's rules, and imported again gives the OFV."""

import re
from pathlib import Path

import nmtran
import numpy as np
import pandas as pd
import pytest
from generated import histories, models, programs
from hard_models import trained
from hypothesis import given, settings
from solving import columns

import pkdsl
from pkdsl.errors import ModelError, UsageError

LIBRARY = Path(__file__).resolve().parents[2] / "models"


def ofv(model, data=None, method=None):
    return pkdsl.fit(model, data, maxeval=0, threads=1, method=method).ofv


def round_trip(model, data, folder, method=None):
    """Returns the stream."""
    model = pkdsl.parse(model) if isinstance(model, str) else model
    text = pkdsl.export(model, data, to="nonmem", out=folder, force=True)
    nmtran.check(text)
    expected = ofv(model, data, method)
    assert ofv(folder / "model.ctl", method=method) == pytest.approx(expected, abs=2e-3, rel=1e-6)
    return text


@pytest.mark.parametrize(
    "name", sorted(p.parent.name for p in LIBRARY.glob("*/model.pkm") if "NN(" not in p.read_text())
)
def test_the_library(name, tmp_path):
    model, data = pkdsl.load(LIBRARY / name / "model.pkm"), pd.read_csv(LIBRARY / name / "data.csv")
    few = data[data.ID.isin(data.ID.unique()[:4])]
    round_trip(model, few, tmp_path, "LAPLACE" if model.outcomes and model.etas else None)


@settings(deadline=None, max_examples=3)
@given(models(), histories())
def test_generated_models(tmp_path_factory, text, records):
    folder, data = tmp_path_factory.mktemp("out"), columns(records)
    if "TAD" in text and any(record.get("SS") for record in records):
        with pytest.raises(ModelError, match="steady state"):
            pkdsl.export(pkdsl.parse(text), data, to="nonmem")
    else:
        round_trip(text.replace("TLAG*EXP(E1/10)", "TLAG"), data, folder, "FO")


@settings(deadline=None, max_examples=3)
@given(programs())
def test_generated_code(tmp_path_factory, text):
    round_trip(text, study(TWICE, **WEIGHT), tmp_path_factory.mktemp("out"), "FO")


def study(doses=({"TIME": 0},), times=(0.5, 2, 5, 13, 26, 40), subjects=2, **given):
    """`given` are further columns, as functions of the table."""
    rows = [{"AMT": 100, "EVID": 1} | dose for dose in doses] + [
        {"TIME": t, "EVID": 0} for t in times
    ]
    one = pd.DataFrame(rows).sort_values("TIME", kind="stable")
    data = pd.concat([one.assign(ID=k + 1) for k in range(subjects)], ignore_index=True)
    values = np.random.default_rng(1).uniform(1, 4, len(data)).round(2)
    return data.assign(DV=np.where(data.EVID == 0, values, np.nan)).assign(**given)


def oral(pk="", dose="", error="Y = C*(1 + PROP) + ADD", more="", loss="CL*C"):
    return f"""
$COMPARTMENTS gut, central
$THETA KA = (0, 1.1), TVCL = (0, 2), TVV = (0, 25), X = (0, 0.6, 5)
$OMEGA ETA_CL = 0.1, ETA_V = 0.05
$SIGMA PROP = 0.04, ADD = 0.3
{more}
{dose and "$DOSE " + dose}
$PK
  CL = TVCL*EXP(ETA_CL)
  V = TVV*EXP(ETA_V)
  {pk}
$DES
  C = central/V
  DADT(gut) = -KA*gut
  DADT(central) = KA*gut - {loss}
$ERROR
  {error}
"""


SERIES = [{"TIME": 0, "ADDL": 2, "II": 12}]
TWICE = [{"TIME": 0, "ADDL": 1, "II": 7}, {"TIME": 20, "AMT": 50}]
WEIGHT = {"WT": lambda d: 60 + d.TIME + 5 * d.ID}
OCCASION = {"OCC": lambda d: np.where(d.TIME < 20, "spring", "autumn")}
BELOW = {"CENS": lambda d: 1 * (d.DV < 1.8) - (d.DV > 3.7)}
BRANCHES = """
  IF (SEX == "F" AND NOT (WT > 70 OR WT < 62)) THEN
    CL = CL*1.2
    CL = CL + X
  ELSE IF (MAX(CL, 2, X) > 2 AND (WT > 80 OR SEX != "M")) THEN
    IF (WT > 90) CL = CL*TANH(V/30)
    V = V + FLOOR(-WT/7) + 20 + MOD(V, 4)/10
  ELSE
    CL = MIN(CL, 1.9) + (WT > 66)*EXPIT(LOGIT(X))
  END IF"""
ANALYTES = """
  Y = C*(1 + DRUG) + ADD
  IF (DVID == 2) LOG(Y) = LOG(X*C) + MET + PROP"""

CASES = {
    "last value kept": (oral("CL = CL*WT/70", more="$INPUT WT LOCF"), study(SERIES, **WEIGHT)),
    "next value": (oral("CL = CL*WT/70", more="$INPUT WT NOCB"), study(SERIES, **WEIGHT)),
    "F of the dose's own row": (
        oral(dose="gut F = WT/100, LAG = X", more="$INPUT WT"),
        study(TWICE, **WEIGHT),
    ),
    "F of a carried column": (
        oral(dose="gut F = WT/100", more="$INPUT WT LOCF"),
        study([{"TIME": 1, "ADDL": 3, "II": 4}], **WEIGHT),
    ),
    "F and a lag of the next record": (
        oral(dose="gut F = WT/100, LAG = WT/50", more="$INPUT WT NOCB"),
        study([{"TIME": 1, "ADDL": 3, "II": 4}], **WEIGHT),
    ),
    "occasions": (
        oral(
            "CL = CL*EXP(K1)",
            "gut F = EXP(K2)",
            more="$INPUT OCC LOCF\n$OMEGA BLOCK PER OCC\nK1 = 0.1\nK2 = 0.02, 0.2",
        ),
        study(TWICE, **OCCASION),
    ),
    "second route at steady state": (
        oral(dose="gut F = X, LAG = 1\ncentral FROM gut F = 1 - X, DURATION = 3*X"),
        study([{"TIME": 0, "SS": 1, "II": 12, "ADDL": 1}]),
    ),
    "two routes into one compartment": (
        oral(dose="gut F = X\ncentral FROM gut F = 1 - X, RATE = 40"),
        study([{"TIME": 0, "CMT": "gut", "ADDL": 2, "II": 12}, {"TIME": 4, "CMT": "central"}]),
    ),
    "lengths of infusions": (
        oral(dose="gut F = X"),
        study([{"TIME": 0, "DUR": 3, "ADDL": 2, "II": 12}, {"TIME": 4, "DUR": 1}]),
    ),
    "placebo, reset and switch": (
        oral(),
        study(
            [
                {"TIME": 0},
                {"TIME": 1, "EVID": 2, "AMT": 0, "CMT": -1},
                {"TIME": 3, "AMT": 0},
                {"TIME": 20, "EVID": 4},
            ]
        ),
    ),
    "time since a dose": (
        oral("CL = CL*(1 + EXP(-TAD))\nV = V + T/10"),
        study([{"TIME": 1, "ADDL": 1, "II": 7}, {"TIME": 20, "AMT": 0}]),
    ),
    "time since a lagged dose": (
        oral(dose="gut LAG = X", loss="CL*C*(1 + EXP(-TAD))"),
        study(TWICE),
    ),
    "per-dose term": (
        oral(
            dose="central NOBOLUS F = X, LAG = 1",
            loss="CL*C + (0 - DOSE(central))*TAD**X*EXP(-TAD)/(1 + C**2)",
        ),
        study([*TWICE, {"TIME": 24, "EVID": 4}]),
    ),
    "branches": (
        oral(BRANCHES, more="$INPUT WT NOCB, SEX"),
        study(subjects=3, SEX=lambda d: d.ID.map({1: "F", 2: "M", 3: "other"}), **WEIGHT),
    ),
    "names that NONMEM has": (
        oral(
            "F1 = X\nS2 = 2\nF = F1*S2\n_A = L2\n"
            "A_VERY_LONG_NAME_OF_A_FACTOR = F*_A\nR1 = A_VERY_LONG_NAME_OF_A_FACTOR",
            error="V = V*R1\nIPRED = C*V/25\nY = IPRED + ADD + PROP*(CMT == 7)",
            more="$INPUT L2\n$TABLE V, gut, TAD, Y, ETA_V",
        ),
        study(L2=1.1, DATE_=3, CMT=lambda d: np.where(d.TIME > 3, 7, 1)),
    ),
    "censoring with limits": (
        oral(error="NOISE = ADD\nIF (TIME > 3) NOISE = 2*ADD\nY = C*EXP(PROP) + NOISE"),
        study(**BELOW, LIMIT=lambda d: np.where((d.CENS == 1) & (d.ID == 1), 0, np.nan)),
    ),
    "censored logarithms": (
        oral(error="LOG(Y) = LOG(C) + ADD"),
        study(**BELOW, LIMIT=lambda d: np.where(d.CENS == 1, 0.2, np.nan)),
    ),
    "shared errors": (
        oral(error=ANALYTES, more="$SIGMA BLOCK PER SAMPLE\nDRUG = 0.1\nMET = 0.05, 0.2"),
        study(times=[2] * 4 + [5] * 3, DVID=[0, 1, 1, 2, 2, 1, 2, 1] * 2, SAMPLE=[*"-ababccd"] * 2),
    ),
    "mixture": (
        oral(
            'IF (KIND == "slow") CL = CL/2\nP = EXPIT(X - WT/100)',
            more="$INPUT WT\n$MIXTURE KIND slow = P, fast = 1 - P",
        ),
        study(**WEIGHT),
    ),
    "events since the last row, with late entry": (
        oral(
            error="IF (DVID == 2) THEN\nH = X*C/20\nY ~ EVENT(H*T**0.3, repeated, entry = FIRST)\n"
            "ELSE\n  Y = C + ADD + PROP\nEND IF",
            more="$INPUT FIRST",
        ),
        study(
            DVID=lambda d: 1 + (d.TIME > 3),
            FIRST=1.5,
            DV=lambda d: np.where(d.TIME > 3, d.index % 3, d.DV),
        ),
    ),
    "kept values": (
        oral(
            "DOSES = KEPT(DOSES, X) + AMT/100",
            error="TOP = MAX(KEPT(TOP, 0), C)\nY = TOP + DOSES + ADD",
        ),
        study(TWICE),
    ),
    "least squares": (oral(error="Y = C", more="$ESTIMATION LOSS = WMSE"), study()),
    "values that NONMEM cannot start from": (
        oral(
            "CL = CL*EXP(A + B + SLOPE + EDGE)*HUGE/3e8",
            more="$THETA SLOPE = 0, EDGE = (0, 0, 1), HUGE = (0, 3e8)\n"
            "$OMEGA BLOCK\nA = 0.1\nB = 0.1, 0.1",
        ),
        study(),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_feature(name, tmp_path):
    text, data = CASES[name]
    round_trip(text, data, tmp_path, "LAPLACE" if "EVENT" in text else None)


@pytest.mark.parametrize(
    ("statement", "values"),
    [
        ("Y ~ BINOMIAL(5, EXPIT(X))", [0, 2, 5]),
        ("Y ~ POISSON(EXP(X))", [0, 2, 7]),
        ("Y ~ BETA(EXPIT(X), 4)", [0.1, 0.5, 0.8]),
        ("LOG(Y) ~ STUDENT(4, X, 0.7)", [0.3, 2, 9]),
        ("Y ~ CATEGORICAL(0.2, 0.8*EXPIT(X), 0.8*EXPIT(-X), first = 1)", [1, 2, 3]),
        ("Y ~ BERNOULLI(EXPIT(X + PREVIOUS(DV, X)))", [1, 0, 1]),
        ("LIKELIHOOD = PHI(X)\n  IF (DV == 0) LIKELIHOOD = 1 - LIKELIHOOD", [1, 0, 1]),
    ],
)
def test_a_family(statement, values, tmp_path):
    text = f"$THETA M = 0.4\n$OMEGA E = 0.3\n$ERROR\n  X = M + E\n  {statement}"
    stream = round_trip(text, {"ID": [1] * 3, "DV": values}, tmp_path, "LAPLACE")
    assert "-2LL" in stream


NETWORKS = """
$INPUT WT
$COMPARTMENTS central
$THETA V = (0, 30)
$SIGMA ADD = 0.3
$DES
  OUT, BACK = NN(central/V, WT, hidden = (3, 2), act = tanh)
  DADT(central) = -0.1*central - 0.1*OUT + 0.01*BACK - DOSE(central)*0.01*NN(t, neg, hidden = 2)
$ERROR Y = central/V + 0.1*NN(TIME, bias, hidden = 2, act = relu) + ADD
"""


def test_networks(tmp_path):
    data = study(TWICE, WT=lambda d: 60 + 9 * d.ID)
    with pytest.raises(ModelError, match="OUT, which has no weights yet"):
        pkdsl.export(pkdsl.parse(NETWORKS), data, to="nonmem")
    round_trip(trained(NETWORKS, scale=20.0), data, tmp_path)


@pytest.mark.parametrize(
    ("equations", "expected"),
    [
        ("DADT(a) = Q*(b/W - a/U)\nDADT(b) = -Q*(b/W - a/U) - CL*b/W", "ADVAN3 TRANS4"),
        ("K = CL/W\nDADT(a) = Q*b - K*a\nDADT(b) = -Q*b", "ADVAN2 TRANS2"),
        ("DADT(a) = -0.3*Q*a - 0.7*Q*a\nDADT(b) = Q*a - CL*b", "ADVAN2 TRANS1"),
        ("DADT(a) = -Q*a\nDADT(b) = 0.3*Q*a - CL*b/W", "ADVAN5 TRANS1"),
        ("DADT(a) = -CL*a/W\nDADT(b) = Q*(a - b)", "ADVAN13"),
        ("DADT(a) = U - Q*a\nDADT(b) = Q*a - CL*b", "ADVAN13"),
    ],
)
def test_the_advan(equations, expected, tmp_path):
    text = f"""$COMPARTMENTS a, b
$THETA CL = (0, 0.4), Q = (0, 0.5), U = (0, 9), W = (0, 4)
$SIGMA ADD = 1
$DES\n{equations}
$ERROR Y = (a + 2*b)/30 + ADD"""
    assert f"$SUBROUTINES {expected}" in round_trip(text, study(SERIES), tmp_path)


def test_priors_pull_the_estimates_alike(tmp_path):
    priors = """$PRIOR
  TVV ~ LOGNORMAL(LOG(30), 0.2)
  (X, LOG(KA)) ~ MVNORMAL((1, 0.3), (0.04, 0.01, 0.09))
  ETA_V ~ INVWISHART(12, 0.2)
  ADD ~ INVWISHART(8, 0.5)"""
    model, data = pkdsl.parse(oral("CL = CL*X", more=priors)), study(subjects=4)
    round_trip(model, data, tmp_path)
    fit, again = pkdsl.fit(model, data, threads=1), pkdsl.fit(tmp_path / "model.ctl", threads=1)
    assert again.ofv == pytest.approx(fit.ofv, abs=0.01)
    logged = {theta.name: theta.value for theta in again.model.thetas}["LOG_TVV"]
    assert np.exp(logged) == pytest.approx(fit.model.thetas[2].value, rel=1e-3)


def test_a_mu_is_constant_and_has_its_thetas_to_itself():
    text = oral(more="$INPUT WT NOCB, AGE", error="Y = C + ADD*TVV + PROP")
    text = text.replace("TVCL*", "TVCL*(WT/70)**0.75*(AGE/40)**X*")
    stream = pkdsl.export(pkdsl.parse(text), study(AGE=30, **WEIGHT), to="nonmem")
    assert "MU_1 = LOG(TVCL) + X*LOG(AGE/40)\n  CL = EXP(MU_1 + ETA(1))*(WT/70)**0.75" in stream
    assert "V = TVV*EXP(ETA(2))" in stream


def test_everything_that_blocks_is_listed():
    more = "$PRIOR X ~ HALFNORMAL(1)\n$OMEGA BLOCK\nA = 1\nB = 0 FIX, 1\nD = 0.1, 0.1, 1"
    text = oral("CL = KEPT(V, CL)*T*EXP(A + B + D)", error="Y ~ STUDENT(4, C, 1)", more=more)
    with pytest.raises(ModelError) as raised:
        pkdsl.export(
            pkdsl.parse(text), study([{"TIME": 0, "SS": 1, "II": 12}], **BELOW), to="nonmem"
        )
    for cause in ("X ~ HALFNORMAL", "zeros in the block of A", "steady state", "STUDENT", "KEPT"):
        assert cause in str(raised.value)


def test_text_stays_text(tmp_path):
    text = "$PROBLEM Größe &\n" + oral().replace("ADD = 0.3", "ADD = 0.3 ; µg $DATA 日 &")
    text = text.replace("EXP(ETA_V)", "EXP(ETA_V) ; " + "long " * 50 + "&")
    stream = round_trip(text, study(ID=lambda d: "=A," + d.ID.astype(str)), tmp_path)
    assert "; ADD ; ug $DATA ?\n" in stream
    assert pd.read_csv(tmp_path / "subjects.csv").original.tolist() == ["'=A,1", "'=A,2"]


def test_a_fit_gives_its_estimates_and_edits_are_kept(tmp_path):
    folder, out = LIBRARY / "theophylline", tmp_path / "out"
    fit = pkdsl.fit(folder / "model.pkm", folder / "data.csv", out=tmp_path / "fit", threads=1)
    stream = pkdsl.export(tmp_path / "fit", to="nonmem", out=out)
    assert float(re.search(r"is\s+(?:; )?(\d+\.\d+)", stream)[1]) == pytest.approx(
        fit.ofv, abs=1e-3
    )
    assert ofv(out / "model.ctl") == pytest.approx(fit.ofv, abs=1e-4)
    with pytest.raises(UsageError):
        pkdsl.export(fit, to="nonmem", out=out)
    (out / "model.ctl").write_text(stream + "; mine\n")
    pkdsl.export(fit, to="nonmem", out=out, force=True)
    assert any("; mine" in file.read_text() for file in out.iterdir())


def test_the_table_has_ipred_on_the_scale_of_dv(tmp_path):
    model = (
        "$THETA LEVEL = 50\n$OMEGA E = 0.1\n$SIGMA ERR = 0.1\n$ERROR LOG(Y) = LOG(LEVEL) + E + ERR"
    )
    text = round_trip(model, {"ID": [1, 1, 2], "TIME": [0, 1, 0], "DV": [40, 60, 45]}, tmp_path)
    assert "Y = IPRED + GEOMEAN*EPS(1)" in text
