"""An export holds no code that its model cannot reach."""

import ast
from itertools import product
from pathlib import Path

import pytest
from hard_models import CASES

import pkdsl
from pkdsl.engines.export.facts import facts_of
from pkdsl.engines.export.pruning import fact_of, pruned
from pkdsl.engines.export.source import Listing
from pkdsl.engines.export.unread import unread_in
from pkdsl.engines.export.untyping import untyped

BRANCHES = '''"""Heading."""
def f(m: object, x: int = 1) -> list:
    """Notes."""
    out, spare = [], m.b  # a comment
    if m.a and x:
        out.append("µ")
    elif m.b:
        out += [(k,
                 x) for k in m.b]
    elif x > 1:
        return [spare]
    else:
        out.append(3)
    for k in m.b:
        out.append(k)
    if not (m.a or m.b):
        return out
    return [*out, 1 if m.a else 2]
'''


@pytest.mark.parametrize("known", [("a",), ("b",), ("a", "b"), ()])
def test_pruned_code_does_the_same_where_its_facts_hold(known):
    for a, b, x in product([0, 1], [[], [7]], [0, 2]):
        m, whole, less = type("M", (), {"a": a, "b": b}), {}, {}
        source = pruned(untyped(BRANCHES), {name: bool(getattr(m, name)) for name in known})
        exec(BRANCHES, whole)
        exec(source, less)
        assert less["f"](m, x) == whole["f"](m, x)
        assert "a" not in known or "1 if" not in source


def test_every_fact_is_about_a_condition_of_the_runtime():
    model = pkdsl.parse("$COMPARTMENTS a\n$DES DADT(a) = -a\n$ERROR Y = a")
    package = Path(pkdsl.__file__).parent
    for end, facts in facts_of(model, Listing(model, [], 0), "torch").items():
        files = package.rglob(f"{end.replace('.', '/')}.py" if end else "portable/**/*.py")
        nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
        kinds = ast.Attribute, ast.Call, ast.Compare, ast.Subscript, ast.Name
        names = dict(zip(facts, facts, strict=True))
        assert {fact_of(node, names) for node in nodes if isinstance(node, kinds)} >= set(facts)


def test_a_model_gets_only_its_own_features(exported, target):
    timed, kinked = (exported(CASES[name][0], target) for name in ("a timer", "a kink"))
    assert hasattr(timed, "_fire_timer") and not hasattr(timed, "_through_crossings")
    assert hasattr(kinked, "_through_crossings") and not hasattr(kinked, "_fire_timer")


UNREAD = '''"""Notes."""
from dataclasses import dataclass, replace
@dataclass(kw_only=True)
class Box:
    used: int
    spare: int
    def __post_init__(self):
        self.twice = 2 * self.used
        self.idle = self.used + 1
    def moved(self):
        return replace(self, spare=self.spare + 1, used=self.twice)
RESULT = Box(spare=(1), used=3).moved().used
'''


def test_fields_that_nothing_reads_are_left_out():
    unread, less = unread_in(UNREAD), {}
    assert unread == {("Box", "spare"), ("Box", "idle")}
    exec(source := pruned(UNREAD, {}, unread), less)
    assert less["RESULT"] == 6 and "spare" not in source and "idle" not in source


@pytest.mark.parametrize(
    ("rates", "may_conserve"),
    [(("-a", "a - b/(1 + b)"), False), (("b - a", "a - b"), True), (("-a", "a*(1 - b)"), True)],
)
def test_only_a_plain_chain_is_taken_to_conserve_nothing(rates, may_conserve):
    text = "$COMPARTMENTS a, b\n$DES\nDADT(a) = {}\nDADT(b) = {}\n$ERROR Y = b".format(*rates)
    model = pkdsl.parse(text)
    facts = facts_of(model, Listing(model, [], 0), "torch")
    assert ("conserving.any()" not in facts.get("solving.steady", {})) == may_conserve
