"""Priors under the estimators that minimise, against closed forms and SciPy's densities."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import optimize, stats
from solving import parsed
from studies import INTERCEPT, ORAL, by_subject, check_gradient, dosed, estimates, fit, oral_values

import pkdsl
from pkdsl.cli import main
from pkdsl.errors import ModelError, UsageError
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.likelihood.penalty import Penalty

VALUES = (
    5
    + np.random.default_rng(3).normal(0, 1, (8, 1))
    + np.random.default_rng(4).normal(0, 0.5, (8, 4))
)
KNOWN_VARIANCES = INTERCEPT.format(4, "1 FIX", "0.25 FIX")

BLOCK = ORAL.replace("$OMEGA\n", "$OMEGA BLOCK\n").replace("ETA_V = 0.08", "ETA_V = 0.02, 0.08")

EVERY_KIND = """
$THETA A = 1.5, B = 0.3, C = -1, D = 2, E = 0.5, F = 3, G = 1
$OMEGA BLOCK
  E1 = 0.3
  E2 = 0.1, 0.4
$OMEGA BLOCK
  E3 = 0.3
  E4 = 0.1, 0.4
  E5 = -0.1, 0.05, 0.5
$SIGMA EPS = 0.2
$PRIOR
  A ~ LOGNORMAL(LOG(2), 0.3)
  B ~ BETA(0.6, 10)
  C ~ STUDENT(4, 1, 2)
  (LOG(D), E) ~ MVNORMAL((1, 0), (0.2,  ; by rows
                                  0.05, 0.3))
  F ~ UNIFORM(1, 5)
  G ~ HALFNORMAL(2)
  (E1, E2) ~ INVWISHART(7, (0.2, -0.05, 0.3))
  (E3, E4, E5) ~ LKJ(3)
  SD(E3) ~ NORMAL(0.4, 0.2)
  VARIANCE(EPS) ~ LOGNORMAL(-1, 0.5)
