"""A study: its settings, and the simulator that they describe."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

lazy import xarray as xr

from cardiuq.config.document import locating
from cardiuq.config.kinds import StudySimulator
from cardiuq.config.schema import StudySettings, parse_settings, read_settings
from cardiuq.config.variants import Variant, locating_in
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.launcher import available_cores
from cardiuq.core.runs import Runs, concatenate
from cardiuq.core.space import ParameterSpace
from cardiuq.study.analyses import analyses
from cardiuq.study.bundle import find_study
from cardiuq.study.inputs import complete_parameters
lazy from cardiuq.calibrate.bayes.result import Analysis as Drawn
lazy from cardiuq.calibrate.history_match import HistoryMatch
lazy from cardiuq.sensitivity.analysis import Analysis
lazy from cardiuq.store.datasets import points_matrix, runs_to_dataset
lazy from cardiuq.store.spec import Spec
lazy from cardiuq.study import forward, matching, recorded
lazy from cardiuq.study.calibration import calibrate_in_memory
lazy from cardiuq.study.cells import task_of
lazy from cardiuq.study.check import numerical_error
lazy from cardiuq.study.maps import maps_of
lazy from cardiuq.study.prediction import predict_in_memory
lazy from cardiuq.study.synthetic import complete_synthetic
lazy from cardiuq.tissue.simulator import TissueSimulator

LARGEST_BLOCK = 4096
SMALLEST_SHARED_BLOCK = 32


@dataclass(frozen=True)
class Study:
    """What `load_study` returns. Errors in any method are located in the study file."""

    path: Path
    settings: StudySettings
    folder: Path
    """What the study file's paths are relative to."""
    section: str | None = None
    """The analysis whose section changed the simulator, parameters or outputs in `settings`."""
    traced: bool = False
    """Whether the simulator records action potentials, as it can if `can_trace`."""

    @classmethod
    def frozen(cls, spec: Spec) -> Study:
        """Return the study as the run under way began with it."""
        return cls(
            Path(spec.study),
            parse_settings(spec.settings),
            Path(spec.study).parent,
            spec.section,
            spec.traced,
        )

    def locating(self) -> AbstractContextManager[None]:
        """Add the file and line to any `InputError` raised inside."""
        return locating_in(self.path, self.section) if self.section else locating(self.path)

    def of_section(self, name: str) -> Study:
        """Return the study with the simulator, protocols, parameters and outputs that an analysis gives."""
        section = getattr(self.settings, name)
        return self.varied(section, name) if section.departs else self

    def varied(self, variant: Variant, place: str) -> Study:
        """`place` is where the study file has the variant: its keys, joined by dots."""
        with locating_in(self.path, place):
            content = variant.merged(self.settings.model_dump(mode="json"), self.settings.wanted_outputs())
            return Study(self.path, parse_settings(content), self.folder, place)

    def with_section(self, name: str, changes: Mapping[str, Any]) -> Study:
        """Return the study with an analysis's section, in which some keys are changed."""
        content = self.settings.model_dump(mode="json")
        content[name] = (content[name] or {}) | dict(changes)
        try:
            return replace(self, settings=parse_settings(content))
        except InputError as error:
            raise InputError(f"{'.'.join(map(str, error.key))}: {error}", key=error.key) from None

    @cached_property
    def space(self) -> ParameterSpace:
        return self.settings.space()

    @cached_property
    def simulator(self) -> StudySimulator:
        with self.locating():
            try:
                simulator = self.settings.kind().build(self.settings, self.folder)
            except InputError as error:
                match error.key:
                    case ("outputs", int(index)):
                        error.key = self.settings.output_key(index)
                raise
            self.settings.check_names(simulator.outputs)
        return cast(Any, simulator).with_voltage_traces() if self.traced else simulator

    @cached_property
    def refined(self) -> Study:
        """The study with a cell's or a clamp's solver made more accurate. Any other is as it was."""
        given = self.settings.simulator
        if given.kind not in ("cell", "clamp"):
            return self
        key, factor, least = ("tolerance", 0.01, 1e-10) if given.kind == "cell" else ("max_step", 0.25, 1e-4)
        finer = given.model_copy(update={key: max(getattr(given, key) * factor, least)})
        return replace(self, settings=self.settings.model_copy(update={"simulator": finer}))

    def tissue(self, *key: str) -> TissueSimulator:
        """Return the simulator, or refuse any that is not of tissue, at this key."""
        if self.settings.simulator.kind != "tissue":
            with locating(self.path, *key):
                raise InputError("This needs a simulator of `kind: tissue`.")
        return cast(Any, self.simulator)

    @property
    def ranks(self) -> int:
        """The cores that one run takes. A simulator may know that fewer will do than its settings allow."""
        return getattr(self.simulator, "ranks", None) or self.settings.kind().ranks(self.settings.simulator)

    @property
    def can_trace(self) -> bool:
        """Whether the simulator can record action potentials, and is asked for no traces already."""
        protocols = getattr(self.settings.simulator, "protocols", {}).values()
        asked = any(getattr(protocol, "traces", None) for protocol in protocols)
        return hasattr(self.simulator, "with_voltage_traces") and not asked

    def simulate(self, points: Any = None, *, cores: int | None = None) -> xr.Dataset:
        """Run the simulator at each row of a DataFrame, or with no points, at its baseline.

        Columns are matched to parameters by name, and others are ignored. A mapping of arrays or a Dataset
        serves too. The result has a variable over `run` for each parameter and output, and `status`.
        """
        matrix = self.simulator.baseline[None] if points is None else points_matrix(points, self.space.names)
        return runs_to_dataset(concatenate(list(self.run_in_blocks(matrix, cores))))

    def maps(
        self, point: Any = None, *, protocol: str | None = None, every_ms: float | None = None
    ) -> xr.Dataset:
        """Return one tissue run's maps and frames. `point` maps names to values, or is the baseline."""
        return maps_of(self, point, protocol, every_ms)

    def numerical_error(self, points: Any = None) -> xr.Dataset:
        """Refine a tissue's spacing and time step, at some points as for `simulate`.

        The result has `value`, `dx_error`, `dt_error` and their summed size `error`, over `run` and `output`.
        """
        return numerical_error(self, points)

    def propagate(self, *, cores: int | None = None, **settings: Any) -> Analysis:
        """Do the study's `propagation` in memory, with any of its keys changed, as in `samples=1000`.

        `inputs` may also be a DataFrame, Dataset or mapping of arrays, with a column for each parameter.
        """
        return forward.in_memory(self, "propagation", settings, cores)

    def sensitivity(self, *, cores: int | None = None, **settings: Any) -> Analysis:
        """Do the study's `sensitivity` in memory, with any of its keys changed, as in `emulator="pce"`."""
        return forward.in_memory(self, "sensitivity", settings, cores)

    def history_match(self, *, cores: int | None = None, **settings: Any) -> HistoryMatch:
        """Do the study's `history_matching` in memory, with any of its keys changed."""
        return matching.in_memory(self, settings, cores)

    def calibrate(self, *, cores: int | None = None, **settings: Any) -> Drawn:
        """Do the study's `calibration` in memory, from the prior, with any of its keys changed."""
        return calibrate_in_memory(self, settings, cores)

    def predict(self, calibration: Drawn, *, cores: int | None = None, **settings: Any) -> Drawn:
        """Do the study's `prediction` in memory, from `calibrate` or from `Results.calibration`."""
        return predict_in_memory(self, calibration, settings, cores)

    def population(self, *, cores: int | None = None, **settings: Any) -> Drawn:
        """Do the study's `population` in memory, with any of its keys changed."""
        return self._of_cells("population", settings, cores)

    def hierarchical(self, *, cores: int | None = None, **settings: Any) -> Drawn:
        """Do the study's `hierarchical` in memory, with any of its keys changed."""
        return self._of_cells("hierarchical", settings, cores)

    def assimilation(self, *, cores: int | None = None, **settings: Any) -> Drawn:
        """Do the study's `assimilation` in memory, with any of its keys changed."""
        return self._of_cells("assimilation", settings, cores)

    def _of_cells(self, name: str, changes: Mapping[str, Any], cores: int | None) -> Drawn:
        return task_of(self.with_section(name, changes), name).in_memory(cores)

    def identifiability(self, *, cores: int | None = None, **settings: Any) -> Drawn:
        """Do the study's `identifiability` in memory, with any of its keys changed."""
        return recorded.in_memory(self, recorded.IDENTIFIABILITY, settings, cores)

    def protocol_design(self, **settings: Any) -> Drawn:
        """Do the study's `protocol_design` in memory, with any of its keys changed."""
        return recorded.in_memory(self, recorded.PROTOCOL_DESIGN, settings, 1)

    def run_in_blocks(self, points: FloatArray, cores: int | None = None) -> Iterator[Runs]:
        """Yield the runs at (n_runs, n_parameters) points in order, holding only a few blocks at once."""
        simulator, kind = self.simulator, self.settings.kind()
        shared = kind.thread_safe
        if hasattr(simulator, "limit_cores"):
            simulator.limit_cores(cores)
        threads = max((cores or available_cores()) // self.ranks, 1)
        # Small blocks show progress and share the work, but each has a fixed cost and leaves lanes idle.
        size = max(len(points) // 16, min(len(points) // threads + 1, 256), SMALLEST_SHARED_BLOCK)
        size = min(size, LARGEST_BLOCK) if shared else LARGEST_BLOCK
        size = 1 if kind.one_at_a_time else size
        blocks = [points[start : start + size] for start in range(0, len(points), size)]
        with self.locating():
            if not shared or threads == 1 or len(blocks) == 1:
                yield from map(simulator.run, blocks)
                return
            if not kind.one_at_a_time:
                simulator.run(points[:1])  # Compile once, before the threads would each do so.
            ahead = threads * (SMALLEST_SHARED_BLOCK if kind.one_at_a_time else 1)  # One may take far longer.
            pool = ThreadPoolExecutor(threads)
            try:
                pending: deque[Future[Runs]] = deque()
                for block in blocks:
                    pending.append(pool.submit(simulator.run, block))
                    if len(pending) > ahead:
                        yield pending.popleft().result()
                yield from (future.result() for future in pending)
            finally:
                pool.shutdown(cancel_futures=True)


def _complete(content: dict[str, Any], path: Path) -> None:
    complete_parameters(content, path.parent)
    if "synthetic" in content:
        complete_synthetic(content, path)


def load_study(path: Path | str) -> Study:
    """Read and check a study file, or the shipped study of that name. A mistake raises `InputError`."""
    path = find_study(path)
    study = Study(path, read_settings(path, _complete), path.absolute().parent)
    study.simulator  # noqa: B018  (building it checks the model and the outputs)
    for name in study.settings.analyses():
        analyses()[name].check(study)
    return study
