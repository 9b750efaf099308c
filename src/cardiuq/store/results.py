"""Reading a results folder. docs/results.md lists its files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.core.arrays import FloatArray
from cardiuq.core.copula import Correlation, correlation_matrix
from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.core.priors import PRIORS
from cardiuq.core.runs import Runs
from cardiuq.core.space import ParameterSpace
from cardiuq.store.datasets import points_matrix, runs_from_dataset
from cardiuq.store.json_files import read_summaries
from cardiuq.store.layout import AUDIT, Layout
from cardiuq.store.netcdf import read_dataset
from cardiuq.store.spec import Spec
lazy from cardiuq.calibrate.bayes.result import Analysis as Drawn
lazy from cardiuq.calibrate.region import Region
lazy from cardiuq.calibrate.wave import Wave
lazy from cardiuq.sensitivity.analysis import Analysis
lazy from cardiuq.store.analysis_files import read_analysis
lazy from cardiuq.store.posterior_files import read_result

TRACE_SOURCE = "drawn_from"


@dataclass(frozen=True)
class WaveResults:
    """One wave's files, each read when first asked for. Waves are counted from 1."""

    layout: Layout
    number: int

    @cached_property
    def runs(self) -> Runs:
        return runs_from_dataset(read_dataset(self.layout.runs(self.layout.part(self.number))))

    @cached_property
    def emulators(self) -> xr.Dataset:
        """The emulators and their validation; see `calibrate.wave.Wave.to_dataset`."""
        return read_dataset(self.layout.emulators(self.number))

    @cached_property
    def survey(self) -> xr.Dataset:
        """The region after this wave; see `calibrate.survey.survey_region`."""
        return read_dataset(self.layout.region(self.number))


