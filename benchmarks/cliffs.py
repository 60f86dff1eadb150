"""Where ordinary work could fall off the fast path: `python benchmarks/cliffs.py [WORD [CASES]]`.

`transits` fits chains of transit compartments to the moxonidine study, whose doses are at steady
state. Times are the processor's, for a warm fit on one thread. `first` times the first fit after
installing, as a whole command with empty caches. The default is both.
"""

import logging
import sys
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
from measuring import CASES, print_header, print_machine, print_row, run_pkdsl

import pkdsl
from pkdsl.engines.contract import Job, open_engine
from pkdsl.inputs.arguments import read_pair
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.stages.program import MEAN, VARIANCE

TRANSIT = """$COMPARTMENTS {names}
$THETA TVCL = (0, 29), TVV = (0, 120), TVMAT = (0, 0.5), TVMDT = (0, 0.25){thetas}
$OMEGA BLOCK
  E_CL = 0.1
  E_V = 0.05, 0.1
$OMEGA E_MAT = 0.3, E_MDT = 0.09
$SIGMA PROP = 0.07
$PK
  KA = 1/(TVMAT*EXP(E_MAT))
  KTR = {count}/(TVMDT*EXP(E_MDT))
  CL = TVCL*EXP(E_CL)
  V = TVV*EXP(E_V)
$DES
  {rates}
$ERROR Y = central/V*(1 + PROP)
"""


def transit(count: int, peripheral: bool) -> str:
    names = [*(f"t{k}" for k in range(count)), "depot", "central"]
    flows = ["0", *(f"KTR*{name}" for name in names[:-2]), "KA*depot", "CL*central/V"]
    rates = [f"DADT({name}) = {flows[k]} - {flows[k + 1]}" for k, name in enumerate(names)]
    if peripheral:
        names.append("periph")
        rates[-1] += " - Q*(central/V - periph/VP)\n  DADT(periph) = Q*(central/V - periph/VP)"
    thetas = ", Q = (0, 5), VP = (0, 30)" * peripheral
    return TRANSIT.format(
        names=", ".join(names), thetas=thetas, count=count, rates="\n  ".join(rates)
    )


def least_seconds(function, runs: int) -> float:
    """After a first call that compiles."""
    marks = [process_time() for _ in range(runs + 1) if function() is not None]
    return min(np.diff(marks))


def time_transit(text: str, data: Path) -> tuple[float, float]:
    """One solution of the study with second derivatives, and a whole fit."""
    model, study, _ = read_pair(pkdsl.parse(text), data)
    job = Job(model, study, [MEAN, VARIANCE], study.observed, derivatives=True)
    engine, subjects = open_engine("native", job), np.arange(len(study.ids))
    etas = 0.3 * np.random.default_rng(1).standard_normal((len(subjects), job.etas.size))
    task = subjects, parameter_vector(model), etas, 2, np.arange(len(model.thetas))
    return (
        least_seconds(lambda: engine.solve(*task), 20),
        least_seconds(lambda: pkdsl.fit(model, data, threads=1), 1),
    )


def time_transits(data: Path) -> None:
    print_header("Transit compartments", "A solution, ms", "Ratio", "A fit, s", "Ratio")
    first = None
    for count, peripheral in ((1, False), (5, False), (12, False), (1, True), (4, True)):
        solution, fit = time_transit(transit(count, peripheral), data)
        first = first or (solution, fit)
        name = f"{count}{', with a peripheral one' * peripheral}"
        figures = 1000 * solution, solution / first[0], fit, fit / first[1]
        print_row([name, *(f"{figure:.2f}" for figure in figures)])


def time_first_fits(cases: Path) -> None:
    print_header("The first fit", "Whole command, s")
    for name, kind in (("theo", "a closed form"), ("mm2", "a differential equation")):
        inputs = (cases / "nlmixr2" / name / file for file in ("model.pkm", "data.csv"))
        with tempfile.TemporaryDirectory() as empty:
            caches = {"NUMBA_CACHE_DIR": empty, "PKDSL_CACHE": empty}
            child = run_pkdsl("fit", *inputs, "--out", Path(empty) / "fit", **caches)
        print_row([f"{name}, {kind}", f"{child.seconds:.1f}"])


if __name__ == "__main__":
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    print_machine()
    word, cases = (*sys.argv[1:], "both")[0], Path((*sys.argv[2:], CASES)[0])
    if word != "first":
        time_transits(cases / "search" / "moxonidine" / "data.csv")
    if word != "transits":
        time_first_fits(cases)
