"""QUADRATURE, IMP and SAEM, against closed forms, grids over the etas, and lme4."""

import json
from dataclasses import replace

import numpy as np
import pytest
from reference import CASES, case_names, needs_cases
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, wrightomega
from solving import parsed, slope
from studies import INTERCEPT, ORAL, by_subject, dosed, estimates, fit, oral_values

import pkdsl
from pkdsl.data import read_study
from pkdsl.estimation import Options
from pkdsl.likelihood.marginal.exact import IntegratedPoint
from pkdsl.likelihood.problem import open_objective, start_for
from pkdsl.tools.approximation import exact_check

METHODS = ["QUADRATURE", "IMP", "SAEM"]

BINARY = """
$THETA A = -0.5, B = 0.3
$OMEGA ETA = 6
$ERROR
  P = EXPIT(A + B*TIME + ETA)
  LIKELIHOOD = DV*P + (1 - DV)*(1 - P)
"""

SPARSE = """
$THETA EMAX = (0, 30), D50 = (0, 5)
$OMEGA E1 = 0.5, E2 = 0.5
$SIGMA ADD = 1
$ERROR Y = EMAX*EXP(E1)*TIME**3/((D50*EXP(E2))**3 + TIME**3) + ADD
"""

SQUARED = "$THETA MU = 0.1\n$OMEGA ETA = 1\n$SIGMA ADD = 0.04\n$ERROR Y = (MU + ETA)**2 + ADD"


def binary_values(subjects=60):
    random = np.random.default_rng(1)
    logits = -0.5 + 0.3 * np.arange(1, 5) + random.normal(0, 2.5, (subjects, 1))
    return (random.random(logits.shape) < expit(logits)).astype(float)


def on_grid(deviances, omega, size=1, points=2001):
    """The OFV by the trapezoid rule. `deviances` takes etas by point and gives subject by point."""
    axis = np.linspace(-7, 7, points)
    z = np.stack(np.meshgrid(*[axis] * size), axis=-1).reshape(-1, size)
    logs = -(deviances(z * np.sqrt(omega)) + (z**2).sum(axis=1)) / 2
    return -2 * np.sum(
        logsumexp(logs, axis=1) + size * np.log(np.diff(axis)[0] / np.sqrt(2 * np.pi))
    )


def binary_ofv(y, a, b, omega):
    def deviances(etas):
        logits = a + b * np.arange(1, 5) + etas
        return 2 * (np.logaddexp(0, -logits) @ y.T + np.logaddexp(0, logits) @ (1 - y.T)).T

    return on_grid(deviances, omega)


def objective_for(text, data, method):
    model = parsed(text)
    return open_objective(model, read_study(data, model), Options(method))


@pytest.mark.parametrize("method", METHODS)
def test_a_linear_model_has_its_closed_form(method):
    y = np.random.default_rng(1).normal(10, 1, (20, 1)) + np.random.default_rng(2).normal(
        size=(20, 3)
    )
    exact, found = (
        fit(INTERCEPT.format(8, 1, 1), by_subject(y), method=m) for m in ("FOCEI", method)
    )
    assert found.converged and found.ofv == pytest.approx(exact.ofv, abs=0.03)
    np.testing.assert_allclose(found.parameters.se, exact.parameters.se, rtol=0.08)


@pytest.mark.parametrize("method", METHODS)
def test_binary_data_with_a_large_variance(method):
    y = binary_values()
    found = fit(BINARY, by_subject(y), method=method)
    best = np.array(list(estimates(found).values()))
    assert found.converged and found.ofv == pytest.approx(binary_ofv(y, *best), abs=0.02)
    for step in 0.4 * np.diag(found.parameters.se):
        assert min(binary_ofv(y, *(best + s)) for s in (step, -step)) > found.ofv - 0.02
    assert abs(fit(BINARY, by_subject(y), method="LAPLACE").ofv - found.ofv) > 0.5


