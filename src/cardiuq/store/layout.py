"""Where everything lies in a results folder. The workflow's rules and its stages both ask here."""

from dataclasses import dataclass
from pathlib import Path

AUDIT = "audit"


def wave_of(part: str) -> int:
    return int(part.removeprefix("waves/"))


@dataclass(frozen=True)
class Layout:
    """A *part* is a folder that holds one design and its runs, such as `waves/01` or `audit`.

    Every method also takes a Snakemake wildcard, such as "{wave}", in place of a wave or a part.
    """

    root: Path

    @staticmethod
    def part(wave: int | str) -> str:
        return f"waves/{wave:0>2}"

    def design(self, part: str) -> Path:
        """The points that a part runs. Each wave after the first runs what the one before proposed."""
        wave = part.removeprefix("waves/")
        if wave.isdigit() and int(wave) > 1:
            return self.next_design(int(wave) - 1)
        return self.root / part / "design.nc"

    def receipt(self, part: str, batch: str) -> Path:
        """Says that a batch's runs are in the store."""
        return self.root / part / f"batch-{batch}.json"

    def pilot(self, part: str) -> Path:
        """The tally of the few runs by which a cluster's first batches are sized."""
        return self.root / part / "pilot.json"

    def tally(self, part: str) -> Path:
        """How many of a part's runs failed or were reused, and what they cost."""
        return self.root / part / "tally.json"

    def runs(self, part: str) -> Path:
        return self.root / part / "runs.nc"

    def emulators(self, wave: int | str) -> Path:
        return self.root / self.part(wave) / "emulators.nc"

    def region(self, wave: int | str) -> Path:
        return self.root / self.part(wave) / "region.nc"

    def decision(self, wave: int | str) -> Path:
        return self.root / self.part(wave) / "decision.json"

    def next_design(self, wave: int | str) -> Path:
        return self.root / self.part(wave) / "next_design.nc"

    def wave_files(self, wave: int) -> list[Path]:
        part = self.part(wave)
        made = (self.emulators, self.region, self.decision, self.next_design)
        return [self.design(part), self.runs(part), *(path(wave) for path in made)]

    def wave_folders(self) -> dict[int, Path]:
        """Return the waves that are on disk, finished or not, in order."""
        return dict(sorted((int(path.name), path) for path in self.waves.glob("*") if path.name.isdecimal()))

    @staticmethod
    def round(analysis: str, number: int) -> str:
        return f"{analysis}/{number:02}"

    @staticmethod
    def traced(analysis: str) -> str:
        """The part whose runs keep their action potentials, if the rounds' do not."""
        return f"{analysis}/traces"

    def result(self, analysis: str) -> Path:
        return self.root / f"{analysis}.nc"

    @staticmethod
    def calibration_folder(model: str | None) -> str:
        """Here and below, `model` names one in a comparison, or is None for the study's own."""
        return f"comparison/posteriors/{model}" if model else "calibration"

    @staticmethod
    def posterior_name(model: str | None) -> str:
        return f"comparison/posteriors/{model}.nc" if model else "posterior.nc"

    @staticmethod
    def prediction_part(model: str | None) -> str:
        return f"comparison/predictions/{model}" if model else "prediction"

    @staticmethod
    def prediction_name(model: str | None) -> str:
        return f"{Layout.prediction_part(model)}.nc"

    def progress(self, folder: str) -> Path:
        """How far a loop has come, while it lasts."""
        return self.root / folder / "progress.json"

    def details(self, analysis: str) -> Path:
        return self.root / analysis / "details.nc"

    def summary_of(self, analysis: str) -> Path:
        """One analysis's entry in summary.json. It is the last of its files to be written."""
        return self.root / "spec" / f"{analysis}.summary.json"

    def request(self, part: str) -> Path:
        """What the user is asked to simulate, while the study waits for it."""
        return self.requests / f"{part.replace('/', '-')}.txt"

    def read_requests(self) -> list[str]:
        return [path.read_text() for path in sorted(self.requests.glob("*.txt"))]

    def usage(self, stage: str) -> Path:
        """The time and memory that a stage last took."""
        return self.root / "logs" / "usage" / f"{stage}.json"

    def stamp(self, scope: str, key: str) -> Path:
        """An empty file whose name holds the digest of all that decides the files of one scope."""
        return self.root / "spec" / f"{scope}-{key}.stamp"

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    @property
    def spec(self) -> Path:
        return self.root / "spec" / "study.json"

    @property
    def lock(self) -> Path:
        return self.root / "spec" / "lock"

    @property
    def jobs_lock(self) -> Path:
        """Shared by the jobs on the driver's own machine, for as long as any lives."""
        return self.root / "spec" / "jobs.lock"

    @property
    def driver(self) -> Path:
        """How the latest driver runs its jobs."""
        return self.root / "spec" / "driver.json"

    @property
    def cache(self) -> Path:
        """Compiled code, shared by a cluster's jobs."""
        return self.root / ".cache"

    @property
    def refusal(self) -> Path:
        """The message of a job that met bad input."""
        return self.root / "logs" / "refusal.txt"

    @property
    def requests(self) -> Path:
        return self.root / "logs" / "requests"

    @property
    def exchange(self) -> Path:
        """Designs for a simulator that the user runs, and its results. Nothing here is ever removed."""
        return self.root / "exchange"

    @property
    def running(self) -> Path:
        """The folders of a program's runs, while they last."""
        return self.root / ".running"

    @property
    def checkpoints(self) -> Path:
        """The saved progress of long runs that have not finished."""
        return self.root / "checkpoints"

    def failed_runs(self, fingerprint: str) -> Path:
        """The folders of a program's failed runs."""
        return self.root / "failed_runs" / fingerprint[:8]

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def waves(self) -> Path:
        return self.root / "waves"

    @property
    def audit(self) -> Path:
        return self.root / AUDIT / "audit.nc"

    @property
    def nroy(self) -> Path:
        return self.root / "nroy.nc"

    @property
    def maps(self) -> Path:
        return self.root / "maps.nc"

    @property
    def projections(self) -> Path:
        return self.root / "projections.nc"

    @property
    def traces(self) -> Path:
        return self.root / "traces.nc"

    @property
    def summary(self) -> Path:
        return self.root / "summary.json"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def figures(self) -> Path:
        return self.root / "figures"
