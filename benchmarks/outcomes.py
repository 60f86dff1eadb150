"""Whether each family's fits and checks tell the truth, and how fast events are simulated.

python benchmarks/outcomes.py coverage [STUDIES]
python benchmarks/outcomes.py speed
"""

import logging
import sys
import time

import numpy as np
import pandas as pd

import pkdsl
from pkdsl.results.diagnostics.predictive import predictive_check

WEIBULL = "EVENT(B/20*(T/20)**(B - 1)*EXP(A*ARM){})"
FAMILIES = {
    "BERNOULLI": "BERNOULLI(EXPIT(A*ARM + B - 2 + ETA))",
    "BINOMIAL": "BINOMIAL(8, EXPIT(A*ARM + B - 2))",
    "POISSON": "POISSON(B*EXP(A*ARM + ETA))",
    "NEGBINOMIAL": "NEGBINOMIAL(3*EXP(A*ARM), B)",
    "CATEGORICAL": "CATEGORICAL(1/(1 + B + EXP(A*ARM)), B/(1 + B + EXP(A*ARM)),"
    " EXP(A*ARM)/(1 + B + EXP(A*ARM)))",
    "ORDINAL": "ORDINAL(A*ARM, -0.5, B)",
    "STUDENT": "STUDENT(4, A*ARM, B)",
    "BETA": "BETA(EXPIT(A*ARM), 5*B)",
    "Markov": "BERNOULLI(EXPIT(A*ARM + B*PREVIOUS(DV, 0) - 1))",
    "EVENT": WEIBULL.format(""),
    "EVENT, repeated": WEIBULL.format(", repeated"),
}
WRONG = {"NEGBINOMIAL": "POISSON(B*EXP(A*ARM))", "EVENT": "EVENT(B/30*EXP(A*ARM))"}
"""Models that lack the overdispersion, or the hazard's shape."""
CHECKED = 10
"""So many of the studies get a predictive check."""

DRUG = """
$COMPARTMENTS central
$THETA CL = 1.5, V = 10, BASE = 0.01, C50 = 4
$OMEGA ETA = 0.09
$DES
  C = central / V
  DADT(central) = -CL*EXP(ETA)*C
$ERROR
  Y ~ EVENT(BASE / (1 + C/C50))
"""


def model_of(call):
    etas = "$OMEGA ETA = 0.5" * ("ETA)" in call)
    return pkdsl.parse(f"$INPUT ARM\n$THETA A = 0.7, B = (0, 1.8)\n{etas}\n$ERROR\nY ~ {call}")


def design_of(call):
    times = [30] if call.startswith("EVENT") else [1, 2, 3, 4]
    subjects = np.arange(100).repeat(len(times))
    return pd.DataFrame({"ID": subjects + 1, "TIME": np.tile(times, 100), "ARM": subjects % 2})


def share_inside(fit):
    table = predictive_check(fit, replicates=200).table
    return table.observed.between(table.lower, table.upper).mean()


def coverage(studies=200):
    print(f"{'':16} {'95% intervals cover':28} In the band: true model, wrong model")
    for name, call in FAMILIES.items():
        model, truth = model_of(call), pd.Series({"A": 0.7, "B": 1.8, "ETA": 0.5})
        rows = pkdsl.simulate(model, design_of(call), replicates=int(studies), seed=1)
        covered, calm, wrong = [], [], []
        for number, study in rows[["REP", "ID", "TIME", "ARM", "DV"]].groupby("REP"):
            found = pkdsl.fit(model, study).parameters
            covered.append(truth[found.index].between(found.lower, found.upper))
            if number <= CHECKED:
                calm.append(share_inside(pkdsl.fit(model, study, maxeval=0, cov=False)))
            if number <= CHECKED and name in WRONG:
                wrong.append(share_inside(pkdsl.fit(model_of(WRONG[name]), study)))
        shares = "  ".join(f"{n} {share:.0%}" for n, share in pd.DataFrame(covered).mean().items())
        checks = ", ".join(f"{np.mean(shares):.0%}" for shares in (calm, wrong) if shares)
        print(f"{name:16} {shares:28} {checks}", flush=True)


def speed():
    """500 subjects on a dose every two weeks, for 24 weeks."""
    model = pkdsl.parse(DRUG)
    one = {"TIME": [0, 168], "AMT": [100, 0], "ADDL": [11, 0], "II": [14, 0]}
    design = pd.DataFrame({"ID": np.arange(500).repeat(2)} | {k: v * 500 for k, v in one.items()})
    pkdsl.simulate(model, design, seed=1)
    wall, processor = time.perf_counter(), time.process_time()
    rows = pkdsl.simulate(model, design, replicates=1000, seed=1)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(f"1,000 replicates, {rows.DV.sum():,.0f} events: {wall:.1f} s, {processor:.1f} s of CPU")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    {"coverage": coverage, "speed": speed}[sys.argv[1]](*sys.argv[2:])
