"""A module that imports from pkdsl, to one that stands alone.

Its imports from pkdsl are replaced by the source of the definitions that it reaches through them,
less the branches that its model's facts rule out, and the methods and fields that nothing uses.
"""

import ast
import re
import symtable
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache, partial
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

from pkdsl.engines.export.editing import edited
from pkdsl.engines.export.pruning import Facts, pruned
from pkdsl.engines.export.unread import Unread, argument_edits, is_set_in, unread_in
from pkdsl.engines.export.untyping import untyped, with_plain_dtypes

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
    unread: Unread = frozenset()
    while more := unread_in(module := _linked(source, facts, unread)) - unread:
        unread |= more
        source = edited(source, partial(argument_edits, unread=unread))
    return module


def _linked(source: str, facts: Mapping[str, Facts], unread: Unread) -> str:
    after = source.rpartition(RUNTIME_MARKER)[2]
    main, runtime = _parse(_unqualified(source), split=False), _Runtime(facts, unread)
    runtime.follow(main, main.definitions)
    while runtime.follow_methods():
        pass
    kept = [d for m, own in runtime.kept.items() for d in runtime.read(m).definitions if d in own]
    counts = Counter(name for d in (*main.definitions, *kept) for name in d.defines)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise RuntimeError(f"the files of the exports' runtime define {twice} more than once")
    modules = runtime.in_import_order(main, set(runtime.kept))
    shared = _spaced(chain.from_iterable(map(runtime.texts, modules)))
    own = "".join(d.text for d in main.definitions)
    head = own.rpartition(RUNTIME_MARKER)[0] if after.strip() else f"{own}\n\n"
    code = head.lstrip() + shared.rstrip() + after
    return f'"""{main.docstring}\n"""\n\n{_import_lines(runtime.imports)}\n\n{code}'


def _spaced(definitions: Iterable[str]) -> str:
    """With a blank line around each function and class."""
    text, was_long = "", False
    for definition in definitions:
        is_long = definition.startswith(("def ", "class ", "@"))
        text += "\n" * bool(text and (is_long or was_long)) + definition
        was_long = is_long
    return text


class _Runtime:
    """What has been reached so far."""

    def __init__(self, facts: Mapping[str, Facts], unread: Unread) -> None:
        self.facts, self.unread, self.files = facts, unread, dict[str, File]()
        self.kept: dict[str, set[Definition]] = {}
        self.imports: set[Import] = set()
        self.attributes = set(CALLED_BY_LIBRARIES)

    def read(self, module: str) -> File:
        if module not in self.files:
            # Only what bears on the file goes into the key, so that most models share the result.
            _, code = _source(module)
            own = (facts.items() for end, facts in self.facts.items() if module.endswith(end))
            facts = frozenset(fact for fact in chain.from_iterable(own) if fact[0] in code)
            unread = frozenset(pair for pair in self.unread if is_set_in(code, *pair))
            self.files[module] = _read(module, facts, unread)
        return self.files[module]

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

    def texts(self, module: str) -> Iterator[str]:
        kept = self.kept[module]
        for definition in (d for d in self.read(module).definitions if d in kept):
            yield definition.text + "\n".join(m.text for m in definition.methods if m in kept)

    def in_import_order(self, file: File, waiting: set[str]) -> Iterator[str]:
        """Take from `waiting` the modules that the file reaches, each after those it imports."""
        for module in file.origins.values():
            if module in waiting:
                waiting.remove(module)
                yield from self.in_import_order(self.read(module), waiting)
                yield module


@cache
def _source(module: str) -> tuple[str, str]:
    """Without its notes and types; and the same as facts are spelled."""
    package, _, name = module.rpartition(".")
    source = _unqualified(files(package).joinpath(f"{name}.py").read_text(encoding="utf-8"))
    source = untyped(with_plain_dtypes(source, module))
    return source, ast.unparse(ast.parse(source))


@lru_cache(maxsize=2048)
def _read(module: str, facts: frozenset[tuple[str, bool]], unread: Unread) -> File:
    source, _ = _source(module)
    file = _parse(pruned(source, dict(facts), unread), split=True)
    file.imports.add(("collections", "namedtuple", "namedtuple"))
    file.origins.update((name, module) for d in file.definitions for name in d.defines)
    return file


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
            )
            file.definitions.append(_definition(head, after="    pass\n")._replace(methods=own))
        else:
            file.definitions.append(_definition(text(previous.end_lineno, node.end_lineno)))
    return file


@lru_cache(maxsize=4096)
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
