"""The record that every routine of the native runtime takes as `w`.

Jets come in two layouts. The *full* one has every direction that was asked for. The *solver's* one
drops the directions that the solver's inputs do not follow, or follow as they do another: `TVCL`
moves `CL` just as `ETA_CL` does, and a sigma does not move it at all.

The classes give the record both its dtype and its type for mypy. A yes or no is 1 or 0.
"""

from pathlib import Path

from numba import from_dtype, types

from pkdsl.engines import accuracy, events, failures
from pkdsl.engines.events.plan import dtype_of
from pkdsl.engines.native.runtime.memory.vectors import Address


class Functions:
    """Addresses of machine code, or 0 for what the model does not need."""

    # The kernel's stages: see `Program`, `LinearSystem` and `ClosedForm`.
    individual: int
    output: int
    rates: int
    rates_jacobian: int
    decay: int
    too_long: int
    too_long_for_dose: int
    coefficients: int
    decompose: int
    free: int
    forced: int

    # The runtime's own callbacks.
    propagate: int
    integrate: int
    explicit: int
    implicit: int
    steady_state: int
    repeat: int
    settle: int
    may_hide_crossing: int
    locate: int
    pass_crossing: int


class Dimensions:
    """What the model is like, and which derivatives are asked for."""

    # How many there are of each.
    states: int
    switches: int
    timers: int
    outputs: int
    statics: int
    solver_statics: int
    parameters: int
    etas: int
    columns: int
    occasion_columns: int
    errors: int
    all_weights: int
    decomposition_size: int  # jets in the closed form's eigendecomposition; 0 without one
    coefficient_count: int  # the entries of a linear system's matrix that are not zero
    entries: int  # the distinct entries of its exponential
    diagonal_entries: int  # those of them, the first, that are on the diagonal
    shapes: int  # outputs of `decay`
    network_rows: int  # scratch rows for the networks' derivatives by their weights

    is_linear: int  # whether the rates are those of a `LinearSystem`
    produces: int  # whether a linear system has an input of its own
    own_doses: int  # see `Program.own_doses`
    timed: int  # whether the rates read any clock
    aging: int  # whether they read the time since a dose
    dated: int  # whether they read T
    reads_clocks: int  # whether the outputs read any clock

    # The directions, in their order in a jet.
    slots: int  # the entries of the eta vector
    directions: int  # the named parameters that are directions
    weights: int  # the weights that are

    rows: int  # of a jet: 0 for values alone, 1 at first order, 1 + slots at second
    full_width: int  # doubles in a row of a full jet
    full_size: int  # and in the whole of it
    jacobian_width: int  # doubles in a rate with its derivatives by the amounts
    tolerance: float


class Products:
    """Tables that say how to multiply by a linear system's matrices: see `native.products`."""

    rates_by_amounts: Address
    rates_by_entries: Address
    entries_by_amounts: Address
    entries_by_entries: Address
    block_rows: Address
    block_columns: Address


class Progress:
    """How far the present subject has been solved."""

    width: int  # doubles in a row of the solver's jets
    size: int  # and in the whole of one
    all_registers: Address  # the plan's tables
    all_steps: Address
    all_acting: Address
    step_count: int  # the plan's steps
    last_taken: int  # the last of them that `repeat` has carried out
    is_lacking: int  # whether `propagate` or `implicit` was called for, and is 0
    scale: float  # the largest dose or amount so far
    depth: float  # a factor on the floors of the fading amounts: see `next_depth`
    lowest: float  # the least reading of a logged amount, over its peak
    steps_left: int  # of the subject's step budget
    reading: Address  # the amounts for the next READ step
    decomposed: int  # the context that `decomposition` is for, or -1

    # The matrix exponential (see `exponential`).
    prepared: int  # the context that `matrix` is for, or -1
    fastest_loss: float  # the most negative entry of its diagonal, negated
    fastest_rate: float  # a bound on its eigenvalues
    longest_piece: float  # the longest time that one series may cover
    base_step: float  # the time that the first of `powers` covers
    levels: int  # how many of them there are
    uses_powers: int
    uses_ahead: int  # the segments that the context lasts for

    # The present run of segments (see `segments`).
    begin: float  # the time at its start
    span: float  # its length
    done: float  # the part of that length that has been solved
    last_of_run: int  # the index of its last step in the plan
    latest: int  # as in `PlanStep`
    flags: int
    context: int
    statics_here: Address  # the solver's statics in its context
    acting: Address  # its first entry of `Plan.acting`
    acting_count: int
    youngest: float  # the time at which its youngest dose entered

    # The solver.
    step: float  # the length of the next step
    taken: float  # and of the last
    first_step: float  # the length that suited after the last jump, or 0
    after_jump: int  # whether the amounts or their rates have just jumped
    is_stiff: int  # whether the implicit method is in use
    signs: int  # recent steps that would have suited the other method
    is_shifted: int  # whether the present time has derivatives, as after a lag
    next_rates: int  # the stage that holds the rates at `x`, or -1 if none does
    crossed: int  # the switch that crossed its threshold in the last step, or -1
    rise: float  # the change of its level over that step


