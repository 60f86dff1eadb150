"""`$PROBLEM`, `$INPUT` and `$COMPARTMENTS`."""

from dataclasses import replace

from pkdsl.language import limits
from pkdsl.language.diagnostics import Fault, Report
from pkdsl.language.lowering.items import (
    items_of,
)
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Block,
    Bracket,
    Entry,
    Expression,
    Name,
    String,
)
from pkdsl.model.ir import Column


def read_title(blocks: list[Block], report: Report) -> str:
    lines = items_of(*blocks[:1])
    if len(lines) > 1:
        report.add(lines[1], "the title is one line", "start each further line with ;")
    return one_line(lines[0]).partition(";")[0].rstrip() if lines else ""


def read_columns(blocks: list[Block], scope: Scope) -> None:
    for block in blocks:
        latest = None
        for item in items_of(block):
            with scope.report.catching():
                if latest and (sources := _sources(item)):
                    scope.columns[latest] = replace(scope.columns[latest], sources=sources)
                elif item.word not in ("LOCF", "NOCB"):
                    latest = _read_column(item, scope)
                elif latest is None or scope.columns[latest].carry:
                    raise Fault(
                        item, f"{one_line(item)} follows no column", f"write CRCL {item.word}"
                    )
                else:
                    column = scope.columns[latest]
                    scope.columns[latest] = replace(
                        column, carry="LOCF" if item.word == "LOCF" else "NOCB"
                    )


def _sources(item: Expression) -> tuple[str, ...]:
    """The names in `FROM = (AMT, TIME)`."""
    if isinstance(item, Entry) and item.name.word == "FROM" and isinstance(item.value, Bracket):
        return tuple(map(one_line, item.value.items))
    return ()


def _read_column(item: Expression, scope: Scope) -> str:
    name, header = (item.name, item.value) if isinstance(item, Entry) else (item, item)
    if not isinstance(name, Name):
        raise misplaced(name, "INPUT")
    spelling = scope.declare(name, Role.COLUMN)
    if header.word in ("DROP", "SKIP"):
        remedy = "leave it out: $INPUT lists only the columns that the code reads, in any order"
        raise Fault(item, "columns need not be dropped", remedy)
    if not isinstance(header, Name | String):
        raise misplaced(header, "INPUT")
    written = one_line(header)[1:-1] if isinstance(header, String) else one_line(header)
    scope.columns[name.word] = Column(spelling, spelling if header is name else written)
    return name.word


def read_compartments(blocks: list[Block], scope: Scope) -> tuple[str, ...]:
    names: list[str] = []
    for item in items_of(*blocks):
        with scope.report.catching():
            if not isinstance(item, Name):
                scope.report.excuse(one_line(item))
                raise misplaced(item, "COMPARTMENTS")
            limits.COMPARTMENTS.check(len(names) + 1, item)
            spelling = scope.declare(item, Role.COMPARTMENT)
            if item.word not in scope.compartments:
                scope.compartments[item.word] = len(names)
                names.append(spelling)
    return tuple(names)
