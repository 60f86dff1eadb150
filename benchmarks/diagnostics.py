"""Whether the diagnostics tell the truth, and how fast they are.

    python benchmarks/diagnostics.py calibration [STUDIES]
    python benchmarks/diagnostics.py outliers [STUDIES]
    python benchmarks/diagnostics.py speed
    python benchmarks/diagnostics.py pictures      (writes docs/images/)

Everything comes from the model library.
"""

import logging
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pkdsl
from pkdsl.drawing import style
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.diagnostics.outliers import outlying
from pkdsl.results.diagnostics.predictive import predictive_check
from pkdsl.results.diagnostics.trends import trends

ROOT = Path(__file__).resolve().parents[1]
CALIBRATED = (
    "theophylline",
    "one_compartment",
    "two_compartment",
    "effect_compartment",
    "between_occasion",
    "censored",
)
RUNS = 3

ONE_COMPARTMENT = """
$COMPARTMENTS central
$THETA
  TVCL = (0, 5)
  TVV = (0, 50)
$OMEGA
  ETA_CL = 0.1
  ETA_V = 0.1
$SIGMA ERR = 0.1
$PK
  CL = TVCL * EXP(ETA_CL)
  V = TVV * EXP(ETA_V)
$DES DADT(central) = -CL / V * central
$ERROR LOG(Y) = LOG(central / V) + ERR
"""


def library_fit(name):
    return pkdsl.fit(ROOT / "models" / name / "model.pkm", ROOT / "models" / name / "data.csv")


def simulated(fit, seed, subjects=None):
    """A new study from the fit, on its design and with its limit of quantification."""
    design = fit.study.table()
    if subjects:
        blocks = [block for _, block in design.groupby("ID", sort=False)]
        copies = (blocks[k % len(blocks)].assign(ID=k + 1) for k in range(subjects))
        design = pd.concat(copies, ignore_index=True)
    plain = design.drop(columns="CENS", errors="ignore")
    dv = pkdsl.simulate(fit.model, plain, seed=seed)["DV"].where(design["DV"].notna())
    if "CENS" not in design:
        return design.assign(DV=dv)
    limit = design["DV"][design["CENS"] == 1].max()
    return design.assign(DV=dv.clip(lower=limit), CENS=(dv < limit).astype(int))


def is_flagged(fit):
    samples = measurements_of(fit)
    return bool(trends(samples, pkdsl.npde(fit).to_numpy()[samples.rows]))


def figures_of(truth, number):
    """Of one study: the NPDE and the VPC at the true values, and the flag after a new fit."""
    data = simulated(truth, 1000 + number)
    known = pkdsl.fit(truth.model, data, maxeval=0, seed=number)
    samples = measurements_of(known)
    npde = pkdsl.npde(known).to_numpy()[samples.rows]
    neighbours = np.diff(samples.subjects) == 0
    figures = {
        "NPDE mean": npde.mean(),
        "NPDE variance": np.mean(npde**2),
        "correlation of neighbours": np.mean((npde[1:] * npde[:-1])[neighbours]),
    }
    for name, corrected in ("VPC coverage", False), ("corrected", True):
        table = predictive_check(known, corrected=corrected).table.dropna()
        figures[name] = table["observed"].between(table["lower"], table["upper"]).mean()
    figures["flagged, true values"] = is_flagged(known)
    return figures | {"flagged, refitted": is_flagged(pkdsl.fit(truth.model, data, cov=False))}


def calibration(studies="100"):
    numbers = range(int(studies))
    print(f"Means over {studies} simulated studies, with their standard errors")
    for name in CALIBRATED:
        truth = library_fit(name)
        found = pd.DataFrame([figures_of(truth, number) for number in numbers]).astype(float)
        print(name, flush=True)
        for column, values in found.items():
            print(f"  {column:26} {values.mean():6.3f} ({values.sem():.3f})", flush=True)
    truth, wrong = library_fit("two_compartment"), pkdsl.parse(ONE_COMPARTMENT)
    fits = (pkdsl.fit(wrong, simulated(truth, number), cov=False) for number in numbers)
    print(f"One compartment on two-compartment data: {sum(map(is_flagged, fits))} flagged")


def outlier_flags(truth, number):
    """Of one study: whether a fit flags anything, and finds a slipped decimal point in a DV."""
    data = simulated(truth, 1000 + number)
    rows, _, subjects = outlying(pkdsl.fit(truth.model, data, cov=False))
    high = np.flatnonzero(data["DV"] > data["DV"].median())
    row = np.random.default_rng(number).choice(high)
    data.loc[row, "DV"] *= 10
    found = outlying(pkdsl.fit(truth.model, data, cov=False)).rows
    return {"a row": len(rows) > 0, "a subject": len(subjects) > 0, "the slip": row in found}


def outliers(studies="20"):
    print(f"Of {studies} simulated studies, those in which the report names")
    for name in CALIBRATED:
        truth = library_fit(name)
        found = pd.DataFrame([outlier_flags(truth, number) for number in range(int(studies))])
        print(f"  {name:20} {found.sum().to_dict()}", flush=True)


def cpu_seconds(*arguments):
    """Of the whole command, from a cold start of Python: the median of the runs after a first."""
    seconds = []
    for _ in range(1 + RUNS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "pkdsl", *map(str, arguments), "--force"]
        subprocess.run(command, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return statistics.median(seconds[1:])


def speed():
    cases = [("one_compartment", 100), ("saturable", 100), ("effect_compartment", 100)]
    for name, subjects in (*cases, ("saturable", 1000)):
        truth = library_fit(name)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "fit"
            fit = pkdsl.fit(truth.model, simulated(truth, 1, subjects), out=folder)
            vpc = cpu_seconds("vpc", folder, "--out", folder / "vpc.png", "--replicates", 1000)
            report = cpu_seconds("report", folder)
            size = (folder / "report.html").stat().st_size / 1e6
        print(
            f"{name}, {subjects} subjects, {fit.result['observations']} observations:"
            f" vpc {vpc:.1f} s, report {report:.1f} s and {size:.1f} MB",
            flush=True,
        )


def pictures():
    folder = ROOT / "docs" / "images"
    folder.mkdir(exist_ok=True)
    style.save(pkdsl.plots.vpc(library_fit("censored")), folder / "vpc.png")
    profiles = pkdsl.plots.individuals(library_fit("theophylline"), subjects=range(1, 9))
    style.save(profiles, folder / "individuals.png")


if __name__ == "__main__":
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    parts = {part.__name__: part for part in (calibration, outliers, speed, pictures)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
