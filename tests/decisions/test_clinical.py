"""What a reader of the tables could be misled by, and the less usual sources of intervals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import pkdsl

MAN = {"WT": 70, "SEX": "M"}
ALONE = {"every": 12, "samples": 0, "threads": 1}


def test_no_median_is_given_of_only_those_who_reach_a_steady_state(edited, caplog):
    model = edited("= -K*central", "= -0.5*V*C/(2 + C)")
    table = pkdsl.dose(model, target="Cavg > V/20", dose=[20, 100], set=MAN, subjects=60, **ALONE)
    assert table.unsolved[0] == 0 < table.unsolved[1]
    assert table["median Cavg"].notna().tolist() == [True, False]
    assert_allclose(table["median V"], 20, rtol=0.01)
    assert "the medians are left out" in caplog.text


@pytest.mark.parametrize(("endpoint", "unit"), [({}, "mg/L"), ({"DVID": 2}, "mmHg")])
def test_a_measure_has_the_unit_of_its_endpoint(edited, endpoint, unit):
    units = '$UNITS TIME = "h", AMT = "ug", DV = "mg/L", DV_2 = "mmHg", C = "g/L"'
    model = edited("$TABLE C", f" IF (DVID == 2) Y = 100 - C + ERR\n{units}")
    options = {"dose": 1_250_000, "every": 12, "set": MAN | endpoint}
    text = pkdsl.derive(model, "LOW = Cmin", "Cmax(C)", "TimeAbove(4)", **options).attrs["text"]
    assert all(part in text for part in (f"LOW ({unit})", "Cmax(C) (g/L)", "TimeAbove(4) (h)"))
    text = pkdsl.dose(model, target="Trough > 1", subjects=2, **options).attrs["text"]
    assert f"Median Trough ({unit})" in text and "1250000" in text


def test_ctau_is_the_last_value_of_a_level_that_still_rises(edited, caplog):
    options = {"dose": 100, "every": 12, "set": MAN}
    assert pkdsl.derive(edited(), "Trough/Ctau", **options).estimate[0] == pytest.approx(1)
    assert "Ctau" not in caplog.text
    found = pkdsl.derive(edited(), "Trough", "Ctau", doses=1, duration=12, **options)
    assert_allclose(found.estimate, 100 / 12 / 2 * (1 - np.exp([-0.6, -1.2])), rtol=1e-5)
    assert "that is Ctau" in caplog.text


def test_a_patient_unlike_the_study_and_infusions_that_overlap(fit, caplog):
    patient = pd.DataFrame({"ID": "A", "TIME": [0], "AMT": 100, "DUR": 30, "WT": 700, "SEX": "M"})
    pkdsl.dose(fit, patient, target="Trough > 1", dose=100, subjects=2, **ALONE)
    assert "WT 700 lies outside the study's" in caplog.text and "overlap" in caplog.text


@pytest.mark.parametrize(
    ("target", "remedy"), [("1 < Trough < 9", "two conditions"), ("Cmax > 70%", "as a fraction")]
)
def test_targets_as_clinicians_write_them(edited, target, remedy):
    with pytest.raises(pkdsl.UsageError, match=remedy):
        pkdsl.dose(edited(), target=target, dose=100, **ALONE)


def test_intervals_from_sir(fit, tmp_path):
    fit.save(tmp_path / "fit")
    samples = pkdsl.sir(tmp_path / "fit", samples=200, seed=1, threads=1).samples
    found = pkdsl.derive(tmp_path / "fit", "CL", set=MAN)
    assert "200 samples of SIR" in found.attrs["text"]
    clearances, ends = samples.K * samples.TVV, [0.025, 0.975]
    assert_allclose(found.loc[0, ["lower", "upper"]].tolist(), clearances.quantile(ends))
    options = {"dose": 100, "every": 12, "set": MAN, "threads": 1}
    table = pkdsl.dose(tmp_path / "fit", target="AUC > 45", **options)
    chances = norm.cdf(np.log(100 / 45 / clearances) / samples.ETA**0.5)
    assert_allclose(table.loc[0, ["lower", "upper"]], np.quantile(chances, ends), atol=0.02)


def test_a_network_s_weights_are_drawn_and_its_range_is_kept(edited, study):
    fit = pkdsl.fit(edited("(WT/70)**POWER", "EXP(NN(WT, hidden = 2))", "  POWER = 1\n", ""), study)
    light = pkdsl.derive(fit, "CL", at={"WT": 50}, samples=200).iloc[1]
    assert light.ratio_lower < 50 / study.WT.median() < light.ratio_upper
    options = {"target": "AUC > 60", "dose": 100, "every": 12, "samples": 20, "subjects": 400}
    row = pkdsl.dose(fit, set={"WT": 50, "SEX": "M"}, **options).iloc[0]
    spread = fit.parameters.estimate["ETA"] ** 0.5
    chance = norm.cdf(np.log(100 / 60 / light.estimate) / spread)
    assert row.lower < row.probability == pytest.approx(chance, abs=0.01)
    with pytest.raises(pkdsl.ModelError, match="was trained on WT"):
        pkdsl.dose(fit, set={"WT": 300}, **options)
    assert pkdsl.dose(fit, set={"WT": 300}, extrapolate=True, **options).extrapolated[0] == 1
