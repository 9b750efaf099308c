rule summarise:
    """Gather the analyses' summaries."""
    input:
        stamp=PLAN.stamp("report"),
        summaries=[FILES.summary_of(name) for name in PLAN.spec.analyses],
    output:
        summary=FILES.summary,
    log:
        FILES.log("summarise"),
    localrule: True
    shell:
        stage("summarise")


rule report:
    """Write the report and its figures."""
    input:
        FILES.summary,
        *TARGETS,
    output:
        report=FILES.report,
        figures=directory(FILES.figures),
    log:
        FILES.log("report"),
    localrule: True
    shell:
        stage("report")
