"""Lowers the blocks of a file in the order that they depend on each other."""

from sympy import Expr

from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.lowering.code.expressions import Translator
from pkdsl.language.lowering.code.mixture import (
    check_mixture,
    declare_classes,
    read_shares,
    shared_kind,
)
from pkdsl.language.lowering.code.observation import KINDS
from pkdsl.language.lowering.code.routes import check_entry, read_routes
from pkdsl.language.lowering.code.statements import Statements, declare_variables
from pkdsl.language.lowering.code.values import CodeTranslator
from pkdsl.language.lowering.declarations.columns import read_columns, read_compartments, read_title
from pkdsl.language.lowering.declarations.estimates import Estimates
from pkdsl.language.lowering.declarations.priors import read_priors
from pkdsl.language.lowering.declarations.settings import read_settings
from pkdsl.language.lowering.declarations.units import read_units
from pkdsl.language.lowering.declarations.weights import read_weights
from pkdsl.language.lowering.items import (
    items_of,
    rows_of,
)
from pkdsl.language.lowering.scope import STANDARD_COLUMNS, Role, Scope
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    Block,
    File,
    Name,
)
from pkdsl.model.functions import symbol
from pkdsl.model.ir import AnyModel, Kind, Layout

_ALWAYS_IN_TABLES = ("PRED", "IPRED", "IWRES", "CWRES")


def lower(model_class: type[AnyModel], file: File, report: Report) -> AnyModel:
    """The model, which means nothing if the report then holds a mistake."""
    scope = Scope(report)
    read_columns(file.named("INPUT"), scope)
    compartments = read_compartments(file.named("COMPARTMENTS"), scope)
    estimates = Estimates(scope)
    thetas = estimates.thetas(file.named("THETA"))
    omegas = estimates.blocks(file.named("OMEGA"), Role.ETA)
    sigmas = estimates.blocks(file.named("SIGMA"), Role.ERROR)
    classes = declare_classes(file.named("MIXTURE"), scope)
    declare_variables([block for name in CODE_BLOCKS for block in file.named(name)], scope)
    on_columns = Translator(scope)
    ignore = tuple(on_columns.condition(line) for line in items_of(*file.named("IGNORE")))
    scope.forget_text_dv()

    code = CodeTranslator(scope, compartments)
    statements = Statements(code)
    statements.run("PK", file)
    mixture = read_shares(classes, code)
    routes = read_routes(rows_of(file.named("DOSE")), code)
    statements.run("DES", file)
    statements.run("ERROR", file)
    rates, kind = statements.rates(), statements.kind()
    outcome = statements.distributions.chosen()
    table = _read_table(file.named("TABLE"), code)
    kept = code.kept()
    statements.check_numbered_variables()
    if kind == Kind.NONE and not file.named("TABLE") and not report.excused & KINDS.keys():
        place = next(iter(file.named("ERROR")), None) or _last_line(report.text)
        report.add(place, "the model has no observation", "assign Y = ... in $ERROR")

    if mixture:
        kind = shared_kind(mixture, kind, code)
        check_mixture(mixture, file.named("MIXTURE")[0], kind, code)
    networks = code.networks.found
    if not report.faults:  # A statement that was not understood would upset both of these.
        check_entry(routes, rates, code)
        for block in file.named("WEIGHTS"):
            networks = read_weights(block, networks, report)
    model = model_class(
        title=read_title(file.named("PROBLEM"), report),
        columns=scope.all_columns(),
        ignore=ignore,
        compartments=compartments,
        routes=tuple(route for _, route in routes),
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
        settings=read_settings(file.named("ESTIMATION"), report),
        outcomes=tuple(statements.distributions.outcomes),
        outcome=outcome,
        mixture=mixture,
        units=read_units(file.named("UNITS"), report),
        kept=kept,
        text=report.text,
        source=report.source,
        layout=Layout(tuple(estimates.places), _extent(file.named("WEIGHTS"))),
    )
    return read_priors(file.named("PRIOR"), model, scope) if file.named("PRIOR") else model


def _read_table(blocks: list[Block], code: CodeTranslator) -> tuple[tuple[str, Expr], ...]:
    """Leaves out what every table holds already: the data's columns and the predictions."""
    scope, table = code.scope, {}
    for item in items_of(*blocks):
        with code.report.catching():
            if not isinstance(item, Name):
                raise misplaced(item, "TABLE")
            name, column = scope.names.get(item.word), scope.columns.get(item.word)
            if scope.role(item) is Role.MIXTURE:
                continue
            if code.is_column(item):
                is_renamed = column and column.header.upper() != item.word
                if name and is_renamed and item.word not in (*STANDARD_COLUMNS, *scope.levels):
                    table[name.spelling] = symbol(name.spelling)
            elif name or item.word not in _ALWAYS_IN_TABLES:
                value = code.value(item)
                code.check_output(value, item, "$TABLE")
                table[name.spelling if name else item.word] = value
    return tuple(table.items())


def _extent(blocks: list[Block]) -> tuple[int, int] | None:
    """From the first block's name to the end of its last row."""
    if not blocks:
        return None
    return blocks[0].start, max(node.end for node in (blocks[0], *rows_of(blocks[:1])))


def _last_line(text: str) -> Span:
    end = len(text.rstrip())
    return Span(end, end)
