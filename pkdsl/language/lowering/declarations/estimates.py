"""`$THETA`, `$OMEGA` and `$SIGMA`: the parameters, and where their values stand in the text."""

import math
import re
from dataclasses import replace

import numpy as np

from pkdsl.language import limits
from pkdsl.language.diagnostics import Fault
from pkdsl.language.lowering.items import (
    Declaration,
    declarations,
    has_broken_row,
    read_number,
)
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax import tree
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Bracket,
    Call,
    Expression,
    Name,
    Number,
)
from pkdsl.model.ir import Block, Theta
from pkdsl.model.parameters import covariance_matrix

FIX = ("FIX", "FIXED")
ROUNDING = 1e-10
"""How far below 0 rounding may take an eigenvalue of a singular correlation matrix."""

_COMMENT = re.compile(r"[^\S\n]*(?:,[^\S\n]*)?;+(.*)")


class Estimates:
    """Reads the three blocks, which must come in the order of the parameter vector."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.report = scope.report
        self.places: list[tuple[int, int, float]] = []
        """The start, end and value of each estimate."""
        self._samples: str | None = None

    def thetas(self, sections: list[tree.Block]) -> tuple[Theta, ...]:
        thetas: list[Theta] = []
        for section in sections:
            leading, entries = declarations(section)
            with self.report.catching():
                self._refuse(leading, "THETA")
            for entry in entries:
                with self.report.catching():
                    limits.THETAS.check(len(thetas) + 1, entry.name)
                    thetas.append(self._theta(entry))
        return tuple(thetas)

    def _theta(self, entry: Declaration) -> Theta:
        name = self.scope.declare(entry.name, Role.THETA)
        first, *rest = entry.values
        numbers = list(first.items) if isinstance(first, Bracket) else [first]
        if len(numbers) > 1 and numbers[-1].word in FIX:
            rest.insert(0, numbers.pop())
        self._refuse([node for node in rest if node.word not in FIX], "THETA")
        if len(numbers) > 3:
            raise misplaced(numbers[3], "THETA")
        initial = numbers[min(1, len(numbers) - 1)]
        value = self._estimate(initial)
        lower = read_number(numbers[0], infinite=True) if len(numbers) > 1 else -math.inf
        upper = read_number(numbers[2], infinite=True) if len(numbers) > 2 else math.inf
        if not lower <= value <= upper:
            message = f"{name} starts at {value:g}, outside its bounds {lower:g} and {upper:g}"
            raise Fault(initial, message, "the order is (lower, initial, upper)")
        if lower == upper and not rest:
            raise Fault(first, f"the bounds of {name} are equal", f"write {name} = {value:g} FIX")
        return Theta(name, value, lower, upper, bool(rest), self._label(entry))

    def blocks(self, sections: list[tree.Block], role: Role) -> tuple[Block, ...]:
        blocks: list[Block] = []
        limit, count = limits.ETAS if role is Role.ETA else limits.ERRORS, 0
        for section in sections:
            known_faults = len(self.report.faults)
            leading, entries = declarations(section)
            for entry in entries:
                with self.report.catching():
                    count += 1
                    limit.check(count, entry.name)
                self.scope.declare(entry.name, role)
            with self.report.catching():
                is_block, fixed, per = self._options(leading, section.name)
                is_whole = len(self.report.faults) == known_faults and not has_broken_row(section)
                if is_block and not entries and is_whole:
                    raise Fault(section, "the block has no rows")
                if is_block and not is_whole:
                    continue  # With a row missing, every later one would seem too long.
                for rows in [entries] if is_block else [[entry] for entry in entries]:
                    with self.report.catching():
                        blocks.append(replace(self._block(rows, fixed, section.name), per=per))
        return tuple(blocks)

    def _options(self, words: list[Expression], block: str) -> tuple[bool, bool, str | None]:
        """Whether BLOCK and FIX are given, and the column after PER."""
        is_block, fixed, per = False, False, None
        rest = iter(words)
        for node in rest:
            if node.word == "BLOCK":
                is_block = True
            elif node.word in FIX:
                fixed = True
            elif node.word == "PER" and per is None:
                per = self._column_after(node, next(rest, node), block)
            elif isinstance(node, Bracket) and is_block:
                remedy = f"write ${block} BLOCK, then a named row a line: B = covariance, variance"
                raise Fault(node, "BLOCK takes no size", remedy)
            else:
                self._refuse([node, *rest], block)
        return is_block, fixed, per

    def _column_after(self, per: Expression, column: Expression, block: str) -> str:
        if column is per or not isinstance(column, Name):
            values, example = ("occasions", "OCC") if block == "OMEGA" else ("samples", "SAMPLE")
            raise Fault(per, f"PER needs the column of {values}", f"write ${block} PER {example}")
        if self.scope.role(column) is None:
            self.scope.declare(column, Role.COLUMN)
        name = self.scope.column(column).name
        if block == "SIGMA":
            self._samples = self._samples or name
            if name != self._samples:
                message = f"residual errors are shared by {self._samples} already"
                raise Fault(column, message, f"make the wider level an eta: $OMEGA PER {name}")
        return name

    def _block(self, entries: list[Declaration], fixed: bool, kind: str) -> Block:
        rows, zeros = [], set()
        for i, entry in enumerate(entries):
            cells = self._cells(entry, i + 1, kind)
            rows.append(tuple(self._estimate(node) for node, _ in cells))
            if rows[i][i] < 0:
                raise Fault(cells[i][0], f"the variance of {entry.name.text} is negative")
            for j, (_, fix) in enumerate(cells):
                if fix and j < i and rows[i][j] == 0:
                    zeros.add((i, j))
                elif fix and len(entries) == 1:
                    fixed = True
                elif fix and not fixed:
                    remedy = f"write ${kind} BLOCK FIX to fix all of it"
                    raise Fault(fix, "in a block, only a covariance of 0 can be fixed", remedy)
        names = tuple(entry.name.text for entry in entries)
        labels = tuple(map(self._label, entries))
        block = Block(names, tuple(rows), fixed, frozenset(zeros), labels=labels)
        _check_definite(block, entries)
        return block

    def _cells(
        self, entry: Declaration, size: int, kind: str
    ) -> list[tuple[Expression, Expression | None]]:
        """The numbers of a row, each with the FIX that follows it."""
        cells: list[tuple[Expression, Expression | None]] = []
        for node in entry.values:
            if node.word in FIX and cells:
                cells[-1] = (cells[-1][0], node)
            elif isinstance(node, Number | Call):
                cells.append((node, None))
            else:
                self._refuse([node], kind)
        if len(cells) != size:
            message = f"{entry.name.text} needs {size} value{'s' * (size > 1)}, not {len(cells)}"
            remedy = (
                f"a row of ${kind} BLOCK has a covariance for each row above, then the variance"
            )
            raise Fault(entry.name, message, remedy)
        return cells

    def _estimate(self, node: Expression) -> float:
        value = read_number(node)
        self.places.append((node.start, node.end, value))
        return value

    def _label(self, entry: Declaration) -> str:
        comment = _COMMENT.match(self.report.text, entry.values[-1].end)
        return " ".join(comment[1].split()) if comment else ""

    def _refuse(self, nodes: list[Expression], block: str) -> None:
        for node in nodes:
            self.report.excuse(one_line(node))
        if nodes and nodes[0].word == "SAME":
            remedy = "for variability between occasions, declare the eta once in $OMEGA PER OCC"
            raise Fault(nodes[0], "there is no SAME", remedy)
        if nodes:
            raise misplaced(nodes[0], block)


def _check_definite(block: Block, entries: list[Declaration]) -> None:
    """A fitted block may be singular, so positive semi-definite is enough."""
    sds = [math.sqrt(row[-1]) for row in block.rows]
    for i, j in block.entries():
        if j < i and abs(block.rows[i][j]) > sds[i] * sds[j] * (1 + ROUNDING):
            message = f"the correlation of {block.names[i]} and {block.names[j]} is beyond 1"
            remedy = f"their covariance can be at most {sds[i] * sds[j]:.4g} in size"
            raise Fault(entries[i].name, message, remedy)
    if len(sds) > 2:
        scale = np.array([sd or 1.0 for sd in sds])
        if np.linalg.eigvalsh(covariance_matrix(block) / scale / scale[:, None])[0] < -ROUNDING:
            message = f"the block that starts with {block.names[0]} is not positive definite"
            raise Fault(entries[0].name, message, "make the covariances smaller")
