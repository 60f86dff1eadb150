"""What each key of the code is called in the control stream.

A key that starts with `@` is NONMEM's own name. All others are spelled so that NM-TRAN accepts
them, and gives them no meaning of its own.
"""

import re
from collections.abc import Iterable
from itertools import count

from pkdsl.language.syntax.tree import Name

LONGEST = 20
"""Of a name in NONMEM 7."""

_WORDS = """
    ID L1 L2 DV MDV TIME DATE DAT1 DAT2 DAT3 DROP SKIP EVID AMT RATE SS II ADDL CMT PCMT CALL CONT
    THETA ETA EPS ERR OMEGA SIGMA A A_0 A_0FLG A_U DADT P E F G H HH GG Y T IR DA DP DT COM
    SC FO TSCALE XSCALE MTIME MPAST MNEXT MNOW MTDIFF I_SS ISSMOD DOSTIM DOSREC TSTATE ISFINL
    IDEF IREV EVTREC NVNT INDXS IRGG NETAS DATREC ICALL NEWIND NEWL2 CALLFL COMRES COMACT COMSAV
    GETETA SIMETA SIMEPS NWIND ETEXT IERPRD IERPRDU MSEC MFIRST NETEXT MODE RPTO RPTON PRDFL
    NSPOP MIXP MIXNUM MIXEST F_FLAG MDVRES YLO YUP CTLO CTUP PR_Y PR_CT NIREC NDREC LIREC NINDR
    INDR1 INDR2 IPROB NPROB IREP NREP OBJECT IERE IERC METH MITER DES_DER MXSTEP TEMPLT DV_LOQ
    PRED RES WRES NPRED NRES NWRES PREDI RESI WRESI CPRED CRES CWRES CPREDI CRESI CWRESI EPRED ERES
    EWRES ECWRES NPDE NPD OBJI IPRD IRS IWRS CIPRED CIRES CIWRES CIPREDI CIRESI CIWRESI ETAS
    LOG LOG10 EXP SQRT SIN COS TAN ASIN ACOS ATAN TANH ABS INT MIN MAX MOD PHI GAMLN DEXP DLOG DSQRT
    PLOG PLOG10 PSQRT PEXP PDZ PZR PNP PHE PNG PTAN PATAN PACOS PASIN
    IF THEN ELSE ELSEIF END ENDIF DO WHILE ENDDO EXIT RETURN WRITE PRINT OPEN CLOSE REWIND INCLUDE
    FILE FORMAT NOPRINT ONEHEADER NOHEADER APPEND NOAPPEND FIRSTONLY BY SEED OMITTED
    PK DES ERROR MIX MODEL TOL SIZES DPSIZE ISIZE
"""
_RESERVED = re.compile(
    "|".join(_WORDS.split())
    + r"|(S|F|R|D|ALAG|ETA?|XVID|MU_)\d+|[A-FPQ]\d{5,6}|M[CEGT]\d{4}|(FUNC|VECTR)[A-Z]{1,3}|.*_"
)


def own(name: str) -> Name:
    """A name of NONMEM's."""
    return Name(f"@{name}")


def is_own(key: str) -> bool:
    return key.startswith("@")


class Names:
    def __init__(self, keys: Iterable[str]) -> None:
        """The model's own `keys` have the first claim on their spellings."""
        self._stems = {key: key for key in keys if not is_own(key)}
        self._spellings: dict[str, str] = {}
        self._reserved = [_RESERVED]

    def fresh(self, stem: str) -> Name:
        key = f"{stem}#{len(self._stems)}"
        self._stems[key] = stem
        return Name(key)

    def copy_of(self, key: str, ending: str) -> Name:
        stem = self._stems.get(key, key.lstrip("@#"))
        return self.fresh(stem[: LONGEST - len(ending)] + ending)

    def reserve(self, pattern: str) -> None:
        self._reserved.append(re.compile(pattern))

    def call(self, key: str, spelling: str) -> None:
        """Give a key one of NONMEM's names."""
        self._spellings[key] = spelling

    def settle(self, keys: set[str]) -> dict[str, str]:
        """Choose the spellings of the keys in use. Returns those of the model's that differ."""
        taken, changed = set(self._spellings.values()), dict[str, str]()
        stems = {k: s for k, s in self._stems.items() if k in keys and k not in self._spellings}
        for key, stem in sorted(stems.items(), key=lambda pair: not self._is_legal(pair[1])):
            plain = re.sub("[^A-Z0-9_]", "", stem.upper()).lstrip("_0123456789") or "X"
            for number in count():
                ending = "X" if number == 1 and key == stem else f"_{number + 1}" * bool(number)
                spelling = plain[: LONGEST - len(ending)] + ending
                if self._is_legal(spelling) and spelling not in taken:
                    break
            taken.add(spelling)
            self._spellings[key] = spelling
            changed |= {key: spelling} if key == stem != spelling else {}
        return changed

    def _is_legal(self, name: str) -> bool:
        is_name = len(name) <= LONGEST and re.fullmatch(r"[A-Z][A-Z0-9_]*", name)
        return bool(is_name) and not any(pattern.fullmatch(name) for pattern in self._reserved)

    def spell(self, key: str) -> str:
        return self._spellings.get(key, key[1:]) if is_own(key) else self._spellings[key]