@pytest.fixture(scope="module")
def sparse():
    """One sample for two etas: each posterior is a thin, curved ridge."""
    random = np.random.default_rng(3)
    doses = random.choice([3.0, 10.0], 12)[:, None]

    def mean(etas):
        return 30 * np.exp(etas[..., 0]) * doses**3 / ((5 * np.exp(etas[..., 1])) ** 3 + doses**3)

    y = mean(random.normal(0, 0.7, (12, 1, 2))) + random.normal(size=(12, 1))
    return by_subject(y, doses), on_grid(lambda etas: (y - mean(etas)) ** 2, 0.5, 2, 701)


def test_ridges_are_integrated_and_the_error_is_known(sparse):
    data, expected = sparse
    fits = [fit(SPARSE, data, method="IMP", maxeval=0, seed=seed) for seed in range(20)]
    errors = np.array([found.ofv - expected for found in fits])
    stated = np.sqrt(np.mean([found.result["ofv_se"] ** 2 for found in fits]))
    assert abs(errors.mean()) < 0.05 and 0.5 < errors.std() / stated < 2 and stated < 0.1
    assert fit(SPARSE, data, method="QUADRATURE", maxeval=0).ofv == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("method", ["QUADRATURE", "IMP"])
def test_both_of_a_subjects_modes_count(method):
    y = np.array([[1.0], [2.5], [0.6], [4.0]])
    expected = on_grid(lambda etas: np.log(0.04) + (y - (0.1 + etas.T) ** 2) ** 2 / 0.04, 1.0)
    found = fit(SQUARED, by_subject(y), method=method, maxeval=0)
    assert found.ofv == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("case", ["oral", "ridges"])
def test_the_gradient_is_exact_where_the_nodes_have_moved(case, sparse):
    text, data = (ORAL, dosed(oral_values(8))) if case == "oral" else (SPARSE, sparse[0])
    objective = objective_for(text, data, "IMP")
    with np.errstate(all="ignore"):
        adapted = objective.adapted(objective.transform.start, None, 5.0)
        point = objective.evaluate(adapted.x + 0.03, adapted)
        expected = [
            slope(lambda h, unit=unit: objective.evaluate(point.x + h * unit, point).ofv, 1e-4)
            for unit in np.eye(len(point.x))
        ]
    np.testing.assert_allclose(point.gradient, expected, atol=1e-4 * np.linalg.norm(expected))


def test_six_skewed_etas_are_integrated_and_the_error_is_known():
    """Each eta has an observation of its own, so the likelihood is a product of simple ones."""
    y = np.exp(np.random.default_rng(6).normal(0, 0.5, (10, 6))) + 0.3
    etas = ", ".join(f"E{k} = 0.25" for k in range(1, 7))
    chosen = "\n".join(f"IF (TIME == {k}) E = E{k}" for k in range(1, 7))
    text = f"$OMEGA {etas}\n$SIGMA ADD = 0.2\n$ERROR\nE = 0\n{chosen}\nY = EXP(E) + ADD"
    expected = on_grid(lambda e: np.log(0.2) + (y.reshape(-1, 1) - np.exp(e.T)) ** 2 / 0.2, 0.25)
    fits = [fit(text, by_subject(y), method="IMP", maxeval=0, seed=seed) for seed in range(12)]
    errors = np.array([found.ofv - expected for found in fits])
    stated = np.sqrt(np.mean([found.result["ofv_se"] ** 2 for found in fits]))
    assert abs(errors.mean()) < 0.05 and 0.5 < errors.std() / stated < 2 and stated < 0.08


@pytest.mark.parametrize("occasions", [6, 26, 40])
def test_an_eta_for_each_of_many_occasions_is_integrated(occasions):
    """Given the subject's own eta, the occasions are independent."""
    random = np.random.default_rng(1)
    etas = random.normal(0, 0.3, (4, 1, 1)) + random.normal(0, 0.3, (4, occasions, 1))
    y = np.exp(1 + etas) + random.normal(0, 0.5, (4, occasions, 2))

    def deviance(rows, eta):
        def of_occasions(own):
            return ((rows[..., None] - np.exp(1 + eta + own.T)) ** 2).sum(axis=1) / 0.25

        return on_grid(of_occasions, 0.09, points=81)

    def deviances(etas):
        return np.array([[deviance(rows, eta) for eta in etas] for rows in y])

    expected = on_grid(deviances, 0.09, points=161) + y.size * np.log(0.25)
    text = "$INPUT OCC\n$OMEGA H = 0.09\n$OMEGA PER OCC K = 0.09\n$SIGMA ADD = 0.25\n"
    data = by_subject(y.reshape(4, -1), OCC=np.arange(occasions).repeat(2) + 1)
    found = fit(text + "$ERROR Y = EXP(1 + H + K) + ADD", data, method="IMP", maxeval=0)
    assert found.ofv == pytest.approx(expected, abs=0.25)


