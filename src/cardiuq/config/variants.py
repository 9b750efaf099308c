"""An analysis's own simulator, protocols, parameters or outputs, in place of the study's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cardiuq.config.document import LocatedError, locating, read_study
from cardiuq.config.kinds import kind_of
from cardiuq.config.parameters import Parameter
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.settings import Settings


class Variant(Settings):
    """The keys by which a section departs from the study. They are checked once they have been merged."""

    simulator: dict[str, Any] | None = None
    """Another simulator, written out in full."""
    protocols: dict[str, Any] | None = None
    """Other protocols, in place of the simulator's."""
    parameters: dict[str, dict[str, Any] | None] | None = None
    """Further parameters, or another prior or target for one of the study's. `null` leaves one out."""
    outputs: list[str] | None = None
    """By default the study's, or with another simulator or other protocols, the simulator's own choice."""

    @property
    def departs(self) -> bool:
        return any(getattr(self, key) is not None for key in Variant.model_fields)

    def merged(self, study: Mapping[str, Any], outputs: list[str] | None) -> dict[str, Any]:
        """Return the content of a study file with no analysis, from the study's own content and outputs."""
        simulator = dict(study["simulator"] if self.simulator is None else self.simulator)
        if self.protocols is not None:
            simulator["protocols"] = self.protocols
        parameters = {name: suited(entry, simulator) for name, entry in study["parameters"].items()}
        for name, entry in (self.parameters or {}).items():
            if entry is not None:
                parameters[name] = _overlaid(parameters.get(name, {}), entry)
            elif parameters.pop(name, None) is None:
                hint = suggest(name, parameters, "Give it a prior, or remove it.")
                raise InputError(
                    f"There is no parameter {name!r} to leave out. {hint}", key=("parameters", name)
                )
        same_outputs = self.simulator is None and self.protocols is None
        return {
            "seed": study["seed"],
            "simulator": simulator,
            "parameters": parameters,
            "correlations": [
                each for each in study["correlations"] if set(each["between"]) <= set(parameters)
            ],
            "outputs": outputs if self.outputs is None and same_outputs else self.outputs,
        }


def suited(entry: Mapping[str, Any], simulator: Mapping[str, Any]) -> dict[str, Any]:
    """Return a parameter's entry without the keys that mean nothing to this kind of simulator."""
    keys = kind_of(simulator).parameter.model_fields
    return {key: value for key, value in entry.items() if key in keys and value is not None}


def _overlaid(entry: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A new `prior` replaces the whole distribution, and a new `scales` or `sets` the whole target."""
    gone = set(Parameter.model_fields) if "prior" in changes else set()
    gone |= set(entry) - set(Parameter.model_fields) if {"scales", "sets"} & set(changes) else set()
    return {key: value for key, value in entry.items() if key not in gone} | dict(changes)


@contextmanager
def locating_in(path: Path, section: str) -> Iterator[None]:
    """Locate an error in a merged study at the section's own key, if that is where the setting came from."""
    with locating(path):
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            own = content = read_study(path)
            for part in (place := section.split(".")):
                own = {key: value for key, value in (own.get(part) or {}).items() if value is not None}
            match error.key:
                case ("simulator", "protocols", *rest) if "protocols" in own:
                    error.key = (*place, "protocols", *rest)
                case ("parameters", name, *_) if name in own.get("parameters", ()):
                    error.key = (*place, *error.key)
                case ("simulator" | "outputs" as key, *_) if key in own:
                    error.key = (*place, *error.key)
                case ("outputs", *_) if "outputs" not in content:
                    error.key = tuple(place)
                case _:
                    raise InputError(f"As `{section}` uses it: {error}", key=error.key) from None
            raise
