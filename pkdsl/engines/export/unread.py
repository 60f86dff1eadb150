"""The fields and attributes that a linked module sets and never reads."""

import ast
from collections.abc import Iterator

from pkdsl.engines.export.editing import Edit, Source

Unread = frozenset[tuple[str, str]]
"""Each is a class with the name of one of its attributes."""

_PURE = ("abs", "len", "list", "set", "min", "max")


def unread_in(module: str) -> Unread:
    """An attribute counts as read if its name is read on anything, other than to give the same
    field of a copy. Only a dataclass that takes keywords alone can lose a field."""
    tree = ast.parse(module)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    named = {(c.name, name) for c in classes for name, _ in _attributes(c)}
    owners, nodes = {"replace", *(owner for owner, _ in named)}, list(ast.walk(tree))
    passed_on = {
        node
        for call in nodes
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in owners
        for keyword in call.keywords
        for node in ast.walk(keyword)
        if isinstance(node, ast.Attribute) and node.attr == keyword.arg
        if ast.unparse(node.value) == "self"
    }
    stored = {t for node in nodes if isinstance(node, ast.Assign) for t in node.targets}
    read = {n.attr for n in {*nodes} - passed_on - stored if isinstance(n, ast.Attribute)}
    return frozenset(pair for pair in named if pair[1] not in read)


def is_set_in(code: str, owner: str, name: str) -> bool:
    """Whether code, as `ast.unparse` writes it, may declare or give this attribute."""
    return f"class {owner}" in code or f"{name}=" in code


def unread_edits(source: Source, unread: Unread) -> Iterator[Edit]:
    for node in source.tree.body:
        if isinstance(node, ast.ClassDef):
            own = (line for name, line in _attributes(node) if (node.name, name) in unread)
            yield from (Edit(*source.rows(line)) for line in own)
    yield from argument_edits(source, unread)


def argument_edits(source: Source, unread: Unread) -> Iterator[Edit]:
    taken = unread | {("replace", name) for _, name in unread}
    for call in source.nodes:
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            yield from (source.without(k) for k in call.keywords if (call.func.id, k.arg) in taken)


def _attributes(owner: ast.ClassDef) -> Iterator[tuple[str, ast.stmt]]:
    """Those that can be left out, each with the statement that declares or sets it."""
    takes_keywords = any("kw_only=True" in ast.unparse(d) for d in owner.decorator_list)
    for node in owner.body:
        if isinstance(node, ast.AnnAssign) and takes_keywords:
            yield ast.unparse(node.target), node
        elif isinstance(node, ast.FunctionDef) and node.name.endswith("init__"):
            for line in node.body[1:]:
                match line:
                    case ast.Assign([ast.Attribute(ast.Name("self"), name)], x) if is_pure(x):
                        yield name, line


def is_pure(value: ast.expr) -> bool:
    """Whether computing it has no effect."""
    nodes = list(ast.walk(value))
    called = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
    binds = any(isinstance(node, ast.NamedExpr) for node in nodes)
    return not binds and all(name in _PURE or name.startswith("np.") for name in called)
