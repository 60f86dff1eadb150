"""A finished fit: what `pkdsl.fit` returns and a fit folder holds."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pkdsl.data.study import Columns, Study, as_frame
from pkdsl.model.ir import Model
from pkdsl.output.files import PathLike
from pkdsl.results.result import Result
from pkdsl.results.storage.folder import save_fit
from pkdsl.results.summary import parameter_rows, summary_text

if TYPE_CHECKING:
    import pandas as pd
    import xarray

    from pkdsl.results.network_views import View
    from pkdsl.results.networks import Fitted


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Tables are DataFrames, made when they are first asked for."""

    model: Model
    """With the estimates in place of the initial values."""
    study: Study
    result: Result
    """What `result.json` holds."""
    sheets: dict[str, Columns]
    """By file, without `.csv`: `table`, `etas`, `trace` and, if they were computed, `covariance`,
    `weights_covariance`, which has the networks' weights too, and `draws`."""

    @property
    def ofv(self) -> float:
        """-2 log likelihood, less N log 2 pi, as in NONMEM."""
        return self.result["ofv"]

    @property
    def ofv_with_prior(self) -> float:
        """What was minimised: the OFV plus the penalty of `$PRIOR`, if there is one."""
        return self.result.get("ofv_with_prior", self.ofv)

    @property
    def aic(self) -> float:
        return self.result["aic"]

    @property
    def bic(self) -> float:
        return self.result["bic"]

    @property
    def converged(self) -> bool:
        return self.result["converged"]

    @property
    def method(self) -> str:
        return self.result["method"]

    @property
    def message(self) -> str:
        return self.result["message"]

    @property
    def warnings(self) -> list[str]:
        return self.result["warnings"]

    @cached_property
    def parameters(self) -> "pd.DataFrame":
        """A row for each parameter, by name.

        The columns are `kind, estimate, se, rse, lower, upper, cv, correlation, shrinkage, fixed`
        and `label`. `lower` and `upper` are the 95% interval; `rse` and `cv` are in percent. A
        sampled fit has `rhat` and `ess` too, and `unit` is there if `$UNITS` gives a parameter one.
        """
        import pandas as pd

        rows = parameter_rows(self.model, self.result)
        index = pd.Index([row.pop("name") for row in rows], name="name")
        return pd.DataFrame(rows, index) if rows else pd.DataFrame()

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each record: its columns, `PRED, IPRED, IWRES, CWRES` and `$TABLE`."""
        return as_frame(self.sheets["table"])

    @cached_property
    def etas(self) -> "pd.DataFrame":
        """A row for each subject: `ID`, its etas, and `OBJ`, its contribution to the OFV."""
        return as_frame(self.sheets["etas"])

    @cached_property
    def trace(self) -> "pd.DataFrame":
        """A row for each iteration: `iteration`, `ofv` and the estimated parameters."""
        return as_frame(self.sheets["trace"])

    @cached_property
    def covariance(self) -> "pd.DataFrame | None":
        """The covariance matrix of the estimates that have a standard error, by name."""
        if "covariance" not in self.sheets:
            return None
        frame = as_frame(self.sheets["covariance"])
        return frame.set_index(frame.columns[0])

    @cached_property
    def correlation(self) -> "pd.DataFrame | None":
        if self.covariance is None:
            return None
        errors = np.sqrt(np.diag(self.covariance))
        return self.covariance / np.outer(errors, errors)

    @cached_property
    def draws(self) -> "pd.DataFrame | None":
        """Of a sampled fit, a row for each draw: `chain`, `draw` and the free parameters."""
        if "draws" not in self.sheets:
            return None
        return as_frame(self.sheets["draws"]).astype({"chain": int, "draw": int})

    @cached_property
    def posterior(self) -> "xarray.Dataset | None":
        """The same by chain and draw, as ArviZ takes them: `arviz.summary(fit.posterior)`."""
        from pkdsl.results.posterior import as_dataset

        return as_dataset(self.sheets["draws"]) if "draws" in self.sheets else None

    @cached_property
    def networks(self) -> "dict[str, pd.DataFrame]":
        """By name, each network's curve over the range that it was trained on.

        A row has the `input` and its `value`, the network's `output` with its `se` and 95% band
        (`lower`, `upper`), and how many `observations` lie nearest. Several inputs take turns, with
        the others at their medians.
        """
        return {name: as_frame(curve) for name, curve in self.curves.items()}

    def network(self, name: str, inputs: ArrayLike) -> "pd.DataFrame":
        """`output, se, lower, upper` at these values of its input, or at rows of its inputs."""
        return as_frame(self._fitted().evaluate(name, inputs))

    @cached_property
    def derivatives(self) -> "pd.DataFrame":
        """`compartment, ID, TIME, amount, derivative` along up to 48 subjects' trajectories."""
        return as_frame(self.trajectories)

    @cached_property
    def curves(self) -> dict[str, Columns]:
        """`networks` without pandas."""
        return self._fitted().curves() if self.model.networks else {}

    @cached_property
    def views(self) -> "dict[str, View]":
        """What the figures of the networks show."""
        return self._fitted().views() if self.model.networks else {}

    @cached_property
    def trajectories(self) -> Columns:
        """`derivatives` without pandas."""
        return self._fitted().derivatives()

    def _fitted(self) -> "Fitted":
        from pkdsl.results.networks import Fitted

        covariance = self.sheets.get("weights_covariance")
        return Fitted(
            self.model, self.study, self.result["engine"], self.sheets["etas"], covariance
        )

    def save(self, path: PathLike, *, force: bool = False) -> Path:
        """Write the fit folder. One that holds something is refused without `force`."""
        return save_fit(self, path, force=force)

    def __repr__(self) -> str:
        return summary_text(self.model, self.result)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
