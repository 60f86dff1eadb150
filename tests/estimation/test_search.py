"""The outer search where it is hard: by Laplace's method, from poor starts, and across kinks."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from studies import ORAL, concentration, dosed, fit, oral_values

import pkdsl
from pkdsl.data import read_study
from pkdsl.estimation import Options, estimate
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.objective import ROUGH, Objective
from pkdsl.likelihood.problem import open_objective


def example(name):
    folder = files("pkdsl.models") / name
    model = pkdsl.load(folder / "model.pkm")
    return model, read_study(folder / "data.csv", model)


@pytest.mark.parametrize(
    "name", ["one_compartment", "three_compartment", "saturable", "tumour_growth"]
)
def test_laplace_ends_near_focei_where_the_data_are_rich(name):
    focei, laplace = (estimate(*example(name), Options(method)) for method in ("FOCEI", "LAPLACE"))
    assert (laplace.message, laplace.warnings) == ("converged", [])
    assert laplace.ofv == pytest.approx(focei.ofv, abs=2)


def test_from_a_poor_start_at_which_some_predictions_vanish():
    model, study = example("tmdd_full")
    best = estimate(model, study, Options(cov=False)).ofv
    start = {"TVCL": 0.308, "TVV": 10.762, "TVR0": 1.83, "KDEG": 4.02, "KINT": 0.132, "KD": 1.267}
    thetas = tuple(replace(t, value=start.get(t.name, t.value)) for t in model.thetas)

    def watch(iteration, ofv):
        assert ofv > best - 0.01, f"iteration {iteration} is below the minimum"

    found = estimate(replace(model, thetas=thetas), study, Options(cov=False), watch)
    assert found.converged and found.ofv == pytest.approx(best, abs=0.01)


class TestAnEtaOnALag:
    """A subject's objective has a kink wherever its lag equals a sample's time."""

    TEXT = ORAL + "$THETA TLAG = (0, 0.3)\n$OMEGA E = 0.1\n$DOSE depot LAG = TLAG*EXP(E)"
    TIMES = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, 20])

    @pytest.fixture(params=[0, 1, 5])
    def found(self, request):
        random = np.random.default_rng(request.param)
        etas = random.normal(0, 0.3, (3, 40, 1))
        mean = concentration(etas, 1.5, 3, 30, np.maximum(self.TIMES - 0.6 * np.exp(etas[2]), 0))
        proportional, additive = random.normal(0, 0.12, (2, *mean.shape))
        return fit(self.TEXT, dosed(mean * (1 + proportional) + additive, self.TIMES))

    def test_a_fresh_evaluation_gives_the_fits_ofv(self, found):
        assert pkdsl.fit(found, maxeval=0).ofv == pytest.approx(found.ofv, abs=0.01)

    def test_the_lag_is_found_with_a_standard_error(self, found):
        lag = found.parameters.loc["TLAG"]
        assert found.converged
        assert lag["estimate"] == pytest.approx(0.6, abs=0.08)
        assert lag["se"] == pytest.approx(0.6 * 0.3 / 40**0.5, rel=0.5)


def test_a_jump_in_an_eta_gives_no_impossible_ofv():
    data = dosed(oral_values(30))
    found = fit(ORAL.replace("$DES", "IF (ETA_CL > 0.2) CL = 2*CL\n$DES"), data, cov=False)
    assert found.ofv > fit(ORAL, data).ofv - 50


def test_a_wild_trial_at_the_start_is_no_reason_to_call_a_later_dead_end_converged(monkeypatch):
    evaluate = Objective.evaluate

    def spoiled(self, x, near=None, *tolerance):
        """The first trial is far too high, the second is as it is, and all later ones fail."""
        point = evaluate(self, x, near, *tolerance)
        excess = {2: 1e12, 3: 0}.get(self.evaluations, np.inf) if near else 0
        return replace(point, ofv=point.ofv + excess)

    monkeypatch.setattr(Objective, "evaluate", spoiled)
    assert "no step lowers the OFV" in fit(ORAL, dosed(oral_values(30)), cov=False).message


def test_a_stiff_model_at_a_fine_tolerance_is_still_solved_after_a_coarse_solution():
    model, study = example("tmdd_full")
    model = replace(model, settings=replace(model.settings, tol=1e-12))
    objective = open_objective(model, study.select(np.arange(4)), Options())
    rough = first_point(objective, tolerance=ROUGH)
    assert objective.evaluate(rough.x, rough).ofv == pytest.approx(rough.ofv, abs=0.1)
