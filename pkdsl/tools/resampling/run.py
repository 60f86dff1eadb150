"""A run of `bootstrap` or `sir`: the options that both take, checked, and its journal."""

from typing import Any

from pkdsl.inputs.arguments import FitLike, input_files, read_fit
from pkdsl.likelihood.options import checked_count, checked_seed
from pkdsl.output.files import PathLike
from pkdsl.tools.runner import FitInputs, FolderJournal, digest, refit_options
from pkdsl.tools.sampling import MOST_SAMPLES, check_estimates, folder_for


class SamplingRun:
    def __init__(
        self,
        command: str,
        given: FitLike,
        samples: int,
        seed: int | None,
        out: PathLike | None,
        force: bool,
    ) -> None:
        self.samples = checked_count("samples", samples, 2, MOST_SAMPLES)
        self._command, self._given, self._force = command, given, force
        self._seed = checked_seed(seed)
        self.fit = fit = read_fit(given)
        self._folder, self.warnings = folder_for(given, out, command), check_estimates(fit, command)
        self.inputs = FitInputs.of(fit.model, fit.study, refit_options(fit))

    def journal(self, files: tuple[str, ...], **own: Any) -> FolderJournal:
        """It resumes a run with the same settings, of which `own` are the command's."""
        settings = {
            "command": self._command,
            "fit": digest(self.fit.model, self.fit.study),
            "method": self.fit.method,
            "samples": self.samples,
            **own,
            "seed": self._seed,
        }
        inputs = input_files(self._given)
        return FolderJournal(self._folder, files, settings, force=self._force, inputs=inputs)
