"""The table of simulated rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.data import read_study
from pkdsl.simulation import simulator as draws


def test_typical_rows_match_the_closed_form(bolus, design):
    rows = pkdsl.simulate(bolus(), design, typical=True)
    assert list(rows) == [*design, "REP", "PRED", "IPRED", "DV", "CL"]
    expected = 10 * np.exp(-0.1 * rows.WT / 70 * rows.TIME)
    assert_allclose(rows.PRED, expected)
    assert_allclose(rows.IPRED, expected)
    assert_allclose(rows.DV, expected.where(rows.AMT == 0))


def test_pred_is_each_subjects_own_when_designs_recur(bolus):
    times = [[0, 1], [0, 2, 3], [0, 1], [0, 1], [0, 2, 3]]
    weights = [70, 70, 70, 35, 70]
    design = pd.DataFrame(
        {"ID": k, "TIME": time, "AMT": 100 * (time == 0), "WT": weights[k]}
        for k in range(5)
        for time in times[k]
    )
    rows = pkdsl.simulate(bolus(), design, replicates=2, seed=1)
    assert_allclose(rows.PRED, 10 * np.exp(-0.1 * rows.WT / 70 * rows.TIME))
    assert_allclose(rows.IPRED, 10 * np.exp(-rows.CL / 10 * rows.TIME))


def test_the_file_holds_what_the_frame_does(bolus, design, tmp_path, monkeypatch):
    monkeypatch.setattr(draws, "BATCH_ROWS", 20)
    rows = pkdsl.simulate(bolus(), design, replicates=20, seed=1)
    assert pkdsl.simulate(bolus(), design, replicates=20, seed=1, out=tmp_path / "s.csv") is None
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "s.csv"), rows, check_dtype=False)


@pytest.mark.parametrize("rows, subjects", [(6, 8), (3, 4)])
def test_replicates_read_back_as_subjects_of_their_own(bolus, design, rows, subjects):
    design = {name: column[:rows] for name, column in design.items()}
    simulated = pkdsl.simulate(bolus(), design, replicates=4, seed=1)
    assert len(read_study(simulated, bolus()).ids) == subjects


def test_old_observations_and_their_censoring_are_replaced(bolus, design):
    model = bolus("$INPUT WT", "$INPUT WT, DV = conc")
    old = {"conc": [None, 9, 0.5] * 2, "CENS": [0, 0, 1] * 2, "MDV": [1, 0, 0, 1, 1, 0]}
    rows = pkdsl.simulate(model, design | old | {"EVID": [1, 0, 0] * 2}, seed=1)
    study = read_study(rows, model)
    assert_allclose(study.dv, rows.DV)
    assert study.observed.tolist() == [False, True, True, False, False, True]
    assert not study.censored.any()


@pytest.mark.parametrize("y", ["Y = central/V * (1 + PROP)", "LOG(Y) = LOG(central/V) + PROP"])
def test_a_row_without_variance_is_marked_as_not_to_be_fitted(bolus, y):
    model = bolus("Y = central/V * (1 + PROP)", y)
    rows = pkdsl.simulate(model, {"TIME": [0, 0, 1], "AMT": [0, 100, 0], "WT": 70}, seed=1)
    assert rows.DV[0] == 0
    assert read_study(rows, model).observed.tolist() == [False, False, True]


def test_names_that_clash_are_kept_apart(bolus, design):
    model = bolus("$INPUT WT", "$INPUT WT, REP", "$TABLE CL", "  IPRED = REP\n$TABLE IPRED, WT, CL")
    rows = pkdsl.simulate(model, design | {"REP": 7, "pred": -1}, typical=True)
    assert list(rows) == [*design, "REP", "REP_NEW", "PRED", "IPRED", "DV", "IPRED_TABLE", "CL"]
    assert rows.loc[0, ["REP", "REP_NEW", "IPRED", "IPRED_TABLE"]].tolist() == [7, 1, 10, 7]


def test_a_table_variable_is_not_computed_from_an_old_dv(bolus, design):
    model = bolus("$TABLE CL", "  RESIDUAL = DV - central/V\n$TABLE RESIDUAL")
    assert "RESIDUAL" not in pkdsl.simulate(model, design | {"DV": 1}, seed=1)


def test_a_model_with_a_loss_has_no_error_to_draw(bolus, design):
    model = bolus(
        "$OMEGA ETA_CL = 0.09\n$SIGMA PROP = 0.01", "$ESTIMATION LOSS = MSE",
        " * EXP(ETA_CL)", "", " * (1 + PROP)", "",
    )  # fmt: skip
    rows = pkdsl.simulate(model, design).query("AMT == 0")
    assert_allclose(rows.DV, rows.PRED)


def test_a_density_cannot_be_drawn(caplog):
    model = pkdsl.parse(
        "$THETA P = 0.3\n$SIGMA E = 1\n$ERROR\nIF (DVID == 1) Y = P + E\n"
        "IF (DVID == 2) LIKELIHOOD = P*EXP(-P*DV)"
    )
    rows = pkdsl.simulate(model, {"DVID": [1, 2], "DV": [1, 1]}, seed=1)
    assert rows.DV.isna().tolist() == rows.IPRED.isna().tolist() == [False, True]
    assert "cannot draw" in caplog.text
    with pytest.raises(pkdsl.ModelError, match="cannot draw"):
        pkdsl.simulate(model, {"DVID": [2]})


def test_set_changes_a_covariate_or_a_parameter(bolus, design):
    rows = pkdsl.simulate(bolus(), design, set={"wt": 35, "V": "20", "ETA_CL": 0, "PROP": 0})
    assert (rows.WT == 35).all()
    assert_allclose(rows.DV, 5 * np.exp(-0.025 * rows.TIME).where(rows.AMT == 0))


def test_a_new_variance_keeps_its_correlations():
    model = pkdsl.parse("$OMEGA BLOCK\nA = 4\nB = 3, 9\n$SIGMA E = 1\n$ERROR Y=A+B+E\n$TABLE A, B")
    rows = pkdsl.simulate(model, times=[0], subjects=20_000, set={"A": 0.04}, seed=1)
    assert_allclose(np.cov(rows.A, rows.B), [[0.04, 0.3], [0.3, 9]], rtol=0.05)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"set": {"TVLC": 1}}, "did you mean TVCL"),
        ({"set": {"V": 200}}, "between its bounds"),
        ({"set": {"WT": "heavy"}}, "needs a number"),
        ({"set": {"V": "big"}}, "needs a number"),
        ({"set": {"ETA_CL": -1}}, "cannot be negative"),
        ({"dose": 100}, "there is a design too"),
        ({"by": "WT"}, "add --summary"),
        ({"replicates": 0}, "whole number"),
        ({"seed": -1}, "whole number"),
        ({"plot": "bands.doc"}, "must end in"),
        ({"uncertainty": True}, "needs a fit"),
    ],
)
def test_wrong_options_are_refused(bolus, design, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pkdsl.UsageError, match=message):
        pkdsl.simulate(bolus(), design, out="s.csv", **options)
    assert not list(tmp_path.iterdir())
