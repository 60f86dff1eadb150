"""Outliers, and the RSE of an effect near zero."""

import numpy as np
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.results.diagnostics.concerns import concerns, outlier_texts
from pkdsl.results.diagnostics.outliers import outlying


def test_the_true_model_is_seldom_flagged(line_data, at_truth):
    found = [outlying(at_truth(line_data(15, seed), cov=False)) for seed in range(30)]
    assert sum(bool(len(one.rows) or one.subjects) for one in found) <= 3


def test_a_row_is_judged_given_the_subjects_others(line_data, at_truth):
    data = line_data()
    data.loc[12, "DV"] += 8
    fit = at_truth(data)
    rows, distances, subjects = outlying(fit)
    precision = np.linalg.inv(4 + np.eye(5))
    residuals = (data.DV - 10 + data.TIME)[10:15].to_numpy()
    assert (rows.tolist(), subjects) == ([12], [])
    assert_allclose(distances, (precision @ residuals)[2] / np.sqrt(precision[2, 2]), rtol=1e-4)
    assert "Outlying observations: ID 3 at time 2 " in outlier_texts(fit)[0][0]


def test_a_subject_is_named_with_its_eta_or_its_scatter(line_data, at_truth):
    data = line_data()
    data.loc[data.ID == 5, "DV"] = 10 - data.TIME - 13
    data.loc[data.ID == 9, "DV"] = (10 - data.TIME)[40:45] + [2.8, -2.8, 2.8, -2.8, 0]
    (text,) = outlier_texts(at_truth(data))[0]
    assert f"ID 5 (ETA is {-13 * 20 / 21 / 2:.1f} SD), ID 9 (a poor fit throughout)" in text


def test_a_count_and_a_mixture_are_judged_too(line_text, line_data, at_truth):
    data = line_data().assign(DV=np.random.default_rng(0).poisson(3, 200))
    data.loc[7, "DV"] = 19
    counts = at_truth(data, "$THETA M = 3\n$ERROR Y ~ POISSON(M)")
    assert outlying(counts).rows.tolist() == [7]

    data = line_data()
    data["DV"] += 30 * (data.ID % 2) + 9 * (data.index == 101)
    text = f'$MIXTURE G a = 0.5, b = 0.5{line_text}  IF (G == "b") Y = Y + 30'
    rows, _, subjects = outlying(at_truth(data, text))
    assert (rows.tolist(), subjects) == ([101], [])


def test_the_rse_of_an_effect_near_zero_is_no_concern(line_text, line_data):
    data = line_data().assign(X=lambda rows: rows.ID % 2)
    text = "$INPUT X\n$THETA SLOPE = 0.1" + line_text.replace("A + ", "A + SLOPE*X + ")
    fit = pkdsl.fit(pkdsl.parse(text), data)
    assert fit.parameters.rse["SLOPE"] > 50
    assert not [text for text in concerns(fit) if "say little about" in text]

    # Here the theta is the whole prediction, so that it matters how far it is from zero.
    data = line_data(subjects=4).assign(DV=lambda rows: rows.DV + rows.TIME)
    data["DV"] += 0.3 - data.DV.mean()
    fit = pkdsl.fit(pkdsl.parse(line_text.replace("B = -1", "B = 0 FIX")), data)
    assert any("say little about A (RSE" in text for text in concerns(fit))
