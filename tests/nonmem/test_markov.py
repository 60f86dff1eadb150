"""Imported models that keep an earlier DV are simulated from the values that were drawn."""

import numpy as np
import pytest

import pkdsl
from pkdsl.data import read_study
from pkdsl.nonmem import translate
from pkdsl.simulation.simulator import simulate_observations

HEAD = "$PROB\n$INPUT ID TIME AMT DV\n$DATA d.csv\n"
CHAIN = """
    P = THETA(1)
    IF (LAST.EQ.1) P = THETA(2)
    {keep}
    IF (DV.EQ.0) Y = 1 - P
    IF (DV.EQ.1) Y = P
    $THETA 0.2 0.7
    $OMEGA 0.1
    $EST METHOD=1 LAPLACE LIKE MAXEVAL=0
"""
WITH_DOSES = """
    $SUBROUTINE ADVAN1
    $PK
    K = EXP(ETA(1))
    IF (TIME.EQ.0) LAST = 0
    $ERROR (OBSERVATIONS ONLY)
""" + CHAIN.format(keep="LAST = DV")
FROM_BASELINE = """
    $PRED
    IF (NEWIND.NE.2) HELD = DV
    LAST = HELD + 0*ETA(1)
""" + CHAIN.format(keep="HELD = DV")


def drawn(path, replicates=4000):
    translation = translate(path)
    study = read_study(translation.data, translation.model)
    return simulate_observations(translation.model, study, replicates, seed=1, threads=1)


def shares(start, steps):
    """Of ones in a chain that goes to 1 with probability 0.2 from 0, and 0.7 from 1."""
    return 0.4 + (start - 0.4) * 0.5 ** np.arange(1, steps + 1)


@pytest.mark.parametrize("dv", [[0, 0, 0, 0], [1, 0, 1, 1]])
def test_a_chain_follows_its_draws_past_a_dose_whatever_the_design_holds(write, dv):
    rows = [f"1,{k + 1},.,{value}\n" for k, value in enumerate(dv)]
    data = "1,0,10,.\n" + "".join(rows[:2]) + "1,2.5,10,.\n" + "".join(rows[2:])
    values = drawn(write(HEAD + WITH_DOSES, data))
    assert values.mean(axis=0) == pytest.approx(shares(0, 4), abs=0.025)
    assert values[values[:, 1] == 1, 2].mean() == pytest.approx(0.7, abs=0.04)


def test_a_chain_that_starts_from_the_first_dv_takes_that_from_the_design(write):
    data = "1,0,.,1\n1,1,.,0\n1,2,.,0\n2,0,.,0\n2,1,.,1\n2,2,.,1\n2,3,.,0\n"
    path = write(HEAD + FROM_BASELINE, data)
    assert drawn(path).mean(axis=0) == pytest.approx([*shares(1, 3), *shares(0, 4)], abs=0.025)
    rows = pkdsl.simulate(path, path.with_name("d.csv"), seed=1)
    assert set(rows["DV"]) == {0, 1}


def test_a_kept_sum_of_continuous_values_follows_the_draws(write):
    code = """
        $PRED
        IF (NEWIND.NE.2) TOTAL = 0
        Y = THETA(1) + TOTAL + ETA(1) + EPS(1)
        TOTAL = TOTAL + DV
        $THETA 1
        $OMEGA 0 FIX
        $SIGMA 1
    """
    values = drawn(write(HEAD + code, "1,0,.,0\n1,1,.,0\n1,2,.,0\n1,3,.,0\n"))
    assert values.mean(axis=0) == pytest.approx([1, 2, 4, 8], rel=0.05)
    assert values.var(axis=0) == pytest.approx([1, 2, 6, 22], rel=0.1)


def test_a_kept_dv_that_drives_the_amounts_is_refused(write):
    code = WITH_DOSES.replace("LAST = 0", "LAST = 0\nK = K*(1 + LAST)").replace(
        "(1)\n    IF (LAST", "(1)*EXP(-F)\n    IF (LAST"
    )
    with pytest.raises(pkdsl.UsageError, match="LAST is kept from the DV"):
        drawn(write(HEAD + code, "1,0,10,.\n1,1,.,0\n1,2,.,0\n1,3,.,0\n1,4,.,0\n"))


def test_a_likelihood_with_an_if_for_each_category_and_no_else_is_drawn(write):
    code = """
        $PRED
        IF (DV.EQ.1) Y = THETA(1) + 0*ETA(1)
        IF (DV.EQ.2) Y = THETA(2)
        IF (DV.EQ.3) Y = 1 - THETA(1) - THETA(2)
        $THETA 0.2 0.5
        $OMEGA 0.1
        $EST METHOD=1 LAPLACE LIKE
    """
    values = drawn(write(HEAD + code, "1,0,.,1\n1,1,.,3\n")).ravel()
    assert np.bincount(values.astype(int)) / len(values) == pytest.approx(
        [0, 0.2, 0.5, 0.3], abs=0.02
    )


def test_grades_that_share_a_probability_are_drawn_as_the_data_code_them(write):
    code = """
        $PRED
        IF (DV.EQ.0) Y = THETA(1) + 0*ETA(1)
        IF (DV.EQ.1.OR.DV.EQ.2) Y = THETA(2)
        IF (DV.GE.3) Y = 1 - THETA(1) - THETA(2)
        $THETA 0.2 0.5
        $OMEGA 0.1
        $EST METHOD=1 LAPLACE LIKE
    """
    values = drawn(write(HEAD + code, "1,0,.,0\n1,1,.,3\n1,2,.,1\n")).ravel().astype(int)
    assert np.bincount(values) / len(values) == pytest.approx([0.2, 0.5, 0, 0.3], abs=0.02)
