"""Edits to a model's text that leave its comments and its layout as they are.

Each function takes a text that cuts into blocks without a mistake, and returns another.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pkdsl.language.diagnostics import Report
from pkdsl.language.syntax.lines import Line, Section, split

_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
_DOSE = r"DOSE\s*\(\s*(\w+)\s*\)"
_CODE = ("PK", "DES", "ERROR")


class Term(NamedTuple):
    """A name that is a whole term of a sum, alone or times `DOSE(...)`."""

    start: int
    """Of its sign, if it has one."""
    end: int
    sign: int
    is_first: bool
    dose: str | None
    compartment: str | None
    """The one whose only `DADT` has the term outside all brackets."""


def words(text: str) -> Counter[str]:
    """How often each name occurs in the code and the declarations, in upper case."""
    lines = (line for s in _sections(text) if s.name != "PROBLEM" for line in s.lines)
    return Counter(word.upper() for line in lines for word in _WORD.findall(line.code))


def free_names(expression: str) -> list[str]:
    """The names that are not called, each once and as first written."""
    names: dict[str, str] = {}
    for word in _WORD.finditer(expression):
        if not expression[word.end() :].lstrip().startswith("("):
            names.setdefault(word[0].upper(), word[0])
    return list(names.values())


def renamed(expression: str, texts: Mapping[str, str]) -> str:
    """With texts in place of names, whatever their case."""
    by_key = {name.upper(): text for name, text in texts.items()}
    return _WORD.sub(lambda word: by_key.get(word[0].upper(), word[0]), expression)


def is_sum(expression: str) -> bool:
    """Whether terms are added outside all brackets."""
    signs = re.finditer(r"(?<=[\w.)])(?<![\d.][ed])\s*[-+]", expression, re.IGNORECASE)
    return any(_depth(expression[: sign.start()]) == 0 for sign in signs)


def as_factor(expression: str) -> str:
    return f"({expression})" if is_sum(expression) or expression[0] == "-" else expression


def find_term(text: str, name: str) -> Term | None:
    """For a name that stands once in the text. A term with a comment inside it is left alone."""
    line, _ = _find(text, name)
    product = rf"(?:{_DOSE}\s*\*\s*)?\b{name}\b(?:\s*\*\s*{_DOSE})?"
    found = re.search(rf"([\w.)=(])\s*(([-+]?)\s*{product})(?=\s*([-+)]|$))", line.code, re.I)
    if not found or (found[1] not in "=(" and not found[3]):
        return None
    start, end = (line.start + place for place in found.span(2))
    if ";" in text[start:end]:
        return None
    rate = re.match(r"DADT\s*\(\s*(\w+)\s*\)", line.code, re.IGNORECASE)
    is_outer = rate and not _depth(line.code[: found.start(2)]) and len(_rates(text, rate[1])) == 1
    return Term(
        start,
        end,
        -1 if found[3] == "-" else 1,
        found[1] in "=(",
        found[4] or found[5],
        rate[1] if rate and is_outer else None,
    )


def with_term(text: str, term: Term, signed: str) -> str:
    """`signed` starts with `+ ` or `- `, or is empty to take the term out."""
    before, after = text[: term.start], text[term.end :]
    if signed:
        return before + (signed[0].strip("+") + signed[2:] if term.is_first else signed) + after
    if not term.is_first:
        kept = before.rstrip(" \t")
        return before + "+ 0" + after if kept.endswith("\n") else kept + after
    follower = re.match(r"[ \t]*([-+])[ \t]*(?=[\w(])", after)
    return before + (follower[1].strip("+") + after[follower.end() :] if follower else "0" + after)


def substituted(text: str, name: str, expression: str) -> str:
    """With an expression in place of a name that stands once, in brackets only if it needs them."""
    term = find_term(text, name)
    if term and expression == "0":
        return with_term(text, term, "")
    if term and not is_sum(expression):
        sign = "+-"[(term.sign < 0) != expression.startswith("-")]
        factor = f"DOSE({term.dose}) * " if term.dose else ""
        return with_term(text, term, f"{sign} {factor}{expression.removeprefix('-')}")
    line, found = _find(text, name)
    before, after = line.code[: found.start()].rstrip(), line.code[found.end() :].lstrip()
    if before.rstrip("+- \t").endswith(("/", "**", "^")) or after.startswith(("**", "^")):
        expression = f"({expression})"
    elif not (before[-1] in "=(," and after[:1] in "),"):
        expression = as_factor(expression)
    return text[: line.start + found.start()] + expression + text[line.start + found.end() :]


def inlined(text: str, name: str) -> str:
    """If `X = name` is a statement, and X is read once, the text with the name read there."""
    line, _ = _find(text, name)
    alone = re.fullmatch(rf"(\w+)\s*=\s*{name}", line.code)
    if not alone or words(text)[alone[1].upper()] != 2:
        return text
    before, after = text[: line.start], text[line.end :].lstrip(" \t")
    rest = before.rstrip(" \t").removesuffix("\n") + after if after[:1] == "\n" else before + after
    line, found = _find(rest, alone[1])
    return rest[: line.start + found.start()] + name + rest[line.start + found.end() :]


def with_compartments(text: str, beside: str, rates: Mapping[str, str]) -> str:
    """New compartments, after the others so that `CMT` holds, and their `DADT`s beside another."""
    statements = [f"DADT({name}) = {rate}" for name, rate in rates.items()]
    text = _with_lines_after(text, _rates(text, beside)[0], statements)
    end = _lines(text, "COMPARTMENTS")[-1].end
    return text[:end] + "".join(f", {name}" for name in rates) + text[end:]


def with_entry(text: str, compartment: str, terms: str, more: Sequence[str] = ()) -> str:
    """With `terms` in place of the NOBOLUS of a compartment's doses, and more lines of `$DOSE`."""
    pattern = re.compile(rf"{compartment}\b([\s,]*NOBOLUS\b)", re.IGNORECASE)
    line, found = next((x, m) for x in _lines(text, "DOSE") if (m := pattern.match(x.code)))
    text = _with_lines_after(text, line, more)
    start, end = (line.start + place for place in found.span(1))
    return text[:start] + f" {terms}".rstrip() + text[end:]


