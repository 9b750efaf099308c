"""`kind: offline`: a simulator that the user runs elsewhere."""

from pathlib import Path

from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.parameters import Parameter
from cardiuq.config.schema import StudySettings
from cardiuq.external.offline import OfflineSettings, OfflineSimulator


def build(study: StudySettings[OfflineSettings, Parameter], folder: Path) -> StudySimulator:
    return OfflineSimulator(study.simulator, study.space(), study.named_outputs())


KIND = Kind(OfflineSettings, Parameter, build)
