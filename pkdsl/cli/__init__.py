"""The command line: it parses and prints. The commands themselves are declared in `pkdsl.api`."""

import gc
import io
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from pkdsl.api import COMMANDS, GROUPS
from pkdsl.cli.terminal import messages, show_error
from pkdsl.errors import PkdslError
from pkdsl.version import VERSION

BAD_INPUT = 2
INTERRUPTED = 130
GARBAGE_THRESHOLD = 600_000
"""New objects between collections: about twice as many as a small fit makes."""


class _LazyCommands(Mapping[str, click.Command]):
    """A command's module is imported only when that command is called."""

    def __getitem__(self, name: str) -> click.Command:
        from pkdsl.cli.commands import make_command

        module, short_help = COMMANDS[name]
        return make_command(name, f"pkdsl.api.{module}", short_help)

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, group in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in group.items()])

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
    commands=_LazyCommands(),
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="pkdsl")
def main() -> None:
    """Population PK/PD modelling, from data to a model to a dose.

    \b
    To begin:
      pkdsl examples theophylline --out theo
      pkdsl search theo/data.csv --route oral --covariates WT --out found
      pkdsl report found/best

    The exit status is 0 when done, 1 if an estimation did not converge, and 2 for bad input.
    """
