import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import stats

import pkdsl
from pkdsl.cli import main

VALUES = 10 + 2 * np.random.default_rng(5).standard_normal(12)
DATA = {"ID": np.arange(12), "DV": VALUES}


def fitted(text):
    return pkdsl.fit(pkdsl.parse(text), DATA)


def test_a_normal_sample_gets_students_interval_and_the_chi_squared_one():
    fit = fitted("$THETA MU = 5\n$SIGMA ERR = 1\n$ERROR Y = MU + ERR")
    found = pkdsl.sir(fit, samples=4000, draws=8000, seed=1)
    ends = found.intervals[["lower", "upper"]]
    half = stats.t.ppf(0.975, 11) * stats.sem(VALUES)
    assert_allclose(ends.loc["MU"] - VALUES.mean(), [-half, half], rtol=0.07)
    squares = 12 * VALUES.var()
    assert_allclose(ends.loc["ERR"], squares / stats.chi2.ppf([0.975, 0.025], 11), rtol=0.07)
    mu, variance = found.samples.MU, found.samples.ERR
    expected = 12 * np.log(variance) + (squares + 12 * (mu - VALUES.mean()) ** 2) / variance
    assert_allclose(found.samples.ofv, expected, rtol=1e-9)
    assert not found.warnings


def test_it_needs_no_covariance_step_and_agrees_with_one(one_way):
    fit = one_way[2]
    found = pkdsl.sir(pkdsl.fit(fit, cov=False), samples=500, seed=1).intervals
    assert 0.9 < found.sd["MU"] / fit.parameters.se["MU"] < 1.25
    assert (found.lower < found.estimate).all() and (found.estimate < found.upper).all()


def test_parameters_that_cannot_be_told_apart_get_no_interval():
    fit = fitted("$THETA A = 2 B = 3\n$SIGMA ERR = 1\n$ERROR Y = A + B + ERR")
    found = pkdsl.sir(fit, samples=100, seed=1)
    assert found.intervals.lower.isna().tolist() == [True, True, False]
    assert "there is no interval for A, B" in found.warnings


def test_a_fit_without_a_likelihood_is_refused():
    with pytest.raises(pkdsl.UsageError, match="LOSS has none"):
        pkdsl.sir(fitted("$THETA MU = 5\n$ERROR Y = MU\n$ESTIMATION LOSS = MSE"))


def test_the_command_resumes_in_the_middle_of_a_round(one_way, tmp_path):
    folder = one_way[2].save(tmp_path / "fit")
    command = ["sir", str(folder), "--samples", "50", "--draws", "400"]
    assert CliRunner().invoke(main, command).exit_code == 0
    whole, journal = (folder / "sir/samples.csv").read_text(), folder / "sir/run.jsonl"
    assert whole.startswith("sample,converged,ofv,MU,ETA,ERR\n") and whole.count("\n") == 51
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:4]))
    (folder / "sir/samples.csv").unlink()
    assert CliRunner().invoke(main, command).exit_code == 0
    assert (folder / "sir/samples.csv").read_text() == whole
