"""Damaged files of every kind that is read: each gives a result or one `InputError`, and nothing else."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cardiuq
from cardiuq.cell.library import built_in_models, load_model
from cardiuq.cell.observe import summarise
from cardiuq.cell.recordings import read_recordings
from cardiuq.config.kinds.tissue import read_probes
from cardiuq.config.observations import read_observations
from cardiuq.config.schema import read_settings
from cardiuq.external.templates import Placeholders
from cardiuq.geometry.mesh_files import read_mesh
from cardiuq.study.bundle import copy_study, shipped_studies

STRAYS = [
    *(
        "",
        " ",
        "\n",
        "\t",
        "\0",
        ",",
        ";",
        ":",
        "-",
        ".",
        "*",
        "#",
        '"',
        "'",
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        "é",
    ),
    *("0", "-1", "0.5", "1e308", "1e-320", "9" * 25, "nan", ".inf", "null", "true", "[]", "{}", "[[0]]", "x"),
    *("2020-01-01", "!!binary aGk=", "!!set {a}", "*a", "&a ", "<<: ", "{{a}}", "=1+1", "<script>"),
]
BEAT = "".join(f"{t},{-85 if t < 20 or t > 260 else 45 - t / 2}\n" for t in range(0, 400, 4))


@st.composite
def damaged(draw, text):
    """Replace, drop or repeat a few words or signs."""
    tokens = re.findall(r"[\w.]+|\s+|.", re.sub(r"#.*", "", text))
    rng = draw(st.randoms(use_true_random=True))
    places = [index for index, token in enumerate(tokens) if token.strip()]
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        tokens[rng.choice(places)] = rng.choice(STRAYS if rng.random() < 0.8 else tokens)
    return "".join(tokens)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    for name in shipped_studies():
        copy_study(name, folder)
    (folder / "carp.pts").write_text("4\n0 0 0\n1000 0 0\n0 1000 0\n1000 1000 0\n")
    return folder


def outcome(read, path, text):
    path.write_text(text)
    try:
        return read(path) is not None
    except cardiuq.InputError as error:
        return bool(str(error)) and "Traceback" not in str(error)


FILES = {
    "seen.csv": (read_observations, "output;value;sd\napd90;283,6;7,6\nv_rest;-85;1\n"),
    "probes.csv": (read_probes, "name,x,y,z\na,1,2,3\nb,4.5,5,6\n"),
    "beat.csv": (lambda path: summarise(read_recordings(path), ["apd90"]), f"t (ms),v (mV)\n{BEAT}"),
    "carp.elem": (read_mesh, "2\nTr 0 1 2 7\nTr 1 3 2 7\n"),
    "mesh.obj": (read_mesh, "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 1 1 0\nf 1 2 3\nf 2 4 3\n"),
    "model.mmt": (lambda path: load_model(str(path)), built_in_models()["corrado2016"][0].read_text()),
}


@pytest.mark.parametrize("name", FILES)
@given(data=st.data())
def test_tables_meshes_and_models(folder, name, data):
    read, text = FILES[name]
    assert outcome(read, folder / name, data.draw(damaged(text)))


@given(st.sampled_from(sorted(shipped_studies().values())).map(Path.read_text).flatmap(damaged))
def test_the_settings_of_a_study(folder, text):
    assert outcome(read_settings, folder / "damaged.yaml", text)


@given(data=st.data())
def test_a_study_as_far_as_its_simulator(folder, data):
    name = data.draw(st.sampled_from(["tissue", "herg_design", "external", "drug_block", "discrepancy"]))
    text = data.draw(damaged(shipped_studies()[name].read_text()))
    assert outcome(cardiuq.load_study, folder / "damaged.yaml", text)


@given(st.text("{} ab.1\n$", max_size=30))
def test_a_template_changes_only_at_its_placeholders(text):
    marks = Placeholders("{{name}}", ["a"])
    with suppress(cardiuq.InputError):
        marks.used(text)
        assert marks.fill(text, {"a": 2.0}) == re.sub(r"\{\{ *a *\}\}", "2.0", text)
