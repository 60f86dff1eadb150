"""Amounts that fall by many orders of magnitude, and then grow back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad, solve_ivp
from solving import Solved, dose, parsed, samples

from pkdsl.engines.contract import ENGINES, TOLERANCE
from pkdsl.model.stages.program import MEAN, lower

KILLED = """
    $COMPARTMENTS c, b
    $THETA G = 0.5, KILL = 0.1
    $PK A_0(b) = 1e9
    $DES
      DADT(c) = -0.1*c
      NET = KILL*c - G
      DADT(b) = {}
    $ERROR Y = LOG(b)
"""


@pytest.mark.parametrize("rate", ["G*b - KILL*c*b", "-NET*b"])
@pytest.mark.parametrize("amount", [100, 600])
@pytest.mark.parametrize("engine", ENGINES)
def test_bacteria_grow_back_with_their_derivatives(rate, amount, engine):
    """The larger dose takes them down to 1e-240."""
    time = 2 * amount
    solved = Solved(KILLED.format(rate), [dose(0, amount), *samples(time)], engine, TOLERANCE)
    value, *slopes = solved.jets(1)[0, 0]
    assert_allclose(value, np.log(1e9), atol=1e-3)
    assert_allclose(slopes, [time, -10 * amount], rtol=1e-3)


VIRUS = """
    $COMPARTMENTS i, v
    $THETA CLEAR = 10, STOP = 150
    $PK A_0(i) = 1e5
    $DES
      E = 0
      IF (T < STOP) E = 0.999
      DADT(i) = 0.15*v*(1 - i/1.5e5) - 0.5*i
      DADT(v) = (1 - E)*10*CLEAR*i - CLEAR*v
    $ERROR Y = LOG(v)
