"""A model is saved and sent to workers as its text, so the text must say what the model is."""

from dataclasses import fields, replace
from typing import Any

from pkdsl.errors import ModelError
from pkdsl.language.reader import with_text
from pkdsl.model.ir import Model

CHOSEN_IN_A_FIT = ("method", "modes")
"""The settings that a fit may choose for itself."""
_COMPARED = tuple(field.name for field in fields(Model) if field.compare)


def check_text(model: Model, *, apart_from_estimates: bool = False) -> Model:
    """Raises `ModelError` unless `model.text` parses to the model, and returns what it parses to.

    It parses nothing unless the text itself was replaced. `apart_from_estimates` lets through what
    a fit changes: the estimates, the weights, and the settings `CHOSEN_IN_A_FIT`.
    """
    written = model.parsed
    if written is None or written.text != model.text:
        written = with_text(model, model.text)
    part = _structure if apart_from_estimates else getattr
    replaced = (name for name in _COMPARED if getattr(model, name) is not getattr(written, name))
    if changed := [name for name in replaced if part(model, name) != part(written, name)]:
        raise ModelError(
            f"{model.source}: the model was changed after it was read, and its text no longer says"
            f" the same (see its {', '.join(changed)}); change the text, and read it again with"
            " pkdsl.parse"
        )
    return written


def _structure(model: Model, name: str) -> Any:
    """A field of the model, without what a fit changes."""
    if name == "thetas":
        return [(theta.name, theta.lower, theta.upper, theta.fixed) for theta in model.thetas]
    if name in ("omegas", "sigmas"):
        return [
            (block.names, block.fixed, block.zeros, block.per) for block in getattr(model, name)
        ]
    if name == "networks":
        return [replace(network, weights=None) for network in model.networks]
    if name == "settings":
        return [
            getattr(model.settings, x.name)
            for x in fields(model.settings)
            if x.name not in CHOSEN_IN_A_FIT
        ]
    return getattr(model, name)
