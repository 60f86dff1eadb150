"""The two figures of Almquist et al. (2015), on mm2: `python benchmarks/gradients.py`.

The time of each way to take the gradients, and a finite-difference gradient against its step.
"""

import time

import numpy as np
from measuring import CASES, IMAGES, median_seconds, print_header, print_machine, print_row

import pkdsl
from pkdsl.data import read_study
from pkdsl.drawing import style
from pkdsl.estimation import Options, estimate
from pkdsl.likelihood.problem import open_objective

VARIANTS = {
    "F-F, central": {"gradient": "fd-central"},
    "F-F, forward": {"gradient": "fd-forward"},
    "S-F": {"gradient": "inner"},
    "S-S": {"warm_start": False},
    "S-S-η": {},
}
DIGITS = np.arange(0.5, 14.1, 0.25)


def time_variants(model, study):
    print_header("Variant", "Options", "Seconds", "Times S-S-η", "Iterations", "OFV")
    rows = {}
    for name, choice in reversed(VARIANTS.items()):
        options = Options(cov=False, threads=1, **choice)
        start = time.perf_counter()
        found = estimate(model, study, options)
        rows[name] = time.perf_counter() - start
        if rows[name] < 2:  # so short a fit is mostly loading the first time
            rows[name] = median_seconds(lambda o=options: estimate(model, study, o))
        ratio = rows[name] / next(iter(rows.values()))
        figures = (
            f"{rows[name]:.3g}",
            f"{ratio:.1f}",
            len(found.trace) - 1,
            f"{found.ofv:.3f}",
        )
        print_row([name, choice or "", *figures])
    return rows


def differenced_slopes(model, study):
    """Of the OFV by the first coordinate, at the initial values and the default tolerance."""
    exact = open_objective(model, study, Options(threads=1))
    point = exact.evaluate(exact.transform.start)

    def ofv(shift):
        return exact.evaluate(point.x + shift * np.eye(len(point.x))[0]).ofv

    steps = 10**-DIGITS
    above, below = (np.array([ofv(side * step) for step in steps]) for side in (1, -1))
    slopes = {"forward": (above - point.ofv) / steps, "central": (above - below) / (2 * steps)}
    return point.gradient[0], slopes, exact.transform.named[0].name


@style.styled()
def draw(seconds, exact, slopes, name):
    figure, (bars, curves) = style.panels(2, size=(4.8, 3.4))
    bars.bar_label(bars.barh(list(seconds), list(seconds.values())), fmt="%.2g s", padding=3)
    bars.set(xlabel="Seconds for the fit", xlim=(0, 1.2 * max(seconds.values())))
    curves.axhline(exact, color="black", label="Exact")
    for side, values in slopes.items():
        curves.plot(
            DIGITS, values, "o-", markersize=3, linewidth=1, label=f"{side.title()} differences"
        )
    curves.set(xlabel="h, for a step of 10⁻ʰ", ylabel=f"Slope of the OFV by log {name}")
    curves.set_ylim(exact - 0.01 * abs(exact), exact + 0.01 * abs(exact))
    curves.legend()
    style.save(figure, IMAGES / "gradients.png")


if __name__ == "__main__":
    model = pkdsl.load(CASES / "nlmixr2" / "mm2" / "model.pkm")
    study = read_study(CASES / "nlmixr2" / "mm2" / "data.csv", model)
    print_machine()
    draw(time_variants(model, study), *differenced_slopes(model, study))