SATURABLE = """
$THETA TVV = (0, 10), TVVM = (0, 8), TVKM = (0, 2)
$OMEGA BLOCK
  ETA_V = 0.1
  ETA_VM = 0.02, 0.1
  ETA_KM = 0.01, 0.02, 0.2
$SIGMA PROP = 0.03
$COMPARTMENTS central
$PK
  V = TVV*EXP(ETA_V)
  VM = TVVM*EXP(ETA_VM)
  KM = TVKM*EXP(ETA_KM)
$DES DADT(central) = -VM*central/(KM*V + central)
$ERROR Y = central/V*(1 + PROP)
"""


@pytest.fixture(scope="module")
def saturable():
    """The amounts solve `A + KM V log A = dose + KM V log dose - VM t`."""
    random, times = np.random.default_rng(7), np.array([1.0, 4, 8, 12, 16])
    v, vm, km = np.array([10, 8, 2])[:, None, None] * np.exp(random.normal(0, 0.3, (3, 50, 1)))
    values = km * wrightomega(np.log(100 / (km * v)) + (100 - vm * times) / (km * v))
    values *= np.exp(random.normal(0, 0.15, values.shape))
    rows = [
        (i, *row)
        for i, own in enumerate(values)
        for row in [(0, 100, 0, 1), *((t, 0, y, 0) for t, y in zip(times, own, strict=True))]
    ]
    return dict(zip(("ID", "TIME", "AMT", "DV", "EVID"), np.array(rows).T, strict=True))


def test_thin_nodes_and_a_coarse_solver_give_what_quadrature_does(saturable):
    objective, grids = (objective_for(SATURABLE, saturable, m) for m in ("IMP", "QUADRATURE"))
    with np.errstate(all="ignore"):
        adapted = objective.adapted(objective.transform.start)
        thin, exact = (
            objective.evaluate(adapted.x + 0.02, adapted),
            grids.evaluate(adapted.x + 0.02),
        )
    assert thin.correction and not exact.correction
    assert thin.ofv == pytest.approx(exact.ofv, abs=3 * objective.figures(thin)["ofv_se"])
    errors = np.sqrt(2 / objective.information(adapted).diagonal())
    assert abs((thin.gradient - exact.gradient) * errors / 2).max() < 0.1


def test_expansions_have_the_curvature_of_nodes_that_are_solved_again(saturable):
    objective = objective_for(SATURABLE, saturable, "IMP")
    with np.errstate(all="ignore"):
        point = objective.adapted(objective.transform.start)
        expanded = objective.for_curvature(point)
        assert isinstance(expanded, IntegratedPoint) and expanded.expansions
        for step in 1e-4 * np.eye(len(point.x))[objective.transform.of_omega]:
            solved, found = (
                objective.evaluate(point.x + step, near).gradient - point.gradient
                for near in (point, expanded)
            )
            np.testing.assert_allclose(found, solved, atol=0.01 * np.linalg.norm(solved))


def test_a_thin_rule_that_misled_a_search_is_enlarged(saturable):
    objective = objective_for(SATURABLE, saturable, "IMP")
    with np.errstate(all="ignore"):
        point = objective.adapted(objective.transform.start)
        false = replace(point, integrals=point.integrals._replace(ofvs=point.integrals.ofvs - 0.1))
        assert [objective.adapted(point.x, near).caution for near in (point, false)] == [1, 4]


@pytest.mark.parametrize("method", METHODS)
def test_no_result_depends_on_the_threads(method):
    one, two = (fit(ORAL, dosed(oral_values(60)), method=method, threads=n) for n in (1, 2))
    assert one.ofv == two.ofv and estimates(one) == estimates(two)


