"""`kind: python`: the user's own function."""

from pathlib import Path

from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.parameters import Parameter
from cardiuq.config.schema import StudySettings
from cardiuq.external.python import PythonSettings, PythonSimulator


def build(study: StudySettings[PythonSettings, Parameter], folder: Path) -> StudySimulator:
    return PythonSimulator(study.simulator, study.space(), study.wanted_outputs(), folder)


KIND = Kind(PythonSettings, Parameter, build, fixed_batches=lambda settings: settings.batches)
