"""The model as plain, frozen data. The language validates it; nothing here does.

A theta, an eta, a residual error, a data column and a compartment's amount are each
`symbol(name)`, with the spelling of the declaration. Code is in single-assignment form: a variable
that is assigned again, or merged after an IF, gets a new symbol, named as `model.symbols` says.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal, TypeVar

from sympy import Expr, S, Symbol

from pkdsl.model.functions import symbol
from pkdsl.model.priors import Prior

CLOCK = symbol("T")
SINCE_DOSE = symbol("TAD")
HISTORY = PREVIOUS, HAS_PREVIOUS = symbol("#previous"), symbol("#has_previous")
"""The subject's previous `DV` of the row's endpoint, and whether there is one."""
HAS_KEPT = symbol("#has_kept")
"""Whether the subject has an earlier record, from which `KEPT` can take a value."""


def hazard_integrals(outcome: int) -> tuple[Symbol, Symbol]:
    """Of an `EVENT`'s hazard and of its absolute value, since that endpoint's previous row."""
    return symbol(f"#accrued_{outcome}"), symbol(f"#absolute_{outcome}")


def dose_symbol(compartment: str) -> Symbol:
    """`DOSE(name)`. The language ensures that each `DADT` is linear in it."""
    return symbol(f"DOSE({compartment})")


def variance_symbol(row: str, column: str) -> Symbol:
    """An entry of an omega or sigma block; on the diagonal, the language's `VARIANCE(name)`."""
    return symbol(f"VARIANCE({entry_name(row, column)})")


def entry_name(row: str, column: str) -> str:
    return row if row == column else f"{row},{column}"


@dataclass(frozen=True, slots=True)
class Theta:
    name: str
    value: float
    lower: float = float("-inf")
    upper: float = float("inf")
    fixed: bool = False
    label: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Block:
    """Etas or residual errors that may be correlated. A lone variance is a block of one."""

    names: tuple[str, ...]
    rows: tuple[tuple[float, ...], ...]
    """The lower triangle of the covariance matrix."""
    fixed: bool = False
    zeros: frozenset[tuple[int, int]] = frozenset()
    """Structural zeros below the diagonal, as (row, column)."""
    per: str | None = None
    """The column whose values are the occasions, or for residual errors the samples. It is one of
    `Model.columns`."""
    labels: tuple[str, ...] = field(default=(), compare=False)

    def entries(self) -> Iterator[tuple[int, int]]:
        return ((i, j) for i in range(len(self.names)) for j in range(i + 1))


@dataclass(frozen=True, slots=True)
class Column:
    """A data column that `$INPUT` declares, or a standard one that the code reads."""

    name: str
    """Upper case for a standard column."""
    header: str
    """Its name in the file, which differs after a rename."""
    carry: Literal["LOCF", "NOCB"] | None = None
    levels: tuple[str, ...] = ()
    """For a text column, the strings it is compared with: `levels[k]` reads as k, others as -1."""
    sources: tuple[str, ...] = ()
    """`FROM`: the columns from which it was worked out, and with which it would have to change."""


@dataclass(frozen=True, slots=True)
class Route:
    """A line of `$DOSE`: doses given to compartment `source` enter `target`."""

    source: int
    target: int
    bolus: bool = True
    fraction: Expr = S.One
    lag: Expr = S.Zero
    rate: Expr | None = None
    duration: Expr | None = None


@dataclass(frozen=True, slots=True)
class Assignment:
    """`target = value`. Both branches of an IF are computed, and merged by `Select`."""

    target: Symbol
    value: Expr
    block: Literal["PK", "DES", "ERROR"]
    guard: Expr = S.One
    """The condition under which the user's code runs this line. Elsewhere it may be NaN."""
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Kept:
    """`KEPT(name, first)`. The code reads `symbol`, which is the previous record's `update`."""

    name: str
    update: Expr

    @property
    def symbol(self) -> Symbol:
        return kept_symbol(self.name)


def kept_symbol(name: str) -> Symbol:
    return symbol(f"#kept_{name}")


@dataclass(frozen=True, slots=True)
class Mixture:
    """`$MIXTURE`: each subject is in one of the classes, and the data do not say which."""

    name: str
    classes: tuple[str, ...]
    shares: tuple[Expr, ...]
    known: int | None = None
    """The class that everyone is taken to be in, as after `--set`. No model's text says this."""

    @property
    def symbol(self) -> Symbol:
        """In the code it reads as k for `classes[k]`. It has an entry in the parameter vector."""
        return symbol(self.name)

    @property
    def probability_headers(self) -> list[str]:
        """In tables. No name of a model can be the same."""
        return [f"P({name})" for name in self.classes]

    def only(self, known: int) -> "Mixture":
        shares = tuple(S.One if k == known else S.Zero for k in range(len(self.classes)))
        return Mixture(self.name, self.classes, shares, known)


class Kind(IntEnum):
    """What `Model.observation` holds on a row."""

    NONE = 0
    NORMAL = 1
    LOGNORMAL = 2
    """`LOG(Y)`: the observation's logarithm."""
    LOGLIKELIHOOD = 3


