"""Estimates and standard errors, against closed forms and SciPy's optimisers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from studies import (
    INTERCEPT,
    ORAL,
    by_subject,
    concentration,
    dosed,
    estimates,
    fit,
    hessian,
    jacobian,
    normal_deviance,
    oral_values,
)

import pkdsl


class TestLinearMixedModel:
    """A random intercept and slope, with the same times for all. Every method is exact for it."""

    TEXT = """
        $THETA
          A = (0, 8)
          B = 1
        $OMEGA BLOCK
          E1 = 1
          E2 = 0.01, 0.1
        $SIGMA EPS = 1
        $ERROR Y = A + E1 + (B + E2)*TIME + EPS
        $ESTIMATION COVARIANCE = {}"""
    DESIGN = np.array([[1.0, 1, 1, 1, 1], [1, 2, 3, 4, 5]]).T
    RANDOM = np.random.default_rng(3)
    VALUES = RANDOM.multivariate_normal([10, -0.5], [[4, 0.5], [0.5, 0.3]], 40) @ DESIGN.T
    VALUES += RANDOM.normal(0, 0.6, VALUES.shape)

    def closed_form(self):
        """From each subject's own least-squares line."""
        lines, squares, *_ = np.linalg.lstsq(self.DESIGN, self.VALUES.T)
        sigma = squares.mean() / 3
        omega = np.cov(lines, ddof=0) - sigma * np.linalg.inv(self.DESIGN.T @ self.DESIGN)
        return np.array([*lines.mean(axis=1), *omega[np.tril_indices(2)], sigma])

    def shares(self, values):
        omega = values[[[2, 3], [3, 4]]]
        covariance = self.DESIGN @ omega @ self.DESIGN.T + values[5] * np.eye(5)
        errors = self.VALUES - self.DESIGN @ values[:2]
        squares = np.sum(errors @ np.linalg.inv(covariance) * errors, axis=1)
        return np.linalg.slogdet(covariance)[1] + squares

    @pytest.mark.parametrize("kind", ["SANDWICH", "R", "S"])
    @pytest.mark.parametrize("method", ["FO", "FOCE", "FOCEI", "LAPLACE"])
    def test_estimates_and_their_covariance(self, method, kind):
        found = fit(self.TEXT.format(kind), by_subject(self.VALUES), method=method)
        best = self.closed_form()
        scores = jacobian(self.shares, best, 1e-3)
        r = np.linalg.inv(hessian(lambda x: self.shares(x).sum(), best, 1e-3))
        s = scores.T @ scores
        covariance = {"SANDWICH": r @ s @ r, "R": 2 * r, "S": 4 * np.linalg.inv(s)}[kind]
        errors = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(errors, errors)
        assert found.ofv == pytest.approx(self.shares(best).sum(), abs=1e-5)
        assert_allclose((found.parameters["estimate"] - best) / errors, 0, atol=3e-3)
        assert_allclose(found.parameters["se"], errors, rtol=2e-3)
        assert_allclose(found.correlation, correlation, atol=2e-3)
        assert found.result["condition_number"] == pytest.approx(np.linalg.cond(correlation), 0.01)

    def test_a_fixed_block_stays_and_a_structural_zero_too(self):
        data = by_subject(self.VALUES)
        fixed = estimates(fit(self.TEXT.format("R").replace("BLOCK", "BLOCK FIX"), data))
        assert [fixed["E1"], fixed["E2,E1"], fixed["E2"]] == [1, 0.01, 0.1]
        zero = fit(self.TEXT.format("R").replace("0.01,", "0 FIX,"), data)
        apart = fit(self.TEXT.format("R").replace("0.01,", "").replace("BLOCK", ""), data)
        assert estimates(zero)["E2,E1"] == 0
        assert (zero.ofv, zero.aic) == pytest.approx((apart.ofv, apart.aic), abs=1e-5)

    @pytest.mark.parametrize("unit", [1e-9, 1e9])
    def test_the_datas_units_change_nothing(self, unit):
        plain = fit(INTERCEPT.format(5, 1, 1), by_subject(self.VALUES))
        scaled = fit(INTERCEPT.format(5 * unit, unit**2, unit**2), by_subject(self.VALUES * unit))
        assert scaled.converged and not scaled.warnings
        assert scaled.ofv - 400 * np.log(unit) == pytest.approx(plain.ofv, abs=1e-4)
        assert_allclose(scaled.parameters["rse"], plain.parameters["rse"], rtol=2e-3)

    @pytest.mark.parametrize("mean", ["0", "1E4", "(0, 1E-4)", "(0, 1E4)", "(-1E6, 1, 1E6)"])
    @pytest.mark.parametrize(
        ("omega", "sigma"), [(1e-6, 1e-6), (1e6, 1e6), (1e-8, 1e3), (1e4, 1e-4)]
    )
    def test_initial_values_far_off(self, mean, omega, sigma):
        data = by_subject(self.VALUES)
        found = fit(INTERCEPT.format(mean, omega, sigma), data)
        assert (found.converged, found.warnings) == (True, [])
        assert found.ofv == pytest.approx(fit(INTERCEPT.format(5, 1, 1), data).ofv, abs=1e-4)


