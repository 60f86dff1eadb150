import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import pkdsl
from pkdsl.tools.resampling import cv as tool

CURVE = """
$INPUT X
$THETA BASE = 1
$SIGMA ERR = 1
$PK EFFECT = NN(X, hidden = 6)
$ERROR Y = BASE + EFFECT + ERR
"""


def held_out(found, values):
    """For each fold: the training values, the held-out values, and the latter's scores."""
    for _, rows in found.subjects.groupby("fold"):
        own = rows.ID.astype(int).to_numpy()
        yield np.delete(values, own, axis=0), values[own], rows.ofv.to_numpy()


def test_scores_of_a_one_way_layout_have_a_closed_form(one_way):
    values, _, fit = one_way
    found = pkdsl.cv(fit)
    for training, held, scores in held_out(found, values):
        within = training.var(axis=1, ddof=1).mean()
        covariance = training.mean(axis=1).var() - within / 4 + within * np.eye(4)
        density = multivariate_normal(np.full(4, training.mean()), covariance).logpdf(held)
        assert_allclose(scores, -2 * density - 4 * np.log(2 * np.pi), atol=5e-3)
    assert list(found.folds) == ["fit", "fold", "subjects", "ofv"]
    assert found.folds.subjects.tolist() == [4] * 5
    assert found.folds.ofv.sum() == pytest.approx(found.table.held_out.item())


def test_a_loss_is_scored_with_the_variance_of_the_training_subjects(one_way):
    values, data, _ = one_way
    fit = pkdsl.fit(pkdsl.parse("$THETA MU = 5\n$ESTIMATION LOSS = MSE\n$ERROR Y = MU"), data)
    for training, held, scores in held_out(pkdsl.cv(fit, folds=2), values):
        terms = np.log(training.var()) + (held - training.mean()) ** 2 / training.var()
        assert_allclose(scores, terms.sum(axis=1), atol=5e-3)


def test_the_difference_is_paired_by_id_whatever_the_order_of_the_rows(one_way):
    _, data, fit = one_way
    text = fit.model.text.replace("$OMEGA ETA = ", "$OMEGA ETA = 0.1 FIX ; ")
    other = pkdsl.fit(pkdsl.parse(text), data[::-1])
    found = pkdsl.cv({"free": fit, "fixed": other}, seed=3)
    wide = found.subjects.pivot(index=["ID", "fold"], columns="fit", values="ofv")
    each = wide.fixed - wide.free
    assert len(each) == 20
    assert_allclose(found.table.loc["fixed", ["difference", "se"]], [each.sum(), 20 * each.sem()])


def test_fits_of_other_data_get_no_difference(one_way):
    _, data, fit = one_way
    found = pkdsl.cv(fit, pkdsl.fit(fit.model, data[8:]), folds=2)
    assert found.table.difference.isna().all()
    assert "the data differ" in found.warnings[0]


def test_a_subject_without_a_likelihood_is_not_dropped(one_way):
    _, data, _ = one_way
    # The variance falls with weight, and reaches 0 before the one subject who is far heavier.
    data = data.assign(WT=np.where(data.ID == 19, 40.0, data.ID / 19))
    data["DV"] = np.tile([-1, 1], 40) * np.sqrt(np.where(data.ID == 19, 1, 2 - data.WT))
    text = "$INPUT WT\n$THETA A = 2\n B = 0.01\n$SIGMA E = 1 FIX\n$ERROR Y = SQRT(A - B * WT) * E"
    found = pkdsl.cv(pkdsl.fit(pkdsl.parse(text), data))
    assert found.subjects.ID[np.isinf(found.subjects.ofv)].tolist() == ["19"]
    assert np.isinf(found.folds.ofv).sum() == 1
    assert found.table.held_out.isna().all()
    assert "1 of 20 subjects have no likelihood" in found.warnings[0]


def test_a_network_never_sees_the_subjects_that_score_it():
    x = np.append(np.linspace(0, 1, 11), 3).repeat(3)
    noise = 0.05 * np.random.default_rng(1).standard_normal(36)
    data = pd.DataFrame({"ID": np.arange(12).repeat(3), "TIME": 0, "X": x, "DV": x**2 + noise})
    found = pkdsl.cv(pkdsl.fit(pkdsl.parse(CURVE), data), folds=3)
    scores = found.subjects.set_index("ID")
    assert scores.index[scores.extrapolated == 1].tolist() == ["11"]
    assert "outside a network's range" in found.warnings[-1]
    is_held = data.ID.astype(str).map(scores.fold) == scores.fold["11"]
    alone = pkdsl.fit(pkdsl.parse(CURVE), data[~is_held])
    expected = pkdsl.fit(alone.model, data[is_held], maxeval=0).ofv
    assert found.folds.ofv[scores.fold["11"] - 1] == pytest.approx(expected, rel=0.05)


def test_a_run_resumes_and_goes_with_its_fit(one_way, tmp_path, monkeypatch):
    fit, folder = one_way[2], tmp_path / "fit"
    first = pkdsl.cv(fit.save(folder))
    monkeypatch.setattr(tool, "estimate", None)
    assert pkdsl.cv(folder).folds.equals(first.folds)
    assert_allclose(pd.read_csv(folder / "cv/folds.csv").ofv, first.folds.ofv)
    with pytest.raises(pkdsl.UsageError, match="another run"):
        pkdsl.cv(folder, folds=4)
    with pytest.raises(pkdsl.UsageError, match="from 2 to 20"):
        pkdsl.cv(folder, folds=21)
    fit.save(folder, force=True)
    assert not (folder / "cv").exists()
