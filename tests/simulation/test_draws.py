import logging

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pkdsl
from pkdsl.data import read_study
from pkdsl.simulation import simulator as draws

BLOCKS = """
$INPUT OCC
$OMEGA BLOCK
  A = 4
  B = 3, 9
$OMEGA PER OCC
  K = 0.25
$SIGMA BLOCK
  E1 = 1
  E2 = -0.5, 2
$ERROR
  Y = A + B + K + E1 + E2
$TABLE A, B, K
"""


def test_draws_have_the_declared_covariances():
    design = {"TIME": [0, 1, 2], "OCC": [1, 1, 2]}
    rows = pkdsl.simulate(pkdsl.parse(BLOCKS), design, replicates=40_000, seed=1)
    a, b, k, error = (
        column.to_numpy().reshape(-1, 3)
        for column in (rows.A, rows.B, rows.K, rows.DV - rows.IPRED)
    )
    assert_allclose(np.cov(a[:, 0], b[:, 2]), [[4, 3], [3, 9]], rtol=0.03)
    assert_array_equal(k[:, 0], k[:, 1])
    assert_allclose(np.cov(k[:, 0], k[:, 2]), 0.25 * np.eye(2), atol=0.01)
    assert_allclose(np.cov(error.T), 2 * np.eye(3), atol=0.05)
    assert (rows.PRED == 0).all()


@pytest.mark.parametrize("y", ["Y = 5 * EXP(E)", "LOG(Y) = LOG(5) + E"])
def test_y_is_evaluated_exactly_and_on_the_scale_of_the_data(y):
    model = pkdsl.parse(f"$SIGMA E = 1\n$ERROR {y}")
    rows = pkdsl.simulate(model, times=[1], subjects=20_000, seed=1)
    assert_allclose(rows[["PRED", "IPRED"]], 5)
    assert_allclose([np.log(rows.DV).mean(), np.log(rows.DV).std()], [np.log(5), 1], atol=0.02)


def test_a_seed_fixes_the_result_whatever_the_threads_and_batches(bolus, design, monkeypatch):
    whole = pkdsl.simulate(bolus(), design, replicates=50, seed=3, threads=1)
    monkeypatch.setattr(draws, "BATCH_ROWS", 20)
    pieces = pkdsl.simulate(bolus(), design, replicates=50, seed=3, threads=3)
    pd.testing.assert_frame_equal(whole, pieces, check_exact=True)
    other = pkdsl.simulate(bolus(), design, replicates=50, seed=4)
    assert not np.isin(other.CL, whole.CL).any()


@pytest.mark.parametrize("engine", ["scipy", "torch"])
def test_every_engine_gives_the_same_subjects(bolus, design, engine):
    native, other = (pkdsl.simulate(bolus(), design, seed=1, engine=e) for e in ("native", engine))
    pd.testing.assert_frame_equal(native, other, rtol=1e-5)


def test_a_drawn_seed_is_reported_and_repeats_the_run(bolus, design, caplog):
    with caplog.at_level(logging.INFO, "pkdsl"):
        first = pkdsl.simulate(bolus(), design)
    assert f"--seed {first.attrs['seed']}" in caplog.text
    pd.testing.assert_frame_equal(first, pkdsl.simulate(bolus(), design, seed=first.attrs["seed"]))


def test_observations_for_checks_are_replicates_by_observed_rows(bolus, design):
    study = read_study(design | {"DV": [None, 1, None, None, 1, 1]}, bolus())
    values = draws.simulate_observations(bolus(), study, 4000, 1)
    assert_allclose(np.median(values, axis=0), 10 * np.exp([-0.1, -0.2, -1]), rtol=0.02)


def test_a_prediction_that_is_not_finite_names_its_row(bolus, tmp_path):
    (tmp_path / "d.csv").write_text("ID,TIME,AMT,WT\n7,0,0,70\n7,1,100,70\n7,2,0,70\n")
    model = bolus("central/V * (1 + PROP)", "LOG(central/V) + PROP")
    with pytest.raises(pkdsl.ModelError, match=r"is -inf at .*d.csv:2: ID 7, time 0"):
        pkdsl.simulate(model, tmp_path / "d.csv")


CHAIN = """
$COMPARTMENTS depot, central, change
$THETA LOSS0 = 0
$DES
  DADT(depot) = -depot
  DADT(central) = depot - 0.1*central - LOSS0
  DADT(change) = -0.1*central - 0.2*change
$ERROR Y = change
"""


def test_drug_cannot_be_negative_but_a_response_can():
    model, regimen = pkdsl.parse(CHAIN), {"dose": 100, "times": "0:48:1"}
    assert pkdsl.simulate(model, **regimen).IPRED.min() < -10
    with pytest.raises(pkdsl.ModelError, match="amount of drug in central is -"):
        pkdsl.simulate(model, set={"LOSS0": 5}, **regimen)
