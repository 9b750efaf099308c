"""The kinds of emulator. To add one, write a module that defines `KIND`, and list it in `MODULES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cardiuq.core.arrays import FloatArray
    from cardiuq.emulate.emulator import Emulator
    from cardiuq.emulate.local import Predictor
    from cardiuq.emulate.polynomials import Polynomials
    from cardiuq.gp.kernels import Kernel

MODULES = {"gp": "cardiuq.emulate.process", "pce": "cardiuq.emulate.chaos"}
AUTO = "auto"


@dataclass(frozen=True)
class Options:
    """What a study says about the form of its emulators. Each kind takes what concerns it."""

    kernel: Kernel | None = None
    polynomials: Polynomials | None = None
    sparse: bool = True
    degree: int | None = None


@dataclass(frozen=True)
class Kind:
    title: str
    model: type
    """The class of its emulators' `model`: what fitting finds, as plain numbers."""
    fit: Callable[..., Emulator]
    """Takes x, y, a generator and the `Options`, and then the checks of `fit_emulator` by name."""
    predictor: Callable[[FloatArray, FloatArray, Any], Predictor]
    """Takes x, the latent y and the model."""
    to_variables: Callable[[Any], dict[str, Any]]
    """Gives the model as xarray's variables. The lengths of `training`, `term` and `refit` may vary."""
    from_variables: Callable[[Mapping[str, Any]], Any]


def find_kind(name: str) -> Kind:
    return import_module(MODULES[name]).KIND


def kind_of(model: object) -> str:
    return next(name for name in MODULES if isinstance(model, find_kind(name).model))