class Regions:
    """Arrays of doubles. `workspace` gives their sizes."""

    # For each compartment.
    term: Address  # the kernel's function for its per-dose term
    term_jacobian: Address
    initial: Address  # the static of its initial amount, or -1
    passive: Address  # these five are as in `Program`
    always_regrowing: Address
    regrowing_if: Address
    fading: Address
    logged: Address
    regrowing: Address  # whether it can grow back in the present subject
    unread: Address  # whether no DADT or switch reads it
    is_read: Address  # whether an output reads it
    peak: Address  # its largest amount so far
    floor_fraction: Address  # the fraction of its peak that is its floor
    floors: Address  # the amount below which its error is absolute
    held: Address  # whether it is switched off in `matrix`

    # Plain numbers that the kernel reads.
    tests: Address  # each switch's `Test`
    given: Address  # the parameters, the etas and a context's covariates
    seeds: Address  # for each parameter and eta, its direction or 0
    weight_values: Address
    record: Address  # a record's columns and residual errors
    flag_values: Address  # of the timers, then of the switches
    length: Address  # the time that the closed form covers

    # Jets in the full layout.
    full_statics: Address
    full_amounts: Address
    full_clocks: Address
    full_networks: Address
    results: Address

    # For each direction.
    source_direction: Address  # the solver's direction that a full one is a multiple of
    direction_factor: Address  # that multiple
    kept_direction: Address  # the full direction that each of the solver's is
    full_allowance: Address  # the error allowed in a derivative, over that in its amount
    allowance: Address

    # Jets in the solver's layout.
    solver_jets: Address  # its statics, by context
    decomposition: Address
    networks: Address
    registers: Address
    clocks: Address  # T, TAD, a dose's age and amount, and the step in T and in TAD
    shift: Address  # a time whose value is zero and whose derivatives are not
    x: Address  # the amounts before a step
    y: Address  # after it
    between: Address  # interpolated within it
    stages: Address  # the rates at the Runge-Kutta stages
    probe: Address  # the rates at a trial point
    spare: Address
    inflow: Address  # the infusions' rates, for a linear system
    jacobian: Address
    factors: Address  # the LU factors of the implicit method's matrix

    # The matrix exponential.
    matrix: Address  # what `coefficients` gives
    powers: Address  # the entries of the exponentials over `base_step` times 1, 2, 4, ...
    departures: Address  # the values on the diagonal of the last of them, less 1
    terms: Address  # two terms of a series
    gained: Address  # what the inflow adds over the time of one of `powers`

    # The search for a steady state, and for intervals that repeat.
    saved: Address  # the amounts before it
    fixed: Address  # the present estimate of the fixed point
    correction: Address
    cycle_factors: Address  # the LU factors of Newton's matrix


class Work(Functions, Dimensions, Products, Progress, Regions):
    """In compiled code, one entry of an array of dtype `WORK`."""


WORK = dtype_of(Work)

SOLVER_CALL = types.float64(from_dtype(WORK), types.float64, types.float64)
"""The signature of the callbacks."""

FREE, FORCED = -1.0, 1.0
"""What `propagate` may be told in place of 0: see `advance_linearly`."""

SOURCES = (
    Path(__file__).parents[1],
    Path(events.__file__).parent,
    Path(accuracy.__file__),
    Path(failures.__file__),
)
"""What the compiled runtime is made from."""
