"""The command line: it parses and prints. The commands themselves are declared in `pkdsl.api`."""

import gc
import io
import sys
from typing import Any

import click

from pkdsl.api import COMMANDS
from pkdsl.cli.commands import make_command
from pkdsl.cli.terminal import messages, show_error
from pkdsl.errors import PkdslError
from pkdsl.version import VERSION

BAD_INPUT = 2
INTERRUPTED = 130
GARBAGE_THRESHOLD = 300_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as a process, with few garbage collections.

        Imports make a million lasting objects. Searching them for cycles, as Python does
        repeatedly and again at exit, would take a quarter of a short command's time.
        """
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


@click.group(
    "pkdsl",
    commands={name: make_command(name, f"pkdsl.api.{module}") for name, module in COMMANDS.items()},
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
