use rule prepare as generation with:
    output:
        record=files.RUNS / "{machine}/generation/{key}.json",
    log:
        files.LOGS / "generation/{machine}/{key}.log",
