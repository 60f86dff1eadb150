import pandas as pd
import pytest

from pkdsl import DataError, ModelError
from pkdsl.data import read_study
from pkdsl.nonmem import translate

ROWS = "1,0,1,M\n1,1.0,2,M\n2,0,3,F\n2,1,4,F\n3,5,5,X\n"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("IGNORE=(SEX.EQ.M)", [3, 4, 5]),
        ("IGN(SEX='M', ID==3)", [3, 4]),
        ("IGNORE=(TIME=1)", [1, 2, 3, 5]),
        ("IGNORE=(TIME.EQN.1)", [1, 3, 5]),
        ("IGNORE=(ID.GT.2) IGNORE (CP < 2)", [2, 3, 4]),
        ("ACCEPT=(SEX/=M ID.LE.0)", [3, 4, 5]),
        ("IGNORE=2", [1, 2, 5]),
        ("IGNORE '2' RECORDS=2", [1, 2]),
    ],
)
def test_filters(pred, options, kept):
    data = pred(columns="ID TIME CP=DV SEX=DROP", data=ROWS, options=options).data
    assert data["DV"].tolist() == kept == data.lines.tolist()
    assert list(data) == ["ID", "TIME", "DV"]


def test_a_comparison_of_text_that_differs_from_that_of_numbers_is_noted(pred):
    notes = pred(data=ROWS, options="IGNORE=(TIME.EQ.1)").notes
    assert any("'1.0' is not '1'" in note for note in notes)


@pytest.mark.parametrize(
    ("data", "noted"),
    [
        ("1,0,1\n,,\n", "d.csv:2 has only empty cells"),
        ("1,0\n", "DV has no value"),
        ("ID,DV,TIME\n1,0,1\n", "TIME is read from column 2"),
    ],
)
def test_what_nonmem_takes_but_is_rarely_meant_is_noted(pred, data, noted):
    assert any(noted in note for note in pred(data=data, options="IGNORE=@").notes)


def test_cells_are_read_as_fortran_reads_them(pred):
    text = "ID TIME DV X\r\n# note\r\n 1  0 , 2-1 .\r\n1\t\t1.5D1\t-\r\n1.0E+00,2\r\n"
    data = pred(columns="ID TIME DV X", data=text, options="IGNORE=@").data
    assert {key: column.tolist() for key, column in data.items()} == {
        "ID": [1, 1, 1],
        "TIME": [0, 0, 2],
        "DV": [0.2, 15, 0],
        "X": [0, 0, 0],
    }


def test_null_and_misdat(pred):
    data = pred(data="1,0,.\n1,1,1E-99\n", options="NULL=7 MISDAT=1.0E-99").data
    assert data["DV"].tolist() == [7, 0]


@pytest.mark.parametrize(
    ("label", "dates"),
    [("DATE", ("2/28/04", "3/1/04")), ("DAT1", ("28-2-2004", "1-3-2004")), ("DATE", ("1", "3"))],
)
def test_dates_and_clock_times(pred, label, dates):
    text = f"1,{dates[0]},9:15,1\n1,{dates[0]},14:40,1\n1,{dates[1]},8.5,1\n2,{dates[1]},8,1\n"
    data = pred(columns=f"ID {label}=DROP TIME DV", data=text).data
    assert data["TIME"].tolist() == [0, 5.42, 47.25, 0]


def test_translate_divides_and_rounds(pred):
    data = pred(data="1,8:00,1\n1,16:00,1\n", options="TRANSLATE=(TIME/24/4)").data
    assert data["TIME"].tolist() == [0, 0.3333]


def test_events_get_their_defaults(predpp):
    records = "$SUB ADVAN1\n$PK\nK = THETA(1)*EXP(ETA(1))"
    text = "1,0,100,.,1\n1,1,.,.,0\n1,2,.,7,1\n"
    translation = predpp(records, columns="ID TIME DOSE=AMT DV MDV", data=text)
    assert translation.data["EVID"].tolist() == [1, 0, 2]
    study = read_study(translation.data, translation.model)
    assert study.dv[study.observed].tolist() == [0], "a null DV is an observed zero"


