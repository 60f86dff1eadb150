"""Ten truths that the training of networks was not tuned on: `python benchmarks/network_truths.py`.

Their data come from SciPy alone. A band must cover 88% of the truth, and 75% at each input, with a
half-width of at most 4 RMSE. A typical curve at an unseen regimen must be within 4% of its peak and
1.5-fold above 1% of it, with the residual SD within 25%, on each of three data sets.
"""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.special import ndtri

import pkdsl

NOISE, ETA_SD, MOST_SECONDS = 0.1, 0.2, 20
RANDOM = "\n$OMEGA H = 0.05\n$SIGMA E = 0.02"


class Regimen(NamedTuple):
    amount: float
    starts: Sequence[float] = (0.0,)
    duration: float = 0.0

    def rows(self, subject: int, times: np.ndarray, dv: np.ndarray) -> pd.DataFrame:
        rate = self.amount / self.duration if self.duration else 0.0
        evid = 1 if self.amount else 2
        doses = pd.DataFrame({"TIME": self.starts, "AMT": self.amount, "RATE": rate, "EVID": evid})
        samples = pd.DataFrame({"TIME": times, "AMT": 0.0, "RATE": 0.0, "EVID": 0, "DV": dv})
        return pd.concat([doses, samples]).sort_values("TIME", kind="stable").assign(ID=subject)


class System(NamedTuple):
    """Doses go to the first state. `rates` takes the time, the states and `exp(eta)`."""

    rates: Callable
    initial: Sequence[float]
    output: Callable

    def curve(self, regimen: Regimen, times: np.ndarray, eta: float = 0.0) -> np.ndarray:
        starts = np.array(regimen.starts)
        edges = np.unique([0, *starts, *(starts + regimen.duration), times[-1] + 1])
        state, found = np.array(self.initial, float), []
        for begin, end in pairwise(edges):
            inflow = np.zeros(len(state))
            if regimen.duration:
                running = (starts <= begin) & (begin < starts + regimen.duration)
                inflow[0] = running.sum() * regimen.amount / regimen.duration
            else:
                state[0] += regimen.amount * (begin in starts)
            path = solve_ivp(
                lambda t, y, inflow=inflow: inflow + self.rates(t, y, np.exp(eta)),
                (begin, end),
                state,
                t_eval=[*times[(begin <= times) & (times < end)], end],
                rtol=1e-8,
                atol=1e-10,
                max_step=times[-1] / 100,
            ).y
            state = path[:, -1].copy()
            found.append(path[:, :-1])
        return self.output(np.hstack(found))

    def study(self, arms: Sequence[Regimen], times: Sequence[float], seed: int) -> pd.DataFrame:
        random, at = np.random.default_rng(seed), np.array(times, float)
        quantiles = ndtri((np.arange(8) + 0.5) / 8)
        subjects = [(arm, ETA_SD * z) for arm in arms for z in quantiles / quantiles.std()]
        return pd.concat(
            arm.rows(k, at, self.curve(arm, at, eta) * random.lognormal(0, NOISE, len(at)))
            for k, (arm, eta) in enumerate(subjects)
        )


class Curve(NamedTuple):
    model: str
    system: System
    arms: Sequence[Regimen]
    times: Sequence[float]
    unseen: Regimen

    def judge(self) -> tuple[bool, str]:
        at = np.linspace(self.times[0], self.times[-1], 150)[:-1] + 1e-3
        true, figures = self.system.curve(self.unseen, at), []
        for seed in range(3):
            data, began = self.system.study(self.arms, self.times, seed), time.process_time()
            fit = pkdsl.fit(pkdsl.parse(self.model + RANDOM), data, threads=1)
            seconds, design = time.process_time() - began, self.unseen.rows(1, at, np.nan)
            rows = pkdsl.simulate(fit, design, typical=True, extrapolate=True, threads=1)
            found = rows.PRED[rows.EVID == 0].to_numpy()
            error = np.sqrt(np.mean((found - true) ** 2)) / true.max()
            logs = abs(np.log(np.maximum(found, 1e-12) / true))[true > 0.01 * true.max()]
            sd_error = abs(np.sqrt(fit.parameters.estimate["E"]) / NOISE - 1)
            figures.append((error, np.exp(logs.max()), sd_error, seconds, not fit.converged))
        worst = np.max(figures, axis=0)
        text = "error {:.1%}, {:.2f}-fold, SD off by {:.0%}, {:.1f} s, not converged {:.0f}"
        return bool((worst <= (0.04, 1.5, 0.25, MOST_SECONDS, 0)).all()), text.format(*worst)


