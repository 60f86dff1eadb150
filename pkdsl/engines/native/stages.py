"""A stage of the program as a machine function on jets.

A *jet* is a number with its derivatives: a matrix of `rows` by `width` doubles, where `[0, 0]` is
the value, `[0, b]` the derivative along direction `b`, and `[a, b]` the second derivative along eta
`a` and direction `b`. The first directions are the etas. A vector holds 8 directions, and the code
loops over vectors and rows at run time, so its size is in proportion to the model.

For a step `v = g(u...)`, the chain rule is `v_b = sum g_u u_b` and
`v_ab = sum g_u u_ab + (g_u)_b u_a`.

Every function takes nine integers: `size` (the distance between jets), `width`, `rows` (0 for
values alone), then the addresses `amounts`, `statics`, `extras`, `plain`, `out` and `networks`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from sympy import Expr, S, Symbol

from pkdsl.engines.native.assembly import MASK, VECTOR, ZERO_VECTOR, Assembly, constant
from pkdsl.engines.native.runtime.memory.vectors import LANES
from pkdsl.engines.native.runtime.memory.workspace import NETWORK_HEAD, network_code, padded
from pkdsl.model.functions import Select
from pkdsl.model.ir import Model
from pkdsl.model.stages.steps import BareNetwork, Stage, Step, moving_symbols, partials

BANKS = ("amounts", "statics", "extras", "plain", "out", "networks")
_COUNTING = f"<{', '.join(f'double {constant(k)}' for k in range(LANES))}>"


@dataclass(frozen=True, slots=True)
class Source:
    """Where a stage finds an input: jet `index` of a bank, or double `index` of `plain`."""

    bank: str
    index: int
    slope: Literal["none", "stored", "seeded", "own"] = "none"
    """Its derivatives are zero; or in its jet; or 1 along the direction in `extras[index]`; or 1
    along direction `1 + index`."""


class Sites:
    """The places in a module where a network is called. Each has scratch rows of its own."""

    def __init__(self, model: Model) -> None:
        self.networks = model.networks
        self.rows = 0

    def claim(self, inputs: int) -> int:
        self.rows += 1 + inputs
        return self.rows - 1 - inputs


def stage_function(
    name: str,
    stage: Stage,
    sources: Mapping[Expr, Source],
    sites: Sites,
    kind: Literal["values", "jets", "jacobian"],
    exact_division: bool = False,
) -> str:
    """A `jacobian` function reads values only, and writes packed first-order jets."""
    function = _Function(stage, sources, sites, kind, exact_division)
    arguments = ", ".join(f"i64 %{a}" for a in ("size", "width", "rows", *BANKS))
    return f"define void @{name}({arguments}) nounwind {{\n" + "\n".join(function.lines) + "\n}"


Slopes = dict[Expr, str]
"""The vector of each symbol that has one; the others' are zero."""


