"""A name for every key: from the stream's labels, else from its comments, else from its use."""

import re
from collections import Counter
from collections.abc import Iterable

from pkdsl.data.records.clock import DATE_ORDERS
from pkdsl.language.lowering.scope import BUILT_IN_NAMES, STANDARD_COLUMNS
from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import Assign, Comment, Name
from pkdsl.nonmem.stream.parameters import Parameter
from pkdsl.nonmem.translation.draft import CLASS, Draft, kind_of
from pkdsl.nonmem.translation.tables import OUR_OWN

_WORDS = "IF THEN ELSE ELSEIF END ENDIF AND OR NOT FIX FIXED BLOCK PER FROM NOBOLUS LOCF NOCB INF"
RESERVED = {*_WORDS.split(), "DROP", "SKIP", *STANDARD_COLUMNS, *BUILT_IN_NAMES}
_EVENT_ITEMS = {"AMT", "RATE", "EVID", "CMT", "ADDL", "II", "SS"}
_NUMBERING = re.compile(r"^\W*(?:(?:THETA|TH|ETA|OMEGA|OM|SIGMA|SIG|EPS)\W?)?\d+\b\W*", re.I)
_MARKED = {
    "ETA": re.compile(r"ETA|II?V|IOV|B[SO]V|PPV|ISV|WSV|OM", re.IGNORECASE),
    "EPS": re.compile(r"EPS|ERR|RUV|SIG|RES|PROP|ADD", re.IGNORECASE),
}
_TYPICAL = re.compile(r"^(TV|POP)_?(?=[A-Z])", re.IGNORECASE)
_MU = re.compile(r"MU_\w+")


