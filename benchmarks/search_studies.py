"""Generated studies for `search.py`. Their models are written here, and not by the search."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import pkdsl

RICH = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24, 36])

INPUTS = {
    None: ("", "", {}, ""),
    "first-order": ("depot", "", {"depot": "-KA*depot"}, "KA*depot"),
    "lagged": ("depot", "$DOSE depot LAG = TLAG", {"depot": "-KA*depot"}, "KA*depot"),
    "zero-order": ("", "$DOSE central DURATION = D", {}, ""),
    "sequential": ("depot", "$DOSE depot DURATION = D", {"depot": "-KA*depot"}, "KA*depot"),
    "transit": (
        "depot",
        "",
        {"depot": "-3/MTT*depot", "t2": "3/MTT*(depot - t2)", "t3": "3/MTT*(t2 - t3)"}
        | {"gut": "3/MTT*t3 - KA*gut"},
        "KA*gut",
    ),
    "double peak": (
        "depot",
        "$DOSE depot F = 0.6\n$DOSE late FROM depot F = 0.4, LAG = TLAG",
        {"depot": "-KA*depot", "late": "-KA*late"},
        "KA*(depot + late)",
    ),
}
"""The first compartment, `$DOSE`, the rates on the way in, and the flow into central."""

OUTPUTS = {
    "linear": "CL*C",
    "saturable": "VMAX*C/(KM + C)",
    "mixed": "CL*C + VMAX*C/(KM + C)",
    "inhibited": "VMAX*C/(KM + C + C**2/KI)",
}

ERRORS = {
    "additive": "Y = C + ADD",
    "proportional": "Y = C*(1 + PROP)",
    "combined": "Y = C*(1 + PROP) + ADD",
    "lognormal": "LOG(Y) = LOG(C) + PROP",
}


@dataclass
class Plan:
    """What `study` draws at random, where it is not given."""

    route: str | None = None
    """oral, bolus, infusion or both."""
    compartments: int | None = None
    elimination: str | None = None
    absorption: str | None = None
    design: str | None = None
    """rich, repeated, steady or sparse."""
    error: str | None = None
    subjects: int | None = None
    is_censored: bool | None = None
    effects: dict[str, str] = field(default_factory=dict)
    """By parameter, a factor in the columns that `covariates` draws."""


@dataclass
class Study:
    plan: Plan
    truth: pkdsl.Model
    data: pd.DataFrame
    units: str

    @property
    def route(self) -> str:
        return "oral" if self.plan.route in ("oral", "both") else "iv"


def covariates(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Ten, of the usual kinds, with some correlation and a few gaps."""
    size, age = rng.standard_normal((2, count))
    drawn = pd.DataFrame(
        {
            "WT": (72 * np.exp(0.2 * size)).round(1),
            "HT": (170 + 6 * size + 7 * rng.standard_normal(count)).round(),
            "AGE": np.clip(50 + 14 * age, 18, 90).round(),
            "CRCL": (90 * np.exp(-0.15 * age + 0.25 * rng.standard_normal(count))).round(),
            "ALB": (4 + 0.4 * rng.standard_normal(count)).round(1),
            "SCORE": rng.standard_normal(count).round(2),
            "SEX": rng.permutation(np.resize(["F", "M"], count)),
            "RACE": rng.choice(["white", "black", "asian"], count, p=[0.5, 0.25, 0.25]),
            "SMOKER": rng.permutation(np.resize([0, 0, 1], count)),
            "SITE": rng.permutation(np.resize([1, 2, 3], count)),
        }
    )
    drawn.loc[rng.random(count) < 0.05, "ALB"] = np.nan
    return drawn


def study(seed: int, given: Plan) -> Study:
    rng = np.random.default_rng(seed)
    plan = _completed(given, rng)
    hour, milligram, level = (
        rng.choice(x) for x in ([1, 1, 60, 1 / 24], [1, 1e3, 1e-3], [1, 1e3, 1e-3])
    )
    volume, half_life = np.exp(rng.uniform(np.log([20, 4]), np.log([100, 9])))
    clearance, peak = volume * np.log(2) / half_life, 200 / volume
    litre = milligram / level
    values = {"V": volume * litre, "CL": clearance * litre / hour}
    values |= {"KM": rng.uniform(0.3, 1) * peak * level, "KA": rng.uniform(0.8, 2) / hour}
    if plan.elimination == "inhibited":
        values |= {"KM": 0.3 * peak * level, "KI": 0.5 * peak * level}
    values["VMAX"] = values["CL"] * values["KM"] * (4 if plan.elimination == "inhibited" else 2)
    if plan.elimination == "mixed":
        values |= {"CL": values["CL"] / 2, "KM": values["KM"] / 4, "VMAX": values["VMAX"] / 2}
    values |= {"Q": values["CL"] * rng.uniform(1, 3), "VP": values["V"] * rng.uniform(1, 2.5)}
    values |= {"Q2": values["CL"] * 0.5, "VD": values["V"] * 5}
    if plan.compartments == 3:
        values |= {"Q": values["CL"] * 8, "VP": values["V"]}
    values |= {"D": rng.uniform(1.2, 3.5) * hour, "MTT": rng.uniform(0.8, 1.6) * hour}
    values["TLAG"] = (5 if plan.absorption == "double peak" else rng.uniform(0.55, 0.95)) * hour
    values["BIO"] = rng.uniform(0.4, 0.8)

    truth = pkdsl.parse(
        _text(plan, values, rng, (0.01 + 0.02 * (plan.error == "additive")) * peak * level)
    )
    design = _design(plan, rng, hour, milligram)
    data = design.assign(
        DV=pkdsl.simulate(truth, design.fillna({"ALB": 4}), seed=seed)["DV"].to_numpy()
    )
    is_sample = data["AMT"] == 0
    data.loc[~is_sample, "DV"] = np.nan
    if plan.is_censored:
        limit = max(data.loc[is_sample, "DV"].quantile(0.12), 0.02 * peak * level)
        data["CENS"] = (is_sample & (data["DV"] < limit)).astype(int)
        data.loc[data["CENS"] == 1, "DV"] = limit
    return Study(plan, truth, data, f"{hour:.2g}, {milligram:g}, {level:g}")


