"""The structures one change away from another, and where to start each from its estimates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pkdsl.tools.search.structures import ABSORPTIONS, ELIMINATIONS, Dosing, Structure, Values

CHAIN_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 10, 14, 20)

FIRST_LENGTHS = {"transit": (1, 4), "equal transit": (3,)}
"""The chains that are tried first. A search goes on from the best along `CHAIN_LENGTHS`."""


@dataclass(frozen=True)
class Scales:
    """Of the observations."""

    low: float
    median: float
    high: float
    """The concentrations below which 10%, 50% and 90% lie."""
    earliest: float
    """The first time after a dose at which drug is seen, bar a few outliers."""


def neighbours(structure: Structure, dosing: Dosing) -> Iterator[Structure]:
    for count in (structure.compartments + 1, structure.compartments - 1):
        if 1 <= count <= 3:
            yield replace(structure, compartments=count)
    for kind in ELIMINATIONS:
        if kind != structure.elimination:
            yield replace(structure, elimination=kind)
    if dosing.has_both_routes:
        yield replace(structure, is_partly_available=not structure.is_partly_available)
    for kind in ABSORPTIONS if structure.absorption else ():
        if kind == structure.absorption:
            continue
        lengths = FIRST_LENGTHS.get(kind, (0,))
        if structure.transits and kind in FIRST_LENGTHS:
            lengths = (max(structure.transits + (1 if kind == "equal transit" else -1), 1),)
        yield from (replace(structure, absorption=kind, transits=length) for length in lengths)
    yield from other_lengths(structure)


def heralds(old: Structure, new: Structure) -> list[Structure]:
    """The simpler neighbours of which one would gain something, if the new structure did."""
    simple = [
        replace(old, absorption="lagged"),
        replace(old, absorption="transit", transits=1),
        replace(old, absorption="zero-order"),
    ]
    is_delayed = new.absorption not in ("first-order", "instant")
    return simple if old.absorption == "first-order" and is_delayed and new not in simple else []


def other_lengths(structure: Structure) -> Iterator[Structure]:
    """One step shorter and longer. A chain of one with no other step is first-order absorption."""
    shortest = 2 if structure.absorption == "equal transit" else 1
    shorter = [n for n in CHAIN_LENGTHS if shortest <= n < structure.transits][-1:]
    longer = [n for n in CHAIN_LENGTHS if n > structure.transits > 0][:1]
    return (replace(structure, transits=length) for length in (*shorter, *longer))


def starts(old: Structure, values: Values, new: Structure, scales: Scales) -> list[Values]:
    """Typical values that give a like curve, in the ways that the new structure could differ."""
    if new.compartments != old.compartments:
        changes = _distribution(old, values, new, scales)
    elif new.elimination != old.elimination:
        changes = _elimination(old, values, new, scales)
    elif new.absorption != old.absorption:
        changes = _absorption(old, values, new, scales)
    else:
        changes = [{"BIO": 0.9} if new.is_partly_available > old.is_partly_available else {}]
    return [{name: {**values, **change}[name] for name in new.parameters} for change in changes]


def _distribution(old: Structure, values: Values, new: Structure, scales: Scales) -> list[Values]:
    volume, clearance = values["V"], old.clearance(values, scales.median)
    if new.compartments == 1:
        return [{"V": volume + values["V2"] / 2}]
    if old.compartments == 3:
        return [
            {"V2": values["V2"] + values["V3"], "Q": (values["Q"] * values["Q3"]) ** 0.5},
            {"V2": max((values["Q"], values["V2"]), (values["Q3"], values["V3"]))[1]}
            | {"Q": max(values["Q"], values["Q3"])},
        ]
    if new.compartments == 2:
        slower = {"KA": values["KA"] / 2} if "KA" in old.parameters else {}
        return [
            {"V": 0.8 * volume, "V2": 0.6 * volume, "Q": 0.7 * clearance},
            {"V": 0.5 * volume, "V2": 0.5 * volume, "Q": 5 * clearance} | slower,
            {"V2": volume, "Q": 0.1 * clearance},
        ]
    flow, peripheral = values["Q"], values["V2"]
    return [
        {"V2": 0.7 * peripheral, "Q3": 0.15 * min(flow, clearance), "V3": 0.6 * peripheral},
        {"V": 0.7 * volume, "Q": 4 * flow, "V2": 0.4 * volume, "Q3": 0.8 * flow, "V3": peripheral},
    ]


def _elimination(old: Structure, values: Values, new: Structure, scales: Scales) -> list[Values]:
    clearance = old.clearance(values, scales.median)
    if new.elimination == "linear":
        return [{"CL": clearance}]

    def split(share: float, half: float) -> Values:
        """With this share of the clearance at the median concentration being saturable."""
        top = share * clearance * (half + scales.median)
        return {"CL": (1 - share) * clearance, "VMAX": top, "KM": half}

    if new.elimination == "saturable":
        return [split(1, 2 * scales.high)]
    if old.elimination == "saturable":
        return [split(0.7, values["KM"] / 2), split(0.3, min(values["KM"] / 10, scales.median))]
    return [split(0.3, scales.median), split(0.05, scales.low)]


def _absorption(old: Structure, values: Values, new: Structure, scales: Scales) -> list[Values]:
    """The mean time that absorption takes is shared out between a delay and a last step."""
    own = {name: values[name] for name in old.parameters}
    delay = own.get("TLAG", 0) + own.get("MTT", 0) + own.get("TK0", 0) / 2
    mean = delay + (1 / own["KA"] if "KA" in own else 0) or scales.earliest
    if new.absorption == "instant":
        return [{}]
    if len(ABSORPTIONS[new.absorption or ""]) == 1:
        return [
            {"KA": 1 / mean, "TK0": 2 * mean, "MTT": mean},
            {"KA": 1.5 / mean, "TK0": 1.3 * mean, "MTT": 0.65 * mean},
        ]
    delays = [min(delay, 0.8 * mean)] if 0 < delay < mean else [0.35 * mean]
    delays.append(min(0.5 * scales.earliest, 0.15 * mean))
    if new.absorption == "lagged zero-order":
        return [{"TLAG": part, "TK0": 1.6 * (mean - part)} for part in delays]
    return [
        {"TLAG": part, "MTT": part, "TK0": 2 * part, "KA": 1 / (mean - part)} for part in delays
    ]


def faster_twin(structure: Structure, values: Values, concentration: float) -> Values:
    """With the slowest step of absorption and the terminal rate changed over.

    For one compartment the typical curve is the same.
    """
    terminal = structure.terminal_rate(values, concentration)
    rates = {"KA": values["KA"]} if "KA" in structure.parameters else {}
    rates |= {"MTT": structure.transits / values["MTT"]} if structure.transits else {}
    slowest = min(rates, key=rates.__getitem__)
    ratio = terminal / rates[slowest]
    volumes = {name: values[name] * ratio for name in ("V", "V2", "V3") if name in values}
    return {
        **values,
        **volumes,
        slowest: values[slowest] * (ratio if slowest == "KA" else 1 / ratio),
    }
