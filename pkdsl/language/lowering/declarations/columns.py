"""`$PROBLEM`, `$INPUT` and `$COMPARTMENTS`."""

from dataclasses import replace

from pkdsl.language import limits
from pkdsl.language.diagnostics import Fault, Report
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax.lines import Section
from pkdsl.language.syntax.parser import Node, misplaced, parse_items
from pkdsl.model.ir import Column


def read_title(sections: list[Section], report: Report) -> str:
    lines = sections[0].lines if sections else ()
    if len(lines) > 1:
        report.add(lines[1], "the title is one line", "start each further line with ;")
    return lines[0].code.partition(";")[0].rstrip() if lines else ""


def read_columns(sections: list[Section], scope: Scope) -> None:
    for section in sections:
        latest = None
        for item in parse_items(section, scope.report):
            with scope.report.catching():
                if item.word not in ("LOCF", "NOCB"):
                    latest = _read_column(item, scope)
                elif latest is None or scope.columns[latest].carry:
                    raise Fault(item, f"{item.text} follows no column", f"write CRCL {item.word}")
                else:
                    column = scope.columns[latest]
                    scope.columns[latest] = replace(
                        column, carry="LOCF" if item.word == "LOCF" else "NOCB"
                    )


def _read_column(item: Node, scope: Scope) -> str:
    name, header = item.children if item.kind == "entry" else (item, item)
    if name.kind != "NAME":
        raise misplaced(name, "INPUT")
    spelling = scope.declare(name, Role.COLUMN)
    if header.word in ("DROP", "SKIP"):
        remedy = "leave it out: $INPUT lists only the columns that the code reads, in any order"
        raise Fault(item, "columns need not be dropped", remedy)
    if header.kind not in ("NAME", "STRING"):
        raise misplaced(header, "INPUT")
    written = header.text[1:-1] if header.kind == "STRING" else header.text
    scope.columns[name.word] = Column(spelling, spelling if header is name else written)
    return name.word


def read_compartments(sections: list[Section], scope: Scope) -> tuple[str, ...]:
    names: list[str] = []
    for item in (item for section in sections for item in parse_items(section, scope.report)):
        with scope.report.catching():
            if item.kind != "NAME":
                scope.report.excuse(item.text)
                raise misplaced(item, "COMPARTMENTS")
            limits.COMPARTMENTS.check(len(names) + 1, item)
            spelling = scope.declare(item, Role.COMPARTMENT)
            if item.word not in scope.compartments:
                scope.compartments[item.word] = len(names)
                names.append(spelling)
    return tuple(names)
