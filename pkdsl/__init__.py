"""Population pharmacokinetic models with neural terms.

Every name is imported on first use, so that `import pkdsl` loads nothing heavy.
"""

from importlib import import_module
from typing import Any

from pkdsl.errors import DataError, ModelError, PkdslError, UsageError
from pkdsl.version import VERSION

__version__ = VERSION

_HOMES = {
    "Model": "pkdsl.model.ir",
    "import_nonmem": "pkdsl.api.import_nonmem",
    "Fit": "pkdsl.results.fit",
    "fit": "pkdsl.api.fit",
    "load_fit": "pkdsl.results.loading",
    "load": "pkdsl.language",
    "parse": "pkdsl.language",
    "export": "pkdsl.api.export",
    "examples": "pkdsl.api.examples",
    "distill": "pkdsl.tools.distill",
    "bootstrap": "pkdsl.tools.bootstrap",
    "sir": "pkdsl.tools.sir",
    "check": "pkdsl.api.check",
    "simulate": "pkdsl.api.simulate",
    "predict": "pkdsl.api.predict",
    "vpc": "pkdsl.api.predictive_checks",
    "npde": "pkdsl.api.predictive_checks",
    "compare": "pkdsl.api.compare",
    "report": "pkdsl.api.report",
}

__all__ = ["DataError", "ModelError", "PkdslError", "UsageError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("pkdsl.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'pkdsl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
