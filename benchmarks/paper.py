"""Redraws the experiments of Bräm et al. (2023) for the manual: `python benchmarks/paper.py`."""

import logging
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pkdsl.models.simulate_data import LIBRARY, design
from pkdsl.models.simulate_neural_data import BOLUS, DESIGNS, measured
from scipy.optimize import least_squares

import pkdsl
from pkdsl.drawing import style
from pkdsl.engines.contract import Job, open_engine
from pkdsl.engines.networks.learned import Learned
from pkdsl.model.parameters import parameter_vector, with_parameters
from pkdsl.model.stages.program import MEAN
from pkdsl.plots.networks import network_curves

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
SIZE = (3.5, 2.7)

UNSEEN = {
    "neural_state": ("One compartment", {"dose": 20}),
    "neural_bolus": ("Two compartments", {"dose": 5}),
    "neural_infusion": ("Infusion, 4 h in place of 6", {"dose": 28, "duration": 4}),
    "neural_absorption": ("Four transit compartments", {"dose": 10}),
    "neural_known_elimination": ("Eight, with known elimination", {"dose": 10}),
    "neural_known_absorption": ("Target-mediated, oral", {"dose": 100}),
}
TRUTH = {"color": style.INK, "linestyle": "--", "linewidth": 1, "label": "truth"}
DATA = {"color": style.GREY, "linestyle": "", "marker": ".", "markersize": 4, "label": "data"}


@cache
def library_fit(name: str) -> pkdsl.Fit:
    return pkdsl.fit(LIBRARY / name / "model.pkm", LIBRARY / name / "data.csv")


def fit_to(name: str, rows: pd.DataFrame, seed: int = 1) -> pkdsl.Fit:
    return pkdsl.fit(LIBRARY / name / "model.pkm", measured(name, rows, seed))


def curve(model: object, end: float, **regimen: object) -> tuple[pd.Series, pd.Series]:
    times = np.linspace(end / 200, end, 200)
    rows = pkdsl.simulate(model, times=times, typical=True, **regimen).dropna(subset="DV")
    return rows.TIME, rows.PRED


def compare(axes: Axes, name: str, model: object, end: float, **regimen: object) -> None:
    color = style.RED if regimen.get("extrapolate") else style.BLUE
    label = "network" + ", extrapolating" * (color == style.RED)
    axes.plot(*curve(model, end, **regimen), color=color, label=label)
    axes.plot(*curve(LIBRARY / name / "truth.pkm", end, **regimen), **TRUTH)
    axes.set(xlabel="time (h)", ylabel="concentration")


def unseen_doses() -> Figure:
    figure, panels = style.panels(len(UNSEEN), size=SIZE)
    for axes, (name, (title, regimen)) in zip(panels, UNSEEN.items(), strict=True):
        fit = library_fit(name)
        axes.plot(fit.table.TIME, fit.table.DV, **DATA | {"label": "data, at other doses"})
        compare(axes, name, fit, DESIGNS[name].TIME.max(), **regimen)
        axes.set_title(title)
    panels[0].legend()
    return figure


def unregularised(fit: pkdsl.Fit) -> pkdsl.Model:
    """The fit's weights, trained on by plain least squares."""
    model, study, vector = fit.model, fit.study, parameter_vector(fit.model)
    engine = open_engine("native", Job(model, study, [MEAN], study.observed, derivatives=True))
    subjects, count = np.arange(len(study.ids)), sum(n.size for n in model.networks)
    weights, etas = np.arange(len(vector))[-count:], np.zeros((len(subjects), 0))

    def jets(x: np.ndarray) -> np.ndarray:
        return engine.solve(subjects, np.append(vector[:-count], x), etas, 1, weights).jets[:, 0, 0]

    found = np.errstate(over="ignore")(least_squares)(
        lambda x: jets(x)[:, 0] - study.dv[study.observed],
        vector[weights],
        lambda x: jets(x)[:, 1 : 1 + count],
        max_nfev=500,
    )
    return with_parameters(model, np.append(vector[:-count], found.x))


def overfitting() -> Figure:
    times = (0.5, 4, 8, 14, 24)
    single, pooled = (fit_to("neural_state", design(n, (10,), times), seed=3) for n in (1, 12))
    trials = {
        "Five samples, no regularisation": (single, unregularised(single)),
        "Five samples, default training": (single, single.model),
        "Twelve subjects, no regularisation": (pooled, unregularised(pooled)),
    }
    figure, panels = style.panels(6, size=SIZE, sharey="row")
    for k, (title, (fit, model)) in enumerate(trials.items()):
        panels[k].plot(fit.table.TIME, fit.table.DV, **DATA | {"markersize": 7})
        compare(panels[k], "neural_state", model, 24, dose=10)
        panels[k].set_title(title)
        amounts = np.linspace(10 * np.exp(-2.4), 10, 200)
        panels[3 + k].plot(amounts, -Learned(model, "central_1")(amounts), color=style.BLUE)
        panels[3 + k].plot(amounts, -0.1 * amounts, **TRUTH)
        panels[3 + k].set(xlabel="central", ylabel="DADT(central)")
    panels[0].legend()
    return figure


def extrapolation() -> Figure:
    figure, (narrow, wide, saturable) = style.panels(3, size=SIZE)
    fit = fit_to("neural_state", design(12, (1,), BOLUS))
    compare(narrow, "neural_state", fit, 24, dose=20, extrapolate=True)
    narrow.set_title("Linear: trained at 1, given 20")
    narrow.legend()
    for dose in (5, 10, 20, 35):
        compare(wide, "neural_state", library_fit("neural_state"), 24, dose=dose)
    wide.set_title("Trained at 1 and 50, given 5 to 35")
    fit = fit_to("neural_population", design(24, (30,), (0.5, 1, 2, 3, 4, 6, 8)))
    compare(saturable, "neural_population", fit, 48, dose=800, extrapolate=True)
    saturable.set_title("Saturable: trained at 30, given 800")
    return figure


def derivative_against_state() -> Figure:
    figure, panels = style.panels(2, size=(4.2, 3.0))
    for axes, name in zip(panels, ("neural_state", "neural_bolus"), strict=True):
        fit, dose = library_fit(name), DESIGNS[name].AMT.max()
        rows, volume = fit.derivatives.query("ID == '2'"), fit.parameters.estimate["V"]
        rows = rows[fit.table.TIME[fit.table.EVID == 0].min() <= rows.TIME]
        axes.plot(rows.amount / volume, rows.derivative / volume, label="network")
        times, levels = curve(LIBRARY / name / "truth.pkm", 24, dose=dose)
        axes.plot(levels[3:], np.gradient(levels, times)[3:], **TRUTH)
        axes.set(title=UNSEEN[name][0], xlabel="concentration", ylabel="its derivative")
    panels[0].legend()
    return figure


def learned_curve() -> Figure:
    figure = network_curves(library_fit("neural_population"))
    (axes,) = figure.axes
    levels = library_fit("neural_population").networks["ELIMINATED"].value
    axes.plot(levels, 25 * levels / (3 + levels), **TRUTH)
    axes.legend(loc="center", bbox_to_anchor=(0.5, 0.4), fontsize=8)
    return figure


if __name__ == "__main__":
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    IMAGES.mkdir(exist_ok=True)
    for draw in (unseen_doses, overfitting, extrapolation, derivative_against_state, learned_curve):
        path = IMAGES / f"networks_{draw.__name__}.png"
        with style.styled():
            draw().savefig(path, dpi=100)
        print(path)