@dataclass(frozen=True, slots=True)
class Outcome:
    """One `Y ~ FAMILY(...)`. To engines and estimators, its rows are `Kind.LOGLIKELIHOOD`."""

    family: str
    """A key of `families.FAMILIES`."""
    arguments: tuple[Expr, ...]
    """Symbols or numbers. An `EVENT`'s hazard is followed by its `hazard_integrals`."""
    density: Expr = S.NaN
    """The symbol that the code assigns the log likelihood to."""
    is_logged: bool = False
    first: int = 0
    """The `DV` of the first category."""
    is_repeated: bool = False
    is_terminal: bool = False
    entry: Expr = S.Zero
    """The time from which the subject is at risk: zero, or a column."""
    line: int = field(default=0, compare=False)


HIDDEN = 20
"""A network's units, unless its text gives their number."""

SHARPNESS = 50.0
"""The softplus activation is `log(1 + exp(SHARPNESS * z)) / SHARPNESS`."""


@dataclass(frozen=True, slots=True)
class Weights:
    """A network's entry in `$WEIGHTS`.

    With `u = (input - anchor) / scale`, the bare network is
    `sum_h outer[h] * act(sum_i inner[i][h] * u[i] + offsets[h]) + bias`, and the result is
    `output_scale` times that, less its value at the anchor where the network is anchored.
    A `neg` network uses `-inner**2`, and `1 + tanh` for `tanh`. With two layers, `outer` weighs
    `act(sum_h middle[h][m] * first[h] + second_offsets[m])` of the first layer's activities.
    """

    anchor: tuple[float, ...]
    scale: tuple[float, ...]
    output_scale: float
    ranges: tuple[tuple[float, float], ...]
    """For each input, the lowest and highest value in training."""
    values: tuple[float, ...]
    """`inner` by rows, then `offsets`; with two layers `middle` by rows, then `second_offsets`;
    then `outer`, and `bias` if the network has one."""
    sign: int = 0
    """If not 0, an output of the other sign is clipped to zero."""
    averages_infusions: bool = False
    """Whether an infusion enters the network's per-dose term as a train of small boluses. If not,
    its whole amount counts from its start."""
    durations: tuple[float, ...] | None = field(default=None, compare=False)
    """In that case, those of the doses in training, if they are known. A bolus has 0."""


@dataclass(frozen=True, slots=True)
class Network:
    """One output of an `NN(...)`. The code holds `output = NetworkCall(k, *inputs)`."""

    name: str
    inputs: tuple[Expr, ...]
    output: Symbol
    hidden: int = HIDDEN
    activation: Literal["softplus", "relu", "tanh"] = "softplus"
    negative: bool = False
    bias: bool = False
    positive: bool = False
    signed: bool = False
    """Whether training may not infer a sign, nor any other limit on the drug that it moves."""
    direction: int = 0
    """1 if it increases with its first input, and -1 if it decreases."""
    whole_infusions: bool = False
    """Whether it is to be trained without `Weights.averages_infusions`."""
    weights: Weights | None = None
    input_texts: tuple[str, ...] = field(default=(), compare=False)
    second: int = 0
    """The units of a second hidden layer, which follows the `hidden` ones."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The units of each hidden layer."""
        return (self.hidden, self.second) if self.second else (self.hidden,)

    @property
    def knees(self) -> int:
        """How many weights the hidden layers have. The output is linear in the rest."""
        return (len(self.inputs) + 1) * self.hidden + (self.hidden + 1) * self.second

    @property
    def size(self) -> int:
        return self.knees + self.widths[-1] + self.bias


@dataclass(frozen=True, slots=True)
class Settings:
    """`$ESTIMATION`, with words in upper case. None leaves the choice to the defaults."""

    method: str | None = None
    interaction: bool = True
    modes: str = "BEST"
    """Of a subject's etas: BEST, or NEAREST for the one that a search from zero finds."""
    covariance: str = "SANDWICH"
    loss: str | None = None
    optimizer: str | None = None
    maxeval: int | None = None
    tol: float | None = None
    """The solver's relative tolerance."""
    seed: int | None = None
    shrinkage: str = "INFORMED"
    """Whose etas count towards shrinkage: ALL subjects', or only those INFORMED by some data."""
    lntwopi: bool = False
    """Whether the OFV includes `log(2 pi)` for each normally distributed observation."""
    eonly: bool = False
    """Whether the last of several methods only evaluates the estimates of the one before."""
    prior_constant: float = 0.0
    """What `ofv_with_prior` has besides the OFV and the priors' penalty."""
    simulation: bool = True
    """False where the model lacks code that a simulation of it would need."""
    sampled: tuple[int, ...] = ()
    """If any are given, the only values of `CMT` for which the model has an observation."""
    boluses: tuple[int, ...] = ()
    """The values of `CMT` whose doses take the rate or duration of `$DOSE` only if `RATE` asks."""
    raw_data: int | None = None
    """The fingerprint of a control stream's data file, if the model would misread that file."""


