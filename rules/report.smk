rule aggregate:
    input:
        RUN.records,
    output:
        record=RUN.plan.aggregate.record,
        tables=RUN.plan.tables,
        summary=files.SUMMARY,
    log:
        files.beside_log(RUN.plan.aggregate.record, ".log"),
    conda:
        "../envs/environment.yaml"
    params:
        command=lambda _: RUN.command_of(RUN.plan.aggregate),
    message:
        "aggregate: tables and findings"
    shell:
        "{params.command:q} >{log:q} 2>&1"


rule render:
    input:
        RUN.plan.aggregate.record,
    output:
        record=RUN.render.record,
        reports=RUN.reports,
    log:
        files.beside_log(RUN.render.record, ".log"),
    conda:
        "../envs/environment.yaml"
    params:
        command=lambda _: RUN.command_of(RUN.render),
    message:
        "render: the report"
    shell:
        "{params.command:q} >{log:q} 2>&1"
