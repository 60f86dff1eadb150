"""What PREDPP does implicitly, written out: equations, dose terms, the prediction F, defaults."""

import re

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.printer import show
from pkdsl.language.syntax.tree import ONE, ZERO, Assign, Call, Chain, Expression, Name, assign
from pkdsl.nonmem.stream.advans import GENERAL_LINEAR, Kinetics
from pkdsl.nonmem.stream.code import formula
from pkdsl.nonmem.stream.compartments import Layout
from pkdsl.nonmem.translation.draft import DOSE_TERMS, Draft
from pkdsl.nonmem.translation.trace import Machine

Flows = dict[tuple[int, int], Expression]


def write_out_predpp(draft: Draft, layout: Layout) -> None:
    draft.default_dose = layout.default_dose
    flows = _flows(draft, layout)
    if flows is not None:
        if lines := dataflow.targets(draft.code["DES"]):
            cause = f"ADVAN{layout.advan} takes no $DES"
            raise draft.stream.error(min(lines.values()), cause, "use ADVAN13, or leave $DES out")
        draft.append("DES", *(_balance(flows, k) for k in range(1, len(layout.names) + 1)))
    assigned = dataflow.targets(draft.code["DES"])
    for number in range(1, len(layout.names) + 1):
        if f"DADT({number})" not in assigned:
            draft.append("DES", assign(f"DADT({number})", ZERO, layout.line))
            draft.stream.note(layout.line, f"$DES does not assign DADT({number}), so it is 0")
    _fill_compartments(draft, layout)
    _output_compartment(draft, layout, flows)
    _hold_off(draft, layout)
    _dose_terms(draft, layout)
    if "F" in dataflow.reads(draft.code["ERROR"]) - dataflow.targets(draft.code["PK"]).keys():
        _prediction(draft, layout)


def _defined(draft: Draft, *keys: str) -> Name | None:
    """The first of these that `$PK` assigns."""
    assigned = dataflow.targets(draft.code["PK"])
    return next((Name(key) for key in keys if key in assigned), None)


def _flows(draft: Draft, layout: Layout) -> Flows | None:
    if layout.kinetics:
        return _built_in_flows(draft, layout, layout.kinetics)
    if layout.advan not in GENERAL_LINEAR:
        return None
    flows: Flows = {}
    size = len(layout.names)
    for key, line in dataflow.targets(draft.code["PK"]).items():
        if match := re.fullmatch(r"K(\d{1,3})T(\d{1,3})|K(\d{2,6})", key):
            digits = match[3] or ""
            splits = [(digits[:k], digits[k:]) for k in range(1, len(digits))] or [
                (match[1], match[2])
            ]
            pairs = [
                (int(a), int(b) % (size + 1))
                for a, b in splits
                if 1 <= int(a) <= size and int(b) <= size + 1 and a != b == str(int(b))
            ]
            if len(set(pairs)) > 1 or (pairs and pairs[0] in flows):
                raise draft.stream.error(line, f"{key} is ambiguous", "write it once, as in K1T10")
            flows |= dict.fromkeys(pairs, Name(key))
    return flows


def _built_in_flows(draft: Draft, layout: Layout, kinetics: Kinetics) -> Flows:
    central = layout.default_observation
    other_names = {"K": f"K{central}0", "KA": "K12", "V": f"V{central}", f"V{central}": "V"}
    keys: dict[str, Expression] = {key: Name(draft.fresh(key[1:])) for key in kinetics.steps}

    def resolved(text: str) -> Expression:
        for key in sorted(tree.names(expression := formula(text)) - keys.keys() - {"A(1)"}):
            if not (name := _defined(draft, key, other_names.get(key, key))):
                cause = (
                    f"$PK does not assign {key}, which ADVAN{layout.advan} needs with this TRANS"
                )
                raise draft.stream.error(layout.line, cause)
            keys[key] = name
        return tree.substitute(expression, keys)

    for key, text in kinetics.steps.items():
        draft.append("PK", assign(show(keys[key]), resolved(text), layout.line))
    return {pair: resolved(text) for pair, text in kinetics.flows.items()}


