"""The command line: argument parsing and printing only.

A command's module imports nothing heavy at its top, and calls `pkdsl.<command>` to do the work.
"""

import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from pkdsl.cli.terminal import messages, show_error
from pkdsl.errors import PkdslError
from pkdsl.version import VERSION

COMMANDS = {
    "examples": "models:examples",
    "check": "models:check",
    "fit": "fitting:fit",
    "report": "diagnostics:report",
    "vpc": "diagnostics:vpc",
    "compare": "diagnostics:compare",
    "simulate": "simulation:simulate",
    "predict": "simulation:predict",
    "distill": "many:distill",
    "bootstrap": "many:bootstrap",
    "sir": "many:sir",
    "export": "exchange:export",
    "import": "exchange:import_nonmem",
}
"""In the order of `--help`: each command's module in this package, and its name there."""

BAD_INPUT = 2
INTERRUPTED = 130
GARBAGE_THRESHOLD = 300_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As a process. Imports make a million lasting objects, and searching them for cycles again
        and again, and once more at the end, would be a quarter of a short command's time."""
        gc.set_threshold(GARBAGE_THRESHOLD)
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a label's letters
            sys.stdout.reconfigure(errors="replace")
        try:
            return self.main(*arguments, **options)
        finally:
            gc.freeze()

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with messages():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except PkdslError as error:
            show_error(str(error))
        except OSError as error:
            show_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except MemoryError:
            show_error("there is not enough memory for this job")
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            raise click.exceptions.Exit(INTERRUPTED) from None
        raise click.exceptions.Exit(BAD_INPUT)


def _command(home: str) -> click.Command:
    module, name = home.split(":")
    return getattr(import_module(f"{__name__}.{module}"), name)


@click.group(
    "pkdsl",
    commands={name: _command(home) for name, home in COMMANDS.items()},
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="pkdsl")
def main() -> None:
    """Fit and simulate population pharmacokinetic models.

    \b
    To begin:
      pkdsl examples theophylline --out theo
      pkdsl fit theo/model.pkm theo/data.csv

    The exit status is 0 when done, 1 if an estimation did not converge, and 2 for bad input.
    """
