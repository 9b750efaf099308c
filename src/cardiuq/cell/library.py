"""Built-in models, and loading a model by name or path."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from cardiuq.cell.settings import ModelSettings
from cardiuq.compiler.model import CellModel, Change, read_model
from cardiuq.core.errors import InputError, suggest

_FOLDER = Path(__file__).with_name("models")
_SUFFIXES = (".cellml", ".xml", ".mmt")
_VARIANT = "variant_"


@cache
def built_in_models() -> dict[str, tuple[Path, str | None]]:
    """Return the file behind each built-in name, and the variant that the name stands for."""
    models: dict[str, tuple[Path, str | None]] = {}
    for path in sorted(_FOLDER.glob("*.mmt")):
        variants = re.findall(rf"^{_VARIANT}(\w+):", path.read_text(encoding="utf-8"), re.MULTILINE)
        models |= {path.stem: (path, None)} | {
            f"{path.stem}_{variant}": (path, variant) for variant in variants
        }
    return models


def load_model(model: str | ModelSettings, folder: Path = Path(), *, clamped: bool = False) -> CellModel:
    """Load a built-in model, or a file whose path is relative to `folder`."""
    settings = ModelSettings(model=model) if isinstance(model, str) else model
    name, key = settings.model, ("simulator", "model")
    path, variant = built_in_models().get(name) or (folder / Path(name).expanduser(), None)
    if path.suffix.lower() not in _SUFFIXES:
        hint = suggest(name, built_in_models(), f"The built-in models are {', '.join(built_in_models())}.")
        raise InputError(f"{name!r} is neither a built-in model nor a .cellml or .mmt file. {hint}", key=key)
    try:
        roles = settings.model_dump(include=set(ModelSettings.model_fields) - {"model"})
        loaded = read_model(path, **roles, clamped=clamped)
    except OSError as error:
        raise InputError(
            f"Cannot read the model {path}: {error.strerror}. Check the path.", key=key
        ) from None
    except InputError as error:
        raise InputError(str(error), key=error.key or key) from None
    pairs = (
        [item.split("=") for item in loaded.equations.meta[_VARIANT + variant].split(",")] if variant else []
    )
    changes = [Change(constant.strip(), "sets", float(value)) for constant, value in pairs]
    return replace(loaded.changed(changes), name=name)
