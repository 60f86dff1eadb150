"""Mu-referencing: `CL = TVCL*EXP(ETA)` as `MU_1 = LOG(TVCL)` and `CL = EXP(MU_1 + ETA(1))`.

NONMEM's EM methods are wrong unless a mu is constant within a subject, and its thetas act through
mus alone. An eta that cannot have such a mu is left as it is.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sympy import Add, Expr, Mul

from pkdsl.data.probe import probe, typical_inputs
from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.dataflow import Code
from pkdsl.language.syntax.tree import Assign, Call, Chain, Expression, Name, Number, Statement
from pkdsl.model.functions import BUILT_IN, number, power, symbol
from pkdsl.nonmem.export.code.algebra import Signed, operands, product, times, total
from pkdsl.nonmem.export.code.names import is_own
from pkdsl.nonmem.export.draft import Draft
from pkdsl.nonmem.export.model.kinetics import final_symbols

OBSERVATIONS = ("Y", "LOG(Y)", "LIKELIHOOD", "LOGLIKELIHOOD")


def mu_key(eta: str) -> str:
    return f"#MU({eta.upper()})"


def reference_mus(draft: Draft) -> None:
    model = draft.model
    etas = [n.upper() for b in model.omegas if not b.per and any(map(any, b.rows)) for n in b.names]
    free = {theta.name.upper() for theta in model.thetas if not theta.fixed}
    barred: set[str] = set()
    while True:
        code = draft.code
        for eta in etas:
            code = _with_mu(draft, code, eta, barred)
        edges = dataflow.dependencies(dataflow.everything(code))
        results = {key for key in edges if is_own(key) or key in OBSERVATIONS} | draft.results
        mus = edges.keys() & map(mu_key, etas)
        direct = dataflow.upstream(results, {k: v for k, v in edges.items() if k not in mus})
        if not (shared := free & direct & dataflow.upstream(mus, edges)):
            draft.code = code
            return
        barred |= shared


def _with_mu(draft: Draft, code: Code, eta: str, barred: set[str]) -> Code:
    uses = [
        (block, k, statement)
        for block, body in code.items()
        for k, statement in enumerate(body)
        for node in tree.nodes(statement)
        if node.word == eta
    ]
    if len(uses) != 1:
        return code
    block, k, statement = uses[0]
    place = k if block == "PK" else len(code["PK"])
    later = dataflow.targets(dataflow.everything(code)[place:])
    typical = _Typical(draft, later.keys() | barred)
    form = next(_forms(statement, eta), None)
    if form is None:
        return code
    constant = [term for term in form.terms if typical.value(term[1]) is not None]
    positive = [factor for factor in form.factors if typical.is_positive(factor[1])]
    mu = total([*(term for factor in positive for term in _logarithm(factor, typical)), *constant])
    if not typical.has_theta(mu):
        return code

    individual = tree.join("+", Name(mu_key(eta)), Name(eta))
    added = [Assign(Name(mu_key(eta)), mu)]
    if block != "PK" or not isinstance(statement, Assign):
        added.append(
            Assign(
                draft.names.fresh(f"PHI_{eta.removeprefix('ETA').lstrip('_') or eta}"), individual
            )
        )
        individual = added[-1].left
    rest = [term for term in form.terms if term not in constant and term[1].word != eta]
    value = total([("+", individual), *rest])
    if form.is_exponent:
        others = (factor for factor in form.factors if factor not in positive)
        value = product([("*", Call("EXP", (value,))), *others])
    changed = code | {
        block: (*code[block][:k], tree.replaced(statement, form.node, value), *code[block][k + 1 :])
    }
    return changed | {"PK": (*changed["PK"][:place], *added, *changed["PK"][place:])}


class _Form(NamedTuple):
    """`node` is `factors * EXP(terms)`, or just `terms`, of which the eta is one."""

    node: Expression
    terms: list[Signed]
    factors: list[Signed]
    is_exponent: bool


def _forms(statement: Statement, eta: str) -> Iterator[_Form]:
    """The outermost first."""
    for node in tree.nodes(statement):
        if not isinstance(node, Call | Chain):
            continue
        factors = operands(node, "*/")
        for k, (sign, factor) in enumerate(factors):
            if sign == "*" and isinstance(factor, Call) and factor.function == "EXP":
                terms = operands(factor.operands[0], "+-")
                if ("+", Name(eta)) in terms:
                    yield _Form(node, terms, factors[:k] + factors[k + 1 :], True)
        if ("+", Name(eta)) in operands(node, "+-"):
            yield _Form(node, operands(node, "+-"), [], False)


def _logarithm(factor: Signed, typical: "_Typical") -> Iterator[Signed]:
    sign, node = "+" if factor[0] == "*" else "-", factor[1]
    match node:
        case Call("EXP", (x,)):
            yield sign, x
        case Chain(("**",), (x, n)) if typical.is_positive(x):
            yield sign, times(n, Call("LOG", (x,)))
        case _:
            yield sign, Call("LOG", (node,))


class _Typical:
    """Expressions of thetas and of a subject's constant covariates."""

    def __init__(self, draft: Draft, excluded: set[str]) -> None:
        model, self._draft = draft.model, draft
        self._thetas = {symbol(t.name) for t in model.thetas if t.name.upper() not in excluded}
        roots = self._thetas | {
            symbol(c.name) for c in model.columns if c.name not in draft.changing
        }
        self._symbols = {s.name.upper(): s for s in roots} | {
            key: s
            for key, s in final_symbols(model).items()
            if key not in excluded and model.reads([s]) <= roots
        }

    def value(self, node: Expression) -> Expr | None:
        """None if it is no such expression."""
        parts: list[Any] = [self.value(x) for x in getattr(node, "operands", ())]
        if any(part is None for part in parts):
            return None
        match node:
            case Number(value):
                return number(value)
            case Name(key):
                return self._symbols.get(key)
            case Call("-"):
                return -parts[0]
            case Call(function) if len(parts) == BUILT_IN.get(function, (0,))[0]:
                return BUILT_IN[function][1](*parts)
            case Chain(("**",)):
                return power(*parts)
            case Chain(("+" | "-", *_) as signs):
                return Add(
                    *(-x if s == "-" else x for s, x in zip(("+", *signs), parts, strict=True))
                )
            case Chain(("*" | "/", *_) as signs):
                return Mul(
                    *(1 / x if s == "/" else x for s, x in zip(("*", *signs), parts, strict=True))
                )
        return None

    def is_positive(self, node: Expression) -> bool:
        """For every subject, at the model's values."""
        value, model, study = self.value(node), self._draft.model, self._draft.study
        inputs = typical_inputs(model, study, study.starts[:-1])
        return value is not None and bool(np.all(probe(model, [value], inputs) > 0))

    def has_theta(self, node: Expression) -> bool:
        value = self.value(node)
        return value is not None and not self._thetas.isdisjoint(self._draft.model.reads([value]))
