"""The uncertainty of what a neural ODE predicts, where its networks can trade off."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pkdsl.models.simulate_data import LIBRARY

import pkdsl
from pkdsl.errors import UsageError

FOLDER = LIBRARY / "neural_known_elimination"


@pytest.fixture(scope="module")
def fit():
    return pkdsl.fit(FOLDER / "model.pkm", FOLDER / "data.csv")


def with_covariance_times(fit, factor):
    sheet = fit.sheets["weights_covariance"]
    scaled = {name: factor * c if c.dtype.kind == "f" else c for name, c in sheet.items()}
    return replace(fit, sheets=fit.sheets | {"weights_covariance": scaled})


def spread(fit):
    rows = pkdsl.simulate(
        fit, dose=10, times="20:140:30", uncertainty=True, replicates=60, seed=1, extrapolate=True
    )
    return rows[rows.TIME > 0].groupby("TIME").PRED.std().to_numpy()


def test_draws_scatter_as_the_linearised_model_says(fit):
    linear = 1000 * spread(with_covariance_times(fit, 1e-6))
    assert_allclose(spread(fit), linear, atol=0.25 * np.median(linear))


def test_the_interval_of_the_exposure_is_that_of_a_mean_of_the_samples(fit):
    auc = pkdsl.derive(fit, "AUC", dose=7, samples=100).iloc[0]
    assert auc.lower < 7 / (2 * 0.1) < auc.upper
    of_the_mean = 1.96 * 0.1 / np.sqrt(fit.result["observations"])
    assert 0.7 < (auc.upper - auc.lower) / 2 / auc.estimate / of_the_mean < 2.5


def test_a_covariance_whose_draws_do_not_fit_the_data_gives_no_intervals(fit, caplog):
    vague = with_covariance_times(fit, 1e6)
    with pytest.raises(UsageError, match="too uncertain to be drawn"):
        spread(vague)
    auc = pkdsl.derive(vague, "AUC", dose=7).iloc[0]
    assert auc.estimate == pytest.approx(35, rel=0.02)
    assert np.isnan(auc.lower)
    assert "no longer fit the data" in caplog.text
