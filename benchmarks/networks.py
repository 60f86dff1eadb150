"""The accuracy and speed of networks: `python benchmarks/networks.py [PART ...] [--cases FOLDER]`.

The part `constants` runs only if it is named. In the others every fit has the default settings. An
error is the root mean square against the truth over the true peak, for the worst subject. The exit
status is 1 if a target is missed.
"""

import argparse
import cProfile
import inspect
import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from measuring import CASES
from network_cases import distance, error, generated

import pkdsl

RECIPE_ITERATIONS, TIMED_ITERATIONS = 2000, 50
TIMED_CASES = ("iv_two", "transit8_known_elimination")
"""A bolus, and the case that the default training takes longest over."""

TRUE_FORMULAS = {
    "first_order": ("CL*C", "CL = (0, 3)"),
    "saturable": ("VMAX*C/(KM + C)", "VMAX = (0, 30)", "KM = (0, 3)"),
    "turnover": ("IMAX*C/(IC50 + C)", "IMAX = (0, 0.7, 1)", "IC50 = (0, 1.5)"),
    "maturation": ("-LOG(1 + (AGE50/AGE)**HILL)", "AGE50 = (0, 40)", "HILL = (0, 3)"),
}
"""What each hybrid case's network stands for, and that formula's thetas."""