"""


@pytest.mark.parametrize(
    "clearance, engine",
    [(1, "torch"), (10, "scipy"), (1e4, "scipy"), (10, "native"), (1e4, "native")],
)
def test_a_virus_rebounds_from_cells_alone_whether_stiff_or_not(clearance, engine):
    def slopes(t, x, effect):
        """Of the cells' logarithm, and of the virus for each cell."""
        growth = 0.15 * x[1] * (1 - np.exp(x[0]) / 1.5e5) - 0.5
        return growth, clearance * (10 * (1 - effect) - x[1]) - growth * x[1]

    tight = {"method": "LSODA", "rtol": 1e-11, "atol": 1e-13}
    low = solve_ivp(slopes, (0, 150), [np.log(1e5), 0], args=(0.999,), **tight).y[:, -1]
    cells, share = solve_ivp(slopes, (150, 210), low, args=(0,), **tight).y[:, -1]
    found = Solved(VIRUS, samples(0, 210), engine, TOLERANCE)(CLEAR=clearance)[-1]
    assert_allclose(found, cells + np.log(share), atol=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_dwindling_reservoir_seeds_the_regrowth(engine):
    text = """
        $COMPARTMENTS latent, b
        $THETA K = 1
        $PK A_0(latent) = 1
        $DES
          G = -2
          IF (T > 80) G = 1
          DADT(latent) = -K*latent
          DADT(b) = K*latent + G*b
        $ERROR Y = b
    """
    assert_allclose(Solved(text, samples(0, 160), engine, TOLERANCE)()[-1], 1.5, rtol=1e-3)


@pytest.mark.parametrize(
    "rates, expected",
    [
        (("-P*a", "P*a - Q*b/(R + b)", "b - c"), "000"),
        (("Q/R*(b - a) - P/R*a", "Q/S*(a - b)", "-c"), "000"),
        (("-P*a*b/S + Q*c*S", "R - R*b - P*a*b/S/S + Q*c", "P*a*b/S/S - Q*c - R*c"), "000"),
        (("R*c - P*a", "P*a - Q*b", "Q*b - R*c"), "000"),
        (("2*R*c - P*a", "P*a - Q*b", "Q*b - R*c"), "111"),
        (("S*R*b - P*a", "P*a - R*b", "b - c"), "110"),
        (("Q*b + R*c - P*a", "P*a - Q*b", "P*a - R*c"), "111"),
        (("P*a*LOG(Q/a)", "P*b**0.75 - Q*b", "P*c/(Q + c) - R*c"), "111"),
        (("-P*(a - Q + SQRT((a - Q)**2 + R*a))", "-b", "-c"), "000"),
    ],
)
def test_only_a_loop_that_can_multiply_costs_the_further_steps(rates, expected):
    equations = "\n".join(f"DADT({name}) = {rate}" for name, rate in zip("abc", rates, strict=True))
    thetas = "$THETA P = 1, Q = 2, R = 3, S = 4"
    model = parsed(f"$COMPARTMENTS a, b, c\n{thetas}\n$DES\n{equations}\n$ERROR Y = a + P*Q*R*S")
    assert "".join(str(int(grows)) for grows in lower(model, [MEAN]).regrowing) == expected


CYCLED = """
    $COMPARTMENTS c, b
    $DOSE c LAG = L
    $THETA G = 6, L = 1
    $PK A_0(b) = 1
    $DES
      DADT(c) = -c
      DADT(b) = G*b*(1 - b) - c*b
    $ERROR Y = b
"""


@pytest.mark.parametrize("lag", [1, 20])
@pytest.mark.parametrize("growth", [4.3, 6, 3])
@pytest.mark.parametrize("engine", ["native", "scipy"])
def test_cells_at_steady_state_come_back_in_each_interval_or_die_out(growth, lag, engine):
    """With `u = 1/b` the equation is linear. After the longer lag, troughs are near 1e-35."""

    def net(t):
        """The logarithm of the growth since the start of the interval, were there no crowding."""
        return growth * t - 100 * (t >= lag) + 100 * (np.exp(-((t - lag) % 24)) - np.exp(lag - 24))

    tight = {"epsrel": 1e-10, "epsabs": 0, "points": [lag]}
    crowding = quad(lambda t: growth * np.exp(net(t) - net(24)), 0, 24, **tight)[0]
    trough = max(-np.expm1(-net(24)), 0) / crowding
    solved = Solved(CYCLED, [dose(0, SS=1, II=24), *samples(24)], engine, TOLERANCE)
    assert_allclose(solved(G=growth, L=lag), trough, rtol=1e-3, atol=1e-90)


@pytest.mark.parametrize("engine", ENGINES)
def test_cells_that_a_pulse_seeds_grow_back(engine):
    text = """
        $COMPARTMENTS b
        $THETA W = 0.01
        $DES DADT(b) = EXP(-((T - 1)/W)**2)/W + (T - 12)*b
        $ERROR Y = b
    """
    found = Solved(text, samples(0, 23), engine, TOLERANCE)()[-1]
    assert_allclose(found, np.sqrt(np.pi) * np.exp(121e-4 / 4), rtol=1e-4)


@pytest.mark.parametrize(
    "rate, start", [("-(NET + 20*EXP(-T/10))*b", 0), ("-T*ABS(NET)*b", -5)], ids=["theta", "time"]
)
def test_a_loss_that_turns_negative_is_growth(rate, start):
    text = f"$COMPARTMENTS b\n$THETA NET = -10\n$PK A_0(b) = 1\n$DES DADT(b) = {rate}\n$ERROR Y = b"
    end, exact = (5, 1) if start else (20, np.exp(200 * np.exp(-2)))
    assert_allclose(Solved(text, samples(start, end), tolerance=TOLERANCE)()[-1], exact, rtol=1e-3)


SIGNED = """
    $INPUT X LOCF
    $COMPARTMENTS b
    $THETA K = 1, SLOPE = 0.1
    $PK
      A_0(b) = 1
      LOSS = {}
    $DES DADT(b) = -LOSS*b/(1 + 1e-12*b)
    $ERROR Y = b
"""


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "loss, values, slope",
    [("K*X", (1, -1), 0), ("K*(1 + SLOPE*X)", (0, 1), -2), ("K + SLOPE*X", (0, 1), -2)],
    ids=["covariate", "theta in a factor", "theta in a sum"],
)
def test_a_sign_that_only_the_data_or_the_estimates_give_is_growth(loss, values, slope, engine):
    """The amount falls by exp(-60), and rises by as much."""
    records = [*samples(0, X=values[0]), *samples(60, 120, X=values[1])]
    found = Solved(SIGNED.format(loss), records, engine, TOLERANCE)(SLOPE=slope)
    assert_allclose(found, [1, np.exp(-60), 1], rtol=1e-3)
