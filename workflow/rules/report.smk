rule project:
    """Project the region onto each pair of parameters."""
    input:
        stamp=PLAN.stamp("ending"),
        waves=every_wave,
    output:
        projections=FILES.projections,
    params:
        wave=last_wave_among,
    log:
        FILES.log("project"),
    resources:
        **SCHEDULE.analysis_resources("project"),
    shell:
        stage("project", "{params.wave}")


rule record_traces:
    """Record action potentials of the baseline, of each wave and of the final region."""
    input:
        stamp=PLAN.stamp("ending"),
        waves=every_wave,
    output:
        traces=FILES.traces,
    params:
        wave=last_wave_among,
    log:
        FILES.log("record_traces"),
    resources:
        **SCHEDULE.analysis_resources("record_traces"),
    shell:
        stage("record_traces", "{params.wave}")


rule report:
    """Write the report and its figures."""
    input:
        stamp=PLAN.stamp("report"),
        waves=every_wave,
        ending=ending,
    output:
        report=FILES.report,
        figures=directory(FILES.figures),
    log:
        FILES.log("report"),
    localrule: True
    shell:
        stage("report")
