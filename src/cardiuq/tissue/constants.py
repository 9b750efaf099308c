"""What the settings and parameters make of a model's constants and of the diffusivities, node by node."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from cardiuq.cell.drug import Dosing, position_of
from cardiuq.compiler.model import CellModel, Change
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, Key, suggest, under
from cardiuq.geometry.settings import FieldSettings
from cardiuq.tissue.preparation import Preparation
from cardiuq.tissue.settings import Changes, TissueProtocol, TissueTarget

ALONG, ACROSS, BOTH, SEED = "tissue.along", "tissue.across", "tissue.diffusivity", "tissue.seed"
_OWN = (ALONG, ACROSS, BOTH, SEED)

Value = float | FloatArray
Mode = Literal["sets", "scales"]
_MODES: tuple[Mode, Mode] = ("sets", "scales")


@dataclass(frozen=True, eq=False)
class _Layer:
    """One action on one name: by a number, a field or a parameter, everywhere or by a weight from 0 to 1."""

    name: str
    mode: Mode
    key: Key
    value: Value = 0.0
    parameter: int | None = None
    weight: np.ndarray | None = None
    varying: Callable[[FloatArray], FloatArray] | None = None
    """From a point to a field, in place of `value`."""

    @property
    def is_fixed(self) -> bool:
        return (
            self.parameter is None and self.weight is None and np.ndim(self.value) == 0 and not self.varying
        )

    def apply(self, before: Value, point: FloatArray) -> Value:
        value = self.value if self.parameter is None else float(point[self.parameter])
        value = self.varying(point) if self.varying else value
        after = value if self.mode == "sets" else before * value
        return after if self.weight is None else self.weight * after + (1 - self.weight) * before


class Constants:
    """The values under one protocol. Everything is set first, and scaled afterwards.

    Of those that set, later ones win: the simulator, parameters, regions in order, parameters with a region
    or weight, and the protocol. `model` has a parameter for whatever differs between runs or nodes.
    """

    def __init__(
        self, model: CellModel, preparation: Preparation, targets: Mapping[str, TissueTarget], protocol: str
    ) -> None:
        self._published, self._preparation, settings = model, preparation, preparation.settings
        section, self._names = settings.protocols.get(protocol, TissueProtocol()), list(targets)
        self._dosing = Dosing(section.drug, self._names)
        by_parameters = list(self._of_parameters(targets))
        self._layers = [
            *self._of_section(settings, ("simulator",)),
            *(layer for layer in by_parameters if layer.weight is None),
            *(
                layer
                for name, region in settings.regions.items()
                for layer in self._of_section(region, ("simulator", "regions", name), name)
            ),
            *(layer for layer in by_parameters if layer.weight is not None),
            *self._of_fields(),
            *self._of_section(section, key := ("simulator", "protocols", protocol)),
            *(
                _Layer(change.name, "scales", key, parameter=change.parameter)
                for change in self._dosing.changes(model, (*key, "drug"))
            ),
        ]
        self._own = {ALONG: settings.along, ACROSS: settings.across, SEED: 0.0}
        self._open: list[tuple[str, Mode]] = []
        changes = []
        for mode in _MODES:
            for name in dict.fromkeys(each.name for each in self._on(mode) if each.name not in _OWN):
                if all(layer.is_fixed for layer in self._on(mode, name)):
                    changes.append(Change(name, mode, float(self._fold(name, mode, 1.0, np.empty(0)))))
                else:
                    changes.append(Change(name, mode, parameter=len(self._open)))
                    self._open.append((name, mode))
        self.model = model.changed(changes)
        self._starts = [self._unset(name, changes) if mode == "sets" else 1.0 for name, mode in self._open]
        self.baseline = np.array(
            [
                self._baseline(index, by_parameters) if target.names else target.baseline
                for index, target in enumerate(targets.values())
            ],
            dtype=float,
        )

    def parameters(self, point: FloatArray) -> list[Value]:
        """Return the values of `model`'s parameters."""
        [point] = self._dosing.extend(point[None])
        return [self._fold(*each, start, point) for each, start in zip(self._open, self._starts, strict=True)]

    def own(self, name: str, point: FloatArray) -> Value:
        """Return `ALONG`, `ACROSS` or `SEED`."""
        return self._fold(name, "scales", self._fold(name, "sets", self._own[name], point), point)

    def coefficients(self, name: str, point: FloatArray) -> FloatArray:
        """Return those of a field or the shape. Any that is no parameter is 0."""
        given = dict(zip(self._names, point, strict=False))
        return np.array(
            [given.get(each, 0.0) for each in self._preparation.settings.coefficients().get(name, ())]
        )

    def _of_fields(self) -> Iterator[_Layer]:
        def factor(name: str, modes: FloatArray, point: FloatArray) -> FloatArray:
            return np.exp(modes @ self.coefficients(name, point))

        for name, field in self._preparation.settings.fields.items():
            key, varying = (
                ("simulator", "fields", name, "scales"),
                partial(factor, name, self._preparation.modes(name)),
            )
            with under(*key):
                constants = [
                    each for one in field.constants for each in self._resolve(one, "scales", uniform=False)
                ]
            yield from (_Layer(each, "scales", key, varying=varying) for each in dict.fromkeys(constants))

    def _on(self, mode: Mode, name: str | None = None) -> list[_Layer]:
        return [layer for layer in self._layers if layer.mode == mode and name in (None, layer.name)]

    def _fold(self, name: str, mode: Mode, value: Value, point: FloatArray) -> Value:
        for layer in self._on(mode, name):
            value = layer.apply(value, point)
        return value

    def _unset(self, name: str, changes: list[Change]) -> float:
        """Return a constant's value where nothing sets it."""
        layers = self._on("sets", name)
        if any(layer.weight is None for layer in layers):
            return 0.0
        values = self._published.changed([change for change in changes if change.name != name]).values
        if name not in values:
            raise InputError(
                f"{name} is computed from a constant that varies, so it cannot be set in only part of the "
                "tissue. Scale it instead.",
                key=layers[0].key,
            )
        return values[name]

    def _baseline(self, index: int, layers: list[_Layer]) -> float:
        """Return the value at which a parameter changes nothing, or if that varies, its median."""
        layer = next(layer for layer in layers if layer.parameter == index)
        if layer.mode == "scales":
            return 1.0
        value: Value = self._own[layer.name] if layer.name in _OWN else self._published.values[layer.name]
        for earlier in self._layers[: self._layers.index(layer)]:
            if (earlier.name, earlier.mode, earlier.parameter) == (layer.name, "sets", None):
                value = earlier.apply(value, np.empty(0))
        varies = isinstance(value, np.ndarray) and layer.weight is not None
        return float(np.median(value[layer.weight > 0] if varies else value))  # type: ignore[index, operator]

    def _of_section(
        self, section: Changes | TissueProtocol, key: Key, region: str | None = None
    ) -> Iterator[_Layer]:
        for mode in _MODES:
            for name, given in getattr(section, mode).items():
                with under(*key, mode, name):
                    parameter = position_of(given, self._names, ()) if isinstance(given, str) else None
                    given = 0.0 if isinstance(given, str) else given
                    value = self._preparation.field(given) if isinstance(given, FieldSettings) else given
                    weight = self._preparation.place(region) if region else None
                    names = self._resolve(name, mode, uniform=weight is None and np.ndim(value) == 0)
                    if name in (ALONG, ACROSS, BOTH) and np.min(value) < 0:
                        raise InputError(f"A diffusivity cannot be negative; found {np.min(value):g}.")
                yield from (
                    _Layer(each, mode, (*key, mode, name), value, parameter, weight) for each in names
                )

    def _of_parameters(self, targets: Mapping[str, TissueTarget]) -> Iterator[_Layer]:
        setters: dict[object, str] = {}
        for index, (parameter, target) in enumerate(targets.items()):
            key, weight = ("parameters", parameter, target.mode), self._weight(parameter, target)
            with under(*key):
                names = [n for name in target.names for n in self._resolve(name, target.mode, weight is None)]
                for name in names:
                    if names.count(name) > 1:
                        raise InputError(f"{name} is listed twice. List it once.")
                    where = (name, target.region, repr(target.weight))
                    if target.mode == "sets" and setters.setdefault(where, parameter) != parameter:
                        raise InputError(f"{name} is already set by {setters[where]}. Let one scale it.")
            yield from (_Layer(name, target.mode, key, parameter=index, weight=weight) for name in names)

    def _weight(self, parameter: str, target: TissueTarget) -> np.ndarray | None:
        with under("parameters", parameter, "region"):
            inside = None if target.region is None else self._preparation.place(target.region)
        if target.weight is None:
            return inside
        with under("parameters", parameter, "weight"):
            weight = self._preparation.field(target.weight) * (1 if inside is None else inside)
            if weight.min() < 0 or not 0 < weight.max() <= 1:
                span = f"{weight.min():g} to {weight.max():g}"
                raise InputError(f"Weights go from 0 to 1, and these from {span}. Add `to: [0, 1]`.")
        return weight

    def _resolve(self, name: str, mode: Mode, uniform: bool) -> list[str]:
        """Return the constants that a name stands for."""
        settings, own = self._preparation.settings, self._published.own_name(name)
        if name == SEED and not (uniform and any(each.perturb for each in settings.protocols.values())):
            raise InputError(f"{SEED} is one number, which picks the noise of a protocol's `perturb`.")
        if name == BOTH and mode == "sets" and settings.along != settings.across:
            raise InputError(f"This would make the fibres alike in all directions. Scale it, or set {ALONG}.")
        if name in _OWN:
            return [ALONG, ACROSS] if name == BOTH else [name]
        if name.startswith("tissue.") and own not in self._published.equations.variables:
            hint = suggest(name, _OWN, f"It has {', '.join(_OWN)}.")
            raise InputError(f"The tissue has no constant {name!r}. {hint}")
        self._published.require_changeable(own, ())
        return [own]
