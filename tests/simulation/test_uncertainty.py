from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.model.parameters import covariance_matrix, named_parameters
from pkdsl.tools.parameter_draws import drawn_models

MODEL = """
$THETA
  MU = 10
  SLOPE = (0, 0.5, 1)
$OMEGA BLOCK
  A = 1
  B = 0.1, 0.2
$SIGMA EPS = 0.5
$ERROR Y = MU + A + (SLOPE + B)*TIME + EPS
"""


@pytest.fixture(scope="module")
def fit():
    model = pkdsl.parse(MODEL)
    return pkdsl.fit(model, pkdsl.simulate(model, times="0:4:1", subjects=400, seed=1))


def draws(fit, count, **settings):
    return list(drawn_models(fit, settings, np.random.default_rng(1), count))


def test_draws_have_the_covariance_of_the_estimates(fit):
    values = pd.DataFrame({p.name: p.value for p in named_parameters(m)} for m in draws(fit, 3000))
    assert_allclose(values.std(), fit.parameters.se[values.columns], rtol=0.06)
    assert_allclose(values.corr(), fit.correlation.loc[values.columns, values.columns], atol=0.06)
    assert_allclose(values.median(), fit.parameters.estimate[values.columns], rtol=0.02)


def test_wide_draws_keep_bounds_and_blocks_and_are_announced(fit, caplog):
    sheet = {k: c if c.dtype.kind != "f" else 400 * c for k, c in fit.sheets["covariance"].items()}
    models = draws(replace(fit, sheets=fit.sheets | {"covariance": sheet}), 300, MU=3)
    assert all(0 < model.thetas[1].value < 1 for model in models)
    assert all(np.linalg.det(covariance_matrix(model.omegas[0])) > 0 for model in models)
    assert {model.thetas[0].value for model in models} == {3}
    assert "say little about SLOPE" in caplog.text


def test_each_replicate_of_a_fit_folder_has_estimates_of_its_own(fit, tmp_path):
    options = {"times": [0], "subjects": 2, "typical": True, "replicates": 500, "seed": 1}
    rows = pkdsl.simulate(fit.save(tmp_path / "run"), uncertainty=True, **options)
    assert (rows.groupby("REP").PRED.nunique() == 1).all()
    assert_allclose(rows.IPRED, rows.PRED)
    assert_allclose(rows.PRED.std(), fit.parameters.se["MU"], rtol=0.1)


def test_a_fit_without_a_covariance_is_refused(fit):
    with pytest.raises(pkdsl.UsageError, match="this fit has none"):
        pkdsl.simulate(replace(fit, sheets={}), times=[0], uncertainty=True)
