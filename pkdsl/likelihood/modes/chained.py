"""The sums over a subject's rows, from the pieces of `engines.occasions`, by the chain rule.

A piece's own variables are its etas, the amounts `u` that it starts from, and the directions. With
T their derivatives by the subject's variables, the data's Hessian is the sum of `T' H T`. H also
holds the second derivatives of the amounts at the piece's end, weighted by the *adjoints*: the
gradient of all later rows by those amounts. The determinant's gradient is found in the same way,
backwards. Nothing is left out, however much drug is carried over.
"""

import math
from typing import NamedTuple

import numpy as np

from pkdsl.compiled import entry_point, routine
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.occasions import Pieces
from pkdsl.likelihood.families.normal import Rows
from pkdsl.likelihood.modes.matrices import add_scaled, bandwidth, copy, dot, fill
from pkdsl.likelihood.modes.newton import FOUND, GOES_ON, SOURCES, Scratch, Searches, advance
from pkdsl.likelihood.modes.sums import add_determinant, add_rows

NEGLIGIBLE = 1e-40
"""A derivative that has decayed below this is set to zero, which spares the work on it."""


class Room(NamedTuple):
    """For one subject at a time."""

    carried: Floats
    """By piece, the derivatives of its `u` by the subject's variables."""
    informations: Floats
    """By piece, in its own variables."""
    gradient: Floats
    mixed: Floats
    covariance: Floats
    design: Floats
    """These four are in one piece's own variables."""
    adjoints: Floats
    crossed: Floats
    """The covariance of a piece's own etas and `u` with the subject's etas."""
    later: Floats
    """What the pieces after one say about its `u`: for two sums, of this piece and the next."""
    spare: Floats

    @classmethod
    def of(cls, pieces: Pieces, etas: int, variables: int) -> "Room":
        (count, rows), states = pieces.most, pieces.jets.shape[1] - 2
        own = pieces.slots.shape[1] + states
        width = own + variables - etas
        shapes = [(count, states, variables), (count, own, own), (width,), (own, width), (own, own)]
        shapes += [(rows, 2, width), (states,), (own, etas), (2, 2, states, variables), (own,)]
        return cls._make(map(np.empty, shapes))


@entry_point(*SOURCES)
def take_chained_round(
    pieces: Pieces,
    room: Room,
    tasks: Integers,
    searches: Searches,
    modes: tuple[Floats, ...],
    rows: Rows,
    factor: Floats,
    tolerance: float,
    noise: float,
    scratch: Scratch,
) -> int:
    """As `newton.take_round`."""
    _, _, _, gradients, mixed_hessians, informations, determinant_gradients, design = modes
    band, left = bandwidth(factor), 0
    for k in range(len(tasks)):
        t, a, b, data = tasks[k], pieces.firsts[k], pieces.firsts[k + 1], math.nan
        jets, starts, slots = pieces.jets, pieces.starts[a : b + 1], pieces.slots[a:b]
        first = searches[0][t]
        own_rows = rows[first : first + starts[-1] - starts[0] - len(slots)]
        if pieces.status[k] == 0:
            _carry_forward(jets, starts, slots, room, pieces.smallest)
            sums = gradients[t], mixed_hessians[t], informations[t]
            data = _add_pieces(jets, starts, slots, own_rows, room, sums)
        margin = noise * len(own_rows)
        end = advance(t, data, searches, modes, factor, band, tolerance, margin, scratch)
        if end == FOUND:
            out = determinant_gradients[t], design[first:]
            _add_determinant(jets, starts, slots, own_rows, room, scratch[0][3], out)
        elif end == GOES_ON:
            tasks[left] = t
            left += 1
    return left


@routine
def _scatter(out: Floats, own: Floats, slots: Integers, states: int) -> None:
    """Add a piece's entries for its etas and any directions to the subject's."""
    for a in range(len(slots)):
        out[slots[a]] += own[a]
    directions = own[len(slots) + states :]
    add_scaled(out[len(out) - len(directions) :], 1.0, directions)


@routine
def _spread(out: Floats, own: Floats, slots: Integers, carried: Floats) -> None:
    """Add `own T`: a gradient by a piece's own variables, as one by the subject's."""
    _scatter(out, own, slots, len(carried))
    for i in range(len(carried)):
        add_scaled(out, own[len(slots) + i], carried[i])


@routine
def _along(vector: Floats, a: int, slots: Integers, carried: Floats) -> float:
    """The product of a vector over the subject's etas with row `a` of T."""
    return vector[slots[a]] if a < len(slots) else dot(vector, carried[a - len(slots)])


@routine
def _carry_forward(
    jets: Floats, starts: Integers, slots: Integers, room: Room, smallest: float
) -> None:
    """Turn the amounts at each piece's end into `u`, and fill `carried`."""
    width = len(room.gradient)
    for p in range(len(slots)):
        for i in range(len(room.adjoints)):
            jet = jets[starts[p + 1] - 1, 2 + i]
            size = math.hypot(jet[0, 0], smallest)
            for b in range(1, 1 + width):
                jet[0, b] /= size
            for a in range(1, len(jet)):
                for b in range(1, 1 + width):
                    jet[a, b] = (jet[a, b] - jet[0, 0] * jet[0, a] * jet[0, b]) / size
            carried = room.carried[p, i]
            fill(carried, 0.0)
            if p > 0:
                before = jets[starts[p] - 1, 2 + i, 0, 1 : 1 + width]
                _spread(carried, before, slots[p - 1], room.carried[p - 1])
            for b in range(len(carried)):
                carried[b] = 0.0 if abs(carried[b]) < NEGLIGIBLE else carried[b]


