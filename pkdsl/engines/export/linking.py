"""A module that imports from pkdsl, to one that stands alone.

Its imports from pkdsl are replaced by the source of the definitions that it reaches through them.
"""

import ast
import re
import symtable
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

RUNTIME_MARKER = "# The runtime goes here."

Import = tuple[str, str | None, str]
"""A library's module, what is taken from it if anything, and the name that this gets."""


class Definition(NamedTuple):
    """A statement at the top of a file, with the comments above it and any docstring below."""

    text: str
    defines: frozenset[str]
    reads: frozenset[str]


class File(NamedTuple):
    docstring: str
    origins: dict[str, str]
    """For each name that it takes from pkdsl or defines itself, the module."""
    imports: set[Import]
    definitions: list[Definition]


def link(source: str) -> str:
    main, kept = _parse(source), dict[str, set[Definition]]()
    imports = _follow(main, main.definitions, kept)
    everything = [*main.definitions, *(d for definitions in kept.values() for d in definitions)]
    if twice := [n for n, k in Counter(n for d in everything for n in d.defines).items() if k > 1]:
        raise RuntimeError(f"the files of the exports' runtime define {twice} more than once")
    sections = []
    for module in _in_import_order(main, set(kept)):
        file = _read(module)
        if text := "".join(d.text for d in file.definitions if d in kept[module]).strip():
            sections.append(f"# {file.docstring.splitlines()[0]}\n\n\n{text}")
    head, _, tail = "".join(d.text for d in main.definitions).rpartition(RUNTIME_MARKER)
    runtime = "\n\n\n".join(sections)
    return f'"""{main.docstring}\n"""\n\n{_import_lines(imports)}\n\n{head.lstrip()}{runtime}{tail}'


def _follow(
    file: File, users: Iterable[Definition], kept: dict[str, set[Definition]]
) -> set[Import]:
    """Add to `kept`, by module, what the users in a file reach. Returns the libraries they need."""
    read = {name for definition in users for name in definition.reads}
    imports = {entry for entry in file.imports if entry[2] in read}
    for name in read & file.origins.keys():
        imports |= _keep(file.origins[name], name, kept)
    return imports


def _keep(module: str, name: str, kept: dict[str, set[Definition]]) -> set[Import]:
    file, own = _read(module), kept.setdefault(module, set())
    if file.origins[name] != module:
        return _keep(file.origins[name], name, kept)
    new = {definition for definition in file.definitions if name in definition.defines} - own
    own |= new
    return _follow(file, new, kept)


def _in_import_order(file: File, waiting: set[str]) -> Iterator[str]:
    """Take from `waiting` the modules that the file reaches, each after those that it imports."""
    for module in file.origins.values():
        if module in waiting:
            waiting.remove(module)
            yield from _in_import_order(_read(module), waiting)
            yield module


@cache
def _read(module: str) -> File:
    package, _, name = module.rpartition(".")
    file = _parse(files(package).joinpath(f"{name}.py").read_text(encoding="utf-8"))
    file.origins.update((name, module) for d in file.definitions for name in d.defines)
    return file


def _parse(source: str) -> File:
    source = _unqualified(source)
    tree, lines = ast.parse(source), source.split("\n")
    file = File(ast.get_docstring(tree) or "", {}, set(), [])
    for previous, node in zip(tree.body, tree.body[1:], strict=False):
        text = "".join(f"{line}\n" for line in lines[previous.end_lineno : node.end_lineno])
        if isinstance(node, ast.Import):
            file.imports.update((a.name, None, a.asname or a.name) for a in node.names)
        elif isinstance(node, ast.ImportFrom) and (module := node.module or "").startswith("pkdsl"):
            file.origins.update((a.name, module) for a in node.names)
        elif isinstance(node, ast.ImportFrom):
            file.imports.update((module, a.name, a.name) for a in node.names)
        elif isinstance(node, ast.Expr):
            last = file.definitions.pop()
            file.definitions.append(last._replace(text=last.text + text))
        else:
            table = symtable.symtable(text, "<module>", "exec")
            defines = frozenset(s.get_name() for s in table.get_symbols() if s.is_assigned())
            file.definitions.append(Definition(text, defines, frozenset(_globals_read(table))))
    return file


def _unqualified(source: str) -> str:
    """With each `module.name` of pkdsl imported by name, since the linked file has no modules."""
    for line, package, module in re.findall(r"^(from (pkdsl\S*) import (\w+))$", source, re.M):
        folder = files("pkdsl").joinpath(*package.split(".")[1:])
        if folder.joinpath(f"{module}.py").is_file():
            use = re.compile(rf"(?<![\w.]){module}\.(\w+)")
            names = ", ".join(sorted(set(use.findall(source))))
            source = use.sub(r"\1", source).replace(line, f"from {package}.{module} import {names}")
    return source


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_referenced() and s.is_global())
    for child in table.get_children():
        yield from _globals_read(child)


def _import_lines(imports: set[Import]) -> str:
    """In isort's order: the standard library first, and `import` before `from`."""
    groups: dict[bool, list[str]] = {True: [], False: []}
    for is_from, module in sorted({(taken is not None, module) for module, taken, _ in imports}):
        names = [n for m, taken, n in imports if m == module and (taken is not None) == is_from]
        names.sort(key=lambda name: (not name.isupper(), name[0].islower(), name.lower()))
        line = f"import {module}" + f" as {names[0]}" * (names[0] != module)
        if is_from:
            line = f"from {module} import {', '.join(names)}"
        groups[module.partition(".")[0] in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(lines) for lines in groups.values())
