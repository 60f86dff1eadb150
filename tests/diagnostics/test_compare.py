import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import pkdsl
from pkdsl.cli import main
from pkdsl.results.analyses.comparison import DIFFERENCES


@pytest.fixture(scope="module")
def fitted(line_data, line_text):
    def fit(*changes, data=None, **options):
        text = line_text
        for old, new in changes:
            text = text.replace(old, new)
        return pkdsl.fit(pkdsl.parse(text), line_data() if data is None else data, **options)

    return fit


@pytest.fixture(scope="module")
def free(fitted):
    return fitted()


@pytest.fixture(scope="module")
def held(fitted):
    return fitted(("B = -1", "B = -1 FIX"))


def test_the_likelihood_ratio_test_is_that_of_the_closed_form(free, held, line_data):
    """In a balanced design the slope is estimated within subjects, which have 4 degrees each."""
    data = line_data()
    y, t = (data[c] - data.groupby("ID")[c].transform("mean") for c in ("DV", "TIME"))
    gain = 160 * np.log(((y + t) ** 2).sum() / ((y - t * (y @ t) / (t @ t)) ** 2).sum())
    result = pkdsl.compare({"held": held, "free": free})
    row = result.table.loc["free"]
    assert (row.df, row.dofv) == (1, pytest.approx(-gain, abs=1e-3))
    assert row.p == pytest.approx(stats.chi2.sf(gain, 1), rel=0.01)
    assert row.daic == pytest.approx(2 - gain, abs=1e-3)
    assert row.dbic == pytest.approx(math.log(200) - gain, abs=1e-3)
    assert not result.notes
    assert pkdsl.compare([free, held]).table.p.iloc[1] == row.p
    assert result.estimates.loc["B"].tolist() == [-1, free.parameters.estimate["B"]]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda d: d.iloc[1:], "their observations"),
        (lambda d: d.assign(DV=d.DV * 1.001), "their observations"),
        (lambda d: d.assign(ID=d.ID // 2 * 2, TIME=d.TIME + 10 * (d.ID % 2)), "their observations"),
        (lambda d: d.assign(TIME=d.TIME * 2), "their times"),
        (lambda d: d.assign(CENS=(d.index == 3) * 1), "their observations"),
    ],
)
def test_nothing_is_set_against_a_fit_of_other_data(fitted, held, line_data, change, reason):
    result = pkdsl.compare(held, fitted(data=change(line_data())), nested=True)
    assert result.table[list(DIFFERENCES)].isna().all(axis=None)
    assert f"the data differ in {reason}" in result.notes[0]
    assert "difference" not in repr(result)


def test_other_doses_are_other_data(library):
    fit = library("theophylline")
    data = fit.study.table()
    for column, reason in ("AMT", "their doses"), ("WT", "WT"):
        other = pkdsl.fit(fit.model, data.assign(**{column: data[column] * 2}), maxeval=0)
        assert f"the data differ in {reason}" in pkdsl.compare(fit, other).notes[0]


def test_the_order_of_subjects_and_unread_columns_do_not_matter(fitted, held, line_data):
    data = line_data().sort_values(["ID", "TIME"], ascending=[False, True]).assign(WT=70)
    assert pkdsl.compare(held, fitted(data=data)).table.df.iloc[1] == 1


@pytest.mark.parametrize("method", ["FO", "LAPLACE", "POOLED"])
def test_nothing_is_set_against_another_method(fitted, held, method):
    result = pkdsl.compare(held, fitted(method=method), nested=True)
    assert result.table[list(DIFFERENCES)].isna().all(axis=None)
    assert f"the methods differ ({method} and FOCEI)" in result.notes[0]


def test_a_variance_against_zero_is_a_conservative_test(fitted):
    slope = [("ETA = 4", "ETA = 4\n$OMEGA RATE = 0.1"), ("B*TIME", "(B + RATE)*TIME")]
    result = pkdsl.compare(fitted(), fitted(*slope))
    assert result.table.df.iloc[1] == 1
    assert "conservative" in result.notes[0]
    assert "the variance RATE" in result.notes[0]


def test_no_test_without_nesting_or_convergence(fitted, held):
    renamed = fitted(("A = 10", "BASE = 10"), ("Y = A", "Y = BASE"))
    worse = fitted(("B*TIME", "B*TIME**4"))
    for other, reason in [
        (renamed, "--nested"),
        (fitted(maxeval=0), "did not converge"),
        (worse, "the higher OFV"),
        (held, "equally many"),
    ]:
        result = pkdsl.compare(held, other)
        assert result.table.p.isna().all()
        assert result.table.dofv.iloc[1] == other.ofv - held.ofv
        assert reason in result.notes[0]
    assert pkdsl.compare(held, renamed, nested=True).table.df.iloc[1] == 1


def test_the_command(free, held, tmp_path):
    folders = [str(fit.save(tmp_path / name)) for name, fit in (("a", held), ("b", free))]
    result = CliRunner().invoke(main, ["compare", *folders], catch_exceptions=False)
    assert result.exit_code == 0
    assert all(text in result.stdout for text in (f"{free.ofv:.3f}", "Likelihood-ratio p", "ETA"))
    assert CliRunner().invoke(main, ["compare", folders[0], str(tmp_path)]).exit_code == 2
