"""`$WEIGHTS`: trained networks as text. The format is stored in users' files; see the manual."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from pkdsl.language.diagnostics import Fault, Report
from pkdsl.language.lowering.items import (
    items_of,
    read_number,
)
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Block,
    Bracket,
    Entry,
    Expression,
)
from pkdsl.model.ir import Network, Weights

_REMEDY = "undo the change, or delete this network's lines from $WEIGHTS and fit the model again"
_SIGNS = {0: "", 1: "POSITIVE", -1: "NEGATIVE"}
_DIRECTIONS = {0: "", 1: "INCREASING", -1: "DECREASING"}


def write_weights(networks: Iterable[Network]) -> str:
    """The block for the networks that have weights, without a final line end; or nothing."""
    lines = [line for n in networks if n.weights for line in _lines(n, n.weights)]
    header = "$WEIGHTS  ; a UNIT is (a weight for each input, offset, output weight)"
    return "\n".join([header, *lines]) if lines else ""


def _lines(network: Network, weights: Weights) -> Iterator[str]:
    form = ", ".join(f"{key} = {value}" for key, value in _form(network).items())
    yield f"  NETWORK = {network.name}, {form}"
    marks = {
        "SIGN": _SIGNS[weights.sign],
        "MONOTONE": _DIRECTIONS[network.direction],
        "INFUSION": "AVERAGED" * weights.averages_infusions,
    }
    given = [f"{key} = {value}" for key, value in marks.items() if value]
    given += [f"DURATION = {float(duration)}" for duration in weights.durations or ()]
    if given:
        yield f"    {', '.join(given)}"
    inputs = zip(network.input_texts, weights.anchor, weights.scale, weights.ranges, strict=True)
    for text, anchor, scale, extent in inputs:
        scaling = f"ANCHOR = {float(anchor)}, SCALE = {float(scale)}, RANGE = {_bracket(extent)}"
        yield f'    INPUT = "{_compact(text)}", {scaling}'
    yield f"    OUTPUT_SCALE = {float(weights.output_scale)}"
    if network.bias:
        yield f"    OUTPUT_BIAS = {float(weights.values[-1])}"
    values = iter(weights.values)
    for units, numbers in _layers(network):
        layer = list(islice(values, units * numbers))
        yield from (f"    UNIT = {_bracket(layer[unit::units])}" for unit in range(units))


def _layers(network: Network) -> list[tuple[int, int]]:
    """For each hidden layer, its units and the count of numbers in a UNIT."""
    inputs = len(network.inputs)
    if not network.second:
        return [(network.hidden, inputs + 2)]
    return [(network.hidden, inputs + 1), (network.second, network.hidden + 2)]


def _form(network: Network) -> dict[str, str]:
    return {
        "ACT": network.activation,
        "HIDDEN": str(network.widths if network.second else network.hidden),
        "NEG": "YES" if network.negative else "NO",
        "BIAS": "YES" if network.bias else "NO",
    }


def _bracket(values: Iterable[float]) -> str:
    return f"({', '.join([repr(float(value)) for value in values])})"


def _compact(text: str) -> str:
    return re.sub(r"""[\s"']""", "", text)


def read_weights(block: Block, networks: list[Network], report: Report) -> list[Network]:
    """The networks, each with its weights if the block has them."""
    items = items_of(block)
    starts = [i for i, item in enumerate(items) if i == 0 or _key(item) == "NETWORK"]
    by_name = {network.name.upper(): network for network in networks}
    for start, end in zip(starts, [*starts[1:], len(items)], strict=False):
        with report.catching():
            entries = _Entries(items[start:end])
            name = entries.take("NETWORK")
            network = by_name.get(name.word)
            if network is None:
                raise Fault(name, f"the model has no network called {one_line(name)}", _REMEDY)
            if network.weights:
                raise Fault(name, f"{one_line(name)} has weights twice", "delete one set")
            by_name[name.word] = replace(network, weights=_weights(network, entries))
    return list(by_name.values())


