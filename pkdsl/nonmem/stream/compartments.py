"""`$SUBROUTINES` and `$MODEL`: which compartments there are, and their defaults."""

import re
from dataclasses import dataclass, field

from pkdsl.language.limits import COMPARTMENTS
from pkdsl.nonmem.stream.advans import DIFFERENTIAL, GENERAL_LINEAR, Kinetics, built_in
from pkdsl.nonmem.stream.options import Item, Option, note_unused, read_options, whole_number
from pkdsl.nonmem.stream.records import Stream

_ATTRIBUTES = ("INITIALOFF", "NOOFF", "NODOSE", "DEFOBSERVATION", "DEFDOSE")
_ALGEBRAIC = ("EQUILIBRIUM", "EXCLUDE")


@dataclass
class Layout:
    """Compartments count from 1."""

    advan: int
    line: int
    names: list[str]
    default_dose: int = 1
    default_observation: int = 1
    initially_off: set[int] = field(default_factory=set)
    kinetics: Kinetics | None = None
    """Of a built-in model."""


def read_layout(stream: Stream) -> Layout:
    advan, trans, line = _subroutines(stream)
    if advan in GENERAL_LINEAR | DIFFERENTIAL and trans == 1:
        return _model(stream, Layout(advan, line, []))
    kinetics = built_in(advan, trans)
    if kinetics is None:
        raise stream.refusal(line, f"ADVAN{advan} with TRANS{trans}")
    for record in stream.named("MODEL"):
        stream.note(record.line, f"$MODEL is skipped: ADVAN{advan} has its own compartments")
    central = kinetics.compartments.index("central") + 1
    return Layout(advan, line, list(kinetics.compartments), 1, central, kinetics=kinetics)


def _subroutines(stream: Stream) -> tuple[int, int, int]:
    found, unused, line = {"TRANS": 1}, [], 0
    for option in read_options(stream, "SUBROUTINES"):
        text = str(option).upper()
        if match := re.fullmatch(r"(ADVAN|TRANS?)=?(?:ADVAN|TRANS)?(\d{1,2})", text, re.ASCII):
            found[match[1].ljust(5, "S")], line = int(match[2]), option.key.line
        elif re.fullmatch(r"(SS)?A?TOLC?=?[\d.]+|SS=?(SS)?\d+|DP|DOUBLE|SUBR\w*=D\w*", text):
            unused.append(option)
        else:
            stream.refuse(option.key.line, f"{text[:40]} in $SUBROUTINES")
    note_unused(stream, "SUBROUTINES", unused)
    if "ADVAN" not in found:
        raise stream.error(line, "the model has neither $PRED nor an ADVAN in $SUBROUTINES")
    return found["ADVAN"], found["TRANS"], line


def _model(stream: Stream, layout: Layout) -> Layout:
    declared: list[tuple[str, set[str]]] = []
    count = 0
    for option in read_options(stream, "MODEL"):
        key, value = option.key, option.value
        if key.means("COMPARTMENTS") or re.fullmatch(r"COMP\d+", key.upper):
            declared.append(_compartment(stream, value.words if value else []))
        elif value and any(key.means(name) for name in ("NCOMPARTMENTS", "NCOMPS", "NCM")):
            count = whole_number(stream, value, COMPARTMENTS.most - 1)
        elif not _is_idle(option):
            stream.refuse(key.line, f"{str(option)[:40]} in $MODEL")
    declared += [("", set())] * (count - len(declared))
    if not 0 < len(declared) < COMPARTMENTS.most:
        cause = f"ADVAN{layout.advan} needs $MODEL, with 1 to {COMPARTMENTS.most - 1} compartments"
        raise stream.error(layout.line, cause)
    numbered = list(enumerate(declared, start=1))

    def having(attribute: str) -> list[int]:
        return [k for k, (_, attributes) in numbered if attribute in attributes]

    def called(name: str) -> list[int]:
        return [k for k, (own, _) in numbered if own.upper() == name]

    depots_first = (*called("DEPOT"), *range(1, len(declared) + 1))
    dosable = [k for k in depots_first if k not in having("NODOSE")]
    layout.names = [name or f"COMP{k}" for k, (name, _) in numbered]
    layout.default_dose = [*having("DEFDOSE"), *dosable, 1][0]
    layout.default_observation = [*having("DEFOBSERVATION"), *called("CENTRAL"), 1][0]
    layout.initially_off = set(having("INITIALOFF"))
    return layout


def _is_idle(option: Option) -> bool:
    if option.key.means("NPARAMETERS") or option.key.means("NPARAMS"):
        return True
    counts = option.key.means("NEQUILIBRIUM") or option.key.upper == "I_SS"
    return counts and option.value is not None and option.value.text == "0"


def _compartment(stream: Stream, words: list[Item]) -> tuple[str, set[str]]:
    name, attributes = "", set()
    for index, word in enumerate(words):
        # A first word that is short is a name, such as EXC for the excreted amount.
        shortest = 4 if index else 6
        known = [a for a in (*_ATTRIBUTES, *_ALGEBRAIC) if word.means(a, min(shortest, len(a)))]
        if known and known[0] not in _ALGEBRAIC:
            attributes.add(known[0])
        elif known or name:
            stream.refuse(word.line, f"the compartment attribute {word.text[:40]}")
        else:
            name = word.unquoted
    return name, attributes
