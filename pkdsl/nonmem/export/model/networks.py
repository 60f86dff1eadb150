"""Trained networks as plain code, with their weights as numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ZERO,
    Assign,
    Body,
    Comment,
    Expression,
    If,
    Name,
    Number,
    Statement,
)
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, SHARPNESS, Network, dose_symbol
from pkdsl.nonmem.export.code.algebra import times, total
from pkdsl.nonmem.export.code.layout import number
from pkdsl.nonmem.export.code.templates import lines
from pkdsl.nonmem.export.draft import NETWORK_CLOCK, Draft, Floats

_ACTIVATIONS = {
    "softplus": "H = Z\nIF (Z < STRAIGHT) H = LOG(1 + EXP(SHARPNESS*Z))/SHARPNESS",
    "relu": "H = 0\nIF (Z > 0) H = Z",
    "tanh": "H = TANH(Z)",
}
STRAIGHT = 40 / SHARPNESS
"""From here on, softplus is its argument to the last digit, and its EXP would soon overflow."""


def write_out_networks(draft: Draft) -> None:
    model = draft.model
    untrained = [network.name for network in model.networks if network.weights is None]
    for name in untrained:
        draft.refuse(f"the network {name}, which has no weights yet: fit the model first")
    if model.networks:
        draft.code = {block: _body(draft, body) for block, body in draft.code.items()}
        draft.notes.append("the networks' weights are numbers in the code, and are not estimated")


def _body(draft: Draft, body: Body) -> Body:
    result: list[Statement] = []

    def written_out(node: Any) -> Any:
        if not tree.is_call(node, "NN"):
            return node
        network = draft.model.networks[int(node.operands[0].value)]
        return (
            _Writer(draft, network, result).output(node.operands[1:]) if network.weights else ZERO
        )

    for statement in body:
        if isinstance(statement, If):
            branches = (
                replace(
                    branch,
                    condition=branch.condition and tree.transform(branch.condition, written_out),
                    body=_body(draft, branch.body),
                )
                for branch in statement.branches
            )
            statement = replace(statement, branches=tuple(branches))
        else:
            statement = tree.transform(statement, written_out)
        result.append(statement)
    return tuple(result)


def _linear(weights: Floats, inputs: list[Expression], offset: float = 0.0) -> Expression:
    """Inputs that are numbers become part of the offset."""
    terms = []
    for weight, x in zip(weights.tolist(), inputs, strict=True):
        if isinstance(x, Number):
            offset += weight * x.value
        else:
            terms.append((weight, x))
    if not terms:
        return Number(offset)
    return total(
        ("-" if weight < 0 else "+", times(Number(float(number(abs(weight)))), x))
        for weight, x in [*terms, (offset, tree.ONE)]
    )


class _Writer:
    """Adds the network's statements to `code`. The formulas are those of `Weights`."""

    def __init__(self, draft: Draft, network: Network, code: list[Statement]) -> None:
        assert network.weights
        self.draft, self.network, self.weights, self.code = draft, network, network.weights, code
        self.stem = f"NN{draft.model.networks.index(network) + 1}"

    def output(self, inputs: tuple[Expression, ...]) -> Expression:
        network, weights, model = self.network, self.weights, self.draft.model
        self.code.append(Comment(f" The network {network.name}: scaled inputs U, hidden units H"))
        if network.negative:
            inputs = tuple(map(self._on_own_clock, inputs, network.inputs))
        scaled = [
            self._assign(f"U{k}", _linear(np.array([1 / scale]), [x], -anchor / scale))
            for k, (x, anchor, scale) in enumerate(
                zip(inputs, weights.anchor, weights.scale, strict=True), 1
            )
        ]
        outer = weights.output_scale * np.array(weights.values[network.knees :])
        units = self._hidden(scaled, "H")
        if network.bias:
            units.append(tree.ONE)
        elif not network.negative:
            amounts = set(map(symbol, model.compartments))
            follows = [not amounts.isdisjoint(model.reads([x])) for x in network.inputs]
            anchored = [
                u if any(follows) and not does else ZERO
                for u, does in zip(scaled, follows, strict=True)
            ]
            units, outer = units + self._hidden(anchored, "G"), np.append(outer, -outer)
        offset = (
            outer[: network.hidden].sum()
            if network.negative and network.activation == "tanh"
            else 0.0
        )
        result = self._assign("OUT", _linear(outer, units, offset))
        if not weights.sign:
            return result
        return tree.Call("MAX" if weights.sign > 0 else "MIN", (result, ZERO))

    def _on_own_clock(self, node: Expression, value: Any) -> Expression:
        model = self.draft.model
        has_terms = not model.reads(model.rates).isdisjoint(map(dose_symbol, model.compartments))
        on_clock = dataflow.downstream(["T"], dataflow.dependencies(self.draft.statements))
        if has_terms and CLOCK in model.reads([value]) and tree.names(node) & on_clock - {"T"}:
            self.draft.refuse(f"the network {self.network.name}, which reads T through a variable")
        return tree.substitute(node, {"T": Name(NETWORK_CLOCK)})

    def _hidden(self, inputs: list[Expression], letter: str) -> list[Expression]:
        """The last layer's units."""
        values, first = np.array(self.weights.values), 1
        for width in self.network.widths:
            layer, values = np.split(values, [(len(inputs) + 1) * width])
            *matrix, offsets = layer.reshape(-1, width)
            inner = -np.square(matrix) if self.network.negative else np.array(matrix)
            sums = [_linear(w, inputs, b) for w, b in zip(inner.T, offsets.tolist(), strict=True)]
            inputs = [self._unit(f"{letter}{k}", z) for k, z in enumerate(sums, first)]
            first += width
        return inputs

    def _unit(self, name: str, z: Expression) -> Expression:
        activation = self.network.activation
        if isinstance(z, Number):
            x = z.value
            soft = np.logaddexp(0, SHARPNESS * x) / SHARPNESS
            return Number(
                float({"softplus": soft, "relu": max(x, 0), "tanh": np.tanh(x)}[activation])
            )
        unit = self.draft.names.fresh(f"{self.stem}_{name}")
        z = z if activation == "tanh" else self._assign(f"Z{name}", z)
        given = {"STRAIGHT": STRAIGHT, "SHARPNESS": SHARPNESS}
        self.code += lines(_ACTIVATIONS[activation], H=unit, Z=z, **given)
        return unit

    def _assign(self, name: str, value: Expression) -> Expression:
        variable = self.draft.names.fresh(f"{self.stem}_{name}")
        self.code.append(Assign(variable, value))
        return variable