def _key(item: Expression) -> str:
    return item.name.key if isinstance(item, Entry) else ""


class _Entries:
    """One network's entries, which come in a fixed order."""

    def __init__(self, items: list[Expression]) -> None:
        self.items = items
        self.rest = deque(items)

    def take(self, key: str) -> Expression:
        if not self.rest:
            raise Fault(self.items[-1], f"{key} is missing after this", _REMEDY)
        item = self.rest.popleft()
        if not isinstance(item, Entry) or item.name.key != key:
            raise Fault(item, f"{key} is expected here", _REMEDY)
        return item.value

    def has(self, key: str) -> bool:
        return bool(self.rest) and _key(self.rest[0]) == key

    def mark(self, key: str, words: dict[int, str]) -> int:
        """The number of an entry's word, or 0 if the entry is left out."""
        if not self.has(key):
            return 0
        node = self.take(key)
        for number, word in words.items():
            if one_line(node).upper() == word:
                return number
        raise Fault(node, f"{key} must be {' or '.join(filter(None, words.values()))}", _REMEDY)

    def scale(self, key: str) -> float:
        node = self.take(key)
        if read_number(node) == 0:
            raise Fault(node, f"{key} cannot be 0", _REMEDY)
        return read_number(node)

    def numbers(self, key: str, size: int) -> tuple[float, ...]:
        node = self.take(key)
        if not isinstance(node, Bracket) or len(node.items) != size:
            raise Fault(node, f"{key} needs {size} numbers in brackets", _REMEDY)
        return tuple(read_number(child, infinite=key == "RANGE") for child in node.items)


def _weights(network: Network, entries: _Entries) -> Weights:
    def expect(key: str, now: str) -> None:
        stored = entries.take(key)
        if one_line(stored).upper().replace(" ", "") != now.upper().replace(" ", ""):
            message = (
                f"{network.name} was trained with {key} = {one_line(stored)}, but now has {now}"
            )
            raise Fault(stored, message, _REMEDY)

    for key, value in _form(network).items():
        expect(key, value)
    sign, direction = entries.mark("SIGN", _SIGNS), entries.mark("MONOTONE", _DIRECTIONS)
    is_averaged, durations = bool(entries.mark("INFUSION", {1: "AVERAGED"})), []
    while entries.has("DURATION"):
        durations.append(read_number(entries.take("DURATION")))
    changes = {
        "positive": network.positive and sign != 1,
        "signed": network.signed and sign != 0,
        "increasing or decreasing": network.direction != direction,
        "infusion": network.whole_infusions and is_averaged,
    }
    for option in filter(changes.get, changes):
        message = f"the option {option} of {network.name} has changed since it was trained"
        raise Fault(entries.items[0], message, _REMEDY)
    trained, now = sum(_key(item) == "INPUT" for item in entries.items), len(network.inputs)
    if trained != now:
        message = f"the number of inputs of {network.name} was {trained} in training, and is {now}"
        raise Fault(entries.items[0], message, _REMEDY)
    anchors, scales, ranges = [], [], []
    for text in network.input_texts:
        expect("INPUT", f'"{_compact(text)}"')
        anchors.append(read_number(entries.take("ANCHOR")))
        scales.append(entries.scale("SCALE"))
        lowest, highest = entries.numbers("RANGE", 2)
        ranges.append((lowest, highest))
    output_scale = read_number(entries.take("OUTPUT_SCALE"))
    bias = [read_number(entries.take("OUTPUT_BIAS"))] if network.bias else []
    layers = [
        [entries.numbers("UNIT", numbers) for _ in range(units)]
        for units, numbers in _layers(network)
    ]
    if entries.rest:
        raise misplaced(entries.rest[0], "WEIGHTS")
    rows = (row for units in layers for row in zip(*units, strict=True))
    values = (*(value for row in rows for value in row), *bias)
    marks = sign, is_averaged, tuple(durations) or None
    return Weights(tuple(anchors), tuple(scales), output_scale, tuple(ranges), values, *marks)
