"""A model's equations alone, as the text of a plain `torch.nn.Module`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr, Symbol

from pkdsl.engines.events.plan import PACES, PIECES
from pkdsl.engines.export.linking import RUNTIME_MARKER, link
from pkdsl.engines.export.names import Names
from pkdsl.engines.export.printer import Printer, literal
from pkdsl.engines.export.source import Body, template
from pkdsl.engines.export.standalone import parameter_lines, prediction
from pkdsl.engines.networks.learned import Learned
from pkdsl.model.functions import Select, symbol
from pkdsl.model.ir import CLOCK, SHARPNESS, SINCE_DOSE, Model, Network
from pkdsl.model.parameters import parameter_symbols, parameter_vector
from pkdsl.model.stages.program import DOSE_AMOUNT, averages_infusions, plain_equations
from pkdsl.model.stages.steps import BareNetwork, Graph, Stage
from pkdsl.model.stages.switches import DOSE_CLOCK
from pkdsl.version import VERSION

_LOCALS = ("self", "t", "y", "tensor", "partial", "dadt", "stacked", "applied", "UnusedStaysOut")

_ACTIVATIONS = {
    "softplus": f"Softplus({SHARPNESS:g}, threshold=40)",
    "relu": "ReLU()",
    "tanh": "Tanh()",
}

_TAKEN = """
    T_destination add_module apply bfloat16 buffers call_super_init children clear compile copy cpu
    cuda double dump_patches eval extra_repr float forward fromkeys get get_buffer get_extra_state
    get_parameter get_submodule half ipu items keys load_state_dict modules mtia named_buffers
    named_children named_modules named_parameters parameters pop popitem register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule setdefault share_memory state_dict to to_empty train training type update values
    xpu zero_grad
"""
"""The public attributes of torch's containers, since torch need not be there to be asked."""


def entry_key(name: str) -> str:
    """Torch keeps a container's entries as its attributes, so one called `keys` gets a `_`."""
    is_taken = name.startswith("_") or not {name, name.rstrip("_")}.isdisjoint(_TAKEN.split())
    return f"{name}_" if is_taken else name


class Method(NamedTuple):
    bindings: list[tuple[str, str]]
    """What its equations read, by name."""
    body: Body
    per_dose: dict[str, Body]
    is_guarded: bool
    averaged: list[str]
    """The compartments whose per-dose terms are averaged over an infusion."""


def bare_source(model: Model) -> str:
    graph, rates, terms, initial, (predicted,) = plain_equations(model, [prediction(model)])
    writer = _Writer(model, graph)
    source = template("torch/bare.py.j2").render(
        model=model,
        version=VERSION,
        thetas=[
            line | {"key": entry_key(line["name"])}
            for line in parameter_lines(model)[: len(model.thetas)]
        ],
        fixed=[entry_key(theta.name) for theta in model.thetas if theta.fixed],
        networks=[(entry_key(n.name), *_layers(model, n)) for n in model.networks],
        amounts=[writer.names(symbol(name)) for name in model.compartments],
        forward=writer.method(rates, terms),
        initial=writer.method(initial, {}) if any(value != 0 for value in initial) else None,
        output=writer.method([predicted], {}),
        paces=PACES.tolist(),
        pieces=PIECES.tolist(),
        runtime_marker=RUNTIME_MARKER,
    )
    return link(source, {})


def _layers(model: Model, network: Network) -> tuple[list[str], list[float]]:
    """The layers of a `torch.nn.Sequential`, and its parameters as one vector."""
    layers = Learned(model, network.name).layers()
    linear = [f"Linear({matrix.shape[1]}, {len(matrix)})" for matrix, _ in layers]
    parts = [part for layer in linear for part in (layer, _ACTIVATIONS[network.activation])]
    return parts[:-1], np.concatenate([a.ravel() for layer in layers for a in layer]).tolist()


class _Writer:
    def __init__(self, model: Model, graph: Graph) -> None:
        self.model, self.graph, self.names = model, graph, Names([])
        for name in _LOCALS:
            self.names.claim(name, name)
        self.networks = [self.names.claim(k, f"nn_{n.name}") for k, n in enumerate(model.networks)]
        self.sources = dict(self._sources())
        for declared in self.sources:
            self.names(declared)

    def _sources(self) -> Iterator[tuple[Symbol, str]]:
        """The code that gives each symbol which the equations may read."""
        model = self.model
        for k, name in enumerate(model.compartments):
            yield symbol(name), f"y[..., {k}]"
        yield CLOCK, "tensor(t, y)"
        yield SINCE_DOSE, "tensor(self.time_after_dose(t), y)"
        thetas = [f"self.thetas[{literal(entry_key(theta.name))}]" for theta in model.thetas]
        constants = map(literal, parameter_vector(model)[len(thetas) :].tolist())
        yield from zip(parameter_symbols(model), [*thetas, *constants], strict=False)
        for name in model.etas:
            yield symbol(name), f"tensor(self.etas.get({literal(name)}, 0.0), y)"
        for column in model.columns:
            arguments: list[Any] = [column.name, *[list(column.levels)] * bool(column.levels)]
            yield (
                symbol(column.name),
                f"tensor(self.covariate({literal(arguments)[1:-1]}), y).squeeze()",
            )

    def method(self, outputs: Sequence[Expr], terms: dict[int, list[Expr]]) -> Method:
        def is_shared(value: Symbol) -> bool:
            return self.graph.roots(value).isdisjoint({DOSE_CLOCK, DOSE_AMOUNT})

        own = {k: self.graph.stage(column, is_shared) for k, column in terms.items()}
        shared = sorted(
            {s for stage in own.values() for s in stage.inputs if is_shared(s)}, key=str
        )
        main = self.graph.stage([*outputs, *shared])
        values = [step.value for stage in (main, *own.values()) for step in stage.steps]
        bindings = [(self.names(s), code) for s, code in self.sources.items() if s in main.inputs]
        for k in sorted({int(v.args[0]) for v in values if isinstance(v, BareNetwork)}):
            key = literal(entry_key(self.model.networks[k].name))
            bindings.append((self.networks[k], f"partial(applied, self.networks[{key}], y)"))
        return Method(
            bindings,
            self._body(main, outputs, shared),
            {self.model.compartments[k]: self._body(s, s.outputs, []) for k, s in own.items()},
            any(isinstance(value, Select) for value in values),
            [self.model.compartments[k] for k in own if averages_infusions(self.model, own[k])],
        )

    def _body(self, stage: Stage, outputs: Sequence[Expr], named: Sequence[Expr]) -> Body:
        """What is `named` is read later, and so gets a line of its own."""
        printer = Printer(self.names, self.networks, stage.steps, [*outputs, *named, *named])
        return Body(printer.assignments, list(map(printer, outputs)))
