"""Reads the blocks of a model in the order that they depend on each other."""

from collections import defaultdict
from os import PathLike
from pathlib import Path

from sympy import Expr

from pkdsl.errors import ModelError
from pkdsl.language import limits
from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.lowering.code.expressions import Translator
from pkdsl.language.lowering.code.observation import KINDS
from pkdsl.language.lowering.code.routes import check_entry, read_routes
from pkdsl.language.lowering.code.statements import Statements, declare_variables
from pkdsl.language.lowering.code.values import CodeTranslator
from pkdsl.language.lowering.declarations import columns as declarations
from pkdsl.language.lowering.declarations.estimates import Estimates
from pkdsl.language.lowering.declarations.settings import read_settings
from pkdsl.language.lowering.declarations.weights import read_weights
from pkdsl.language.lowering.scope import STANDARD_COLUMNS, Role, Scope
from pkdsl.language.syntax import lines as sections
from pkdsl.language.syntax.lines import Section
from pkdsl.language.syntax.parser import Node, misplaced, parse_items, parse_lines
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Kind, Layout, Model

_ALWAYS_IN_TABLES = ("PRED", "IPRED", "IWRES", "CWRES")


def load(path: str | PathLike[str]) -> Model:
    """Reads a .pkm file. Raises `ModelError` with every mistake in it."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(limits.CHARACTERS.most + 1)
    except OSError as error:
        raise ModelError(f"{path}: cannot read the model: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path}: the model is not UTF-8 text: save it as UTF-8") from None
    return parse(text, source=str(path))


def parse(text: str, source: str = "<model>") -> Model:
    """Reads a model's text. Raises `ModelError` with every mistake in it, placed in `source`."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    report = Report(text[: limits.CHARACTERS.most], source)
    with report.catching():
        limits.CHARACTERS.check(len(text), Span(0, 0))
    blocks: dict[str, list[Section]] = defaultdict(list)
    for section in sections.split(report):
        blocks[section.name].append(section)
    if not blocks:
        report.raise_if_any()
        raise ModelError(f"{source}: the model is empty; pkdsl examples lists some to start from")
    model = _read(blocks, report)
    report.raise_if_any()
    return model


def _read(blocks: dict[str, list[Section]], report: Report) -> Model:
    scope = Scope(report)
    lines = _parse_code(blocks, report)
    declarations.read_columns(blocks["INPUT"], scope)
    compartments = declarations.read_compartments(blocks["COMPARTMENTS"], scope)
    estimates = Estimates(scope)
    thetas = estimates.thetas(blocks["THETA"])
    omegas = estimates.blocks(blocks["OMEGA"], Role.ETA)
    sigmas = estimates.blocks(blocks["SIGMA"], Role.ERROR)
    declare_variables(lines["PK"] + lines["DES"] + lines["ERROR"], scope)
    on_columns = Translator(scope)
    ignore = tuple(on_columns.condition(line) for line in lines["IGNORE"] if line.kind != "broken")
    scope.forget_text_dv()

    code = CodeTranslator(scope, compartments)
    statements = Statements(code)
    statements.run("PK", lines["PK"])
    routes = read_routes(lines["DOSE"], code)
    statements.run("DES", lines["DES"])
    statements.run("ERROR", lines["ERROR"])
    rates, kind = statements.rates(), statements.kind()
    table = _read_table(blocks["TABLE"], code)
    statements.check_numbered_variables()
    if kind == Kind.NONE and not blocks["TABLE"] and not report.excused & KINDS.keys():
        place = blocks["ERROR"][0].header if blocks["ERROR"] else _last_line(report.text)
        report.add(place, "the model has no observation", "assign Y = ... in $ERROR")

    networks = code.networks.found
    if not report.faults:  # A statement that was not understood would upset both of these.
        check_entry(routes, rates, code)
        for section in blocks["WEIGHTS"]:
            networks = read_weights(section, networks, report)
    return Model(
        title=declarations.read_title(blocks["PROBLEM"], report),
        columns=scope.all_columns(),
        ignore=ignore,
        compartments=compartments,
        routes=tuple(routes.values()),
        thetas=thetas,
        omegas=omegas,
        sigmas=sigmas,
        code=tuple(code.flow.code),
        initial=statements.initial_amounts(),
        rates=rates,
        observation=code.observation.value,
        kind=kind,
        table=table,
        networks=tuple(networks),
        settings=read_settings(blocks["ESTIMATION"], report),
        text=report.text,
        source=report.source,
        layout=Layout(tuple(estimates.places), _extent(blocks["WEIGHTS"])),
    )


def _parse_code(blocks: dict[str, list[Section]], report: Report) -> dict[str, list[Node]]:
    names = ("IGNORE", "PK", "DOSE", "DES", "ERROR")
    lines = [line for name in names for section in blocks[name] for line in section.lines]
    if lines:
        with report.catching():
            limits.STATEMENTS.check(len(lines), lines[-1])
    return {n: [tree for s in blocks[n] for tree in parse_lines(s, report)] for n in names}


def _read_table(blocks: list[Section], code: CodeTranslator) -> tuple[tuple[str, Expr], ...]:
    """Leaves out what every table holds already: the data's columns and the predictions."""
    scope, table = code.scope, {}
    for item in (item for section in blocks for item in parse_items(section, code.report)):
        with code.report.catching():
            if item.kind != "NAME":
                raise misplaced(item, "TABLE")
            name, column = scope.names.get(item.word), scope.columns.get(item.word)
            if code.is_column(item):
                is_renamed = column and column.header.upper() != item.word
                if name and is_renamed and item.word not in (*STANDARD_COLUMNS, *scope.levels):
                    table[name.spelling] = symbol(name.spelling)
            elif name or item.word not in _ALWAYS_IN_TABLES:
                value = code.value(item)
                code.check_output(value, item, "$TABLE")
                table[name.spelling if name else item.word] = value
    return tuple(table.items())


def _extent(blocks: list[Section]) -> tuple[int, int] | None:
    if not blocks:
        return None
    header, lines = blocks[0].header, blocks[0].lines
    return header.start, (lines[-1] if lines else header).end


def _last_line(text: str) -> Span:
    end = len(text.rstrip())
    return Span(end, end)
