"""Click commands, made from the signatures of the functions in `pkdsl.api`."""

import inspect
import logging
from functools import partial
from importlib import import_module
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

import click

from pkdsl.api.declaration import Argument, Option, Reply
from pkdsl.cli.terminal import show

NOT_CONVERGED = 1

_PATH = click.Path(readable=False)
"""The function that opens a path is the one that says what is wrong with it."""


def make_command(name: str, module_name: str, short_help: str = "") -> click.Command:
    module = import_module(module_name)
    function = getattr(module, module_name.rpartition(".")[2])

    def run(**typed: Any) -> None:
        # What was not typed is left out, so that the function's own default serves.
        _print(module.command(**{key: value for key, value in typed.items() if value is not None}))

    return click.Command(
        name,
        callback=run,
        params=list(map(_parameter, inspect.signature(function).parameters.values())),
        help=module.command.__doc__,
        short_help=short_help,
    )


def _print(reply: Reply) -> None:
    if reply.text:
        show(reply.text)
    if reply.wrote:
        logging.getLogger("pkdsl").info(f"Wrote {reply.wrote}")
    if not reply.converged:
        raise click.exceptions.Exit(NOT_CONVERGED)


def _parameter(parameter: inspect.Parameter) -> click.Parameter:
    is_annotated = get_origin(parameter.annotation) is Annotated
    kind, declared = get_args(parameter.annotation) if is_annotated else (None, None)
    if isinstance(declared, Option):
        return _option(parameter, _without_none(kind), declared)
    metavar = declared.metavar if isinstance(declared, Argument) else None
    return click.Argument(
        [parameter.name],
        type=_PATH,
        required=parameter.default is parameter.empty and not (metavar or "").startswith("["),
        nargs=-1 if parameter.kind is parameter.VAR_POSITIONAL else 1,
        metavar=metavar,
    )


def _option(parameter: inspect.Parameter, kind: object, option: Option) -> click.Option:
    word = parameter.name.replace("_", "-")
    flags = option.flags or (f"--{word}/--no-{word}" if parameter.default is True else f"--{word}")
    if kind is bool:
        names = [flags, parameter.name]
        return click.Option(names, is_flag=True, default=parameter.default, help=option.help)
    return click.Option(
        [flags, parameter.name],
        type=_value_type(kind, option),
        required=option.required or parameter.default is parameter.empty,
        multiple=option.repeated,
        callback=partial(_read, option),
        metavar=option.metavar,
        help=option.help,
    )


def _without_none(kind: object) -> object:
    """`int` for `int | None`."""
    others = set(get_args(kind)) - {NoneType} if isinstance(kind, UnionType) else set()
    return others.pop() if len(others) == 1 else kind


def _value_type(kind: object, option: Option) -> click.ParamType:
    if option.choices:
        return click.Choice(option.choices, case_sensitive=not option.ignores_case)
    if kind is int:
        return click.INT if option.least is None else click.IntRange(min=option.least)
    if kind is float:
        return click.FLOAT
    return _PATH if (option.metavar or "").startswith(("FILE", "DIR")) else click.STRING


def _read(option: Option, _context: click.Context, _parameter: click.Parameter, typed: Any) -> Any:
    if option.read is None or typed is None:
        return typed
    try:
        return option.read(typed)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
