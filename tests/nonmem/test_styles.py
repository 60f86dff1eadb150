"""Control streams in many styles, each against a calculation in NumPy and SciPy alone."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import pkdsl
from pkdsl.nonmem import translate

LOG_2PI = np.log(2 * np.pi)
TIMES = np.array([1.0, 2.0, 4.0])
DV = np.array([[3.1, 4.4, 7.2], [1.2, 1.1, 2.3], [2.6, 4.9, 8.1], [0.4, 1.9, 1.6]])
LINES = "".join(
    f"{i + 1},{time},{DV[i, j]},{i % 2}\n" for i in range(4) for j, time in enumerate(TIMES)
)
HEAD = "$PROB\n$INPUT ID TIME DV SEX\n$DATA d.csv\n"


def normal(y, mean, covariance):
    """-2 log density, without the constant that NONMEM leaves out."""
    return -2 * stats.multivariate_normal.logpdf(y, mean, covariance) - len(y) * LOG_2PI


def line(y, slope, omega, sigma):
    return normal(y, slope * TIMES, omega + sigma * np.eye(3))


def laplace(deviance, omega):
    def joint(eta):
        return deviance(eta) + eta**2 / omega

    mode, h = optimize.minimize_scalar(joint, (-0.1, 0.1), tol=1e-10).x, 1e-3
    curvature = (joint(mode + h) - 2 * joint(mode) + joint(mode - h)) / h**2
    return joint(mode) + np.log(omega * curvature / 2)


def integrated(deviance, omega):
    def density(eta):
        return np.exp(-deviance(eta) / 2) * stats.norm.pdf(eta, 0, omega**0.5)

    return -2 * np.log(integrate.quad(density, -6 * omega**0.5, 6 * omega**0.5, epsabs=0)[0])


def test_a_mixture_with_a_covariate_and_a_branch_for_each_class(write):
    stream = """
        $CONTR DATA=(SEX)
        $PRED
        IF (MIXNUM.EQ.1) SLOPE = THETA(1)
        IF (MIXNUM.EQ.2) SLOPE = THETA(2)
        BEST = MIXEST
        IF (MIXNUM.EQ.1) Y = SLOPE*TIME + ETA(1) + EPS(1)
        IF (MIXNUM.EQ.2) Y = SLOPE*TIME + ETA(1) + 2*EPS(1)
        $MIX
        SLOPE = THETA(3) + SEX
        P(1) = 1/(1 + EXP(SLOPE))
        P(2) = 1 - P(1)
        NSPOP = 2
        $THETA 2 0.5 -0.3
        $OMEGA 0.4
        $SIGMA 0.2
        $EST METHOD=ITS NITER=0
        $TABLE ID BEST
    """
    fit = pkdsl.fit(write(HEAD + stream, LINES))
    shares = 1 / (1 + np.exp(-0.3 + np.arange(4) % 2))
    densities = np.exp([[-line(y, 2, 0.4, 0.2) / 2, -line(y, 0.5, 0.4, 0.8) / 2] for y in DV])
    weighted = densities * np.column_stack([shares, 1 - shares])
    assert fit.ofv == pytest.approx(-2 * np.log(weighted.sum(axis=1)).sum(), abs=1e-6)
    assert fit.table["BEST"][::3].tolist() == list(weighted.argmax(axis=1) + 1)
    assert not fit.model.kept


PRIORS = {
    "appended": """
        $PRIOR NWPRI NTHETA=1 NETA=1 NEPS=1 NTHP=1 NETP=1 NEPP=1 PLEV=0.999
        $THETA 1 (1.5 FIX) (6 FIX) (3 FIX)
        $OMEGA 0.4
        $OMEGA 0.09 FIX
        $OMEGA 0.7 FIX
        $SIGMA 0.2
        $SIGMA 0.5 FIX
    """,
    "named": """
        $THETA 1
        $OMEGA 0.4
        $SIGMA 0.2
        $PRIOR NWPRI (ESTIMATION)
        $SIGMAPD 3 FIX
        $SIGMAP 0.5 FIX
        $THETAP 1.5 FIX
        $THETAPV BLOCK(1) 0.09 FIX
        $OMEGAP 0.7 FIX
        $OMEGAPD 6 FIX
    """,
}
LINE = HEAD + "$PRED\nY = THETA(1)*TIME + ETA(1) + EPS(1)\n"


@pytest.mark.parametrize("form", PRIORS)
def test_priors_with_nonmems_constants(write, form):
    def penalised(x):
        slope, omega, sigma = x[0], *np.exp(x[1:])
        prior = (slope - 1.5) ** 2 / 0.09 + 6 * (0.7 / omega + x[1]) + 3 * (0.5 / sigma + x[2])
        return sum(line(y, slope, omega, sigma) for y in DV) + prior

    best = optimize.minimize(penalised, [1, 0, 0])
    fit = pkdsl.fit(write(LINE + PRIORS[form] + "$EST METHOD=0 INTER", LINES))
    assert fit.ofv_with_prior == pytest.approx(best.fun, abs=1e-3)
    assert not translate(write(LINE + PRIORS[form] + "$EST NOPRIOR=1", LINES)).model.priors


@pytest.mark.parametrize(("method", "degrees"), [("NUTS", 6), ("BAYES", 8)])
def test_both_samplers_keep_a_priors_scale_matrix(write, method, degrees):
    path = write(LINE + PRIORS["named"] + f"$EST METHOD={method}", LINES)
    assert translate(path).model.priors[1].arguments == pytest.approx((degrees, 4.2 / degrees))


def test_bayes_gives_the_conjugate_posterior(write):
    pytest.importorskip("nutpie")
    records = """
        include nonmem_reserved_general
        MUFIRSTREC = 1
        $THETA 1
        $OMEGA 0.4 FIX
        $SIGMA 2 FIX
        $PRIOR NWPRI
        $THETAP 2 FIX
        $THETAPV 0.04 FIX
        $EST METHOD=SAEM NOPRIOR=1 NBURN=50
        $EST METHOD=BAYES NOPRIOR=0 NITER=9000
    """
    weights = np.linalg.solve(0.4 + 2 * np.eye(3), TIMES)
    precision = 25 + 4 * weights @ TIMES
    fit = pkdsl.fit(write(LINE + records, LINES), threads=1)
    found = fit.parameters.iloc[0]
    assert found["estimate"] == pytest.approx((50 + (DV @ weights).sum()) / precision, abs=0.015)
    assert found["se"] == pytest.approx(precision**-0.5, rel=0.08)


@pytest.mark.parametrize("replicates", [(1, 2, 1, 1, 2), (1, 1, 2, 1, 2)])
def test_l2_with_a_value_that_returns_and_same_blocks(write, replicates):
    stream = """
        $PROB
        $INPUT ID TIME AMT DV L2 REP
        $DATA d.csv
        $SUB ADVAN1
        $PK K = THETA(1)
        $ERROR
        OWN = EPS(2)
        IF (REP.EQ.2) OWN = EPS(3)
        Y = F*(1 + EPS(1)) + OWN + ETA(1)
        $THETA 0.2
        $OMEGA 0.3
        $SIGMA 0.04
        $SIGMA BLOCK(1) 0.5
        $SIGMA BLOCK(1) SAME
        $EST METHOD=COND MAXEVAL=0
    """
    times, y, samples = np.array([1, 1.5, 2, 5, 5]), [8.9, 7.5, 6.1, 3.2, 4.4], [1, 1, 2, 3, 3]
    rows = zip(times, y, (7, 7, 8, 7, 7), replicates, strict=True)
    data = "1,0,10,.,.,.\n" + "".join(f"1,{t},.,{dv},{l2},{rep}\n" for t, dv, l2, rep in rows)
    f = 10 * np.exp(-0.2 * times)
    shared = 0.04 * np.outer(f, f) + 0.5 * np.equal.outer(replicates, replicates)
    expected = normal(y, f, 0.3 + shared * np.equal.outer(samples, samples))
    assert pkdsl.fit(write(stream, data)).ofv == pytest.approx(expected, abs=1e-6)


def test_correlated_residuals_evaluated_by_importance_sampling(write):
    stream = """
        $PRED
        IF (NEWIND.LT.2) THEN
          LAST = 0
          BEFORE = 0
        ENDIF
        MU_1 = THETA(1)
        IPRED = EXP(MU_1 + ETA(1))*TIME
        Y = IPRED + LAST*THETA(2)**(TIME - BEFORE) + EPS(1)
        LAST = DV - IPRED
        BEFORE = TIME
        $THETA 0.1 0.6
        $OMEGA 0.3
        $SIGMA 0.25
        $EST METHOD=IMPMAP EONLY=1 ISAMPLE=3000 NITER=5
    """

    def deviance(y, eta):
        residuals = y - np.exp(0.1 + eta) * TIMES
        residuals[1:] -= residuals[:-1] * 0.6 ** np.diff(TIMES)
        return (residuals**2 / 0.25 + np.log(0.25)).sum()

    expected = sum(integrated(lambda eta, y=y: deviance(y, eta), 0.3) for y in DV)
    assert pkdsl.fit(write(HEAD + stream, LINES)).ofv == pytest.approx(expected, abs=0.05)


def test_a_running_peak_drives_a_binary_endpoint(write):
    stream = """
        $PROB
        $INPUT ID TIME AMT DV TYPE
        $DATA d.csv
        $SUBROUTINE ADVAN2 TRANS1
        $PK
        IF (NEWIND.NE.2) CMAX = 0
        K = THETA(1)*EXP(ETA(1))
        KA = 1.1
        $ERROR (ONLY OBSERVATIONS)
        IF (F.GT.CMAX) CMAX = F
        PR = 1/(1 + EXP(2 - THETA(2)*CMAX))
        IF (TYPE.EQ.1) W = SQRT(SIGMA(1,1))
        IF (TYPE.EQ.1) Y = F + EPS(1)
        IF (TYPE.EQ.2) THEN
          F_FLAG = 1
          Y = PR**DV*(1 - PR)**(1 - DV)
        ENDIF
        IF (W.EQ.0) W = 1
        IWRES = (DV - F)/W
        $THETA 0.25 0.4
        $OMEGA 0.2
        $SIGMA 0.3
        $EST METH=1 LAPL INTER MAX=0
    """
    data = "1,0,10,.,.\n1,1,.,5.5,1\n1,2,.,6.9,1\n1,2.1,0.001,.,.\n1,8,.,1,2\n1,9,.,1.9,1\n"

    def deviance(eta):
        k, t = 0.25 * np.exp(eta), np.array([1, 2, 8, 9])
        since = np.maximum(t - 2.1, 0)
        f = sum(a * (np.exp(-k * s) - np.exp(-1.1 * s)) for a, s in ((10, t), (0.001, since)))
        f *= 1.1 / (1.1 - k)
        binary = 2 * np.log1p(np.exp(2 - 0.4 * f[:3].max()))
        return binary + ((f[[0, 1, 3]] - [5.5, 6.9, 1.9]) ** 2 / 0.3 + np.log(0.3)).sum()

    assert pkdsl.fit(write(stream, data)).ofv == pytest.approx(laplace(deviance, 0.2), abs=1e-4)


def test_a_dose_follows_the_amount_with_negative_clock_times(write):
    stream = """
        $PROB
        $INPUT ID TIME AMT DV
        $DATA d.csv RECORDS=ID
        $SUB ADVAN1 TRANS2
        $PK
        CL = THETA(1)*EXP(ETA(1))
        V = 5
        F1 = 1/(1 + THETA(2)*A(1))
        S1 = V
        $ERROR Y = F*EXP(EPS(1))
        $THETA 1 0.03
        $OMEGA 0.1
        $SIGMA 0.05
        $EST METHOD=1 LAPLACE INTER MAXEVAL=0
    """
    data = "1,-1:30,50,.\n1,-0:30,.,8.8\n1,1:00,50,.\n1,3:15,.,7.1\n2,0:00,50,.\n2,1:00,.,9\n"

    def deviance(eta):
        k = np.exp(eta) / 5
        first = 50 * np.exp(-k)
        f = np.array([first, (first * np.exp(-1.5 * k) + 50 / (1 + 0.03 * first))]) / 5
        f[1] *= np.exp(-2.25 * k)
        return ((f - [8.8, 7.1]) ** 2 / (0.05 * f**2) + np.log(0.05 * f**2)).sum()

    assert pkdsl.fit(write(stream, data)).ofv == pytest.approx(laplace(deviance, 0.1), abs=1e-4)


def test_truncated_rows_and_inverse_functions(write):
    stream = """
        $PRED
        BASE = THETA(1)*ATAN(TIME + ETA(1)) + ASIN(TIME/5) + ACOS(-TIME/5)/4
        NOISY = BASE*EXP(EPS(1))
        IF (SEX.EQ.1) YLO = 0.3
        IF (TIME.GT.3) YUP = 9
        Y = NOISY + EPS(2)
        $THETA 2
        $OMEGA 0.2
        $SIGMA 0.3 0.4
        $EST METHOD=COND LAPLACIAN INTERACTION MAXEVAL=0
    """

    def deviance(i, eta):
        f = 2 * np.arctan(TIMES + eta) + np.arcsin(TIMES / 5) + np.arccos(-TIMES / 5) / 4
        sd = np.sqrt(0.3 * f**2 + 0.4)
        ends = (np.array([[0.3 if i % 2 else -np.inf] * 3, [np.inf, np.inf, 9]]) - f) / sd
        return -2 * stats.truncnorm.logpdf(DV[i], *ends, f, sd).sum() - 3 * LOG_2PI

    expected = sum(laplace(lambda eta, i=i: deviance(i, eta), 0.2) for i in range(4))
    assert pkdsl.fit(write(HEAD + stream, LINES)).ofv == pytest.approx(expected, abs=1e-4)


def test_interval_censoring_with_rows_that_assign_no_y(write):
    stream = """
        $SIZES LIM6=500
        $PROB
        $INPUT ID TIME DV EVID
        $DATA d.csv
        $SUB ADVAN6 TOL=6
        $MODEL COMP=HAZ
        $PK RISK = THETA(1)*EXP(ETA(1))
        $DES DADT(1) = RISK*(1 + T)
        $ERROR
        IF (NEWIND.LE.1) SEEN = 1
        IF (DV.EQ.2) THEN
          SEEN = EXP(-A(1))
        ELSE
          SEEN = SEEN
        ENDIF
        IF (DV.EQ.1) Y = SEEN - EXP(-A(1))
        IF (DV.EQ.0) Y = EXP(-A(1))
        $THETA (0, 0.02)
        $OMEGA 0 FIX
        $ANNEAL 1:0.3
        $EST METHOD=CHAIN NSAMPLE=5 ISAMPLE=1 FILE=starts.chn
        $EST METHOD=1 LAPLACE LIKE NOABORT
    """
    visits = {1: [(2, 2), (3, 1)], 2: [(1, 2), (4, 2), (6, 1)], 3: [(5, 0)]}
    data = "".join(
        f"{i},0,0,2\n" + "".join(f"{i},{t},{dv},0\n" for t, dv in own) for i, own in visits.items()
    )

    def deviance(risk):
        s = np.exp(-risk * (np.arange(7) + np.arange(7) ** 2 / 2))
        return -2 * np.log((s[2] - s[3]) * (s[4] - s[6]) * s[5])

    best = optimize.minimize_scalar(deviance, bounds=(1e-3, 1), method="bounded")
    path = write(stream, data)
    assert pkdsl.fit(path).ofv == pytest.approx(best.fun, abs=1e-4)
    without_y, unused = translate(path).notes
    assert "no Y on 3 of the observations" in without_y
    assert all(word in unused for word in ("$SIZES", "$ANNEAL", "CHAIN", "NOABORT", "TOL=6"))


def test_one_method_estimates_and_another_evaluates(write):
    stream = """
        $PRED Y = THETA(1)*EXP(ETA(1))*TIME + EPS(1)
        $THETA (0, 1)
        $OMEGA 0.3
        $SIGMA 4 FIX
        $EST METHOD=0
        {}
        $COV
    """
    alone = pkdsl.fit(write(HEAD + stream.format(""), LINES))
    both = pkdsl.fit(write(HEAD + stream.format("$EST METHOD=IMP EONLY=1"), LINES))
    slope, omega, _ = both.parameters["estimate"]

    def deviance(y, eta):
        return ((y - slope * np.exp(eta) * TIMES) ** 2 / 4 + np.log(4)).sum()

    expected = sum(integrated(lambda eta, y=y: deviance(y, eta), omega) for y in DV)
    assert both.ofv == pytest.approx(expected, abs=0.05) and abs(alone.ofv - expected) > 0.1
    assert "METHOD = FO, IMP" in both.model.text
    compared = ["estimate", "se"]
    assert both.converged and both.parameters[compared].equals(alone.parameters[compared])


TWO_ETAS = HEAD + (
    "$PRED Y = (THETA(1) + ETA(2))*TIME + THETA(2) + ETA(1) + EPS(1)\n$THETA (0, 1) (0.5 FIX)\n"
    "$OMEGA BLOCK(2) 0.1 0.201 0.4\n$SIGMA 0.2\n$EST METHOD=1 MAXEVAL=0\n"
)
EXT = """TABLE NO.     1: Stochastic Approximation: Problem=1 Subproblem=0
 ITERATION    THETA1  THETA2  SIGMA(1,1)  OMEGA(1,1)  OMEGA(2,1)  OMEGA(2,2)  SAEMOBJ
  -1000000000 9.0E+00 5.0E-01 9.0E+00 9.0E+00 1.0E+00 9.0E+00 5.5
