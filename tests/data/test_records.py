"""NONMEM's rules for events and doses."""

import ast
import inspect

import numpy as np
import pytest
from reference import CASES, case_names, needs_cases

import pkdsl
from pkdsl.data import read_study, runs
from pkdsl.data.records import covariates
from pkdsl.data.records import dosing as records
from pkdsl.data.records.dosing import AS_DECLARED, RecordError, dosing_records


def one_dose(columns, cells):
    return f"ID,TIME,DV,{columns} / 1,0,.,{cells} / 1,1,5" + ",." * len(columns.split(","))


@pytest.mark.parametrize("module", [records, covariates, runs])
def test_sources_that_are_exported_need_numpy_alone(module):
    imports = [
        node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert set(imports) <= {"numpy", "typing", "collections.abc", runs.__name__}


def test_evid_and_mdv_take_their_defaults(read):
    study = read("ID,TIME,AMT,MDV,DV / 1,0,100,.,. / 1,1,.,0,3 / 1,2,0,1,4 / 1,3,.,.,5")
    assert study.records["evid"].tolist() == [1, 0, 2, 0]
    assert study.observed.tolist() == [False, True, False, True]


@pytest.mark.parametrize("missing", [".", "", "NA"])
def test_a_missing_dv_is_counted_and_not_fitted_as_zero(read, missing):
    study = read(
        f"ID,TIME,EVID,AMT,DV / 1,0,1,100,. / 1,1,0,.,9 / 1,2,0,.,{missing} / 1,4,0,., / "
        "1,8,0,.,4.5"
    )
    assert study.dv[study.observed].tolist() == [9, 4.5]
    (note,) = study.notes
    assert "d.csv:4: ID 1: an observation without a value is not fitted (2 rows" in note


def test_an_id_that_returns_is_a_new_subject(read):
    study = read(
        "ID,TIME,AMT,DV / 1,0,100,. / 1,2,0,1 / 2,0,200,. / 2,2,0,1 / 1,24,50,. / 1,26,0,1"
    )
    assert study.ids.tolist() == ["1", "2", "1"]
    assert study.starts.tolist() == [0, 2, 4, 6]
    assert "d.csv:6: ID 1: this ID returns" in study.notes[0]


def test_a_subject_without_observations_is_kept_and_reported(read):
    study = read(
        "id,time,evid,amt,dv / S-10,1,0,0,11 / S-02,0,1,100,. / S-02,1,0,0,NA / S-07,1,0,0,8"
    )
    assert study.ids.tolist() == ["S-10", "S-02", "S-07"]
    assert any("ID S-02: the subject has no observation" in note for note in study.notes)


def test_ids_are_text(read):
    study = read("ID,TIME,AMT,DV / 007,0,1,. / 007,1,.,1 / 7,0,1,. / 7,1,.,1")
    assert study.ids.tolist() == ["007", "7"]
    assert study.table()["ID"].tolist() == ["007", "007", "7", "7"]
    assert "same number" in study.notes[0]


def test_the_clock_may_restart_at_a_reset(read):
    study = read("ID,TIME,EVID,AMT,DV / 1,0,1,9,. / 1,8,0,0,1 / 1,0,4,5,. / 1,2,0,0,1 / 1,-1,3,0,.")
    assert study.records["time"].tolist() == [0, 8, 0, 2, -1]


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("AMT", "100", {"amount": 100, "rate": AS_DECLARED, "compartment": 0}),
        ("AMT,RATE", "100,.", {"rate": 0, "duration": 0}),
        ("AMT,DUR", "100,4", {"rate": 0, "duration": 4}),
        ("AMT,DUR", "100,0", {"rate": AS_DECLARED, "duration": 0}),
        ("AMT,RATE,DUR", "100,33.3,3", {"rate": 33.3, "duration": 0}),
        ("AMT,CMT", "100,Central", {"compartment": 1}),
        ("AMT,CMT", "100,0", {"compartment": 0}),
        ("AMT,ADDL,II", "100,3,12:30", {"addl": 3, "interval": 12.5}),
        ("AMT,SS,II", "100,3,12", {"steady": 1}),
        ("AMT,SS,RATE", ".,2,10", {"evid": 1, "steady": 2, "rate": 10, "amount": 0}),
        ("EVID,AMT", "1,0", {"evid": 1, "amount": 0, "rate": 0}),
        ("EVID,CMT", "2,-2", {"switch": -1, "compartment": 1}),
        ("EVID,CMT", "2,-central", {"switch": -1, "compartment": 1}),
        ("EVID,CMT", "2,2", {"switch": 1, "compartment": 1}),
        ("EVID,CMT", "2,7", {"switch": 0}),
        ("EVID,CMT", "0,-1", {"switch": -1, "compartment": 0}),
        ("EVID,CMT", "0,7", {"switch": 0, "compartment": 0}),
    ],
)
def test_a_row_becomes_its_record(read, columns, cells, expected):
    record = read(one_dose(columns, cells)).records[0]
    assert {name: record[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("columns", "cells", "cause"),
    [
        ("AMT", "-5", "a dose cannot be negative"),
        ("AMT", "inf", "AMT is infinite"),
        ("AMT", "100 mg", "AMT is '100 mg', which is not a number"),
        ("AMT", "1_000", "not a number"),
        ("EVID,AMT", "1,.", "the dose has no AMT"),
        ("EVID,AMT", "0,100", "AMT is 100 on a row that is not a dose"),
        ("EVID", "101", "EVID is 101"),
        ("MDV", "2", "MDV is 2"),
        ("AMT,RATE", "0,5", "AMT is 0 with RATE 5"),
        ("AMT,RATE", "1,-3", "RATE is -3"),
        ("AMT,RATE", "1,-1", "add `RATE = ...`"),
        ("AMT,RATE", "1,-2", "add `DURATION = ...`"),
        ("AMT,RATE,DUR", "100,10,4", "RATE 10 for DUR 4 does not give AMT 100"),
        ("AMT,DUR", "1,-1", "DUR is -1"),
        ("AMT,CMT", "1,3", "CMT is 3"),
        ("AMT,CMT", "1,-1", "CMT is -1"),
        ("AMT,CMT", "1,1.5", "CMT is 1.5"),
        ("AMT,CMT", "1,gut", "CMT is 'gut', which is not a compartment"),
        ("EVID,CMT", "2,-3", "CMT is -3"),
        ("AMT,ADDL", "1,2", "II must give"),
        ("AMT,ADDL,II", "1,1e300,1", "up to 100000"),
        ("AMT,ADDL,II", "1,1.5,1", "whole number"),
        ("AMT,II", "1,12", "no ADDL or SS"),
        ("AMT,SS", "1,1", "SS is 1, so II"),
        ("AMT,SS,II", "1,4,12", "SS is 4"),
    ],
)
def test_a_bad_row_is_named(refused, columns, cells, cause):
    message = refused(one_dose(columns, cells))
    assert "d.csv:2: error: ID 1: " in message
    assert cause in message


def test_several_errors_are_reported_at_once(refused):
    lines = refused("ID,TIME,EVID,DV / 1,5,0,1 / 1,4,0,1 / 1,.,0,1 / 1,6,9,1").splitlines()
    assert [line.split("d.csv:")[1][:1] for line in lines] == ["3", "4", "5"]
    assert "TIME goes back to 4" in lines[0]


def test_dose_block_chooses_the_compartment(read, refused, oral):
    text = one_dose("AMT", "1")
    assert read(text, oral("$DOSE central F = TV")).records["compartment"][0] == 1
    assert "no CMT" in refused(text, oral("$DOSE central F = TV\n$DOSE depot LAG = TV"))


def test_a_modelled_duration_may_be_on_a_second_route(read, oral):
    model = oral("$DOSE depot F = 0.5\n$DOSE central FROM depot F = 0.5 DURATION = TV")
    assert read(one_dose("AMT,RATE", "1,-2"), model).records["rate"][0] == -2


def test_infusions_given_twice_over(read, refused, oral):
    model = oral("$DOSE depot DURATION = TV")
    text = one_dose("AMT,RATE,DUR", "1,-2,3")
    assert "remove one of them" in refused(text, model)
    assert read(text, oral("$DOSE depot DURATION = TV*DUR")).records["duration"][0] == 0
    assert "and not $DOSE" in read(one_dose("AMT,RATE", "1,0"), model).notes[0]


def test_a_value_on_a_dose_row_is_noted(read):
    assert "its DV is not fitted" in read("ID,TIME,AMT,DV / 1,0,9,0.7 / 1,1,.,2").notes[0]


def test_records_from_plain_columns():
    dosing = dosing_records(
        {"TIME": [0, 1], "AMT": [5, None], "CMT": ["b", None]}, ["a", "b"], None
    )
    assert dosing.records[["evid", "compartment"]].tolist() == [(1, 1), (0, 0)]
    with pytest.raises(RecordError) as caught:
        dosing_records({"TIME": [0, 1], "AMT": [5, -1]}, ["a"], 0)
    assert caught.value.row == 1
    assert "negative" in caught.value.cause


def test_a_model_without_compartments_needs_no_time_or_order(read, refused):
    line = "$INPUT X\n$THETA A = 1\n$SIGMA E = 1\n$ERROR Y = A*{} + E"
    assert read("ID,X,DV / 1,2,3", pkdsl.parse(line.format("X"))).records["time"].tolist() == [0]
    timed = pkdsl.parse(line.format("TIME"))
    assert "no column TIME" in refused("ID,X,DV / 1,2,3", timed)
    study = read("ID,TIME,AMT,X,DV / 1,2,9,1,. / 1,1,.,1,3", timed)
    assert study.records["evid"].tolist() == [2, 0]


@needs_cases
@pytest.mark.parametrize("name", case_names("events"))
def test_nonmem_event_data_are_accepted(name):
    lines = "$DOSE a RATE = 1 DURATION = 1\n$DOSE b DURATION = 1"
    model = pkdsl.parse(
        f"$COMPARTMENTS a, b, c\n{lines}\n$SIGMA E = 1\n"
        "$DES\nDADT(a) = -a\nDADT(b) = -b\nDADT(c) = -c\n$ERROR Y = a + E"
    )
    path = CASES / "events" / name / "data.csv"
    expected = np.genfromtxt(path, delimiter=",", names=True)
    study = read_study(path, model, design=True)
    assert study.records["evid"].tolist() == expected["EVID"].tolist()
    assert study.records["time"].tolist() == expected["TIME"].tolist()
