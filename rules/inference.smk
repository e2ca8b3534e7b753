use rule prepare as inference with:
    output:
        record=files.RUNS / "{machine}/inference/{key}.json",
    log:
        files.LOGS / "inference/{machine}/{key}.log",
