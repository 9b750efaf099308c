"""A rule for each job that an analysis has listed in the spec."""


for step in PLAN.spec.steps:
    TARGETS.extend(FILES.root / path for path in [*step.inputs, *step.outputs])

    rule:
        name:
            re.sub(r"\W", "_", step.name)
        input:
            [PLAN.stamp(step.scope), *(FILES.root / path for path in step.inputs)],
        output:
            [FILES.root / path for path in step.outputs],
        params:
            call=[step.stage, *step.arguments],
        log:
            FILES.log(step.name),
        threads: lambda wildcards, step=step: SCHEDULE.step_cores(step)
        resources:
            **SCHEDULE.step_resources(step),
        localrule: step.local
        shell:
            stage("{params.call:q}")
