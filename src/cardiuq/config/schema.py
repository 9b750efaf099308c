"""The study file as a whole."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from cardiuq.calibrate.identify.settings import DesignSettings, IdentifiabilitySettings
from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.config import posterior
from cardiuq.config.document import locating, read_study
from cardiuq.config.forward import PropagationSection, SensitivitySection
from cardiuq.config.kinds import Kind, find_kind, kind_of
from cardiuq.config.observations import Observation, observations_of, read_observations
from cardiuq.config.parameters import Parameter, check_names
from cardiuq.config.patient import AblationSection, SyntheticSection
from cardiuq.config.validation import validate
from cardiuq.core.copula import Correlation, correlation_matrix
from cardiuq.core.errors import InputError, Key, suggest, under
from cardiuq.core.settings import Settings
from cardiuq.core.space import ParameterSpace
from cardiuq.fields.settings import MapSettings

ANALYSES = (
    *("history_matching", "calibration", "prediction", "comparison"),
    *("population", "hierarchical", "assimilation", "identifiability", "protocol_design"),
    *("propagation", "sensitivity", "activation_map", "ablation"),
)
MAX_NAMES = 1000


class StudySettings[SimulatorSection: Settings, ParameterEntry: Parameter](Settings):
    """Everything that a study file says. The analyses that run are the sections that are present."""

    extends: str | None = None
    """A study file in the same folder, whose sections serve wherever this one has none."""
    seed: Annotated[int, Field(ge=0, strict=True)] = 1
    """On one kind of CPU it fixes every result."""
    simulator: SimulatorSection
    """What is run."""
    parameters: dict[str, ParameterEntry] = Field(default_factory=dict, max_length=MAX_NAMES)
    """The uncertain inputs, by name."""
    correlations: list[Correlation] = Field(default_factory=list, max_length=50 * MAX_NAMES)
    """Between the priors."""
    outputs: Annotated[list[str], Field(min_length=1, max_length=MAX_NAMES)] | None = None
    """By default the observed outputs, or failing those the simulator's own choice."""
    observations: dict[str, Observation] = Field(default_factory=dict, max_length=MAX_NAMES)
    """Measurements, by output."""
    synthetic: SyntheticSection | None = None
    activation_map: MapSettings | None = None
    history_matching: HistoryMatchingSettings | None = None
    calibration: posterior.CalibrationSection | None = None
    prediction: posterior.PredictionSection | None = None
    comparison: posterior.ComparisonSection | None = None
    population: posterior.PopulationSection | None = None
    hierarchical: posterior.HierarchicalSection | None = None
    assimilation: posterior.AssimilationSection | None = None
    identifiability: IdentifiabilitySettings | None = None
    protocol_design: DesignSettings | None = None
    propagation: PropagationSection | None = None
    sensitivity: SensitivitySection | None = None
    ablation: AblationSection | None = None
    first_wave: str | None = None
    """A table or netCDF file of runs that are already done, to serve as wave 1."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self.check_names(self.wanted_outputs() or ())
        self.space()
        self.kind().check(self)
        for name in self.observations:
            if self.outputs and name not in self.outputs:
                hint = suggest(name, set(self.outputs) - set(self.observations), "Add it there.")
                raise InputError(f"{name!r} is not among `outputs`. {hint}", key=("observations", name))
        with under("observations"):
            observations_of(self.observations)
        for section in ("parameters", "observations"):
            if self.history_matching and not getattr(self, section):
                raise InputError(f"History matching needs `{section}`. Add some.", key=("history_matching",))
            if self.calibration and not (getattr(self, section) or (self.parameters and self.fits_traces())):
                raise InputError(f"Calibration needs `{section}`. Add some.", key=("calibration",))
        for section in ("prediction", "comparison"):
            if getattr(self, section) and not self.calibration:
                raise InputError("This starts from a posterior. Add `calibration: {}`.", key=(section,))
            if getattr(self, section) and self.fits_traces():
                raise InputError(
                    "This follows a fit to `observations` alone. To predict a recording, give it "
                    "`fit: false`; for other outputs, use `propagation: {inputs: posterior}`.",
                    key=(section,),
                )
        if self.first_wave is not None and not self.history_matching:
            raise InputError(
                "Only history matching has waves. Add `history_matching: {}`.", key=("first_wave",)
            )
        return self

    def analyses(self) -> list[str]:
        """Return the names of the analyses' sections that are present."""
        return [name for name in ANALYSES if getattr(self, name) is not None]

    def fits_traces(self) -> bool:
        """Say whether some protocol has a recording that is to be fitted."""
        protocols = getattr(self.simulator, "protocols", None) or {}
        recordings = (getattr(each, "recording", None) for each in protocols.values())
        return any(each and each.fit for each in recordings)

    def kind(self) -> Kind:
        return find_kind(self.simulator.kind)  # type: ignore[attr-defined]

    def space(self) -> ParameterSpace:
        priors = {name: entry.distribution() for name, entry in self.parameters.items()}
        return ParameterSpace(priors, correlation_matrix(list(priors), self.correlations))

    def wanted_outputs(self) -> list[str] | None:
        return self.outputs or list(self.observations) or None

    def named_outputs(self) -> list[str]:
        """Return the outputs, for a simulator that cannot be asked for its own."""
        if outputs := self.wanted_outputs():
            return outputs
        raise InputError(
            "This kind needs the outputs' names. Add `outputs` or `observations`.", key=("simulator",)
        )

    def output_key(self, index: int) -> Key:
        """Return where the study file asks for an output."""
        if index >= len(self.wanted_outputs() or ()):
            return ("simulator",)
        return ("outputs", index) if self.outputs else ("observations", list(self.observations)[index])

    def check_names(self, outputs: list[str] | tuple[str, ...]) -> None:
        parameters: list[tuple[str, Key]] = [(name, ("parameters", name)) for name in self.parameters]
        check_names(parameters + [(name, self.output_key(index)) for index, name in enumerate(outputs)])


def read_settings(
    path: Path, complete: Callable[[dict[str, Any], Path], None] | None = None
) -> StudySettings:
    """`complete` may add to the file's content before it is checked. It also gets the file's path."""
    content = read_study(path)
    if isinstance(content.get("observations"), str):
        with locating(path, "observations"):
            content["observations"] = read_observations(path.parent / content["observations"])
    content |= {name: {} for name in ANALYSES if content.get(name, {}) is None}
    posterior.read_tables(content, path)
    with locating(path):
        if isinstance(content.get("simulator"), dict):
            kind_of(content["simulator"]).complete(content, path.parent)
        if complete:
            complete(content, path)
        return parse_settings(content)


def parse_settings(content: dict[str, Any]) -> StudySettings:
    simulator = content.get("simulator")
    if not isinstance(simulator, dict):
        return validate(StudySettings, content | {"parameters": {}})  # Raises. Parameters depend on the kind.
    kind = kind_of(simulator)
    return validate(StudySettings[kind.settings, kind.parameter], content)  # type: ignore[name-defined]