@routine
def _add_pieces(
    jets: Floats,
    starts: Integers,
    slots: Integers,
    rows: Rows,
    room: Room,
    sums: tuple[Floats, Floats, Floats],
) -> float:
    """As `sums.add_rows`."""
    gradient, mixed, information = sums
    states, total = len(room.adjoints), 0.0
    fill(gradient, 0.0)
    for a in range(len(mixed)):
        fill(mixed[a], 0.0)
        fill(information[a], 0.0)
    for p in range(len(slots) - 1, -1, -1):
        first, end = starts[p], starts[p + 1] - 1
        own_rows = rows[first - starts[0] - p : end - starts[0] - p]
        total += add_rows(
            jets[first:end], own_rows, room.gradient, room.mixed, room.informations[p]
        )
        for i in range(states if p + 1 < len(slots) else 0):
            add_scaled(room.gradient, room.adjoints[i], jets[end, 2 + i, 0, 1:])
            for a in range(jets.shape[2] - 1):
                add_scaled(room.mixed[a], room.adjoints[i], jets[end, 2 + i, 1 + a, 1:])
        copy(room.adjoints, room.gradient[slots.shape[1] :])
        _scatter(gradient, room.gradient, slots[p], states)
        ends, carried = jets[end, 2:], room.carried[p]
        _add_congruent(mixed, room.mixed, ends, slots, p, carried, room.later[0])
        _add_congruent(information, room.informations[p], ends, slots, p, carried, room.later[1])
    return total


@routine
def _add_congruent(
    out: Floats, own: Floats, ends: Floats, slots: Integers, p: int, carried: Floats, later: Floats
) -> None:
    """Piece `p`'s step of the sum of `T' own T`, from the last piece backwards.

    The rows of `own T` for its etas go to `out`. Those for `u` wait in `later`, until the piece
    before passes them back to its own variables by the derivatives of the amounts at its end.
    """
    etas, width = slots.shape[1], out.shape[1]
    for a in range(len(own)):
        row = out[slots[p, a]] if a < etas else later[p % 2, a - etas, :width]
        if a >= etas:
            fill(row, 0.0)
        _spread(row, own[a], slots[p], carried)
        for i in range(len(ends) if p + 1 < len(slots) else 0):
            add_scaled(row, ends[i, 0, 1 + a], later[1 - p % 2, i])


@routine
def _add_determinant(
    jets: Floats,
    starts: Integers,
    slots: Integers,
    rows: Rows,
    room: Room,
    covariance: Floats,
    out: tuple[Floats, Floats],
) -> None:
    """As `sums.add_determinant`. Each piece's information changes with its own variables, and is
    carried to the subject's etas by a T that changes too."""
    gradient, design = out
    etas, states, own = slots.shape[1], len(room.adjoints), len(room.covariance)
    n = len(covariance)
    fill(gradient, 0.0)
    for p in range(len(slots) - 1, -1, -1):
        first, end, carried = starts[p], starts[p + 1] - 1, room.carried[p]
        row, spare = first - starts[0] - p, room.spare
        _own_covariance(room, covariance, slots[p], carried)
        own_rows = rows[row : row + end - first]
        add_determinant(
            jets[first:end], own_rows, room.covariance, room.gradient, room.design, spare
        )
        for j in range(end - first if design.shape[2] else 0):
            for part in range(2):
                fill(design[row + j, part], 0.0)
                _spread(design[row + j, part], room.design[j, part], slots[p], carried)
        if jets.shape[2] == 1:
            continue
        here, later = room.later[0, p % 2], room.later[0, 1 - p % 2]  # the gradient by `carried`
        for i in range(states):
            fill(here[i], 0.0)
            for a in range(own):
                add_scaled(here[i, :n], 2 * room.informations[p, etas + i, a], room.crossed[a])
        for i in range(states if p + 1 < len(slots) else 0):
            jet = jets[end, 2 + i]
            add_scaled(room.gradient, room.adjoints[i], jet[0, 1:])
            for a in range(own):
                weight = _along(later[i, :n], a, slots[p], carried)
                add_scaled(room.gradient, weight, jet[1 + a, 1:])
            for k in range(states):
                add_scaled(here[k], jet[0, 1 + etas + k], later[i])
        copy(room.adjoints, room.gradient[etas:])
        _scatter(gradient, room.gradient, slots[p], states)


@routine
def _own_covariance(room: Room, covariance: Floats, slots: Integers, carried: Floats) -> None:
    """Fill `crossed` and `covariance` for a piece, from the covariance of the subject's etas."""
    for a in range(len(room.crossed)):
        if a < len(slots):
            copy(room.crossed[a], covariance[slots[a]])
        else:
            fill(room.crossed[a], 0.0)
            for c in range(len(covariance)):
                add_scaled(room.crossed[a], carried[a - len(slots), c], covariance[c])
        for b in range(len(room.crossed)):
            room.covariance[a, b] = _along(room.crossed[a], b, slots, carried)
