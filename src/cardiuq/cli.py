"""The command line. Its imports are lazy, so that no command waits for the others' libraries."""

import os
import sys
from pathlib import Path
from typing import Annotated
lazy import json

import typer

import cardiuq
from cardiuq.core.errors import InputError, explain
from cardiuq.store.layout import Layout
lazy from cardiuq.cell.describe import describe
lazy from cardiuq.cell.library import load_model
lazy from cardiuq.cell.recordings import read_recordings
lazy from cardiuq.cell.settings import ModelSettings
lazy from cardiuq.clamp.current import BUILT_IN, load_clamped
lazy from cardiuq.config.json_schema import study_schema
lazy from cardiuq.core.parallel import sharing
lazy from cardiuq.report.page import write_report
lazy from cardiuq.store.results import open_results
lazy from cardiuq.study.activation import map_table
lazy from cardiuq.study.analyses import find_stage
lazy from cardiuq.study.bundle import copy_profile, copy_study, list_studies
lazy from cardiuq.study.check import check_study
lazy from cardiuq.study.driver import working
lazy from cardiuq.study.hill import write_curves
lazy from cardiuq.study.launch import launch
lazy from cardiuq.study.maps import export_maps
lazy from cardiuq.study.observing import check_outputs, write_observations
lazy from cardiuq.study.points import score_table, simulate_table
lazy from cardiuq.study.prune import prune_store
lazy from cardiuq.study.starter import write_starter
lazy from cardiuq.study.status import describe_progress

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file, or a shipped study's name.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A study's results folder.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A built-in name, or a .cellml or .mmt file.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
Cores = Annotated[int | None, typer.Option("--cores", "-c", min=1, help="Cores to use; by default, all.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"cardiuq {cardiuq.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Uncertainty quantification and calibration for cardiac electrophysiology."""


@app.command()
def run(
    study: StudyFile,
    out: Annotated[
        Path | None, typer.Option(help="The results folder; by default results/<STUDY's stem>.")
    ] = None,
    cores: Cores = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Show the plan and its cost.")] = False,
    profile: Annotated[str | None, typer.Option(help="A Snakemake profile, such as slurm.")] = None,
) -> None:
    """Run a study to its report, redoing only what has changed."""
    raise typer.Exit(launch(study, out, cores, dry_run, profile))


@app.command()
def simulate(
    study: StudyFile,
    output: Output,
    points: Annotated[Path | None, typer.Argument(help="A table with a column for each parameter.")] = None,
    cores: Cores = None,
) -> None:
    """Run the simulator alone, into a .nc or .csv file."""
    statuses = simulate_table(study, points, output, cores)
    print(f"Wrote {output}: {', '.join(f'{count:,} {status}' for status, count in statuses.most_common())}.")


@app.command()
def maps(
    study: StudyFile,
    output: Output,
    point: Annotated[Path | None, typer.Argument(help="A table with one row of parameters.")] = None,
    protocol: Annotated[str | None, typer.Option(help="The one to run; by default, all.")] = None,
    every: Annotated[float | None, typer.Option(help="The ms between frames, or 0 for none.")] = None,
) -> None:
    """Write one tissue run's maps and frames, to a .nc file or for ParaView to a .pvd file."""
    print(f"Wrote {output}: {', '.join(export_maps(study, point, output, protocol, every))}.")


@app.command()
def activation(
    mesh: Annotated[Path, typer.Argument(help="A surface mesh.")],
    electrodes: Annotated[Path, typer.Argument(help="A table of x, y, z and lat, and perhaps sd and s2.")],
    output: Output,
    unit: Annotated[str | None, typer.Option(help="The mesh's: um, mm, cm or m.")] = None,
    position_sd: Annotated[float | None, typer.Option(help="The error of a position, in mm.")] = None,
    method: Annotated[str | None, typer.Option(help="spde or eigen.")] = None,
) -> None:
    """Interpolate activation times over a surface, with uncertainty, into a .nc or .vtu file."""
    print(map_table(mesh, electrodes, output, unit, position_sd=position_sd, method=method))


@app.command()
def implausibility(
    folder: Folder,
    points: Annotated[Path, typer.Argument(help="A table with a column for each parameter.")],
    output: Output,
) -> None:
    """Score points against a finished study, into a .csv file."""
    kept, total = score_table(folder, points, output)
    print(f"Wrote {output}: {kept:,} of {total:,} points are not ruled out.")


@app.command()
def biomarkers(
    recordings: Annotated[Path, typer.Argument(help="A table or .mat file: times, and a column per trace.")],
    output: Output,
    biomarker: Annotated[
        list[str] | None, typer.Option("--biomarker", "-b", help="One to measure; repeat for more.")
    ] = None,
    discrepancy: Annotated[
        list[str] | None, typer.Option("--discrepancy", "-d", help="BIOMARKER=SD; repeat for more.")
    ] = None,
    protocol: Annotated[str | None, typer.Option(help="Name the outputs PROTOCOL.BIOMARKER.")] = None,
    each: Annotated[Path | None, typer.Option(help="Also write a row for each recording here.")] = None,
    spontaneous: Annotated[bool, typer.Option("--spontaneous", help="The cells beat by themselves.")] = False,
    recording: Annotated[list[str] | None, typer.Option(help="One to use; by default, all.")] = None,
    time: Annotated[str | None, typer.Option(help="The column or variable of times.")] = None,
    time_unit: Annotated[str | None, typer.Option(help="s, ms or us.")] = None,
    voltage_unit: Annotated[str | None, typer.Option(help="V or mV.")] = None,
) -> None:
    """Turn recorded action potentials into an observations table: mean and standard error, as .csv."""
    check_outputs(recordings, output, each)
    traces = read_recordings(
        recordings, time=time, names=recording or (), time_unit=time_unit, voltage_unit=voltage_unit
    )
    print(write_observations(traces, output, each, biomarker or (), discrepancy or (), protocol, spontaneous))


@app.command()
def hill(
    table: Annotated[Path, typer.Argument(help="Columns dose and block, and perhaps drug and channel.")],
    output: Output,
    drug: Annotated[str | None, typer.Option(help="The one to fit, if the table has several.")] = None,
    sd: Annotated[float | None, typer.Option(min=1e-9, help="The error of a block, if known.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 1,
) -> None:
    """Fit Hill curves to doses and blocks, and write samples of each IC50 and slope, as .csv."""
    print(write_curves(table, output, drug, sd, seed))


@app.command()
def init(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("study.yaml"),
) -> None:
    """Write a commented study file that runs as it stands."""
    write_starter(model, output)
    print(f"Wrote {output}. Put in your own observations, then: cardiuq run {output}")


@app.command()
def example(
    name: Annotated[str | None, typer.Argument(help="A shipped study; with none, they are listed.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to copy it to.")] = Path(),
) -> None:
    """Copy a shipped study and its files, to be edited."""
    print(
        f"Wrote {(path := copy_study(name, output))}. Edit it, then: cardiuq run {path}"
        if name
        else list_studies()
    )


@app.command()
def schema() -> None:
    """Print the study file's JSON Schema, with which editors complete and check it."""

    print(json.dumps(study_schema(), indent=1))


@app.command()
def inspect(
    model: Model,
    clamp: Annotated[bool, typer.Option("--clamp", help="Read it as `kind: clamp` does.")] = False,
) -> None:
    """Show a model's constants, states, voltage and stimulus."""
    clamped = clamp or model in BUILT_IN
    print(
        describe(load_clamped(ModelSettings(model=model)) if clamped else load_model(model), clamped=clamped)
    )


@app.command()
def check(
    study: StudyFile,
    refine: Annotated[
        bool, typer.Option("--refine", help="For tissue: halve dx and dt, and show each output's error.")
    ] = False,
) -> None:
    """Check a study file, and show one run at its baseline."""
    print(check_study(study, refine))


@app.command()
def status(folder: Folder) -> None:
    """Show how far a study has come."""
    print(describe_progress(Layout(folder)))


@app.command()
def prune(
    folder: Folder,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would go.")] = False,
) -> None:
    """Remove the stored runs that a finished study does not use."""
    print(prune_store(Layout(folder), dry_run))


@app.command()
def profile() -> None:
    """Write slurm/config.yaml, where a cluster's account, partition and limits are set."""
    print(f"Wrote {copy_profile('slurm')}. Edit it, then from this folder: cardiuq run STUDY --profile slurm")


@app.command(hidden=True)
def stage(
    folder: Path,
    name: str,
    arguments: Annotated[list[str] | None, typer.Argument()] = None,
    cores: Annotated[int, typer.Option(envvar="CARDIUQ_JOB_CORES")] = 1,
) -> None:
    """Do one job of the workflow."""
    layout, work = Layout(folder), find_stage(name)
    with working(layout, name), sharing(cores):
        work(layout, *arguments or ())


def report(layout: Layout) -> None:
    write_report(open_results(layout.root))
    print(f"The report is {layout.report}")


def main() -> None:
    # cardiuq spreads work over cores itself, and a sum split among threads would vary with their number.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    try:
        app(prog_name="cardiuq")
    except (InputError, OSError) as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print(
            "Error: There is not enough memory. Use a smaller mesh, table or design, or a larger machine.",
            file=sys.stderr,
        )
        sys.exit(1)
