"""Every command reads a model and its data as `fit` does; and what a regimen takes from a study."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl

STREAM = """$PROBLEM bolus
$INPUT ID TIME AMT CONC=DROP LNDV=DV WT BAD
$DATA data.csv IGNORE=@ IGNORE=(BAD.EQ.1)
$SUBROUTINES ADVAN1 TRANS2
$PK
  CL = THETA(1)*WT/70*EXP(ETA(1))
  V = THETA(2)
  S1 = V
$ERROR
  Y = LOG(F) + EPS(1)
$THETA (0, 1) (0, 10)
$OMEGA 0.09
$SIGMA 0.04
$ESTIMATION METHOD=1 INTER MAXEVAL=0
"""
DATA = """ID,TIME,AMT,DV,LNDV,WEIGHT,BAD
1,0,100,.,.,35,0
1,4,.,9,2.2,35,0
1,6,.,99,4.6,35,1
1,8,.,6,1.8,35,0
2,0,100,.,.,140,1
"""


@pytest.fixture
def stream(tmp_path):
    (tmp_path / "data.csv").write_text(DATA)
    (tmp_path / "run.ctl").write_text(STREAM)
    return tmp_path / "run.ctl"


def test_a_forecast_reads_as_the_fit_does_and_an_empty_dv_is_no_sample(stream):
    patient = stream.with_name("patient.csv")
    patient.write_text(DATA.replace("2,0,100,.,.,140,1", "1,24,.,.,.,35,0"))
    fitted = pkdsl.fit(stream).table.IPRED.iloc[-1]
    for data in patient, pd.read_csv(patient).to_dict("list"):
        rows = pkdsl.predict(stream, data)
        assert rows.TIME.tolist() == [0, 4, 8, 24]
        assert_allclose(rows.IPRED[2], fitted, rtol=1e-5)


def test_a_streams_data_give_covariates_by_its_input_and_filters(stream):
    rows = pkdsl.simulate(
        stream, dose=100, times=[10], covariates=stream.with_name("data.csv"), typical=True
    )
    assert_allclose(rows.query("EVID == 0").IPRED, [np.log(10) - 0.5])


def test_a_table_in_another_layout_is_read_by_its_header_and_filtered(stream):
    people = {"ID": [1, 2], "WT": [70, 140], "BAD": [1, 0]}
    rows = pkdsl.simulate(stream, dose=100, times=[10], covariates=people, typical=True)
    assert_allclose(rows.query("EVID == 0").IPRED, [np.log(10) - 2])
    design = {"AMT": [100, 0], "TIME": [0, 10]}
    rows = pkdsl.simulate(stream, design, set={"WT": 70}, typical=True)
    assert_allclose(rows.IPRED[1], np.log(10) - 1)
    with pytest.raises(pkdsl.DataError, match="no column WT"):
        pkdsl.simulate(stream, design)


def test_a_fit_folder_is_checked_for_what_is_used_of_it(stream):
    folder, regimen = stream.with_name("fit"), {"dose": 1, "times": [1], "set": {"WT": 70}}
    pkdsl.fit(stream, out=folder)
    lines = (folder / "data.csv").read_text().splitlines()
    (folder / "data.csv").write_text("\n".join(lines[:-1]))
    for command in pkdsl.fit, pkdsl.check:
        with pytest.raises(pkdsl.UsageError, match=r"data\.csv"):
            command(folder)
    assert len(pkdsl.simulate(folder, **regimen)) == 2
    (folder / "model.pkm").write_text((folder / "model.pkm").read_text().replace("/70", "/7"))
    for command, options in (pkdsl.simulate, regimen), (pkdsl.export, {"to": "scipy"}):
        with pytest.raises(pkdsl.UsageError, match=r"model\.pkm"):
            command(folder, **options)


def levels(model, **options):
    rows = pkdsl.simulate(model, typical=True, **{"dose": 100, "times": [10]} | options)
    return rows.query("EVID == 0")


def test_a_studys_doses_and_times_do_not_reach_the_regimen(bolus):
    model = bolus("$INPUT WT", "$INPUT WT = weight, Dose = mg", "central/V *", "central/V*Dose *")
    study = {
        "ID": 1,
        "DATE": "2020-01-01",
        "TIME": ["8:00", "9:00"],
        "AMT": [25, 0],
        "RATE": [5, 0],
    }
    study |= {"II": 12, "SS": [1, 0], "weight": [None, 70], "WT": 5, "mg": 25, "DOSE": 25}
    rows = levels(model, dose=[1, 3], covariates=study)
    assert_allclose(rows.IPRED, np.array([1, 9]) / 10 / np.e)


def test_dose_tells_the_arms_apart_whatever_the_covariates_hold(bolus):
    rows = levels(bolus(), dose=[1, 3], covariates={"WT": [70], "dose": [25], "ARM": ["x"]})
    assert (rows.DOSE.tolist(), rows.ARM.tolist()) == ([1, 3], ["x", "x"])


def test_ignore_tests_the_files_own_values(bolus):
    model = bolus("$INPUT WT", "$INPUT WT\n$IGNORE WT > 100\n$IGNORE AMT == 0 AND TIME == 0")
    assert levels(model, covariates={"WT": [70, 140]}).WT.tolist() == [70]
    design = {"ID": [1, 1, 2, 2], "TIME": [0, 1] * 2, "AMT": [1, 0] * 2, "WT": [70, 70, 140, 140]}
    assert pkdsl.simulate(model, design, set={"WT": 120}).ID.tolist() == ["1", "1"]


def test_a_column_of_the_studys_rows_is_no_covariate(bolus):
    model = bolus("$INPUT WT", "$INPUT WT, FLAG", "$TABLE CL", "  IF (FLAG == 0) Y = PROP")
    with pytest.raises(pkdsl.DataError, match="--set FLAG"):
        levels(model, covariates={"ID": 1, "WT": 70, "FLAG": [0, 1]})


def test_an_endpoint_that_is_text_has_no_default(bolus):
    with pytest.raises(pkdsl.UsageError, match="--set DVID=pd"):
        levels(bolus("$TABLE CL", '  IF (DVID == "pd") Y = PROP'), set={"WT": 70})


@pytest.mark.parametrize("option", ["dose", "times"])
def test_a_comma_that_may_group_digits_is_refused(bolus, option):
    for text in "1,000", "2,500", "500,1,500", "250,10,000", "0,05":
        with pytest.raises(pkdsl.UsageError, match="one number or two"):
            levels(bolus(), set={"WT": 70}, **{option: text})
    for text in "25,400", "2, 500", "0,4,8,168", "1,0.5":
        assert len(levels(bolus(), set={"WT": 70}, **{option: text})) == text.count(",") + 1
