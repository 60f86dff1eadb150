import random
import re
import subprocess
import sys

import numpy as np
import pytest

import pkdsl
from pkdsl.data import read_study
from pkdsl.nonmem import is_control_stream, translate

STREAM = """; Written for these tests
$PROBLEM Oral, two occasions
$INPUT ID DATE=DROP TIME DOSE=AMT CP=DV OCC WT CMT ; one row an event
$DATA d.csv IGNORE=@ IGNORE=(WT.GT.200)
$ABBR REPLACE THETA(KA)=THETA(3)
$SUBROUTINES ADVAN13 TOL=6
$MODEL COMP=(DEPOT,DEFDOSE) COMP=(CENTRAL,DEFOBS)
$PK
IF (AMT.GT.0) TDOS = TIME
TAD = TIME - TDOS
IOV = ETA(2)
IF (OCC.EQ.2) THEN
  IOV = ETA(3) ; the second visit
ENDIF
MU_1 = THETA(1)
CL = DEXP(MU_1 + ETA(1) + IOV)*(WT/70)**0.75
S2 = THETA(2)
ALAG1 = 0.1
$DES
DADT(1) = -THETA(KA)*A(1)
DADT(2) = THETA(KA)*A(1) - CL/S2*A(2)
$ERROR (ONLY OBSERVATIONS)
IF (DV.GE.0.5) THEN
  F_FLAG = 0
  Y = F + EPS(1)
ELSE
  F_FLAG = 1
  Y = PHI((0.5 - F)/SQRT(SIGMA(1,1)))
ENDIF
$THETA 0.7 ; log CL
 (0, 20, 100) ; V
 (1.5 FIX)
$OMEGA 0.1
$OMEGA BLOCK(1) 0.05
$OMEGA BLOCK(1) SAME
$SIGMA 0.2 ; additive
$EST METHOD=1 LAPLACE INTER MAXEVAL=9999
$COV MATRIX=R
$TABLE ID TAD CL NOPRINT FILE=sdtab1
"""
DATA = """ID,DATE,TIME,AMT,DV,OCC,WT,CMT
1,1/2/2024,8:00,100,.,1,70,1
1,1/2/2024,10:00,.,4.1,1,70,2
1,1/9/2024,8:00,100,.,2,72,1
1,1/10/2024,8:00,.,0.3,2,72,2
2,1/2/2024,8:00,100,.,1,250,1
"""


def test_the_folder_holds_the_model_and_its_data(write, tmp_path, caplog):
    path = write(STREAM, DATA)
    model = pkdsl.load(pkdsl.import_nonmem(path, out=tmp_path / "run"))
    translation = translate(path)
    assert model == translation.model
    written, direct = (read_study(d, model) for d in (tmp_path / "run/data.csv", translation.data))
    assert np.array_equal(written.records, direct.records)
    assert np.array_equal(written.values, direct.values)
    assert "drop 1 of 5 records" in caplog.text and "drop 1 of 5 records" in model.text
    for comment in re.findall(r"; (.*)", STREAM):
        assert comment in model.text


def test_nothing_is_overwritten_unasked(write, tmp_path):
    path = write(STREAM, DATA)
    with pytest.raises(pkdsl.UsageError, match="not empty"):
        pkdsl.import_nonmem(path, out=tmp_path)
    (tmp_path / "d.csv").rename(tmp_path / "data.csv")
    path.write_text(STREAM.replace("d.csv", "data.csv"))
    for command in (pkdsl.import_nonmem, pkdsl.fit):
        with pytest.raises(pkdsl.UsageError, match="is an input"):
            command(path, out=tmp_path, force=True)
    assert (tmp_path / "data.csv").read_text() == DATA


def test_a_stream_is_known_by_its_content(write, tmp_path):
    path = write(STREAM.lower(), DATA)
    assert is_control_stream(path)
    (tmp_path / "model.ctl").write_text(translate(path).text)
    assert not any(map(is_control_stream, [tmp_path / "model.ctl", tmp_path, tmp_path / "none"]))


def test_asking_loads_nothing_heavy():
    code = "import sys, pkdsl.nonmem; sys.exit(bool({'numpy', 'lark', 'sympy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


TOKENS = """( ) , = ; & " ' . - ** 0 -1 1E400 99999999999 x3 FIX SAME BLOCK(2) IF THEN ELSE ENDIF
    Y F T DV A(3) ETA(9) EPS(1) NEWIND DROP $PK $PRED $DES $OMEGA $INPUT MTIME(1) é ٣ CALLFL=-2
    F_FLAG=X DADT(1) OMEGA(2,3) 12:60"""
WORDS = [*TOKENS.split(), "\n", "\t", "\x00", " "]


def mutated(text, generator):
    pieces = re.findall(r"\w+|\W", text)
    for _ in range(generator.randint(1, 3)):
        place, word = generator.randrange(len(pieces)), generator.choice(WORDS + pieces)
        pieces[place : place + generator.choice([0, 1, 1, 4])] = generator.choice([[], [word]])
    return "".join(pieces)


def test_damaged_files_give_a_model_or_a_message(write):
    generator, translated = random.Random(5), 0
    for case in range(300):
        damaged = (
            (mutated(STREAM, generator), DATA) if case % 4 else (STREAM, mutated(DATA, generator))
        )
        try:
            translation = translate(write(*damaged))
            read_study(translation.data, translation.model)
            translated += 1
        except pkdsl.PkdslError as error:
            assert re.search(r"(run\.ctl|d\.csv)(:\d+)?: error: ", str(error))
    assert 30 < translated < 270


def test_check_takes_the_method_that_its_message_asks_for(write):
    path = write(STREAM.replace("METHOD=1 LAPLACE", "METHOD=HYBRID"), DATA)
    with pytest.raises(pkdsl.ModelError, match="--method"):
        pkdsl.check(path)
    assert pkdsl.check(path, method="LAPLACE").counts["observations"] == 2
