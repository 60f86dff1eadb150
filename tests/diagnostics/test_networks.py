"""Networks in the report."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl


def fitted(inputs):
    stream = np.random.default_rng(2)
    data = pd.DataFrame({"ID": range(60), "TIME": 0, "GROUP": np.arange(60) % 3})
    data["WT"], data["AGE"] = stream.uniform([[50], [20]], [[100], [80]], (2, 60))
    effects = {"WT": data.WT / 50, "AGE": (data.AGE / 50) ** 2, "GROUP": data.GROUP == 1}
    data["DV"] = sum(effects[name] for name in inputs) + 0.1 * stream.standard_normal(60)
    names = ", ".join(inputs)
    text = f"$INPUT {names}\n$THETA BASE = 1\n$SIGMA E = 1\n$PK G = NN({names}, hidden = 6)\n"
    return pkdsl.fit(pkdsl.parse(text + "$ERROR Y = BASE + G + E"), data)


def test_two_inputs_are_a_surface():
    fit = fitted(["WT", "AGE"])
    surface = fit.views["G"].surface
    corner = fit.network("G", [[surface.grids[0][-1], surface.grids[1][0]]])
    assert_allclose(surface.outputs[0, -1], corner.output)
    first = pkdsl.plots.network_curves(fit).axes[0]
    assert (first.get_xlabel(), first.get_ylabel()) == ("WT", "AGE")


def test_a_categorical_input_is_points_and_parts_the_other():
    fit = fitted(["WT", "GROUP"])
    *curves, points = fit.views["G"].slices
    assert [curve.held for curve in curves] == [f"at GROUP = {k}" for k in range(3)]
    assert points.curve["observations"].tolist() == [20] * 3
    drawn = pkdsl.plots.network_curves(fit).axes[3].lines[-1]
    assert drawn.get_linestyle() == "None"
    assert drawn.get_xdata().tolist() == [0, 1, 2]


@pytest.mark.parametrize("folds", [None, 3])
def test_the_report_runs_a_cross_validation_unless_one_is_stored(tmp_path, folds):
    folder = fitted(["AGE"]).save(tmp_path / "fit")
    found = pkdsl.cv(folder, folds=folds, out=None if folds else tmp_path / "elsewhere")
    html = pkdsl.report(folder, replicates=40).html
    assert f"in {folds or 5} folds" in html
    assert f"{found.table.held_out.item():.2f}" in html
