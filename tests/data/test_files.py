"""Files as users save them."""

import datetime
import random
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pkdsl
from pkdsl.data import read_study, write_data
from pkdsl.data.reading import delimited

CLEAN = "ID,TIME,AMT,DV,WT\n1,0,1500,.,70.5\n1,0.5,.,1.125,70.5\n2,0,1500,.,61\n2,26,.,0.25,61\n"
HEAD, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(";.", ";").replace(".", ",")
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and grouping": EUROPEAN.replace("1500", "1.500,0"),
    "quoted grouping": CLEAN.replace("1500", '"1,500"'),
    "spaced grouping": EUROPEAN.replace("1500", "1\N{NO-BREAK SPACE}500"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  " + CLEAN.replace(",", " \t ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", " , "),
    "padded with tabs": CLEAN.replace(",", ",\t"),
    "lower case": CLEAN.lower(),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "comments": "# ID and TIME as in the protocol\n" + CLEAN.replace("\n2,0", "\n#1,9,.,9,9\n2,0"),
    "title": "Study 12, dose and time,,,\nTABLE NO. 1\n" + CLEAN,
    "hashed header": "#" + CLEAN,
    "units row": f"{HEAD}\n,h,mg,mg/L,kg\n{BODY}",
    "units in header": f"ID,Time (h),AMT [mg],DV (mg/L),WT\n{BODY}",
    "repeated header": CLEAN.replace("\n2,0", f"\n{HEAD}\n2,0"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "row names": "," + CLEAN.strip().replace("\n", "\n9,"),
    "fortran": CLEAN.replace("1500", "1.5D+03"),
    "C column": "C," + CLEAN.strip().replace("\n", "\n.,") + "\nC,2,30,.,9,61",
}


@pytest.fixture
def model(oral):
    return oral("$INPUT WT", "K = TV*WT")


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_result(read, assert_same, model, name):
    assert_same(read(VARIANTS[name], model), read(CLEAN, model))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        (BODY, "no header row"),
        (HEAD, "no rows below the header"),
        ("ID,TIME,DV,DV / 1,0,1,2", "two columns are called 'DV'"),
        ("ID,TIME,Dv,dv / 1,0,1,2", "could both be DV"),
        ("ID,TIME,DV / 1,0,1 / 1,1,2,5", "d.csv:3: error: cell 4"),
        ('ID,TIME,DV / 1,0,1 / 1,1,"2 / 1,2,3', "d.csv:3: error: the row cannot be read"),
        ("ID TIME AMT DV / 1 0 5", "d.csv:2: error: the row is too short"),
        ("ID TIME AMT DV\n1 0 5 .\n1 1 2 \n1 2 . 1", "d.csv:3: error: the row is too short"),
        ("ID,TIME,DV / 1,0,1 / ,1,2", "d.csv:3: error: ID is missing"),
        ("ID,TIME,DV / 1,0,1 / Total,0,1", "d.csv:3: error: ID Total: this is a summary row"),
        ("SUBJ,TIME,DV / 1,0,1", "there is no column ID"),
        ("ID,TIME,MDV,CONC / 1,0,0,1", "$INPUT DV = its_header"),
        ("ID;TIME;AMT;DV / 1;0;1.500;. / 1;0,5;.;2", "AMT could be 1.500 or 1500"),
        ("ID\tTIME\tDV / 1\t0\t1,125", "DV could be 1125 or 1.125"),
    ],
)
def test_an_unclear_file_is_refused(refused, text, cause):
    assert cause in refused(text)


def test_lines_are_those_of_the_file(read):
    study = read('Title\nID,TIME,DV,NOTE\n\n1,0,1,"two\nlines"\n# gap\n1,1,2,x')
    assert study.lines.tolist() == [4, 7]


def test_text_far_down_a_column_keeps_the_cells_above_as_written(read):
    rows = "".join(f"1,{k},1,007\n" for k in range(delimited.CHUNK + 1))
    assert read(f"ID,TIME,DV,SITE\n{rows}1,9999,1,x").columns["SITE"][0] == "007"


@pytest.mark.parametrize("count", [delimited.CHUNK - 1, delimited.CHUNK, 2 * delimited.CHUNK + 1])
def test_rows_and_lines_hold_across_chunks(read, count):
    rows = "".join(f"S-1,{k},{k + 1}\n\n" for k in range(count))
    study = read(f"ID,TIME,DV\n,h,mg/L\n{rows}")
    assert study.dv.tolist() == list(range(1, count + 1))
    assert study.lines.tolist() == list(range(3, 2 * count + 3, 2))


def test_files_that_are_not_text(tmp_path, model):
    for name in "d.csv", "d.xlsx":
        (tmp_path / name).write_bytes(b"ID,TIME\n\xff\xfe")
    for name, cause in ("d.csv", "d.csv:2: .*UTF-8"), ("d.xlsx", "workbook"), ("no", "cannot read"):
        with pytest.raises(pkdsl.DataError, match=cause):
            read_study(tmp_path / name, model)


