"""Every feature through each interface that has it, at a small size and at ten times the usual one.

python benchmarks/features.py [FEATURE ...] [--peers] [--finitewave PYTHON]

Each is a new process on one core, timed by the clock from start to end. The workflow's time includes its
report. Memory is the peak over its whole tree of processes, with shared pages divided among them. A first
pass at the small size fills the cache of compiled code. `--peers` then runs the scripts that time others.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from feature_cases import FEATURES, history_matching

INTERFACES = ("Workflow", "CLI", "Python")
CARDIUQ = str(Path(sys.executable).with_name("cardiuq"))


def measure(*command):
    """Return the seconds and the peak in MB."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.1 + (time.perf_counter() - start) / 50)
    if process.wait():
        sys.exit(f"This failed: {command}")
    return time.perf_counter() - start, peak / 1e6


def through(interface, text):
    shutil.rmtree("results", ignore_errors=True)
    return measure(*([sys.executable, "-c", text] if interface == "Python" else [CARDIUQ, *text.split()]))


def features(names):
    print(f"| Feature | Size | {' | '.join(INTERFACES)} |\n|---|--:|{'--:|' * len(INTERFACES)}")
    for name in (name for name in FEATURES if name in names):
        write, unit, sizes = FEATURES[name]
        for size in sizes:
            with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
                calls = write(size)
                if size == sizes[0]:
                    through(*list(calls.items())[-1])
                cells = [
                    "{:.1f} s, {:,.0f} MB".format(*through(each, calls[each])) if each in calls else ""
                    for each in INTERFACES
                ]
            title = name.replace("_", " ").capitalize() * (size == sizes[0])
            print(f"| {title} | {size:,} {unit} | {' | '.join(cells)} |", flush=True)


def commands(names):
    for text in ("--help", "status matched", "check study.yaml"):
        print(f"cardiuq {text}: {min(through('CLI', text)[0] for _ in range(3)):.2f} s")


def default_study(names):
    """A job's own work is timed from when its stage has been imported. The rest is overhead."""
    seconds, _ = through("Workflow", "run ventricular --cores 1")
    work = sum(
        float(line.split()[-1])
        for line in Path("results/ventricular/logs/seconds.log").read_text().splitlines()
    )
    print(
        f"The default study: {seconds:.0f} s, of which {1 - work / seconds:.0%} is start-up and orchestration"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="FEATURE",
        help=", ".join(every := [*FEATURES, "commands", "default_study"]),
    )
    parser.add_argument("--peers", action="store_true", help="needs SUNDIALS and cardiuq[bench]")
    parser.add_argument("--finitewave", metavar="PYTHON", help="an interpreter with finitewave==0.9.3")
    args = parser.parse_args()
    names = args.names or every
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        if {"scoring", "commands"} & set(names):
            history_matching(150)
            measure(CARDIUQ, "run", "study.yaml", "--out", "matched", "--cores", "1")
        for part in (features, commands, default_study):
            if part is features or part.__name__ in names:
                part(names)
    peers = [["cell.py"], ["gp.py"], ["chaos.py"], ["mcmc.py"]] * args.peers
    for script, *arguments in peers + [["tissue.py", "peer", args.finitewave]] * bool(args.finitewave):
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=False)


if __name__ == "__main__":
    main()
