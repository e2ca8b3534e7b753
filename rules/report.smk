# These run on the submitting host, whose fonts and Pango are part of the report's key.
# Only their records are outputs, or Snakemake would delete the last report before there is a new one.


rule aggregate:
    input:
        RUN.records,
    output:
        record=RUN.plan.aggregate.record,
    log:
        files.beside_log(RUN.plan.aggregate.record, ".log"),
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=30,
        gpu=0,
    params:
        command=lambda _: RUN.dispatcher.command(RUN.plan.aggregate.spec),
    message:
        "aggregate: tables and findings"
    shell:
        "{params.command:q} >{log:q} 2>&1"


rule render:
    input:
        RUN.plan.aggregate.record,
    output:
        record=RUN.render.record,
    log:
        files.beside_log(RUN.render.record, ".log"),
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=30,
        gpu=0,
    params:
        command=lambda _: RUN.dispatcher.command(RUN.render.spec),
    message:
        "render: the report"
    shell:
        "{params.command:q} >{log:q} 2>&1"