def _flux(flows: Flows, pair: tuple[int, int]) -> Expression:
    return tree.join("*", flows[pair], Name(f"A({pair[0]})"))


def _balance(flows: Flows, number: int) -> Assign:
    """What flows into the compartment, less what flows out."""
    inflows = [_flux(flows, pair) for pair in flows if pair[1] == number]
    outflows = [_flux(flows, pair) for pair in flows if pair[0] == number]
    if not inflows:
        inflows = [Call("-", (outflows.pop(0),)) if outflows else ZERO]
    signs = ("+",) * (len(inflows) - 1) + ("-",) * len(outflows)
    return assign(f"DADT({number})", Chain(signs, (*inflows, *outflows)) if signs else inflows[0])


def _fill_compartments(draft: Draft, layout: Layout) -> None:
    """Give each dose and observation its compartment, where `.pkm` would choose another."""
    data = draft.data
    given, evid = data.column("CMT"), data.column("EVID")
    filled = np.where(given == 0, _default_compartments(draft, layout), given)
    output = len(layout.names) + 1
    filled = _with_output_numbered(filled, output)
    if "PCMT" in data.columns:
        data.columns["PCMT"] = _with_output_numbered(data.columns["PCMT"], output)
    data.refuse(
        ((np.abs(filled) > output) | (filled != np.floor(filled))) & (evid != 3),
        f"CMT names no compartment; the model has 1 to {output - 1}, and {output} for the output",
    )
    if "CMT" in data.columns and (filled != given).any():
        if "CMT" in dataflow.reads(draft.statements):
            raw = draft.derive("CMT_GIVEN", given, "CMT as the data gave it, 0 for the default")
            draft.code = dataflow.substituted(draft.code, {"CMT": raw})
        data.columns["CMT"] = filled


def _with_output_numbered(numbers: np.ndarray, output: int) -> np.ndarray:
    """CMT 1000 means the output compartment, as does 100 in a model with fewer than that."""
    meant = np.isin(np.abs(numbers), (100, 1000)[output > 100 :])
    return np.where(meant, np.sign(numbers) * output, numbers)


def _output_compartment(draft: Draft, layout: Layout, flows: Flows | None) -> None:
    """PREDPP's last compartment collects what leaves the others. It is added if it is used."""
    number = len(layout.names) + 1
    named = np.abs(np.concatenate([draft.data.column("CMT"), draft.data.column("PCMT")]))
    if number not in named and f"A({number})" not in dataflow.reads(draft.statements):
        return
    if flows is None:
        rates = (Name(f"DADT({k})") for k in range(1, number))
        lost: Expression = Call("-", (tree.join("+", *rates),))
    else:
        lost = tree.join("+", *([_flux(flows, pair) for pair in flows if not pair[1]] or [ZERO]))
    if fraction := _defined(draft, "F0", "FO", f"F{number}"):
        lost = tree.join("*", fraction, lost)
    draft.compartments.append("output")
    draft.append("DES", assign(f"DADT({number})", lost, layout.line))
    layout.initially_off.add(number)


def _hold_off(draft: Draft, layout: Layout) -> None:
    """A compartment that starts switched off takes nothing in until a record switches it on."""
    data = draft.data
    evid, rows = data.column("EVID"), np.arange(len(data.lines))
    dosed = (evid == 1) | (evid == 4)
    named = np.where(dosed & (data.column("CMT") == 0), layout.default_dose, data.column("CMT"))
    started = np.maximum.accumulate(np.where(data.first | (evid >= 3), rows, 0))
    for number in sorted(layout.initially_off):
        rate = f"DADT({number})"
        empty = Machine({f"A({number})": 0.0})
        empty.run(draft.code["DES"])
        if empty.values[rate] == 0.0 or _defined(draft, f"A_0({number})"):
            continue
        switched = (named == number) & (dosed | (evid == 2))
        if (switched & dosed).any() and _defined(draft, f"ALAG{number}"):
            what = f"a lagged dose that switches on compartment {number}"
            draft.stream.refuse(layout.line, what)
        latest = np.maximum.accumulate(np.where(switched, rows, -1))
        is_on = np.concatenate(([-1], latest[:-1])) >= started
        is_on |= (latest >= started) & ~data.advances
        if not is_on.all():
            meaning = f"1 once a record has switched compartment {number} on"
            flag = draft.derive(f"ON{number}", is_on, meaning)
            draft.append("DES", assign(rate, tree.join("*", flag, Name(rate)), layout.line))


