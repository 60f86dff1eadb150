"""The three engines give the same predictions and the same derivatives."""

from importlib.resources import files
from itertools import product

import numpy as np
import pytest
from generated import histories, models
from hard_models import CASES, TWICE, trained
from hypothesis import given, settings
from numpy.testing import assert_allclose
from solving import Solved, assert_near, columns, dose, parsed, samples

import pkdsl
from pkdsl.data import read_study
from pkdsl.engines.contract import Job, open_engine
from pkdsl.engines.failures import BAD_LAG, NOT_FINITE, TOO_MANY_STEPS
from pkdsl.model.parameters import named_parameters, parameter_symbols, parameter_vector
from pkdsl.model.stages.program import MEAN, VARIANCE

OF_PEAK, OF_NORM = 1e-6, 1e-5
GENERATED = ("scipy", "torch")
LIBRARY = files("pkdsl.models")
NAMES = sorted(path.name for path in LIBRARY.iterdir() if (path / "model.pkm").is_file())
STIFF = "tmdd_full"
CONSERVING = "a total conserved in other units"


def solve(engine, model, study, subjects, order, tolerance=1e-8):
    """With etas that differ, by every parameter and weight."""
    outputs = [MEAN, VARIANCE] if model.sigmas else [MEAN]
    job = Job(model, study, outputs, study.observed, tolerance, derivatives=True)
    solver, parameters = open_engine(engine, job), parameter_vector(model)
    weights = range(len(parameter_symbols(model)), len(parameters))
    directions = np.array([*range(len(named_parameters(model))), *weights], np.int64)
    etas = 0.05 * np.cos(np.add.outer(subjects, np.arange(job.etas.size)) + 1)
    jets = solver.require(
        solver.solve(subjects, parameters, etas, order, directions), subjects
    ).jets
    return jets[..., : 1 + job.etas.size + len(directions)]


def assert_agree(engine, model, data, subjects=(0,), order=2):
    study, subjects = read_study(data, model), np.array(subjects)
    expected = solve("native", model, study, subjects, order, 1e-10)
    found = solve(engine, model, study, subjects, order)
    for own, native in zip(found.swapaxes(0, 1), expected.swapaxes(0, 1), strict=True):
        assert abs(own - native)[:, 0, 0].max() <= OF_PEAK * abs(native[:, 0, 0]).max()
        for part in np.s_[:, 0, 1:], np.s_[:, 1:, 1:]:
            error = np.linalg.norm(own[part] - native[part])
            assert error <= OF_NORM * np.linalg.norm(native[part])


@pytest.mark.parametrize(
    ("name", "engine"), [pair for pair in product(NAMES, GENERATED) if pair != (STIFF, "torch")]
)
def test_on_the_library(name, engine):
    model, data = pkdsl.load(LIBRARY / name / "model.pkm"), LIBRARY / name / "data.csv"
    model = parsed(trained(model.text, scale=100)) if model.networks else model
    assert_agree(engine, model, data, subjects=(1,), order=1)


@pytest.mark.parametrize("engine", GENERATED)
@pytest.mark.parametrize("name", [name for name in CASES if name != CONSERVING])
def test_to_second_order_on_every_feature(name, engine):
    text, records = CASES[name]
    assert_agree(engine, parsed(text), columns(records))


@pytest.mark.parametrize("engine", GENERATED)
def test_a_conserved_total_against_a_long_run(engine):
    text, (_, *sampled) = CASES[CONSERVING]
    expected = Solved(text, [dose(-960, ADDL=60, II=16), *sampled]).jets(2)
    assert_near(Solved(*CASES[CONSERVING], engine, 1e-8).jets(2), expected, 1e-7)


@pytest.mark.parametrize("engine", GENERATED)
def test_rounding_in_a_dadt_does_not_stall_the_solver(engine):
    text = "$COMPARTMENTS a\n$DES DADT(a) = 100*(1 - EXP(a/100))\n$ERROR Y = a"
    found = Solved(text, [dose(0), *samples(1, 60)], engine, 1e-8)()
    assert_allclose(found, [-100 * np.log(1 - (1 - 1 / np.e) / np.e), 0], atol=1e-6)


@settings(max_examples=4)
@given(models(), histories())
def test_on_generated_models_and_histories(text, records):
    for engine in GENERATED:
        assert_agree(engine, parsed(text), columns(records), order=1)


@pytest.mark.parametrize("engine", GENERATED)
def test_subjects_with_different_plans_share_a_batch(engine):
    histories = (
        TWICE,
        [dose(0, SS=1, II=8), *samples(3)],
        samples(1),
        [dose(2, RATE=9), *samples(7)],
    )
    records = [row | {"ID": k} for k, history in enumerate(histories) for row in history]
    for name in "a term with its own timer", "a timer":
        assert_agree(engine, parsed(CASES[name][0]), columns(records), (3, 0, 1, 2, 0), order=1)


DECAY = """
$COMPARTMENTS a
$THETA K = 0.5
$OMEGA ETA = 1
$DOSE a LAG = 1 + ETA
$DES DADT(a) = -K*a*LOG(EXP(1) - ETA)
$ERROR Y = a
"""


@pytest.mark.parametrize("engine", GENERATED)
@pytest.mark.parametrize("amount", [1e-12, 1e12])
def test_the_error_follows_the_tolerance_in_any_units(engine, amount):
    times = np.array([1.5, 9, 33])
    solved = Solved(DECAY, [dose(0, amount), *samples(*times)], engine, tolerance=1e-6)
    assert_allclose(solved(), amount * np.exp(-0.5 * (times - 1)), rtol=3e-6)


@pytest.mark.parametrize("engine", GENERATED)
def test_a_task_that_fails_leaves_the_others_alone(engine):
    solved = Solved(DECAY, [dose(0), *samples(9)], engine)
    etas = np.array([[-2.0], [0], [3], [0]])
    solution = solved.engine.solve(np.zeros(4, np.int64), solved.parameters, etas, 1)
    assert solution.status.tolist() == [BAD_LAG, 0, NOT_FINITE, 0]
    assert_allclose(solution.jets[[1, 3], 0, 0, 0], 100 * np.exp(-4))


def test_torch_takes_a_stiff_trial_step_as_a_failure_once_it_has_solved_the_subject():
    solved = Solved(DECAY, [dose(0), *samples(9)], "torch")
    with pytest.raises(pkdsl.ModelError, match="stiff"):
        solved(K=1e6)
    solved()
    solution = solved.engine.solve(np.zeros(1, np.int64), np.array([1e6, 1]), np.zeros((1, 1)))
    assert solution.status.tolist() == [TOO_MANY_STEPS]


def test_scipy_solves_a_stiff_model_to_second_order():
    model = parsed(CASES["a timer"][0].replace("G = 3", "G = 1e6").replace("2*b", "b"))
    assert_agree("scipy", model, columns(TWICE))


def test_a_device_that_does_not_exist_is_refused():
    model = parsed(DECAY)
    study = read_study(columns(TWICE), model)
    with pytest.raises(pkdsl.UsageError, match="device 'abacus'"):
        open_engine("torch", Job(model, study, [MEAN], study.observed, device="abacus"))
