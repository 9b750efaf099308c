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
