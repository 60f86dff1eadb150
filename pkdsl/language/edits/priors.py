"""Adds priors to a model's text."""

from collections.abc import Collection, Sequence

from pkdsl.language.edits.estimates import rewrite
from pkdsl.language.edits.statements import rows, without_statement
from pkdsl.language.reader import with_text
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import CODE_BLOCKS, Comment, replaced
from pkdsl.model.ir import Model
from pkdsl.model.priors import Prior, prior_lines


def with_priors(
    model: Model, priors: Sequence[Prior], comment: str, instead_of: Collection[Prior] = ()
) -> Model:
    """The new priors get a block of their own, before the code."""
    if not priors:
        return model
    file = parse_file(rewrite(model).text, model.source)
    for index in reversed([k for k, prior in enumerate(model.priors) if prior in instead_of]):
        file = without_statement(file, rows(file, "PRIOR")[index])
    for earlier in file.named("PRIOR"):  # the same command's block of an earlier fit, now empty
        if all(line in (Comment(None), Comment(f" {comment}")) for line in earlier.body):
            file = replaced(file, earlier)
    lines = [f"  {line}" for line in prior_lines(priors)]
    block = parse_file("\n".join([f"$PRIOR  ; {comment}", *lines])).blocks[0]
    code = next(iter(file.named(*CODE_BLOCKS)), file.blocks[-1])
    return with_text(model, print_file(replaced(file, code, block, code)))