@dataclass(frozen=True)
class Results:
    """Everything in a results folder. `layout` gives its paths, and `spec` the study with its provenance."""

    layout: Layout
    spec: Spec

    @property
    def name(self) -> str:
        return Path(self.spec.study).stem

    @property
    def seed(self) -> int:
        return self.spec.settings["seed"]

    @cached_property
    def space(self) -> ParameterSpace:
        entries = self.spec.settings["parameters"].items()
        numbers = ("low", "high", "mean", "sd")
        priors = {
            name: PRIORS[entry["prior"]](**{key: entry[key] for key in numbers if entry[key] is not None})
            for name, entry in entries
        }
        pairs = [Correlation(**entry) for entry in self.spec.settings["correlations"]]
        return ParameterSpace(priors, correlation_matrix(list(priors), pairs))

    @cached_property
    def observations(self) -> Observations:
        return Observations.from_entries(self.spec.settings["observations"])

    @cached_property
    def matching(self) -> HistoryMatchingSettings:
        return HistoryMatchingSettings(**self.section("history_matching"))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json, which has a key for each analysis."""
        return read_summaries(self.layout, self.spec.analyses)

    @cached_property
    def waves(self) -> list[WaveResults]:
        return self.first_waves(len(self.summary_of("history_matching")["waves"]))

    @cached_property
    def region(self) -> Region:
        """The final region, which can score any points."""
        return self.region_after(len(self.waves))

    @cached_property
    def nroy(self) -> xr.Dataset | None:
        """Draws from the final region, with a variable for each parameter. None if the region is empty."""
        empty = self.summary_of("history_matching")["stopped"] == "empty"
        return None if empty else read_dataset(self.layout.nroy)

    @cached_property
    def maps(self) -> xr.Dataset:
        """The maps and frames of one run of tissue."""
        self.summary_of("maps")
        return read_dataset(self.layout.maps)

    @cached_property
    def projections(self) -> xr.Dataset:
        """The data of the pair plots; see `calibrate.projections.pair_projections`."""
        return read_dataset(self.layout.projections)

    @cached_property
    def audit(self) -> xr.Dataset:
        """See `calibrate.audit.audit_scores`."""
        return read_dataset(self.layout.audit)

    @cached_property
    def audit_runs(self) -> Runs:
        return self.runs(AUDIT)

    @cached_property
    def traces(self) -> dict[str, Runs]:
        """Runs with the trace `voltage`, or `<protocol>.voltage` for each of several protocols.

        The keys are "baseline" (one run), "wave 1", "wave 2", ... and, unless it is empty, "region". Failed
        runs are among them. A simulator that has no voltage gives none.
        """
        if not self.spec.has_voltage or "history_matching" not in self.spec.analyses:
            return {}
        dataset = read_dataset(self.layout.traces)
        runs, source = runs_from_dataset(dataset), dataset[TRACE_SOURCE].values
        return {str(name): runs.take(np.asarray(source == name)) for name in dict.fromkeys(source)}

    @cached_property
    def propagation(self) -> Analysis:
        """`dataset` is propagation.nc; there are also `statistics`, `traces`, `emulators` and `summary`."""
        return self._analysis("propagation")

    @cached_property
    def sensitivity(self) -> Analysis:
        """`dataset` is sensitivity.nc; there are also `traces`, `emulators` and `summary`."""
        return self._analysis("sensitivity")

    @cached_property
    def calibration(self) -> Drawn:
        """posterior.nc. Like those below, it has the file's `groups`, and a `summary`."""
        return self._drawn("calibration", self.layout.posterior_name(None))

    @cached_property
    def prediction(self) -> Drawn:
        return self._drawn("prediction")

    @cached_property
    def comparison(self) -> Drawn:
        return self._drawn("comparison")

    @cached_property
    def population(self) -> Drawn:
        return self._drawn("population")

    @cached_property
    def hierarchical(self) -> Drawn:
        return self._drawn("hierarchical")

    @cached_property
    def assimilation(self) -> Drawn:
        return self._drawn("assimilation")

    @cached_property
    def identifiability(self) -> Drawn:
        return self._drawn("identifiability")

    @cached_property
    def protocol_design(self) -> Drawn:
        return self._drawn("protocol_design")

    @cached_property
    def activation_map(self) -> Drawn:
        return self._drawn("activation_map")

    @cached_property
    def fields(self) -> Drawn:
        return self._drawn("fields")

    @cached_property
    def ablation(self) -> Drawn:
        return self._drawn("ablation")

    @property
    def truth(self) -> dict[str, float]:
        """The point that `synthetic` observations came from; otherwise nothing."""
        return (self.spec.settings.get("synthetic") or {}).get("truth", {})

    @property
    def posterior(self) -> xr.Dataset:
        """The calibration's draws, over `chain` and `draw`."""
        return self.calibration.posterior

    @cached_property
    def calibrations(self) -> dict[str, Drawn]:
        """That of each model in the comparison, the study's own first."""
        section = self.section("comparison")
        rivals = {name: self._drawn("comparison", Layout.posterior_name(name)) for name in section["models"]}
        return {section["name"]: self.calibration, **rivals}

    @cached_property
    def predictions(self) -> dict[str, Drawn]:
        """Likewise."""
        section = self.section("comparison")
        rivals = {name: self._drawn("prediction", Layout.prediction_name(name)) for name in section["models"]}
        return {section["name"]: self.prediction, **rivals}

    def section(self, analysis: str) -> dict[str, Any]:
        """Return an analysis's settings, with every default filled in."""
        self._require(analysis)
        return self.spec.settings[analysis]

    def summary_of(self, analysis: str) -> dict[str, Any]:
        self._require(analysis)
        return self.summary[analysis]

    def runs(self, part: str) -> Runs:
        """Return the runs of one design, named as in `spec.parts`."""
        return runs_from_dataset(read_dataset(self.layout.runs(part)))

    def of_part(self, part: str) -> Results:
        """Return the results with the parameters, outputs and units of the simulator that ran a design."""
        return Results(self.layout, self.spec.of_part(part))

    def _analysis(self, name: str) -> Analysis:
        self._require(name)
        return read_analysis(self.layout, name)

    def _drawn(self, analysis: str, file: str = "") -> Drawn:
        self._require(analysis)
        return read_result(self.layout.root / file if file else self.layout.result(analysis))

    def _require(self, analysis: str) -> None:
        if analysis not in self.spec.analyses:
            raise InputError(
                f"{self.layout.root}: Its study has no `{analysis}` section. Add one, and run it again."
            )

    def implausibility(self, points: Any) -> FloatArray:
        """Return the worst over all waves for each row of a DataFrame, whose columns are matched by name.

        It is infinite outside the prior, and where the simulator is expected to fail.
        """
        return self.region.implausibility(points_matrix(points, self.space.names))

    def first_waves(self, count: int) -> list[WaveResults]:
        return [WaveResults(self.layout, number) for number in range(1, count + 1)]

    def region_after(self, count: int) -> Region:
        """Return what the first `count` waves have not ruled out."""
        waves = [Wave.from_dataset(wave.emulators) for wave in self.first_waves(count)]
        return Region(self.space, self.observations, self.matching, waves)


def open_results(folder: Path | str) -> Results:
    """Open the results of a finished study."""
    layout = Layout(Path(folder))
    spec = Spec.read(layout)
    if not layout.summary.exists():
        raise InputError(f"{folder}: The study has not finished. `cardiuq run` resumes it.")
    return Results(layout, spec)
