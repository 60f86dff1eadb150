import numpy as np
import pytest

from pkdsl import DataError, ModelError

RANDOM = "Z = THETA(1) + ETA(1)"


@pytest.fixture
def rate_matrix(predpp, values):
    def rate_matrix(subroutines, assignments):
        code = "\n".join([RANDOM, *assignments.split()])
        translation = predpp(f"$SUBROUTINES {subroutines}\n$PK\n{code}")
        model = translation.model
        units = [{n: float(n == one) for n in model.compartments} for one in model.compartments]
        return np.array(
            [[values(translation, r, **unit)[0] for unit in units] for r in model.rates]
        )

    return rate_matrix


TWO = np.array([[-0.7, 0.25], [0.5, -0.25]])
THREE = np.array([[-0.8, 0.25, 0.02], [0.5, -0.25, 0], [0.1, 0, -0.02]])


def _oral(matrix):
    result = np.zeros((len(matrix) + 1,) * 2)
    result[1:, 1:], result[:2, 0] = matrix, (-3, 3)
    return result


def _exponents(matrix):
    pairs = zip(("ALPHA", "BETA", "GAMMA"), np.sort(np.linalg.eigvals(matrix)), strict=False)
    return " ".join(f"{name}={-float(value)!r}" for name, value in pairs)


def _ratio_of_coefficients():
    exponents, vectors = np.linalg.eig(TWO)
    fast, slow = (vectors[0] * np.linalg.inv(vectors)[:, 0])[np.argsort(exponents)]
    return float(fast / slow)


@pytest.mark.parametrize(
    ("subroutines", "assignments", "expected"),
    [
        ("ADVAN1", "K=0.2", [[-0.2]]),
        ("ADVAN=ADVAN2 TRANS=TRANS2", "CL=2 V=10 KA=3", _oral([[-0.2]])),
        ("ADVAN3", "K=0.2 K12=0.5 K21=0.25", TWO),
        ("ADVAN3,TRANS3", "CL=2 V=10 Q=5 VSS=30", TWO),
        ("ADVAN4 TRANS4", "CL=2 V2=10 Q=5 V3=20 KA=3", _oral(TWO)),
        ("ADVAN3 TRANS5", f"{_exponents(TWO)} AOB={_ratio_of_coefficients()}", TWO),
        ("ADVAN4 TRANS6", f"{_exponents(TWO)} K32=0.25 KA=3", _oral(TWO)),
        ("ADVAN11", "K=0.2 K12=0.5 K21=0.25 K13=0.1 K31=0.02", THREE),
        ("ADVAN12 TRANS4", "CL=2 V2=10 Q3=5 V3=20 Q4=1 V4=50 KA=3", _oral(THREE)),
        ("ADVAN11 TRANS6", f"{_exponents(THREE)} K21=0.25 K31=0.02", THREE),
        ("ADVAN12 TRANS6", f"{_exponents(THREE)} K32=0.25 K42=0.02 KA=3", _oral(THREE)),
        ("ADVAN7\n$MODEL NCOMP=2", "K13=0.2 K1T2=0.5 K21=0.25 K99=4", TWO),
        ("ADVAN5\n$MODEL COMP=(2) COMP=(1)", "K10=0.2 K12=0.5 K21=0.25", TWO),
        ("ADVAN10", "VM=6 KM=2", [[-2]]),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) else "",
)
def test_built_in_kinetics(rate_matrix, subroutines, assignments, expected):
    assert rate_matrix(subroutines, assignments) == pytest.approx(np.array(expected))


def test_default_compartments_and_scales(predpp, values):
    records = f"""
        $SUB ADVAN6 TOL=5
        $MODEL COMP=(CENTRAL) COMP (DEPOT INITIALOFF) COMP=("MY MET")
        $PK
        {RANDOM}
        SC = 2
        S3 = 10
        $DES
        DADT(DEPOT) = -A(DEPOT)
        DADT(1) = A(2) - A(1)
        DADT(3) = A(1)
    """
    data = "1,0,100,.,0,3\n1,1,.,5,0,3\n1,4,.,3,3,0\n"
    translation = predpp(records, columns="ID TIME AMT DV CMT PCMT", data=data)
    assert translation.model.compartments == ("central", "depot", "my_met")
    assert translation.data["CMT"].tolist() == [2, 1, 3]
    assert values(translation, central=8, my_met=70) == [7, 4, 7]


def test_without_a_rate_column_doses_are_boluses(predpp):
    translation = predpp(f"$SUB ADVAN1\n$PK\n{RANDOM}\nK = 1\nD1 = 2\nF1 = 0.5")
    assert translation.model.routes[0].duration is None
    assert any("D1 is left out" in note for note in translation.notes)


