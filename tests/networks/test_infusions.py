"""An infusion in a network's per-dose term."""

import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pkdsl.models.simulate_data import LIBRARY

import pkdsl
from pkdsl.language import rewrite
from pkdsl.results.storage.checksums import checksums
from pkdsl.tools.distill import forms
from pkdsl.tools.distill.sites import find_sites

FOLDER = LIBRARY / "neural_bolus"
TIMES = [0.3, 1.7, 2.9, 3.2, 5, 11]
TEXT = """
$COMPARTMENTS central
$DOSE central {route}
$THETA D = (0, 3)
$OMEGA H = 0.1
$SIGMA E = 0.1
$DES DADT(central) = -0.2*central - DOSE(central)*NN(t, neg, hidden = 1, act = tanh){factor}
$ERROR Y = central + E
"""


def averaging(trained, route="F = 1", factor=""):
    model = trained(TEXT.format(route=route, factor=factor), ((0.8, 0.5, 0.05), (0.0, 100.0)))
    (network,) = model.networks
    weights = replace(network.weights, averages_infusions=True)
    return rewrite(replace(model, networks=(replace(network, weights=weights),)))


def rows(*doses, times=TIMES):
    table = pd.DataFrame(
        [*({"EVID": 1} | d for d in doses), *({"TIME": t, "EVID": 0} for t in times)]
    )
    return table.sort_values("TIME", kind="stable").assign(ID=1).fillna(0)


def predicted(model, design, **options):
    return pkdsl.simulate(model, design, typical=True, **options).query("EVID == 0").PRED.to_numpy()


@pytest.mark.parametrize("engine", ["native", "scipy", "torch"])
def test_an_infusion_is_a_train_of_small_boluses(trained, engine):
    model = averaging(trained)
    train = rows({"TIME": 0.005, "AMT": 0.02, "II": 0.01, "ADDL": 299})
    infused = predicted(model, rows({"TIME": 0, "AMT": 6, "RATE": 2}), engine=engine)
    assert_allclose(infused, predicted(model, train), rtol=1e-4)


def test_a_condition_on_the_age_holds_for_each_small_bolus(trained):
    model = averaging(trained, factor="*(TAD > 1)")
    train = rows({"TIME": 0.05, "AMT": 0.2, "II": 0.1, "ADDL": 29})
    infused = predicted(model, rows({"TIME": 0, "AMT": 6, "RATE": 2}))
    assert_allclose(infused, predicted(model, train), rtol=0.01)


def test_a_steady_state_is_that_of_many_infusions(trained):
    model, dose = averaging(trained), {"AMT": 6, "RATE": 2, "II": 12}
    steady = predicted(model, rows(dose | {"TIME": 0, "SS": 1}), extrapolate=True)
    many = rows(dose | {"TIME": 0, "ADDL": 7}, times=84 + np.array(TIMES))
    assert_allclose(steady, predicted(model, many), rtol=1e-4)


@pytest.mark.parametrize("engine", ["native", "scipy"])
def test_an_eta_on_the_duration_has_exact_derivatives(trained, engine):
    """A mode by Newton's method is the minimum of the joint objective, found here on a grid."""
    model = averaging(trained, route="DURATION = D*EXP(H)")
    design, dv = rows({"TIME": 0, "AMT": 6, "RATE": -2}), np.array([0.4, 2.2, 3.2, 3.4, 2.7, 0.8])
    design.loc[design.EVID == 0, "DV"] = dv
    found = pkdsl.fit(model, design, maxeval=0, engine=engine).etas.H.iloc[0]
    etas = found + np.array([-1e-3, 0, 1e-3])
    curves = [predicted(model, design.assign(RATE=design.AMT / (3 * np.exp(e)))) for e in etas]
    costs = ((np.array(curves) - dv) ** 2).sum(axis=1) / 0.1 + etas**2 / 0.1
    assert costs.argmin() == 1


@cache
def fitted(option=""):
    """To infusions of 6 hours into two compartments."""
    text = (FOLDER / "model.pkm").read_text().replace("NN(t, neg)", f"NN(t, neg{option})")
    times, random = [0.3, 1, 2, 4, 6, 6.3, 7, 8, 10, 14, 24], np.random.default_rng(0)
    doses = [{"TIME": 0, "AMT": amount, "RATE": amount / 6} for amount in [6, 60] * 6]
    data = pd.concat(rows(dose, times=times).assign(ID=k) for k, dose in enumerate(doses))
    true = predicted(FOLDER / "truth.pkm", data)
    data["DV"] = np.nan
    data.loc[(data.EVID == 0).to_numpy(), "DV"] = true * random.lognormal(0, 0.03, len(true))
    return pkdsl.fit(pkdsl.parse(text), data)


@pytest.mark.parametrize("duration", [0, 1, 10])
def test_one_trained_duration_predicts_the_others(duration):
    design = rows({"TIME": 0, "AMT": 20, "RATE": duration and 20 / duration})
    true = predicted(FOLDER / "truth.pkm", design)
    assert_allclose(predicted(fitted(), design), true, atol=0.06 * true.max())


def test_the_published_form_stops_at_other_durations(caplog, tmp_path):
    fit, short = fitted(", infusion = whole"), rows({"TIME": 0, "AMT": 20, "RATE": 5})
    assert len(predicted(pkdsl.parse(fit.model.text), rows({"TIME": 0, "AMT": 18, "RATE": 3})))
    with pytest.raises(pkdsl.ModelError, match=r"trained on \(6\), and this dose lasts 4"):
        predicted(pkdsl.parse(fit.model.text), short)
    assert pkdsl.simulate(fit, short, typical=True, extrapolate=True).EXTRAPOLATED.all()
    module = {"__name__": __name__}
    exec(pkdsl.export(fit, to="scipy"), module)
    with pytest.raises(ValueError, match="this dose lasts 4"):
        module["predict"](short)

    unmarked = re.sub(r" *DURATION = 6.0\n|, infusion = whole", "", fit.model.text)
    expected = predicted(fit, short, extrapolate=True)
    caplog.clear()
    assert_allclose(predicted(pkdsl.parse(unmarked), short), expected)
    assert "which are unknown" in caplog.text


def test_a_folder_whose_weights_give_no_durations_takes_them_from_its_data(tmp_path):
    """As the first release wrote them."""
    fit = fitted(", infusion = whole")
    unmarked = re.sub(r" *DURATION = 6.0\n|, infusion = whole", "", fit.model.text)
    path = tmp_path / "fit" / "model.pkm"
    fit.save(path.parent)
    path.write_text(unmarked)
    result = json.loads((path.parent / "result.json").read_text())
    result["checksums"] = checksums(path.parent, result)
    (path.parent / "result.json").write_text(json.dumps(result))
    assert "DURATION" not in path.read_text()
    assert len(predicted(path.parent, rows({"TIME": 0, "AMT": 18, "RATE": 3})))
    with pytest.raises(pkdsl.ModelError, match=r"trained on \(6\), and this dose lasts 4"):
        predicted(path.parent, rows({"TIME": 0, "AMT": 20, "RATE": 5}))


def test_distill_offers_no_formula_of_the_age_for_an_averaged_term():
    def formulas(fit):
        (site,) = (site for site in find_sites(fit, ()) if site.network.negative)
        assert any(form.structure for form in site.forms)
        return [form for form in site.forms if not (form.structure or form is forms.NONE)]

    assert formulas(fitted(", infusion = whole")) and not formulas(fitted())
