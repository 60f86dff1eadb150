"""The runtime's source without what only people and type checkers read."""

import ast
import re
from collections.abc import Iterator
from importlib import import_module
from textwrap import wrap

from pkdsl.engines.export.editing import Edit, Source, edited
from pkdsl.engines.export.filling import without_comments
from pkdsl.engines.export.printer import WIDTH, literal


def with_plain_dtypes(source: str, module: str) -> str:
    """With each dtype that is made from an annotated class spelled out instead."""

    def spelled(match: re.Match) -> str:
        lines = []
        for name in match[1].split(", "):
            fields = getattr(import_module(module), name).fields
            pairs = [literal((key, dtype.str[1:])) for key, (dtype, _) in fields.items()]
            lines.append(f"{name} = np.dtype([\n    " + ",\n    ".join(pairs) + "])")
        return "\n".join(lines)

    return re.sub(r"^([\w, ]+) = map\(dtype_of, .*$", spelled, source, flags=re.M)


def untyped(source: str) -> str:
    """Without its types, its comments, and any docstring but the file's."""
    return edited(edited(without_comments(source), _notes), _types)


def _notes(source: Source) -> Iterator[Edit]:
    for node in source.nodes:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            body = node.body[1:] if node is source.tree else node.body
            notes = [line for line in body if _is_note(line)]
            filler = b" " * notes[0].col_offset + b"pass\n" if notes and notes == body else b""
            yield from (Edit(*source.rows(note), filler) for note in notes)


def _is_note(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(getattr(line.value, "value", 0), str)


def _types(source: Source) -> Iterator[Edit]:
    for node in source.nodes:
        if isinstance(node, ast.FunctionDef):
            yield from _of_function(source, node)
        elif isinstance(node, ast.ClassDef):
            fields = [field for field in node.body if isinstance(field, ast.AnnAssign)]
            if "NamedTuple" in map(ast.unparse, node.bases):
                yield _named_tuple(source, node, fields)


def _of_function(source: Source, function: ast.FunctionDef) -> Iterator[Edit]:
    for node in ast.walk(function):
        if isinstance(node, ast.arg) and node.annotation:
            start, end = source.span(node)
            has_default = source.text.startswith(b" = ", end)
            yield Edit(start, end + 3 * has_default, node.arg.encode() + b"=" * has_default)
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield Edit(source.span(node.target)[1], source.span(node.annotation)[1])
    if function.returns:
        start, end = source.span(function.returns)
        yield Edit(source.text.rindex(b" ->", 0, start), end)


def _named_tuple(source: Source, node: ast.ClassDef, fields: list[ast.AnnAssign]) -> Edit:
    names = wrap(" ".join(ast.unparse(f.target) for f in fields), WIDTH - 20)
    arguments = [literal(node.name), ' "\n    "'.join(names).join('""')]
    if defaults := [source.of(field.value).decode() for field in fields if field.value]:
        arguments.append(f"defaults=[{', '.join(defaults)}]")
    call = "namedtuple(" + ",\n    ".join(arguments) + ")"
    has_methods = len(node.body) > len(fields)
    text = f"class {node.name}({call}):\n" if has_methods else f"{node.name} = {call}\n"
    return Edit(*source.rows(node, fields[-1]), text.encode())
