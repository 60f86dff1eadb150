"""`$THETA`, `$OMEGA` and `$SIGMA`, in all their forms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pkdsl.nonmem.stream.listing import LARGEST_BLOCK, MOST_PARAMETERS, Entry, Listing, number_of
from pkdsl.nonmem.stream.records import Record, Stream

NO_BOUND = 1e6
"""NONMEM's stand-in for infinity."""
ROUNDING = 0.1
"""How far below 0 rounding to two digits may put an eigenvalue of a block's correlations."""


@dataclass
class Parameter:
    key: str
    """`THETA(3)`, `ETA(1)` or `EPS(2)`: what the code calls it."""
    label: str = ""
    """The name that the stream declares for it."""
    comment: str = ""
    remark: str = ""
    """The comment of a line of code that only gave it a name."""


@dataclass
class Theta(Parameter):
    value: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    fixed: bool = False


@dataclass
class Block:
    members: list[Parameter]
    rows: list[list[float]]
    """The lower triangle of the covariance matrix."""
    fixed: bool
    line: int
    copies: list[list[Parameter]] = field(default_factory=list)
    """The members of the SAME blocks that follow."""
    per: str | None = None


@dataclass
class Parameters:
    thetas: list[Theta]
    omegas: list[Block]
    sigmas: list[Block]

    def __iter__(self) -> Iterator[Parameter]:
        yield from self.thetas
        for block in (*self.omegas, *self.sigmas):
            for members in (block.members, *block.copies):
                yield from members


def read_parameters(stream: Stream) -> Parameters:
    thetas, omegas = read_thetas(stream, "THETA"), read_blocks(stream, "OMEGA", "ETA")
    if omegas and all(block.fixed and block.rows == [[NO_BOUND]] for block in omegas):
        stream.refuse(omegas[0].line, "unconstrained etas (1.0E+06 FIXED)")
    return Parameters(thetas, omegas, read_blocks(stream, "SIGMA", "EPS"))


def read_thetas(stream: Stream, record_name: str) -> list[Theta]:
    thetas: list[Theta] = []
    for record in stream.named(record_name):
        listing = Listing(stream, record)
        _limit(stream, record, len(thetas) + len(listing.entries))
        comments = listing.comments([entry.line for entry in listing.entries])
        names = listing.names(len(comments))
        for entry, comment, name in zip(listing.entries, comments, names, strict=False):
            theta = Theta(f"THETA({len(thetas) + 1})", entry.label or name, comment)
            thetas.append(_with_values(stream, theta, entry))
    return thetas


def _limit(stream: Stream, record: Record, count: int) -> None:
    if count > MOST_PARAMETERS:
        raise stream.error(record.line, f"${record.name} may declare at most {MOST_PARAMETERS:,}")


def _with_values(stream: Stream, theta: Theta, entry: Entry) -> Theta:
    if not 1 <= len(entry.numbers) <= 3:
        raise stream.error(
            entry.line, "expected initial, (lower, initial) or (lower, initial, upper)"
        )
    padded = (None, *entry.numbers) if len(entry.numbers) == 1 else entry.numbers
    low, value, high = (*padded, None)[:3]
    lower = -math.inf if low is None or low <= -NO_BOUND else low
    upper = math.inf if high is None or high >= NO_BOUND else high
    if value is None:
        value = (lower + upper) / 2
        stream.note(entry.line, f"{theta.key} has no initial value: it starts between its bounds")
    fixed = "FIX" in entry.words or lower == upper
    if not (lower < value < upper or (fixed and lower <= value <= upper and math.isfinite(value))):
        raise stream.error(entry.line, f"the initial value of {theta.key} is not inside its bounds")
    if value in (lower, upper):
        lower, upper = -math.inf, math.inf
    return replace(theta, value=value, lower=lower, upper=upper, fixed=fixed)


def read_blocks(stream: Stream, name: str, variable: str) -> list[Block]:
    blocks: list[Block] = []
    count = 0
    for record in stream.named(name):
        listing = Listing(stream, record)
        if "SAME" in listing.words:
            added = _repeat(listing, blocks)
        else:
            new = [_full(listing)] if "BLOCK" in listing.words else _diagonal(listing)
            blocks += new
            added = [member for block in new for member in block.members]
        _limit(stream, record, count + len(added))
        for member in added:
            count += 1
            member.key = f"{variable}({count})"
    return [part for block in blocks for part in _checked(stream, block)]


