"""What the Snakefile needs to know of a study: its files and what makes each stale."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cardiuq.core.files import require_space
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.draft import freeze
from cardiuq.study.driver import Driver, DriverRecord
from cardiuq.study.folder import ResultsFolder, remove
from cardiuq.study.study import load_study
from cardiuq.study.supplied import edited_parts


@dataclass
class Plan:
    layout: Layout
    spec: Spec
    _driver: Driver | None = field(default=None, init=False)

    @property
    def folder(self) -> ResultsFolder:
        return ResultsFolder(self.layout)

    def stamp(self, scope: str) -> Path:
        return self.layout.stamp(scope, self.spec.keys[scope])

    def last_wave(self, decision: Callable[[str], Path]) -> int:
        """Follow the waves' decisions to the end. `decision` may raise if one has not been made yet."""
        for wave in range(1, self.spec.max_waves + 1):
            if read_json(decision(f"{wave:02}"))["verdict"] != "continue":
                break
        return wave

    def is_empty(self, wave: int) -> bool:
        return read_json(self.layout.decision(wave))["verdict"] == "empty"

    def prepare(self) -> None:
        """Before jobs are planned, let a killed driver's jobs end, and remove what cannot be trusted."""
        if self.layout.lock.exists() or self.layout.spec.exists():
            self._driver = Driver.take(self.layout)
            self.folder.remove_scratch()
            self.folder.remove_damaged()
            self.folder.remove_false_receipts(self.spec)
            for part in edited_parts(self.layout, self.spec):
                self.folder.remove_from(self.spec, part)

    def begin(self, record: DriverRecord) -> None:
        """Take the folder for as long as this process lives, clear what is stale, and freeze the study."""
        self._driver = self._driver or Driver.take(self.layout)
        require_space(self.layout.root)
        remove([self.layout.refusal, self.layout.requests])
        self.folder.remove_stale(self.spec.keys)
        if "history_matching" in self.spec.analyses:
            self.folder.remove_waves_after(self.spec.max_waves)
        self.spec.write(self.layout)
        record.write(self.layout)


def results_layout(study: Path, out: Path | None) -> Layout:
    return Layout(out or Path("results") / study.stem)


def load_plan(path: Path, out: Path | None) -> Plan:
    """Check a study and its results folder. Nothing is written."""
    study = load_study(path)
    layout = results_layout(path, out)
    plan = Plan(layout, freeze(study, layout))
    plan.folder.require_ours(plan.spec.keys)
    return plan


def frozen_plan(path: Path, out: Path | None) -> Plan:
    """Return the plan that the run under way began with."""
    layout = results_layout(path, out)
    return Plan(layout, Spec.read(layout))