def test_a_workbook(tmp_path, read, assert_same, model):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the dose"])
    sheet, day = book.create_sheet("pk"), datetime.datetime(2024, 1, 2)
    sheet.append(["ID", "Date", "TIME", "AMT", "DV", "WT"])
    sheet.append([1, day, datetime.time(8), 1500, None, 70.5])
    sheet.append([1, day, datetime.time(8, 30), None, 1.125, 70.5])
    sheet.append([2, day, datetime.time(8), 1500, ".", 61])
    sheet.append([2, day.replace(day=3), datetime.time(10), None, 0.25, 61])
    book.save(tmp_path / "d.xlsx")
    assert_same(read_study(tmp_path / "d.xlsx", model), read(CLEAN, model))
    sheet["D2"] = "=15*100"
    book.save(tmp_path / "d.xlsx")
    with pytest.raises(pkdsl.DataError, match=r"d.xlsx:2: .*AMT is '=15\*100'"):
        read_study(tmp_path / "d.xlsx", model)


def test_frames_and_dicts(read, assert_same, model):
    study = read(CLEAN, model)
    frame = study.table()
    stamps = pd.Timestamp("2024-01-02") + pd.to_timedelta(frame["TIME"], unit="h")
    for data in (
        frame,
        frame.astype({"ID": float}),
        frame.convert_dtypes(),
        frame.astype(str).astype("category"),
        frame.assign(TIME=stamps),
        frame.assign(TIME=stamps - stamps[0]),
        frame.to_dict("list"),
    ):
        assert_same(read_study(data, model), study)


@pytest.mark.parametrize("data", [3, {}, {"ID": [1], "TIME": [1, 2]}, {"ID": [[1], [2, 3]]}])
def test_what_is_not_a_table_is_refused(model, data):
    with pytest.raises(pkdsl.DataError):
        read_study(data, model)


def test_reading_and_writing_need_no_pandas():
    script = "import sys, pkdsl.data; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


FUZZED = [
    "ID,TIME,EVID,MDV,AMT,RATE,DUR,CMT,ADDL,II,SS,DV,CENS,LIMIT,WT,SEX,OCC\n"
    "1,0,1,1,100,-2,.,depot,2,12,1,.,.,.,70,F,1\n1,1,0,0,.,.,.,2,.,.,.,3,1,0,.,F,1\n"
    "2,0,4,1,100,25,4,2,0,0,0,.,0,.,60,M,1\n2,2,0,0,0,0,0,2,0,0,0,4,0,.,61,M,2\n",
    "ID;DATE;TIME;AMT;DV;WT;SEX;OCC\na;1/31/24;8:00;1,5;;7;F;x\na;2/1/24;9:30;;2,5;7;F;y\n",
    "ID DAT1 TIME AMT DV WT SEX OCC\n1 1.2.24 8 9 . 7 F 1\n1 2.2.24 7.5 . 2 7 M 1\n",
]
ODD_CELLS = [
    *("", ".", "NA", "0", "1", "2", "3", "4", "-1", "-2", "0.5", "1e308", "-1e308", "1e999", "nan"),
    *("x", "BLQ", "{AMT}", "'=1", '"', '"1,5"', "1 000", "\x00", "\n", "#", "²", "٣", "9" * 400),
    *("25:61", "8:00 PM", "2024-02-30", "2024-01-02T08:00Z", "1/2/3", "02JAN2024", "central"),
]


def test_a_damaged_file_is_refused_or_read_back_the_same(tmp_path, oral, assert_same):
    model = oral(
        "$INPUT WT LOCF, SEX, OCC NOCB\n$IGNORE EVID == 0 AND DV > 50\n"
        "$DOSE depot DURATION = TV\n$OMEGA PER OCC\nIOV = 0.1",
        'K = TV*EXP(IOV)\nIF (SEX == "F") K = K*WT',
    )
    rng, accepted = random.Random(1), 0
    for _ in range(1500):
        text = rng.choice(FUZZED)
        delimiter = text[2]
        cells = text.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter)
        for _ in range(rng.randint(1, 3)):
            cells[rng.randrange(len(cells))] = rng.choice([*ODD_CELLS, *cells])
        text = delimiter.join(cells).replace(f"{delimiter}\n{delimiter}", "\n")
        (tmp_path / "d.csv").write_text(text, encoding="utf-8")
        try:
            study = read_study(tmp_path / "d.csv", model)
        except pkdsl.DataError as error:
            assert "d.csv" in str(error)
            continue
        accepted += 1
        assert np.isfinite(study.dv[study.observed]).all()
        write_data(study, tmp_path / "back.csv")
        assert_same(read_study(tmp_path / "back.csv", model), study)
    assert accepted > 100