def reads_dose(text: str, compartment: str) -> bool:
    doses = (name for line in _lines(text, *_CODE) for name in re.findall(_DOSE, line.code, re.I))
    return compartment.upper() in map(str.upper, doses)


def with_declarations(text: str, block: str, entries: Sequence[str]) -> str:
    """Thetas and options go after the others. Other entries get a new block, before the code."""
    if not entries:
        return text
    if block in ("THETA", "ESTIMATION") and (lines := _lines(text, block)):
        return _with_lines_after(text, lines[-1], entries)
    first = next(section for section in _sections(text) if section.name in _CODE)
    start = text.rfind("\n", 0, first.header.start) + 1
    return text[:start] + "\n  ".join([f"${block}", *entries]) + "\n" + text[start:]


def observations(text: str) -> list[tuple[int, int, bool]]:
    """The start and end of each value given to `Y`, and whether it is that of `LOG(Y)`."""
    pattern = re.compile(r"(?:^|\))\s*(Y|LOG\s*\(\s*Y\s*\))\s*=(?!=)\s*", re.IGNORECASE)
    found = ((line, pattern.search(line.code)) for line in _lines(text, *_CODE))
    return [(line.start + m.end(), line.end, len(m[1]) > 1) for line, m in found if m]


def with_setting(text: str, option: str, entry: str) -> str:
    """With `entry` in place of an option of `$ESTIMATION`, if it is there."""
    for line in _lines(text, "ESTIMATION"):
        if found := re.search(rf"\b{option}\s*=\s*\w+", line.code, re.IGNORECASE):
            return text[: line.start + found.start()] + entry + text[line.start + found.end() :]
    return text


def with_option(text: str, option: str, value: str) -> str:
    """With an option of `$ESTIMATION` set, whether it or the block is there or not."""
    entry = f"{option} = {value}"
    if with_setting(text, option, "") != text:
        return with_setting(text, option, entry)
    return with_declarations(text, "ESTIMATION", [entry])


def _sections(text: str) -> list[Section]:
    return split(Report(text, ""))


def _lines(text: str, *blocks: str) -> list[Line]:
    return [line for section in _sections(text) if section.name in blocks for line in section.lines]


def _find(text: str, name: str) -> tuple[Line, re.Match[str]]:
    lines = _lines(text, *_CODE, "DOSE", "TABLE")
    found = ((line, word) for line in lines for word in _WORD.finditer(line.code))
    return next((line, word) for line, word in found if word[0].upper() == name.upper())


def _rates(text: str, compartment: str) -> list[Line]:
    pattern = re.compile(rf"DADT\s*\(\s*{compartment}\s*\)\s*=(?!=)", re.IGNORECASE)
    return [line for line in _lines(text, "DES") if pattern.search(line.code)]


def _depth(code: str) -> int:
    return code.count("(") - code.count(")")


def _with_lines_after(text: str, line: Line, new: Sequence[str]) -> str:
    """After the line's comment, and indented as it is."""
    margin = text[text.rfind("\n", 0, line.start) + 1 : line.start]
    margin = "  " if margin.strip() else margin
    end = (text + "\n").index("\n", line.end)
    return text[:end] + "".join(f"\n{margin}{entry}" for entry in new) + text[end:]
