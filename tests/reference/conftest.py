"""Checks against public data that the project does not carry: `pytest tests/reference --shared FOLDER`."""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--shared", type=Path, help="the folder whose data/ holds the public models and recordings"
    )


@pytest.fixture(scope="session")
def shared(request):
    folder = request.config.getoption("--shared", default=None)
    if folder is None or not (folder / "data").is_dir():
        pytest.exit(
            "These checks need --shared FOLDER, where FOLDER/data holds the public files.", returncode=4
        )
    return folder.resolve()
