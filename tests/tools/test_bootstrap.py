import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.cli import main
from pkdsl.tools.resampling.bootstrap import resampled


def closed_form(values):
    """The maximum likelihood estimates of a balanced one-way layout."""
    within = values.var(axis=1, ddof=1).mean()
    return values.mean(), values.mean(axis=1).var() - within / values.shape[1], within


def test_each_refit_is_the_estimate_of_its_subjects(one_way):
    values, _, fit = one_way
    found = pkdsl.bootstrap(fit, samples=40, seed=3)
    expected = [closed_form(values[resampled([np.arange(20)], 3, k)]) for k in range(1, 41)]
    assert list(found.samples) == ["sample", "converged", "ofv", "MU", "ETA", "ERR"]
    assert found.samples.converged.all()
    assert_allclose(found.samples[["MU", "ETA", "ERR"]], expected, rtol=2e-3)
    assert_allclose(found.intervals.lower, np.quantile(expected, 0.025, axis=0), rtol=2e-3)
    assert_allclose(found.intervals.sd, np.std(expected, axis=0, ddof=1), rtol=2e-3)
    assert_allclose(found.intervals.estimate, closed_form(values), rtol=2e-3)


def test_a_variance_that_the_fit_put_at_zero_can_leave_it(one_way):
    values = np.random.default_rng(12).standard_normal((20, 4))
    values -= 0.25 * values.mean(axis=1, keepdims=True)
    fit = pkdsl.fit(one_way[2].model, one_way[1].assign(DV=values.ravel()))
    assert fit.parameters.estimate["ETA"] < 1e-8
    expected = [closed_form(values[resampled([np.arange(20)], 1, k)])[1] for k in range(1, 61)]
    assert max(expected) > 0.02
    found = pkdsl.bootstrap(fit, samples=60, seed=1).samples
    assert_allclose(found.ETA, np.maximum(expected, 0), atol=2e-3)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(0, 2**63), st.integers(1))
def test_strata_keep_their_sizes(sizes, seed, sample):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    strata = [np.flatnonzero(labels == k) for k in range(len(sizes))]
    assert np.bincount(labels[resampled(strata, seed, sample)]).tolist() == sizes


def test_stratifying_by_a_text_column_removes_the_variation_between_strata(one_way):
    _, data, fit = one_way
    apart = pkdsl.fit(fit.model, data.assign(DV=data.DV + 100 * (data.ARM == "low")))
    plain, stratified = (
        pkdsl.bootstrap(apart, samples=30, seed=1, stratify=column).intervals.sd["MU"]
        for column in (None, "arm")
    )
    assert stratified < 1 and plain > 5


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stratify": "SEX"}, pkdsl.DataError, "no column SEX"),
        ({"stratify": "DV"}, pkdsl.DataError, "ID 0.*DV changes within"),
        ({"stratify": "WT"}, pkdsl.DataError, "20 of 20 subjects share their WT with no other"),
        ({"samples": 1}, pkdsl.UsageError, "samples must be"),
        ({"samples": 10**9}, pkdsl.UsageError, "samples must be"),
        ({"seed": -1}, pkdsl.UsageError, "seed must be"),
        ({"threads": 0}, pkdsl.UsageError, "threads must be"),
        ({"scheduler": ""}, pkdsl.UsageError, "an address such as"),
    ],
)
def test_bad_options_write_nothing(one_way, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        pkdsl.bootstrap(one_way[2], out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_fit_that_estimated_nothing_is_refused(one_way):
    with pytest.raises(pkdsl.UsageError, match="only evaluated"):
        pkdsl.bootstrap(pkdsl.fit(one_way[2], maxeval=0))


def test_refits_use_the_method_of_the_fit(theophylline):
    fits = (pkdsl.fit(theophylline, method=method) for method in ("FO", "FOCEI"))
    for fit in fits:
        found = pkdsl.bootstrap(fit, samples=2, seed=1).samples
        study = fit.study.select(resampled([np.arange(12)], 1, 1))
        data = study.table().assign(ID=np.arange(12).repeat(np.diff(study.starts)))
        assert_allclose(found.ofv[0], pkdsl.fit(fit.model, data, method=fit.method).ofv, atol=1e-3)


def test_failures_are_counted_and_left_out_of_the_intervals(one_way):
    text = "$THETA MU = 1\n$OMEGA ETA = 50\n$SIGMA ERR = 9\n$ERROR Y = MU + ETA + ERR\n"
    fit = pkdsl.fit(pkdsl.parse(text + "$ESTIMATION MAXEVAL = 4"), one_way[1], maxeval=100)
    found = pkdsl.bootstrap(fit, samples=40, seed=1)
    good = found.samples[found.samples.converged]
    assert 2 <= len(good) < len(found.samples) == 40
    assert found.result["converged"] == len(good) == 40 - len(found.result["failures"])
    assert f"{40 - len(good)} of 40 refits did not converge" in found.warnings[0]
    assert found.intervals["median"]["MU"] == good.MU.median()


def test_the_command_writes_into_the_fit_and_reports_its_seed(one_way, tmp_path):
    folder = one_way[2].save(tmp_path / "fit")
    result = CliRunner().invoke(main, ["bootstrap", str(folder), "--samples", "5"])
    assert result.exit_code == 0, result.output
    seed = json.loads((folder / "bootstrap/summary.json").read_text())["seed"]
    assert f"5 of 5 refits converged (seed {seed})" in result.stdout
    intervals = pd.read_csv(folder / "bootstrap/intervals.csv")
    assert list(intervals) == ["parameter", "estimate", "median", "lower", "upper", "sd"]
    again = pkdsl.bootstrap(one_way[2], samples=5, seed=seed)
    assert_allclose(intervals.upper, again.intervals.upper, rtol=1e-14)

    one_way[2].save(folder, force=True)
    assert not (folder / "bootstrap/intervals.csv").exists()


def test_a_network_gets_a_band_around_the_truth(tmp_path):
    stream = np.random.default_rng(2)
    age = stream.uniform(1, 9, 60)
    data = {"ID": np.arange(60), "AGE": age, "DV": np.sqrt(age) + 0.1 * stream.standard_normal(60)}
    text = (
        "$INPUT AGE\n$THETA MID = 2\n$SIGMA ERR = 1\n$ERROR\nBEND = NN(AGE)\nY = MID + BEND + ERR"
    )
    fit = pkdsl.fit(pkdsl.parse(text), data)
    bands = pkdsl.bootstrap(fit, samples=30, seed=1, out=tmp_path).bands
    truth = np.sqrt(bands.value) - np.sqrt(np.median(age))
    assert ((bands.lower - 0.03 < truth) & (truth < bands.upper + 0.03)).mean() > 0.9
    assert 0.02 < (bands.upper - bands.lower).median() < 0.25
    assert_allclose(bands.output, fit.networks["BEND"].output)
    assert (tmp_path / "bands.png").stat().st_size