class Band(NamedTuple):
    """The network is called `G`."""

    model: str
    data: Callable[[int], pd.DataFrame]
    truth: Callable
    inputs: Sequence[float]

    def judge(self) -> tuple[bool, str]:
        true, tables = self.truth(np.array(self.inputs, float)), []
        for seed in range(40):
            fit = pkdsl.fit(pkdsl.parse(self.model + RANDOM), self.data(seed), threads=1)
            tables.append(fit.network("G", self.inputs)[["output", "lower", "upper"]].to_numpy())
        output, lower, upper = np.transpose(tables, (2, 0, 1))
        covered = ((lower <= true) & (true <= upper)).mean(axis=0)
        width = np.nanmean(upper - lower) / 2 / np.sqrt(np.mean((output - true) ** 2))
        text = f"coverage {covered.mean():.0%}, worst {covered.min():.0%}, half-width {width:.1f}"
        return bool(covered.mean() >= 0.88 and covered.min() >= 0.75 and width <= 4), text


def steep(c: np.ndarray) -> np.ndarray:
    return 1.2 * c**4 / (5**4 + c**4)


def inhibited(c: np.ndarray) -> np.ndarray:
    return 6 * c / (2 + c + c**2 / 15)


def by_age(age: np.ndarray) -> np.ndarray:
    """Highest in young adults, and zero at the median age of 41."""
    return 0.25 * (np.log(41 / 25) ** 2 - np.log(age / 25) ** 2)


def ages(seed: int) -> pd.DataFrame:
    random, age = np.random.default_rng(seed), np.linspace(2, 80, 79)
    logs = (by_age(age) + random.normal(0, ETA_SD, 79)).repeat(3) + random.normal(0, NOISE, 237)
    return pd.DataFrame({"ID": np.arange(79).repeat(3), "AGE": age.repeat(3), "DV": np.exp(logs)})


def weibull(t: float) -> float:
    late = max(t - 0.8, 0) / 2
    return 1.25 * late**1.5 * np.exp(-(late**2.5))


def three_compartments(t: float, y: np.ndarray, h: float) -> list[float]:
    fast, slow = 1.0 * y[0] - 0.8 * y[1], 0.15 * y[0] - 0.06 * y[2]
    return [-0.3 * y[0] - fast - slow, fast, slow]


DAY = [0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 20, 24]
THREE = [Regimen(dose) for dose in (30, 120, 400)]
STEEP = System(lambda t, y, h: [-0.2 * h * y[0]], [0], lambda y: 10 * np.exp(steep(y[0] / 20)))
INHIBITED = System(lambda t, y, h: [-h * inhibited(y[0] / 10)], [0], lambda y: y[0] / 10)
DAILY = np.arange(10) * 24.0

