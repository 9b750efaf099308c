"""The names and units of what tissue can measure, and how far a run must go for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

from cardiuq.cell.biomarkers import VOLTAGE_UNITS, family
from cardiuq.core.errors import InputError, suggest
from cardiuq.tissue.preparation import Preparation
from cardiuq.tissue.protocols import AT, Plan


class Need(IntEnum):
    """How far the last wave is followed."""

    PROBES = 0
    ACTIVATION = 1
    REST = 2


ECG_UNIT = "arbitrary"
ANCHORS = tuple(f"anchor{rank}" for rank in range(1, 5))
OF_TISSUE = {
    "cv": "mm/ms",
    "activation_time": "ms",
    "activated": "1",
    "block": "1",
    "repolarisation_time": "ms",
    "apd_mean": "ms",
    "apd_dispersion": "ms",
    "sustained": "1",
    "reentry_duration": "ms",
    "phase_singularities": "1",
    "dominant_frequency": "Hz",
}
OF_PROBE = {"lat": "ms", "cv": "mm/ms", "block": "1", **VOLTAGE_UNITS, "rt": "ms", "dominant_frequency": "Hz"}
OF_ELECTRODE = {
    "ecg_max": ECG_UNIT,
    "ecg_min": ECG_UNIT,
    "ecg_amplitude": ECG_UNIT,
    "dominant_frequency": "Hz",
}
REFRACTORY, SLOPE, ALTERNANS, DIVERGENCE = "refractory_period", "restitution_slope", "alternans", "divergence"


@dataclass(frozen=True)
class Output:
    """`place` is a probe, an electrode, or empty for the whole tissue. `suffix` names an interval."""

    protocol: str
    place: str
    biomarker: str
    suffix: str = ""

    @property
    def need(self) -> Need:
        if self.place and self.biomarker in ("lat", "block"):
            return Need.PROBES
        is_of_front = self.biomarker in ("cv", "activation_time", "activated", "block")
        return Need.ACTIVATION if is_of_front else Need.REST


@dataclass(frozen=True)
class Catalogue:
    """The outputs of a study's protocols."""

    preparation: Preparation
    plans: Mapping[str, Plan]
    voltage_unit: str

    def label(self, protocol: str, *parts: str) -> str:
        return ".".join(filter(None, [protocol if len(self.plans) > 1 else "", *parts]))

    def name(self, output: Output) -> str:
        return self.label(output.protocol, output.place, output.biomarker + output.suffix)

    def unit(self, output: Output) -> str:
        return self._units(output.protocol, output.place)[family(output.biomarker) + output.suffix]

    def standard(self) -> Iterator[Output]:
        """Yield what is measured when nothing is named."""
        for protocol, plan in self.plans.items():
            if plan.protocol.seeks_reentry:
                names = ("sustained", "reentry_duration", "phase_singularities", DIVERGENCE)
                yield from (Output(protocol, "", name) for name in names if name in self._units(protocol, ""))
                continue
            for suffix in ("", *plan.intervals):
                if not plan.site.all():
                    yield from (Output(protocol, "", name, suffix) for name in ("cv", "activation_time"))
                for probe in self.preparation.probes:
                    yield from (Output(protocol, probe, name, suffix) for name in ("lat", "apd90"))
                if plan.site.all() or plan.twins:
                    yield Output(
                        protocol, "", DIVERGENCE if plan.twins and not suffix else "apd_mean", suffix
                    )

    def locate(self, name: str) -> Output:
        *path, last = name.split(".")
        biomarker, at, interval = last.partition(AT)
        readings = [(path[0], path[1:])] if path and path[0] in self.plans else []
        if len(self.plans) == 1:
            readings.insert(0, (next(iter(self.plans)), path))
        for protocol, places in readings:
            place = ".".join(places)
            if place in self._places and family(biomarker) + at + interval in self._units(protocol, place):
                return self._checked(Output(protocol, place, biomarker, at + interval))
        raise InputError(f"There is no output {name!r}. {self._hint(name, readings)}")

    @property
    def _places(self) -> list[str]:
        return ["", *self.preparation.probes, *self.preparation.settings.electrodes]

    def _units(self, protocol: str, place: str) -> dict[str, str]:
        plan, is_probe = self.plans[protocol], place in self.preparation.probes
        settings, is_cable = plan.protocol, self.preparation.geometry.dimension == 1
        of_run = dict(OF_PROBE if is_probe else OF_ELECTRODE if place else OF_TISSUE)
        if is_cable:
            of_run.pop("phase_singularities", None)
        if is_probe and (settings.beats or 1) > 1 and not (settings.seeks_reentry or settings.s2):
            of_run[ALTERNANS] = "ms"
        units = {name + suffix: unit for suffix in ("", *plan.intervals) for name, unit in of_run.items()}
        if (is_probe or not place) and not (settings.seeks_reentry or settings.cycle_lengths):
            units[REFRACTORY] = "ms"
        if is_probe and len(plan.intervals) > 1:
            units[SLOPE] = "1"
        if settings.seeks_reentry and not (place or is_cable):
            units |= dict.fromkeys(ANCHORS, "1")
        if plan.twins and not place:
            units[DIVERGENCE] = "{V}"
        return {name: unit.format(V=self.voltage_unit) for name, unit in units.items()}

    def _checked(self, output: Output) -> Output:
        plan = self.plans[output.protocol]
        is_second = output.biomarker == REFRACTORY or plan.protocol.seeks_reentry or output.suffix
        site = plan.s2_site if is_second else plan.site
        if output.biomarker in ("cv", REFRACTORY):
            if output.place and site[self.preparation.probes[output.place]]:
                raise InputError(
                    f"The probe {output.place!r} is in the stimulus site, so no wave travels to it."
                )
            if site.all():
                raise InputError(
                    "The stimulus covers all the tissue, so no wave travels. Give a smaller site."
                )
        return output

    def _hint(self, name: str, readings: list[tuple[str, list[str]]]) -> str:
        if not readings:
            return f"Begin with the protocol's name, which is one of {', '.join(self.plans)}."
        protocol, places = readings[-1]
        place, named = ".".join(places), ", ".join(self._places[1:]) or "none yet; add `probes`"
        if place not in self._places:
            return f"{suggest(place, self._places[1:])} The probes and electrodes are {named}.".strip()
        units = self._units(protocol, place)
        close = suggest(name, (self.label(protocol, place, each.replace("NN", "90")) for each in units))
        listing = f"{place or 'The whole tissue'} has {', '.join(each for each in units if AT not in each)}."
        others = "" if place else f" Others are <probe>.<biomarker>, where the probes are {named}."
        return f"{close} {listing}{others}".strip()
