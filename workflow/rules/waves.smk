"""History matching's waves."""


def last_wave(wildcards):
    """Until the waves have ended, this makes Snakemake run the next `decide` and ask again."""
    return PLAN.last_wave(lambda wave: Path(checkpoints.decide.get(wave=wave).output.decision))


def every_wave(wildcards):
    return [path for wave in range(1, last_wave(wildcards) + 1) for path in FILES.wave_files(wave)]


def earlier_waves(wildcards):
    return [path for wave in range(1, int(wildcards.wave)) for path in FILES.wave_files(wave)]


TARGETS.append(every_wave)


rule design:
    """Fill the prior with the first wave's points. Later designs come from `decide`."""
    input:
        stamp=PLAN.stamp("first_wave"),
    output:
        design=FILES.design(FILES.part(1)),
    log:
        FILES.log("design"),
    localrule: True
    shell:
        stage("design")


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
    threads: lambda wildcards: SCHEDULE.all_cores()
    resources:
        **SCHEDULE.analysis_resources("emulate"),
    shell:
        stage("emulate", "{wildcards.wave}")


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
