checkpoint decide:
    """Sample the region, and either end the waves or design the next."""
    input:
        earlier=earlier_waves,
        runs=FILES.runs(FILES.part("{wave}")),
        emulators=FILES.emulators("{wave}"),
    output:
        decision=FILES.decision("{wave}"),
        region=FILES.region("{wave}"),
        design=FILES.next_design("{wave}"),
    log:
        FILES.log(FILES.part("{wave}") + "/decide"),
    resources:
        **SCHEDULE.analysis_resources("decide"),
    shell:
        stage("decide", "{wildcards.wave}")


rule draw_region:
    """Save the draws from the final region."""
    input:
        stamp=PLAN.stamp("ending"),
        waves=every_wave,
    output:
        nroy=FILES.nroy,
    params:
        wave=last_wave_among,
    log:
        FILES.log("draw_region"),
    localrule: True
    shell:
        stage("draw_region", "{params.wave}")
