"""The records that hold options: words, `NAME=value` pairs and bracketed groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from itertools import accumulate

from lark import Lark, Token, Tree, UnexpectedInput

from pkdsl.nonmem.stream.records import Record, Stream

DEEPEST = 50
"""How deep brackets, operators or IF blocks may nest."""
_NEED_A_VALUE = {
    "DATA": ("IGNORE", "NULL", "RECORDS", "MISDAT"),
    "SUBROUTINES": ("TOL", "ATOL"),
    "MODEL": ("NCOMPARTMENTS", "NCOMPS", "NCM", "NPARAMETERS"),
    "ESTIMATION": (
        *("METHOD", "MAXEVALS", "FNLETA", "MCETA", "ETASTYPE", "ETADER", "NOCOV", "EONLY"),
        *("PRINT", "SIGDIGITS", "NSIGDIGITS", "SIGLO", "MSFO", "FILE", "FORMAT", "SEED", "ATOL"),
    ),
    "SIMULATION": ("SUBPROBLEMS", "NSUBPROBLEMS", "TRUE"),
    "COVARIANCE": ("MATRIX",),
}
"""The `=` after these may be left out."""


@cache
def parser() -> Lark:
    grammar = files("pkdsl.grammar") / "nonmem.lark"
    return Lark.open(
        str(grammar),
        parser="lalr",
        start=["options", "statement", "expression"],
        propagate_positions=True,
    )


@dataclass(frozen=True, slots=True)
class Item:
    """A word, a sign, or (with `inside`) a bracketed group, whose text is what it encloses."""

    text: str
    line: int
    inside: tuple["Item", ...] | None = None

    @property
    def upper(self) -> str:
        return self.text.upper()

    @property
    def is_word(self) -> bool:
        return self.inside is None and self.text not in (",", "=")

    @property
    def words(self) -> list["Item"]:
        """The words of a group, or the item itself."""
        return [self] if self.inside is None else [item for item in self.inside if item.is_word]

    @property
    def unquoted(self) -> str:
        quoted = len(self.text) > 1 and self.text[0] in "'\"" and self.text[0] == self.text[-1]
        return self.text[1:-1] if quoted else self.text

    def means(self, name: str, shortest: int = 3) -> bool:
        """Whether this is `name`, which may be cut short."""
        return self.is_word and len(self.text) >= shortest and name.startswith(self.upper)

    def spells(self, name: str) -> bool:
        """As `means`, for names of which some have only two letters."""
        return self.means(name, min(3, len(name)))


@dataclass(frozen=True, slots=True)
class Option:
    """`KEY`, `KEY=value`, `KEY=(group)` or `KEY(group)`."""

    key: Item
    value: Item | None = None

    def __str__(self) -> str:
        if self.value is None:
            return self.key.text if self.key.is_word else f"({self.key.text})"
        if self.value.inside is None:
            return f"{self.key.text}={self.value.text}"
        return f"{self.key.text}({' '.join(self.value.text.split())})"


def read_items(stream: Stream, record: Record) -> tuple[Item, ...]:
    text = "\n".join(line.text.rstrip().removesuffix("&") for line in record.lines)
    if max(accumulate((c == "(") - (c == ")") for c in text), default=0) > DEEPEST:
        raise stream.error(record.line, f"brackets may nest at most {DEEPEST} deep")
    if record.name == "THETA" and (text.count("("), text.count(")")) == (1, 0):
        stream.note(record.line, "the bracket of this $THETA is taken to close at its end")
        text += ")"
    try:
        tree = parser().parse(text, start="options")
    except UnexpectedInput as error:
        line = record.line + max(error.line, 1) - 1
        raise stream.error(line, f"the brackets of ${record.name} do not pair up") from None
    return _items(tree, text, record.line - 1)


def _items(tree: Tree, text: str, offset: int) -> tuple[Item, ...]:
    return tuple(
        Item(str(child), (child.line or 1) + offset)
        if isinstance(child, Token)
        else Item(
            text[child.meta.start_pos + 1 : child.meta.end_pos - 1],
            child.meta.line + offset,
            _items(child, text, offset),
        )
        for child in tree.children
    )


def record_options(stream: Stream, record: Record) -> Iterator[Option]:
    """Each key with its value. That is optional after `=`, as in `COMP=`."""
    waiting = list(reversed(read_items(stream, record)))
    while waiting:
        key = waiting.pop()
        if key.inside is None and not key.is_word:
            continue
        equals = bool(waiting) and waiting[-1].text == "="
        if equals:
            waiting.pop()
        equals |= any(map(key.means, _NEED_A_VALUE.get(record.name, ())))
        value = None
        if waiting and waiting[-1].inside is not None:
            value = waiting.pop()
        elif equals and waiting and not (len(waiting) > 1 and waiting[-2].text == "="):
            value = waiting.pop()
            if value.text == "," and key.upper.endswith("FORMAT") and waiting:
                value = replace(value, text="," + waiting.pop().text)
        yield Option(key, value)


def read_options(stream: Stream, name: str) -> list[Option]:
    """The options of all records of one name, each of which continues the one before."""
    return [option for record in stream.named(name) for option in record_options(stream, record)]


def whole_number(stream: Stream, item: Item, largest: int) -> int:
    text = item.text.strip()
    if not (text.isascii() and text.isdigit() and len(text) < 12 and 1 <= int(text) <= largest):
        raise stream.error(item.line, f"expected a whole number from 1 to {largest:,}")
    return int(text)


def note_unused(stream: Stream, record: str, options: list[Option]) -> None:
    if options:
        stream.skip(f"${record}", *map(str, options))
