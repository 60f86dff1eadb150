"""Writes the library's simulated data sets: `python models/simulate_data.py [NAME ...]`.

Each study below gives the true values, which differ from its model's initial ones, and the design.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pkdsl

LIBRARY = Path(__file__).parent
SEED = 1
ORDER = ("ID", "TIME", "EVID", "AMT", "DUR", "ADDL", "II", "DVID", "DV", "CENS")


class Study(NamedTuple):
    truth: dict[str, float]
    design: pd.DataFrame
    draw: Callable[[Path, "Study"], pd.DataFrame]


def design(
    subjects: int, doses: Sequence[float], times: Sequence[float], endpoints: int = 1, **dosing: Any
) -> pd.DataFrame:
    """The subjects take the doses in turn, at time 0. A sample at time 0 comes before its dose."""
    samples = [
        {"TIME": time, "EVID": 0} | ({"DVID": k + 1} if endpoints > 1 else {})
        for time in times
        for k in range(endpoints)
    ]
    rows = []
    for number in range(subjects):
        amount = doses[number % len(doses)]
        dose = {"TIME": 0, "EVID": 1, "AMT": amount, **dosing} if amount else {"TIME": 0, "EVID": 2}
        rows += [{"ID": number + 1} | row for row in (*samples, dose)]
    return pd.DataFrame(rows).sort_values(["ID", "TIME"], kind="stable", ignore_index=True)


def with_weights(rows: pd.DataFrame) -> pd.DataFrame:
    weights = np.random.default_rng(SEED).lognormal(np.log(72), 0.2, rows.ID.max()).round()
    return rows.assign(WT=weights[rows.ID - 1])


def with_baseline(rows: pd.DataFrame) -> pd.DataFrame:
    """Before the dose there is a second endpoint to measure, but no drug."""
    return rows[(rows.TIME > 0) | (rows.DVID != 1)]


def in_periods(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    periods = (rows.assign(OCC=k + 1, EVID=4 * rows.EVID) for k in range(count))
    return pd.concat(periods).sort_values("ID", kind="stable")


def on_daily_doses(rows: pd.DataFrame) -> pd.DataFrame:
    samples = rows.assign(DAILY=rows.groupby("ID").AMT.transform("max").fillna(0))
    return samples[samples.EVID == 0].drop(columns=["EVID", "AMT"])


def measured(model: Path, study: Study) -> pd.DataFrame:
    rows = pkdsl.simulate(model, study.design, set=study.truth, seed=SEED)
    return rows[[*study.design, "DV"]]


def by_exposure(subjects: int) -> pd.DataFrame:
    doses = np.resize([0, 50, 100, 200], subjects)
    clearances = np.random.default_rng(SEED).lognormal(np.log(5), 0.3, subjects)
    return pd.DataFrame({"ID": 1 + np.arange(subjects), "DOSE": doses, "AUC": doses / clearances})


def tumour_design(subjects: int) -> pd.DataFrame:
    """Scans every 8 weeks, and two years of follow-up for survival."""
    rows = on_daily_doses(design(subjects, (0, 50, 100), (0, 8, 16, 24, 32, 48, 64, 104), 2))
    return rows[(rows.DVID == 2) == (rows.TIME == 104)]


def censored(model: Path, study: Study, limit: float = 0.2) -> pd.DataFrame:
    rows = measured(model, study)
    return rows.assign(CENS=(limit > rows.DV).astype(int), DV=rows.DV.clip(lower=limit))


def events(model: Path, study: Study) -> pd.DataFrame:
    """The event comes when survival falls to a uniform draw."""
    rows = pkdsl.simulate(model, study.design, set=study.truth, typical=True)
    random, kept = np.random.default_rng(SEED), []
    for _, subject in rows.groupby("ID", sort=False):
        time = np.interp(-random.uniform(), -subject.SURVIVAL, subject.TIME)
        last = {"ID": subject.ID.iloc[0], "TIME": max(time, 0.1), "EVID": 0}
        kept += [subject.iloc[0][[*study.design]].to_dict(), last]
        last["DV"] = int(time < subject.TIME.max())
    return pd.DataFrame(kept)


def study(truth: str, rows: pd.DataFrame, draw: Callable = measured) -> Study:
    values = {name: float(value) for name, value in (item.split("=") for item in truth.split())}
    return Study(values, rows, draw)


ORAL = (0.5, 1, 2, 4, 8, 12, 24)
TMDD = "TVCL=0.2 TVV=3 TVR0=5 KDEG=2 KINT=0.3 ETA_CL=0.09 ETA_V=0.04 ETA_R0=0.09"
TMDD += " ERR_DRUG=0.02 ERR_TARGET=0.02"
TMDD_DESIGN = with_baseline(design(30, (100, 300, 1000), (0, 0.1, 0.5, 1, 3, 7, 14, 21, 28), 2))
TURNOVER = "TVBASE=100 TVKOUT=0.3 ETA_BASE=0.03 ETA_KOUT=0.09 PROP=0.0025"
INHIBITION = f"{TURNOVER} IMAX=0.8 TVIC50=1 ETA_IC50=0.16"
STIMULATION = f"{TURNOVER} SMAX=3 TVSC50=1 ETA_SC50=0.16"
TURNOVER_DESIGN = design(36, (30, 150, 750), (0, 1, 2, 4, 8, 12, 18, 24, 32, 48))

STUDIES = {
    "one_compartment": study(
        "TVKA=1.4 TVCL=4 TVV=50 ETA_KA=0.25 ETA_CL=0.09 ETA_V=0.06 ETA_V,ETA_CL=0.03 PROP=0.0225",
        with_weights(design(40, (200,), (0.5, 1, 2, 4, 11.5, 47.5, 50, 60, 72), ADDL=4, II=12)),
    ),
    "two_compartment": study(
        "TVCL=5 TVV1=20 Q=8 TVV2=60 ETA_CL=0.09 ETA_V1=0.06 ETA_V2=0.09 ERR=0.0225",
        design(36, (500,), (0.5, 1, 1.5, 2, 3, 5, 8, 12, 24, 48), DUR=1),
    ),
    "three_compartment": study(
        "TVCL=1.8 TVV1=8 Q2=1.2 V2=25 Q3=0.8 TVV3=200"
        " ETA_CL=0.06 ETA_V1=0.09 ETA_V3=0.09 PROP=0.01",
        design(30, (150,), (1, 2, 4, 8, 15, 30, 60, 90, 150, 240, 420, 720)),
    ),
    "saturable": study(
        "TVVMAX=20 KM=4 TVV=30 ETA_VMAX=0.09 ETA_V=0.06 PROP=0.01 ADD=0.0025",
        design(36, (100, 300, 600), (0.5, 2, 4, 8, 12, 18, 24, 36)),
    ),
    "transit_absorption": study(
        "TVMTT=1.5 N=4 KA=0.8 TVCL=5 TVV=40"
        " ETA_MTT=0.09 ETA_CL=0.09 ETA_V=0.06 PROP=0.01 ADD=0.0004",
        design(36, (200,), (0.5, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 12, 24)),
    ),
    "zero_order_absorption": study(
        "TVD=3 KA=0.8 TVCL=5 TVV=40 ETA_D=0.06 ETA_CL=0.09 ETA_V=0.06 PROP=0.01",
        design(36, (200,), (0.5, 1, 2, 3, 4, 5, 6, 8, 12, 24)),
    ),
    "parent_metabolite": study(
        "KA=1.3 TVCL=10 TVV=80 TVCLM=5 VM=40 ETA_CL=0.09 ETA_V=0.06 ETA_CLM=0.09"
        " PROP_P=0.0225 PROP_M=0.0144",
        design(30, (500,), (*ORAL, 36), 2),
    ),
    "tmdd_full": study(f"{TMDD} KD=1", TMDD_DESIGN),
    "tmdd_qss": study(f"{TMDD} KSS=1", TMDD_DESIGN),
    "turnover_inhibit_production": study(INHIBITION, TURNOVER_DESIGN),
    "turnover_inhibit_loss": study(INHIBITION, TURNOVER_DESIGN),
    "turnover_stimulate_production": study(STIMULATION, TURNOVER_DESIGN),
    "turnover_stimulate_loss": study(STIMULATION, TURNOVER_DESIGN),
    "effect_compartment": study(
        "TVCL=10 TVV=30 TVKE0=0.7 E0=20 EMAX=80 TVEC50=2 HILL=2 ETA_CL=0.06 ETA_V=0.06"
        " ETA_KE0=0.12 ETA_EC50=0.09 PROP=0.01 ADD=9",
        with_baseline(design(30, (100, 200, 400), (0, 0.25, 0.5, 1, 2, 4, 6, 8, 12), 2)),
    ),
    "myelosuppression": study(
        "TVBASE=5 TVMTT=5 GAMMA=0.17 TVSLOPE=1"
        " ETA_BASE=0.09 ETA_MTT=0.03 ETA_SLOPE=0.09 ERR=0.0225",
        design(36, (75, 100, 150), (0, 4, 7, 9, 11, 14, 17, 21, 28), DUR=0.125),
    ),
    "tumour_growth": study(
        "TVBASE=50 TVKG=0.012 TVKD=0.06 LAMBDA=0.07"
        " ETA_BASE=0.12 ETA_KG=0.09 ETA_KD=0.16 PROP=0.0064",
        on_daily_doses(design(60, (0, 100, 200), (0, 6, 12, 18, 24, 36, 48))),
    ),
    "time_to_event": study(
        "H0=0.004 SHAPE=0.006 BETA=-0.08",
        design(450, (0, 70, 210), range(1, 181), ADDL=6, II=28),
        events,
    ),
    "between_occasion": study(
        "KA=1.4 TVCL=4 TVV=50 ETA_CL=0.09 ETA_V=0.06 IOV_F=0.04 PROP=0.0225",
        in_periods(design(30, (200,), (0.5, 2, 6, 12, 24)), 3),
    ),
    "censored": study(
        "KA=1.4 TVCL=8 TVV=40 ETA_CL=0.09 ETA_V=0.06 ERR=0.0225",
        design(40, (100,), (*ORAL[:-1], 16, 24)),
        censored,
    ),
    "logistic_response": study("BASE=-1.5 SLOPE=0.08", by_exposure(400).round(1)),
    "ordinal_score": study(
        "CUT1=-4 STEP2=2 STEP3=2 PLACEBO=1.5 SLOPE=0.3 ETA=1.5",
        design(120, (0, 100, 300), (0, 0.5, 1, 2, 4, 6, 8)),
    ),
    "seizure_counts": study(
        "TVBASE=6 SLOPE=0.008 SIZE=3 ETA=0.5",
        on_daily_doses(design(120, (0, 50, 100), (0, 4, 8, 12, 16, 20))),
    ),
    "markov_score": study(
        "CUT1=2 STEP=2.5 AFTER1=2 AFTER2=4 SLOPE=0.01",
        on_daily_doses(design(120, (0, 50, 100), range(1, 13))),
    ),
    "repeated_events": study(
        "TVRATE=0.05 TVC50=2 ETA=0.5", design(150, (0, 100, 300), (168,), ADDL=11, II=14)
    ),
    "tumour_survival": study(
        "TVSIZE=60 TVGROWTH=0.015 KILL=0.0002 SCALE=120 SHAPE=1.4 POWER=1"
        " ETA_SIZE=0.16 ETA_GROWTH=0.16 ERR=0.01",
        tumour_design(150),
    ),
}


def data_text(name: str) -> str:
    return as_text(STUDIES[name].draw(LIBRARY / name / "model.pkm", STUDIES[name]))


def as_text(rows: pd.DataFrame) -> str:
    """A data file, with four significant digits."""
    columns = [*(c for c in ORDER if c in rows), *(c for c in rows if c not in ORDER)]
    return rows[columns].to_csv(index=False, float_format="%.4g", na_rep=".", lineterminator="\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        (LIBRARY / name / "data.csv").write_text(data_text(name), encoding="utf-8")
