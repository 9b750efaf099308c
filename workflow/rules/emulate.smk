rule emulate:
    """Fit and validate one wave's emulators."""
    input:
        stamp=PLAN.stamp("waves"),
        earlier=earlier_waves,
        runs=FILES.runs(FILES.part("{wave}")),
    output:
        emulators=FILES.emulators("{wave}"),
    log:
        FILES.log(FILES.part("{wave}") + "/emulate"),
    resources:
        **SCHEDULE.analysis_resources("emulate"),
    shell:
        stage("emulate", "{wildcards.wave}")