def test_methods_run_in_turn_and_exact_ones_compare(tmp_path):
    data = dosed(oral_values(20))
    chained = fit(ORAL + "$ESTIMATION METHOD = SAEM, IMP", data, out=tmp_path / "fit")
    assert chained.method == pkdsl.load_fit(tmp_path / "fit").model.settings.method == "IMP"
    fits = [chained, fit(ORAL, data, method="focei,quadrature"), fit(ORAL, data)]
    differences = pkdsl.compare(*fits).table.dofv
    assert abs(differences.iloc[1]) < 0.2 and np.isnan(differences.iloc[2])


FLAT = "$THETA MU = 0.02\n$OMEGA ETA = 1\n$SIGMA ADD = 1\n$ERROR Y = (MU + ETA)**2 + ADD"


def test_a_few_likelihood_rows_need_no_start_by_laplace():
    """Values below 8 are known only as such, whether by a LIKELIHOOD or by CENS."""
    random = np.random.default_rng(8)
    y = np.maximum(random.normal(10, 1.5, (40, 1)) + random.normal(size=(40, 4)), 8)
    head = "$THETA MU = 9, SD = (0, 1.5)\n$OMEGA ETA = 1\n$SIGMA ADD = 1 FIX\n$ERROR\n"
    plain = "Y = MU + ETA + SD*ADD"
    written = f"IF (DV > 8) THEN\n{plain}\nELSE\nLIKELIHOOD = PHI((8 - MU - ETA)/SD)\nENDIF"
    data = by_subject(y)
    cases = {"FOCEI": (written, data), "LAPLACE": (plain, data | {"CENS": 1 * (y.ravel() == 8)})}
    fits = []
    for method, (text, table) in cases.items():
        model = parsed(head + text)
        assert start_for(model, read_study(table, model), Options("IMP")).method == method
        fits.append(fit(head + text, table, method="IMP"))
    assert fits[0].converged and fits[0].ofv == pytest.approx(fits[1].ofv, abs=0.02)
    assert estimates(fits[0]) == pytest.approx(estimates(fits[1]), rel=0.01)


def test_laplace_integrates_a_subject_whose_mode_is_flat():
    """At eta = 0 the curvature is 1 - 2y, which vanishes for y = 0.5."""
    y = np.array([[0.49]])
    found = fit(FLAT.replace("0.02", "0.0001"), by_subject(y), method="LAPLACE", maxeval=0)
    expected = on_grid(lambda etas: (y - (0.0001 + etas.T) ** 2) ** 2, 1.0)
    assert found.result["ofv_laplace"] < expected - 1 and "ID 1" in found.warnings[-1]
    assert found.ofv == pytest.approx(expected, abs=0.01)


def test_laplace_has_an_exact_gradient_between_the_formula_and_the_integral():
    objective = objective_for(FLAT, by_subject([[0.40], [0.42], [0.44], [0.1]]), "LAPLACE")
    with np.errstate(all="ignore"):
        point = objective.evaluate(objective.transform.start, None, 1e-14)
        expected = [
            slope(
                lambda h, unit=unit: objective.evaluate(point.x + h * unit, point, 1e-14).ofv, 1e-4
            )
            for unit in np.eye(len(point.x))
        ]
    assert (
        (point.contributions.curvatures > 0.125) & (point.contributions.curvatures < 0.25)
    ).any()
    np.testing.assert_allclose(point.gradient, expected, atol=1e-3 * np.linalg.norm(expected))


@needs_cases
@pytest.mark.parametrize(
    ("method", "ofv", "distance"),
    [("QUADRATURE", 0.05, 0.1), ("IMP", 0.3, 0.15), ("SAEM", 0.5, 0.3)],
)
@pytest.mark.parametrize("name", [name for name in case_names("exact") if name != "emax_sparse"])
def test_reference_fits(name, method, ofv, distance):
    folder = CASES / "exact" / name
    expected = json.loads((folder / "expected.json").read_text())
    expected = expected.get("one_class", expected)
    text = (folder / "model.pkm").read_text() + "\n$ESTIMATION COVARIANCE = R"
    found = fit(text, folder / "data.csv", method=method)
    assert found.converged and found.ofv == pytest.approx(expected["ofv"], abs=ofv)
    for parameter, se in expected["standard_errors"].items():
        row = found.parameters.loc[parameter]
        assert row.estimate == pytest.approx(expected["estimates"][parameter], abs=distance * se)
        assert method != "QUADRATURE" or row.se == pytest.approx(se, rel=0.03)


