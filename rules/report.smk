# These run on the submitting host, whose fonts and Pango are part of the report's key.
# Only their records are outputs, or Snakemake would delete the last report before there is a new one.


rule aggregate:
    input:
        RUN.records,
    output:
        record=RUN.aggregate.record,
    log:
        RUN.aggregate.log,
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=30,
        gpu=0,
    params:
        command=lambda _: RUN.dispatcher.command(RUN.aggregate.spec),
    message:
        "aggregate: tables and findings"
    shell:
        "{params.command:q} >{log:q} 2>&1"


rule render:
    input:
        RUN.aggregate.record,
    output:
        record=RUN.render.record,
    log:
        RUN.render.log,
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
