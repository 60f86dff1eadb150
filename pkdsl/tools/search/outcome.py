"""What a search found: the winner, its rivals, what to conclude from them, and the files."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pkdsl.data import write_csv
from pkdsl.data.study import Columns, as_frame
from pkdsl.language.edits.population.covariates import Effect
from pkdsl.output.messages import show_progress
from pkdsl.output.seals import write_sealed
from pkdsl.output.tables import table_lines
from pkdsl.results.fit import Fit
from pkdsl.results.storage import checksums
from pkdsl.results.storage.folder import write_fit
from pkdsl.tools.search.choices import change_words, effect_words
from pkdsl.tools.search.fitting import CLOSE, GIVEN_UP
from pkdsl.tools.search.ledger import SAME, Candidate, Ledger
from pkdsl.tools.search.networks import Check
from pkdsl.tools.search.stepwise import Test

if TYPE_CHECKING:
    import pandas as pd

FILES = (
    "candidates.csv",
    "summary.json",
    "report.html",
    *(f"models/candidate{'[0-9]' * digits}.pkm" for digits in (1, 2, 3, 4)),
    *(f"best/{name}" for name in checksums.FILES),
)

UNDECIDED = 2.0
"""A difference of BIC below this is no evidence either way."""

Table = list[tuple[str, ...]]
"""A header, and then rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    best: Fit
    _winner: Candidate
    _formula: Candidate
    """The best within the search's own space, which the networks were set against."""
    _ledger: Ledger
    _tests: list[Test]
    _left_out: list[tuple[Effect, float]]
    _checks: list[Check]

    @classmethod
    def of(
        cls,
        ledger: Ledger,
        best: Candidate,
        fit: Fit,
        tests: list[Test],
        left_out: list[tuple[Effect, float]],
        checks: list[Check],
        notes: Sequence[str],
    ) -> "Search":
        """A formula that was distilled from a network wins if it is usable and has a lower BIC."""
        winner = best
        for check in checks:
            own, own_fit = check.formula, check.formula_fit
            if (
                own
                and own_fit
                and own_fit.converged
                and not ledger.faults(own)
                and own.bic < winner.bic - SAME
            ):
                own_fit.result["warnings"] = [*notes, *own_fit.warnings]
                winner, fit = ledger.move_to(own), own_fit
        return cls(fit, winner, best, ledger, tests, left_out, checks)

    @property
    def converged(self) -> bool:
        """Whether the winner is usable: converged, off its bounds and with standard errors."""
        return self.best.converged and not self._ledger.faults(self._winner)

    @cached_property
    def candidates(self) -> "pd.DataFrame":
        """What `candidates.csv` holds: every fit, in the order of the search."""
        return as_frame(self._sheet)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        choices, own = self._winner.choices, self._winner.choices.structure
        distilled = next(
            ([c.part, c.form] for c in self._checks if c.formula is self._winner), None
        )
        parts = {"elimination": own and own.elimination, "absorption": own and own.absorption}
        if own and own.transits:
            parts["absorption"] = "transit"
        errors = [kind or "as given" for kind in choices.errors]
        headers = {c.name: c.header for c in self._ledger.space.covariates.values()}
        return {
            "command": "search",
            "compartments": own and own.compartments,
            **parts,
            "transit_compartments": own and own.transits,
            "error": errors[0] if len(errors) == 1 else errors or None,
            "covariates": [
                [
                    e.parameter,
                    headers[e.covariate],
                    distilled[1] if distilled and e.form == "network" else e.form,
                ]
                for e in choices.effects
            ],
            "distilled": distilled,
            "etas": [list(block.names) for block in self.best.model.omegas],
            "converged": self.converged,
            "ofv": self.best.ofv,
            "bic": self.best.bic,
            "parameters": self.best.result["parameters"],
            "best": self._winner.number,
            "candidates": len(self._ledger.candidates),
            "rivals": [rival.number for rival in self._rivals],
            "stand_ins": [
                [t.effect.parameter, headers[t.effect.covariate], headers[other]]
                for t in self._tests
                for other, _, _ in t.stand_ins
            ],
            "networks": [
                {"part": c.part, "beats_formula": c.wins, "verdict": c.verdict}
                for c in self._checks
            ],
            "warnings": self.warnings,
        }

    @cached_property
    def warnings(self) -> list[str]:
        ledger, winner, found = self._ledger, self._winner, []
        if not self.converged:
            found.append(f"no candidate is usable: the best of them {self._obstacle(winner)}")
        if close := [c for c in self._rivals if abs(c.bic - winner.bic) < UNDECIDED]:
            found.append(
                f"the data cannot choose between the best model and candidate {close[0].number}"
                f" ({change_words(winner.choices, close[0].choices)})"
                + f", or {len(close) - 1} more" * (len(close) > 1)
                + f": their BICs differ by less than {UNDECIDED:g}"
            )
        for test in self._tests:
            if others := " or ".join(name for name, _, _ in test.stand_ins):
                found.append(f"{others} could stand in for {effect_words(test.effect)}")
        lower = [
            c for c in ledger.known.values() if c.bic < winner.bic - CLOSE and self._obstacle(c)
        ]
        if lower and self.converged:
            lowest = min(lower, key=lambda c: c.bic)
            found.append(
                f"candidate {lowest.number} ({change_words(winner.choices, lowest.choices)}) has a"
                f" BIC {winner.bic - lowest.bic:.1f} lower, but {self._obstacle(lowest)}"
            )
        for check in self._checks:
            if check.wins:
                outcome = (
                    f"; the best model has its formula ({check.form})"
                    if check.formula is winner
                    else ": the best model misses something there"
                )
                found.append(f"a network for {check.part} {check.verdict}{outcome}")
        return found

    def _obstacle(self, candidate: Candidate) -> str:
        """Why it cannot win, if it cannot."""
        result = candidate.result
        if not result["converged"]:
            message = result["message"]
            return (
                f"was {message}"
                if message == GIVEN_UP
                else message.replace("not converged", "did not converge")
            )
        if faults := self._ledger.faults(candidate):
            return (
                f"is not usable: {result['remark'] or ', '.join(faults) + ' has no standard error'}"
            )
        return ""

    @cached_property
    def _rivals(self) -> list[Candidate]:
        ledger, winner = self._ledger, self._winner
        others = (c for c in ledger.known.values() if c is not winner and ledger.is_usable(c))
        others = (c for c in others if not _is_respelled(winner, c))
        return sorted((c for c in others if c.bic < winner.bic + CLOSE), key=lambda c: c.bic)

    def _verdict(self, candidate: Candidate) -> str:
        ledger, winner, parent = self._ledger, self._winner, candidate.parent
        if candidate.verdict:
            return candidate.verdict
        if candidate is winner:
            return "kept: the best model"
        if candidate in self._path:
            return "kept: the search went on from here"
        if obstacle := self._obstacle(candidate):
            return f"dropped: it {obstacle}"
        if candidate in ledger.path:
            return "kept for a time, and then taken back"
        if candidate.step == "backward" and parent:
            return (
                f"dropped: the OFV rises by {candidate.ofv - parent.ofv:.1f}, so the effect stays"
            )
        if parent and candidate.bic > parent.bic - SAME and ledger.rules.by_bic:
            return (
                f"dropped: its BIC is {max(candidate.bic - parent.bic, 0):.1f} above its parent's"
            )
        if parent and ledger.merit(candidate) > ledger.merit(parent) - SAME:
            if candidate.result["margin"]:
                return "dropped: absorption is slower than elimination, and the data do not insist"
            return "dropped: the covariate does not pass the likelihood-ratio test"
        return "dropped: another change gained more"

    @cached_property
    def _path(self) -> list[Candidate]:
        """From the first model to the winner, without the detours."""
        path: list[Candidate] = []
        for candidate in self._ledger.path:
            path = (
                [*path[: path.index(candidate)], candidate]
                if candidate in path
                else [*path, candidate]
            )
        return path

    @cached_property
    def _sheet(self) -> Columns:
        rows = [
            {
                "candidate": c.number,
                "step": c.step,
                "parent": str(c.parent.number) if c.parent else "",
                "change": c.change,
                "ofv": c.result.get("ofv", math.nan),
                "parameters": c.result.get("parameters", math.nan),
                "bic": c.result.get("bic", math.nan),
                "converged": c.result["converged"],
                "model": _file(c) if "text" in c.result else "",
                "decision": self._verdict(c),
            }
            for c in self._ledger.candidates
        ]
        kinds = {key: object if isinstance(value, str) else None for key, value in rows[0].items()}
        return {key: np.array([row[key] for row in rows], kind) for key, kind in kinds.items()}

    @cached_property
    def tables(self) -> dict[str, Table]:
        """What the screen and the report show, as text."""
        winner, ledger = self._winner, self._ledger
        path: Table = [("Candidate", "Step", "Change", "Parameters", "OFV", "BIC")]
        for before, c in zip([None, *self._path], self._path, strict=False):
            is_new = before is None or c.step == "distill"
            change = (
                c.change if before is None or is_new else change_words(before.choices, c.choices)
            )
            path.append((str(c.number), c.step, change, *_figures(c)))
        rivals: Table = [("Candidate", "Differs by", "Parameters", "OFV", "BIC", "Behind")]
        for c in self._rivals:
            change = (
                change_words(winner.choices, c.choices) or "the formula that the network replaced"
            )
            rivals.append((str(c.number), change, *_figures(c), f"{c.bic - winner.bic:.1f}"))
        effects: Table = [("Effect", "OFV rises without it", "Needed", "Could stand in")]
        for effect, rise, stand_ins in self._tests:
            others = "; ".join(
                f"{name} (correlation {r:.2f}, BIC {gap:+.1f})" for name, r, gap in stand_ins
            )
            needed = ledger.entry_price(effect, ledger.rules.backward)
            effects.append((effect_words(effect), f"{rise:.1f}", f"{needed:.1f}", others))
        left_out: Table = [("Effect", "Score test", "OFV falls, if fitted", "Needed")]
        for effect, gain in self._left_out:
            fitted = ledger.known.get(self._formula.choices.with_effects(effect))
            fall = f"{self._formula.ofv - fitted.ofv:.1f}" if fitted and fitted.is_fitted else ""
            needed = ledger.entry_price(effect, ledger.rules.backward)
            left_out.append(
                (effect_words(effect), f"{gain:.1f}" * math.isfinite(gain), fall, f"{needed:.1f}")
            )
        networks: Table = [("A network for", "OFV falls", "More parameters", "Verdict")]
        for check in self._checks:
            figures = (f"{x:.1f}" * math.isfinite(x) for x in (check.gain, check.extra))
            networks.append((check.part, *figures, check.verdict))
        return {
            "path": path,
            "rivals": rivals,
            "effects": effects,
            "left_out": left_out,
            "networks": networks,
        }

    @property
    def description(self) -> str:
        choices = self._formula.choices
        words = choices.structure.words if choices.structure else ["your equations"]
        words += [f"{kind} error" for kind in dict.fromkeys(choices.errors) if kind]
        words += [f"allometry by {effect.covariate}" for effect in choices.allometry[:1]]
        words += map(effect_words, choices.estimated)
        for check in (check for check in self._checks if check.formula is self._winner):
            words.append(f"and for {check.part} a factor of the form {check.form}, from a network")
        return ", ".join(words)

    @property
    def network_finding(self) -> str:
        beaten = [check.part for check in self._checks if check.wins]
        checked = [check.part for check in self._checks if math.isfinite(check.gain)]
        if beaten:
            return f"A network beats the formula on held-out subjects for {', '.join(beaten)}."
        if checked:
            return f"No network beats the formula on held-out subjects: for {', '.join(checked)}."
        return ""

    def write(self, folder: Path, seed: int) -> None:
        from pkdsl.tools.search.report import report_page

        write_csv(self._sheet, folder / "candidates.csv")
        (folder / "summary.json").write_text(
            json.dumps(self.summary, indent=2, allow_nan=False) + "\n", encoding="utf-8"
        )
        for name in ("best", "models"):
            (folder / name).mkdir()
        write_fit(self.best, folder / "best")
        for candidate in (c for c in self._ledger.candidates if "text" in c.result):
            write_sealed(folder / _file(candidate), candidate.result["text"])
        show_progress("Writing the report")
        texts = {"description": self.description, "network_finding": self.network_finding}
        curves = {check.part: check.fit for check in self._checks if check.wins and check.fit}
        page = report_page(self.best, self.summary, texts, self.tables, self._sheet, curves, seed)
        (folder / "report.html").write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        lines = [f"The path through {len(self._ledger.candidates)} candidates", ""]
        path = [(row[0], *row[3:], row[2]) for row in self.tables["path"]]
        lines += table_lines(path, right=range(4), has_header=True)
        lines += ["", f"The best model: {self.description}.", *filter(None, [self.network_finding])]
        return "\n".join([*lines, "", repr(self.best)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def _is_respelled(winner: Candidate, other: Candidate) -> bool:
    """Whether it only writes the user's own error in the usual way."""
    is_alike = replace(other.choices, errors=winner.choices.errors) == winner.choices
    return is_alike and None in winner.choices.errors and abs(other.bic - winner.bic) < SAME


def _file(candidate: Candidate) -> str:
    return f"models/candidate{candidate.number}.pkm"


def _figures(candidate: Candidate) -> tuple[str, str, str]:
    return f"{candidate.result['parameters']:.3g}", f"{candidate.ofv:.2f}", f"{candidate.bic:.2f}"
