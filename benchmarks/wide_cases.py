"""Studies of many shapes and sizes, each a model's text and a design to simulate its data from."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

Case = tuple[str, pd.DataFrame]

SATURABLE = """$COMPARTMENTS depot, central, periph
$THETA
  TVKA = (0, 1.1)
  TVVM = (0, 30)
  KM = (0, 3)
  TVV = (0, 20)
  Q = (0, 5)
  TVVP = (0, 50)
$OMEGA
  E_KA = 0.2
  E_VM = 0.08
  E_V = 0.06
  E_VP = 0.1
$SIGMA
  PROP = 0.015
  ADD = 0.002
$PK
  KA = TVKA*EXP(E_KA)
  VM = TVVM*EXP(E_VM)
  V = TVV*EXP(E_V)
  VP = TVVP*EXP(E_VP)
$DES
  C = central/V
  DADT(depot) = -KA*depot
  DADT(central) = KA*depot - VM*C/(KM + C) - Q*(C - periph/VP)
  DADT(periph) = Q*(C - periph/VP)
$ERROR Y = C*(1 + PROP) + ADD
"""
LINEAR = SATURABLE.replace("VM*C/(KM + C)", "VM*C/5").replace("  KM = (0, 3)\n", "")
TIMES = np.array([0.3, 0.7, 1.2, 2, 3, 5, 8, 12, 18, 24])


def design(subjects: int, times: np.ndarray = TIMES, **dosing: float) -> pd.DataFrame:
    """Three dose levels, with each subject's samples a little off the nominal times."""
    random, size = np.random.default_rng(1), len(times) + 1
    gaps = np.diff(times, prepend=0)
    taken = times - 0.1 * np.minimum(gaps, 2) * random.random((subjects, len(times)))
    is_dose = np.tile(np.arange(size) == 0, subjects)
    ids = np.arange(subjects).repeat(size)
    columns = {"ID": ids + 1, "TIME": np.column_stack([np.zeros(subjects), taken]).ravel()}
    columns["AMT"] = is_dose * 50.0 * 2 ** (ids % 3)
    return pd.DataFrame(columns | {name: is_dose * value for name, value in dosing.items()})


def subjects(count: int) -> Case:
    return SATURABLE, design(count)


def observations(count: int) -> Case:
    return SATURABLE, design(50, np.linspace(0, 24, count + 1)[1:])


def daily(text: str, days: int) -> Case:
    return text, design(50, np.append(TIMES, 24 * (days - 1) + TIMES[::2]), ADDL=days - 1, II=24)


def steady(text: str) -> Case:
    return text, design(100, SS=1, II=24)


def compartments(count: int, etas: int) -> Case:
    """Tissues around a central compartment, with fixed flows and a few shared partition factors."""
    tissues = range(1, count)
    lines = ["$COMPARTMENTS central" + "".join(f", t{k}" for k in tissues)]
    lines += [
        "$THETA VM = (0, 30)",
        "$THETA V = (0, 20)",
        "$THETA KP = (0, 2)",
        "$SIGMA PROP = 0.01",
    ]
    lines += [f"$OMEGA E{k} = 0.08 {'FIX' * (k > 1)}" for k in range(etas)]
    lines += ["$DES", "C = central/(V*EXP(E0))"]
    for k in tissues:
        lines.append(f"DADT(t{k}) = {10 / k:.3f}*(C - t{k}/({k}*KP*EXP(E{2 + k % (etas - 2)})))")
    flows = (line.partition(" = ")[2] for line in lines if line.startswith("DADT"))
    lines.append("DADT(central) = -VM*EXP(E1)*C/(3 + C)" + "".join(f" - {flow}" for flow in flows))
    return "\n".join([*lines, "$ERROR Y = C*(1 + PROP)\n"]), design(50)


