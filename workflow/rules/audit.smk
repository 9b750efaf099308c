rule design_audit:
    """Choose fresh points in and around the final region, for `simulate` and `collect` to run."""
    input:
        stamp=PLAN.stamp("ending"),
        waves=every_wave,
    output:
        design=FILES.design(AUDIT),
    params:
        wave=last_wave_among,
    log:
        FILES.log(f"{AUDIT}/design"),
    resources:
        **SCHEDULE.analysis_resources("design_audit"),
    shell:
        stage("design_audit", "{params.wave}")


rule conclude:
    """Score the region against the simulator's own verdicts, and write the summary."""
    input:
        waves=every_wave,
        design=FILES.design(AUDIT),
        runs=FILES.runs(AUDIT),
    output:
        audit=FILES.audit,
        summary=FILES.summary,
    params:
        wave=last_wave_among,
    log:
        FILES.log("conclude"),
    localrule: True
    shell:
        stage("conclude", "{params.wave}")
