"""A module that imports from pkdsl, to one that stands alone.

Its imports from pkdsl are replaced by the source of the definitions that it reaches through them,
less the methods that nothing calls and the branches that the facts of its model rule out.
"""

import ast
import re
import symtable
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

from pkdsl.engines.export.pruning import Facts, pruned

RUNTIME_MARKER = "# The runtime goes here."

CALLED_BY_LIBRARIES = {"forward", "callback_step"}

Import = tuple[str, str | None, str]
"""A library's module, what is taken from it if anything, and the name that this gets."""


class Definition(NamedTuple):
    """A statement at the top of a file, with the comments above it; or a method."""

    text: str
    defines: frozenset[str]
    reads: frozenset[str]
    attributes: frozenset[str]
    methods: tuple["Definition", ...] = ()
    """A class's `text` ends before them."""


class File(NamedTuple):
    docstring: str
    origins: dict[str, str]
    """For each name that it takes from pkdsl or defines itself, the module."""
    imports: set[Import]
    definitions: list[Definition]


def link(source: str, facts: Mapping[str, Facts]) -> str:
    """`facts` are by the end of the names of the modules that they are about."""
    after = source.rpartition(RUNTIME_MARKER)[2]
    main, runtime = _parse(_unqualified(source), split=False), _Runtime(facts)
    runtime.follow(main, main.definitions)
    while runtime.follow_methods():
        pass
    kept = [d for m, own in runtime.kept.items() for d in runtime.read(m).definitions if d in own]
    counts = Counter(name for d in (*main.definitions, *kept) for name in d.defines)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise RuntimeError(f"the files of the exports' runtime define {twice} more than once")
    sections = map(runtime.section, runtime.in_import_order(main, set(runtime.kept)))
    own = "".join(d.text for d in main.definitions)
    head = own.rpartition(RUNTIME_MARKER)[0] if after.strip() else f"{own}\n\n"
    code = head.lstrip() + "\n".join(filter(None, sections)).rstrip() + after
    return f'"""{main.docstring}\n"""\n\n{_import_lines(runtime.imports)}\n\n{code}'


class _Runtime:
    """What has been reached so far."""

    def __init__(self, facts: Mapping[str, Facts]) -> None:
        self.facts = facts
        self.kept: dict[str, set[Definition]] = {}
        self.imports: set[Import] = set()
        self.attributes = set(CALLED_BY_LIBRARIES)

    def read(self, module: str) -> File:
        own = (facts for end, facts in self.facts.items() if module.endswith(end))
        return _read(module, frozenset(fact for facts in own for fact in facts.items()))

    def follow(self, file: File, users: Iterable[Definition]) -> None:
        for user in users:
            self.attributes |= user.attributes
            self.imports |= {entry for entry in file.imports if entry[2] in user.reads}
            for name in user.reads & file.origins.keys():
                self._keep(file.origins[name], name)

    def _keep(self, module: str, name: str) -> None:
        file = self.read(module)
        self.kept.setdefault(module, set())
        if file.origins[name] != module:
            self._keep(file.origins[name], name)
        else:
            self._add(module, {d for d in file.definitions if name in d.defines})

    def _add(self, module: str, definitions: set[Definition]) -> bool:
        new = definitions - self.kept[module]
        self.kept[module] |= new
        self.follow(self.read(module), new)
        return bool(new)

    def follow_methods(self) -> bool:
        """Keep those whose name is read as an attribute of anything. Says if any of them is new."""
        is_new = False
        for module, kept in list(self.kept.items()):
            named = ((name, m) for d in kept for m in d.methods for name in m.defines)
            wanted = {m for name, m in named if name in self.attributes or name.endswith("__")}
            is_new |= self._add(module, wanted)
        return is_new

    def section(self, module: str) -> str:
        file, kept, text, was_long = self.read(module), self.kept[module], "", False
        for definition in (d for d in file.definitions if d in kept):
            methods = "\n".join(m.text for m in definition.methods if m in kept)
            is_long = definition.text.startswith(("def ", "class ", "@"))
            text += "\n" * bool(text and (is_long or was_long)) + definition.text + methods
            was_long = is_long
        return text and f"# {file.docstring.splitlines()[0]}\n{text}"

    def in_import_order(self, file: File, waiting: set[str]) -> Iterator[str]:
        """Take from `waiting` the modules that the file reaches, each after those it imports."""
        for module in file.origins.values():
            if module in waiting:
                waiting.remove(module)
                yield from self.in_import_order(self.read(module), waiting)
                yield module


@lru_cache(maxsize=512)
def _read(module: str, facts: frozenset[tuple[str, bool]]) -> File:
    package, _, name = module.rpartition(".")
    source = _unqualified(files(package).joinpath(f"{name}.py").read_text(encoding="utf-8"))
    file = _parse(pruned(source, dict(facts)), split=True)
    file.origins.update((name, module) for d in file.definitions for name in d.defines)
    return file._replace(docstring=ast.get_docstring(ast.parse(source)) or "")


def _parse(source: str, split: bool) -> File:
    """With `split`, a class's methods are definitions of their own."""
    tree, lines = ast.parse(source), source.split("\n")
    file = File(ast.get_docstring(tree) or "", {}, set(), [])

    def text(start: int | None, end: int | None) -> str:
        return "".join(f"{line}\n" for line in lines[start:end])

    for previous, node in zip(tree.body, tree.body[1:], strict=False):
        if isinstance(node, ast.Import):
            file.imports.update((a.name, None, a.asname or a.name) for a in node.names)
        elif isinstance(node, ast.ImportFrom) and (module := node.module or "").startswith("pkdsl"):
            file.origins.update((a.name, module) for a in node.names)
        elif isinstance(node, ast.ImportFrom):
            file.imports.update((module, a.name, a.name) for a in node.names)
        elif split and isinstance(node, ast.ClassDef):
            methods = [m for m in node.body if isinstance(m, ast.FunctionDef)]
            starts = [min([m.lineno, *(d.lineno for d in m.decorator_list)]) - 1 for m in methods]
            head = text(previous.end_lineno, starts[0] if starts else node.end_lineno)
            own = tuple(
                _definition(text(start, m.end_lineno), "class _:\n")._replace(
                    defines=frozenset([m.name])
                )
                for start, m in zip(starts, methods, strict=True)
                if "abstractmethod" not in map(ast.unparse, m.decorator_list)
            )
            file.definitions.append(_definition(head, after="    pass\n")._replace(methods=own))
        else:
            file.definitions.append(_definition(text(previous.end_lineno, node.end_lineno)))
    return file


def _definition(text: str, before: str = "", after: str = "") -> Definition:
    """`before` and `after` make the text a whole statement."""
    whole = before + text + after
    table, nodes = symtable.symtable(whole, "<module>", "exec"), ast.walk(ast.parse(whole))
    defines = frozenset(s.get_name() for s in table.get_symbols() if s.is_assigned())
    attributes = frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute))
    return Definition(text, defines, frozenset(_globals_read(table)), attributes)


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
