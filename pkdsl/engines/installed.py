"""Whether an engine's libraries are there. Those of `torch` are the extra `pkdsl[torch]`."""

from importlib import import_module

from pkdsl.errors import UsageError

INSTALL_TORCH = 'pip install "pkdsl[torch]"'


def why_unusable(engine: str) -> str:
    """Why the engine's libraries cannot be imported, or nothing if they can."""
    try:
        for library in ("torch", "torchdiffeq") if engine == "torch" else ():
            import_module(library)
    except (ImportError, OSError) as error:
        return str(error)
    return ""


def check_installed(engine: str) -> None:
    if cause := why_unusable(engine):
        raise UsageError(
            f"the torch engine needs torch and torchdiffeq ({cause})\n"
            f"help: install them with {INSTALL_TORCH}, or leave out --engine"
        )
