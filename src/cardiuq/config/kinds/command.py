"""`kind: command`: the user's own program."""

from pathlib import Path

from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.parameters import Parameter
from cardiuq.config.schema import StudySettings
from cardiuq.external.command_settings import CommandSettings
lazy from cardiuq.external.command import CommandSimulator


def build(study: StudySettings[CommandSettings, Parameter], folder: Path) -> StudySimulator:
    return CommandSimulator(study.simulator, study.space(), study.named_outputs(), folder)


KIND = Kind(
    CommandSettings,
    Parameter,
    build,
    thread_safe=True,
    one_at_a_time=True,
    ranks=lambda settings: settings.ranks,
    time_limit_s=lambda settings: settings.time_limit_s,
)
