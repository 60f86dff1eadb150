"""The syntax tree of a .pkm file, as plain data. NONMEM's code is read into the same nodes.

A node keeps how it was spelled and laid out, which equality ignores. So a parsed tree prints as
its text, and a new node prints in the standard layout.

A new kind of statement is a class here, a rule in the grammar, and a case in each of the parser,
the printer and the lowering. A new block of declarations needs no class: it is made of `Row`s.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeVar


class Layout(NamedTuple):
    """The text around a node as it was written, with its spaces, line breaks and comments.

    The printer uses a gap only while it holds the signs that belong there, so the layout can never
    change what a tree means. None asks for the standard gap.
    """

    before: str | None = None
    """The gap since the previous part of the parent, such as ` + ` or `, `."""
    opening: str = ""
    """Brackets around an expression."""
    closing: str = ""
    after: str | None = None
    """The gap after the node's own last part, such as the `)` of a call."""
    is_moved: bool = False
    """Whether an edit has put the node here."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    start: int = field(default=0, compare=False, repr=False)
    end: int = field(default=0, compare=False, repr=False)
    """Its slice of the text that was parsed, without any brackets around it."""
    layout: Layout = field(default=Layout(), compare=False, repr=False)
    PARTS: ClassVar[tuple[str, ...]] = ()
    """The fields that hold other nodes, in the order of the text."""

    @property
    def word(self) -> str:
        """A name in upper case, and nothing for any other node."""
        return ""


@dataclass(frozen=True, slots=True)
class Number(Node):
    value: float
    text: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Name(Node):
    key: str
    """In upper case. In NONMEM's code it includes any subscript: `THETA(2)`, `A(1)`."""
    text: str = field(default="", compare=False)

    @property
    def word(self) -> str:
        return self.key


@dataclass(frozen=True, slots=True)
class String(Node):
    text: str
    """With its quotes."""


@dataclass(frozen=True, slots=True)
class Verbatim(Node):
    """The title, which is not parsed."""

    text: str


@dataclass(frozen=True, slots=True)
class Broken(Node):
    """A line that was not understood. Its mistake has been reported."""

    text: str


@dataclass(frozen=True, slots=True)
class Call(Node):
    """A function, or one of the `PREFIXES`."""

    function: str
    operands: tuple["Expression", ...]
    spelling: str = field(default="", compare=False)
    PARTS = ("operands",)

    @property
    def name(self) -> Name:
        end = self.start + len(self.spelling)
        return Name(self.function, self.spelling, start=self.start, end=end)


@dataclass(frozen=True, slots=True)
class Chain(Node):
    """Operands joined, from the left, by operators of one precedence."""

    operators: tuple[str, ...]
    operands: tuple["Expression", ...]
    PARTS = ("operands",)


@dataclass(frozen=True, slots=True)
class Bracket(Node):
    """A list in a declaration: `(0, 2.7, 10)`."""

    items: tuple["Expression", ...]
    PARTS = ("items",)


@dataclass(frozen=True, slots=True)
class Entry(Node):
    """`name = value`: a declaration, a term of `$DOSE`, or an option of a call."""

    name: Name
    value: "Expression"
    PARTS = ("name", "value")


Expression = Number | Name | String | Verbatim | Broken | Call | Chain | Bracket | Entry


@dataclass(frozen=True, slots=True)
class Row(Node):
    """A line outside the code: entries and loose values, a dose's route, or a condition."""

    items: tuple[Expression, ...]
    comment: str | None = None
    PARTS = ("items",)


@dataclass(frozen=True, slots=True)
class Assign(Node):
    left: Expression
    value: Expression
    line: int = 0
    comment: str | None = None
    sign: str = "="
    """`~` where the value is a distribution."""
    PARTS = ("left", "value")

    @property
    def target(self) -> str:
        """The key of what is assigned: `CL`, `DADT(GUT)`, `LOG(Y)`."""
        if isinstance(self.left, Call):
            return f"{self.left.function}({','.join(x.word for x in self.left.operands)})"
        return self.left.word

    def singly(self) -> list["Assign"]:
        """A statement for each target of `A, B = NN(...)`, whose left is a chain of commas."""
        if not isinstance(self.left, Chain):
            return [self]
        first, *rest = (with_gap(target, None) for target in self.left.operands)
        return [replace(self, left=first), *(Assign(x, self.value, self.line) for x in rest)]


@dataclass(frozen=True, slots=True)
class Branch(Node):
    condition: Expression | None
    """None for ELSE."""
    body: tuple["Statement", ...]
    comment: str | None = None
    PARTS = ("condition", "body")


@dataclass(frozen=True, slots=True)
class If(Node):
    branches: tuple[Branch, ...]
    line: int = 0
    comment: str | None = None
    """After END IF."""
    PARTS = ("branches",)


