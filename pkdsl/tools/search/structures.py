"""The structural PK models that a search from data alone may choose, and their text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pkdsl.model.text.precedence import number_text

CLEARANCES, VOLUMES = ("CL", "VMAX", "Q", "Q3"), ("V", "V2", "V3")

HIDDEN = 10
"""The units of a network in the equations, each of which the solver must follow."""

LABELS = {
    "CL": "clearance",
    "VMAX": "largest rate of elimination",
    "KM": "concentration at half of that rate",
    "V": "central volume",
    "Q": "intercompartmental clearance",
    "V2": "peripheral volume",
    "Q3": "second intercompartmental clearance",
    "V3": "second peripheral volume",
    "KA": "absorption rate constant",
    "TK0": "duration of zero-order input",
    "MTT": "mean transit time",
    "TLAG": "lag time",
    "BIO": "oral bioavailability",
}
"""Every parameter, in the order that a model lists them."""

ELIMINATIONS = {"linear": ("CL",), "saturable": ("VMAX", "KM"), "mixed": ("CL", "VMAX", "KM")}

ABSORPTIONS = {
    "first-order": ("KA",),
    "lagged": ("KA", "TLAG"),
    "zero-order": ("TK0",),
    "lagged zero-order": ("TK0", "TLAG"),
    "sequential": ("KA", "TK0"),
    "transit": ("KA", "MTT"),
    "equal transit": ("MTT",),
    "instant": (),
}

_ABSORPTION_WORDS = {
    "lagged": "first-order absorption after a lag",
    "lagged zero-order": "zero-order absorption after a lag",
    "sequential": "zero-order and then first-order absorption",
    "transit": "first-order absorption after {} transit compartment{}",
    "equal transit": "absorption through {} transit compartment{}",
}

Values = Mapping[str, float]
"""By parameter, or by the name that the model declares."""


@dataclass(frozen=True)
class Dosing:
    """What the data's doses ask of every model."""

    is_oral: bool
    has_both_routes: bool = False
    """If so, oral doses go to compartment 1 and intravenous ones to 2."""
    has_rates: bool = False
    """Whether a `RATE` column would make boluses of the doses, whatever `$DOSE` says."""
    floor: float = 0.0
    """Added to the prediction, so that a censored sample before any drug has a likelihood."""


@dataclass(frozen=True)
class Structure:
    compartments: int = 1
    elimination: str = "linear"
    absorption: str | None = None
    """None for intravenous doses."""
    transits: int = 0
    is_partly_available: bool = False
    network: str | None = None
    """`elimination` or `absorption`, if a network stands for it."""

    probes: tuple[float, ...] = ()
    """For a score test: the values of KM at which a saturable share of 0 is added to CL."""

    @property
    def shares(self) -> list[str]:
        """The thetas of those shares."""
        return [f"SHARE{number}" for number in range(1, len(self.probes) + 1)]

    @property
    def parameters(self) -> tuple[str, ...]:
        own = {*ELIMINATIONS[self.elimination], *ABSORPTIONS.get(self.absorption or "", ())}
        own |= {"V", *("Q", "V2", "Q3", "V3")[: 2 * self.compartments - 2]}
        own |= {"BIO"} if self.is_partly_available else set()
        return tuple(name for name in LABELS if name in own)

    @property
    def words(self) -> list[str]:
        count = ("one compartment", "two compartments", "three compartments")
        words = [count[self.compartments - 1], f"{self.elimination} elimination"]
        if self.absorption:
            text = _ABSORPTION_WORDS.get(self.absorption, f"{self.absorption} absorption")
            words.append(text.format(self.transits, "s" * (self.transits > 1)))
        return words + ["an estimated bioavailability"] * self.is_partly_available

    def clearance(self, values: Values, concentration: float) -> float:
        linear = values["CL"] if "CL" in self.parameters else 0.0
        if self.elimination == "linear":
            return linear
        return linear + values["VMAX"] / (values["KM"] + concentration)

    def terminal_rate(self, values: Values, concentration: float) -> float:
        rates = np.zeros((self.compartments, self.compartments))
        rates[0, 0] = -self.clearance(values, concentration) / values["V"]
        for k, (flow, volume) in enumerate([("Q", "V2"), ("Q3", "V3")][: self.compartments - 1], 1):
            rates[k, 0], rates[0, k] = values[flow] / values["V"], values[flow] / values[volume]
            rates[0, 0], rates[k, k] = rates[0, 0] - rates[k, 0], -rates[0, k]
        return float(abs(np.linalg.eigvals(rates)).min())

    def absorbs_slowly(self, values: Values, concentration: float) -> bool:
        """Whether a first-order step of absorption is slower than elimination: a flip-flop."""
        rates = [values["KA"]] if "KA" in self.parameters else []
        rates += [self.transits / values["MTT"]] if self.transits else []
        return min(rates, default=np.inf) < self.terminal_rate(values, concentration)


