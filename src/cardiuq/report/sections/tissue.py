"""Maps, frames and traces of one run of tissue."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.runs import OK
from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Film, Finding, Plot, Section
from cardiuq.report.surface_maps import limits_of
from cardiuq.report.views import View
from cardiuq.report.wording import label, listed, number
from cardiuq.store.results import Results

_VOLTAGE_COLOURS, _MOST_TRACES, _MOST_TWINS = "inferno", 8, 4
_MAPS = {
    "lat": ("Activation", "viridis"),
    "rt": ("Repolarisation", "plasma"),
    "apd": ("Duration", "cividis"),
}
_WELL_RESOLVED = 0.9


def build(results: Results) -> Section:
    maps, summary = results.maps, results.summary_of("maps")
    at = "the baseline"
    if summary["source"] == "region":
        values = [f"{name} = {number(value)}" for name, value in summary["point"].items()]
        at = f"a point near the middle of the region ({listed(values, most=8)})"
    nodes = f"{maps.sizes['node']:,} nodes, about {number(maps.attrs['spacing_mm'])} mm apart"
    blocks: list[Block] = [f"One run, at {at}. The tissue has {nodes}."]
    findings, scene = [], _Scene(maps)
    for index, (name, facts) in enumerate(summary["protocols"].items(), start=1):
        if facts["status"] != OK:
            findings.append(
                Finding(f"The protocol {name} has no maps.", f"Its status is {facts['status']}.", True)
            )
            continue
        run = _Run(scene, name, "" if "status" in maps.attrs else f"{name}.")
        blocks += run.blocks(f"tissue{index}")
        findings += run.findings()
    ratios = [
        each["speed_ratio"] for each in summary["protocols"].values() if each["speed_ratio"] is not None
    ]
    if (
        ratios
        and not _WELL_RESOLVED <= (ratio := max(ratios, key=lambda r: abs(r - 1))) <= 1 / _WELL_RESOLVED
    ):
        text = (
            f"In the worst direction, a wave travels at {ratio:.0%} of its speed on a fine grid. "
            "`cardiuq check --refine` gives each output's numerical error."
        )
        findings.append(Finding("The spacing is coarse.", text, caution=True))
    return Section("Tissue", blocks, findings)


@dataclass(frozen=True, eq=False)
class _Scene:
    maps: xr.Dataset

    @cached_property
    def view(self) -> View | None:
        """A cable has none."""
        points = np.column_stack([self.maps[axis].values[self.seen] for axis in "xyz"])
        faces = np.searchsorted(self.seen, self.maps["faces"].values)
        return View.of(points, faces) if len(faces) else None

    @property
    def seen(self) -> IntArray:
        """The nodes that were filmed, and that pictures take values for. The others are out of sight."""
        return self.maps["frame_node"].values

    def panels(self, n: int, most_columns: int) -> tuple[Figure, list[Axes]]:
        """Lay out pictures, each with room for a title and a colour bar."""
        if self.view is None:
            return drawing.panels(n, most_columns, (drawing.WIDTH / most_columns, 1.9))
        rows, columns = self.view.light.shape
        across = most_columns if self.view.extent and columns < 2 * rows else min(most_columns, 2)
        width = drawing.WIDTH / across
        height = min((width - 1.05) * rows / columns, 2.6) + 0.7
        return drawing.panels(n, across, (width, height), left=0.5)

    def draw(self, axes: Axes, values: FloatArray, colours: str, limits: tuple[float, float]) -> None:
        if self.view is None:
            axes.plot(self.maps["x"], values, color=drawing.BLUE)
            axes.set(xlabel="x (mm)", ylim=limits)
            return
        axes.imshow(self.view.image(values, colours, limits), extent=self.view.extent, interpolation="none")
        axes.figure.colorbar(ScalarMappable(Normalize(*limits), colours), ax=axes, fraction=0.09, pad=0.03)
        if self.view.extent:
            axes.set(xlabel="x (mm)", ylabel="y (mm)")
        else:
            axes.set_axis_off()


@dataclass(frozen=True, eq=False)
class _Run:
    """One protocol, whose variables begin with `prefix`."""

    scene: _Scene
    name: str
    prefix: str

    def get(self, name: str) -> xr.DataArray | None:
        return self.scene.maps.get(self.prefix + name)

    def values(self, name: str) -> FloatArray:
        return self.scene.maps[self.prefix + name].values

    @property
    def unit(self) -> str:
        return "mV" if self.scene.maps[self.prefix + "voltage"].attrs["units"] == "mV" else "normalised"

    @cached_property
    def voltage_limits(self) -> tuple[float, float]:
        return limits_of(self.values("voltage"), 99.9)

    def blocks(self, stem: str) -> Iterator[Block]:
        title, view = f"Protocol {self.name}: ", self.scene.view
        sides = " The tissue is seen from two opposite sides." if view and not view.extent else ""
        unreached = " Grey was not reached." if view else ""
        caption = (
            f"{title}the wave of the last stimulus, timed from it. The duration is the time between the "
            f"thresholds of activation and repolarisation.{sides}{unreached}"
        )
        yield Plot(f"{stem}_maps", self._maps(), caption)
        yield Plot(f"{stem}_frames", self._snapshots(), f"{title}the voltage ({self.unit}).")
        if view:
            times, (low, high) = self.values("time"), self.voltage_limits
            gif = view.film(
                self.values("voltage"), [f"{time:.0f} ms" for time in times], _VOLTAGE_COLOURS, (low, high)
            )
            yield Film(
                f"{stem}_film", gif, f"{title}the voltage, from {number(low)} (black) to {number(high)}."
            )
        if figure := self._traces():
            yield Plot(f"{stem}_traces", figure, f"{title}signals over time.")
        if self.get("divergence") is not None:
            caption = (
                f"{title}the growth of a perturbation. Each line is the mean absolute difference in voltage "
                "between the run and a twin to which noise was added once."
            )
            yield Plot(f"{stem}_divergence", self._divergence(), caption)
            if view:
                caption = f"{title}the voltage in the run and in its twins, coloured as in the animation."
                yield Plot(f"{stem}_twins", self._twins(view), caption)

    def findings(self) -> Iterator[Finding]:
        if self.get("divergence") is None:
            return
        mean, times = self.values("divergence").mean(axis=0), self.values("time")
        late, least = mean[-len(mean) // 10 :].mean(), int(np.where(mean > 0, mean, np.inf).argmin())
        if not late > 10 * mean[least] > 0:
            text = f"In {self.name}, the twins end {number(late)} ({self.unit}) from the run, on average."
            yield Finding("The perturbation does not grow tenfold.", text)
            return
        half = least + int((mean[least:] >= late / 2).argmax())
        doubling = (times[half] - times[least]) / np.log2(mean[half] / mean[least])
        text = (
            f"In {self.name}, the twins' mean difference from the run grows from {number(mean[least], 2)} to "
            f"{number(late, 2)} ({self.unit}). Until it is half that, it doubles every "
            f"{number(doubling, 2)} ms."
        )
        yield Finding("The outcome is sensitive to the initial state.", text)

    def _maps(self) -> Figure:
        start = self.prefix + "lat_at_"
        intervals = [str(name).removeprefix(start) for name in self.scene.maps if str(name).startswith(start)]
        conducted = [each for each in intervals if np.isfinite(self.values(f"lat_at_{each}")).mean() > 0.5]
        suffixes = ["", *(f"_at_{each}" for each in sorted(conducted or intervals, key=float)[:1])]
        figure, panels = self.scene.panels(len(_MAPS) * len(suffixes), len(_MAPS))
        for axes, (suffix, name) in zip(panels, ((s, n) for s in suffixes for n in _MAPS), strict=True):
            (title, colours), values = _MAPS[name], self.values(name + suffix)[self.scene.seen]
            self.scene.draw(axes, values, colours, limits_of(values))
            axes.set_title(f"{title}{suffix.replace('_at_', ' at ')} (ms)")
        return figure

    def _snapshots(self) -> Figure:
        times, spread = self.values("time"), np.ptp(self.values("voltage"), axis=1)
        lively = np.flatnonzero(spread >= 0.3 * spread.max())
        count = 4 if self.scene.view and not self.scene.view.extent else 6
        chosen = np.unique(lively[np.linspace(0.1 * len(lively), len(lively) - 1, count).astype(int)])
        figure, panels = self.scene.panels(len(chosen), 3)
        for axes, frame in zip(panels, chosen, strict=True):
            self.scene.draw(axes, self.values("voltage")[frame], _VOLTAGE_COLOURS, self.voltage_limits)
            axes.set_title(f"{times[frame]:.0f} ms")
        return figure

    def _traces(self) -> Figure | None:
        maps, groups = self.scene.maps, {}
        for kind, title in (("voltage", label("Voltage", self.unit)), ("ecg", "Pseudo-ECG (arbitrary)")):
            names = [str(name) for name in maps if maps[name].dims == (self.prefix + "trace_time",)]
            places = [name.split(".")[-2] for name in names if name.endswith(f".{kind}")][:_MOST_TRACES]
            groups[title] = {place: ("trace_time", f"{place}.{kind}") for place in places}
        if self.get("phase_singularities") is not None and self.values("phase_singularities").any():
            groups["Phase singularities"] = {"": ("time", "phase_singularities")}
        if not (groups := {title: lines for title, lines in groups.items() if lines}):
            return None
        figure, panels = drawing.panels(len(groups), 1, (drawing.WIDTH, 1.7), left=0.7, top=0.3)
        for axes, (title, lines) in zip(panels, groups.items(), strict=True):
            drawn = [axes.plot(self.values(x), self.values(y), linewidth=0.8)[0] for x, y in lines.values()]
            axes.set(xlabel="Time (ms)", ylabel=title)
            if any(lines):
                names = [drawing.wrapped(name, 0.8, 1) for name in lines]
                axes.legend(drawn, names, ncols=_MOST_TRACES, loc="lower left", bbox_to_anchor=(0, 0.95))
        return figure

    def _twins(self, view: View) -> Figure:
        times = self.values("twin_time")
        own = self.values("voltage")[np.searchsorted(self.values("time"), times)]
        runs = [own, *self.values("twin_voltage")[:_MOST_TWINS]]
        width, (rows, columns) = drawing.WIDTH / len(times), view.light.shape
        size = width, min((width - 0.3) * rows / columns, 1.5) + 0.3
        figure, panels = drawing.panels(len(runs) * len(times), len(times), size, left=0.1, bottom=0.05)
        for axes, (twin, moment) in zip(panels, np.ndindex(len(runs), len(times)), strict=True):
            axes.imshow(view.image(runs[twin][moment], _VOLTAGE_COLOURS, self.voltage_limits))
            axes.set_title(f"{f'P{twin}' if twin else 'Unperturbed'}, {times[moment]:.0f} ms")
            axes.set_axis_off()
        return figure

    def _divergence(self) -> Figure:
        figure, panels = drawing.panels(2, 2, (drawing.WIDTH / 2, 2.4), left=0.7)
        for axes, scale in zip(panels, ("linear", "log"), strict=True):
            for twin, values in enumerate(self.values("divergence"), start=1):
                axes.plot(self.values("time"), np.where(values > 0, values, np.nan), label=f"P{twin}")
            axes.set(xlabel="Time (ms)", ylabel=label("Mean absolute difference", self.unit))
            if scale == "log" and self.values("divergence").max() > 0:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
        if len(self.values("divergence")) <= _MOST_TRACES:
            panels[0].legend()
        return figure
