"""The tables of a plan, and those that it is made from.

Each is a structured array. The class of its entries gives both its dtype and its type for mypy.
"""

from typing import NamedTuple, Protocol, TypedDict, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

Entry = TypeVar("Entry")


class Entries(Protocol[Entry]):
    """A structured array. An entry is a view: writing to its fields changes the array."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Entry: ...

    def __setitem__(self, index: int, entry: Entry, /) -> None: ...


def dtype_of(fields: type) -> np.dtype:
    """A structured dtype with the class's annotated fields, as 64-bit integers and doubles."""
    hints = get_type_hints(fields).items()
    return np.dtype([(name, "f8" if kind is float else "i8") for name, kind in hints], align=True)


CONSTANT, STATIC, ADD, SUBTRACT, MULTIPLY, DIVIDE, AMOUNT = range(7)


class Register(TypedDict):
    """`left` and `right` are earlier registers. For STATIC they are the context and the static,
    and for AMOUNT `left` is the dose's record."""

    operation: int
    left: int
    right: int
    value: float


RESET, ADVANCE, BOLUS, EMPTY, READ, STEADY, ADD_STEADY = range(7)


class PlanStep(TypedDict):
    """What to do next, by its `kind`. A context is one set of covariate values.

    RESET       Set the amounts to the initial ones of `context`.
    ADVANCE     Integrate from register `start` to register `value` in `context`, with the timers'
                `flags` as bits, under `plan.acting[first:last]`. Its length may be zero, or a
                rounding error below, while its derivatives are not.
    BOLUS       Add register `value` to compartment `target`.
    EMPTY       Set compartment `target` to zero.
    READ        Compute the outputs of the subject's record `target`, in `context`.
    STEADY      The next `target` steps are one dosing interval. Find the amounts that it maps to
                themselves, starting from the initial ones of `context`, and take them. Passive
                compartments keep their amounts.
    ADD_STEADY  The same, but add them to the present amounts.
    """

    kind: int
    target: int
    start: int
    value: int
    context: int
    latest: int
    """The register of the time at which the latest dose began to enter, or -1 before the first."""
    flags: int
    first: int
    last: int


WAITING, INFUSION, TERM, OFF = range(4)

AVERAGED = 2

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
PACES, PIECES = ((1 + _NODES) / 2) ** 2, (1 + _NODES) / 2 * _WEIGHTS
"""A term is averaged over an infusion by Gauss-Legendre quadrature in the square root of the age.
While the infusion runs, piece k holds the fraction `PIECES[k]` of what has entered, and its age is
the fraction `PACES[k]` of the time since the start."""


class Acting(TypedDict):
    """Something that changes the rates during a step, by its `role`.

    INFUSION  Register `value` flows into `target`.
    TERM      A dose of register `value` entered `target` at register `since`, and acts through a
              per-dose term with its own timers' `flags`. With a `node` of 0 or more, it is that
              piece of an infusion which has run at the rate `value` since then (see `PACES`).
    OFF       `target` is held at zero.
    """

    role: int
    target: int
    value: int
    since: int
    flags: int
    node: int


class Queued(Acting):
    """Something that is acting or waiting, with the time at which its next event is `due`.

    WAITING   Doses `next` to `last` of record `row` have yet to enter by `route`, after the lag in
              register `value`.
    INFUSION  It ends at register `since`, and has a `route` if its rate is modelled.
    TERM      A piece of an infusion that ends at register `row`. From then on it is a dose of
              register `last` that entered at register `next`.
    """

    due: float
    row: int
    route: int
    next: int
    last: int


class DoseRoute(TypedDict):
    """How the doses to `source` enter `target`. The last four are statics, or -1 if not given."""

    source: int
    target: int
    bolus: int
    """1 if the amount itself enters the target."""
    term: int
    """1 if the target has a per-dose term, and `AVERAGED` if that is averaged over an infusion."""
    fraction: int
    lag: int
    rate: int
    duration: int


ON_CLOCK, ON_LATEST, ON_EACH_DOSE = range(3)


class ClockTimer(TypedDict):
    """A condition that turns true when `clock` passes the static `threshold`."""

    clock: int
    threshold: int


class Head(TypedDict):
    """The scheduler's state. The first four fields count each table's entries in use."""

    registers: int
    steps: int
    acting: int
    queued: int
    room: int
    """How many entries each table can hold."""
    status: int
    """0, or the failure at the record `row`."""
    row: int
    now: int
    """The register of the time that has been reached."""
    latest: int
    context: int
    flags: int
    first: int
    """The queue's entries before this one are left out while a steady state is planned."""
    silent: int
    """1 while events pass without adding steps."""
    horizon: float
    """The age at which a dose's per-dose term is dropped."""
    amounts: int
    """The operation of a dose's amount: CONSTANT, unless it is set to AMOUNT for derivatives."""


REGISTER, STEP, ACTING, QUEUED = map(dtype_of, (Register, PlanStep, Acting, Queued))
ROUTE, TIMER, HEAD = map(dtype_of, (DoseRoute, ClockTimer, Head))


class Plan(NamedTuple):
    head: Entries[Head]
    """It has one entry."""
    registers: Entries[Register]
    steps: Entries[PlanStep]
    acting: Entries[Acting]
    queue: Entries[Queued]


class Subject(NamedTuple):
    records: NDArray[np.void]
    """Of dtype `RECORD`."""
    wanted: NDArray[np.bool_]
    """For each record, whether to read it."""
    contexts: NDArray[np.int64]
    """For each record, the context of the interval that leads to it, and its own."""
    statics: NDArray[np.float64]
    """Values, by context and static."""
    routes: Entries[DoseRoute]
    timers: Entries[ClockTimer]
    own_doses: bool
    """Whether F, rate and duration come from the dose's record, not from when it enters."""


def empty_plan(size: int) -> Plan:
    """Room for `size` entries in each table. On PLAN_FULL, schedule again in a larger one."""
    tables = (np.zeros(size, dtype) for dtype in (REGISTER, STEP, ACTING, QUEUED))
    plan = Plan(np.zeros(1, HEAD), *tables)
    plan.head[0]["room"] = size
    return plan
