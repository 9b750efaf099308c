"""Starting Snakemake on a study, from any folder."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from threading import Event

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from cardiuq.config.document import LocatedError
from cardiuq.core.files import require_space
from cardiuq.core.launcher import available_cores
from cardiuq.store.layout import Layout
from cardiuq.study.bundle import bundle_folder, find_profile
from cardiuq.study.driver import LAUNCHER, hold_folder
from cardiuq.study.plan import load_plan

INTERRUPTED = 128 + signal.SIGINT
RESUME = "Its finished runs are kept, and the same command resumes it."


def launch(study: Path, out: Path | None, cores: int | None, dry_run: bool, profile: str | None) -> int:
    """Run the workflow and return its exit status. Bad input that a job meets is raised here."""
    plan = load_plan(study, out)
    layout = plan.layout
    # Working inside the results keeps Snakemake's own files there, and the folder's name out of its patterns.
    command = [sys.executable, "-P", "-m", "snakemake", "--snakefile", str(bundle_folder() / "Snakefile")]
    command += ["--directory", str(layout.root.absolute())]
    # Snakemake reads a value as YAML after stripping quotes from its ends. The spaces keep these in place.
    command += ["--config", f"study= {json.dumps(plan.spec.study, ensure_ascii=False)} ", "out=."]
    command += ["forecast=True"] if dry_run else []
    if profile:
        command += ["--profile", find_profile(profile)]
    if cores or not profile:
        command += ["--cores", str(cores or available_cores())]
    if dry_run:
        command += ["--dry-run", "--quiet", "rules", "host", "reason"]
        # Printed from here, so that a reader which stops early, such as `head`, does not upset Snakemake.
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace", check=False)
        print(done.stdout, end="", flush=True)
        return done.returncode
    hold_folder(layout).close()  # Refuse a second run before it can touch the first one's log.
    layout.refusal.parent.mkdir(exist_ok=True)
    layout.refusal.unlink(missing_ok=True)
    status = _supervise(command, layout.log("snakemake"))
    return _tell_outcome(layout, status)


def _supervise(command: list[str], log: Path) -> int:
    """Pass on what the stages say, and keep Snakemake's own account for the log."""
    console, interrupted = Console(), Event()
    columns = SpinnerColumn(), TextColumn("Working for"), TimeElapsedColumn()
    with (
        log.open("wb") as file,
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=file,
            text=True,
            errors="replace",
            env=os.environ | {LAUNCHER: str(os.getpid())},
        ) as snakemake,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        # The terminal sends Ctrl-C to Snakemake as well, which then needs time to stop its jobs.
        signal.signal(signal.SIGINT, lambda *_: interrupted.set())
        signal.signal(signal.SIGTERM, lambda *_: snakemake.terminate())
        progress.add_task("", total=None)
        for line in snakemake.stdout or ():
            print(line, end="", flush=True)
        status = snakemake.wait()
    return INTERRUPTED if status and interrupted.is_set() else status


def _tell_outcome(layout: Layout, status: int) -> int:
    log = layout.log("snakemake").read_text(errors="replace")
    if status == INTERRUPTED:
        print(f"Interrupted. {RESUME}", file=sys.stderr)
        return status
    if status:
        require_space(layout.root)  # On a full disk, no log says so.
    if status and layout.refusal.exists():
        refusal = layout.refusal.read_text()
        if refusal not in (requests := layout.read_requests()):
            raise LocatedError(refusal)
        print("\n".join(requests))
        return 0
    if status == 2 and (message := re.search(r"^Error: (.*)", log, re.MULTILINE)):
        raise LocatedError(message[1])
    if status:
        entries = re.split(r"^\[.*\]\n", log, flags=re.MULTILINE)  # Each begins with its time.
        failures = [each for each in entries if "Error in rule" in each and "Trying to restart" not in each]
        print(failures[0] if failures else log[-2000:], file=sys.stderr)
        print(f"The study did not finish. {RESUME}", file=sys.stderr)
        return 1
    if "Nothing to be done" in log:
        print(f"Nothing to be done. The report is {layout.report}")
    return 0
