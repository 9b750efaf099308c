def receipts(wildcards):
    """On a cluster, with no cost measured yet, this makes Snakemake run `pilot` and ask again."""
    return SCHEDULE.receipts(wildcards.part, lambda: checkpoints.pilot.get(part=wildcards.part))


checkpoint pilot:
    """Measure what a run costs, on a compute node. Its runs are stored like any others."""
    input:
        design=lambda wildcards: FILES.design(wildcards.part),
    output:
        tally=FILES.pilot("{part}"),
    params:
        seconds=SCHEDULE.pilot_seconds,
    log:
        FILES.log("{part}/pilot"),
    threads: SCHEDULE.threads
    resources:
        **SCHEDULE.simulation_resources(),
    shell:
        stage("pilot", "{wildcards.part} {params.seconds} 1>&2")


rule simulate:
    """Put one batch of a design into the run store. Only the receipt is an output, so no rerun deletes a run."""
    input:
        design=lambda wildcards: FILES.design(wildcards.part),
    output:
        receipt=FILES.receipt("{part}", "{batch}"),
    log:
        FILES.log("{part}/simulate-{batch}"),
    threads: SCHEDULE.threads
    resources:
        **SCHEDULE.simulation_resources(),
    # A cluster profile sets its own number. Elsewhere, a job that the system killed gets one more try.
    retries: None if workflow.resource_settings.nodes else 1
    shell:
        stage("simulate", "{wildcards.part} {wildcards.batch} 1>&2")


rule collect:
    """Gather a design's runs from the store into one netCDF file."""
    input:
        design=lambda wildcards: FILES.design(wildcards.part),
        receipts=receipts,
    output:
        runs=FILES.runs("{part}"),
    log:
        FILES.log("{part}/collect"),
    localrule: True
    shell:
        stage("collect", "{wildcards.part}")
