"""Population pharmacokinetic models with neural terms.

Every name is imported on first use, so that `import pkdsl` loads nothing heavy.
"""

from importlib import import_module
from typing import Any

from pkdsl.api import COMMANDS
from pkdsl.errors import DataError, ModelError, PkdslError, UsageError
from pkdsl.version import VERSION

__version__ = VERSION

_MODULES = {
    "Model": "pkdsl.language.editable",
    "load": "pkdsl.language",
    "parse": "pkdsl.language",
    "Fit": "pkdsl.results.fit",
    "load_fit": "pkdsl.results.loading",
    "npde": "pkdsl.api.diagnostics.npde",
    **{module.rpartition(".")[2]: f"pkdsl.api.{module}" for module, _ in COMMANDS.values()},
}

__all__ = ["DataError", "ModelError", "PkdslError", "UsageError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("pkdsl.plots")
    if name not in _MODULES:
        raise AttributeError(f"module 'pkdsl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