TRUTHS: dict[str, Band | Curve] = {
    "steep effect": Band(
        "$COMPARTMENTS A\n$THETA B = (0, 8)\n$DES DADT(A) = -0.2*EXP(H)*A\n"
        "$ERROR G = NN(A/20)\nLOG(Y) = LOG(B) + G + E",
        lambda seed: STEEP.study(THREE, DAY[::2], seed),
        steep,
        [1, 2, 3.5, 5, 7, 10, 18],
    ),
    "substrate inhibition": Band(
        "$COMPARTMENTS A\n$THETA V = (0, 8)\n$DES G = NN(A/V)\nDADT(A) = -G*EXP(H)\n"
        "$ERROR LOG(Y) = LOG(A/V) + E",
        lambda seed: INHIBITED.study(THREE[:2] + [Regimen(200)], [1, 4, 10, 20, 32], seed),
        inhibited,
        [0.5, 1, 2, 4, 8, 12, 18],
    ),
    "age": Band(
        "$INPUT AGE\n$THETA B = 0.1\n$ERROR G = NN(AGE)\nLOG(Y) = B + G + H + E",
        ages,
        by_age,
        [3, 6, 12, 25, 55, 70, 78],
    ),
    "autoinduction": Curve(
        "$COMPARTMENTS A\n$THETA K = (0, 0.03), V = (0, 15)\n"
        "$DES DADT(A) = -K*EXP(NN(T) + H)*A\n$ERROR LOG(Y) = LOG(A/V) + E",
        System(
            lambda t, y, h: [-0.02 * h * (1 + 3 / (1 + np.exp((100 - t) / 15))) * y[0]],
            [0],
            lambda y: y[0] / 20,
        ),
        [Regimen(dose, DAILY) for dose in (50, 200)],
        [1, 23, 47, 50, 71, 95, 98, 119, 143, 167, 170, 191, 218, 239],
        Regimen(60, np.arange(20) * 12.0),
    ),
    "circadian production": Curve(
        "$COMPARTMENTS A, R\n$THETA K = (0, 0.3), R0 = (0, 8)\n$PK A_0(R) = R0\n"
        "$DES DADT(A) = -0.2*EXP(H)*A\nDADT(R) = EXP(NN(MOD(T, 24), bias) + NN(A)) - K*R\n"
        "$ERROR LOG(Y) = LOG(R) + E",
        System(
            lambda t, y, h: [
                -0.2 * h * y[0],
                3 * np.exp(np.cos((t - 7) * np.pi / 12)) / (1 + y[0] / 25) - 0.5 * y[1],
            ],
            [0, 5],
            lambda y: y[1],
        ),
        [Regimen(dose) for dose in (0, 40, 200)],
        [0.5, *range(2, 48, 3)],
        Regimen(90),
    ),
    "late Weibull absorption": Curve(
        "$COMPARTMENTS A\n$DOSE A NOBOLUS\n$THETA K = (0, 0.1), V = (0, 15)\n"
        "$DES DADT(A) = DOSE(A)*NN(t, neg) - K*EXP(H)*A\n$ERROR LOG(Y) = LOG(A/V) + E",
        System(
            lambda t, y, h: [0, y[0] * weibull(t) - 0.15 * h * y[1]], [0, 0], lambda y: y[1] / 20
        ),
        THREE[:2],
        [1.2, 1.6, 2, 2.5, 3, 4, 5, 6, 8, 12, 16, 24],
        Regimen(70),
    ),
    "bacteria": Curve(
        "$COMPARTMENTS A, N\n$THETA N0 = (0, 15)\n$PK A_0(N) = N0\n"
        "$DES DADT(A) = -0.25*A\nDADT(N) = NN(N)*EXP(H) - NN(A)*N\n$ERROR LOG(Y) = LOG(N) + E",
        System(
            lambda t, y, h: [
                -0.25 * y[0],
                (0.3 * h * (1 - y[1] / 500) - 0.8 * y[0] ** 2 / (400 + y[0] ** 2)) * y[1],
            ],
            [0, 20],
            lambda y: y[1],
        ),
        [Regimen(dose) for dose in (0, 25, 60, 150)],
        [0.5, 2, 4, 6, 9, 12, 16, 20, 25, 32],
        Regimen(90),
    ),
    "delayed effect": Curve(
        "$COMPARTMENTS A, SITE\n$THETA B = (0, 15)\n"
        "$DES DADT(A) = -0.3*EXP(H)*A\nDADT(SITE) = NN(A, SITE)\n"
        "$ERROR LOG(Y) = LOG(B + NN(SITE)) + E",
        System(
            lambda t, y, h: [-0.3 * h * y[0], 0.2 * (y[0] - y[1])],
            [0, 0],
            lambda y: 20 + 100 * y[1] ** 2 / (900 + y[1] ** 2),
        ),
        THREE,
        DAY,
        Regimen(200),
    ),
    "saturable absorption": Curve(
        "$COMPARTMENTS gut, A\n$THETA K = (0, 0.1), V = (0, 15)\n"
        "$DES IN = NN(gut)\nDADT(gut) = -IN\nDADT(A) = IN - K*EXP(H)*A\n"
        "$ERROR LOG(Y) = LOG(A/V) + E",
        System(
            lambda t, y, h: np.array([-1, 1]) * 50 * y[0] / (25 + y[0]) - [0, 0.15 * h * y[1]],
            [0, 0],
            lambda y: y[1] / 20,
        ),
        THREE,
        DAY,
        Regimen(250),
    ),
    "three compartments": Curve(
        "$COMPARTMENTS A\n$THETA V = (0, 8)\n"
        "$DES DADT(A) = -NN(A) - DOSE(A)*NN(t, neg)\n$ERROR LOG(Y) = LOG(A/V) + H + E",
        System(three_compartments, [0, 0, 0], lambda y: y[0] / 10),
        [Regimen(dose, duration=0.5) for dose in (30, 200)],
        DAY,
        Regimen(150, duration=3),
    ),
}


def main(names: list[str]) -> int:
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    verdicts = []
    for name in names or TRUTHS:
        try:
            is_met, text = TRUTHS[name].judge()
        except pkdsl.PkdslError as error:
            is_met, text = False, str(error).splitlines()[0]
        verdicts.append(is_met)
        print(f"{'met   ' if is_met else 'MISSED'} {name}: {text}", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)}")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
