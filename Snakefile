"""The analyses of one study: snakemake --cores 2 [--config study=my/study.yaml]"""

import logging
import shlex
import sys
from pathlib import Path

from cardiuq.core.errors import InputError, explain
from cardiuq.core.files import require_space
from cardiuq.study.analyses import analyses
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

TARGETS = []
"""The files that the analyses leave, or functions that name them."""


include: "workflow/rules/common.smk"
include: "workflow/rules/simulate.smk"
include: "workflow/rules/steps.smk"


for name in PLAN.spec.analyses:
    for file in analyses()[name].rules:

        include: f"workflow/rules/{file}"


include: "workflow/rules/report.smk"


rule all:
    input:
        [PLAN.stamp(scope) for scope in PLAN.spec.keys],
        *TARGETS,
        [FILES.summary_of(name) for name in PLAN.spec.analyses],
        FILES.summary,
        FILES.report,
        FILES.figures,
    default_target: True


onstart:
    or_exit(SCHEDULE.begin)


onsuccess:
    SCHEDULE.end()


onerror:
    or_exit(require_space, FILES.root)
