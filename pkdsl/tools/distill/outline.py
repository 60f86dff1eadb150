"""A model's syntax tree with a placeholder where each network was."""

from pkdsl.errors import UsageError
from pkdsl.language.edits.declarations import without_option, without_weights
from pkdsl.language.edits.statements import with_expression
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    Assign,
    Call,
    File,
    is_call,
    nodes,
    spelled,
    transform,
)
from pkdsl.model.ir import Model, Network


def placeholder(network: Network) -> str:
    return f"_{network.name}_network_"


def outline(model: Model) -> File:
    """It has no `$WEIGHTS` and no OPTIMIZER, which are for networks."""
    file = without_option(without_weights(parse_file(model.text, model.source)), "OPTIMIZER")
    file = transform(file, lambda node: node.singly() if isinstance(node, Assign) else node)
    # The model lists its networks in the order that the code runs.
    code = (node for name in CODE_BLOCKS for block in file.named(name) for node in nodes(block))
    calls = [node for node in code if isinstance(node, Call) and node.function == "NN"]
    if any(is_call(x, "NN") and x is not call for call in calls for x in nodes(call)):
        raise UsageError(
            f"{model.source}: one network is written inside another; assign the inner one to a"
            " variable, and fit again"
        )
    for network, call in zip(model.networks, calls, strict=True):
        file = with_expression(file, call, spelled(placeholder(network)))
    return file
