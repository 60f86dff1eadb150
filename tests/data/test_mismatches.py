"""Notes on valid rows that the model may misread, and silence on their harmless relatives."""

import pytest

import pkdsl

DOSED = "ID,TIME,AMT,DV,EVID / 1,0,100,.,1 / 1,1,.,10,0 / 1,4,.,6,0"
HAZARD = """
$COMPARTMENTS cumhaz
$THETA H = (0, 0.01)
$DES DADT(cumhaz) = H
$ERROR LOGLIKELIHOOD = DV*LOG(H) - cumhaz
"""
TURNOVER = """
$COMPARTMENTS r
$THETA KIN = 0.7, KOUT = 0.3
$SIGMA ADD = 1
$PK A_0(r) = KIN/KOUT
$DES DADT(r) = KIN - KOUT*r
$ERROR Y = r + ADD
"""


def notes(study, words):
    return [note for note in study.notes if words in note]


@pytest.mark.parametrize(
    ("rows", "place"),
    [
        ("2,1,.,9,0 / 2,4,.,5,0", "d.csv:5: ID 2"),
        ("2,1,.,9,0 / 2,12,100,.,1 / 2,13,.,11,0", "d.csv:5: ID 2"),
        ("2,0,0,.,1 / 2,1,.,9,0", "d.csv:6: ID 2"),
        ("1,0,.,.,3 / 1,1,.,9,0", "d.csv:6: ID 1"),
    ],
)
@pytest.mark.parametrize("error", ["Y = central + ADD", "Y = LOG(central/TV + 1e-6) + ADD"])
def test_a_lost_dose_is_named(read, oral, rows, place, error):
    (note,) = notes(read(f"{DOSED} / {rows}", oral(error=error)), "no dose comes before")
    assert place in note


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        ("2,0,0,.,1 / 2,1,.,0.2,0 / 2,4,.,-0.1,0", "Y = central + ADD"),
        ("2,0,.,0,0", "Y = central + ADD"),
        ("2,0,.,0.7,0 / 2,0,100,.,1 / 2,1,.,9,0", "Y = central + ADD"),
        ("2,0,.,9,0 / 2,4,.,8,0", "Y = 10*TV - central + ADD"),
    ],
)
def test_placebos_baselines_and_traces_get_no_note(read, oral, rows, error):
    assert not read(f"{DOSED} / {rows}", oral(error=error)).notes


@pytest.mark.parametrize("column", ["DVID", "CMT", "Analyte", "YTYPE"])
def test_endpoints_that_share_a_y(read, oral, column):
    text = f"ID,TIME,AMT,DV,WT,{column} / 1,0,9,.,70,1 / 1,1,.,5,70,1 / 1,1,.,50,70,2"
    (note,) = read(text, oral("$INPUT WT", error="Y = central/WT + ADD")).notes
    assert f"differ in {column}, but $ERROR gives 1 and 2 one Y" in note


def test_endpoints_that_a_branch_parts_or_pools(read, oral):
    text = "ID,TIME,AMT,DV,DVID,FLAG / 1,0,9,.,1,0 / 1,1,.,5,1,0 / 1,1,.,50,2,1"
    model = oral("$INPUT FLAG", error="Y = central + ADD\nIF (FLAG == 1) Y = depot + ADD")
    assert not read(text, model).notes
    assert "gives 2 and 3 one Y" in read(f"{text} / 1,1,.,7,3,1", model).notes[0]


@pytest.mark.parametrize(("gap", "count"), [(lambda t: 40, 1), (lambda t: (-1) ** t, 0)])
def test_an_unnamed_endpoint_is_told_from_a_replicate(read, gap, count):
    rows = " / ".join(f"1,{t},.,5,1 / 1,{t},.,{5 + gap(t)},2" for t in range(1, 15))
    assert len(read(f"ID,TIME,AMT,DV,X / 1,0,9,.,1 / {rows}").notes) == count


def test_a_late_first_row_matters_only_if_the_amounts_move(read):
    text = "ID,TIME,DV,EVID / 1,0,.,2 / 1,30,1,0 / 2,40,1,0 / 3,10,.,2 / 3,50,0,0"
    (note,) = read(text, pkdsl.parse(HAZARD)).notes
    assert "d.csv:4: ID 2: the subject's first row is an observation" in note
    assert not read(text, pkdsl.parse(TURNOVER)).notes


def test_a_sample_at_an_additional_bolus(read):
    text = "ID,TIME,AMT,ADDL,II,CMT,DV / 1,0,9,2,12,{},. / 1,24,.,.,.,.,1 / 1,36,.,.,.,.,1"
    (note,) = read(text.format("central")).notes
    assert "d.csv:3" in note
    assert "taken as the peak" in note
    assert not read(text.format("depot")).notes


@pytest.mark.parametrize(
    ("first", "second", "design", "count"),
    [
        ("Female", "Male", True, 1),
        ("Female", "Female", True, 1),
        ("0", "1", True, 1),
        ("M", "M", True, 0),
        ("M", "M", False, 1),
        ("F", "Female", False, 1),
        ("F", "M", False, 0),
    ],
)
@pytest.mark.parametrize(("extra", "pk"), [("", '(SEX == "F")'), ('$IGNORE SEX == "F"', "0")])
def test_unmatched_text(read, oral, first, second, design, count, extra, pk):
    text = f"ID,TIME,AMT,DV,SEX / 1,0,9,.,{first} / 2,0,9,.,{second} / 2,1,.,5,{second}"
    study = read(text, oral(f"$INPUT SEX\n{extra}", pk=f"K = TV + {pk}"), design=design)
    assert len(notes(study, ": SEX is")) == count


@pytest.mark.parametrize("error", ["Y = 100 - central + ADD", "Y = 100 + central + ADD"])
def test_the_noise_of_a_placebo_around_a_fixed_baseline_is_no_lost_dose(read, oral, error):
    dosed = "ID,TIME,AMT,DV / 1,0,100,. / 1,1,.,104 / 1,4,.,97"
    assert not read(f"{dosed} / 2,1,.,103 / 2,4,.,98", oral(error=error)).notes
