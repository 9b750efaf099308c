"""What the rules share. The stages find their files through the same `FILES` as the rules do."""

import tempfile


wildcard_constraints:
    wave=r"\d\d",
    part=rf"waves/\d\d|{AUDIT}",
    batch=r"\d+of\d+",
    scope=r"[a-z_]+",
    key=r"[0-9a-f]+",


def stage(name, arguments=""):
    """Return the command that runs one stage. The braces put the shell's word on a killed job in its log."""
    return "{{ {ONE_THREAD} {STAGE} " + f"{name} {arguments}" + "; }} 2> {log:q}"


# Snakemake would give each process as many threads as the job has cores, but those are for MPI ranks.
ONE_THREAD = "OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1"


def last_wave(wildcards):
    """Until the waves have ended, this makes Snakemake run the next `decide` and ask again."""
    return PLAN.last_wave(lambda wave: Path(checkpoints.decide.get(wave=wave).output.decision))


def every_wave(wildcards):
    return [path for wave in range(1, last_wave(wildcards) + 1) for path in FILES.wave_files(wave)]


def earlier_waves(wildcards):
    return [path for wave in range(1, int(wildcards.wave)) for path in FILES.wave_files(wave)]


def last_wave_among(wildcards, input):
    return sum(Path(path).name == FILES.decision(1).name for path in input.waves)


def ending(wildcards):
    """Return all that follows the waves, so that a file deleted from it is rebuilt."""
    files = [FILES.design(AUDIT), FILES.runs(AUDIT), FILES.audit, FILES.summary, FILES.projections]
    if not PLAN.is_empty(last_wave(wildcards)):
        files.append(FILES.nroy)
    if PLAN.spec.has_voltage:
        files.append(FILES.traces)
    return files


def cause_of_stamp(wildcards):
    """Snakemake makes a missing intermediate file only if one of its inputs is new. So give it a new one."""
    return [] if FILES.stamp(wildcards.scope, wildcards.key).exists() else NEW_FILE.name


NEW_FILE = tempfile.NamedTemporaryFile(prefix="cardiuq-")


rule stamp:
    """Mark a scope's files as belonging to one version of the study. An edit changes the stamp's name."""
    input:
        cause_of_stamp,
    output:
        touch(FILES.stamp("{scope}", "{key}")),
    localrule: True
