"""What follows history matching's last wave."""

from cardiuq.store.layout import AUDIT


def last_wave_among(wildcards, input):
    return sum(Path(path).name == FILES.decision(1).name for path in input.waves)


def draws(wildcards):
    return [] if PLAN.is_empty(last_wave(wildcards)) else [FILES.nroy]


def ending(wildcards):
    """Return all that follows the waves, so that a file deleted from it is rebuilt."""
    files = [FILES.design(AUDIT), FILES.runs(AUDIT), FILES.audit, FILES.projections, *draws(wildcards)]
    if PLAN.spec.has_voltage:
        files.append(FILES.traces)
    return files


TARGETS.append(ending)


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
        draws=draws,
    output:
        audit=FILES.audit,
        summary=FILES.summary_of("history_matching"),
    params:
        wave=last_wave_among,
    log:
        FILES.log("conclude"),
    localrule: True
    shell:
        stage("conclude", "{params.wave}")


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
