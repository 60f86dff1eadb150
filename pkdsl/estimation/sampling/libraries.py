"""The packages of the extra `pkdsl[bayes]`, imported when they are first needed."""

import warnings
from functools import cache
from importlib import import_module
from types import ModuleType

from pkdsl.errors import UsageError


@cache
def optional(name: str) -> ModuleType:
    """`nutpie`, `arviz` or their `xarray`, or a module of one."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next version
            return import_module(name)
    except ImportError as error:
        raise UsageError(
            f"NUTS needs nutpie and ArviZ ({error})\n"
            'help: install them with pip install "pkdsl[bayes]"'
        ) from None