def test_in_pred_the_dose_items_are_plain_data(pred, values):
    columns = "ID AMT EVID DUR CENS DV"
    translation = pred("Y = AMT + DUR + ETA(1) + EPS(1)", columns=columns, data="1,-5,7,2,9,1\n")
    study = read_study(translation.data, translation.model)
    assert (study.observed.tolist(), study.censored.tolist()) == ([True], [0])
    assert values(translation) == [-3]


def test_later_errors_name_the_line_of_the_users_file(predpp):
    text = "# header\n1,0,100,.\n# note\n1,5,.,1\n1,4,.,1\n"
    translation = predpp("$SUB ADVAN1\n$PK\nK = THETA(1)*EXP(ETA(1))", data=text)
    with pytest.raises(DataError, match=r"d.csv:5: error: ID 1: TIME goes back"):
        read_study(translation.data, translation.model)


def test_an_id_that_returns_is_a_new_subject(pred):
    translation = pred(data="1,0,1\n2,0,1\n01,0,1\n1.0,1,1\n")
    assert read_study(translation.data, translation.model).starts.tolist() == [0, 1, 2, 4]


def test_other_data_stand_in_for_those_of_the_stream(pred, tmp_path):
    pred(options="IGNORE=(ID.EQ.2)")
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [0.1, 0, None], "c": [4, 5, 6]})
    data = translate(tmp_path / "run.ctl", frame).data
    assert (data["TIME"].tolist(), data["DV"].tolist()) == ([0.1, 0], [4, 6])


def test_text_in_a_column_matters_only_if_it_is_read(pred):
    assert "SEX" not in pred(columns="ID TIME DV SEX", data=ROWS).data
    with pytest.raises(DataError, match="d.csv:1: error: SEX is 'M'"):
        pred("Y = SEX + ETA(1) + EPS(1)", columns="ID TIME DV SEX", data=ROWS)


@pytest.mark.parametrize(
    ("given", "error", "cause"),
    [
        ({"data": "ID,TIME,DV\n1,0,1\n"}, DataError, "d.csv:1: .*IGNORE=@"),
        ({"options": "IGNORE=(ID.GT.0)"}, DataError, "no record is left"),
        ({"options": "IGNORE=(WT.GT.0)"}, ModelError, r"run.ctl:3: .*WT is not in \$INPUT"),
        ({"options": "IGNORE=(ID=1) ACCEPT=(ID=2)"}, ModelError, "cannot be used together"),
        ({"options": "IGNORE=(ID.EQ.1.AND.DV.EQ.2)"}, ModelError, "expected conditions"),
        ({"options": "(3F5.0)"}, ModelError, "FORTRAN format"),
        ({"options": "REPL=2"}, ModelError, "REPL=2"),
        ({"columns": "ID CONT DV"}, ModelError, "run.ctl:2: .*CONT"),
        ({"columns": "ID A=B DV"}, ModelError, "one side must be a reserved label"),
        ({"columns": "ID TIME"}, ModelError, "has no DV"),
        ({"columns": "ID MDV DV", "data": "1,101,1\n"}, DataError, "MDV of 100 or 101"),
    ],
)
def test_mistakes(pred, given, error, cause):
    with pytest.raises(error, match=cause):
        pred(**given)


def test_semicolons_do_not_pass_for_one_unread_cell(pred):
    with pytest.raises(DataError, match="d.csv:1: error: semicolons"):
        pred(columns="C ID TIME DV", data=".;1;0;1\n.;1;1;2\n")


def test_a_row_of_dashes_is_noted(pred):
    assert any("d.csv:1 has only empty" in note for note in pred(data=",-,-\n1,0,1\n1,1,2\n").notes)
