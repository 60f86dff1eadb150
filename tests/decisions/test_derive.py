from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.tools.decisions.derive import forest_of
from pkdsl.tools.decisions.reference import parameters_with_covariates

Z = np.array([0, -1.96, 1.96])
ENDS, RATIOS = ["estimate", "lower", "upper"], ["ratio", "ratio_lower", "ratio_upper"]


def test_intervals_are_those_of_the_delta_method(fit):
    (k, volume, power), errors = fit.parameters.estimate[:3], fit.parameters.se
    slopes = np.array([1 / k, 1 / volume, np.log(110 / 70)])
    sd = np.sqrt(slopes @ fit.covariance.to_numpy()[:3, :3] @ slopes)
    quantities = "THALF = LOG(2)*V/CL", "AUC", "TWICE = 2*THALF"
    options = {"set": {"WT": 70}, "dose": 100, "every": 12}
    table = pkdsl.derive(fit, *quantities, at={"WT": 110, "SEX": "F"}, **options)
    assert list(table)[:6] == ["quantity", "covariate", "value", *ENDS]
    values, ratios = table[ENDS].to_numpy(), table[RATIOS].to_numpy()
    assert_allclose(values[0], np.log(2) / k * np.exp(Z * errors.K / k), rtol=3e-3)
    assert_allclose(values[4], 100 / k / volume / (110 / 70) ** power * np.exp(Z * sd), rtol=0.01)
    assert_allclose(ratios[4], (70 / 110) ** (power - Z * errors.POWER), rtol=0.01)
    assert_allclose(ratios[5], 1.25)
    assert_allclose(values[6], 2 * values[0])


def test_the_reference_and_the_range_are_the_study_s(fit, study, tmp_path):
    weights = study.groupby("ID").WT.first()
    table = pkdsl.derive(fit, samples=20, plot=tmp_path / "forest.pdf")
    assert table.attrs["reference"] == f"WT {weights.median():g}, SEX M"
    assert_allclose(table.value[1:3].astype(float), weights.quantile([0.05, 0.95]), rtol=5e-3)
    assert list(table.quantity.unique()) == ["V", "CL"] and table.value[3] == "F"


def test_the_report_has_a_forest_plot_only_with_covariates(fit, edited):
    assert forest_of(fit, None)().get_suptitle().startswith("Reference: WT")
    plain = edited(" * (WT/70)**POWER", " * POWER", 'IF (SEX == "F") V = V * 0.8', "")
    assert forest_of(replace(fit, model=plain), None) is None


def test_the_parameters_of_the_default_plot(edited):
    lines = "TV = TVV * (WT/70)**POWER\n V = TV * EXP(ETA)"
    assert parameters_with_covariates(edited("V = TVV * (WT/70)**POWER * EXP(ETA)", lines)) == [
        "V",
        "CL",
    ]


def test_stored_samples_serve_before_the_covariance(fit, tmp_path, caplog):
    folder = fit.save(tmp_path / "fit")
    samples = pkdsl.bootstrap(folder, samples=12, seed=1, threads=1).samples
    table = pkdsl.derive(folder, "T50 = LOG(2)/K")
    assert "12 refits of the bootstrap" in table.attrs["text"]
    assert_allclose(
        table.loc[0, ENDS[1:]].astype(float), (np.log(2) / samples.K).quantile([0.025, 0.975])
    )
    samples.assign(K=2 * samples.K, converged=1).to_csv(
        folder / "bootstrap/samples.csv", index=False
    )
    assert "the covariance" in pkdsl.derive(folder, "K", samples=10).attrs["text"]
    assert "was edited" in caplog.text


def test_a_fit_without_a_covariance_has_estimates_alone(edited, study, caplog, tmp_path):
    pkdsl.derive(pkdsl.fit(edited(), study, cov=False), "CL", out=tmp_path / "a.csv")
    row = pd.read_csv(tmp_path / "a.csv").iloc[0]
    assert row.estimate > 0 and np.isnan(row.lower) and "has no covariance" in caplog.text


def test_what_is_set_does_not_vary(fit):
    row = pkdsl.derive(fit, "1/K", set={"K": 0.25}, samples=10).iloc[0]
    assert row.lower == row.upper == 4


def test_a_class_is_like_a_category(edited):
    lines = (
        "$PK",
        "$MIXTURE KIND slow = 0.3, fast = 0.7\n$PK",
        "  CL =",
        '  IF (KIND == "slow") V = V/4\n  CL =',
    )
    table = pkdsl.derive(edited(*lines), "V", at={"KIND": "slow"}, set={"WT": 70, "SEX": "M"})
    assert_allclose(table.estimate, [20, 5])


def test_a_column_that_would_not_follow_is_refused(edited, study):
    model = edited("$INPUT WT, SEX", "$INPUT SEX, WT FROM = (LB)")
    fit = pkdsl.fit(model, study.assign(LB=study.WT * 2.2), maxeval=0, cov=False)
    with pytest.raises(pkdsl.UsageError, match="would not follow"):
        pkdsl.derive(fit, "V", at={"LB": 100})


@pytest.mark.parametrize(
    ("quantity", "options", "message"),
    [
        ("X = VV/CL", {}, "has no VV"),
        ("AUC", {}, "AUC needs a regimen"),
        ("Trough", {"dose": 100}, "Trough needs an end"),
        ("ETA", {}, r"VARIANCE\(ETA\)"),
        ("ERR", {}, r"VARIANCE\(ERR\)"),
        ("V", {"at": {"WGT": 50}}, "did you mean WT"),
        ("V", {"at": {"SEX": "female"}}, "the study has only F, M"),
        ("LOG(-V)", {}, "has no value"),
    ],
)
def test_messages(fit, quantity, options, message):
    with pytest.raises(pkdsl.PkdslError, match=message):
        pkdsl.derive(fit, quantity, samples=0, **options)
