"""What a fit says when something is amiss, and fits of unusual shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from studies import INTERCEPT, ORAL, by_subject, dosed, estimates, fit, oral_values

import pkdsl
from pkdsl.likelihood.marginal.objective import Objective

DATA = dosed(oral_values(30))
RANDOM = np.random.default_rng(5)
LEVELS = RANDOM.normal(10, 2, (30, 1)) + RANDOM.normal(0, 1, (30, 4))


def without_errors(fitted):
    table = fitted.parameters
    return set(table.index[table["se"].isna() & ~table["fixed"]])


def assert_says(fitted, *parts):
    assert any(all(part in w for part in parts) for w in fitted.warnings), fitted.warnings


@pytest.mark.parametrize("method", ["FO", "FOCE", "FOCEI", "LAPLACE"])
def test_nothing_is_said_when_all_is_well(method):
    found = fit(ORAL, DATA, method=method)
    assert (found.converged, found.warnings, without_errors(found)) == (True, [], set())


class TestEndingEarly:
    def test_a_limit_on_evaluations(self):
        found = fit(ORAL, DATA, maxeval=2)
        assert not found.converged and "not converged" in found.message and "2" in found.message
        assert found.covariance is None
        assert found.ofv < fit(ORAL, DATA, maxeval=0).ofv

    def test_an_evaluation_changes_no_estimate(self):
        found = fit(ORAL, DATA, maxeval=0)
        assert list(estimates(found).values()) == [1.2, 2.5, 25, 0.1, 0.08, 0.02, 0.03]
        assert found.model.text == ORAL

    @pytest.mark.parametrize(("after", "converged"), [(4, False), (-3, True)])
    def test_ctrl_c_keeps_the_best_so_far(self, monkeypatch, after, converged):
        calls, evaluate = [], Objective.evaluate

        def interrupted(*arguments):
            calls.append(None)
            if len(calls) == limit:
                raise KeyboardInterrupt
            return evaluate(*arguments)

        monkeypatch.setattr(Objective, "evaluate", interrupted)
        limit = 0
        whole = fit(ORAL, DATA)
        limit = len(calls) + after % len(calls)
        found = fit(ORAL, DATA)
        assert found.converged == converged and found.covariance is None
        assert "interrupted" in " ".join([found.message, *found.warnings])
        assert whole.ofv <= found.ofv < whole.trace["ofv"][0]
        assert pkdsl.fit(found, maxeval=0).ofv == pytest.approx(found.ofv, abs=1e-2)

    def test_a_likelihood_without_a_maximum_is_not_passed_in_silence(self):
        text = "$THETA B = 0.1\n$ERROR LIKELIHOOD = EXPIT((2*DV - 1)*B*(TIME - 2.5))"
        found = fit(text, by_subject([[0, 0, 1, 1]] * 5))
        assert not found.converged or found.warnings


class TestBounds:
    @pytest.mark.parametrize(
        ("declared", "bound"), [("(0, 5, 8)", 8), ("(12, 15)", 12), ("(-INF, 1, 8)", 8)]
    )
    def test_a_theta_on_its_bound(self, declared, bound):
        found = fit(INTERCEPT.format(declared, 1, 1), by_subject(LEVELS))
        fixed = fit(INTERCEPT.format(f"{bound} FIX", 1, 1), by_subject(LEVELS))
        assert found.converged and found.warnings == [f"MU is on its bound of {bound}"]
        assert found.ofv == pytest.approx(fixed.ofv, abs=1e-4)
        assert_allclose(found.parameters["se"], fixed.parameters["se"], rtol=5e-3)
        again = pkdsl.fit(found)
        assert again.converged and again.warnings == found.warnings

    @pytest.mark.parametrize(
        "declared", ["(0, 0)", "(0, 1E-12)", "(0, 20, 20)", "(9, 9.000001, 11)"]
    )
    def test_a_theta_that_starts_on_its_bound_leaves_it(self, declared):
        found = fit(INTERCEPT.format(declared, 1, 1), by_subject(LEVELS))
        assert (found.converged, found.warnings) == (True, [])
        assert estimates(found)["MU"] == pytest.approx(LEVELS.mean(), rel=1e-3)

    @pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
    def test_a_variance_that_ended_on_zero_stays_or_leaves_as_the_data_say(self, unit):
        text, alike = INTERCEPT.format(9 * unit, unit**2, unit**2), LEVELS - LEVELS.mean(1)[:, None]
        on_bound = fit(text, by_subject((alike + 10) * unit))
        assert_says(on_bound, "ETA", "bound of 0")
        again = pkdsl.fit(pkdsl.parse(on_bound.model.text), by_subject((alike + 10) * unit))
        assert again.converged and again.ofv == pytest.approx(on_bound.ofv, abs=1e-5)
        assert_says(again, "ETA", "bound of 0")
        other = pkdsl.fit(on_bound.model, by_subject(LEVELS * unit))
        assert (other.converged, other.warnings) == (True, [])
        assert other.ofv == pytest.approx(fit(text, by_subject(LEVELS * unit)).ofv, abs=1e-4)

    def test_a_correlation_of_one(self):
        text = "$THETA MU = 9\n$OMEGA BLOCK\nE1 = 1\nE2 = 0.1, 1\n$SIGMA EPS = 1\n"
        text += "$ERROR\nY = MU + E1 + EPS\nIF (TIME > 2) Y = MU + E2 + EPS"
        values = np.hstack([LEVELS[:, :2], LEVELS[:, 1::-1]])
        found = fit(text, by_subject(values))
        assert found.converged
        assert_says(found, "E2", "perfectly correlated")
        again = pkdsl.fit(pkdsl.parse(found.model.text), by_subject(values))
        assert again.converged and again.ofv == pytest.approx(found.ofv, abs=1e-4)
        assert_says(again, "E2", "perfectly correlated")

    def test_an_additive_error_that_the_data_do_not_need(self):
        times = np.arange(1.0, 5)
        values = times * (1 + (LEVELS - LEVELS.mean(axis=0)) / 40 * times)
        text = "$THETA B = 2\n$SIGMA\nPROP = 0.1\nADD = 0.1\n$ERROR Y = B*TIME*(1 + PROP) + ADD"
        found = fit(text, by_subject(values))
        assert found.converged and without_errors(found) == {"ADD"}
        assert_says(found, "ADD", "bound of 0")

    def test_data_in_other_units_put_no_large_estimate_on_a_bound_of_zero(self):
        found = fit(ORAL, dosed(oral_values(30) / 1000))
        for name, value in estimates(found).items():
            assert value < 1e-3 or f"{name} is on its bound" not in " ".join(found.warnings)


def test_data_in_other_units_are_named_when_the_fit_fails():
    assert_says(fit(ORAL, dosed(oral_values(30) / 1000), maxeval=3), "matching units")


class TestIdentifiability:
    def test_an_estimate_that_grows_without_limit_is_named(self):
        text = ORAL.replace("CL/V*central", "CL*KM*central/(KM*V + central)")
        assert_says(fit(text + "$THETA KM = (0, 5)", DATA), "KM")

    def test_bioavailability_from_oral_data_alone(self):
        found = fit(ORAL + "$THETA BIO = (0, 0.8)\n$DOSE depot F = BIO", DATA)
        assert found.converged and found.ofv == pytest.approx(fit(ORAL, DATA).ofv, abs=1e-3)
        assert_says(found, "cannot tell", "TVCL", "TVV", "BIO")
        assert without_errors(found) == {"TVCL", "TVV", "BIO"}
        expected = fit(ORAL, DATA).parameters["se"]["TVKA"]
        assert found.parameters["se"]["TVKA"] == pytest.approx(expected, rel=0.01)

    def test_two_variances_from_one_observation_each(self):
        found = fit(INTERCEPT.format(9, 1, 2), by_subject(LEVELS[:, :1]))
        assert_says(found, "ETA and EPS", "cannot tell")
        assert without_errors(found) == {"ETA", "EPS"}

    @pytest.mark.parametrize(
        "line", ["$THETA X = 1", "$THETA X = (0, 1)", "$OMEGA X = 0.1", "$SIGMA X = 0.1"]
    )
    def test_a_parameter_that_nothing_reads(self, line):
        found, plain = fit(ORAL + line, DATA), fit(ORAL, DATA)
        assert found.converged and found.ofv == pytest.approx(plain.ofv, abs=1e-4)
        assert_says(found, "nothing about X")
        assert_allclose(found.parameters["se"].drop("X"), plain.parameters["se"], rtol=0.01)


class TestShapes:
    def test_one_subject(self):
        found = fit(INTERCEPT.format(9, "0 FIX", 1), by_subject(LEVELS.reshape(1, -1)))
        expected = [LEVELS.mean(), 0, LEVELS.var()]
        assert_allclose(found.parameters["estimate"], expected, rtol=1e-3)
        assert found.parameters["se"]["MU"] == pytest.approx(LEVELS.std() / 120**0.5, rel=1e-3)
        assert_says(found, "too few", "R matrix")

    def test_one_subject_with_etas(self):
        found = fit(ORAL, dosed(oral_values(1)))
        assert_says(found, "ETA_CL", "bound")

    def test_no_thetas(self):
        found = fit("$OMEGA ETA = 1\n$SIGMA EPS = 1\n$ERROR Y = 10 + ETA + EPS", by_subject(LEVELS))
        within = LEVELS.var(axis=1, ddof=1).mean()
        between = np.mean((LEVELS.mean(axis=1) - 10) ** 2) - within / 4
        assert estimates(found) == pytest.approx({"ETA": between, "EPS": within}, rel=1e-3)

    @pytest.mark.parametrize("method", ["FO", "FOCEI", "LAPLACE", "POOLED"])
    @pytest.mark.parametrize("gradient", ["exact", "fd-central"])
    def test_everything_fixed(self, method, gradient):
        text, data = INTERCEPT.format("9 FIX", "2 FIX", "1 FIX"), by_subject(LEVELS)
        found = fit(
            text, data, method=method, gradient="exact" if method == "LAPLACE" else gradient
        )
        assert found.converged and found.covariance is None
        assert found.ofv == pytest.approx(fit(text, data, method=method, maxeval=0).ofv)

    def test_only_omega_is_free(self):
        found = fit(INTERCEPT.format("10 FIX", 1, "1 FIX"), by_subject(LEVELS))
        expected = np.mean((LEVELS.mean(axis=1) - 10) ** 2) - 1 / 4
        assert estimates(found)["ETA"] == pytest.approx(expected, rel=1e-3)

    def test_an_eta_that_is_switched_off_is_as_none(self):
        off = fit(ORAL.replace("ETA_CL = 0.1", "ETA_CL = 0 FIX"), DATA)
        none = fit(ORAL.replace("ETA_CL = 0.1", "").replace("*EXP(ETA_CL)", ""), DATA)
        assert (off.ofv, off.aic) == pytest.approx((none.ofv, none.aic), abs=1e-4)
        assert not off.etas["ETA_CL"].any()

    @pytest.mark.parametrize("method", ["FO", "FOCEI", "LAPLACE"])
    def test_subjects_without_observations_change_nothing(self, method):
        values = oral_values(12)
        padded = np.insert(values, [0, 5, 5, 12], np.nan, axis=0)
        found, plain = (fit(ORAL, dosed(v), method=method) for v in (padded, values))
        for column in ("estimate", "se", "shrinkage"):
            assert_allclose(
                found.parameters[column], plain.parameters[column], rtol=2e-3, atol=1e-4
            )

    def test_no_observation_at_all(self):
        with pytest.raises(pkdsl.DataError, match="no observation"):
            fit(ORAL, dosed(np.full((2, 5), np.nan)))
