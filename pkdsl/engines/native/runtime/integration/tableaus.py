"""The coefficients of the two Runge-Kutta methods."""

import numpy as np

from pkdsl.compiled import inlined

# Tsitouras (2011), "Runge-Kutta pairs of order 5(4) satisfying only the first column simplifying
# assumption". The last row is the solution.
EXPLICIT = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (
        5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
        -0.028269050394068383,
    ),
    (
        0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
        2.324710524099774,
    ),
)  # fmt: skip
EXPLICIT_TIMES = (0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0)
EXPLICIT_ERROR = (
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66,
)  # fmt: skip


@inlined
def interpolation_weights(s: float) -> tuple[float, ...]:
    """Of the explicit stages, for the solution at the fraction `s` of a step. It is of order 4."""
    square = s * s
    first = -1.0530884977290216 * s * (s - 1.3299890189751412)
    return (
        first * (square - 1.4364028541716351 * s + 0.7139816917074209),
        0.1017 * square * (square - 2.1966568338249754 * s + 1.2949852507374631),
        2.490627285651252793 * square * (square - 2.38535645472061657 * s + 1.57803468208092486),
        -16.54810288924490272 * square * (s - 1.21712927295533244) * (s - 0.61620406037800089),
        47.37952196281928122 * square * (s - 1.203071208372362603) * (s - 0.658047292653547382),
        -34.87065786149660974 * square * (s - 1.2) * (s - 2 / 3),
        2.5 * square * (s - 1) * (s - 0.6),
    )


# Kennedy and Carpenter (2003), the implicit part of ARK4(3)6L[2]SA: L-stable and stiffly accurate.
DIAGONAL = 0.25
IMPLICIT = np.array(
    [
        [1 / 4, 0, 0, 0, 0],
        [8611 / 62500, -1743 / 31250, 0, 0, 0],
        [5012029 / 34652500, -654441 / 2922500, 174375 / 388108, 0, 0],
        [
            15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768,
            2285395 / 8070912, 0,
        ],
        [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211],
    ]
)  # fmt: skip
IMPLICIT_TIMES = IMPLICIT.sum(axis=1) + DIAGONAL
IMPLICIT_ERROR = np.append(IMPLICIT[-1], DIAGONAL) - [
    4586570599 / 29645900160, 0, 178811875 / 945068544, 814220225 / 1159782912,
    -3700637 / 11593932, 61727 / 225920,
]  # fmt: skip
