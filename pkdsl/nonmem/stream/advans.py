"""PREDPP's library of models, as the flows between compartments that each one stands for."""

from typing import NamedTuple

GENERAL_LINEAR = {5, 7}
DIFFERENTIAL = {6, 8, 9, 13, 14, 15}


class Kinetics(NamedTuple):
    compartments: tuple[str, ...]
    flows: dict[tuple[int, int], str]
    """(from, to) to the rate constant. Compartments count from 1, and 0 is the output."""
    steps: dict[str, str]
    """Rate constants that are worked out first, in order. Their names start with `_`."""


def built_in(advan: int, trans: int) -> Kinetics | None:
    if advan == 10:
        return Kinetics(("central",), {(1, 0): "VM/(KM + A(1))"}, {}) if trans == 1 else None
    if advan not in _SHAPES:
        return None
    peripherals, oral = _SHAPES[advan]
    if trans not in _CONSTANTS[peripherals]:
        return None
    central = 1 + oral
    numbers = {"c": central, "p": central + 1, "q": central + 2}
    constants, steps = _CONSTANTS[peripherals][trans]
    pairs = [(central, 0)]
    for peripheral in range(central + 1, central + 1 + peripherals):
        pairs += [(central, peripheral), (peripheral, central)]
    flows = {(1, 2): "KA"} if oral else {}
    flows |= {pair: text.format(**numbers) for pair, text in zip(pairs, constants, strict=True)}
    names = ("depot",) * oral + ("central", *_PERIPHERALS[peripherals])
    return Kinetics(
        names, flows, {key.format(**numbers): text.format(**numbers) for key, text in steps.items()}
    )


_SHAPES = {1: (0, 0), 2: (0, 1), 3: (1, 0), 4: (1, 1), 11: (2, 0), 12: (2, 1)}
"""The numbers of peripheral compartments and of depots."""
_PERIPHERALS = ((), ("peripheral",), ("peripheral1", "peripheral2"))

# By the number of peripherals and the TRANS: elimination, then out to and back from each
# peripheral. `c`, `p` and `q` stand for the numbers of the central and peripheral compartments.
_CONSTANTS: dict[int, dict[int, tuple[tuple[str, ...], dict[str, str]]]] = {
    0: {1: (("K",), {}), 2: (("CL/V",), {})},
    1: {
        1: (("K", "K{c}{p}", "K{p}{c}"), {}),
        3: (("CL/V", "Q/V", "Q/(VSS - V)"), {}),
        4: (("CL/V{c}", "Q/V{c}", "Q/V{p}"), {}),
        5: (
            ("_K", "_K{c}{p}", "_K{p}{c}"),
            {
                "_K{p}{c}": "(AOB*BETA + ALPHA)/(AOB + 1)",
                "_K": "ALPHA*BETA/_K{p}{c}",
                "_K{c}{p}": "ALPHA + BETA - _K{p}{c} - _K",
            },
        ),
        6: (
            ("_K", "_K{c}{p}", "K{p}{c}"),
            {"_K": "ALPHA*BETA/K{p}{c}", "_K{c}{p}": "ALPHA + BETA - K{p}{c} - _K"},
        ),
    },
    2: {
        1: (("K", "K{c}{p}", "K{p}{c}", "K{c}{q}", "K{q}{c}"), {}),
        4: (("CL/V{c}", "Q{p}/V{c}", "Q{p}/V{p}", "Q{q}/V{c}", "Q{q}/V{q}"), {}),
        6: (
            ("_K", "_K{c}{p}", "K{p}{c}", "_K{c}{q}", "K{q}{c}"),
            {
                "_K": "ALPHA*BETA*GAMMA/(K{p}{c}*K{q}{c})",
                "_K{c}{q}": "(ALPHA*BETA + ALPHA*GAMMA + BETA*GAMMA + K{q}{c}**2"
                " - K{q}{c}*(ALPHA + BETA + GAMMA) - _K*K{p}{c})/(K{p}{c} - K{q}{c})",
                "_K{c}{p}": "ALPHA + BETA + GAMMA - _K - _K{c}{q} - K{p}{c} - K{q}{c}",
            },
        ),
    },
}
