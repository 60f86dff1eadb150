"""Writes FIX after some of a model's parameters."""

from collections.abc import Collection

from pkdsl.language.edits.estimates import rewrite
from pkdsl.language.edits.statements import rows, without_statement
from pkdsl.language.reader import with_text
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import Entry, File, Row, replaced, spelled
from pkdsl.model.ir import AnyModel, Model


def with_fixed(model: AnyModel, names: Collection[str]) -> AnyModel:
    """`names` are of free thetas, and of all the variances of free blocks. Their priors go."""
    file, keys = parse_file(rewrite(model).text, model.source), {name.upper() for name in names}
    for section in file.named("THETA", "OMEGA", "SIGMA"):
        items = [item for row in section.body if isinstance(row, Row) for item in row.items]
        entries = [item for item in items if isinstance(item, Entry) and item.name.key in keys]
        headings = [item for item in items if item.word == "BLOCK"]
        for item in headings if entries and headings else entries:
            file = replaced(file, item, item, spelled("FIX"))
    return with_text(model, print_file(_without_priors(file, model, set(names))))


def _without_priors(file: File, model: Model, names: set[str]) -> File:
    for index in reversed([k for k, prior in enumerate(model.priors) if {*prior.names} <= names]):
        file = without_statement(file, rows(file, "PRIOR")[index])
    return file
