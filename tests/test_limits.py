"""Input past each stated limit is refused by a process whose memory and CPU time are capped."""

import json
import subprocess
import sys
import zipfile

import pytest

CAPPED = """\
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1500 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
import cardiuq
for name in sys.argv[1:]:
    try:
        cardiuq.load_study(name)
        print(json.dumps("accepted"), flush=True)
    except cardiuq.InputError as error:
        print(json.dumps(str(error)), flush=True)
"""
MMT = "[[model]]\nc.V = -80\n{states}[c]\nt = 0 bind time\n{equations}dot(V) = {rate}\n"
CELL = """\
simulator: {model: luo_rudy1991, protocols: {p: {cycle_length: 1000, beats: 1}}}
parameters: {g: {scales: ik.gK, prior: uniform, low: 0.5, high: 2}}
"""
TISSUE = "simulator: {kind: tissue, model: corrado2016, diffusivity: 0.1, geometry: %s}"
ENTITIES = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
CELLML = '<?xml version="1.0"?>{}<model xmlns="http://www.cellml.org/cellml/1.0#" name="m">{}</model>'
MODELS = {
    "states.mmt": MMT.format(
        states="".join(f"c.x{n} = 0\n" for n in range(1000)),
        equations="".join(f"dot(x{n}) = 1\n" for n in range(1000)),
        rate=1,
    ),
    "nested.mmt": MMT.format(states="", equations="", rate="exp(" * 20_000 + "V" + ")" * 20_000),
    "long.mmt": MMT.format(states="", equations="", rate=" + ".join(["V"] * 20_000)),
    "many.mmt": MMT.format(states="", equations="".join(f"a{n} = {n}\n" for n in range(400_000)), rate=1),
    "entities.cellml": CELLML.format(f"<!DOCTYPE model [{ENTITIES}]>", "&e10;"),
    "nested.cellml": CELLML.format("", "<a>" * 100_000 + "</a>" * 100_000),
}
CASES = {
    "a long study": ("#" * 2_000_000, "1,000,000 bytes"),
    "aliases": (
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
        "500,000",
    ),
    "nesting": ("a: " + "[" * 5000 + "]" * 5000, "50 levels"),
    "a large model": ("simulator: {model: large.mmt}", "20 MB"),
    "states": ("simulator: {model: states.mmt}", "1000 differential equations"),
    "nested calls": ("simulator: {model: nested.mmt}", "nested too deeply"),
    "a long sum": ("simulator: {model: long.mmt}", "nested too deeply"),
    "variables": ("simulator: {model: many.mmt}", "20,000 equations"),
    "entities": ("simulator: {model: entities.cellml}", "cannot be read as a model"),
    "nested elements": ("simulator: {model: nested.cellml}", "cannot be read as a model"),
    "beats": (CELL.replace("beats: 1", "beats: 10000000000"), "1000000"),
    "runs": (CELL + "propagation: {samples: 10000000000}", "10000000"),
    "a quadrature": (CELL + "sensitivity: {emulator: pce, chaos: {fit: tensor, degree: 1000}}", "30"),
    "a large table": (CELL + "observations: large.csv", "1 GB"),
    "a packed workbook": (CELL + "observations: packed.xlsx", "1 GB"),
    "a grid": (TISSUE % "{box: [100, 100, 100], dx: 0.001}", "500,000,000"),
    "refinement": (TISSUE % "{box: [20, 20, 20], dx: 0.2, refine: 6}", "500,000,000"),
    "a made mesh": (TISSUE % "{atrium: 1, dx: 0.001}", "5,000,000"),
    "a refined mesh": (TISSUE % "{atrium: 1, dx: 0.5, refine: 6}", "50,000,000"),
    "a large mesh": (TISSUE % "{mesh: large.vtk}", "4 GB"),
    "a mesh that overstates its size": (TISSUE % "{mesh: boast.vtk}", "cannot be read as a mesh"),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, text in {**MODELS, **{name: case[0] for name, case in CASES.items()}}.items():
        (folder / name).write_text(text)
    for name in ("large.mmt", "large.csv", "large.vtk"):
        with (folder / name).open("wb") as file:
            file.truncate(5 * 10**9)  # It is sparse, and takes no room.
    with zipfile.ZipFile(folder / "packed.xlsx", "w") as archive:
        archive.writestr("sheet", "0")
        archive.getinfo("sheet").file_size = 2 * 10**9
    (folder / "boast.vtk").write_text(
        "# vtk DataFile Version 4.2\nx\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS 99999999999 float\n0 0 0\n"
    )
    done = subprocess.run([sys.executable, "-c", CAPPED, *CASES], cwd=folder, capture_output=True, text=True)
    for path in folder.glob("large.*"):
        path.unlink()
    return dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=False)), done.stderr


def test_each_is_refused_with_its_limit(messages):
    found, errors = messages
    assert len(found) == len(CASES), errors
    assert not {name: text for name, text in found.items() if CASES[name][1] not in text or len(text) > 600}