def _dose_terms(draft: Draft, layout: Layout) -> None:
    assigned = dataflow.targets(draft.code["PK"])
    for number in range(1, len(layout.names) + 1):
        for term, prefix in DOSE_TERMS.items():
            key = f"{prefix}{number}"
            # Without a RATE column NONMEM gives boluses, where `.pkm` would use the term.
            if key in assigned and (term in ("F", "LAG") or "RATE" in draft.data.columns):
                draft.append("PK", assign(f"{term}({number})", Name(key), assigned[key]))
                if number != layout.default_dose:
                    _name_compartments(draft, layout)
                if term in ("RATE", "DURATION") and not _always_modelled(draft, number):
                    draft.boluses.add(number)


def _always_modelled(draft: Draft, number: int) -> bool:
    """Whether the study doses the compartment, and only ever with a RATE of -1 or -2."""
    data = draft.data
    named = np.where(data.column("CMT") == 0, draft.default_dose, data.column("CMT"))
    rates = data.column("RATE")[(data.column("AMT") > 0) & (named == number)]
    return bool(rates.size and (rates < 0).all())


def _name_compartments(draft: Draft, layout: Layout) -> None:
    """Give data without CMT that column, for a model that reads it or has several routes."""
    if "CMT" not in draft.data.columns:
        draft.data.columns["CMT"] = _default_compartments(draft, layout)


def _default_compartments(draft: Draft, layout: Layout) -> np.ndarray:
    evid = draft.data.column("EVID")
    dosed = (evid == 1) | (evid == 4)
    return np.where(dosed, float(layout.default_dose), (evid == 0) * layout.default_observation)


def _prediction(draft: Draft, layout: Layout) -> None:
    """F is the scaled amount in the compartment that CMT names, or PCMT on other records."""
    observed = draft.data.column("EVID") == 0
    statements: list[tree.Statement] = [
        assign("F", _scaled(draft, layout, layout.default_observation), layout.line)
    ]
    others = [k for k in range(1, len(draft.compartments) + 1) if k != layout.default_observation]
    scaled = any(isinstance(_scaled(draft, layout, number), Chain) for number in others)
    chooses = scaled or "CMT" in dataflow.reads(draft.code["ERROR"])
    if "CMT" in draft.data.columns:
        draft.sampled = [layout.default_observation]
    for key, rows, relation in (("CMT", observed, "=="), ("PCMT", ~observed, "!=")):
        named = np.isin(np.abs(draft.data.column(key)[rows]), others).any()
        # Where any other compartment is of interest, all are written: other data may name them.
        if named or (key == "CMT" and key in draft.data.columns and chooses):
            draft.sampled += others if key == "CMT" else []
            for number in others:
                condition = formula(f"EVID {relation} 0 AND ABS({key}) == {number}")
                value = assign("F", _scaled(draft, layout, number), layout.line)
                statements.append(tree.when(condition, value))
    draft.prepend("ERROR", *statements)


def _scaled(draft: Draft, layout: Layout, number: int) -> Expression:
    keys = [f"S{number}"]
    if number > len(layout.names):
        keys += ["S0", "SO"]
    elif layout.names[number - 1].upper() == "CENTRAL":
        keys += ["SC"]
    amount, scale = Name(f"A({number})"), _defined(draft, *keys) or ONE
    return amount if scale == ONE else tree.join("/", amount, scale)
