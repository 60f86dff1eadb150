"""The records of the control stream, in the order that NM-TRAN wants them."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.dataflow import Code
from pkdsl.nonmem.export.advan import SOLVER, Advan
from pkdsl.nonmem.export.code.layout import code_lines, comment, harmless, record
from pkdsl.nonmem.export.data.columns import Item
from pkdsl.nonmem.export.draft import Draft
from pkdsl.nonmem.export.model.parameters import Declarations

DATA_FILE, TABLE_FILE = "data.csv", "table.tab"

LONGEST_TITLE = 72
_NOT_COMPARTMENTS = "INITIALOFF NOOFF NODOSE EQUILIBRIUM EXCLUDE DEFOBSERVATION DEFDOSE OUTPUT"
"""Words of `$MODEL`, which may be shortened."""
_SIZES = {"LTH": 100, "LVR": 30, "LVR2": 20, "PD": 50, "PDT": 50, "PC": 30, "MMX": 10, "NO": 250}
_SIZES |= {"DIMTMP": 500, "DIMCNS": 500, "DIMNEW": 1000, "DIMVRB": 200, "LNP4": 4000}
"""The defaults of `$SIZES`."""


@dataclass
class ControlStream:
    draft: Draft
    advan: Advan | None
    items: dict[str, Item]
    code: Code
    declared: Declarations
    estimation: list[str]
    table: list[str]
    mixture_items: list[str]
    """These two are keys."""

    def text(self, remark: str) -> str:
        names = self.draft.names
        renamed = names.settle(tree.names(*dataflow.everything(self.code)) | self.items.keys())
        legend = [f"{names.spell(k)}: {i.meaning}" for k, i in self.items.items() if i.meaning]
        legend += [f"{new} is the model's {old}" for old, new in renamed.items()]
        headers = {names.spell(key): item.header for key, item in self.items.items() if item.header}
        legend += [
            f"{new} is the study's {old}" for new, old in headers.items() if new != old.upper()
        ]
        of_mixture = ",".join(map(names.spell, self.mixture_items))
        table = [*map(names.spell, self.table), "NOPRINT", "ONEHEADER", f"FILE={TABLE_FILE}"]
        sections = [
            [*self._sizes(), *self._problem(remark)],
            [*record("INPUT", map(names.spell, self.items)), *_comments(legend)],
            [f"$DATA {DATA_FILE} IGNORE=@"],
            list(self._subroutines(self.advan)) if self.advan else [],
            record("CONTR", [f"DATA=({of_mixture})"]) if of_mixture else [],
            ["$PRIOR NWPRI"] * self.declared.has_priors,
            *([f"${name}", *code_lines(body, names.spell)] for name, body in self.code.items()),
            self.declared.lines,
            self.estimation,
            record("TABLE", table),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"

    def _problem(self, remark: str) -> list[str]:
        model = self.draft.model
        title, *rest = textwrap.wrap(harmless(model.title), LONGEST_TITLE) or ["Model"]
        units = ", ".join(f"{name} in {unit}" for name, unit in model.units)
        notes = (f"{note[0].upper()}{note[1:]}." for note in dict.fromkeys(self.draft.notes))
        return [f"$PROBLEM {harmless(title)}", *_comments([" ".join(rest), units, remark, *notes])]

    def _subroutines(self, advan: Advan) -> Iterator[str]:
        model = self.draft.model
        options = "TOL=9" if advan.number == SOLVER else f"TRANS{advan.trans}"
        yield f"$SUBROUTINES ADVAN{advan.number} {options}"
        if not advan.is_general:
            places = sorted(zip(advan.places, model.compartments, strict=True))
            yield from comment(", ".join(f"A({place}) is {name}" for place, name in places))
            return
        yield "$MODEL"
        names = [*map(str.upper, model.compartments), *["CUMHAZ"] * len(model.events)]
        for k, name in enumerate(names, 1):
            is_word = any(word.startswith(name) for word in _NOT_COMPARTMENTS.split())
            is_name = re.fullmatch(r"(?!COMP\d*$)[A-Z]\w{0,19}", name) and names.count(name) == 1
            spelling = name if is_name and not is_word else f"COMP{k}"
            yield f"  COMP=({spelling}{', DEFOBS' * (k == advan.sampled)})"

    def _sizes(self) -> list[str]:
        """Where NONMEM's defaults may be too small."""
        model, study, counts = self.draft.model, self.draft.study, self.declared.counts
        statements = sum(1 for _ in dataflow.assignments(dataflow.everything(self.code)))
        with_priors = sum(len(prior.names) for prior in model.priors)
        needed = {
            "LTH": counts["THETA"] + 2 * with_priors,
            "LVR": counts["ETA"] + counts["EPS"] + with_priors,
            "LVR2": counts["ETA"],
            "PD": len(self.items) + 2,
            "PDT": len(self.table) + counts["ETA"],
            "PC": len(model.compartments) + len(model.events) + 1,
            "MMX": len(model.shares),
            "NO": int(np.add.reduceat(study.observed.astype(int), study.starts[:-1]).max()),
        }
        if 2 * statements > _SIZES["DIMVRB"]:  # NM-TRAN adds variables for all their derivatives
            needed |= dict.fromkeys(("DIMTMP", "DIMCNS", "DIMNEW", "DIMVRB"), 20 * statements)
            needed["LNP4"] = statements * (1 + counts["ETA"] + len(model.compartments)) ** 2
        larger = [f"{name}={size}" for name, size in needed.items() if size > _SIZES[name]]
        return record("SIZES", larger) if larger else []


def _comments(texts: list[str]) -> list[str]:
    return [line for text in texts if text for line in comment(text)]