class Figure(NamedTuple):
    label: str
    value: float
    form: str
    most: float = np.inf
    least: float = -np.inf

    @property
    def is_met(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        bounds = ("at most", self.most), ("at least", self.least)
        targets = [f"{word} {self.form.format(v)}" for word, v in bounds if np.isfinite(v)]
        verdict = "" if self.is_met else "  MISSED"
        return f"  {self.label:<58}{self.form.format(self.value):>9}  {''.join(targets)}{verdict}"


PERCENT, SECONDS, PLAIN = "{:.2%}", "{:.2f} s", "{:,.1f}"


def timed_fit(model: object, data: object, **options: object) -> tuple[pkdsl.Fit, float]:
    """With its CPU time, after a first fit that compiles."""
    pkdsl.fit(model, data, threads=1, **options)
    start = time.process_time()
    fit = pkdsl.fit(model, data, threads=1, **options)
    return fit, time.process_time() - start


@cache
def fitted(case: Path) -> tuple[pkdsl.Fit, float]:
    return timed_fit(case / "model.pkm", case / "data.csv")


def folders(options: argparse.Namespace, group: str) -> list[Path]:
    found = sorted(path.parent for path in (options.cases / group).glob("*/model.pkm"))
    if not found:
        sys.exit(f"{options.cases / group} holds no cases: say where they are with --cases")
    return found


def unless_stopped(label: str, measure: Callable[[], float]) -> float:
    """A simulation that is refused is as bad as can be."""
    try:
        return measure()
    except pkdsl.ModelError as refusal:
        print(f"  {label} was stopped: {str(refusal).splitlines()[0]}")
        return 1.0


def design_error(case: Path, design: str) -> float:
    return unless_stopped(case.name, lambda: error(fitted(case)[0].model, case / design))


def unseen(options: argparse.Namespace) -> Iterator[Figure]:
    """The published scenarios, at doses that were not fitted"""
    cases = folders(options, "node")
    errors = [design_error(case, "truth.csv") for case in cases]
    yield from (Figure(c.name, e, PERCENT, 0.04) for c, e in zip(cases, errors, strict=True))
    yield Figure("median", np.median(errors), PERCENT, 0.015)
    yield Figure("not converged", sum(not fitted(c)[0].converged for c in cases), "{:.0f}", 0)


def folds(options: argparse.Namespace) -> Iterator[Figure]:
    """The same as the worst fold error, where the truth is above 1% of its peak"""
    for case in folders(options, "node"):
        rows = pkdsl.simulate(fitted(case)[0], case / "truth.csv", typical=True)
        yield Figure(case.name, _fold_error(rows), "{:.2f}", 1.5)


def _fold_error(simulated: pd.DataFrame) -> float:
    rows = simulated.query("EVID == 0")
    rows = rows[rows["TRUTH"] > 0.01 * rows.groupby("ID")["TRUTH"].transform("max")]
    return np.exp(np.log(rows["PRED"].clip(lower=1e-12) / rows["TRUTH"]).abs().max())


def varied(options: argparse.Namespace) -> Iterator[Figure]:
    """Generated cases with other noise, rates and units"""
    errors, unconverged = {}, []
    for case in map(generated, range(options.generated)):
        fit = pkdsl.fit(case.model, case.data, threads=1)
        unconverged += [case.name] * (not fit.converged)
        errors[case.name] = unless_stopped(case.name, partial(error, fit.model, case.truth))
    for name in sorted(errors, key=errors.get, reverse=True)[:3]:
        yield Figure(f"among the worst: {name}", errors[name], PERCENT, 0.08)
    yield Figure(f"median of {len(errors)}", np.median([*errors.values()]), PERCENT, 0.02)
    yield Figure("90th percentile", np.quantile([*errors.values()], 0.9), PERCENT, 0.04)
    yield Figure(f"not converged {' '.join(unconverged)}", len(unconverged), "{:.0f}")


def repeated(options: argparse.Namespace) -> Iterator[Figure]:
    """Six doses in a row, from training on single doses"""
    for case in folders(options, "node"):
        if (case / "repeated.csv").exists():
            yield Figure(case.name, design_error(case, "repeated.csv"), PERCENT, 0.04)


def tails(options: argparse.Namespace) -> Iterator[Figure]:
    """The lowest prediction up to three times the last sample, over the peak"""
    for case in folders(options, "node"):
        lowest = -unless_stopped(case.name, partial(_undershoot, case))
        yield Figure(case.name, lowest, PERCENT, least=-0.01)


def _undershoot(case: Path) -> float:
    """At the fitted doses and the unseen ones."""
    rows = pd.concat(pd.read_csv(case / name) for name in ("data.csv", "truth.csv"))
    doses = rows.loc[rows.EVID == 1, ["TIME", "AMT", "RATE"]].drop_duplicates().to_dict("records")
    samples = [{"TIME": time} for time in np.linspace(0, 3 * rows.TIME.max(), 301)[1:]]
    design = [{"ID": k} | row for k, dose in enumerate(doses) for row in (dose, *samples)]
    simulated = pkdsl.simulate(fitted(case)[0], pd.DataFrame(design), typical=True)
    predicted = simulated.groupby("ID").PRED
    return -(predicted.min() / predicted.max()).min()


def speed(options: argparse.Namespace) -> Iterator[Figure]:
    """The CPU time of a pooled fit, once compiled"""
    for case in folders(options, "node"):
        yield Figure(case.name, fitted(case)[1], SECONDS, 1)


def constants(options: argparse.Namespace) -> Iterator[Figure]:
    """The published scenarios that lose their accuracy, with one constant halved or doubled"""
    cases = folders(options, "node")
    reads = [_names_read(case) for case in cases]
    usual = np.array([_verdict(case) for case in cases])
    yield Figure("as they are", np.sum(usual[:, 0] == 0), "{:.0f}", 0)
    worst = usual.max(axis=0)
    for name, value, modules in _training_constants():
        for factor in (0.5, 2):
            changed = _times(value, factor)
            verdicts = usual.copy()
            with ExitStack() as stack:
                for module in modules:
                    stack.enter_context(patch.object(module, name, changed))
                for k in np.flatnonzero([name in read for read in reads]):
                    verdicts[k] = _verdict(cases[k])
            _, off, fold, seconds = highest = verdicts.max(axis=0)
            label = f"{name} times {factor}: {off:.1%}, {fold:.2f}-fold, {seconds:.2f} s"
            yield Figure(label, np.sum(verdicts[:, 0] == 0), "{:.0f}", 1)
            worst = np.maximum(worst, highest)
    yield Figure("the worst error of all", worst[1], PERCENT)
    yield Figure("the worst fold error", worst[2], "{:.2f}")
    yield Figure("the longest fit, without the covariance step", worst[3], SECONDS)


def _times(value: float | tuple, factor: float) -> float | tuple:
    if isinstance(value, tuple):
        return tuple(_times(entry, factor) for entry in value)
    return max(round(value * factor), 1) if isinstance(value, int) else value * factor


def _names_read(case: Path) -> set[str]:
    """By the functions that a fit calls. Any other constant cannot change it."""
    profile = cProfile.Profile()
    profile.runcall(_verdict, case)
    codes = [entry.code for entry in profile.getstats() if not isinstance(entry.code, str)]
    return {name for code in codes for name in code.co_names}


def _training_constants() -> Iterator[tuple[str, float | tuple, list[ModuleType]]]:
    """Each number or tuple that a module of the training names, with the modules that use it."""
    modules = [
        module
        for name, module in sorted(sys.modules.items())
        if name.startswith("pkdsl.estimation.networks.") or name == "pkdsl.engines.networks.shapes"
    ]
    for module in modules:
        assigned = re.findall(r"^([A-Z_, ]+) = ", inspect.getsource(module), re.MULTILINE)
        for name in ", ".join(assigned).split(", "):
            if isinstance(value := getattr(module, name, None), int | float | tuple):
                yield name, value, [m for m in modules if getattr(m, name, None) is value]


def _verdict(case: Path) -> tuple[bool, float, float, float]:
    """Whether a new fit is accurate; its error, fold error and CPU time."""
    start = time.process_time()
    fit = pkdsl.fit(case / "model.pkm", case / "data.csv", threads=1, cov=False)
    seconds = time.process_time() - start
    try:
        rows = pkdsl.simulate(fit, case / "truth.csv", typical=True, threads=1)
    except pkdsl.ModelError:
        return False, 1.0, np.inf, seconds
    off, fold = distance(rows, rows["TRUTH"]), _fold_error(rows)
    return fit.converged and off <= 0.04 and fold <= 1.5, off, fold, seconds


def recipe(options: argparse.Namespace) -> Iterator[Figure]:
    """The published recipe on the published form, scaled from 50 of its iterations"""
    for case in (options.cases / "node" / name for name in TIMED_CASES):
        text = re.sub(r"NN\((.*?)\)", r"NN(\1, bias, act = relu)", (case / "model.pkm").read_text())
        model = pkdsl.parse(text.replace("$ESTIMATION", "$ESTIMATION OPTIMIZER = ADAM"))
        run = partial(pkdsl.fit, model, case / "data.csv", engine="torch", cov=False)
        clocks = []
        for iterations in (1, 1, 1 + TIMED_ITERATIONS):
            run(maxeval=iterations)
            clocks.append(time.process_time())
        short, long = np.diff(clocks)
        seconds = (long - short) * RECIPE_ITERATIONS / TIMED_ITERATIONS
        yield Figure(f"{case.name}: the recipe", seconds, "{:.0f} s")
        yield Figure(f"{case.name}: over the default", seconds / fitted(case)[1], PLAIN, least=1000)


def hybrid(options: argparse.Namespace) -> Iterator[Figure]:
    """Population fits, against the true formula fitted to the same data"""
    for case in folders(options, "hybrid"):
        (fit, seconds), (formula, *thetas) = fitted(case), TRUE_FORMULAS[case.name]
        text = re.sub(r"NN\(.*?\)", formula, (case / "model.pkm").read_text())
        true = pkdsl.fit(pkdsl.parse("\n$THETA ".join([text, *thetas])), case / "data.csv")
        apart = unless_stopped(case.name, partial(_apart, fit, true, case / "truth.csv"))
        omegas = (fit.parameters.estimate / true.parameters.estimate)[list(fit.model.etas)]
        yield Figure(f"{case.name}: {fit.method}", seconds, SECONDS, 10)
        yield Figure(f"{case.name}: not converged", not fit.converged, "{:.0f}", 0)
        yield Figure(f"{case.name}: typical prediction", apart, PERCENT, 0.03)
        yield Figure(f"{case.name}: farthest omega", abs(omegas - 1).max(), PERCENT, 0.25)


def _apart(fit: pkdsl.Fit, true: pkdsl.Fit, design: Path) -> float:
    ours, theirs = (pkdsl.simulate(model, design, typical=True) for model in (fit, true))
    return distance(ours, theirs.PRED)


def warfarin(options: argparse.Namespace) -> Iterator[Figure]:
    """Real warfarin data: neural absorption against a lag time, with three etas each"""
    case = options.cases / "nlmixr2" / "warfarin_pk"
    text, data = (case / "model.pkm").read_text(), case / "data.csv"
    lagged = (f"{text}\n$DOSE depot LAG = TLAG\n$THETA TLAG = (0, {lag})" for lag in (0.3, 0.8))
    best = min((pkdsl.fit(pkdsl.parse(model), data) for model in lagged), key=lambda fit: fit.ofv)
    neural = text.replace("-KA*depot", "DOSE(depot)*NN(t, neg) - KA*depot")
    fit, seconds = timed_fit(pkdsl.parse(f"{neural}\n$DOSE depot NOBOLUS"), data)
    yield Figure("OFV without a delay", pkdsl.fit(case / "model.pkm", data).ofv, PLAIN)
    yield Figure("OFV with a lag time", best.ofv, PLAIN)
    yield Figure("OFV with a network", fit.ofv, PLAIN, best.ofv + 4)
    held_out = pkdsl.cv({"lag": best, "network": fit}, threads=1).table["held_out"]
    yield Figure("held-out OFV with a lag time", held_out["lag"], PLAIN)
    yield Figure("held-out OFV with a network", held_out["network"], PLAIN, held_out["lag"] + 10)
    yield Figure("its time", seconds, SECONDS)
    yield Figure("not converged", not fit.converged, "{:.0f}", 0)


USUAL = unseen, folds, varied, repeated, tails, speed, recipe, hybrid, warfarin
PARTS = {f.__name__: f for f in (*USUAL, constants)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--cases", type=Path, default=CASES)
    parser.add_argument("--generated", type=int, default=50, help="how many cases to generate")
    options, missed = parser.parse_args(), 0
    for name in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {name}")
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    for name in options.parts or [f.__name__ for f in USUAL]:
        print(PARTS[name].__doc__)
        for figure in PARTS[name](options):
            print(figure, flush=True)
            missed += not figure.is_met
    print(f"{missed} missed" if missed else "Every target is met.")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
