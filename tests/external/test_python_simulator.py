import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cardiuq.core.errors import InputError
from cardiuq.core.priors import Uniform
from cardiuq.core.space import ParameterSpace
from cardiuq.external.python import PythonSettings, PythonSimulator

POINTS = np.arange(10.0)[:, None]


def simulator(folder, body, outputs=("y",), head="", **settings):
    folder.mkdir(exist_ok=True)
    source = f"import numpy as np\n{head}\ndef f(x):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    (folder / "model.py").write_text(source)
    space = ParameterSpace({"a": Uniform(0, 10)})
    return PythonSimulator(PythonSettings(function="model.py:f", **settings), space, outputs, folder)


def test_nan_infinity_and_masks_fail_only_their_rows(tmp_path):
    body = """
        y = np.ma.masked_equal(2 * x["a"], 14)
        y[[1, 4]] = np.nan, -np.inf
        return {"y": y, "unwanted": np.full(len(y), np.nan)}
    """
    runs = simulator(tmp_path, body).run(POINTS, spare=True)
    assert runs.outputs == ("y", "unwanted")
    assert_array_equal(runs["y"], [0, np.nan, 4, 6, np.nan, 10, 12, np.nan, 16, 18])
    assert np.flatnonzero(runs.status == "not_finite").tolist() == [1, 4, 7]


def test_an_exception_at_some_points_fails_those_rows_in_any_batch(tmp_path, caplog):
    body = """
        if (x["a"] % 4 == 3).any():
            raise RuntimeError("diverged")
        return {"y": x["a"] ** 2}
    """
    model = simulator(tmp_path, body)
    runs = model.run(POINTS)
    assert_array_equal(runs["y"], [0, 1, 4, np.nan, 16, 25, 36, np.nan, 64, 81])
    assert list(runs.status) == [model.run(point[None]).status[0] for point in POINTS]
    assert runs.status[3] == "raised_RuntimeError"
    assert "RuntimeError at model.py, line 6: diverged" in caplog.text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return {'y': x['b']}", "At every point tried, f raised KeyError at model.py, line 4: 'b'"),
        ("import not_installed", "ModuleNotFoundError at model.py, line 4"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return x['a']", "returned ndarray"),
        ("return {'Y': x['a']}", "no output 'y'. Did you mean 'Y'"),
        ("return {'y': x['a'][:-1]}", r"shape \(9,\).*shape \(10,\)"),
        ("return {'y': x['a'].sum()}", r"shape \(\)"),
        ("return {'y': x['a'] * 1j}", "not real numbers"),
        ("return {'y': ", "model.py, line 4"),
    ],
)
def test_a_broken_function_is_refused_with_its_cause(tmp_path, body, message):
    with pytest.raises(InputError, match=message) as error:
        simulator(tmp_path, body).run(POINTS)
    assert error.value.key == ("simulator", "function")


def test_a_missing_file_at_some_points_is_not_taken_for_a_failed_run(tmp_path):
    body = "return {'y': np.loadtxt('absent.txt') if (x['a'] > 8).any() else x['a']}"
    with pytest.raises(InputError, match="absent"):
        simulator(tmp_path, body).run(POINTS)


def test_the_function_cannot_alter_the_points_or_earlier_results(tmp_path):
    body = """
        x["a"] *= 2
        if len(x["a"]) > 1:
            raise ValueError
        BUFFER[:] = x["a"]
        return {"y": BUFFER}
    """
    points = POINTS.copy()
    runs = simulator(tmp_path, body, head="BUFFER = np.zeros(1)").run(points)
    assert_array_equal(points, POINTS)
    assert_array_equal(runs.points, POINTS)
    assert_array_equal(runs["y"], 2 * POINTS[:, 0])


def test_without_named_outputs_they_are_those_returned(tmp_path):
    assert simulator(tmp_path, "return {'p': x['a'], 'note': 'hi', 'q': x['a']}", None).outputs == ("p", "q")


def test_each_study_has_its_own_sibling_modules(tmp_path):
    models = []
    for gain in (2, 3):
        (tmp_path / str(gain)).mkdir()
        (tmp_path / str(gain) / "helper.py").write_text(f"GAIN = {gain}")
        models.append(simulator(tmp_path / str(gain), "import helper\nreturn {'y': helper.GAIN * x['a']}"))
    assert [model.run(POINTS)["y"][1] for model in models * 2] == [2, 3, 2, 3]
    assert "helper" not in sys.modules


def test_the_fingerprint_follows_imported_code_and_named_files_but_not_comments(tmp_path):
    (tmp_path / "lib").mkdir()
    files = {"lib/first.py": "from .second import GAIN", "lib/second.py": "GAIN = 2", "offset.txt": "1"}
    body = "from lib import first\nreturn {'y': first.GAIN * x['a'] + np.loadtxt('offset.txt')}"

    def built(changes):
        for name, text in (files | changes).items():
            (tmp_path / name).write_text(text)
        model = simulator(tmp_path, body, files=["offset.txt"])
        return model.fingerprint, model.run(POINTS)["y"][1]

    original = built({})
    assert built({"lib/second.py": "GAIN = 2  # doubled", "unrelated.py": "x = 1"}) == original
    changed = [built({"lib/second.py": "GAIN = 3"}), built({"offset.txt": "5"})]
    assert [y for _, y in [original, *changed]] == [3, 4, 7]
    assert len({fingerprint for fingerprint, _ in [original, *changed]}) == 3
