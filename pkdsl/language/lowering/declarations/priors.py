"""`$PRIOR`: each line gives one parameter, or several together, a distribution."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.language.diagnostics import Fault, suggestion
from pkdsl.language.lowering.code.expressions import Translator
from pkdsl.language.lowering.items import items_of
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax import tree
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import Block, Bracket, Call, Chain, Expression, Name, is_call, names
from pkdsl.model.ir import AnyModel, Model
from pkdsl.model.parameters import symmetric
from pkdsl.model.priors import DISTRIBUTIONS, SCALAR_ARGUMENTS, Prior, Quantity

_ARGUMENTS = SCALAR_ARGUMENTS | {
    "MVNORMAL": ("MEANS", "COVARIANCES"),
    "INVWISHART": ("DF", "COVARIANCES"),
    "LKJ": ("SHAPE",),
}
_POSITIVE = ("SD", "SCALE", "DF", "PRECISION", "SHAPE")
_OF_BLOCKS = ("INVWISHART", "LKJ")
_RANDOM = (Role.ETA, Role.ERROR)

SMALLEST, LARGEST = 1e-100, 1e100
"""Beyond these, the square of an argument would overflow in a density."""


def read_priors(blocks: list[Block], model: AnyModel, scope: Scope) -> AnyModel:
    """The model with its priors, and with each theta's bounds narrowed to its prior's support."""
    if model.settings.loss:
        message = f"a prior needs a likelihood, and LOSS = {model.settings.loss} has none"
        scope.report.add(blocks[0], message, "remove LOSS, and give Y a residual error")
    reader = _Reader(model, scope)
    for line in items_of(*blocks):
        assert isinstance(line, Chain) and isinstance(line.operands[1], Call)
        with scope.report.catching():
            reader.read(line.operands[0], line.operands[1])
    return replace(model, priors=tuple(reader.priors), thetas=tuple(reader.thetas.values()))


class _Reader:
    def __init__(self, model: Model, scope: Scope) -> None:
        self.scope, self.priors = scope, list[Prior]()
        self.thetas = {theta.name: theta for theta in model.thetas}
        self.blocks = {n: block for block in (*model.omegas, *model.sigmas) for n in block.names}
        self.taken: dict[str, Expression] = {}

    def read(self, left: Expression, call: Call) -> None:
        if call.function not in DISTRIBUTIONS:
            message = f"there is no prior distribution {call.spelling}"
            raise Fault(call.name, message, suggestion(call.function, DISTRIBUTIONS))
        nodes = left.items if isinstance(left, Bracket) else (left,)
        if call.function in SCALAR_ARGUMENTS and len(nodes) > 1:
            raise Fault(left, f"{call.function} is for one parameter", "give each its own line")
        quantities = tuple(self._quantity(node, call.function) for node in nodes)
        prior = Prior(call.function, quantities, self._arguments(call, len(nodes)))
        subjects = [] if call.function == "LKJ" else list(zip(prior.names, nodes, strict=True))
        if call.function == "LKJ" or (call.function == "INVWISHART" and len(nodes) > 1):
            self._check_block(prior, left)
            subjects.append((f"the block of {prior.names[0]}", left))
        for name, node in subjects:
            if (earlier := self.taken.setdefault(name, node)) is not node:
                line = self.scope.report.line(earlier)
                raise Fault(node, f"{name} already has a prior (line {line})", "remove one of them")
        for quantity, node in zip(quantities, nodes, strict=True):
            if quantity.name in self.thetas:
                self._narrow(quantity, prior, node)
        self.priors.append(prior)

    def _quantity(self, node: Expression, distribution: str) -> Quantity:
        scale: Any = None
        match inner := node:
            case Call("LOG" | "SD" | "VARIANCE" as scale, (Name() as inner,)):
                pass
            case Name():
                pass
            case _:
                remedy = "write a theta, LOG(theta), SD(eta) or VARIANCE(eta)"
                raise Fault(node, f"{one_line(node)} cannot have a prior", remedy)
        role, written = self.scope.role(inner), one_line(inner)
        if role not in (Role.THETA, *_RANDOM):
            known = [n for kind in (Role.THETA, *_RANDOM) for n in self.scope.spellings(kind)]
            message = (
                f"{written} is {role}, not a parameter" if role else f"{written} is not defined"
            )
            raise Fault(inner, message, suggestion(written, known))
        if distribution in _OF_BLOCKS:
            if scale or role is Role.THETA:
                remedy = f"name them alone, as in (ETA_CL, ETA_V) ~ {distribution}(...)"
                raise Fault(node, f"{distribution} is for etas or residual errors", remedy)
        elif role is Role.THETA:
            if scale in ("SD", "VARIANCE"):
                raise Fault(node, f"{written} is a theta, and has no {scale}", f"write {written}")
            if scale and distribution not in ("NORMAL", "STUDENT", "MVNORMAL"):
                raise Fault(node, f"{distribution} is not for a logarithm", f"write {written}")
        elif distribution in ("MVNORMAL", "BETA", "UNIFORM"):
            remedy = f"write SD({written}) ~ HALFNORMAL(...), or use INVWISHART"
            raise Fault(node, f"{distribution} is for thetas", remedy)
        elif scale not in ("SD", "VARIANCE"):
            remedy = f"write SD({written}) or VARIANCE({written})"
            raise Fault(node, f"{written} is {role}: the prior is on its spread", remedy)
        return Quantity(self.scope.names[inner.word].spelling, scale)

    def _arguments(self, call: Call, size: int) -> tuple[float, ...]:
        wanted = _ARGUMENTS[call.function]
        if len(call.operands) != len(wanted):
            message = f"{call.function} takes {len(wanted)} argument{'s' * (len(wanted) > 1)}"
            raise Fault(call, message, f"write {call.function}({', '.join(wanted)})")
        values: list[float] = []
        for name, node in zip(wanted, call.operands, strict=True):
            items = node.items if isinstance(node, Bracket) else (node,)
            count = {"MEANS": size, "COVARIANCES": size * (size + 1) // 2}.get(name, 1)
            if len(items) != count:
                remedy = "give the lower triangle by rows" * (name == "COVARIANCES")
                message = f"{name} needs {count} number{'s' * (count > 1)}, not {len(items)}"
                raise Fault(node, message, remedy)
            values += map(self._number, items)
            if name in _POSITIVE and values[-1] < SMALLEST:
                raise Fault(node, f"the {name} of {call.function} must be above 0")
            if name == "COVARIANCES" and not is_definite(values[-count:]):
                remedy = "each variance must be above 0, and each correlation well within 1"
                raise Fault(node, "these covariances are not positive definite", remedy)
        if call.function == "BETA" and not 0 < values[0] < 1:
            remedy = "BETA takes a mean and a precision, not two shapes"
            raise Fault(call.operands[0], "the MEAN of BETA must lie between 0 and 1", remedy)
        if call.function == "UNIFORM" and values[0] >= values[1]:
            raise Fault(call, "the LOWER end of UNIFORM must be below its UPPER one")
        if call.function == "INVWISHART" and values[0] <= size - 1:
            raise Fault(call.operands[0], f"the DF of this INVWISHART must be above {size - 1}")
        return tuple(values)

    def _number(self, node: Expression) -> float:
        if names(node) or any(is_call(part, "NN") for part in tree.nodes(node)):
            remedy = "a prior's arguments are numbers, or arithmetic on them such as LOG(3)"
            raise Fault(node, f"{one_line(node)} is not a number", remedy)
        known = len(self.scope.report.faults)
        value = Translator(self.scope).value(node)
        if len(self.scope.report.faults) > known:
            return 0.5  # any value that causes no second message
        if not (value.is_Number and abs(float(value)) <= LARGEST):
            raise Fault(node, f"a finite number is needed here, not {one_line(node)}")
        return float(value)

    def _check_block(self, prior: Prior, left: Expression) -> None:
        block = self.blocks.get(prior.names[0])
        if block is None:  # its declaration has a mistake of its own
            return
        if len(block.names) == 1 or prior.names != block.names:
            remedy = f"write ({', '.join(block.names)})"
            if len(block.names) == 1:
                remedy = f"{block.names[0]} is in no BLOCK, and so has no correlations"
            raise Fault(left, f"{prior.distribution} needs a whole block, in its order", remedy)
        if block.zeros and prior.distribution == "INVWISHART":
            message = "INVWISHART cannot go with a covariance that is fixed at 0"
            raise Fault(left, message, "use LKJ, and a prior on each SD")

    def _narrow(self, quantity: Quantity, prior: Prior, node: Expression) -> None:
        theta, kind = self.thetas[quantity.name], quantity.scale or prior.distribution
        if kind == "UNIFORM":
            lower, upper = prior.arguments
        elif kind in ("LOG", "LOGNORMAL", "HALFNORMAL", "BETA"):
            lower, upper = 0.0, 1.0 if kind == "BETA" else math.inf
        else:
            return
        is_closed = kind in ("UNIFORM", "HALFNORMAL")
        if not (lower < theta.value < upper or (is_closed and theta.value in (lower, upper))):
            message = f"{theta.name} starts at {theta.value:g}, which its prior rules out"
            raise Fault(node, message, f"start it between {lower:g} and {upper:g}")
        lower, upper = max(lower, theta.lower), min(upper, theta.upper)
        if lower == upper and not theta.fixed:
            raise Fault(node, f"the bounds of {theta.name} leave its prior only one value")
        self.thetas[theta.name] = replace(theta, lower=lower, upper=upper)


def is_definite(triangle: list[float]) -> bool:
    """Judged by the correlations, so that the parameters' units do not matter."""
    matrix = symmetric(triangle)
    if matrix.diagonal().min() < SMALLEST**2:
        return False
    sds = np.sqrt(matrix.diagonal())
    return bool(np.linalg.eigvalsh(matrix / sds / sds[:, None])[0] > 1e-12)
