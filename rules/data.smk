# Every other job's rule takes its body from this one, and names only its own files.
rule prepare:
    input:
        job_inputs,
    output:
        record=files.DATA / "prepare/{key}.json",
        examples=files.DATA / "prepare/{key}.examples.jsonl",
    log:
        files.LOGS / "prepare/{key}.log",
    priority: JOB.priority
    conda:
        ENVIRONMENT
    threads: JOB.threads
    resources:
        **JOB.placement,
        mem_mb=JOB.mem_mb,
        runtime=JOB.minutes,
        gpu=JOB.gpus,
    params:
        command=JOB.command,
        title=JOB.title,
    message:
        "{params.title}"
    shell:
        "{params.command:q} >{log:q} 2>&1"


use rule prepare as prepare_test with:
    output:
        record=files.DATA / "prepare_test/{key}.json",
        examples=files.DATA / "prepare_test/{key}.examples.jsonl",
    log:
        files.LOGS / "prepare_test/{key}.log",


use rule prepare as prepare_validation with:
    output:
        record=files.DATA / "prepare_validation/{key}.json",
        examples=files.DATA / "prepare_validation/{key}.examples.jsonl",
    log:
        files.LOGS / "prepare_validation/{key}.log",


use rule prepare as describe with:
    output:
        record=files.DATA / "describe/{key}.json",
    log:
        files.LOGS / "describe/{key}.log",


use rule prepare as clean with:
    output:
        record=files.DATA / "clean/{key}.json",
        examples=files.DATA / "clean/{key}.examples.jsonl",
    log:
        files.LOGS / "clean/{key}.log",


use rule prepare as tokenize with:
    output:
        record=files.DATA / "tokenize/{key}.json",
        tokens=files.DATA / "tokenize/{key}.tokens.bin",
    log:
        files.LOGS / "tokenize/{key}.log",
