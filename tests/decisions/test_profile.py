import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import pkdsl


def exact_ofv(study, k, volume, power, omega, sigma):
    """Of the linear mixed model, less a constant."""
    rows = study[study.TIME > 0]
    volumes = volume * (rows.WT / 70) ** power * np.where(rows.SEX == "F", 0.8, 1)
    residuals = (np.log(rows.DV * volumes / 100) + k * rows.TIME).to_numpy().reshape(-1, 3)
    covariance = omega + sigma * np.eye(3)
    squares = np.sum(residuals @ np.linalg.inv(covariance) * residuals)
    return squares + len(residuals) * np.linalg.slogdet(covariance)[1]


def least(ofv, start, place=None, value=None):
    def held(logs):
        values = start * np.exp(logs)
        if place is not None:
            values[place] = value
        return ofv(*values)

    return minimize(held, np.zeros(len(start)), tol=1e-3).fun


def test_the_ofv_has_risen_by_3_84_at_each_end(fit, study):
    def ofv(*values):
        return exact_ofv(study, *values)

    intervals, start = pkdsl.profile(fit, threads=1).intervals, fit.parameters.estimate.to_numpy()
    assert (intervals.lower < intervals.estimate).all() and (
        intervals.estimate < intervals.upper
    ).all()
    for place, row in enumerate(intervals.itertuples()):
        for end in (row.lower, row.upper):
            assert least(ofv, start, place, end) - ofv(*start) == pytest.approx(3.84, abs=0.02)


@pytest.mark.parametrize("method", ["FOCEI", "QUADRATURE"])
def test_the_entries_of_a_block(method):
    text = "$OMEGA BLOCK\n A = 1\n B = 0.3, 1\n$SIGMA ERR = 0.5 FIX\n$ERROR Y = A + B*TIME + ERR"
    values = np.random.default_rng(1).multivariate_normal([0, 0], [[3, 3.5], [3.5, 9]], 30)
    data = {"ID": np.arange(30).repeat(2), "TIME": [0, 1] * 30, "DV": values.ravel()}
    fit = pkdsl.fit(pkdsl.parse(text), pd.DataFrame(data), method=method, cov=False)

    def ofv(a, both, b):
        covariance = np.array([[a + 0.5, a + both], [a + both, a + 2 * both + b + 0.5]])
        return np.sum(values @ np.linalg.inv(covariance) * values) + 30 * np.log(
            np.linalg.det(covariance)
        )

    start, intervals = (
        fit.parameters.estimate[:3].to_numpy(),
        pkdsl.profile(fit, "A,B", "A").intervals,
    )
    for place, name in enumerate(["A", "B,A"]):
        end = intervals.upper[name]
        assert least(ofv, start, place, end) - ofv(*start) == pytest.approx(3.84, abs=0.05)


def test_no_limit_where_the_data_give_none():
    text = "$THETA MU = 1\n EC50 = (0, 1)\n$OMEGA ETA = 0.1\n$SIGMA ERR = 1\n"
    text += "$ERROR Y = MU*TIME/(EC50 + TIME) + ETA + ERR"
    noise = np.random.default_rng(2).standard_normal(30)
    times = np.tile([1.0, 2, 3], 10)
    data = pd.DataFrame(
        {"ID": np.arange(10).repeat(3), "TIME": times, "DV": 30 * times / (10 + times) + noise}
    )
    intervals = pkdsl.profile(pkdsl.fit(pkdsl.parse(text), data), "EC50,ETA").intervals
    assert intervals.lower.EC50 > 0 and np.isnan(intervals.upper.EC50)
    assert np.isnan(intervals.lower.ETA) and intervals.upper.ETA > 0


def test_a_lower_ofv_comes_first(edited, study):
    found = pkdsl.profile(pkdsl.fit(edited("(0, 20)", "(0, 30)"), study, maxeval=1, cov=False), "K")
    assert repr(found).startswith("The fit is not at its optimum") and found.lower_ofv is not None


def test_the_folder_gathers_runs_and_goes_with_its_fit(fit, tmp_path):
    folder = fit.save(tmp_path / "fit")
    pkdsl.profile(folder, "tvv")
    assert list(pkdsl.profile(folder, ["K"]).intervals.index) == ["K"]
    table = pd.read_csv(folder / "profile/intervals.csv")
    assert list(table) == ["parameter", "estimate", "lower", "upper"]
    assert list(table.parameter) == ["K", "TVV"] and (folder / "profile/profile.png").is_file()
    fit.save(folder, force=True)
    assert not (folder / "profile").exists()


def test_messages(fit, edited, study):
    with pytest.raises(pkdsl.UsageError, match="no parameter TVVV\nhelp: did you mean TVV"):
        pkdsl.profile(fit, "TVVV")
    with pytest.raises(pkdsl.UsageError, match="POWER was not estimated"):
        pkdsl.profile(pkdsl.fit(edited("POWER = 1", "POWER = 1 FIX"), study), "POWER")


def test_a_singular_block_in_a_model_without_thetas():
    text = "$OMEGA BLOCK\n A = 1\n B = 0.3, 1\n$SIGMA ERR = 0.5 FIX\n$ERROR Y = A + B*TIME + ERR"
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1.5, 1.5], [1.5, 2.5]], 20)
    data = {"ID": np.arange(20).repeat(2), "TIME": [0, 1] * 20, "DV": values.ravel()}
    found = pkdsl.profile(pkdsl.fit(pkdsl.parse(text), pd.DataFrame(data), cov=False), "B")
    assert found.points.converged.all() and np.isnan(found.intervals.lower["B"])

    def ofv(first, second, third):
        factor = np.array([[1, 0], [1, 1]]) @ [[first, 0], [second, third]]
        covariance = factor @ factor.T + 0.5 * np.eye(2)
        squares = np.sum(values @ np.linalg.inv(covariance) * values)
        return squares + 20 * np.linalg.slogdet(covariance)[1]

    sd = found.intervals.upper["B"] ** 0.5
    at_end = minimize(lambda x: ofv(x[0], sd * np.cos(x[1]), sd * np.sin(x[1])), [1, 1]).fun
    assert at_end - minimize(lambda x: ofv(*x), [1, 0.1, 0.1]).fun == pytest.approx(3.84, abs=0.02)
