import textwrap

import pytest

from pkdsl.nonmem import translate


@pytest.fixture
def write(tmp_path):
    """Writes a control stream, and the `d.csv` that it names. Returns the stream's path."""

    def write(stream, data):
        (tmp_path / "d.csv").write_text(textwrap.dedent(data).lstrip("\n"))
        path = tmp_path / "run.ctl"
        path.write_text(textwrap.dedent(stream).lstrip("\n"))
        return path

    return write


@pytest.fixture
def pred(write):
    """Translates `$PRED` code. The code starts on line 5 of the stream."""

    def pred(
        code="Y = THETA(1) + ETA(1) + EPS(1)",
        *,
        columns="ID TIME DV",
        options="",
        data="1,0,1\n1,1,2\n2,0,3\n2,1,5\n",
        theta="$THETA 2",
        omega="$OMEGA 0.5",
        sigma="$SIGMA 0.25",
        steps="$EST METHOD=1 INTER",
        method=None,
    ):
        head = f"$PROB test\n$INPUT {columns}\n$DATA d.csv {options}\n$PRED"
        stream = "\n".join([head, textwrap.dedent(code).strip(), theta, omega, sigma, steps])
        return translate(write(stream, data), method=method)

    return pred


@pytest.fixture
def predpp(write):
    """Translates a PREDPP model. `records` starts on line 4 of the stream."""

    def predpp(
        records,
        *,
        columns="ID TIME AMT DV",
        data="1,0,100,.\n1,1,.,5\n1,4,.,3\n",
        error="Y = F + EPS(1)",
        parameters="$THETA 1\n$OMEGA 0.1\n$SIGMA 1",
    ):
        head = f"$PROB test\n$INPUT {columns}\n$DATA d.csv"
        body = [textwrap.dedent(text).strip() for text in (records, error)]
        stream = "\n".join([head, body[0], "$ERROR", body[1], parameters, "$EST METHOD=1 INTER"])
        return translate(write(stream, data))

    return predpp


@pytest.fixture
def values():
    """An expression of a translated model on each row, with the etas and errors at 0."""
    import numpy as np

    from pkdsl.data import read_study
    from pkdsl.engines.contract import Job, open_engine
    from pkdsl.likelihood.jobs import typical_values
    from pkdsl.model.evaluate import evaluate, evaluate_code
    from pkdsl.model.functions import symbol
    from pkdsl.model.parameters import named_parameters
    from pkdsl.model.stages.program import MEAN

    def values(translation, expression=None, **given):
        model = translation.model
        if model.kept:
            thetas = [given.get(p.name, p.value) for p in named_parameters(model)]
            study = read_study(translation.data, model)
            job = Job(model, study, [MEAN], np.ones(len(study.lines), bool))
            return typical_values(open_engine("scipy", job), np.array(thetas))[:, 0].tolist()
        expression = model.observation if expression is None else expression
        known = {theta.name: theta.value for theta in model.thetas}
        known |= dict.fromkeys(model.etas + model.errors, 0.0) | translation.data | given
        known = {symbol(name): value for name, value in known.items()}
        result = evaluate(expression, evaluate_code(model.code, [expression], known))
        return np.broadcast_to(result, len(translation.data.lines)).tolist()

    return values
