"""`$MIXTURE`. Its classes are known before `$PK`, which tests for them, and its shares after."""

from sympy import Expr

from pkdsl.language.diagnostics import Fault
from pkdsl.language.lowering.code.values import CodeTranslator
from pkdsl.language.lowering.items import has_broken_row, rows_of
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import Block, Entry, Name
from pkdsl.model.functions import number, symbol
from pkdsl.model.ir import Mixture, roots_of, trace_roots


def declare_classes(blocks: list[Block], scope: Scope) -> list[Entry]:
    """Declares the mixture's name and its classes, and returns the entry of each class."""
    entries: list[Entry] = []
    for block in blocks[:1]:
        with scope.report.catching():
            rows = rows_of([block])
            if len(rows) > 1:
                remedy = "a line that ends with a comma goes on; for two traits, list each pairing"
                raise Fault(rows[1], "a model has one mixture, in one statement", remedy)
            if not rows and has_broken_row(block):
                break
            name, items = (rows[0].items[0], rows[0].items[1:]) if rows else (None, ())
            if name is not None:
                scope.declare(name, Role.MIXTURE)
            for item in items:
                if not isinstance(item, Entry) or not isinstance(item.name, Name):
                    raise misplaced(item, "MIXTURE")
                if item.name.word in (entry.name.word for entry in entries):
                    raise Fault(item.name, f"the class {one_line(item.name)} is given twice")
                entries.append(item)
                scope.classes.append(one_line(item.name))
            if len(entries) < 2 and not has_broken_row(block):
                remedy = "write $MIXTURE GROUP slow = PSLOW, fast = 1 - PSLOW"
                raise Fault(name or block, "a mixture needs two classes or more", remedy)
    return entries


def read_shares(entries: list[Entry], code: CodeTranslator) -> Mixture | None:
    """The shares see the variables as `$PK` leaves them."""
    names = code.scope.spellings(Role.MIXTURE)
    if not (entries and names):
        return None
    shares = []
    for entry in entries:
        code.flow.line = code.report.line(entry)
        shares.append(code.value(entry.value))
        code.check_at_record(shares[-1], entry.value, "a share")
    roots = trace_roots(code.flow.code)
    for entry, share in zip(entries, shares, strict=True):
        read = roots_of([share], roots)
        for name in (*code.scope.spellings(Role.ETA), *names, "DV"):
            if symbol(name) in read:
                remedy = "a share is computed from thetas and a subject's covariates alone"
                code.report.add(entry.value, f"a share cannot depend on {name}", remedy)
                break
    return Mixture(names[0], tuple(code.scope.classes), tuple(shares))


def shared_kind(mixture: Mixture, kind: Expr, code: CodeTranslator) -> Expr:
    """The kind of observation without the class, if each class gives the same one.

    So it does after an IF for each class, though no ELSE says that they leave nothing out.
    """
    needed = set(kind.free_symbols)
    for line in reversed(code.flow.code):
        needed |= line.value.free_symbols if line.target in needed else set()
    kinds = set()
    for k in range(len(mixture.classes)):
        known = {mixture.symbol: number(k)}
        for line in code.flow.code:
            if line.target in needed and line.value.free_symbols & known.keys():
                known[line.target] = line.value.xreplace(known)
        kinds.add(kind.xreplace(known))
    return kinds.pop() if len(kinds) == 1 else kind


def check_mixture(mixture: Mixture, block: Block, kind: Expr, code: CodeTranslator) -> None:
    """What the classes cannot go with."""
    if code.networks.found:
        code.report.add(block, "a model cannot have both $MIXTURE and a network")
    if mixture.symbol in roots_of([kind], trace_roots(code.flow.code)):
        message = f"whether a row has Y, LOG(Y) or a likelihood cannot depend on {mixture.name}"
        code.report.add(block, message, "give the observation the same form in each class")