@pytest.mark.parametrize(
    ("first_line", "carry", "derived"),
    [
        ("", {"WT": "NOCB", "TIME": "NOCB", "AMT": "NOCB", "AGE": "NOCB"}, None),
        ("CALLFL=1", {"WT_FIRST": None, "AMT_FIRST": None}, [70, 70, 70]),
        ("(NEW TIME)", {"WT_FIRST": "NOCB", "TIME": "NOCB"}, [70, 70, 90]),
    ],
)
def test_which_record_pk_sees(predpp, first_line, carry, derived):
    code = f"{first_line}\n{RANDOM}\nK = WT*AGE + TIME\nF1 = AMT/100"
    data = "1,0,100,.,70,30\n1,0,.,5,80,30\n1,4,.,3,90,30\n"
    translation = predpp(f"$SUB ADVAN1\n$PK {code}", columns="ID TIME AMT DV WT AGE", data=data)
    assert {c.name: c.carry for c in translation.model.columns}.items() >= carry.items()
    assert derived is None or translation.data["WT_FIRST"].tolist() == derived


def test_with_extra_calls_a_dose_reads_its_own_record(predpp):
    records = f"$SUB ADVAN1\n$PK\nCALLFL=-2\n{RANDOM}\nK = 1\nALAG1 = 1\nF1 = AMT/100"
    assert [(c.name, c.carry) for c in predpp(records).model.columns] == [("AMT", None)]
    with pytest.raises(ModelError, match="run.ctl:11: error: .*DOSTIM"):
        predpp(records + "\nK = K + DOSTIM")


def test_the_output_compartment_collects_once_it_is_switched_on(predpp, values):
    records = f"$SUB ADVAN1\n$PK\n{RANDOM}\nK = 0.1\nF0 = 0.5\nS2 = 4"
    data = "1,0,100,.,1,1\n1,2,.,.,2,2\n1,6,.,3,0,-100\n1,7,.,.,3,0\n1,9,.,1,0,1\n"
    translation = predpp(records, columns="ID TIME AMT DV EVID CMT", data=data)
    assert translation.data["CMT"].tolist() == [1, 2, -2, 0, 1]
    assert values(translation, translation.model.rates[1], central=100) == [0, 0, 5, 0, 0]
    assert values(translation, central=1, output=8) == [1, 1, 2, 1, 1]


def test_a_model_event_time_is_a_condition_on_the_clock(predpp, values):
    records = f"$SUB ADVAN1\n$PK\n{RANDOM}\nMTIME(1) = 2\nK = 0.1 + MPAST(1)"
    translation = predpp(records)
    rates = values(translation, translation.model.rates[0], central=1, T=np.array([1, 2, 3]))
    assert rates == pytest.approx([-0.1, -0.1, -1.1])


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ("$SUB ADVAN2 TRANS2\n$PK CL = 1", r":4: .*\$PK does not assign KA"),
        ("$SUB ADVAN1 TRANS4", ":4: .*ADVAN1 with TRANS4"),
        ("$SUB ADVAN16", ":4: .*ADVAN16"),
        ("$SUB ADVAN1 OTHER=mine.f90", ":4: .*OTHER=MINE.F90"),
        ("$SUB ADVAN6", r":4: .*needs \$MODEL"),
        ("$SUB ADVAN9\n$MODEL COMP=(C,EQUILIBRIUM)", ":5: .*EQUILIBRIUM"),
        ("$SUB ADVAN1\n$PK K = A(1)\nCALLFL = 1", r":5: .*A\(1\) in \$PK"),
        ("$SUB ADVAN1\n$PK K = 1\nA_0(4) = 1", r":6: .*A_0\(4\) names no compartment"),
        ("$SUB ADVAN1\n$PK K = 1\nMTIME(1) = TIME", r":6: .*MTIME\(1\) that changes"),
        ("$SUB ADVAN5\n$MODEL NCOMP=11\n$PK K111 = 1", ":6: .*K111 is ambiguous"),
    ],
)
def test_refusals(predpp, records, cause):
    with pytest.raises(ModelError, match=cause):
        predpp(records)


def test_an_unknown_compartment_names_its_row(predpp):
    with pytest.raises(DataError, match="d.csv:2: error: CMT names no compartment"):
        predpp("$SUB ADVAN1\n$PK K = 1", columns="ID TIME CMT DV", data="1,0,1,1\n1,1,5,1\n")
