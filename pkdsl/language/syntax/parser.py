"""From the text of a .pkm file to its tree. After a mistake, it goes on with the next line."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from lark import Token, UnexpectedCharacters, UnexpectedToken

from pkdsl.language import limits
from pkdsl.language.diagnostics import Report
from pkdsl.language.syntax.expressions import ExpressionBuilder, Parsed, rule_of
from pkdsl.language.syntax.lines import Line, Section, blanked, split
from pkdsl.language.syntax.mistakes import check_brackets, syntax_fault
from pkdsl.language.syntax.tables import parser
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    Assign,
    Block,
    Branch,
    Broken,
    Comment,
    Expression,
    File,
    If,
    Layout,
    Row,
    Statement,
    Verbatim,
    with_gap,
)

_START_RULES = {**dict.fromkeys(CODE_BLOCKS, "statement"), "IGNORE": "expression", "DOSE": "route"}
_START_RULES |= {"PRIOR": "prior", "MIXTURE": "route"}
_APPARENT_RULES = {
    "else_if": r"else\s*if\b",
    "otherwise": r"else\b",
    "end_if": r"end(\s*if\b|$)",
    "if_then": r"if\b(.*\bthen\b|(?!.*\)\s*\w+(\(\w+\))?\s*=).*\)$)",
}
"""A line that was not understood still opens or closes an IF block, if it looks like these."""


def parse_file(text: str, source: str = "<model>") -> File:
    """The tree of a text. Raises `ModelError` with every mistake of syntax."""
    report = Report(text, source)
    file = read_file(report)
    report.raise_if_any()
    return file


def parse_items(text: str, block: str) -> tuple[Expression, ...]:
    """The items of one line of a block, such as `CL = (0, 2.7) FIX` of `THETA`."""
    rows = [row for row in parse_file(f"${block} {text}").blocks[0].body if isinstance(row, Row)]
    return tuple(item for row in rows for item in row.items)


def parse_expression(text: str) -> Expression:
    match parse_file(f"$PK X = {text}").blocks[0].body:
        case (Assign(_, value),):
            return with_gap(value, None)
    raise ValueError(f"{text!r} is more than an expression")


def read_file(report: Report) -> File:
    """The tree of `report.text`. Mistakes go to the report, and their lines are `Broken`."""
    sections = split(report)
    code = [line for s in sections if s.name in _START_RULES for line in s.lines]
    if code:
        with report.catching():
            limits.STATEMENTS.check(len(code), code[-1])
    reader, ends = _Reader(report), [*(s.header.start for s in sections), None]
    preamble = tuple(reader.comments(ends[0]))
    return File(preamble, tuple(map(reader.block, sections, ends[1:])))


@dataclass
class _OpenIf:
    line: Line
    outer: list[Statement]
    """The statements before it."""
    latest: Branch
    """The branch that is being read, still without its body."""
    branches: list[Branch] = field(default_factory=list)


class _Reader:
    def __init__(self, report: Report) -> None:
        self.report, self.text = report, report.text
        self.position = 0
        """How much of the text the nodes so far account for."""
        self.body: list[Statement] = []
        self.open: list[_OpenIf] = []

    def block(self, section: Section, end: int | None) -> Block:
        """`end` is where the next block starts, if there is one."""
        header, self.body = section.header, []
        layout = Layout(self.text[self.position : header.start])
        self.position = header.end
        for line in section.lines:
            self.body += self.comments(line.start)
            self._line(line, section.name)
        while self.open:
            remedy = f"close it with END IF, within ${section.name}"
            self.report.add(self.open[-1].line, "this IF is never closed", remedy)
            self._close_if(self.position, None, None)
        body = (*self.body, *self.comments(end))
        spelling = self.text[header.start + 1 : header.end]
        return Block(
            section.name, body, spelling, start=header.start, end=header.end, layout=layout
        )

    def comments(self, end: int | None) -> list[Comment]:
        """The lines without code, up to the line where `end` is."""
        lines, found, before = self.text[self.position : end].split("\n"), [], ""
        for index, line in enumerate(lines if end is None else lines[:-1]):
            margin, semicolon, text = line.partition(";")
            before += "\n" * (index > 0) + margin
            if index or semicolon or (before and len(lines) == 1):
                found.append(Comment(text if semicolon else None, layout=Layout(before)))
                self.position += len(before + semicolon + text)
                before = ""
        return found

    def _line(self, line: Line, block: str) -> None:
        before = self.text[self.position : line.start]
        rule, parts, gaps = self._parsed(line, block)
        line_end = self.text.find("\n", line.end)
        self.position = len(self.text) if line_end < 0 else line_end
        margin, semicolon, text = self.text[line.end : self.position].partition(";")
        comment, after = text if semicolon else None, gaps[-1] + margin
        place: dict[str, Any] = {"start": line.start, "end": line.end}
        number, layout = self.report.line(line), Layout(before, after=after)
        if rule in ("if_line", "if_then"):
            with self.report.catching():
                limits.NESTED_IFS.check(len(self.open) + 1, line)
        if rule in ("assignment", "outcome"):
            self.body.append(_assign(parts, number, comment, layout=layout, **place))
        elif rule == "if_line":
            only = _assign(parts[1:], number, comment, layout=Layout(after=after), **place)
            branch = Branch(parts[0], (only,), layout=Layout(after=gaps[0]), **place)
            self.body.append(If((branch,), number, layout=Layout(before), **place))
        elif rule in _APPARENT_RULES:
            condition = parts[0] if rule in ("if_then", "else_if") else None
            branch = Branch(condition, (), comment, layout=layout, **place)
            self._nest(rule, branch, line, is_broken=any(isinstance(x, Broken) for x in parts))
        else:
            self.body.append(Row(parts, comment, layout=layout, **place))

    def _parsed(self, line: Line, block: str) -> tuple[str, tuple[Expression, ...], list[str]]:
        """The line's rule, its expressions, and the gaps that stand before none of those."""
        if block == "PROBLEM":
            return "title", (Verbatim(line.code, start=line.start, end=line.end),), [""]
        with self.report.catching():
            nesting = limits.IGNORE_NESTING if block == "IGNORE" else limits.NESTING
            builder = ExpressionBuilder(self.text, line, nesting, line.start)
            parsed: Any = _parse(line, block)
            if block == "IGNORE":
                return "condition", (builder.node(parsed),), [builder.gap(line.end)]
            if rule_of(parsed) != "if_line":
                return rule_of(parsed), builder.parts(parsed.children, 2), [builder.gap(line.end)]
            condition, assignment = builder.node(parsed.children[0], 2), parsed.children[1]
            between = builder.gap(builder.place(assignment).start)
            parts = (condition, *builder.parts(assignment.children, 3))
            return "if_line", parts, [between, builder.gap(line.end)]
        self.report.excuse(line.code)
        forms = _APPARENT_RULES.items() if block in CODE_BLOCKS else ()
        rule = next((rule for rule, form in forms if re.match(form, line.code, re.I)), "broken")
        return rule, (Broken(line.code, start=line.start, end=line.end),), [""]

    def _nest(self, rule: str, branch: Branch, line: Line, is_broken: bool) -> None:
        """Follows a line that opens, continues or closes an IF block."""
        if rule == "if_then":
            self.open.append(_OpenIf(line, self.body, branch))
            self.body = []
        elif not self.open:
            if not is_broken:
                remedy = "an IF block starts with IF (condition) THEN, on a line of its own"
                self.report.add(line, "there is no open IF block here", remedy)
        elif rule == "end_if":
            self._close_if(line.end, f"{branch.layout.before}{branch.layout.after}", branch.comment)
        elif self.open[-1].latest.condition is None:
            self.report.add(line, "this IF block already has its ELSE", "ELSE is the last branch")
        else:
            block = self.open[-1]
            block.branches.append(replace(block.latest, body=tuple(self.body)))
            block.latest, self.body = branch, []

    def _close_if(self, end: int, after: str | None, comment: str | None) -> None:
        block = self.open.pop()
        branches = (*block.branches, replace(block.latest, body=tuple(self.body)))
        number, layout = (
            self.report.line(block.line),
            Layout(branches[0].layout.before, after=after),
        )
        self.body = block.outer
        self.body.append(
            If(branches, number, comment, start=block.line.start, end=end, layout=layout)
        )


def _assign(sides: tuple[Expression, ...], line: int, comment: str | None, **place: Any) -> Assign:
    left, value = sides
    sign = "~" if "~" in blanked(value.layout.before or "") else "="
    return Assign(left, value, line, comment, sign, **place)


def _parse(line: Line, block: str) -> Parsed:
    check_brackets(line)
    try:
        return parser().parse(line.code, start=_START_RULES.get(block, "entries"))
    except UnexpectedCharacters as error:
        raise syntax_fault(line, block, error.pos_in_stream or 0, error.char) from None
    except UnexpectedToken as error:
        token: Token = error.token
        if token.type == "$END":
            raise syntax_fault(line, block, len(line.code), "") from None
        raise syntax_fault(line, block, token.start_pos or 0, token) from None
