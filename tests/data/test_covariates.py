"""Columns that the code reads: gaps, changes, text, occasions and `$IGNORE`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal

from pkdsl.data.records.covariates import fill_missing, number_occasions

SUBJECTS = st.lists(st.lists(st.sampled_from([nan, 3.0, 1.0, 2.0]), min_size=1), min_size=1)


def weights(*cells):
    rows = [f"1,{k},{'100,.' if k == 0 else '.,5'},{cell}" for k, cell in enumerate(cells)]
    return " / ".join(["ID,TIME,AMT,DV,WT", *rows])


def value(study, model, name):
    return study.values[:, [column.name for column in model.columns].index(name)]


def laid_out(subjects):
    return np.concatenate(subjects), np.cumsum([0, *map(len, subjects)])


@settings(max_examples=60)
@given(SUBJECTS, st.sampled_from([None, "LOCF", "NOCB"]))
def test_filling_matches_a_plain_loop(subjects, carry):
    expected = []
    for cells in subjects:
        known = {cell for cell in cells if cell == cell}
        for k, cell in enumerate(cells):
            sources = {None: [cell], "LOCF": cells[k::-1], "NOCB": cells[k:]}[carry]
            sources = [*sources, *(known if len(known) == 1 else ())]
            expected.append(next((source for source in sources if source == source), nan))
    assert_array_equal(fill_missing(*laid_out(subjects), carry), expected)


@settings(max_examples=60)
@given(SUBJECTS)
def test_occasions_match_a_plain_loop(subjects):
    expected = []
    for cells in subjects:
        met = {}
        expected += [met.setdefault(cell, len(met)) if cell == cell else 0 for cell in cells]
    assert number_occasions(*laid_out(subjects)).tolist() == expected


@pytest.mark.parametrize(
    ("rule", "cells", "expected"),
    [
        ("", (".", 70, "."), [70, 70, 70]),
        ("LOCF", (60, ".", 70), [60, 60, 70]),
        ("NOCB", (60, ".", 70), [60, 70, 70]),
    ],
)
def test_gaps_are_filled(read, oral, rule, cells, expected):
    study = read(weights(*cells), oral(f"$INPUT WT {rule}", "K = TV*WT"))
    assert study.values[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("rule", "cells", "line", "cause"),
    [
        ("", (".", "."), 2, "the subject has no value"),
        ("", (60, ".", 70), 3, "$INPUT WT LOCF"),
        ("LOCF", (".", 60, 70), 2, "no earlier value"),
        ("NOCB", (60, 70, "."), 4, "no later value"),
        ("", (60, 60, 70), 4, "`$INPUT WT NOCB` uses the later one"),
        ("", (60, "heavy"), 3, "WT is 'heavy', which is not a number"),
    ],
)
def test_gaps_and_changes_that_matter_are_refused(refused, oral, rule, cells, line, cause):
    message = refused(weights(*cells), oral(f"$INPUT WT {rule}", "K = TV*WT"))
    assert f"d.csv:{line}: error: ID 1: WT" in message
    assert cause in message


def test_a_change_at_a_reset_or_within_one_time_needs_no_rule(read, oral):
    text = "ID,TIME,EVID,AMT,DV,WT / 1,0,1,9,.,1 / 1,1,0,.,5,1 / 1,1,2,.,.,2 / 1,9,4,9,.,3"
    assert read(text, oral("$INPUT WT", "K = TV*WT")).values[:, 0].tolist() == [1, 1, 2, 3]


def test_time_in_the_equations_needs_a_rule(refused, oral):
    assert "write T" in refused(weights(1, 1), oral(pk="K = TV*TIME"))


def test_a_column_for_doses_is_needed_on_dose_rows_alone(read, refused, oral):
    text = "ID,TIME,AMT,DV,FORM,WT / 1,0,9,.,1,7 / 1,1,.,5,.,7 / 1,2,9,.,2,7"
    assert_array_equal(
        read(text, oral("$INPUT FORM\n$DOSE depot F = FORM")).values[:, 0], [1, nan, 2]
    )
    mixed = oral("$INPUT FORM, WT LOCF\n$DOSE depot F = FORM*WT")
    assert "together with WT" in refused(text.replace("5,.", "5,1"), mixed)


def test_a_branch_that_the_data_exclude_may_have_gaps(read, refused, oral):
    error = "IF (DVID == 1) THEN\nY = central + ADD\nELSE\nY = BASE + ADD\nEND IF"
    model = oral("$INPUT BASE", error=error)
    text = "ID,TIME,AMT,DV,DVID,BASE / 1,0,9,.,.,. / 1,1,.,5,1,. / 1,2,.,5,2,3 / 1,3,.,5,2,4"
    assert_array_equal(value(read(text, model), model, "BASE"), [nan, nan, 3, 4])
    assert "d.csv:3: error: ID 1: BASE is missing" in refused(text.replace("5,1,", "5,2,"), model)
    assert "d.csv:3: error: ID 1: DVID is missing" in refused(
        text.replace("5,1,", "5,.,") + " / 1,4,.,5,1,.", model
    )


def test_a_gap_in_a_comparison_is_not_false(refused, oral):
    model = oral("$INPUT WT", "K = TV\nIF (WT > 70) K = 2*TV")
    assert "WT is missing" in refused(weights(".", "."), model)


def test_a_branch_on_a_parameter_counts_as_taken(refused, oral):
    model = oral("$INPUT WT", "K = TV\nIF (TV > 70) K = WT")
    assert "WT is missing" in refused(weights(".", "."), model)


def test_text_is_compared_by_its_spelling(read, refused, oral):
    model = oral("$INPUT SEX", 'K = TV\nIF (SEX == "F") K = 2*TV')
    text = "ID,TIME,DV,SEX / 1,0,1,F / 1,1,1,. / 2,0,1,M"
    assert read(text, model).values[:, 0].tolist() == [0, 0, -1]
    assert "SEX is 'f'" in refused(text.replace(",F", ",f"), model)
    assert any("never 'F'" in note for note in read(text.replace(",F", ",W"), model).notes)


def test_standard_columns_as_the_code_reads_them(read, oral):
    model = oral(error="Y = central + ADD + ID + CMT + EVID + AMT")
    study = read("ID,TIME,AMT,DV,CMT / 07,0,9,.,. / 07,1,.,5,central", model)
    found = {name: value(study, model, name).tolist() for name in ("ID", "CMT", "EVID", "AMT")}
    assert found == {"ID": [7, 7], "CMT": [1, 2], "EVID": [1, 0], "AMT": [9, 0]}


def test_cmt_may_be_compared_with_names(read, oral):
    model = oral(error='IF (CMT == "central") Y = central + ADD\nIF (CMT == 5) Y = TV + ADD')
    study = read("ID,TIME,AMT,DV,CMT / 1,0,9,.,1 / 1,1,.,5,2 / 1,2,.,5,5", model)
    assert study.values[:, 0].tolist() == [1, 2, 5]


@pytest.mark.parametrize("labels", [(5, 2, 5), ("fed", "fasted", "fed")])
def test_occasions(read, refused, oral, labels):
    blocks, pk = "$INPUT WT {}\n$OMEGA PER WT\nIOV = 0.1", "K = TV*EXP(IOV)"
    assert read(weights(*labels), oral(blocks.format("LOCF"), pk)).occasions[:, 0].tolist() == [
        0,
        1,
        0,
    ]
    assert "WT changes" in refused(weights(*labels), oral(blocks.format(""), pk))
    assert "WT is missing" in refused(weights(".", "."), oral(blocks.format(""), pk))


def test_ignored_rows_are_dropped_before_they_are_checked(read, oral):
    text = "ID,TIME,AMT,DV,BLQ / 1,0,9,.,0 / 1,x,.,<0.1,1 / 1,2,.,5,0"
    study = read(text, oral("$INPUT BLQ\n$IGNORE BLQ == 1"))
    assert (study.ignored, study.lines.tolist()) == (1, [2, 4])
    assert study.table()["DV"].dtype == float


def test_ignore_by_text(read, oral):
    study = read("ID,TIME,AMT,DV / 1,0,9,. / 1,1,.,BLQ / 1,2,.,5", oral('$IGNORE DV == "BLQ"'))
    assert_array_equal(study.dv, [nan, 5])


def test_a_missing_cell_may_be_asked_for_as_text(read, oral):
    assert read(weights(1, 1, "NA"), oral('$INPUT WT\n$IGNORE WT == "."')).lines.tolist() == [2, 3]


def test_a_dose_dropped_for_its_dv_is_noted(read, oral):
    study = read("ID,TIME,AMT,DV / 1,0,9,0 / 1,1,0,5", oral("$IGNORE DV <= 0"))
    assert "d.csv:2: ID 1: a condition on DV drops this dose" in study.notes[0]


def test_ignore_does_not_guess_at_a_gap(read, refused, oral):
    assert "$IGNORE cannot decide" in refused(weights(70, "."), oral("$INPUT WT\n$IGNORE WT > 90"))
    decided = oral("$INPUT WT\n$IGNORE EVID == 1 AND WT > 90")
    assert read(weights(70, "."), decided).ignored == 0
    assert "every row is ignored" in refused(weights(1, 1), oral("$IGNORE TIME >= 0"))


def test_renames(read, refused, oral):
    model = oral('$INPUT DV = conc, ID = "Subject no"')
    study = read("subject NO,Time (h),AMT,DV,Conc / a,0,9,.,. / a,1,.,1,5", model)
    assert study.dv[1] == study.column("dv")[1] == 5
    assert list(study.table()) == ["subject NO", "Time (h)", "AMT", "DV", "Conc"]
    assert '$INPUT WT = "WGT"' in refused("ID,TIME,DV,WGT / 1,0,1,7", oral("$INPUT WT"))


def test_a_design_needs_no_id_values_or_flags(read, oral):
    model = oral("$INPUT FLAG, DV = conc\n$IGNORE FLAG == 1")
    study = read("TIME,AMT / 0,100 / 1,. / 2,.", model, design=True)
    assert study.ids.tolist() == ["1"]
    assert study.observed.tolist() == [False, True, True]
