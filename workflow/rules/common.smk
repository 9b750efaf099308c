"""What the rules share. The stages find their files through the same `FILES` as the rules do."""

import re
import tempfile


wildcard_constraints:
    wave=r"\d\d",
    part="|".join(map(re.escape, PLAN.spec.parts)),
    batch=r"\d+of\d+",
    scope=r"[a-z_]+",
    key=r"[0-9a-f]+",


def stage(name, arguments=""):
    """Return the command that runs one stage. The braces put the shell's word on a killed job in its log."""
    return "{{ {ONE_THREAD} CARDIUQ_JOB_CORES={threads} {STAGE} " + f"{name} {arguments}" + "; }} 2> {log:q}"


# Snakemake would give each process as many threads as the job has cores, but those are for ranks and forks.
ONE_THREAD = "OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1"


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