def structure_text(structure: Structure, dosing: Dosing, labels: Sequence[str] = ()) -> str:
    """Without etas or residual errors, and with every value at 1.

    A network is the logarithm of a factor on its part. It can then draw any curve, and its training
    starts from the formula's optimum.
    """
    doses, rates, inflow = _absorption(structure, dosing)
    peripherals = [("peripheral", "Q", "V2"), ("deep", "Q3", "V3")][: structure.compartments - 1]
    flows = {name: f"{flow}*(C - {name}/{volume})" for name, flow, volume in peripherals}
    steps, outflow = _elimination(structure)
    central = " - ".join([inflow, outflow, *flows.values()]).removeprefix(" ")
    first = {"depot": rates.pop("depot")} if "depot" in rates else {}
    rates = first | {"central": central if inflow else "-" + central[2:]} | rates | flows

    if structure.transits:
        steps = [f"KTR = {structure.transits}/MTT", *steps]
    if structure.network == "absorption":
        steps.append(f"ABSORPTION = NN(TAD, hidden = {HIDDEN})")
    thetas = structure.parameters
    bounds = {name: "(0, 0.5, 1)" if name == "BIO" else "(0, 1)" for name in thetas}
    title = ", ".join(structure.words)
    floor = f"  IPRED = C + {number_text(dosing.floor)}  ; never 0, for the censored samples"
    lines = [
        f"$PROBLEM {title[0].upper()}{title[1:]}",
        "; The units are those of the data: a volume is in AMT over DV, and a time in TIME.",
        *labels,
        "",
        f"$COMPARTMENTS {', '.join(rates)}",
        *(f"$DOSE {line}" for line in doses),
        "",
        "$THETA",
        *(f"  TV{name} = {bounds[name]}  ; {LABELS[name]}" for name in thetas),
        *(f"  {name} = 0" for name in structure.shares),
        "",
        "$PK",
        *(f"  {name} = TV{name}" for name in thetas),
        "",
        "$DES",
        *(f"  {step}" for step in ["C = central/V", *steps]),
        *(f"  DADT({name}) = {rate}" for name, rate in rates.items()),
        "",
        "$ERROR",
        *([floor, "  Y = IPRED"] if dosing.floor else ["  Y = C"]),
        "",
        f"$TABLE {', '.join(structure.parameters)}",
    ]
    return "\n".join(lines) + "\n"


def _elimination(structure: Structure) -> tuple[list[str], str]:
    """The lines that it needs, and the flow out of the body."""
    if structure.probes:
        pairs = zip(structure.shares, map(number_text, structure.probes), strict=True)
        return [], f"CL*C*(1 + {' + '.join(f'{name}/(1 + C/{km})' for name, km in pairs)})"
    flows = ["CL*C"] * ("CL" in structure.parameters)
    flows += ["VMAX*C/(KM + C)"] * ("VMAX" in structure.parameters)
    if structure.network != "elimination":
        return [], " - ".join(flows)
    formula = f"({' + '.join(flows)})" if flows[1:] else flows[0]
    return [f"ELIMINATION = NN(C, hidden = {HIDDEN})"], f"{formula}*EXP(ELIMINATION)"


def _absorption(structure: Structure, dosing: Dosing) -> tuple[list[str], dict[str, str], str]:
    """The lines of `$DOSE`, the rates of the compartments on the way, and the flow into central."""
    if structure.absorption is None:
        return [], {}, ""
    own = structure.parameters
    terms = [f"{term} = {name}" for term, name in _DOSE_TERMS.items() if name in own]
    chain = [("depot", "KA")] * ("KA" in own)
    if structure.transits:
        names = ["depot", *(f"transit{k}" for k in range(2, structure.transits + 1))]
        chain = [(name, "KTR") for name in names] + [("gut", "KA")] * ("KA" in own)
    # Where the data's own CMT or RATE would overrule this dose's way in, the depot passes it on.
    is_relayed = (dosing.has_rates and "TK0" in own) or (dosing.has_both_routes and not chain)
    chain = [("gut", "KA")] if is_relayed and chain else chain
    entry = chain[0][0] if chain else "central"
    doses = [f"{entry} {', '.join(terms)}"] if terms else []
    if is_relayed:
        doses = ["depot F = 0", f"{entry} FROM depot {', '.join(terms)}".rstrip()]

    flows = [f"{rate}*{name}" for name, rate in chain]
    if structure.network == "absorption":
        flows[-1] += "*EXP(ABSORPTION)"
    rates = {"depot": "0"} if is_relayed else {}
    for (name, _), (gained, lost) in zip(chain, pairwise(["", *flows]), strict=True):
        rates[name] = f"{gained} - {lost}" if gained else f"-{lost}"
    return doses, rates, flows[-1] if flows else ""


_DOSE_TERMS = {"F": "BIO", "LAG": "TLAG", "DURATION": "TK0"}
