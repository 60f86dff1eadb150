"""Units, chosen percentiles, log time, the bins' edges, occasions, and the groups of `by`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl
from pkdsl import plots

ODD = "$\\oops{<b>$"


@pytest.fixture(scope="module")
def fit(line_text, line_data, at_truth):
    data = line_data(subjects=30)
    data = data.assign(WT=40.0 + data.ID, DVID=1 + (data.TIME > 1))
    text = f'$INPUT WT\n$UNITS TIME = "h", DV = "mg/L", DV_2 = "{ODD}", WT = "kg"{line_text}'
    return at_truth(data, text)


def line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def test_each_endpoint_has_its_unit(fit, tmp_path):
    check = pkdsl.vpc(fit, tmp_path / "v.pdf", replicates=40)
    labels = [(axes.get_xlabel(), axes.get_ylabel()) for axes in check.figure.axes]
    assert labels == [("Time (h)", "Observation (mg/L)"), ("Time (h)", f"Observation ({ODD})")]
    assert plots.residuals(fit, 2, npde=False).axes[-1].get_xlabel() == f"PRED ({ODD})"
    assert plots.eta_covariates(fit).axes[0].get_xlabel() == "WT (kg)"
    content = (tmp_path / "v.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/Type3" not in content


def test_chosen_percentiles_edges_and_log_time(fit):
    options = {"percentiles": "90,2.5", "bins": [0, 0.5, 1], "log_time": True, "ylabel": ODD}
    check = pkdsl.vpc(fit, endpoint=1, replicates=40, **options)
    assert check.table.statistic.tolist() == ["p2.5", "p90"] * 2
    expected = [np.percentile(fit.table.DV[fit.table.TIME.eq(t)], [2.5, 90]) for t in (0, 1)]
    assert_allclose(check.table.observed, np.ravel(expected))
    (axes,) = check.figure.axes
    assert (axes.get_xscale(), axes.get_ylabel()) == ("log", ODD)
    assert "30 of the samples not shown" in axes.get_title()
    assert line(axes, "Bin edges").get_xdata().tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("given", ["0.05,0.95", "5,100", "five", []])
def test_percentiles_are_percentages(fit, given):
    with pytest.raises(pkdsl.UsageError, match="--percentiles"):
        pkdsl.vpc(fit, percentiles=given)


def test_simulate_and_vpc_cut_a_column_alike(fit, tmp_path):
    thirds = ["41 to 50", "51 to 60", "61 to 70"]
    strata = plots.vpc(fit, 1, by="WT", replicates=40).axes
    assert [axes.get_title() for axes in strata] == [f"DVID 1, WT {t} kg" for t in thirds]
    options = {"by": "WT", "percentiles": [2.5], "replicates": 400, "seed": 1}
    table = pkdsl.simulate(fit, fit.study.table(), summary=True, **options)
    peaks = table.query("METRIC == 'Cmax' and DVID == 1")
    assert (peaks.WT.tolist(), set(peaks.N)) == (thirds, {4000})
    assert_allclose(peaks["P2.5"], 10 - 1.96 * 2, atol=0.25)


def test_a_drifting_covariate_does_not_cut_a_profile(fit):
    design = fit.study.table().assign(WT=lambda rows: rows.WT + 5 * rows.TIME, DVID=1)
    table = pkdsl.simulate(fit, design, summary=True, by="WT", typical=True)
    areas = table.query("METRIC == 'AUC'")
    assert areas.N.tolist() == [10] * 3
    assert_allclose(areas.MEAN, 60 - 18)


def test_occasions_are_told_apart(line_text, line_data, at_truth):
    data = pd.concat(line_data(3, seed).assign(VISIT=v) for seed, v in enumerate([7, 4]))
    data = data.assign(TIME=data.TIME + 10 * (data.VISIT == 4)).sort_values(["ID", "TIME"])
    text = line_text.replace("$SIGMA", "$OMEGA PER VISIT K = 1\n$SIGMA") + "  Y = Y + K"
    axes = plots.individuals(at_truth(data, text), subjects=[2]).axes[0]
    first, second = (line(axes, f"VISIT {v}") for v in (7, 4))
    assert first.get_color() != second.get_color() and first.get_marker() != second.get_marker()
    assert_allclose(second.get_ydata(), data.query("ID == 2 and VISIT == 4").DV)
