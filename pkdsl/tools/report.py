"""`pkdsl report`: everything about a fit on one page."""

import hashlib
import platform
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pkdsl.data import write_data
from pkdsl.drawing.look import Look
from pkdsl.errors import DataError, ModelError, PkdslError
from pkdsl.inputs.arguments import FitLike, input_files, read_fit
from pkdsl.output.files import PathLike, check_file, new_file
from pkdsl.output.swap import settle
from pkdsl.plots.report.gallery import gallery
from pkdsl.plots.report.page import Intervals, page
from pkdsl.results.analyses.cross_validation import stored_summary
from pkdsl.results.analyses.intervals import stored_intervals
from pkdsl.results.diagnostics.concerns import concerns, outlier_texts, trend_text
from pkdsl.results.diagnostics.measurements import Measurements, measurements_of
from pkdsl.results.diagnostics.npde import sample_npde
from pkdsl.results.diagnostics.outcomes.responses import responses_of
from pkdsl.results.diagnostics.predictive import PERCENTILES
from pkdsl.results.diagnostics.replicates import chosen_seed, replicate_count
from pkdsl.results.diagnostics.trends import trends
from pkdsl.results.fit import Fit
from pkdsl.results.loading import check_not_replaced
from pkdsl.results.storage.ownership import is_own
from pkdsl.simulation.percentiles import chosen_percentiles
from pkdsl.tools.approximation import exact_check
from pkdsl.tools.decisions.derive import forest_of
from pkdsl.tools.runner import Journal, Runner, digest
from pkdsl.version import VERSION

LONGEST_REFIT = 30
"""Seconds. The report does not keep its reader waiting for refits of a fit that took longer."""

RESAMPLINGS = {"bootstrap": "Bootstrap interval", "sir": "SIR interval"}
"""The folders within a fit's whose intervals are shown, and their headings."""


@dataclass(frozen=True)
class Report:
    attention: list[str]
    """What the page opens with."""
    path: Path | None
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox width="100%" height="700" srcdoc="{escape(self.html)}"></iframe>'


def make_report(
    fit: FitLike,
    out: PathLike | None,
    *,
    look: Look,
    percentiles: Any,
    replicates: int | None,
    seed: int | None,
    force: bool,
    threads: int | None = None,
    checks_method: bool = True,
) -> Report:
    found, inputs = read_fit(fit), input_files(fit)
    folder = None if isinstance(fit, Fit) else Path(fit)
    default = folder and folder / "report.html"
    if out is None and default is not None:
        out = default
        force = force or is_own(out)
    if out is not None:
        check_file(out, force=force, inputs=inputs)
    replicates, seed = replicate_count(found, replicates), chosen_seed(found, seed)
    percentiles = chosen_percentiles(percentiles, PERCENTILES)

    samples = measurements_of(found)
    trend_texts, obstacle = _residual_trends(samples, replicates, seed)
    intervals, remarks = _intervals(found, folder)
    held_out = _held_out(found, folder, threads)
    exact = exact_check(found) if checks_method else None
    attention = [*concerns(found), *(exact.concerns if exact else ()), *trend_texts]
    outliers, mild_outliers = outlier_texts(found)
    attention += [*outliers, *remarks]
    attention += [f"Cross-validation: {text}." for text in (held_out or {}).get("warnings", ())]
    simulation, forest = {"replicates": replicates, "seed": seed}, forest_of(found, folder)
    figures = gallery(samples, look, percentiles, simulation, obstacle, forest)
    if "goodness" in figures:
        figures["goodness"].notes.extend(mild_outliers)
    provenance = _provenance(found, folder)
    if not obstacle:
        provenance["NPDE and VPC" if samples.endpoints else "VPC"] = (
            f"{replicates:,} replicates, seed {seed}"
        )
    html = page(
        found, attention, figures, intervals, provenance, held_out, exact.ofv if exact else None
    )
    if out is not None:
        with new_file(out, force=force, inputs=inputs) as draft:
            draft.write_text(html, encoding="utf-8")
            if out == default:
                check_not_replaced(fit, found)
    return Report(attention, None if out is None else Path(out), html)


def _residual_trends(samples: Measurements, replicates: int, seed: int) -> tuple[list[str], str]:
    """The trends in the residuals, and why the fit cannot be simulated, if it cannot."""
    if not samples.endpoints and responses_of(samples.fit).endpoints:
        return [], ""
    try:
        samples.chosen(None)
        name, residuals, obstacle = "NPDE", sample_npde(samples.fit, replicates, seed), ""
    except PkdslError as error:
        name, residuals = ("CWRES", samples.cwres) if samples.has_etas else ("IWRES", samples.iwres)
        obstacle = str(error).partition("\n")[0]
        if isinstance(error, ModelError):
            return [f"The fitted model cannot be simulated: {obstacle}."], obstacle
    return [trend_text(trend, name) for trend in trends(samples, residuals)], obstacle


def _intervals(fit: Fit, folder: Path | None) -> tuple[Intervals, list[str]]:
    """Those of a bootstrap or SIR of this fit, with their warnings; and a word on any others."""
    found, remarks = {}, []
    for name, heading in RESAMPLINGS.items():
        if folder is not None:
            settle(folder / name)
        if folder is None or not (folder / name / "intervals.csv").is_file():
            continue
        if stored := stored_intervals(fit, folder / name):
            found[heading], warnings = stored
            remarks += [f"{heading}s: {warning}." for warning in warnings]
        else:
            remarks.append(
                f"The intervals in {name}/intervals.csv are not those of this fit, or were edited,"
                f" and are left out: run pkdsl {name} again."
            )
    return found, remarks


def _held_out(fit: Fit, folder: Path | None, threads: int | None) -> dict[str, Any] | None:
    """The summary of the fit's stored cross-validation, or for a network of one that is run now."""
    if folder is not None:
        settle(folder / "cv")
        if stored := stored_summary(folder / "cv", digest(fit.model, fit.study)):
            return stored
    # The first fit after installing also compiles the solver, which no refit does.
    seconds = sum(time for stage, time in fit.result["seconds"].items() if stage != "compile")
    if not fit.model.networks or seconds > LONGEST_REFIT:
        return None
    from pkdsl.tools.resampling.cv import cross_validate

    with suppress(DataError), Runner(threads=threads) as runner:  # it takes two subjects
        return cross_validate({"this fit": fit}, runner, Journal({})).result
    return None


def _provenance(fit: Fit, folder: Path | None) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        data = (folder or Path(scratch)) / "data.csv"
        if folder is None:
            write_data(fit.study, data)
        checksum = hashlib.sha256(data.read_bytes()).hexdigest()
    result = fit.result
    libraries = (f"{name} {version(name)}" for name in ("numpy", "numba", "scipy", "matplotlib"))
    return {
        **({"Fit": folder.resolve().name} if folder else {}),
        "Data": f"{len(fit.study.records):,} rows; SHA-256 of the fit's data.csv: {checksum}",
        "Estimation": f"pkdsl {result['pkdsl']}, {fit.method}, {result['engine']} engine,"
        f" {result['iterations']} iterations, {sum(result['seconds'].values()):.2g} s",
        "Seed of the fit": "not set" if result["seed"] is None else str(result["seed"]),
        "Report": ", ".join(
            [f"pkdsl {VERSION}", f"Python {platform.python_version()}", *libraries]
        ),
    }