class TestWithoutEtas:
    VALUES = abs(oral_values(6))
    TEXT = """
        $COMPARTMENTS depot, central
        $THETA
          KA = (0, 1.2)
          CL = (0, 2.5)
          V = (0, 25)
        $DES
          DADT(depot) = -KA*depot
          DADT(central) = KA*depot - CL/V*central
        $ERROR Y = central/V
        $ESTIMATION LOSS = {}"""

    @pytest.mark.parametrize("loss", ["MSE", "WMSE"])
    def test_a_loss_is_least_squares(self, loss):
        def errors(x):
            weights = self.VALUES**-0.5 if loss == "WMSE" else 1
            return ((concentration([0, 0], *x) - self.VALUES) * weights).ravel()

        best = optimize.least_squares(errors, [1.2, 2.5, 25], xtol=1e-12, ftol=1e-12)
        found = fit(self.TEXT.format(loss), dosed(self.VALUES))
        assert (found.method, found.converged) == ("POOLED", True)
        assert_allclose(list(estimates(found).values()), best.x, rtol=1e-3)
        assert found.result["loss"] == pytest.approx(np.mean(best.fun**2), rel=1e-6)
        again = pkdsl.fit(found, maxeval=0)
        assert (again.ofv, again.result["loss"]) == pytest.approx((found.ofv, found.result["loss"]))
        assert estimates(again) == pytest.approx(estimates(found), rel=1e-12)

    def test_noise_free_data_give_back_their_parameters(self):
        found = fit(self.TEXT.format("MSE"), dosed([concentration([0, 0], 2, 4, 20)]))
        assert found.converged
        assert_allclose(list(estimates(found).values()), [2, 4, 20], rtol=1e-5)

    def test_pooled_is_maximum_likelihood(self):
        def deviance(logs):
            *thetas, proportional, additive = np.exp(logs)
            mean = concentration([0, 0], *thetas)
            return normal_deviance(self.VALUES, mean, proportional * mean**2 + additive).sum()

        best = optimize.minimize(deviance, np.log([1.2, 2.5, 25, 0.02, 0.03]))
        found = fit(ORAL, dosed(self.VALUES), method="POOLED")
        assert found.ofv == pytest.approx(best.fun, abs=1e-4)

    def test_a_model_without_a_residual_error_is_told_of_both_remedies(self):
        with pytest.raises(pkdsl.ModelError, match=r"(?s)\$SIGMA.*LOSS = MSE"):
            fit(self.TEXT.replace("$ESTIMATION LOSS = {}", ""), dosed(self.VALUES))


@pytest.mark.parametrize("method", ["FO", "FOCE", "FOCEI", "POOLED"])
@pytest.mark.parametrize(
    "variant",
    [{"warm_start": False}, *({"gradient": g} for g in ("inner", "fd-forward", "fd-central"))],
    ids=lambda variant: str(*variant.values()),
)
def test_the_slower_variants_reach_the_same_fit(variant, method):
    data = dosed(oral_values(12))
    exact, found = fit(ORAL, data, method=method), fit(ORAL, data, method=method, **variant)
    assert found.converged, found.message
    assert found.ofv == pytest.approx(exact.ofv, abs=0.01)
    assert_allclose(found.parameters["se"], exact.parameters["se"], rtol=0.05)
