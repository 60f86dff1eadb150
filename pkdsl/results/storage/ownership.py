"""Which of a folder's files pkdsl wrote. Users may pick the same names, so the content decides.

No search goes through a link to a folder: what lies there may belong to another fit.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pkdsl.errors import PkdslError
from pkdsl.output.files import Earlier, Finder
from pkdsl.output.seals import edited_files
from pkdsl.output.swap import settle
from pkdsl.results.storage.checksums import FILES, PARAMETERS, changed_files

if TYPE_CHECKING:
    from pkdsl.model.ir import Model

JOURNAL, NEXT_JOURNAL = "run.jsonl", "next.jsonl"

_RUN = rb'\{\s*"command": "(bootstrap|cv|profile|sir|distill|search)",'
_OPENINGS = {
    "result.json": rb'\{\s*"format": \d+,\s*"pkdsl":',
    "trace.csv": rb"iteration,ofv\b",
    PARAMETERS: rb"parameter,kind,estimate\b",
    "draws.csv": rb"chain,draw,",
    "report.html": rb'(?s).*<meta name="generator" content="pkdsl">',
    JOURNAL: _RUN,
    NEXT_JOURNAL: _RUN,
    "summary.json": _RUN,
    "samples.csv": rb"sample,converged,ofv\b",
    "intervals.csv": rb"parameter,estimate,(median,lower,upper,sd|lower,upper)\b",
    "profile.csv": rb"parameter,value,ofv,rise,",
    "bands.csv": rb"network,input,value,output,median,",
    "candidates.csv": rb"network,form,formula,parameters,|candidate,step,parent,change,",
    "folds.csv": rb"fit,fold,subjects,ofv\b",
    "subjects.csv": rb"fit,fold,ID,ofv\b",
    "vpc": rb"endpoint,stratum,.*\bstatistic,",
}
"""How pkdsl's files begin."""


def is_own(path: Path, kind: str | None = None) -> bool:
    """Whether a file begins as pkdsl's of that name, or of that `kind`, do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(_OPENINGS[kind or path.name], file.read(4096)))


def run_files(folder: Path) -> Earlier:
    """The files of a bootstrap, SIR, distillation or search."""
    sheets = "samples.csv", "intervals.csv", "bands.csv", "candidates.csv"
    names = [n for n in (JOURNAL, NEXT_JOURNAL, "summary.json", *sheets) if is_own(folder / n)]
    names += [name for name in ("folds.csv", "subjects.csv") if is_own(folder / name)]
    names += ["profile.csv", "profile.png"] * is_own(folder / "profile.csv")
    names += ["bands.png"] * ("bands.csv" in names)
    if "candidates.csv" not in names:
        return _among(folder, names)
    table = (folder / "candidates.csv").read_text("utf-8", "replace")
    names += ["report.html"] * (table.startswith("candidate,") and is_own(folder / "report.html"))
    models = re.findall(r",models/(candidate\d+\.pkm),", table)
    return (
        _among(folder, [*names, "candidates.png"])
        | _within(folder / "models", lambda inner: _sealed(_among(inner, models).files))
        | _within(folder / "best", fit_files)
    )


DERIVED = ("report.html", "bootstrap/", "cv/", "profile/", "sir/", "distill/")
"""What is made from a fit and kept in its folder, and so goes when the fit is replaced."""


def fit_files(folder: Path) -> Earlier:
    """The files of a fit and of what was made from it; none if the folder never held a fit."""
    try:
        result = json.loads((folder / "result.json").read_bytes())
        names = [name for name in FILES if name in result["checksums"]]
        edited = set(changed_files(folder, result)) & {*names} if result["pkdsl"] else set()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        if not (is_own(folder / "result.json") or is_own(folder / "trace.csv")):
            return Earlier()
        # A fit whose result.json is damaged.
        names = [n for n in FILES if n not in ("draws.csv", PARAMETERS) or is_own(folder / n)]
        edited = set()
    if any(folder.glob("*.png")) or (folder / "networks.csv").exists():
        from pkdsl.language import load

        with suppress(PkdslError):
            names += network_files(load(folder / "model.pkm"))
    report, *runs = DERIVED
    names += ["result.json", *[report] * is_own(folder / report)]
    written = (path for path in _among(folder, edited).files if path.stat().st_size)
    found = Earlier(_among(folder, names).files, frozenset(written))
    for name in runs:
        found |= _within(folder / name, run_files)
    return found


def network_files(model: "Model") -> list[str]:
    """What a fit folder holds of this model's networks."""
    curves = [f"network_{network.name}.png" for network in model.networks]
    derivatives = [f"derivative_{name}.png" for name in model.compartments]
    return ["networks.csv", *curves, *derivatives] if curves else []


def imported_files(folder: Path) -> Earlier:
    """The files of an imported control stream, but not the like-named files of its fit."""
    model = folder / "model.pkm"
    is_import = model.is_file() and b"\n; Translated from " in model.read_bytes()
    if not is_import or fit_files(folder).files:
        return Earlier()
    files = _among(folder, [model.name, "data.csv"]).files
    return Earlier(files, edited_files(model, [folder / "data.csv"]))


def _sealed(models: frozenset[Path]) -> Earlier:
    return Earlier(models, frozenset().union(*map(edited_files, models)))


def _among(folder: Path, names: Iterable[str]) -> Earlier:
    return Earlier(frozenset(folder / name for name in names if (folder / name).is_file()))


def _within(folder: Path, finder: Finder) -> Earlier:
    if folder.is_symlink() or not folder.is_dir():
        return Earlier()
    settle(folder)
    return finder(folder)