class _Function(Assembly):
    def __init__(
        self, stage: Stage, sources: Mapping[Expr, Source], sites: Sites, kind: str, exact: bool
    ) -> None:
        super().__init__(exact)
        self.stage, self.sites, self.kind = stage, sites, kind
        self.sources = {s: sources[s] for s in sorted(stage.inputs, key=lambda s: s.name)}
        self.calls: dict[Symbol, tuple[list[str], list[list[str]], list[str]]] = {}
        """For each network call: its slopes, its curvatures, and its scratch rows."""
        self.banks = {bank: self._pointer(f"%{bank}") for bank in BANKS}
        for symbol, source in self.sources.items():
            self.known[symbol] = self.load(self._input(source))
        for step in stage.steps:
            is_network = isinstance(step.value, BareNetwork)
            self.known[step.target] = self._network(step) if is_network else self.value(step.value)
        self.results = [self.value(output) for output in stage.outputs]
        if kind == "jets":
            self.do(f"br i1 {self.pure('icmp eq i64 %rows, 0')}, label %values, label %jets")
            self.do("values:")
        if kind != "jacobian":
            self._branch(self._store_values)
        if kind != "values":
            self.do("jets:" if kind == "jets" else "br label %jets\njets:")
            self._derivatives()

    def _branch(self, write: Callable[[], None]) -> None:
        """Write code whose results later code cannot use."""
        known = dict(self.known)
        write()
        self.known = known

    def _pointer(self, address: str) -> str:
        return self.pure(f"inttoptr i64 {self.pure(f'shl i64 {address}, 3')} to ptr")

    def _jet(self, bank: str, index: int, size: str = "%size") -> str:
        return self.at(self.banks[bank], self.pure(f"mul i64 {size}, {index}"))

    def _input(self, source: Source) -> str:
        if source.bank == "plain":
            return self.at(self.banks["plain"], source.index)
        return self._jet(source.bank, source.index)

    def _output(self, index: int) -> str:
        return self._jet("out", index, "%width" if self.kind == "jacobian" else "%size")

    def _store_values(self) -> None:
        for index, value in enumerate(self.results):
            vector = self.pure(f"insertelement {VECTOR} {ZERO_VECTOR}, double {value}, i32 0")
            self.store(self._output(index), vector, VECTOR)
        self.do("ret void")

    def _network(self, step: Step) -> str:
        """Call `networks.evaluate` or `two_layers.evaluate`, whose addresses start the bank."""
        index, *inputs = step.value.args
        networks, count = self.sites.networks, len(inputs)
        network = networks[int(index)]
        spare = 4 * sum(map(padded, network.widths)) if network.second else 0
        passed = self.fresh(f"alloca double, i32 {(count + 1) ** 2 + spare}, align 64")
        for k, value in enumerate(inputs):
            self.store(self.at(passed, k), self.value(value))
        length = self.pure(f"add i64 %width, {LANES}")
        first = self.sites.claim(count)
        start = self.at(self.banks["networks"], padded(NETWORK_HEAD))
        rows = [
            self.at(start, self.pure(f"mul i64 {length}, {first + k}")) for k in range(count + 1)
        ]
        addresses = [
            self.pure(f"lshr i64 {self.pure(f'ptrtoint ptr {p} to i64')}, 3")
            for p in (passed, rows[0])
        ]
        arguments = (
            "%networks",
            sum(earlier.size for earlier in networks[: int(index)]),
            network_code(network),
            "0" if self.kind == "jacobian" else "%rows",
            length,
            *addresses,
        )
        routine = self.load(self.at(self.banks["networks"], len(network.widths) - 1))
        routine = self.pure(f"fptosi double {routine} to i64")
        routine = self.pure(f"inttoptr i64 {routine} to ptr")
        self.do(f"call void {routine}({', '.join(f'i64 {a}' for a in arguments)})")
        value, *found = (self.load(self.at(passed, count + k)) for k in range(1 + count + count**2))
        curvatures = [found[count * k : count * (k + 1)] for k in range(1, count + 1)]
        self.calls[step.target] = found[:count], curvatures, rows
        return value

    def _derivatives(self) -> None:
        inputs = [s for s, source in self.sources.items() if source.slope != "none"]
        self.moving = moving_symbols(self.stage, inputs)
        self.steps = [step for step in self.stage.steps if step.target in self.moving]
        self.partials = {
            step.target: partials(step.value, self.moving)
            for step in self.steps
            if not isinstance(step.value, Select | BareNetwork)
        }
        self.exact_division = False
        for step in self.steps:
            for _, factor in self._edges(step):
                self._spread(factor)
        self.do("br label %block\nblock:\n%first = phi i64 [0, %jets], [%next, %done]")
        directions = self.add(
            self.spread(self.pure("sitofp i64 %first to double")), _COUNTING, VECTOR
        )
        self.is_value = self.pure(f"fcmp oeq {VECTOR} {directions}, {ZERO_VECTOR}")
        first = self._chain(
            self._seeds(directions, lambda jet: self.load(self.at(jet, "%first"), VECTOR)),
            lambda step: self._by_weights(step, 0),
        )
        self._store(first, "%first", [self.spread(value) for value in self.results])
        if self.kind == "jacobian":
            self.do("br label %done")
        else:
            self.do(f"br i1 {self.pure('icmp sgt i64 %rows, 1')}, label %second, label %done")
            self._second_order(first)
        self.do(f"done:\n%next = add i64 %first, {LANES}\n%more = icmp slt i64 %next, %width")
        self.do("br i1 %more, label %block, label %end\nend:\nret void")

    def _second_order(self, first: Slopes) -> None:
        self.do("second:")
        bends = {step.target: self._bends(step, first) for step in self.steps}
        self.do("br label %row\nrow:\n%a = phi i64 [1, %second], [%below, %row]")
        offset = self.pure(f"add i64 {self.pure('mul i64 %a, %width')}, %first")
        direction = self.spread(self.pure("sitofp i64 %a to double"))
        along = self._chain(
            self._seeds(direction, lambda jet: self.spread(self.load(self.at(jet, "%a")))),
            lambda _: [],
        )
        stored = {
            symbol: self.load(self.at(self._input(source), offset), VECTOR)
            for symbol, source in self.sources.items()
            if source.slope == "stored"
        }

        def bent(step: Step) -> list[str]:
            pairs = bends[step.target]
            return [self.multiply(bend, along[u], VECTOR) for u, bend in pairs if u in along]

        self._store(self._chain(stored, bent), offset, [ZERO_VECTOR] * len(self.results))
        self.do("%below = add i64 %a, 1\n%again = icmp slt i64 %below, %rows")
        self.do("br i1 %again, label %row, label %done")

    def _seeds(self, directions: str, stored: Callable[[str], str]) -> Slopes:
        seeds = {}
        for symbol, source in self.sources.items():
            if source.slope == "stored":
                seeds[symbol] = stored(self._input(source))
            elif source.slope != "none":
                direction = constant(1 + source.index)
                if source.slope == "seeded":
                    direction = self.load(self.at(self.banks["extras"], source.index))
                here = self.pure(f"fcmp oeq {VECTOR} {directions}, {self.spread(direction)}")
                seeds[symbol] = self.pure(f"uitofp {MASK} {here} to {VECTOR}")
        return seeds

    def _edges(self, step: Step) -> Iterator[tuple[Expr, Expr | str]]:
        """A step's operands, each with the step's derivative by it."""
        if step.target in self.calls:
            return zip(step.value.args[1:], self.calls[step.target][0], strict=True)
        return iter(self.partials.get(step.target, {}).items())

    def _spread(self, factor: Expr | str) -> str:
        return self.spread(factor if isinstance(factor, str) else self.value(factor))

    def _sum(self, terms: list[str], pairs: Iterator[tuple[Expr, Expr | str]], of: Slopes) -> str:
        """The sum of the terms and of each factor times its operand's vector, or ""."""
        for operand, factor in pairs:
            if operand in of:
                plain = factor is S.One
                terms.append(
                    of[operand]
                    if plain
                    else self.multiply(self._spread(factor), of[operand], VECTOR)
                )
        result = terms[0] if terms else ""
        for term in terms[1:]:
            result = self.add(result, term, VECTOR)
        return result

    def _chain(self, slopes: Slopes, extra: Callable[[Step], list[str]]) -> Slopes:
        for step in self.steps:
            if isinstance(step.value, Select):
                condition, *branches = step.value.args
                chosen, otherwise = (slopes.get(branch, ZERO_VECTOR) for branch in branches)
                slopes[step.target] = self.select(self.holds(condition), chosen, otherwise, VECTOR)
            elif result := self._sum(extra(step), self._edges(step), slopes):
                slopes[step.target] = result
        return slopes

    def _by_weights(self, step: Step, row: int) -> list[str]:
        """The derivatives by the weights of a network's value (row 0) or of one of its slopes."""
        if step.target not in self.calls or self.kind == "jacobian":
            return []
        return [self.load(self.at(self.calls[step.target][2][row], "%first"), VECTOR)]

    def _bends(self, step: Step, first: Slopes) -> list[tuple[Expr, str]]:
        """`(g_u)_b` for each operand `u`."""
        bends = []
        for k, (operand, factor) in enumerate(self._edges(step)):
            if step.target in self.calls:
                pairs = zip(step.value.args[1:], self.calls[step.target][1][k], strict=True)
                bend = self._sum(self._by_weights(step, 1 + k), pairs, first)
            else:
                bend = self._sum([], iter(partials(factor, self.moving).items()), first)
            if bend:
                bends.append((operand, bend))
        return bends

    def _store(self, slopes: Slopes, offset: str, values: list[str]) -> None:
        for index, (output, value) in enumerate(zip(self.stage.outputs, values, strict=True)):
            slope = slopes.get(output, ZERO_VECTOR)
            vector = self.pure(f"select {MASK} {self.is_value}, {VECTOR} {value}, {VECTOR} {slope}")
            self.store(self.at(self._output(index), offset), vector, VECTOR)
