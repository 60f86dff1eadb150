"""The part of a model's code that must wait for a draw, and so runs in NumPy after the engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, Symbol

from pkdsl.model.evaluate import Floats, evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model


class Deferred:
    """`expressions` as functions of the `sources` and of `outputs`, which an engine gives."""

    def __init__(
        self, model: Model, expressions: Iterable[Expr], sources: Iterable[Symbol]
    ) -> None:
        self._model, self._sources = model, frozenset(sources)
        self._needed: set[Symbol] = set()
        self.outputs: dict[Expr, Symbol] = {}
        """The largest parts that read no source, each with the symbol that stands for it."""
        self._expressions = {expression: self._cut(expression) for expression in expressions}
        backwards = [
            replace(line, value=self._cut(line.value))
            for line in reversed(model.code)
            if line.target in self._needed
        ]
        self._code = backwards[::-1]

    def _cut(self, node: Expr) -> Expr:
        if node.is_Number:
            return node
        is_kept = any(node == kept.symbol for kept in self._model.kept)
        is_kept &= node not in self._sources
        if is_kept or self._model.reads([node]).isdisjoint(self._sources):
            return self.outputs.setdefault(node, symbol(f"#output_{len(self.outputs)}"))
        if node.is_Symbol:
            self._needed.add(node)
            return node
        return node.func(*map(self._cut, node.args))

    def values(
        self,
        expressions: Sequence[Expr],
        outputs: Mapping[Expr, Floats],
        entries: np.ndarray,
        sources: Mapping[Symbol, ArrayLike],
    ) -> list[Floats]:
        """At these entries of the engine's `outputs`. They broadcast with the `sources`."""
        cut = [self._expressions[expression] for expression in expressions]
        known = {name: outputs[part][entries] for part, name in self.outputs.items()}
        computed = evaluate_code(self._code, cut, {**known, **sources})
        shape = np.broadcast_shapes(entries.shape, *map(np.shape, sources.values()))
        return [np.broadcast_to(evaluate(expression, computed), shape) for expression in cut]
