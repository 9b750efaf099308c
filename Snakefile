"""History matching of one study: snakemake --cores 2 [--config study=my/study.yaml]"""

import shlex
import sys
from pathlib import Path

from cardiuq.core.errors import InputError
from cardiuq.store.layout import AUDIT
from cardiuq.study.plan import frozen_plan, load_plan


configfile: str(Path(workflow.basedir) / "config" / "config.yaml")


def or_exit(action, *arguments):
    """Give bad input the same message and exit status as the command line does."""
    try:
        return action(*arguments)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


STUDY = Path(str(config["study"]))
OUT = Path(str(config["out"])) if "out" in config else None
# A queued job reads this file again when it starts. By then the study file may have been edited.
PLAN = or_exit(load_plan if workflow.is_main_process else frozen_plan, STUDY, OUT)
FILES = PLAN.layout
if workflow.is_main_process:
    PLAN.folder.remove_damaged()

# Naming the interpreter makes the jobs work without an activated environment.
STAGE = shlex.join([sys.executable, "-P", "-m", "cardiuq", "stage", str(FILES.root.absolute())])


include: "workflow/rules/common.smk"


rule all:
    input:
        [PLAN.stamp(scope) for scope in PLAN.spec.keys],
        every_wave,
        ending,
        FILES.report,
        FILES.figures,
    default_target: True


include: "workflow/rules/design.smk"
include: "workflow/rules/simulate.smk"
include: "workflow/rules/emulate.smk"
include: "workflow/rules/decide.smk"
include: "workflow/rules/audit.smk"
include: "workflow/rules/report.smk"


onstart:
    or_exit(PLAN.begin)
