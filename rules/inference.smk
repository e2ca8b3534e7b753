use rule prepare as inference with:
    output:
        record=files.RUNS / "{machine}/inference/{key}.json",
    log:
        files.LOGS / "inference/{machine}/{key}.log",


use rule prepare as head_to_head with:
    output:
        record=files.RUNS / "{machine}/head_to_head/{key}.json",
    log:
        files.LOGS / "head_to_head/{machine}/{key}.log",