@dataclass(frozen=True, slots=True)
class Layout:
    """Where the estimates stand in `Model.text`, so that they can be replaced without parsing."""

    estimates: tuple[tuple[int, int, float], ...] = ()
    """The start, end and value of each theta, omega entry and sigma entry."""
    weights: tuple[int, int] | None = None
    """The `$WEIGHTS` block, as a slice."""


@dataclass(frozen=True, repr=False)
class Model:
    title: str
    columns: tuple[Column, ...]
    ignore: tuple[Expr, ...]
    """Conditions on columns; a row where any holds is dropped."""
    compartments: tuple[str, ...]
    routes: tuple[Route, ...]
    """The lines of `$DOSE`. A compartment without a line of its own takes its doses plainly."""
    thetas: tuple[Theta, ...]
    omegas: tuple[Block, ...]
    sigmas: tuple[Block, ...]
    code: tuple[Assignment, ...]
    initial: tuple[Expr, ...]
    """`A_0` of each compartment."""
    rates: tuple[Expr, ...]
    """`DADT` of each compartment."""
    observation: Expr
    """`Y`, `LOG(Y)` or the log likelihood, as `kind` says; NaN where it is `Kind.NONE`."""
    kind: Expr
    table: tuple[tuple[str, Expr], ...]
    networks: tuple[Network, ...]
    settings: Settings
    priors: tuple[Prior, ...] = ()
    mixture: Mixture | None = None
    outcomes: tuple[Outcome, ...] = ()
    outcome: Expr = S.NegativeOne
    """A row's index into `outcomes`, or -1. The data alone decide it."""
    units: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """`$UNITS`: each name in upper case, with its unit."""
    kept: tuple[Kept, ...] = ()
    text: str = field(default="", compare=False)
    source: str = field(default="<model>", compare=False)
    """The file's name, for messages."""
    layout: Layout = field(default=Layout(), compare=False)
    parsed: "Model | None" = field(default=None, compare=False)
    """What `text` parses to. After `dataclasses.replace`, it shows what the text does not say."""

    def __repr__(self) -> str:
        return self.text

    @cached_property
    def etas(self) -> tuple[str, ...]:
        return tuple(name for block in self.omegas for name in block.names)

    @cached_property
    def errors(self) -> tuple[str, ...]:
        return tuple(name for block in self.sigmas for name in block.names)

    @cached_property
    def occasion_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(block.per for block in self.omegas if block.per))

    @cached_property
    def sample_column(self) -> str | None:
        """That of `$SIGMA PER`. A subject's rows with one value of it share those errors."""
        return next((block.per for block in self.sigmas if block.per), None)

    @cached_property
    def dose_terms(self) -> tuple[Expr, ...]:
        """Every route's F, lag, and rate or duration where it has one."""
        terms = (t for r in self.routes for t in (r.fraction, r.lag, r.rate, r.duration))
        return tuple(term for term in terms if term is not None)

    @cached_property
    def events(self) -> dict[int, Outcome]:
        """The outcomes whose hazard is integrated, by their index."""
        numbered = enumerate(self.outcomes)
        return {k: o for k, o in numbered if hazard_integrals(k)[0] in o.arguments}

    @cached_property
    def has_dropout(self) -> bool:
        return any(outcome.is_terminal for outcome in self.outcomes)

    @cached_property
    def hazard_terms(self) -> tuple[Expr, ...]:
        """Each event's hazard and time of entry. Like the rates, they are read between rows."""
        return tuple(t for event in self.events.values() for t in (event.arguments[0], event.entry))

    @cached_property
    def reads_previous(self) -> bool:
        return any(PREVIOUS in roots for roots in self._roots.values())

    @property
    def shares(self) -> tuple[Expr, ...]:
        return self.mixture.shares if self.mixture else ()

    @cached_property
    def _roots(self) -> dict[Symbol, frozenset[Symbol]]:
        """A kept value depends on itself, and on all that any earlier record made it from."""
        roots = trace_roots(self.code)
        if not self.kept:
            return roots
        behind = {kept.symbol: roots_of([kept.update], roots) | {kept.symbol} for kept in self.kept}
        for _ in self.kept:
            behind = {name: roots_of(read, behind) for name, read in behind.items()}
        return {name: roots_of(read, behind) for name, read in roots.items()} | behind

    def reads(self, expressions: Iterable[Expr]) -> frozenset[Symbol]:
        """The parameters, columns, amounts and clocks that the expressions depend on."""
        return roots_of(expressions, self._roots)


AnyModel = TypeVar("AnyModel", bound=Model)
"""For what keeps a model's class, such as `pkdsl.Model`, which adds the edits to this one."""


def roots_of(
    expressions: Iterable[Expr], roots: dict[Symbol, frozenset[Symbol]]
) -> frozenset[Symbol]:
    return frozenset().union(*(roots.get(s, (s,)) for e in expressions for s in e.free_symbols))


def trace_roots(code: Iterable[Assignment]) -> dict[Symbol, frozenset[Symbol]]:
    """For each assigned symbol, the unassigned ones that it depends on."""
    roots: dict[Symbol, frozenset[Symbol]] = {}
    for assignment in code:
        roots[assignment.target] = roots_of([assignment.value], roots)
    return roots
