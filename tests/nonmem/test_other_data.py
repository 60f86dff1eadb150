"""An imported model on data other than its stream's, and the code that only a simulation runs."""

import numpy as np
import pytest
from scipy.linalg import expm

import pkdsl
from pkdsl.errors import DataError, ModelError, UsageError

TWO = "$SUB ADVAN3\n$PK\nK = THETA(1)*EXP(ETA(1))\nK12 = 0.5\nK21 = 0.25\nS1 = 10\n"
ONE = "$SUB ADVAN1\n$PK\nK = THETA(1)*EXP(ETA(1))\n"
FLOWS = np.array([[-1.5, 0.25], [0.5, -0.25]])
WITH_CMT = {"columns": "ID TIME AMT DV CMT", "data": "1,0,100,.,1\n1,1,.,5,1\n"}


def last_prediction(translation, **design):
    return pkdsl.simulate(translation.model, design, typical=True).IPRED.iloc[-1]


def test_the_scale_of_a_compartment_that_the_study_did_not_sample(predpp):
    translation = predpp(TWO + "S2 = 40", **WITH_CMT)
    found = last_prediction(translation, TIME=[0, 2], AMT=[100, 0], CMT=[1, 2])
    assert found == pytest.approx((expm(2 * FLOWS) @ [100, 0])[1] / 40)


def test_the_terms_of_a_compartment_that_the_study_did_not_dose(predpp):
    translation = predpp(TWO + "F2 = 0.5\nALAG2 = 0.5")
    found = last_prediction(translation, TIME=[0, 2], AMT=[100, 0], CMT=[2, 1])
    assert found == pytest.approx((expm(1.5 * FLOWS) @ [0, 50])[0] / 10)
    own = pkdsl.simulate(translation.model, translation.data, typical=True)
    assert own.IPRED.iloc[-1] == pytest.approx((expm(4 * FLOWS) @ [100, 0])[0] / 10)


def test_a_covariate_that_was_constant_in_the_study(predpp):
    """NONMEM gives an additional dose the F of the next record."""
    data = "1,0,100,.,1\n1,1,.,5,1\n"
    translation = predpp(ONE + "F1 = FED", columns="ID TIME AMT DV FED", data=data)
    design = {"TIME": [0, 2], "AMT": [100, 0], "ADDL": [1, 0], "II": [1, 0], "FED": [1, 0.5]}
    found = last_prediction(translation, **design)
    assert found == pytest.approx(100 * np.exp(-2) + 50 * np.exp(-1))


def test_a_kept_value_that_was_the_same_throughout_the_study_is_asked_for(predpp):
    translation = predpp(ONE + "IF (AMT.GT.0) KEPT = TIME", error="Y = F + KEPT + EPS(1)")
    with pytest.raises(DataError, match="KEPT"):
        last_prediction(translation, TIME=[0, 5, 6], AMT=[100, 200, 0])


def test_a_kept_formula_follows_other_doses(predpp):
    translation = predpp(ONE + "IF (AMT.GT.0) KEPT = AMT*THETA(1)", error="Y = KEPT + EPS(1)")
    assert last_prediction(translation, TIME=[0, 5, 6], AMT=[100, 200, 0]) == 200


ESTIMATES, SIMULATES = "$EST METHOD=1 INTER MAXEVAL=0", "$SIM (1) ONLYSIM"


@pytest.fixture
def stream(write):
    def stream(task, pk="", error="", sigma="1"):
        return write(
            f"$PROB\n$INPUT ID TIME AMT DV\n$DATA d.csv\n{ONE}{pk}\n$ERROR\nY = F + EPS(1)\n"
            f"{error}\n$THETA 1\n$OMEGA 0.1\n$SIGMA {sigma}\n{task}",
            "1,0,10,.\n1,1,.,3\n1,2,.,0.2\n",
        )

    return stream


def samples(model, data, **options):
    rows = pkdsl.simulate(model, data, seed=1, **{"replicates": 50} | options)
    return rows[rows.TIME > 0]


@pytest.mark.parametrize("task", [ESTIMATES, SIMULATES])
@pytest.mark.parametrize(
    "error",
    [
        "IF (ICALL.EQ.4.AND.Y.LT.2) Y = 1",
        "IF (ICALL.NE.4) THEN\nW = 1\nELSE\nIF (Y.LT.2) DV = 1\nIF (Y.LT.2) Y = DV\nENDIF",
        "IF (ICALL.EQ.4) THEN\nREP = IREP\nIF (Y.LT.2) Y = 1\nENDIF",
    ],
)
def test_simulation_code_changes_the_drawn_values_only(stream, tmp_path, task, error):
    data = tmp_path / "design.csv"
    data.write_text("ID,TIME,AMT,DV\n1,0,10,.\n1,1,.,.\n1,2,.,.\n")
    plain = samples(pkdsl.import_nonmem(stream(task), out=tmp_path / "plain"), data)
    found = samples(pkdsl.import_nonmem(stream(task, error=error), out=tmp_path / "found"), data)
    assert 0 < (plain.DV < 2).mean() < 1
    assert found.DV.tolist() == pytest.approx(np.where(plain.DV < 2, 1, plain.DV))
    assert found.IPRED.tolist() == pytest.approx(plain.IPRED.tolist())


