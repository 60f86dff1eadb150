"""`$MIX`: its code goes to the top of `$PK`, and gives the shares of a `$MIXTURE`."""

import re

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import ONE, Body, Name, Number, assign
from pkdsl.nonmem.stream.options import read_options
from pkdsl.nonmem.translation.draft import CLASS, Draft
from pkdsl.nonmem.translation.trace import constant

MOST_CLASSES = 100


def write_out_mixture(draft: Draft, body: Body) -> None:
    """MIXNUM stays undefined until `number_classes`, so that the code can be run for each class."""
    stream = draft.stream
    for option in read_options(stream, "CONTR"):
        if not option.key.means("DATA"):
            stream.refuse(option.key.line, f"the option {str(option)[:40]} of $CONTR")
    if not (records := stream.named("MIXTURE")):
        return
    line = records[0].line
    sizes = {constant(s.value) for s, _ in dataflow.assignments(body) if s.target == "NSPOP"}
    size = sizes.pop() if len(sizes) == 1 else None
    if size not in range(2, MOST_CLASSES + 1):
        raise stream.error(line, f"$MIX must set NSPOP to one number from 2 to {MOST_CLASSES}")
    draft.classes = int(size or 0)
    code = dataflow.substituted(
        dataflow.without({"": body}, {"NSPOP"}), {"NSPOP": Number(draft.classes)}
    )
    shares = {k: draft.fresh(f"P_{k}") for k in range(1, draft.classes + 1)}
    read_elsewhere = {f"MIXP({k})": key for k, key in shares.items()}
    keys = read_elsewhere | {f"P({k})": key for k, key in shares.items()}
    # The variables of $MIX are its own, whatever other blocks call theirs.
    taken = {*dataflow.targets(draft.statements), *dataflow.reads(draft.statements)}
    own = dataflow.targets(body).keys() - keys.keys() - {"NSPOP"}
    keys |= {key: draft.fresh(f"{key}_MIX") for key in sorted(own & taken)}
    code = dataflow.renamed(code, keys | _first_observed(draft, dataflow.reads(body) - own))
    for k, key in shares.items():
        if key not in dataflow.targets(code[""]):
            raise stream.error(line, f"$MIX does not assign P({k})")
    draft.code = dataflow.renamed(draft.code, read_elsewhere)
    outputs = (assign(f"SHARE({k})", Name(key), line) for k, key in shares.items())
    draft.prepend("PK", *code[""], *outputs)
    if "MIXEST" in draft.live():
        stream.refuse(draft.line_reading("MIXEST"), "a likelihood that depends on MIXEST")
    # A fit's tables are those of each subject's most probable class.
    draft.code = dataflow.renamed(draft.code, {"MIXEST": "MIXNUM"})


def _first_observed(draft: Draft, read: set[str]) -> dict[str, str]:
    """`$MIX` reads a subject's first observation, and `$MIXTURE` its first record."""
    data, keys = draft.data, {}
    rows, firsts = np.arange(len(data.lines)), data.starts[:-1]
    observed = np.minimum.reduceat(np.where(data.column("MDV") == 0, rows, len(rows)), firsts)
    observed = np.where(observed < len(rows), observed, firsts)
    for written in sorted(read):
        key = data.synonyms.get(re.sub(r"\(1\)$", "", written))
        if key in data.columns and (data.columns[key][observed] != data.columns[key][firsts]).any():
            values = data.columns[key][observed].repeat(np.diff(data.starts))
            meaning = f"{key} on the subject's first observation"
            keys[written] = draft.derive(f"{key}_MIX", values, meaning).key
    return keys


def number_classes(draft: Draft) -> None:
    if "MIXNUM" not in dataflow.reads(draft.statements) or not draft.classes:
        return
    others = (
        tree.when(tree.join("==", Name(CLASS), Name(f"CLASS({k})")), assign("MIXNUM", Number(k)))
        for k in range(2, draft.classes + 1)
    )
    draft.prepend("PK", assign("MIXNUM", ONE), *others)