class Names:
    """Maps keys to the names in the `.pkm` file, which ignores case as NONMEM does."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.names = {"Y": "Y", "CLOCK()": "T"}
        self.names |= {f"{name}()": name for name in ("LIKELIHOOD", "LOGLIKELIHOOD")}
        self.taken = set(RESERVED)
        self.aliases = _aliases(draft)
        self.merged: dict[str, str] = {}
        """Variables that only renamed a parameter or an amount, and whose name it now has."""
        self._name_columns_and_variables()
        for number, name in enumerate(draft.compartments, start=1):
            plain = _identifier(name.lower()) or f"comp{number}"
            self._choose(f"A({number})", [plain, f"{plain}_amount"])
        for parameter in draft.parameters:
            self._choose(parameter.key, self._wishes(parameter))
        if draft.classes:
            self.names[CLASS] = self._free(["SUBPOPULATION"])
            self.names |= {f"CLASS({k})": f'"pop{k}"' for k in range(1, draft.classes + 1)}
        self._merge()

    def __call__(self, key: str) -> str:
        if key in self.names:
            return self.names[key]
        kind, _, subscript = key[:-1].partition("(")
        return f"{kind}({self.names[subscript if kind == 'VARIANCE' else f'A({subscript})']})"

    def _name_columns_and_variables(self) -> None:
        draft = self.draft
        standard = {
            "ID",
            "TIME",
            "DV",
            "MDV",
            "DVID",
            *(_EVENT_ITEMS if draft.compartments else ()),
        }
        variables = [key for key in dataflow.targets(draft.statements) if not kind_of(key)]
        keys = [key for key in (*draft.data.columns, *variables) if key != "Y"]
        self.taken |= set(keys)
        for key in keys:
            is_column = key in draft.data.columns
            spelling = draft.data.spellings.get(key) or draft.spellings.get(key, key)
            self.names[key] = key if key in standard and is_column else spelling
            clashes = key in RESERVED or (is_column and key in (*OUR_OWN, *DATE_ORDERS))
            if clashes and not (is_column and key in standard - draft.derived.keys()):
                self.names[key] = self._free([f"{spelling}_"])
                message = f"{spelling} is renamed {self.names[key]}: pkdsl gives the name a meaning"
                draft.stream.note(draft.line_reading(key), message)

    def _free(self, wishes: list[str]) -> str:
        """The first of the wished names that is free, or else the last one with a number added."""
        numbered = (f"{wishes[-1]}_{number}" for number in range(2, len(self.taken) + 3))
        name = next(w for group in (wishes, numbered) for w in group if w.upper() not in self.taken)
        self.taken.add(name.upper())
        return name

    def _choose(self, key: str, wishes: list[str]) -> None:
        for wish in wishes:
            if self.aliases.get(wish.upper()) == key and wish.upper() not in RESERVED:
                self.names[key], self.merged[wish.upper()] = self.names[wish.upper()], key
                return
            if wish.upper() not in self.taken:
                break
        self.names[key] = self._free(wishes)

    def _wishes(self, parameter: Parameter) -> list[str]:
        key, kind = parameter.key, kind_of(parameter.key)
        numbered = key.replace("(", "").removesuffix(")")
        label, commented = _identifier(parameter.label), name_from_comment(parameter.comment)
        own = [
            self.names[alias]
            for alias, target in self.aliases.items()
            if target == key and not _MU.fullmatch(alias)
        ]
        user = self._user(key)
        if kind == "THETA":
            given = label or commented
            if given:
                bare = _TYPICAL.sub("", given)
                return [given, *own[:1], f"TV{bare}", f"THETA_{bare}"]
            return own[:1] or ([f"TV{user}", f"THETA_{user}"] if user else []) + [numbered]
        if not all(member.comment for member in self._block_of(parameter)):
            commented = ""  # it may be about the whole block
        if commented and not _MARKED[kind].search(commented):
            commented = f"{kind}_{commented}"
        wishes = [label, label and f"{kind}_{label}", commented, *own[:1]]
        return [*filter(None, wishes), *([f"{kind}_{user}"] if user else []), numbered]

    def _block_of(self, parameter: Parameter) -> list[Parameter]:
        blocks = (*self.draft.parameters.omegas, *self.draft.parameters.sigmas)
        return next(block.members for block in blocks if parameter in block.members)

    def _user(self, key: str) -> str:
        """The variable that a parameter belongs to, if it is the first of its kind there."""
        statements = [statement for statement, _ in dataflow.assignments(self.draft.statements)]
        sought = key
        for statement in statements:
            if sought not in tree.names(statement.value):
                continue
            if _MU.fullmatch(statement.target):
                sought = statement.target
                continue
            nodes = [n.key for n in tree.nodes(statement.value) if isinstance(n, Name)]
            first = next(node for node in nodes if kind_of(node) == kind_of(sought))
            if first != sought or kind_of(statement.target) or statement.target == "Y":
                return ""
            return _TYPICAL.sub("", self.names[statement.target])
        return ""

    def _merge(self) -> None:
        """Drop the statements that only rename, `MU_1 = THETA(1)` among them."""
        draft = self.draft
        merged = {k: key for k, key in self.aliases.items() if _MU.fullmatch(k)} | self.merged
        labelled = {parameter.key: parameter for parameter in draft.parameters}

        def drop(statement: Assign) -> Iterable[tree.Statement]:
            if statement.target not in merged:
                return [statement]
            parameter = labelled.get(merged[statement.target])
            if statement.comment and parameter and not parameter.remark:
                parameter.remark = statement.comment.strip()
                return []
            return [Comment(statement.comment)] if statement.comment else []

        code = {block: dataflow.edit(body, drop) for block, body in draft.code.items()}
        draft.code = dataflow.substituted(code, {k: Name(key) for k, key in merged.items()})


def _aliases(draft: Draft) -> dict[str, str]:
    """Variables whose one assignment is a bare parameter or amount, each with that key."""
    counts = Counter(statement.target for statement, _ in dataflow.assignments(draft.statements))
    return {
        statement.target: statement.value.key
        for statement in draft.statements
        if isinstance(statement, Assign)
        and isinstance(statement.value, Name)
        and kind_of(statement.value.key) in ("THETA", "ETA", "EPS", "A")
        and counts[statement.target] == 1
        and not kind_of(statement.target)
        and statement.target != "Y"
    }


def _identifier(text: str) -> str:
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:40]
    return name if name[:1].isalpha() else ""


def name_from_comment(comment: str) -> str:
    """`CL` from `2. CL (L/h)`, `LN_CL` from `[LN(CL)]`; nothing from a sentence or from `[P]`."""
    text = _NUMBERING.sub("", comment[:200].strip("; "), count=1).strip()
    text = re.sub(r"^\[[PFA]\]", "", text, flags=re.IGNORECASE).strip("[] ")
    if not re.fullmatch(r"IIV|BSV|IOV|BOV|LN|LOG", text.partition("(")[0].strip().upper()):
        text = re.split(r"\s\(|\s*\[", text)[0]
    text = re.split(r"[;:=,<]|\s-+\s|\s\s\s|\s\S*/", text)[0]
    name = _identifier(text)
    return "" if len(text.split()) > 3 or len(name) > 24 or _MU.fullmatch(name.upper()) else name
