"""The frozen study that jobs work from, so that editing the study file never disturbs one under way."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json, write_json
from cardiuq.store.layout import Layout


@dataclass(frozen=True)
class Part:
    """One design, whose runs go through the store. Its name is its folder in the results."""

    analysis: str
    scope: str
    title: str
    """What it is called within a sentence, such as "wave 2"."""
    runs: int
    simulator: str | None = None
    """A key of `Spec.simulators`, if it is not the study's own that runs it."""

    @property
    def label(self) -> str:
        return self.title.removeprefix("the ")


@dataclass(frozen=True)
class Step:
    """One job that calls a stage. Its files are named from the results folder."""

    scope: str
    stage: str
    arguments: list[str]
    inputs: list[str]
    outputs: list[str]
    local: bool = False
    """Whether it is short enough to run beside the driver on a cluster."""
    long: bool = False
    """Whether it keeps a checkpoint and resumes from it, so that its last time says nothing of the next."""
    ranks: int = 1
    all_cores: bool = False
    """Whether, away from a cluster, it shares its own work among the workflow's cores."""

    @property
    def name(self) -> str:
        return "_".join([self.stage, *self.arguments])


@dataclass(frozen=True)
class Loop:
    """A job that calls a simulator itself, for as long as its method needs. Its runs are not stored."""

    analysis: str
    scope: str
    title: str
    result: str
    most_runs: int
    """0 if the method sets no limit."""
    simulator: str | None = None

    @staticmethod
    def account(title: str, progress: dict[str, Any]) -> str:
        so_far = f", after some {progress['runs']:,} runs" * bool(progress["runs"])
        return f"The {title} is at {progress['phase'].replace('_', ' ')}{so_far}."


@dataclass(frozen=True)
class Spec:
    study: str
    """The study file's absolute path."""
    settings: dict[str, Any]
    """The study file's content, with every default filled in and any table of observations read in."""
    fingerprint: str
    """The simulator's."""
    outputs: list[str]
    units: dict[str, str]
    """Of the parameters and outputs whose unit is known."""
    baseline: list[float]
    """The point at which a cell model is as published; otherwise the priors' medians."""
    has_voltage: bool
    """Whether the simulator can record action potentials."""
    built_fingerprint: str | None = None
    """The simulator's own. `fingerprint` moves on from it when a file that it opens is edited."""
    traces_fingerprint: str | None = None
    """That of the simulator which records action potentials."""
    traced: bool = False
    """Whether it is that one which runs."""
    section: str | None = None
    """The analysis whose section changed the simulator, parameters or outputs in `settings`."""
    calls: int | None = None
    """How many calls of the simulator a design is always cut into, if that is fixed."""
    least_batch: int = 1
    """The fewest runs that make good use of a call."""
    ranks: int = 1
    """The cores that one run takes."""
    time_limit_s: float | None = None
    """After this the simulator itself ends a run."""
    imported: dict[str, Any] | None = None
    """If wave 1 is imported: its `fingerprint`, the count of runs `added`, and an `account` in words."""
    software: dict[str, str] = field(default_factory=dict)
    """Versions of Python, cardiuq and the libraries that bear on results, and the platform."""
    analyses: dict[str, list[str]] = field(default_factory=dict)
    """Those that run, in order, each with the ones whose results it takes."""
    keys: dict[str, str] = field(default_factory=dict)
    """For each scope of files, a digest of all that decides them."""
    parts: dict[str, Part] = field(default_factory=dict)
    """Every design that may be run, in order."""
    steps: list[Step] = field(default_factory=list)
    loops: dict[str, Loop] = field(default_factory=dict)
    """By their folders."""
    simulators: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each other simulator, the fields of this class in which it differs."""
    given: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For an analysis of given draws: the `parameters` that they hold, and their `fingerprint`."""
    report: dict[str, list[str]] = field(default_factory=dict)
    """The modules of `cardiuq.report.sections` that tell of each analysis."""

    @classmethod
    def read(cls, layout: Layout) -> Spec:
        if not layout.spec.is_file():
            raise InputError(
                f"{layout.root}: No study has been started in this folder. "
                "`cardiuq run STUDY.yaml` writes to results/STUDY."
            )
        content = read_json(layout.spec)
        if "parts" not in content:
            raise InputError(f"{layout.spec}: This version of cardiuq did not write it. Run the study again.")
        parts = {name: Part(**part) for name, part in content["parts"].items()}
        content["loops"] = {name: Loop(**loop) for name, loop in content.get("loops", {}).items()}
        return cls(**content | {"parts": parts, "steps": [Step(**step) for step in content["steps"]]})

    def with_simulator(self, name: str | None) -> Spec:
        """Return the spec in which another simulator, with its parameters and outputs, is the study's own."""
        return replace(self, **self.simulators[name]) if name else self

    def of_part(self, part: str) -> Spec:
        return self.with_simulator(self.parts[part].simulator)

    def parts_of(self, analysis: str) -> list[str]:
        return [name for name, part in self.parts.items() if part.analysis == analysis]

    @property
    def max_waves(self) -> int:
        return self.settings["history_matching"]["max_waves"]

    @property
    def is_offline(self) -> bool:
        """Whether the user runs the simulator, so that no job does."""
        return self.settings["simulator"]["kind"] == "offline"

    def n_runs(self, part: str) -> int:
        return self.parts[part].runs

    def write(self, layout: Layout) -> None:
        write_json(layout.spec, asdict(self))
