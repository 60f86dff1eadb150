"""A covariate that spoils an individual parameter is named, by each command that simulates."""

import numpy as np
import pytest

import pkdsl

TEXT = """
$INPUT CRCL
$COMPARTMENTS central, tissue
$THETA TVCL = 2, TVV = 10, Q = 8, V2 = 30
$OMEGA ETA = 0.1
$SIGMA ADD = 1
$PK
  V = TVV
  CL = TVCL*EXP(ETA)
  {line}
$DES
  DADT(central) = -(CL + Q)/V*central + Q/V2*tissue
  DADT(tissue) = Q/V*central - Q/V2*tissue
$ERROR Y = central/V + ADD
"""


def commands(model, crcl, **regimen):
    given = {"dose": 100, "every": 12, "set": {"CRCL": crcl}, **regimen}
    yield lambda: pkdsl.simulate(model, times=[6], seed=1, **given)
    yield lambda: pkdsl.derive(model, "AUC", **given)
    yield lambda: pkdsl.dose(model, target="Trough > 1", subjects=10, **given)


@pytest.mark.parametrize("regimen", [{"ss": True}, {"doses": 2}])
@pytest.mark.parametrize(
    ("line", "crcl", "cause"),
    [
        ("CL = CL*(CRCL/90)**0.75", -5, "CL is not a number at CRCL -5, so a DADT has no value"),
        ("CL = CL*CRCL/100", -5, "CL is -0.1 at CRCL -5, so drug would flow backwards"),
        ("CL = CL*(1 + 0.02*(CRCL - 90))", 15, "CL is -1 at CRCL 15, so drug would flow"),
        ("V = V*CRCL/100", -5, "V is -0.5 at CRCL -5, so a concentration would be negative"),
        ("V = V*CRCL\n CL = CL*CRCL", 0, "V is 0 at CRCL 0, so a DADT has no value"),
    ],
)
def test_the_parameter_and_the_covariate_are_named(line, crcl, cause, regimen):
    for command in commands(pkdsl.parse(TEXT.format(line=line)), crcl, **regimen):
        with pytest.raises(pkdsl.ModelError, match=cause):
            command()


def test_a_clearance_of_zero_lacks_only_a_steady_state():
    model = pkdsl.parse(TEXT.format(line="CL = CL*CRCL/100"))
    for command in commands(model, 0, ss=True):
        with pytest.raises(pkdsl.ModelError, match="CL is 0 at CRCL 0, so no drug is eliminated"):
            command()
    rows = pkdsl.simulate(model, dose=100, times=[500], set={"CRCL": 0}, typical=True)
    assert rows.PRED.iloc[-1] == pytest.approx(100 / (10 + 30))


def test_a_patients_row_is_named():
    model = pkdsl.parse(TEXT.format(line="CL = CL*CRCL/100"))
    data = {"ID": [1, 1, 2, 2], "TIME": [0, 5] * 2, "AMT": [9, 0] * 2, "CRCL": [80, 80, -99, -99]}
    with pytest.raises(pkdsl.ModelError, match=r"CL is -1.98 at CRCL -99 \(<data>:3: ID 2"):
        pkdsl.predict(model, data)


@pytest.mark.parametrize(("rate", "slope"), [("-(0.3 + EFFECT)", -0.2), ("EFFECT", -0.1)])
def test_a_negative_effect_is_no_fault(rate, slope):
    model = pkdsl.parse(
        "$INPUT AGE\n$COMPARTMENTS c\n$PK EFFECT = 0.01*(AGE - 40)\n"
        f"$DES DADT(c) = {rate}*c\n$ERROR Y = EFFECT*c"
    )
    rows = pkdsl.simulate(model, dose=10, times=[2], set={"AGE": 30}, typical=True)
    assert rows.PRED.iloc[-1] == pytest.approx(-np.exp(2 * slope))


def test_a_value_that_never_holds_is_no_fault():
    """NONMEM's data may have a null on the first record, whose covariates the solver never uses."""
    model = pkdsl.parse(
        "$INPUT WT NOCB\n$COMPARTMENTS c\n$PK V = WT\n$DES DADT(c) = -7*c/V\n$ERROR Y = c"
    )
    rows = pkdsl.simulate(model, {"TIME": [0, 3], "AMT": [1, 0], "WT": [0, 70]}, typical=True)
    assert rows.PRED.iloc[-1] == pytest.approx(np.exp(-0.3))
