"""The model's own code as trees, with numbers for its text and plain keys for its subscripts."""

from dataclasses import replace
from itertools import count
from typing import Any

from pkdsl.data.study import Study
from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    Assign,
    Body,
    Call,
    Chain,
    Entry,
    Expression,
    Name,
    Number,
    Row,
    String,
)
from pkdsl.model.ir import Model
from pkdsl.nonmem.export.code.names import Names, own
from pkdsl.nonmem.export.code.templates import plain
from pkdsl.nonmem.export.draft import Draft, dose_key, variance_key

_NETWORK_OPTIONS = ("NEG", "BIAS", "POSITIVE", "SIGNED", "INCREASING", "DECREASING")


class Source:
    """In its code, a network is `NN(k, inputs...)` for `model.networks[k]`."""

    def __init__(self, model: Model, study: Study) -> None:
        self.model, self._file = model, parse_file(model.text, model.source)
        self._compartments = [name.upper() for name in model.compartments]
        self._networks = count()
        code = {name: self._body(name) for name in CODE_BLOCKS}
        declared = (
            *(t.name for t in model.thetas),
            *model.etas,
            *model.errors,
            *self._compartments,
        )
        keys = [*dataflow.targets(dataflow.everything(code)), *declared, "TAD"]
        keys += [column.name for column in model.columns]
        self.draft = Draft(model, study, Names(map(str.upper, keys)), code)
        for k, name in enumerate(self._compartments, 1):
            self._assign_once("DES", f"DADT({k})", f"RATE_{name}")
            self._assign_once("PK", f"A_0({k})", f"START_{name}")

    def entries(self, block: str) -> list[dict[str, Expression]]:
        """For each line of `$DOSE` or `$MIXTURE`, its expressions by their names."""
        rows = (
            r for b in self._file.named(block) for r in b.body if isinstance(r, Row) and r.items
        )
        return [
            {
                e.name.word: tree.transform(e.value, self._node)
                for e in r.items
                if isinstance(e, Entry)
            }
            for r in rows
        ]

    def _body(self, name: str) -> Body:
        def singly(node: Any) -> Any:
            return list(node.singly()) if isinstance(node, Assign) else node

        blocks = (tree.transform(block, singly) for block in self._file.named(name))
        return tuple(s for block in blocks for s in tree.transform(block, self._node).body)

    def _node(self, node: Any) -> Any:
        match node := plain(node):
            case Call("DADT" | "A_0" as function, (Name(key),)):
                return own(f"{function}({self._compartments.index(key) + 1})")
            case Call("DOSE", (Name(key),)):
                return Name(dose_key(self._compartments.index(key)))
            case Call("VARIANCE", (Name(key),)):
                return Name(variance_key(key, key))
            case Call("NN", operands):
                return self._network(next(self._networks), operands)
            case Chain(signs, (Name(key), String(text))) | Chain(signs, (String(text), Name(key))):
                return Chain(signs, self._coded(key, text[1:-1]))
            case Assign(Call("LOG")):
                return replace(node, left=Name("LOG(Y)"))
        return node

    def _network(self, index: int, operands: tuple[Expression, ...]) -> Call:
        texts = {text.upper() for text in self.model.networks[index].input_texts}
        options = set(_NETWORK_OPTIONS) - texts
        inputs = (x for x in operands if not isinstance(x, Entry) and x.word not in options)
        return Call("NN", (Number(index), *inputs))

    def _coded(self, key: str, text: str) -> tuple[Expression, Expression]:
        mixture = self.model.mixture
        if mixture and key == mixture.name.upper():
            classes = [name.upper() for name in mixture.classes]
            return own("MIXNUM"), Number(classes.index(text.upper()) + 1)
        levels = next((c.levels for c in self.model.columns if c.name.upper() == key), ())
        if text in levels:
            return Name(key), Number(levels.index(text))
        return Name(key), Number(self._compartments.index(text.upper()) + 1)

    def _assign_once(self, block: str, name: str, stem: str) -> None:
        """NONMEM's own variable gets one plain assignment, from another if the code does more."""
        draft, key = self.draft, own(name).key
        guards = [g for s, g in dataflow.assignments(draft.statements) if s.target == key]
        if guards not in ([], [()]) or key in dataflow.reads(draft.statements):
            variable = draft.names.fresh(stem)
            draft.code = dataflow.renamed(draft.code, {key: variable.key})
            if block == "PK":
                draft.prepend(block, Assign(variable, tree.ZERO))
            draft.append(block, Assign(own(name), variable))
