rule simulate:
    """Put one batch of a design into the run store. Only the receipt is an output, so no rerun deletes a run."""
    input:
        design=lambda wildcards: FILES.design(wildcards.part),
    output:
        receipt=FILES.receipt("{part}", "{batch}"),
    log:
        FILES.log("{part}/simulate-{batch}"),
    shell:
        stage("simulate", "{wildcards.part} {wildcards.batch} 1>&2")


rule collect:
    """Gather a design's runs from the store into one netCDF file."""
    input:
        design=lambda wildcards: FILES.design(wildcards.part),
        receipts=lambda wildcards: PLAN.receipts(wildcards.part, workflow.cores or 1),
    output:
        runs=FILES.runs("{part}"),
    log:
        FILES.log("{part}/collect"),
    localrule: True
    shell:
        stage("collect", "{wildcards.part}")