def _repeat(listing: Listing, blocks: list[Block]) -> list[Parameter]:
    size = listing.count("BLOCK", LARGEST_BLOCK)
    if not blocks or listing.entries or size not in (None, len(blocks[-1].members)):
        raise listing.stream.error(
            listing.record.line, "SAME takes no values, and must follow a block of the same size"
        )
    size = len(blocks[-1].members)
    copies = [
        [Parameter("", name) for name in listing.names(size)[:size]]
        for _ in range(listing.count("SAME", MOST_PARAMETERS) or 1)
    ]
    blocks[-1].copies += copies
    return [member for copy in copies for member in copy]


def _diagonal(listing: Listing) -> list[Block]:
    entries = listing.singles()
    _limit(listing.stream, listing.record, len(entries))
    _expect(listing, len(entries), listing.count("DIAGONAL", MOST_PARAMETERS) or len(entries) or 1)
    comments = listing.comments([entry.line for entry in entries])
    blocks = []
    for entry, comment, name in zip(entries, comments, listing.names(len(entries)), strict=False):
        value = entry.numbers[0] or 0.0
        variance = value * value if entry.words & {"SD", "CHOLESKY"} else value
        member = Parameter("", entry.label or name, comment)
        blocks.append(Block([member], [[variance]], "FIX" in entry.words, entry.line))
    return blocks


def _full(listing: Listing) -> Block:
    size, line = listing.count("BLOCK", LARGEST_BLOCK) or 1, listing.record.line
    rows, columns = np.tril_indices(size)
    entries = listing.singles()
    if bracket := listing.words.get("VALUES"):
        pair = [number_of(word) for word in bracket.words]
        if len(pair) != 2 or None in pair or entries:
            raise listing.stream.error(line, "expected VALUES(diagonal, off-diagonal) alone")
        entries = [Entry((pair[int(off)],), line) for off in rows != columns]
    _expect(listing, len(entries), len(rows))
    lower = np.zeros((size, size))
    lower[rows, columns] = [entry.numbers[0] for entry in entries]
    comments = listing.comments([entries[k].line for k in np.flatnonzero(rows == columns)])
    labels = [entries[k].label for k in np.flatnonzero(columns == 0)]
    names = listing.names(size)
    members = [Parameter("", labels[i] or names[i], comments[i]) for i in range(size)]
    matrix = _covariances(lower, set(listing.words))
    triangle = [matrix[i, : i + 1].tolist() for i in range(size)]
    return Block(members, triangle, "FIX" in listing.words, line)


def _expect(listing: Listing, found: int, wanted: int) -> None:
    if found != wanted:
        raise listing.stream.error(
            listing.record.line,
            f"${listing.record.name} has {found} values where it needs {wanted}",
            "give an initial value for each element; pkdsl does not search for them",
        )


@np.errstate(all="ignore")
def _covariances(lower: np.ndarray, words: set[str]) -> np.ndarray:
    if "CHOLESKY" in words:
        return lower @ lower.T
    variances = np.diag(lower) ** 2 if "SD" in words else np.diag(lower)
    matrix = lower * np.sqrt(np.outer(variances, variances)) if "CORRELATION" in words else lower
    return np.tril(matrix, -1) + np.diag(variances)


def _checked(stream: Stream, block: Block) -> list[Block]:
    """The block, or one for each member where it is fixed at zero."""
    if block.fixed and not any(map(any, block.rows)):
        members = [member for members in (block.members, *block.copies) for member in members]
        return [Block([member], [[0.0]], True, block.line) for member in members]
    repair(stream, block)
    return [block]


def repair(stream: Stream, block: Block) -> None:
    """As NONMEM does, adds to the diagonal of a block that rounding left not positive definite."""
    size = len(block.rows)
    lower = np.array([row + [0.0] * (size - len(row)) for row in block.rows])
    variances = lower.diagonal()
    is_usable = np.isfinite(lower).all() and variances.min() > 0
    sds = np.sqrt(variances) if is_usable else np.ones(size)
    smallest = np.linalg.eigvalsh(lower / sds / sds[:, None])[0] if is_usable else -np.inf
    if smallest < -ROUNDING:
        cause = "the block is not positive definite" if size > 1 else "a variance must be positive"
        raise stream.error(block.line, cause, "only a block that is fixed may be zero")
    if smallest < 1e-12:
        shift = float(f"{max(-1.1 * np.linalg.eigvalsh(lower)[0], 1e-6 * variances.min()):.3g}")
        for row in block.rows:
            row[-1] += shift
        message = f"the block is not positive definite, so {shift:g} is added to its diagonal"
        stream.note(block.line, message)
