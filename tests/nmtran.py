"""NM-TRAN's rules for a control stream, from its help files, checked on the text alone.

The importer accepts more than NM-TRAN does, so a round trip cannot show these.
"""

import re

CODE = ("PK", "DES", "ERROR", "PRED", "MIX")
FUNCTIONS = "EXP|LOG|LOG10|SQRT|SIN|COS|ATAN|ABS|INT|MOD|MIN|MAX|PHI|GAMLN|PEXP|PLOG|PLOG10|PNP"
NAME = r"(?<![\w.])[A-Z]\w*(?:\(\d+(?:,\d+)?\))?"
GIVEN = {
    "PK": "THETA|ETA|OMEGA|SIGMA|MIXNUM",
    "DES": "THETA|A|T",
    "ERROR": "NEWIND|THETA|ETA|EPS|OMEGA|SIGMA|A|MIXNUM|MIXEST",
    "PRED": "NEWIND|THETA|ETA|EPS|OMEGA|SIGMA|MIXNUM|MIXEST",
    "MIX": "THETA",
}


def records(text):
    code = re.sub(r"&\n", "", re.sub(r";.*", "", text))
    return [part.split(None, 1) for part in re.split(r"^\$", code, flags=re.MULTILINE)[1:]]


def names(text):
    plain = re.sub(rf"\b({FUNCTIONS})\(", "(", re.sub(r"\.[A-Z]+\.", " ", text))
    return set(re.findall(NAME, plain))


def check(text):
    assert text.isascii()
    assert max(map(len, text.split("\n"))) <= 160
    assert not re.search(r";.*&$", text, re.MULTILINE)
    found = [(record[0], "".join(record[1:])) for record in records(text)]
    items = dict(found)["INPUT"].split()
    assert len(set(items)) == len(items)
    assert all(re.fullmatch(r"[A-Z]\w{0,19}", item) for item in items)
    of_pk, elsewhere, random = set(), set(items), set()
    for record, body in (pair for pair in found if pair[0] in CODE):
        known = set(items) | (set() if record == "MIX" else of_pk)
        assigned = _check_code(record, body, known, random)
        assert not assigned & elsewhere, f"{assigned & elsewhere} assigned again in ${record}"
        elsewhere |= assigned
        of_pk |= assigned if record == "PK" else set()


def _check_code(record, body, known, random):
    assigned, depth, is_nested, in_block, in_branch = set(), 0, False, set(), []
    for line in filter(None, map(str.strip, body.split("\n"))):
        head, test, rest = re.fullmatch(
            r"(?:(IF|ELSEIF) \((.*)\) (?=THEN$|\S+ = ))?(.*)", line
        ).groups()
        target, _, value = rest.partition(" = ")
        for name in names(f"{test or ''} {value}"):
            assert name in known | assigned or re.fullmatch(GIVEN[record], name.split("(")[0]), line
        assert not re.search(r"\.[A-Z]+\.|[<>=]", value), line
        assert not re.search(r"[-+*/] ?[-+]", re.sub(r"E[-+]\d", "", value)), line
        if test:
            assert not re.search(r"\.NOT\.|\([^()]*\.[A-Z]+\.", test), line
            is_nested |= depth > 0
        if value:
            assert re.fullmatch(r"[A-Z]\w{0,19}(\(\d+\))?", target), line
            assigned.add(target)
            if any(re.match(r"(ETA|EPS|A)\(", name) or name in random for name in names(value)):
                assert not (test and target.startswith("MU_")), line
                assert not re.search(r"\b(MIN|MAX|MOD)\([^()]*ETA\(", value), line
                random.add(target)
            assert not (target.startswith("MU_") and (depth or record not in ("PK", "PRED"))), line
            assert not (depth and target in random and target in in_branch), line
            in_block |= {target} if depth else set()
            in_branch.append(target)
        else:
            depth += (head == "IF") - (rest == "ENDIF")
            assert rest in ("THEN", "ELSE", "ENDIF"), line
            in_branch = []
        if not depth:
            assert not (is_nested and in_block & random), f"{in_block & random} in a nested IF"
            is_nested, in_block = False, set()
    return assigned