@needs_cases
def test_standard_errors_hold_where_posteriors_are_ridges():
    """Under this seed, the search's own nodes make that of ETA_E0 half as large."""
    folder = CASES / "exact" / "emax_sparse"
    expected = json.loads((folder / "expected.json").read_text())["standard_errors"]
    text = (folder / "model.pkm").read_text() + "\n$ESTIMATION COVARIANCE = R"
    found = fit(text, folder / "data.csv", method="IMP", seed=5)
    assert found.parameters.se.to_dict() == pytest.approx(expected, rel=0.1)


def test_the_report_says_when_the_approximation_is_not_enough():
    random = np.random.default_rng(4)
    y = (random.random((300, 2)) < expit(random.normal(-2, 3.5, (300, 1)))).astype(float)
    poor = exact_check(fit(BINARY, by_subject(y), method="LAPLACE"))
    assert "LAPLACE is not accurate enough" in poor.concerns[0] and "ETA from" in poor.concerns[0]
    good = fit(ORAL, dosed(oral_values(20)))
    exact = fit(good.model.text, dosed(oral_values(20)), method="QUADRATURE", maxeval=0)
    assert float(exact_check(good).ofv.split()[0]) == pytest.approx(exact.ofv, abs=0.2)
    assert not exact_check(good).concerns and exact_check(exact) is None


def test_saem_does_not_converge_where_a_threshold_on_an_eta_would_lower_the_ofv():
    random = np.random.default_rng(5)
    levels = 1 + 4 * (np.arange(40) < 8) + 0.5 * random.normal(size=40)
    data = by_subject(levels[:, None] + 0.5 * random.normal(size=(40, 2)))
    text = """
        $THETA BASE = 1, STEP = 4, CUT = 0.3
        $OMEGA ETA = 0.3, U = 1 FIX
        $SIGMA ADD = 0.3
        $ERROR
          LEVEL = BASE
          IF (U > CUT) LEVEL = BASE + STEP
          Y = LEVEL + ETA + ADD
    """
    fitted = fit(text, data, method="SAEM")
    assert not fitted.converged
    assert "CUT" in fitted.result["message"]


def test_a_condition_that_is_continuous_in_an_eta_converges():
    text = SPARSE.replace("Y = EMAX*EXP(E1)", "TOP = EMAX*EXP(E1)\nIF (TOP > 60) TOP = 60\nY = TOP")
    random = np.random.default_rng(2)
    times = np.array([2.0, 4, 8, 16])
    tops, halves = np.array([30, 5])[:, None, None] * np.exp(random.normal(0, 0.5, (2, 30, 1)))
    values = np.minimum(tops, 60) * times**3 / (halves**3 + times**3) + random.normal(size=(30, 4))
    assert fit(text, by_subject(values, times), method="IMP").converged


def test_starts_that_differ_by_noise_have_reached_the_same_optimum():
    fitted = fit(BINARY, by_subject(binary_values(20)), method="IMP", starts=3, cov=False)
    assert fitted.result["starts"]["reached_best"] == 3


@pytest.mark.parametrize("method", METHODS)
def test_a_variance_that_focei_leaves_at_zero_is_tried_again(method):
    """The spread of the values lies only in their variance, of which FOCEI at zero sees nothing."""
    text = "$THETA MU = 0.1\n$OMEGA ETA = {}\n$SIGMA ADD = 1\n$ERROR Y = MU + ADD*EXP(ETA)"
    random = np.random.default_rng(3)
    values = random.normal(size=(80, 1)) * np.exp(random.normal(0, 0.8, (80, 1)))
    fitted = fit(text.format(1e-12), by_subject(values), method=method, cov=False)

    def ofv(x):
        def deviances(etas):
            logs = x[1] + 2 * etas.T
            return logs + (values - x[0]) ** 2 * np.exp(-logs)

        return on_grid(deviances, np.exp(x[2]))

    assert fitted.ofv == pytest.approx(minimize(ofv, [0, 0, -1]).fun, abs=0.4)
