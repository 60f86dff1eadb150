"""New code, from text in the syntax of `.pkm`.

In a template, a name that is given stands for that expression, and any other is NONMEM's own.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pkdsl.language.syntax import tree
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.tree import Assign, Block, Body, Call, Expression, Layout, Name, Number
from pkdsl.nonmem.export.code.names import own

Given = Expression | float


def plain(node: Any) -> Any:
    """A node without the spelling and the layout that it was written in."""
    if isinstance(node, Name | Number):
        node = replace(node, text="")
    if isinstance(node, Call):
        node = replace(node, spelling="")
    return replace(node, layout=Layout())


def lines(text: str, **given: Given) -> Body:
    return _filled(_parsed(text), given).body


def formula(text: str, **given: Given) -> Expression:
    (statement,) = lines(f"LEFT = {text}", **given)
    assert isinstance(statement, Assign)
    return statement.value


@cache
def _parsed(text: str) -> Block:
    return tree.transform(parse_file(f"$PK {text.strip()}").blocks[0], plain)


def _filled(block: Block, given: Mapping[str, Given]) -> Block:
    def fill(node: Any) -> Any:
        if not isinstance(node, Name):
            return node
        value = given.get(node.key, own(node.key))
        return Number(float(value)) if isinstance(value, int | float) else value

    return tree.transform(block, fill)
