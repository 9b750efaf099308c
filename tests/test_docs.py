"""The manual's examples, run in order in an empty folder for each page, and its links.

A YAML block with a `simulator` becomes study.yaml, and any other is added to that. A word after a block's
language makes it a `file=NAME`, or leaves it out: a `fragment`, or what other checks of .ci/run cover.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import meshio
import numpy as np
import pytest

import cardiuq
from cardiuq.config.document import read_document
from cardiuq.core.tables import write_table
from cardiuq.geometry.atrium import generated_atrium
from cardiuq.study.bundle import copy_study

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r"^ *```(sh|python|yaml)(?: (\S+))?\n(.*?)```", re.MULTILINE | re.DOTALL)
# This page goes on from the first study of another.
FOLLOWS = {"prediction.md": "calibration.md"}


def users_files():
    """Write the files that pages take their reader to have."""
    times, doses, mesh = np.arange(0, 500, 0.25), np.geomspace(1, 1000, 8), generated_atrium(1, 1000)
    beats = {
        f"cell {end}": np.interp(times, [20, 22, end - 60, end], [-85, 35, -5, -85]) for end in (280, 300)
    }
    write_table("cells.csv", {"time (ms)": times} | beats)
    write_table("doses.csv", {"dose": doses, "block": doses / (doses + 40) + 0.03 * np.cos(doses)})
    write_table(
        "sites.csv", dict(zip("xyz", mesh.points[::30].T, strict=True)) | {"lat": mesh.points[::30, 0]}
    )
    meshio.write_points_cells("atrium.vtk", mesh.points, [("triangle", mesh.triangles)])
    copy_study("ventricular", Path())


def shell(*command):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [name for name, path in PAGES.items() if BLOCK.search(path.read_text("utf-8"))]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users_files()
    study, blocks = Path("study.yaml"), BLOCK.findall(PAGES[page].read_text("utf-8"))
    blocks = (
        [*BLOCK.findall(PAGES[FOLLOWS[page]].read_text("utf-8"))[:1], *blocks] if page in FOLLOWS else blocks
    )
    for _, word, text in blocks:
        if word.startswith("file="):
            Path(word[5:]).write_text(text)
    for language, word, text in blocks:
        if language == "yaml" and word.startswith("file="):
            cardiuq.load_study(word[5:])
        elif word:
            continue
        elif language == "yaml":
            Path("block.yaml").write_text(text)
            content = read_document(Path("block.yaml"))
            study.write_text(
                json.dumps(content if "simulator" in content else read_document(study) | content)
            )
            cardiuq.load_study(study)
        elif language == "sh":
            if "points.csv" in text:
                space = cardiuq.load_study(study).space
                write_table(
                    "points.csv",
                    dict(zip(space.names, space.sample(3, np.random.default_rng(1)).T, strict=True)),
                )
            shell("bash", "-ec", text)
        else:
            if "results/study" in text and not Path("results/study").exists():
                shell("cardiuq", "run", "study.yaml")
            exec(compile(text, page, "exec"), {})


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                target
            )
