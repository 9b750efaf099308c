"""Checks of finished reports in Chromium: `pytest tests/browser --report FILE [--report FILE ...]`."""

import shutil
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--report", type=Path, action="append", default=[], help="a report.html to open")


def pytest_generate_tests(metafunc):
    if not (reports := metafunc.config.getoption("--report", default=[])):
        pytest.exit("These checks need --report FILE.", returncode=4)
    metafunc.parametrize("report", reports, ids=[path.parent.name for path in reports])


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
