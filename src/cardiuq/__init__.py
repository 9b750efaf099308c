"""Uncertainty quantification and calibration for cardiac electrophysiology."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cardiuq.core.errors import InputError
    from cardiuq.store.results import Results, open_results
    from cardiuq.study.arrays import tissue_study
    from cardiuq.study.study import Study, load_study

__version__ = "0.1.0"
__all__ = ["InputError", "Results", "Study", "load_study", "open_results", "tissue_study"]

# Imported on first use, since every workflow job pays for what this file imports.
_HOMES = {
    "InputError": "cardiuq.core.errors",
    "Results": "cardiuq.store.results",
    "Study": "cardiuq.study.study",
    "load_study": "cardiuq.study.study",
    "open_results": "cardiuq.store.results",
    "tissue_study": "cardiuq.study.arrays",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cardiuq' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
