"""What `distill` found: the ranking, what to conclude from it, and its files."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pkdsl.data import write_csv
from pkdsl.data.study import Columns, as_frame
from pkdsl.model.units import labelled
from pkdsl.output.seals import write_sealed
from pkdsl.output.tables import table_lines
from pkdsl.results.fit import Fit
from pkdsl.results.storage.folder import write_fit
from pkdsl.tools.distill.search import CLOSE, GIVEN_UP, Candidate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SHOWN = 12
"""Rows on the screen."""

DRAWN = 5
"""Forms in a panel."""


@dataclass(frozen=True, eq=False, repr=False)
class Distillation:
    best: Fit
    """Of the best formula."""
    network: Fit
    """Of the network, with the same error model as the candidates."""
    ranking: list[Candidate]

    @cached_property
    def candidates(self) -> "pd.DataFrame":
        """What `candidates.csv` holds: the formulas and the network itself, best first."""
        return as_frame(self._sheet)

    @cached_property
    def warnings(self) -> list[str]:
        first, *others = self.ranking
        warnings = []
        if (gap := first.bic - self.network.bic) > CLOSE:
            warnings.append(
                f"no formula does as well as the network: the best, {first.name}, has a BIC"
                f" {gap:.1f} higher; look at the curves, and add a form with --form"
            )
        if close := [c.name for c in others if c.bic < first.bic + CLOSE]:
            warnings.append(
                f"the data cannot choose between {first.name} and {' or '.join(close[:3])}:"
                f" their BICs differ by less than {CLOSE:g}"
            )
        doubtful = (c for c in self.ranking if c.result["message"] != GIVEN_UP)
        if failed := [c for c in doubtful if not (c.result["converged"] or _is_ruled_out(c))]:
            warnings.append(
                f"{len(failed)} of {len(self.ranking)} candidates did not converge or could not be"
                f" fitted, and may be better than they seem; the best of them is {failed[0].name}"
            )
        if not self.network.converged:
            warnings.append(f"the network's own fit had {self.network.message}")
        return [*warnings, *(f"in the best model, {text}" for text in self.best.warnings)]

    def plot(self) -> "Figure":
        """Each learned curve, and over it the best forms at their refitted values."""
        from pkdsl.plots.candidates import Line, Panel, candidates_figure

        panels = []
        for k, site in enumerate(piece.site for piece in self.ranking[0].pieces):
            lines: dict[str, Line] = {}
            for candidate in (c for c in self.ranking if c.bic < math.inf):
                piece, values = candidate.pieces[k], candidate.values_at(k)
                if piece.form.name not in lines and len(lines) < DRAWN:
                    label = f"{piece.form.name} ({candidate.bic - self.network.bic:+.1f})"
                    outputs = piece.output(site.curve["value"], values)
                    lines[piece.form.name] = Line(label, outputs, piece.form.structure is None)
            panels.append(Panel(site.name, site.curve, list(lines.values())))
        title = "Refitted forms, with their BIC less the network's"
        return candidates_figure(panels, title, partial(labelled, self.network.model))

    def write(self, folder: Path) -> None:
        from pkdsl.drawing.style import save

        write_csv(self._sheet, folder / "candidates.csv")
        save(self.plot(), folder / "candidates.png")
        for name in ("best", "models"):
            (folder / name).mkdir()
        write_fit(self.best, folder / "best")
        for number, candidate in enumerate(self.ranking, 1):
            if "text" in candidate.result:
                write_sealed(folder / _file(number), candidate.result["text"])

    @cached_property
    def _sheet(self) -> Columns:
        fit, networks = self.network, self.network.model.networks
        rows = [_row(number, candidate) for number, candidate in enumerate(self.ranking, 1)]
        own = dict.fromkeys(rows[0], "") | {
            "form": "network",
            "formula": "; ".join(f"NN({', '.join(n.input_texts)})" for n in networks),
            "parameters": fit.result["parameters"],
            "ofv": fit.ofv,
            "bic": fit.bic,
            "converged": fit.converged,
            "message": fit.message,
        }
        rows.insert(sum(candidate.bic <= fit.bic for candidate in self.ranking), own)
        names = np.full(len(rows), " + ".join(network.name for network in networks), object)
        kinds = {key: object if isinstance(value, str) else None for key, value in own.items()}
        return {"network": names} | {k: np.array([r[k] for r in rows], kinds[k]) for k in own}

    def __repr__(self) -> str:
        sheet = self._sheet
        table: list[tuple[str, ...]] = [("Form", "Parameters", "OFV", "BIC", "Behind", "Formula")]
        for k in np.flatnonzero((np.arange(len(sheet["bic"])) < SHOWN) | (sheet["model"] == "")):
            ofv, bic = sheet["ofv"][k], sheet["bic"][k]
            size, behind = sheet["parameters"][k], bic - sheet["bic"][0]
            figures = [f"{size:.3g}", f"{ofv:.2f}", f"{bic:.2f}", f"{behind:.1f}"]
            figures = figures if bic == bic else [""] * 4
            doubt = (
                "" if sheet["converged"][k] else " (not converged)" if bic == bic else " (failed)"
            )
            table.append((sheet["form"][k] + doubt, *figures, sheet["formula"][k]))
        left = len(sheet["bic"]) + 1 - len(table)
        lines = [f"Candidates for {sheet['network'][0]}, by BIC", ""]
        lines += table_lines(table, right=range(1, 5), has_header=True)
        lines += [f"and {left} more"] * bool(left)
        return "\n".join([*lines, "", f"The best formula: {self.ranking[0].name}", repr(self.best)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def _file(number: int) -> str:
    return f"models/candidate{number}.pkm"


def _row(number: int, candidate: Candidate) -> dict[str, Any]:
    result, is_fitted = candidate.result, "text" in candidate.result
    names = (name for own in candidate.written.names for name in own.values() if is_fitted)
    return {
        "form": candidate.name,
        "formula": "; ".join(candidate.written.formulas),
        "parameters": result.get("parameters", math.nan),
        "ofv": result.get("ofv", math.nan),
        "bic": candidate.bic if is_fitted else math.nan,
        "converged": result["converged"],
        "estimates": " ".join(f"{name}={result['values'][name]:.4g}" for name in names),
        "model": _file(number) if is_fitted else "",
        "message": result["message"],
    }


def _is_ruled_out(candidate: Candidate) -> bool:
    """Leaving the networks out gave the data no likelihood, as when no drug is absorbed."""
    return candidate.bic == math.inf and all(p.form.expression == "0" for p in candidate.pieces)
