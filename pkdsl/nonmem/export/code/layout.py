"""The text of a control stream: Fortran's spellings, lines that fit, and harmless comments."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from pkdsl.language.syntax import tree
from pkdsl.language.syntax.printer import INDENT, Printer
from pkdsl.language.syntax.tree import Body, Branch, Chain, Number
from pkdsl.model.text.precedence import number_text

WIDTH = 100
"""Well within the 160 characters that every NONMEM 7 reads."""

_SIGNS = {"==": ".EQ.", "!=": ".NE.", "<": ".LT.", "<=": ".LE.", ">": ".GT.", ">=": ".GE."}
_SIGNS |= {"AND": " .AND. ", "OR": " .OR. "}
_BREAK = re.compile(r" (?=[-+] |\.AND\.|\.OR\.)|(?<!\*)(?=[*/][^*])")


def number(value: float) -> str:
    """With 12 digits, which is more than any estimate has."""
    return number_text(float(f"{value:.12g}")).upper()


def harmless(text: str) -> str:
    """The user's words on one line of ASCII. A last `&` would join the next line to them."""
    decomposed = unicodedata.normalize("NFKD", text.replace("µ", "u").replace("μ", "u"))
    letters = "".join(c for c in decomposed if not unicodedata.combining(c))
    return re.sub("[^ -~]", "?", " ".join(letters.split())).rstrip("& ")


def comment(text: str, indent: str = "") -> list[str]:
    wrapped = textwrap.wrap(harmless(text), WIDTH - len(indent) - 2) or [""]
    return [f"{indent}; {line}".rstrip("& ") for line in wrapped]


def with_comment(line: str, text: str) -> list[str]:
    text = harmless(text)
    if len(line) + len(text) + 4 <= WIDTH or not text:
        return [f"{line}  ; {text}" if text else line]
    return [*comment(text, line[: len(line) - len(line.lstrip())]), line]


def record(name: str, options: Iterable[str]) -> list[str]:
    text = " ".join([f"${name}", *options])
    return textwrap.wrap(text, WIDTH, subsequent_indent=INDENT, break_on_hyphens=False)


def code_lines(body: Body, spell: Callable[[str], str]) -> list[str]:
    fortran = tree.transform(Branch(None, body), _with_dots).body
    text = "\n".join(
        line
        for printed, _ in Printer(spell).lines(fortran, INDENT)
        for line in _fitted(printed[1:])
    )
    return re.sub(r"\n{3,}", "\n\n", text).strip("\n").split("\n")


def _with_dots(node: Any) -> Any:
    if not isinstance(node, Chain) or node.operators[0] not in _SIGNS:
        return node
    first, *rest = node.operands
    gap = _SIGNS[node.operators[0]]
    if isinstance(list(tree.nodes(first))[-1], Number):  # `1.EQ.` begins like the number `1.E`
        gap = f" {gap.strip()} "
    return replace(node, operands=(first, *(tree.with_gap(side, gap) for side in rest)))


def _fitted(line: str) -> Iterator[str]:
    code, has_comment, words = line.partition(";")
    indent = code[: len(code) - len(code.lstrip())]
    if not code.strip():
        yield from comment(words, indent) if has_comment else [""]
        return
    code = re.sub(r"^(\s*(?:END|ELSE)) IF\b", r"\1IF", code.rstrip())
    if len(code) <= WIDTH:
        yield from with_comment(code, words)
        return
    yield from comment(words, indent) if words else ()
    while len(code) > WIDTH:
        breaks = [m for m in _BREAK.finditer(code, len(indent) + 8) if m.start() < WIDTH - 2]
        between_terms = [m for m in breaks if m[0] and m.start() > WIDTH // 2]
        if not breaks:
            break
        place = (between_terms or breaks)[-1]
        yield f"{code[: place.start()]} &"
        code = f"{indent}{2 * INDENT}{code[place.end() :]}"
    yield code
