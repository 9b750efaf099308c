import runpy
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from cardiuq.config.document import read_document
from cardiuq.config.json_schema import study_schema
from cardiuq.study.bundle import shipped_studies

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(schema := study_schema())
    return Draft202012Validator(schema)


@pytest.mark.parametrize("name", shipped_studies())
def test_an_editor_accepts_each_shipped_study(validator, name):
    validator.validate(read_document(shipped_studies()[name]))


@pytest.mark.parametrize(
    "change",
    [{"sead": 1}, {"calibration": {"method": "nuts"}}, {"simulator": {"kind": "tissue", "model": "a"}}],
)
def test_an_editor_marks_a_mistake(validator, change):
    assert not validator.is_valid(read_document(shipped_studies()["ventricular"]) | change)


def test_the_reference_is_that_of_the_code():
    written = runpy.run_path(str(ROOT / "scripts/write_reference.py"))["files"]()
    stale = [name for name, text in written.items() if (ROOT / name).read_text("utf-8") != text]
    assert not stale, "Run scripts/write_reference.py."