@pytest.mark.parametrize(
    "code",
    [
        {"error": "IF (ICALL.EQ.4) Y = 2*Y"},
        {"error": "IF (ICALL.EQ.4) THEN\nCALL RANDOM(2, R)\nY = Y*R\nENDIF"},
        {"pk": "IF (ICALL.EQ.4) K = 2*K"},
    ],
)
def test_a_fit_leaves_simulation_code_out(stream, code):
    plain = pkdsl.fit(stream(ESTIMATES)).ofv
    assert pkdsl.fit(stream(ESTIMATES, **code)).ofv == pytest.approx(plain)


def test_simulation_code_in_pk(stream):
    path = stream(SIMULATES, pk="IF (ICALL.EQ.4) K = 2*K")
    found = samples(path, {"ID": 1, "TIME": [0, 1], "AMT": [10, 0]}, typical=True, replicates=1)
    assert found.IPRED.tolist() == pytest.approx([10 * np.exp(-2)])


def test_simulation_code_without_a_residual_variance(stream):
    path = stream(SIMULATES, error="IF (ICALL.EQ.4.AND.Y.LT.50) Y = 7", sigma="0 FIX")
    assert set(samples(path, {"ID": 1, "TIME": [0, 1], "AMT": [10, 0]}).DV) == {7}


@pytest.mark.parametrize(("option", "is_dv"), [("", False), ("NOPREDICTION", True)])
def test_the_simulated_value_is_y_unless_noprediction(stream, option, is_dv):
    path = stream(f"{SIMULATES} {option}", error="IF (ICALL.EQ.4) DV = 7")
    assert (set(samples(path, {"ID": 1, "TIME": [0, 1], "AMT": [10, 0]}).DV) == {7}) == is_dv


@pytest.mark.parametrize(
    ("task", "error", "cause"),
    [
        (SIMULATES, "IF (ICALL.EQ.4) THEN\nCALL RANDOM(2, R)\nENDIF", "CALL"),
        (SIMULATES, "Y = Y + IREP", "IREP"),
        (SIMULATES + " BOOTSTRAP=-1", "", "BOOTSTRAP"),
        (SIMULATES + " TRUE=PRIOR", "", "TRUE=PRIOR"),
        ("$SIM (1 UNIFORM) ONLYSIM", "", "UNIFORM"),
        ("$SIM (1) (2 NONPARAMETRIC) ONLYSIM", "", "NONPARAMETRIC"),
    ],
)
def test_simulations_that_are_refused(stream, tmp_path, task, error, cause):
    with pytest.raises(ModelError, match=cause):
        pkdsl.import_nonmem(stream(task, error=error), out=tmp_path / "out")


def test_a_compartment_that_the_import_does_not_predict(predpp):
    translation = predpp(TWO, **WITH_CMT)
    found = last_prediction(translation, TIME=[0, 2], AMT=[100, 0])
    assert found == pytest.approx((expm(2 * FLOWS) @ [100, 0])[0] / 10)
    with pytest.raises(DataError, match="CMT 1 only"):
        last_prediction(translation, TIME=[0, 2], AMT=[100, 0], CMT=[1, 2])


def test_a_fit_that_lacks_its_simulation_code_is_not_simulated(stream, tmp_path):
    pkdsl.fit(stream(ESTIMATES, pk="IF (ICALL.EQ.4) K = 2*K"), out=tmp_path / "fit")
    with pytest.raises(UsageError, match="ICALL 4"):
        pkdsl.simulate(tmp_path / "fit", dose=10, times=[1])
    assert "ICALL 4" in pkdsl.report(tmp_path / "fit").html


@pytest.mark.parametrize("name", ["model.pkm", "data.csv"])
@pytest.mark.parametrize("place", [0, -1])
def test_a_forced_import_keeps_edits(stream, tmp_path, name, place):
    out = tmp_path / "out"
    for _ in range(2):
        pkdsl.import_nonmem(stream(ESTIMATES), out=out, force=True)
    assert not list(out.glob("*.edited*"))
    original = (out / name).read_text()
    edited = original + "; mine\n" if place else "; mine\n" + original
    (out / name).write_text(edited)
    pkdsl.import_nonmem(stream(ESTIMATES), out=out, force=True)
    assert [file.read_text() for file in out.glob("*.edited*")] == [edited]
    assert (out / name).read_text() == original