def many_parameters() -> Case:
    """Five analytes with three etas each, and nine covariate effects on each clearance."""
    analytes, covariates = range(1, 6), [f"X{j}" for j in range(9)]
    lines = [
        "$INPUT " + ", ".join(covariates),
        "$COMPARTMENTS gut" + "".join(f", d{k}, c{k}" for k in analytes),
    ]
    lines += ["$SIGMA PROP = 0.01", "$DOSE gut", *(f"$DOSE d{k} FROM gut" for k in analytes)]
    pk, des, error = ["$PK"], ["$DES", "DADT(gut) = 0"], ["$ERROR"]
    for k in analytes:
        lines += [f"$THETA TVKA{k} = (0, {1 + k / 5})", f"$THETA TVCL{k} = (0, {k + 1})"]
        lines += [f"$THETA TVV{k} = (0, 30)", *(f"$THETA B{k}{x} = 0.05" for x in covariates)]
        lines += [f"$OMEGA E{name}{k} = 0.08" for name in ("KA", "CL", "V")]
        effects = " + ".join(f"B{k}{x}*{x}" for x in covariates)
        pk += [f"KA{k} = TVKA{k}*EXP(EKA{k})", f"VC{k} = TVV{k}*EXP(EV{k})"]
        pk.append(f"CL{k} = TVCL{k}*EXP({effects} + ECL{k})")
        des += [f"DADT(d{k}) = -KA{k}*d{k}", f"DADT(c{k}) = KA{k}*d{k} - CL{k}/VC{k}*c{k}"]
        error.append(f"IF (DVID == {k}) Y = c{k}/VC{k}*(1 + PROP)")
    rows = design(200, np.geomspace(0.2, 24, 30))
    values = np.random.default_rng(2).standard_normal((201, len(covariates)))[rows["ID"]]
    rows = rows.assign(
        DVID=np.arange(len(rows)) % 31 % 5 + 1, **dict(zip(covariates, values.T, strict=True))
    )
    return "\n".join([*lines, *pk, *des, *error, ""]), rows


def stiff() -> Case:
    """Fast binding in plasma, a thousand times quicker than anything else."""
    text = SATURABLE.replace("central, periph", "central, periph, bound")
    text = text.replace("$DES\n", "$DES\n  BINDING = 2000*(central*(1 - bound/40) - bound)\n")
    text = text.replace("= KA*depot -", "= KA*depot - BINDING -")
    return text.replace("$ERROR", "  DADT(bound) = BINDING\n$ERROR"), design(100)


def occasions(count: int) -> Case:
    text = (
        LINEAR.replace("EXP(E_VM)", "EXP(E_VM + K_VM)")
        + "$INPUT OCC LOCF\n$OMEGA PER OCC K_VM = 0.03\n"
    )
    days = [design(50, TIMES[1::3]).assign(OCC=k) for k in range(count)]
    rows = pd.concat(day.assign(TIME=day["TIME"] + 24 * k) for k, day in enumerate(days))
    return text, rows.sort_values(["ID", "TIME"])


def network(hidden: int) -> tuple[str, pd.DataFrame, str]:
    """The third part is the model to fit."""
    fitted = SATURABLE.replace("VM*C/(KM + C)", f"EXP(E_VM)*NN(C, hidden = {hidden})")
    for line in ("  TVVM = (0, 30)\n", "  KM = (0, 3)\n", "  VM = TVVM*EXP(E_VM)\n"):
        fitted = fitted.replace(line, "")
    return SATURABLE, design(100), fitted


CASES: dict[str, Callable[[], tuple]] = {
    **{f"{n:,} subjects": partial(subjects, n) for n in (10, 100, 1000, 10_000, 100_000)},
    **{f"{n:,} samples each": partial(observations, n) for n in (100, 1000)},
    **{f"{n} daily doses, linear": partial(daily, LINEAR, n) for n in (36, 365)},
    **{f"{n} daily doses, saturable": partial(daily, SATURABLE, n) for n in (36, 365)},
    "steady state, linear": partial(steady, LINEAR),
    "steady state, saturable": partial(steady, SATURABLE),
    "1 compartment": partial(compartments, 1, 2),
    **{f"{n} compartments, 8 etas": partial(compartments, n, 8) for n in (20, 30)},
    "15 etas, 60 thetas": many_parameters,
    "stiff": stiff,
    **{f"{n} occasions": partial(occasions, n) for n in (6, 60)},
    **{f"network of {n} units": partial(network, n) for n in (20, 200)},
}
