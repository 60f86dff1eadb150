"""`NN(...)`: its options, its inputs and its name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sympy import Expr, Integer

from pkdsl.language import limits
from pkdsl.language.diagnostics import Fault, suggestion
from pkdsl.language.lowering.code.expressions import Translator
from pkdsl.language.lowering.code.flow import Flow
from pkdsl.language.lowering.items import (
    read_number,
)
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Bracket,
    Call,
    Entry,
    Expression,
)
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import HIDDEN, Network
from pkdsl.model.symbols import unnamed

ACTIVATIONS = ("softplus", "relu", "tanh")
_FLAGS = {"NEG": ("negative", True), "BIAS": ("bias", True)}
_SHAPES = {
    "POSITIVE": ("positive", True),
    "SIGNED": ("signed", True),
    "INCREASING": ("direction", 1),
    "DECREASING": ("direction", -1),
}
"""These are options unless the model has a variable of that name."""


class Networks:
    def __init__(self, translator: Translator, flow: Flow, compartments: tuple[str, ...]) -> None:
        self.translator = translator
        self.scope = translator.scope
        self.flow = flow
        self.found: list[Network] = []
        self._amounts = frozenset(map(symbol, compartments))
        self._names: set[str] = set()
        self._numbers: Counter[str] = Counter()
        self._weights = 0

    def add(self, call: Call, stem: str, *, alone: bool = False) -> Expr:
        """A network in a statement about `stem`; `alone` if it is all that is assigned to it."""
        options: dict[str, Any] = {}
        inputs, texts = [], []
        for node in call.operands:
            is_shape = node.word in _SHAPES and not self.scope.role(node)
            if isinstance(node, Entry) or node.word in _FLAGS or is_shape:
                option, value = self._option(node)
                if options.get(option, value) != value and option == "direction":
                    raise Fault(node, "a network cannot be both increasing and decreasing")
                if option in options:
                    raise Fault(node, "this option is given twice")
                options[option] = value
            else:
                inputs.append((node, self.translator.operand(node)))
                texts.append(one_line(node, brackets=True))
        self._check_inputs(call, inputs, options.get("negative", False))
        options["hidden"], options["second"] = options.get("hidden", (HIDDEN, 0))
        if options["second"] and options.get("negative"):
            message = "a neg network cannot have two layers, since it would not die away"
            raise Fault(call, message, "give hidden one number, or leave out neg")
        values = tuple(value for _, value in inputs)
        if options.get("positive") and options.get("signed"):
            raise Fault(call, "a network cannot be both positive and signed", "leave one out")
        on_amounts = any(self.flow.reads(value) & self._amounts for value in values)
        if options.get("positive") and not (on_amounts or options.get("negative")):
            options["bias"] = True  # zero for the median subject, it could only rise both ways
        name = self._name(stem, alone)
        called = NetworkCall(Integer(len(self.found)), *values)
        network = Network(name, values, self.flow.emit(stem if alone else unnamed(name), called))
        network = replace(network, input_texts=tuple(texts), **options)
        self._weights += network.size
        limits.WEIGHTS.check(self._weights, call)
        self.found.append(network)
        return network.output

    def _option(self, node: Expression) -> tuple[str, Any]:
        if not isinstance(node, Entry):
            if role := self.scope.role(node):
                message = f"{one_line(node)} is an option of NN, and also {role}"
                raise Fault(node, message, "give the latter another name")
            return (_FLAGS | _SHAPES)[node.word]
        name, value = node.name, node.value
        if name.word == "ACT":
            written = one_line(value).strip("\"'").lower()
            if written not in ACTIVATIONS:
                remedy = suggestion(written, ACTIVATIONS)
                raise Fault(value, f"{one_line(value)} is not an activation", remedy)
            return "activation", written
        if name.word == "HIDDEN":
            return "hidden", _layers(value)
        if name.word == "INFUSION":
            written = one_line(value).strip("\"'").lower()
            if written not in ("averaged", "whole"):
                raise Fault(value, "infusion must be averaged or whole")
            return "whole_infusions", written == "whole"
        if name.word in _FLAGS | _SHAPES:
            raise Fault(node, f"{one_line(name)} takes no value", f"write {one_line(name)} alone")
        remedy = suggestion(
            one_line(name), ("hidden", "act", "infusion", *map(str.lower, _FLAGS | _SHAPES))
        )
        raise Fault(name, f"{one_line(name)} is not an option of NN", remedy)

    def _check_inputs(
        self, call: Call, inputs: Sequence[tuple[Expression, Expr]], negative: bool
    ) -> None:
        if not inputs:
            raise Fault(call, "the network has no input", "write NN(central) or NN(t, neg)")
        for node, value in inputs:
            if value.is_Number:
                remedy = "to set the number of units, write hidden = 20"
                raise Fault(node, "a network's input cannot be a constant", remedy)
            if negative and self.flow.reads(value) & self._amounts:
                message = "a neg network cannot have an input that depends on a compartment"
                raise Fault(node, message, "leave out neg: it is for time, as in NN(t, neg)")

    def _name(self, stem: str, alone: bool) -> str:
        name, is_free = stem, alone and stem.upper() not in self._names
        while not is_free:
            self._numbers[stem] += 1
            name = f"{stem}_{self._numbers[stem]}"
            is_free = name.upper() not in self._names and name.upper() not in self.scope.names
        self._names.add(name.upper())
        return name


def _layers(value: Expression) -> tuple[int, int]:
    """The units of the first hidden layer, and of the second or 0."""
    layers = value.items if isinstance(value, Bracket) else (value,)
    if len(layers) > 2:
        raise Fault(value, "a network has one hidden layer or two", "write hidden = (8, 8)")
    sizes = [read_number(layer) for layer in layers]
    for units, layer in zip(sizes, layers, strict=True):
        if units < 1 or not units.is_integer():
            raise Fault(layer, "hidden must be a whole number, 1 or more")
    limits.HIDDEN.check(sum(sizes), value)
    return int(sizes[0]), int(sum(sizes[1:]))