@dataclass(frozen=True, slots=True)
class Comment(Node):
    """A line that holds nothing else."""

    text: str | None
    """What follows the semicolon; None for an empty line."""


@dataclass(frozen=True, slots=True)
class Foreign(Node):
    """A statement of NONMEM that `.pkm` lacks. `harmless` ones are skipped, others refused."""

    what: str
    line: int
    harmless: bool = False


Statement = Assign | If | Row | Comment | Foreign
Body = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class Block(Node):
    """`$NAME` and the lines below it. Its place is that of `$NAME` alone."""

    name: str
    body: Body
    spelling: str = field(default="", compare=False)
    PARTS = ("body",)


@dataclass(frozen=True, slots=True)
class File(Node):
    preamble: Body
    blocks: tuple[Block, ...]
    PARTS = ("preamble", "blocks")

    def named(self, *names: str) -> list[Block]:
        return [block for block in self.blocks if block.name in names]


AnyNode = TypeVar("AnyNode", bound=Node)
ZERO, ONE = Number(0.0), Number(1.0)
CODE_BLOCKS = ("PK", "DES", "ERROR")
PREFIXES = ("-", "+", "NOT")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
RELATIONS |= {"=": "==", "/=": "!="}
_SYNONYMS = RELATIONS | {"EQN": "==", "NEN": "!=", "^": "**", "=": "="}
"""In a statement, unlike a filter of `$DATA`, a lone `=` is no comparison."""


def standard_operator(written: str) -> str:
    """`==` for `.eq.`, `**` for `^`, `AND` for `.and.`"""
    word = written.upper().strip(".")
    return _SYNONYMS.get(word, word)


def spelled(text: str) -> Name:
    """A name that prints as it is given."""
    return Name(text.upper(), text)


def join(sign: str, *operands: Expression) -> Expression:
    return Chain((sign,) * (len(operands) - 1), operands) if operands[1:] else operands[0]


def assign(key: str, value: Expression, line: int = 0, comment: str | None = None) -> Assign:
    return Assign(Name(key), value, line, comment)


def when(condition: Expression, *body: Statement) -> If:
    return If((Branch(condition, body),))


def equals(key: str, value: float) -> Expression:
    return join("==", Name(key), Number(float(value)))


def is_call(node: Node, function: str) -> bool:
    return isinstance(node, Call) and node.function == function


def parts(node: Node) -> Iterator[Node]:
    for name in node.PARTS:
        held = getattr(node, name)
        yield from held if isinstance(held, tuple) else filter(None, [held])


def nodes(node: Node) -> Iterator[Node]:
    """The node and all those inside it, in the order of the text."""
    yield node
    for part in parts(node):
        yield from nodes(part)


def names(*roots: Node) -> set[str]:
    return {node.key for root in roots for node in nodes(root) if isinstance(node, Name)}


def with_gap(node: AnyNode, before: str | None) -> AnyNode:
    return replace(node, layout=node.layout._replace(before=before))


def in_place_of(old: Node, new: AnyNode) -> AnyNode:
    """The new node, with the gap before the old one and the brackets around it."""
    place, own = old.layout, new.layout
    outer = place if place.opening else own
    return replace(new, layout=Layout(place.before, outer.opening, outer.closing, own.after, True))


def transform(node: AnyNode, change: Callable[[Any], Any]) -> AnyNode:
    """Applies `change` to each node, inner ones first.

    Where a node is one of several, `change` may give a list of any number to stand in its place.
    """
    changed: dict[str, Any] = {}
    for name in node.PARTS:
        held = getattr(node, name)
        if isinstance(held, tuple):
            results = (transform(part, change) for part in held)
            changed[name] = tuple(x for r in results for x in (r if isinstance(r, list) else [r]))
        else:
            changed[name] = held and transform(held, change)
    return change(replace(node, **changed) if changed else node)


def replaced(root: AnyNode, old: Node, *new: Node) -> AnyNode:
    """With other nodes for this very one, and not for those that are equal to it."""
    for name in root.PARTS:
        held = getattr(root, name)
        several = held if isinstance(held, tuple) else (held,) * (held is not None)
        for index, part in enumerate(several):
            result = new if part is old else (replaced(part, old, *new),)
            if part is old or result[0] is not part:
                whole = (*several[:index], *result, *several[index + 1 :])
                changed: dict[str, Any] = {name: whole if isinstance(held, tuple) else whole[0]}
                return replace(root, **changed)
    return root


def substitute(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    """With expressions in place of the names that have these keys."""
    return transform(
        expression, lambda e: in_place_of(e, values[e.word]) if e.word in values else e
    )
