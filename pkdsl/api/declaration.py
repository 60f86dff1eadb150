"""What a command declares to the command line, as plain data, and the options that many have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple


class Option(NamedTuple):
    """Annotates a parameter that is `--its-name` on the command line.

    The parameter's type says whether it is a flag, a whole number, a number or text. Without a
    default it is required.
    """

    help: str
    metavar: str | None = None
    """How `--help` shows the value. One that begins with FILE or DIR is completed as a path."""
    choices: Sequence[str] = ()
    least: int | None = None
    required: bool = False
    """On the command line, though not in Python."""
    repeated: bool = False
    read: Callable[[Any], Any] | None = None
    """From what was typed to the value. It refuses with a `ValueError`."""
    flags: str | None = None
    """Where they are not the parameter's name."""
    ignores_case: bool = False


class Argument(NamedTuple):
    """Annotates an argument that `--help` shows otherwise than by its name."""

    metavar: str
    """In square brackets if the argument may be left out."""


class Reply(NamedTuple):
    """What the command line says of a result."""

    text: str = ""
    """For standard output."""
    wrote: object = None
    """The files to name on standard error."""
    converged: bool = True
    """If not, the exit status is 1."""


def table_and_plot(given: Mapping[str, Any]) -> str:
    """For `Reply.wrote`: those of `--out` and `--plot` that were given."""
    return " and ".join(str(given[name]) for name in ("out", "plot") if given.get(name))


def read_settings(texts: Sequence[str]) -> dict[str, str]:
    settings = {}
    for text in texts:
        name, _equals, value = map(str.strip, text.partition("="))
        if not name or not value:
            raise ValueError(f"write NAME=VALUE, as in WT=70, not {text!r}")
        if name in settings:
            raise ValueError(f"{name} is set twice")
        settings[name] = value
    return settings


SEED = Option("Fixes the draws.", "N", least=0)

Seed = Annotated[int | None, SEED]
Force = Annotated[bool, Option("Replace earlier output of the same name.")]
Threads = Annotated[int | None, Option("By default, one for each core.", "N", least=1)]
Scheduler = Annotated[Any, Option("Run the fits on the cluster of this Dask scheduler.", "ADDRESS")]
Engine = Annotated[str, Option("By default, native.", choices=("native", "torch", "scipy"))]
SampleCount = Annotated[int, Option("By default, 1000.", "N")]
Extrapolate = Annotated[bool, Option("Go on past the range that a network was trained on.")]
Replicates = Annotated[int | None, Option("Simulated studies. By default, up to 1,000.", "N")]
LogScale = Annotated[
    bool | None,
    Option("The scale. By default, log for data of a wide range.", flags="--log/--linear"),
]
LogTime = Annotated[bool, Option("A log scale for time.")]
XLabel = Annotated[str | None, Option("In place of the horizontal axis's label.", "TEXT")]
YLabel = Annotated[str | None, Option("In place of the vertical axis's label.", "TEXT")]
StreamMethod = Annotated[
    str | None,
    Option("For a control stream: the method in place of one that pkdsl lacks, as SAEM."),
]
FollowUp = Annotated[
    str | None, Option("For events, the column with each subject's end of follow-up.", "COLUMN")
]
Compartment = Annotated[str | int | None, Option("The compartment that takes the doses.", "NAME")]
Duration = Annotated[float | None, Option("Infuse each dose over this time.", "TIME")]
NthDose = Annotated[
    int | None, Option("Measure after this many doses, not at steady state.", "N", least=1)
]
SteadyState = Annotated[bool, Option("At steady state, which is the default.")]
Settings = Annotated[
    Mapping[str, Any] | None,
    Option(
        "Set a covariate, a theta or a variance. May be repeated.",
        "NAME=VALUE",
        repeated=True,
        read=read_settings,
    ),
]