TABLE NO.     2: First Order Conditional Estimation: Problem=1 Subproblem=0
 ITERATION    THETA1  THETA2  SIGMA(1,1)  OMEGA(1,1)  OMEGA(2,1)  OMEGA(2,2)  OBJ
            0 1.0E+00 5.0E-01 2.0E-01 1.0E-01 2.0E-01 4.0E-01 99.1
  -1000000000 1.2E+00 5.0E-01 1.5E-01 3.0E-01 -1.0E-01 6.0E-01 10.3
  -1000000001 1.0E-01 1.0E+10 1.0E-01 1.0E-01 1.0E-01 1.0E-01 0.0
"""


def two_etas(slope, omega, sigma):
    design = np.column_stack([np.ones(3), TIMES])
    covariance = design @ omega @ design.T + sigma * np.eye(3)
    return sum(normal(y, 0.5 + slope * TIMES, covariance) for y in DV)


def test_a_block_that_rounding_broke_is_repaired(write):
    omega = np.array([[0.1, 0.201], [0.201, 0.4]])
    omega -= 1.1 * np.linalg.eigvalsh(omega)[0] * np.eye(2)
    path = write(TWO_ETAS, LINES)
    assert "is added to its diagonal" in translate(path).notes[0]
    assert pkdsl.fit(path).ofv == pytest.approx(two_etas(1, omega, 0.2), abs=1e-3)


def test_an_import_starts_from_the_runs_estimates(write, tmp_path):
    (tmp_path / "run.ext").write_text(EXT)
    path = write(TWO_ETAS, LINES)
    model = pkdsl.import_nonmem(path, out=tmp_path / "run", estimates=tmp_path / "run.ext")
    expected = two_etas(1.2, np.array([[0.3, -0.1], [-0.1, 0.6]]), 0.15)
    assert pkdsl.fit(model.parent).ofv == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (EXT.replace("1.2E+00 5.0E-01", "1.2E+00 7.0E-01"), "run.ext:7: .*fixed at 0.5"),
        (EXT.replace("THETA2 ", "").replace(" 5.0E-01", ""), "it has 1 thetas"),
        (EXT[: EXT.rindex("  -1000000000")], "no final estimates"),
        (EXT.replace("10.3", ""), "expected 8 numbers"),
        (LINES, "no .ext file"),
    ],
    ids=["another run", "another model", "unfinished", "cut short", "another file"],
)
def test_estimates_that_are_not_the_streams_are_refused(write, tmp_path, text, cause):
    (tmp_path / "run.ext").write_text(text)
    with pytest.raises(pkdsl.DataError, match=cause):
        translate(write(TWO_ETAS, LINES), estimates=tmp_path / "run.ext")


def test_a_refusal_lists_all_that_blocks_the_stream(write):
    stream = """
        $PROB
        $INPUT ID TIME DV CONT
        $DATA d.csv CHECKOUT
        $LEVEL SITE=(2[1])
        $PRED
        " X = 2
        CALL MINE(X)
        Y = FUNCA(TIME) + BESSEL(TIME) + ETA(1) + EPS(1)
        $OMEGA 1
        $SIGMA 1
        $EST METHOD=HYBRID
    """
    with pytest.raises(pkdsl.ModelError) as refusal:
        translate(write(stream, LINES))
    named = ("CONT", "CHECKOUT", "$LEVEL", "verbatim", "CALL", "FUNCA", "BESSEL", "HYBRID")
    causes = [line for line in str(refusal.value).splitlines() if ": error: " in line]
    assert len(causes) == len(named)
    assert all(any(name in cause for cause in causes) for name in named)


ITEMS = """
    $ABBR DECLARE INTEGER FIRST
    $PRED
    {}
    Y = THETA(FIRST) + THETA(FIRST + 1)*TIME + ETA(1) + EPS(1)
    $THETA 1 0.5 0.2 1.5
    $OMEGA 0.4
    $SIGMA 0.2
    $EST METHOD=1 MAXEVAL=0
"""


@pytest.mark.parametrize("first", ["FIRST = 1\nIF (SEX.EQ.1) FIRST = 3", "FIRST = 1.2 + 2.5*SEX"])
def test_thetas_chosen_by_an_integer_variable(write, first):
    fit = pkdsl.fit(write(HEAD + ITEMS.format(first), LINES))
    lines = [(1, 0.5), (0.2, 1.5)] * 2
    expected = sum(line(y - a, b, 0.4, 0.2) for y, (a, b) in zip(DV, lines, strict=True))
    assert fit.ofv == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("FIRST = 3 + SEX", r"THETA\(5\) at .*d.csv:4"),
        ("FIRST = 1 + ETA(1)", "the data do not settle"),
    ],
)
def test_a_subscript_that_names_no_theta_is_an_error(write, first, cause):
    with pytest.raises(pkdsl.ModelError, match=cause):
        translate(write(HEAD + ITEMS.format(first), LINES))


def test_onlysim_in_two_words(write):
    stream = "$PRED\nY = THETA(1) + ETA(1) + EPS(1)\n$THETA 1\n$OMEGA 1\n$SIGMA 1\n$SIM (NEW 1) "
    assert translate(write(HEAD + stream + "ONLY SIM", LINES)).model.settings.simulation