$ERROR Y = A + B + C + D + E + F + G + E1 + E2 + E3 + E4 + E5 + EPS
"""


def scipy_penalty(p):
    """Of `EVERY_KIND`, each density on its own scale, but for a constant."""
    first = np.array([[p[7], p[8]], [p[8], p[9]]])
    second = np.array([p[[10, 11, 13]], p[[11, 12, 14]], p[[13, 14, 15]]])
    centre = np.array([[0.2, -0.05], [-0.05, 0.3]])
    return -2 * (
        stats.norm.logpdf(np.log(p[0]), np.log(2), 0.3)
        + stats.beta.logpdf(p[1], 6, 4)
        + np.log(p[1] * (1 - p[1]))
        + stats.t.logpdf(p[2], 4, 1, 2)
        + stats.multivariate_normal.logpdf([np.log(p[3]), p[4]], [1, 0], [[0.2, 0.05], [0.05, 0.3]])
        + stats.halfnorm.logpdf(p[6], scale=2)
        + stats.invwishart.logpdf(first, 7, 7 * centre)
        + 1.5 * np.log(np.linalg.det(first))
        + 2 * np.log(np.linalg.det(second) / second.diagonal().prod())
        + stats.norm.logpdf(np.sqrt(p[10]), 0.4, 0.2)
        + stats.norm.logpdf(np.log(p[16]), -1, 0.5)
    )


def test_the_penalty_and_its_gradient_are_those_of_scipy():
    penalty = Penalty(parsed(EVERY_KIND))
    p = np.array([1.5, 0.3, -1, 2, 0.5, 3, 1, 0.3, 0.1, 0.4, 0.3, 0.1, 0.4, -0.1, 0.05, 0.5, 0.2])
    centre = np.array([2, 0.6, 1, np.e, 0, 2, 0, 0.2, -0.05, 0.3, 0.16, 0, 1, 0, 0, 1, 1 / np.e])
    value, gradient = penalty.of_parameters(p)
    assert penalty.of_parameters(centre)[0] == pytest.approx(0, abs=1e-12)
    assert value == pytest.approx(scipy_penalty(p) - scipy_penalty(centre))
    np.testing.assert_allclose(gradient, optimize.approx_fprime(p, scipy_penalty), atol=1e-4)


def test_priors_print_as_written_and_narrow_the_bounds():
    model = parsed(EVERY_KIND)
    assert print_file(parse_file(EVERY_KIND)) == EVERY_KIND
    lower, upper = ([getattr(t, end) for t in model.thetas] for end in ("lower", "upper"))
    assert lower == [0, 0, -np.inf, 0, -np.inf, 1, 0]
    assert upper == [np.inf, 1, np.inf, np.inf, np.inf, 5, np.inf]
    assert "~ BETA(0.6, 10)" in repr(pkdsl.check(model))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("TVLC ~ NORMAL(1, 2)", "did you mean TVCL"),
        ("CL ~ NORMAL(1, 2)", "CL is a variable, not a parameter"),
        ("TVCL = 3", "a parameter and its distribution"),
        ("TVCL ~ NORM(1, 2)", "did you mean NORMAL"),
        ("TVCL ~ NORMAL(1)", r"write NORMAL\(MEAN, SD\)"),
        ("TVCL ~ NORMAL(1, 0)", "SD of NORMAL must be above 0"),
        ("TVCL ~ NORMAL(TVV, 1)", "TVV is not a number"),
        ("TVCL ~ NORMAL(LOG(-1), 1)", "has no value"),
        ("TVCL ~ NORMAL(1, 1E200)", "a finite number is needed"),
        ("TVCL ~ BETA(2, 5)", "not two shapes"),
        ("TVCL ~ BETA(0.5, 5)", "starts at 2.5, which its prior rules out"),
        ("TVCL ~ UNIFORM(5, 1)", "LOWER end"),
        ("SD(TVCL) ~ HALFNORMAL(1)", "is a theta, and has no SD"),
        ("ETA_CL ~ NORMAL(0, 0.3)", r"write SD\(ETA_CL\) or VARIANCE"),
        ("TVCL ~ NORMAL(1, 1)\nLOG(TVCL) ~ NORMAL(1, 1)", "TVCL already has a prior"),
        ("(TVCL, TVV) ~ NORMAL(1, 1)", "is for one parameter"),
        ("(TVCL, TVV) ~ MVNORMAL((1, 1), (1, 1))", "needs 3 numbers, not 2"),
        ("(TVCL, TVV) ~ MVNORMAL((1, 1), (1, 2, 1))", "not positive definite"),
        ("(ETA_V, ETA_CL) ~ LKJ(2)", r"write \(ETA_CL, ETA_V\)"),
        ("(PROP, ADD) ~ LKJ(2)", "PROP is in no BLOCK"),
        ("(ETA_CL, ETA_V) ~ INVWISHART(1, (1, 0, 1))", "must be above 1"),
        ("(ETA_CL, ETA_V) ~ INVWISHART(3, (1, 0, 1))\n(ETA_CL, ETA_V) ~ LKJ(2)", "already has"),
        ("TVCL ~ NORMAL(1, 1)\n$ESTIMATION LOSS = MSE", "a prior needs a likelihood"),
    ],
)
def test_a_mistake_is_named(line, message):
    with pytest.raises(ModelError, match=message):
        pkdsl.parse(f"{BLOCK}$PRIOR {line}")


@pytest.mark.parametrize(
    "options",
    [{"method": m} for m in ("FO", "FOCE", "FOCEI", "LAPLACE", "QUADRATURE", "IMP", "SAEM")]
    + [{"gradient": "fd-central"}],
    ids=str,
)
def test_a_normal_prior_gives_the_conjugate_estimate_and_error(options):
    fitted = fit(KNOWN_VARIANCES + "$PRIOR MU ~ NORMAL(3, 0.5)", by_subject(VALUES), **options)
    of_data = len(VALUES) / (1 + 0.25 / 4)
    mean = (of_data * VALUES.mean() + 4 * 3) / (of_data + 4)
    assert fitted.converged
    assert fitted.result["theta"]["MU"]["estimate"] == pytest.approx(mean, abs=0.01)
    assert fitted.result["theta"]["MU"]["se"] == pytest.approx((of_data + 4) ** -0.5, rel=0.01)

    mean = fitted.model.thetas[0].value
    density = stats.multivariate_normal(np.full(4, mean), 1 + 0.25 * np.eye(4)).logpdf(VALUES)
    error = 3 * fitted.result.get("ofv_se", 0) + 1e-6
    expected = -2 * density.sum() - VALUES.size * np.log(2 * np.pi)
    assert fitted.ofv == pytest.approx(expected, abs=error)
    assert fitted.ofv_with_prior == pytest.approx(fitted.ofv + ((mean - 3) / 0.5) ** 2)
    assert fitted.etas["OBJ"].sum() == pytest.approx(fitted.ofv)


def test_an_inverse_wishart_counts_as_that_many_observations():
    values = VALUES[:, :1] - 5
    text = "$SIGMA EPS = 1\n$PRIOR EPS ~ INVWISHART(12, 3)\n$ERROR Y = EPS"
    expected = (np.sum(values**2) + 12 * 3) / (len(values) + 12)
    found = fit(text, by_subject(values)).result["sigma"]["EPS"]
    assert found["estimate"] == pytest.approx(expected, rel=1e-3)
    assert found["se"] == pytest.approx(expected * np.sqrt(2 / 20), rel=1e-2)


def test_a_prior_identifies_what_the_data_cannot():
    text = KNOWN_VARIANCES.replace("$THETA", "$THETA FR = (0, 0.2, 1),").replace("MU +", "FR*MU +")
    fitted = fit(text + "$PRIOR FR ~ BETA(0.6, 10)", by_subject(VALUES))
    assert fitted.converged and fitted.result["theta"]["MU"]["se"] > 0
    assert estimates(fitted)["FR"] == pytest.approx(0.6, abs=1e-3)
    assert estimates(fitted)["MU"] == pytest.approx(VALUES.mean() / 0.6, rel=2e-3)


def test_the_gradient_includes_the_priors():
    priors = "$PRIOR\n(ETA_CL, ETA_V) ~ LKJ(4)\nSD(ETA_V) ~ HALFNORMAL(0.2)\nTVV ~ NORMAL(20, 2)"
    check_gradient(BLOCK + priors, dosed(oral_values(5)))


def test_a_pooled_fit_leaves_out_the_priors_of_its_etas():
    text = INTERCEPT.format(4, 1, 0.25) + "$PRIOR ETA ~ INVWISHART(5, 1)"
    fitted = fit(text, by_subject(VALUES), method="POOLED")
    assert "ofv_with_prior" not in fitted.result
    assert estimates(fitted)["MU"] == pytest.approx(VALUES.mean(), rel=1e-4)


def test_sir_gives_the_posterior_under_the_prior():
    """On a positive theta, whose coordinate is a logarithm: that needs the Jacobian."""
    text = INTERCEPT.format("(0, 1)", "4 FIX", "0.25 FIX") + "$PRIOR MU ~ NORMAL(1, 0.5)"
    values = VALUES - 4
    fitted = fit(text, by_subject(values))
    precision = len(values) / (4 + 0.25 / 4) + 4
    mean, sd = ((precision - 4) * values.mean() + 4) / precision, precision**-0.5
    expected = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    found = pkdsl.sir(fitted, samples=1000, seed=1)
    assert found.intervals.loc["MU", "median"] == pytest.approx(expected.median(), abs=0.1 * sd)
    assert found.intervals.loc["MU", "sd"] == pytest.approx(expected.std(), rel=0.1)


def test_the_bootstrap_keeps_the_prior_and_compare_makes_no_test():
    data = by_subject(VALUES)
    held = fit(INTERCEPT.format(4, 1, 0.25) + "$PRIOR MU ~ NORMAL(3, 0.01)", data)
    assert abs(pkdsl.bootstrap(held, samples=5, seed=1).samples["MU"] - 3).max() < 0.01
    comparison = pkdsl.compare(fit(KNOWN_VARIANCES, data), held)
    assert comparison.table["p"].isna().all() and comparison.table["dofv"].notna().any()
    assert "a fit with priors" in comparison.notes[0]


@pytest.mark.parametrize("text", [ORAL, BLOCK], ids=["diagonal", "block"])
def test_an_earlier_fit_as_prior_is_nearly_a_fit_of_both_studies(text):
    first, second = oral_values(60, seed=5), oral_values(20, seed=6)
    both = fit(text + "$ESTIMATION COVARIANCE = R", dosed(np.vstack([first, second])))
    earlier = fit(text, dosed(first))
    later = fit(text, dosed(second), prior=earlier)
    assert later.converged and later.warnings == []
    errors = both.parameters["se"]
    assert (abs(later.parameters["estimate"] - both.parameters["estimate"]) < 0.3 * errors).all()
    np.testing.assert_allclose(later.parameters["se"], errors, rtol=0.2)


def test_the_folder_of_a_fit_with_an_earlier_prior_stands_alone(tmp_path):
    import pandas as pd

    (tmp_path / "m.pkm").write_text(ORAL + "$PRIOR TVCL ~ NORMAL(9, 0.1)")
    pd.DataFrame(dosed(oral_values(6, seed=6))).to_csv(tmp_path / "d.csv", index=False)
    fit(ORAL, dosed(oral_values(20)), out=tmp_path / "first")
    paths = [str(tmp_path / name) for name in ("m.pkm", "d.csv", "first", "second")]
    ran = CliRunner().invoke(main, ["fit", *paths[:2], "--prior", paths[2], "--out", paths[3]])
    assert ran.exit_code == 0 and "with priors" in ran.stdout
    stored = json.loads((tmp_path / "second" / "result.json").read_text())
    assert "replaces the model's own for TVCL" in stored["warnings"][0]
    again = pkdsl.fit(tmp_path / "second" / "model.pkm", paths[1], maxeval=0)
    assert again.ofv_with_prior == pytest.approx(stored["ofv_with_prior"], abs=1e-4)
    assert again.ofv == pytest.approx(stored["ofv"], abs=1e-4)


def test_an_earlier_fit_that_gives_no_prior_is_refused():
    data = by_subject(VALUES)
    with pytest.raises(UsageError, match="has no covariance"):
        fit(KNOWN_VARIANCES, data, prior=fit(KNOWN_VARIANCES, data, cov=False))
    with pytest.raises(UsageError, match="by their names"):
        fit(KNOWN_VARIANCES.replace("MU", "NU"), data, prior=fit(KNOWN_VARIANCES, data))
    assert "count twice" in fit(KNOWN_VARIANCES, data, prior=fit(KNOWN_VARIANCES, data)).warnings[0]
