"""A model's code at some rows of a study, with made-up amounts instead of solved ones.

That is enough to learn what the code depends on, and needs no engine.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, Symbol

from pkdsl.data.study import Study
from pkdsl.model.evaluate import Floats, evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, dose_symbol
from pkdsl.model.parameters import named_parameters

Inputs = dict[Symbol, ArrayLike]


def data_inputs(model: Model, study: Study, rows: np.ndarray) -> Inputs:
    """The columns and the clock."""
    columns = {symbol(c.name): study.values[rows, k] for k, c in enumerate(model.columns)}
    return {**columns, CLOCK: study.records["time"][rows]}


def typical_inputs(model: Model, study: Study, rows: np.ndarray) -> Inputs:
    """The model's parameters, with etas and errors at 0, and distinct positive amounts. A mixture
    is in its first class, unless another is known."""
    inputs = data_inputs(model, study, rows)
    inputs |= {parameter.symbol: parameter.value for parameter in named_parameters(model)}
    inputs |= {symbol(name): 0.0 for name in (*model.etas, *model.errors)}
    inputs |= {dose_symbol(name): 0.0 for name in model.compartments}
    inputs |= {symbol(name): np.pi + k for k, name in enumerate(model.compartments)}
    inputs |= {model.mixture.symbol: model.mixture.known or 0} if model.mixture else {}
    return inputs | {SINCE_DOSE: 0.0}


def probe(model: Model, outputs: Sequence[Expr], inputs: Mapping[Symbol, ArrayLike]) -> Floats:
    """By output and row. An output that depends on a network is NaN."""
    known = evaluate_code(model.code, outputs, inputs)
    shape = np.shape(inputs[CLOCK])
    return np.array([np.broadcast_to(evaluate(output, known), shape) for output in outputs])