def _completed(given: Plan, rng: np.random.Generator) -> Plan:
    def pick(own: object, *options: object) -> object:
        drawn = options[rng.integers(len(options))]
        return drawn if own is None else own

    route = pick(
        given.route, "oral", "oral", "oral", "oral", "bolus", "infusion", "infusion", "both"
    )
    design = pick(given.design, "rich", "rich", "repeated", "steady", "sparse")
    is_oral = route in ("oral", "both")
    compartments = pick(given.compartments, 1, 1, 2, 2, 1 if is_oral or design != "rich" else 3)
    elimination = pick(
        given.elimination, "linear", "linear", "linear", "linear", "saturable", "mixed"
    )
    if design == "steady" and given.elimination is None:
        elimination = "linear"  # a saturable one may have no steady state
    kinds = ["first-order", "first-order", "lagged", "transit", "zero-order", "sequential"]
    absorption = pick(given.absorption, *kinds[: 4 if route == "both" else 6]) if is_oral else None
    errors = ["proportional", "combined", "lognormal", "additive"]
    error = pick(given.error, *(["combined", "additive"] if absorption == "lagged" else errors))
    subjects = pick(given.subjects, 24, 40, 60) * (
        3 if design == "sparse" and not given.subjects else 1
    )
    is_censored = pick(given.is_censored, False, False, False, False, True)
    return Plan(
        route,
        compartments,
        elimination,
        absorption,
        design,
        error,
        subjects,
        is_censored,
        given.effects,
    )


def _text(plan: Plan, values: dict[str, float], rng: np.random.Generator, noise: float) -> str:
    first, doses, rates, inflow = INPUTS[plan.absorption]
    if plan.route == "both":
        doses = f"{doses}, F = BIO" if doses else "$DOSE depot F = BIO"
    flows = {"near": "Q*(C - near/VP)", "deep": "Q2*(C - deep/VD)"}
    flows = dict(list(flows.items())[: plan.compartments - 1])
    central = " - ".join([inflow or "0", f"({OUTPUTS[plan.elimination]})", *flows.values()])
    rates = dict.fromkeys(filter(None, [first])) | {"central": central} | rates | flows
    words = set(pd.Series([" ".join([doses, *rates.values(), "V"])]).str.findall(r"\w+")[0])
    names = [name for name in values if name in words]
    random = [
        n
        for n in names
        if n in ("CL", "VMAX", "V", "KA") or (n in ("VP", "D", "MTT") and rng.random() < 0.5)
    ]
    spreads = {name: 0.25 if plan.effects else rng.uniform(0.2, 0.4) for name in random}
    sigmas = {"PROP": rng.uniform(0.1, 0.2) ** 2, "ADD": noise**2}
    lines = [
        "$INPUT WT, AGE, CRCL, SEX, SMOKER" * bool(plan.effects),
        f"$COMPARTMENTS {', '.join(rates)}",
        doses,
        *(f"$THETA TV{name} = (0, {values[name]:.4g})" for name in names),
        *(f"$OMEGA ETA_{name} = {spread**2:.3g}" for name, spread in spreads.items()),
        *(f"$SIGMA {name} = {x:.3g}" for name, x in sigmas.items() if name in ERRORS[plan.error]),
        "$PK",
        *(
            f"{name} = TV{name}*{plan.effects.get(name, 1)}"
            + f"*EXP(ETA_{name})" * (name in random)
            for name in names
        ),
        "$DES C = central/V",
        *(f"DADT({name}) = {rate}" for name, rate in rates.items()),
        f"$ERROR {ERRORS[plan.error]}",
    ]
    return "\n".join(lines)


def _design(plan: Plan, rng: np.random.Generator, hour: float, milligram: float) -> pd.DataFrame:
    rows = []
    for subject in range(plan.subjects):
        dose = {"TIME": 0.0, "AMT": (50, 200, 600)[subject % 3] * milligram}
        times = (
            RICH * (2 if plan.compartments == 3 else 1)
            if plan.route != "bolus"
            else np.append(0.1, RICH)
        )
        if plan.design == "sparse":
            times = np.array(
                [rng.uniform(*span) for span in ((0.2, 1.5), (1.5, 4), (4, 12), (12, 36))]
            )
        elif plan.design == "repeated":
            dose |= {"ADDL": 3, "II": 12 * hour}
            times = np.array([0.5, 1, 2, 4, 8, 11.9, 35.9, 36.5, 37, 38, 40, 48, 60, 72])
        elif plan.design == "steady":
            dose |= {"SS": 1, "II": 12 * hour}
        is_infused = plan.route == "infusion" or (plan.route == "both" and subject % 2)
        dose |= {"RATE": dose["AMT"] / hour} if is_infused else {}
        dose |= {"CMT": 1 + subject % 2} if plan.route == "both" else {}
        samples = [{"TIME": time * hour} | ({"CMT": 2} if "CMT" in dose else {}) for time in times]
        rows += [{"ID": subject + 1} | row for row in (dose, *samples)]
    people = covariates(rng, plan.subjects).assign(ID=np.arange(1, plan.subjects + 1))
    return pd.DataFrame(rows).fillna(0).merge(people, on="ID")
