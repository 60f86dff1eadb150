"""What `bootstrap` and `sir` share: their checks, their folder and their warnings."""

import logging
from functools import partial
from pathlib import Path

from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import FitLike
from pkdsl.model.units import labelled
from pkdsl.output.files import PathLike, new_folder
from pkdsl.results.analyses.samples import Samples
from pkdsl.results.fit import Fit

log = logging.getLogger("pkdsl")

MOST_SAMPLES = 100_000

FEW_SUBJECTS = 20
"""With fewer, a 95% percentile interval holds even a normal mean less than 93% of the time."""


def folder_for(fit: FitLike, out: PathLike | None, command: str) -> Path | None:
    """By default inside the fit's folder. For a fit in memory, nothing is written."""
    if out is not None:
        return Path(out)
    return None if isinstance(fit, Fit) else Path(fit) / command


def check_estimates(fit: Fit, command: str) -> list[str]:
    """Refuse a fit that has no estimates. Return a warning if it did not converge."""
    if not fit.result["estimated"]:
        raise UsageError(
            f"{fit.model.source}: {command} needs estimates, and this fit only evaluated its"
            " initial values; fit it with a --maxeval above 0"
        )
    return [] if fit.converged else [f"the fit itself had {fit.message}"]


def write_samples(
    fit: Fit, samples: Samples, folder: Path | None, names: tuple[str, ...]
) -> Samples:
    for warning in samples.warnings:
        log.warning(warning)
    if folder is not None:
        with new_folder(folder, names, force=True) as draft:
            samples.write(draft)
            if "bands" in samples.sheets:
                from pkdsl.drawing.style import save
                from pkdsl.plots.candidates import bands_figure

                figure = bands_figure(samples.sheets["bands"], partial(labelled, fit.model))
                save(figure, draft / "bands.png")
    return samples
