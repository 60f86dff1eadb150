"""Writing tables and studies, and choosing subjects."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pkdsl
from pkdsl.data import read_study, write_csv, write_data
from pkdsl.data.reading.cells import MISSING

TEXTS = st.text("=+-@#'\",;|\n 1aé", min_size=1).filter(
    lambda t: t == t.strip() and t not in MISSING
)
THREE = "ID,TIME,AMT,DV / a,0,1,. / a,1,.,2 / b,0,.,3 / c,0,4,. / c,1,.,5 / c,2,.,6"


def written(frame, **options):
    handle = io.StringIO()
    write_csv(frame, handle, **options)
    return handle.getvalue()


def test_cells_as_written():
    frame = pd.DataFrame(
        {"=h": ["=1+1", None, "-1"], "x": [0.1, np.nan, -3], "n": [1, 2, 3], "b": [True] * 3}
    )
    assert written(frame) == "'=h,x,n,b\n'=1+1,0.1,1,1\n,,2,1\n-1,-3,3,1\n"
    assert written({"x": [1.5]}, header=False) == "1.5\n"


@settings(max_examples=150)
@given(st.lists(st.tuples(TEXTS, st.floats(allow_nan=False, allow_infinity=False)), min_size=1))
def test_text_and_numbers_come_back_exactly(tmp_path_factory, oral, rows):
    ids, dv = zip(*rows, strict=True)
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_csv({"ID": ids, "TIME": [0] * len(ids), "DV": dv}, path)
    study = read_study(path, oral())
    assert (tuple(study.columns["ID"]), tuple(study.dv)) == (ids, dv)
    with path.open(encoding="utf-8", newline="") as handle:
        for cell, *_ in csv.reader(handle):
            assert cell[0] not in "=+-@" or cell[1:].isdigit()


@pytest.mark.parametrize("extra", ["", "$INPUT DAT1 = Date", "$IGNORE DV == 7"])
def test_a_study_is_written_as_fitted(tmp_path, read, oral, assert_same, extra):
    study = read(
        "ID;Date;Time;AMT;DV / 1;13/1/2024;8:00;1,5; / 1;13/1/2024;8:20;;7 / 1;14/1/2024;7:10;;0,1",
        oral(extra),
    )
    write_data(study, tmp_path / "out.csv")
    assert_same(read_study(tmp_path / "out.csv", oral(extra)), study)


def test_selecting_subjects(tmp_path, read, assert_same):
    study = read(THREE)
    assert_same(study.select([0, 1, 2]), study)
    chosen = study.select([2, 2, 1])
    assert chosen.ids.tolist() == ["c", "c", "b"]
    assert chosen.starts.tolist() == [0, 3, 6, 7]
    assert chosen.dv[chosen.observed].tolist() == [5, 6, 5, 6, 3]
    assert chosen.table()["TIME"].tolist() == chosen.records["time"].tolist()
    with pytest.raises(pkdsl.UsageError, match="share an ID"):
        write_data(chosen, tmp_path / "out.csv")
