"""`$THETA`, `$OMEGA` and `$SIGMA` with their priors, and the code that gives them their names."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ZERO,
    Assign,
    Call,
    Comment,
    Expression,
    Name,
    Number,
    Statement,
)
from pkdsl.model.ir import Block, Theta
from pkdsl.model.parameters import covariance_matrix
from pkdsl.nonmem.export.code.algebra import times
from pkdsl.nonmem.export.code.layout import number, with_comment
from pkdsl.nonmem.export.code.names import own
from pkdsl.nonmem.export.draft import Draft, Floats, variance_key
from pkdsl.nonmem.export.model.mu import mu_key
from pkdsl.nonmem.export.model.priors import Priors

INFINITE = 1e6
"""What NONMEM takes for a missing bound. A theta must be smaller."""

NUDGE = 1e-7
"""NONMEM starts from no theta that is 0 or on a bound, and from no singular block. A value is moved
off by this fraction of its size, which is far below the digits of an estimate."""


class Repeats(NamedTuple):
    """The copies of a block that a data item chooses from."""

    column: Name
    copies: int


class Declarations:
    def __init__(
        self,
        draft: Draft,
        priors: Priors,
        repeats: dict[Block, Repeats],
        *,
        is_pooled: bool,
        has_errors: bool,
    ) -> None:
        self.draft, self._priors, self._repeats = draft, priors, repeats
        self._code: list[Statement] = []
        self._prior_lines: list[str] = []
        self._moved: list[str] = []
        self.counts = {"THETA": len(draft.model.thetas), "ETA": 0, "EPS": 0}
        omegas = list(self._blocks("OMEGA", "ETA", draft.model.omegas, is_off=is_pooled))
        if not omegas:
            self.counts["ETA"], unused = 1, draft.names.fresh("UNUSED")
            self._code.append(Assign(unused, own("ETA(1)")))
            draft.results.add(unused.key)
            omegas = with_comment("$OMEGA 0 FIX", "UNUSED ; with it, the data are of a population")
        sigmas = list(self._blocks("SIGMA", "EPS", draft.model.sigmas)) if has_errors else []
        if not has_errors and any(
            variance_key(e, e) in dataflow.reads(draft.statements) for e in draft.model.errors
        ):
            draft.refuse("VARIANCE of a residual error, in a model whose every Y is a likelihood")
        self.lines = [
            *self._thetas(),
            *omegas,
            *sigmas,
            *[""] * bool(self._prior_lines),
            *self._prior_lines,
        ]
        draft.prepend("PK", *self._code, Comment(None))
        if self._moved:
            draft.notes.append(
                f"the initial values of {', '.join(self._moved)} are moved a little, since NONMEM"
                " cannot start from 0, from a bound or from a singular block"
            )

    @property
    def has_priors(self) -> bool:
        return bool(self._prior_lines)

    def _thetas(self) -> list[str]:
        """Those with a prior come first."""
        normals, declared = self._priors.normals, {t.name: t for t in self.draft.model.thetas}
        logged = {n: is_so for p in normals for n, is_so in zip(p.names, p.are_logged, strict=True)}
        code, lines, units = [], [], {}
        for k, name in enumerate(dict.fromkeys([*logged, *declared]), 1):
            theta, label = declared[name], name
            numbers = np.array([theta.lower, theta.value, theta.upper])
            value: Expression = own(f"THETA({k})")
            if logged.get(name):
                with np.errstate(divide="ignore"):
                    numbers, value, label = (
                        np.log(numbers.clip(0)),
                        Call("EXP", (value,)),
                        f"LOG_{name}",
                    )
            units[name] = (
                10.0 ** math.floor(math.log10(abs(numbers[1])))
                if abs(numbers[1]) >= INFINITE / 100
                else 1.0
            )
            label += f"_E{math.log10(units[name]):.0f}" * (units[name] > 1)
            code.append(Assign(Name(name.upper()), times(value, Number(units[name]))))
            lines.append(
                (
                    f"$THETA {self._initial(theta, *numbers / units[name])}",
                    _label(label, theta.label),
                )
            )
        self._code[:0] = code
        records = []
        for prior in normals:
            scale = np.array([units[name] for name in prior.names])
            for name, mean in zip(prior.names, prior.means / scale, strict=True):
                records += with_comment(f"$THETAP {number(mean)} FIX", name)
        for prior in normals:
            scale = np.array([units[name] for name in prior.names])
            records += _block_lines(
                "THETAPV", prior.covariance / scale / scale[:, None], prior.names, is_fixed=True
            )
        self._prior_lines[:0] = records
        width = max((len(line) for line, _ in lines), default=0)
        return [text for line, label in lines for text in with_comment(line.ljust(width), label)]

    def _initial(self, theta: Theta, lower: float, value: float, upper: float) -> str:
        if theta.fixed:
            return f"{number(value)} FIX"
        step = NUDGE * min(abs(value) or 1.0, upper - lower)
        start = min(max(value or step, lower + step), upper - step)
        self._moved += [theta.name] * bool(start != value)
        bounds = [number(lower) if lower > -INFINITE else "-INF", number(start), number(upper)]
        if upper < INFINITE:
            return f"({', '.join(bounds)})"
        return f"({', '.join(bounds[:2])})" if lower > -INFINITE else bounds[1]

    def _blocks(
        self, record: str, kind: str, blocks: tuple[Block, ...], *, is_off: bool = False
    ) -> Iterator[str]:
        """Those with a prior come first."""
        names, wisharts, degrees = self.draft.names, self._priors.wisharts, []
        for block in sorted(blocks, key=lambda block: block.names not in wisharts):
            size, first = len(block.names), self.counts[kind] + 1
            repeats = None if is_off or not any(map(any, block.rows)) else self._repeats.get(block)
            copies = repeats.copies if repeats else 1
            self.counts[kind] += size * copies
            for i, j in block.entries():
                names.call(
                    variance_key(block.names[i], block.names[j]),
                    f"{record}({first + i},{first + j})",
                )
            for k, name in enumerate(block.names, first):
                names.call(mu_key(name), f"MU_{k}")
                if repeats:
                    self._choose(
                        Name(name.upper()),
                        repeats,
                        [own(f"{kind}({k + size * c})") for c in range(copies)],
                    )
                else:
                    names.call(name.upper(), f"{kind}({k})")
            pairs = zip(block.names, block.labels or [""] * size, strict=True)
            labels = [_label(name.partition("#")[0], text) for name, text in pairs]
            if is_off or not any(map(any, block.rows)):
                self._moved += [] if is_off or block.fixed else block.names
                zero = "0 FIX" if is_off or block.fixed else number(NUDGE**2)
                yield from (
                    text for label in labels for text in with_comment(f"${record} {zero}", label)
                )
            else:
                yield from _block_lines(
                    record,
                    self._startable(block),
                    labels,
                    is_fixed=block.fixed,
                    is_block=bool(repeats) or block.names in wisharts,
                )
                yield from [f"${record} BLOCK({size}) SAME"] * (copies - 1)
            if block.names in wisharts and not is_off:
                prior = wisharts[block.names]
                self._prior_lines += _block_lines(
                    f"{record}P", prior.centre, block.names, is_fixed=True
                )
                degrees += with_comment(
                    f"${record}PD {number(prior.degrees)} FIX", ", ".join(block.names)
                )
        self._prior_lines += degrees

    def _choose(self, variable: Name, repeats: Repeats, copies: list[Name]) -> None:
        self._code.append(Assign(variable, ZERO))
        for k, copy in enumerate(copies, 1):
            self._code.append(tree.when(tree.equals(repeats.column.key, k), Assign(variable, copy)))

    def _startable(self, block: Block) -> Floats:
        """To NONMEM, a zero in a block stays zero, and such zeros must lie outside a band."""
        given = covariance_matrix(block)
        variances = np.where(given.diagonal() > 0, given.diagonal(), NUDGE**2 * given.max())
        scales = np.sqrt(np.outer(variances, variances))
        correlations, unit = given / scales, np.eye(len(given))
        band = max(i - j for i, j in block.entries() if (i, j) not in block.zeros)
        if not block.fixed and any(i - j <= band for i, j in block.zeros):
            self.draft.refuse(
                f"the zeros in the block of {block.names[0]}: NONMEM keeps only those outside a"
                " band, so reorder or split the block"
            )
        rows, columns = np.indices(given.shape)
        correlations[(correlations == 0) & (abs(rows - columns) <= band)] = NUDGE
        np.fill_diagonal(correlations, 1.0)
        if np.linalg.eigvalsh(correlations)[0] < NUDGE:
            shift = NUDGE * len(given)
            correlations = (correlations + shift * unit) / (1 + shift)
        if not np.allclose(correlations * scales, given, rtol=NUDGE / 2, atol=0):
            self._moved += block.names
        return correlations * scales


def _label(name: str, meaning: str) -> str:
    """The name comes first and stands apart, since NONMEM's companion tools read it from there."""
    return f"{name} ; {meaning}" if meaning else name


def _block_lines(
    record: str, matrix: Floats, labels: Sequence[str], *, is_fixed: bool, is_block: bool = True
) -> list[str]:
    fix = " FIX" * is_fixed
    if len(matrix) == 1:
        return with_comment(
            f"${record} {'BLOCK(1) ' * is_block}{number(matrix[0, 0])}{fix}", labels[0]
        )
    lines = [f"${record} BLOCK({len(matrix)}){fix}"]
    for i, label in enumerate(labels):
        cells = list(map(number, matrix[i, : i + 1]))
        pieces = ["  " + " ".join(cells[k : k + 4]) for k in range(0, len(cells), 4)]
        lines += [*pieces[:-1], *with_comment(pieces[-1], label)]
    return lines
