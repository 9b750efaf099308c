"""History matching of one study: snakemake --cores 2 [--config study=my/study.yaml]"""

import logging
import shlex
import sys
from pathlib import Path

from cardiuq.core.errors import InputError, explain
from cardiuq.core.files import require_space
from cardiuq.store.layout import AUDIT
from cardiuq.study.driver import die_with_launcher, is_held
from cardiuq.study.forecast import forecast
from cardiuq.study.plan import frozen_plan, load_plan
from cardiuq.study.scheduling import Schedule


configfile: str(Path(workflow.basedir) / "config" / "config.yaml")


def or_exit(action, *arguments):
    """Give bad input the same message and exit status as the command line does."""
    try:
        return action(*arguments)
    except (InputError, OSError) as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(2)


STUDY = Path(str(config["study"]))
OUT = Path(str(config["out"])) if "out" in config else None
# A queued job reads this file again when it starts. By then the study file may have been edited.
PLAN = or_exit(load_plan if workflow.is_main_process else frozen_plan, STUDY, OUT)
FILES = PLAN.layout
SCHEDULE = or_exit(Schedule, PLAN, workflow)
if workflow.is_main_process:
    # `cardiuq run` shows standard output, and keeps Snakemake's own account for the log.
    logging.getLogger("cardiuq").addHandler(logging.StreamHandler(sys.stdout))
    die_with_launcher()
    if not workflow.output_settings.dryrun:
        or_exit(PLAN.prepare)
    elif not is_held(FILES):
        or_exit(PLAN.folder.remove_damaged)
if config.get("forecast"):
    print(or_exit(forecast, SCHEDULE), flush=True)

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
    or_exit(SCHEDULE.begin)


onsuccess:
    SCHEDULE.end()


onerror:
    or_exit(require_space, FILES.root)
